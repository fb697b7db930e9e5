//! Which queries have been answered: loads them, adds those that readers ask about, and forgets unused ones.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::Registrar;
use super::plans::{self, Refusal};
use crate::pipeline::visible::ReadServers;
use crate::pipeline::{Error, Pipeline};
use crate::redis::{Claimed, Register, Registered};
use crate::rules::{FollowedQueries, MAX_QUERIES, QueryNumber};

/// After this long, or a schema change, a query that was refused may be asked about again.
const REFUSAL_LIFE: Duration = Duration::from_secs(5);
/// How many refused queries are logged in a term.
const MAX_LOGGED: usize = 100;
const UPKEEP_INTERVAL: Duration = Duration::from_secs(60);
/// The most bytes of SQL that are registered.
const MAX_BYTES: usize = 16 << 20;

/// The queries that this term has answered or refused.
pub(super) struct Answers<'a> {
    pipeline: &'a Pipeline,
    followed: &'a FollowedQueries,
    register: &'a Register,
    servers: ReadServers,
    /// Each query's number and the length of its text, by its id.
    numbers: HashMap<String, (QueryNumber, usize)>,
    /// The ids, each with when its refusal ends, and the schema changes that had been read by its start.
    refused: VecDeque<(Instant, u64, String)>,
    logged: BTreeSet<String>,
    next_upkeep: Instant,
}

impl<'a> Answers<'a> {
    pub fn new(Registrar { pipeline, followed, register, .. }: &'a Registrar) -> Self {
        Self {
            pipeline,
            followed,
            register,
            servers: ReadServers::new(&pipeline.config),
            numbers: HashMap::new(),
            refused: VecDeque::new(),
            logged: BTreeSet::new(),
            next_upkeep: Instant::now() + UPKEEP_INTERVAL,
        }
    }

    /// Follows the queries that the previous term answered, and deletes all other tokens. A register of any
    /// other term has missed changes that the checkpoint has passed.
    pub async fn load(&mut self, previous_term: Option<&str>) -> Result<(), Error> {
        self.followed.clear();
        self.numbers.clear();
        let Claimed { term, queries, mut other_ids } = self.register.claim().await?;
        let key_of = |number| self.followed.token_key(number);
        let mut tokens =
            BTreeMap::from_iter((0..).zip(self.register.tokens((0..MAX_QUERIES).map(key_of)).await?));
        let (valid, void): (Vec<_>, Vec<_>) = queries.into_iter().partition(|query| {
            previous_term == Some(&term) && tokens.get(&query.number) == Some(&Some(query.token.clone()))
        });
        other_ids.extend(void.into_iter().map(|query| query.id));
        let texts = Vec::from_iter(valid.iter().map(|query| &query.text[..]));
        for (plan, query) in plans::make(self.pipeline, self.followed, &texts).await?.into_iter().zip(valid) {
            match plan {
                Ok(plan) if plan.families() == query.families && tokens.remove(&query.number).is_some() => {
                    self.followed.add(query.number, plan);
                    self.numbers.insert(query.id, (query.number, query.text.len()));
                }
                _ => other_ids.push(query.id),
            }
        }
        self.register
            .delete_tokens(tokens.into_iter().filter_map(|(number, token)| token.map(|_| key_of(number))))
            .await?;
        Ok(self.register.forget(&other_ids).await?)
    }

    /// Answers the queries that wait, and forgets what is due.
    pub async fn serve(&mut self) -> Result<(), Error> {
        let ended = self
            .refused
            .iter()
            .take_while(|(end, changes, _)| {
                *end <= Instant::now() || *changes < self.followed.schema_changes()
            })
            .map(|(.., id)| id.clone());
        let mut ended = Vec::from_iter(ended);
        let count = ended.len();
        ended.retain(|id| !self.numbers.contains_key(id));
        self.register.forget(&ended).await?;
        self.refused.drain(..count);

        let asked = self.register.asked().await?;
        let (new, known): (Vec<_>, Vec<_>) =
            asked.into_iter().partition(|(id, _)| self.current(id).is_none());
        if self.next_upkeep <= Instant::now() || !self.has_room(&new) {
            self.forget_unused(&new).await?;
        }
        self.answer(known).await?;
        let added = self.add(new).await?;
        self.pipeline.status.show_tracked_queries(Some(self.numbers.len()));
        self.answer(added).await
    }

    /// The query's number, if it is followed by today's schema.
    fn current(&self, id: &str) -> Option<QueryNumber> {
        let (number, _) = *self.numbers.get(id)?;
        self.followed.get(number).filter(|query| !query.is_outdated()).map(|_| number)
    }

    fn has_room(&self, new: &[(String, Vec<u8>)]) -> bool {
        let lengths =
            || self.numbers.values().map(|(_, length)| *length).chain(new.iter().map(|(_, text)| text.len()));
        new.is_empty() || lengths().count() <= MAX_QUERIES.into() && lengths().sum::<usize>() <= MAX_BYTES
    }

    /// Forgets the queries whose tokens are gone. Readers prolong a token when they use it, so if there is
    /// still no room, those whose tokens would expire first go too.
    async fn forget_unused(&mut self, new: &[(String, Vec<u8>)]) -> Result<(), Error> {
        let keys = self.numbers.values().map(|(number, _)| self.followed.token_key(*number));
        let lives = self.register.token_lives(keys).await?;
        for (life, id) in BTreeSet::from_iter(lives.into_iter().zip(self.numbers.keys().cloned())) {
            if life < 0 || !self.has_room(new) {
                self.forget(id).await?;
            }
        }
        self.next_upkeep = Instant::now() + UPKEEP_INTERVAL;
        Ok(())
    }

    async fn forget(&mut self, id: String) -> Result<(), Error> {
        let Some(&(number, _)) = self.numbers.get(&id) else { return Ok(()) };
        self.register.delete_tokens([self.followed.token_key(number)].into_iter()).await?;
        self.register.forget(std::slice::from_ref(&id)).await?;
        self.followed.remove(number);
        self.numbers.remove(&id);
        Ok(())
    }

    /// Follows or refuses each query, and returns those that it follows.
    async fn add(&mut self, asked: Vec<(String, Vec<u8>)>) -> Result<Vec<(String, Vec<u8>)>, Error> {
        if asked.is_empty() {
            return Ok(asked);
        }
        for (id, _) in &asked {
            self.forget(id.clone()).await?;
        }
        let schema_changes = self.followed.schema_changes();
        // The log's reader may have met a schema change that can't be seen yet.
        self.servers.wait_for_primary().await?;
        let texts = Vec::from_iter(asked.iter().map(|(_, text)| &text[..]));
        let plans = plans::make(self.pipeline, self.followed, &texts).await?;
        let (mut added, mut refused) = (Vec::new(), Vec::new());
        let mut free = (0..MAX_QUERIES).filter(|&number| self.followed.get(number).is_none());
        // After a schema change, the queries stay asked about, and the next round derives them again.
        for ((id, text), plan) in
            asked.into_iter().zip(plans).filter(|_| self.followed.schema_changes() == schema_changes)
        {
            match plan {
                Ok(plan) => {
                    let Some(number) = free.next() else { continue };
                    self.followed.add(number, plan);
                    self.numbers.insert(id.clone(), (number, text.len()));
                    added.push((id, text));
                }
                Err(refusal) => refused.push((id, refusal)),
            }
        }
        for (id, refusal) in refused {
            self.refuse(id, refusal).await?;
        }
        Ok(added)
    }

    async fn refuse(&mut self, id: String, Refusal { reason, explanation }: Refusal) -> Result<(), Error> {
        self.pipeline.status.metrics.refused_query(reason);
        if self.logged.len() < MAX_LOGGED && self.logged.insert(id.clone()) {
            tracing::warn!(
                reason,
                why = explanation,
                "a reader's query is refused, so its results are not cached"
            );
        }
        self.refused.push_back((Instant::now() + REFUSAL_LIFE, self.followed.schema_changes(), id.clone()));
        self.register.refuse(&id, reason, &explanation).await?;
        Ok(())
    }

    /// Gives each query a new token. The commits that were read before it was followed delete none of its
    /// stamps, so readers must be able to see them first.
    async fn answer(&mut self, asked: Vec<(String, Vec<u8>)>) -> Result<(), Error> {
        if asked.is_empty() {
            return Ok(());
        }
        self.servers.catch_up(&self.servers.replicas).await?;
        for (id, text) in asked {
            let Some(query) = self.current(&id).and_then(|number| self.followed.get(number)) else {
                continue;
            };
            let token = self.register.new_token(&self.followed.token_key(query.number)).await?;
            // The deletes for a schema change may have come before the new token, which no reader has yet.
            if !query.is_outdated() {
                let (number, families) = (query.number, query.plan.families());
                self.register.answer(&Registered { id, text, number, token, families }).await?;
            }
        }
        Ok(())
    }
}
