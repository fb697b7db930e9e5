//! The register of tracked reads: the queries that readers ask about, the answers, and their tokens.

use std::collections::HashMap;
use std::time::Duration;

use redis::Cmd;
use unstale_client::deployment::script;
use unstale_client::tracked::register_key;

use super::{Cache, Error};
use crate::rules::QueryNumber;

/// What the register says of one query that has been answered.
pub struct Registered {
    pub id: String,
    /// The database, a zero byte and the SQL.
    pub text: Vec<u8>,
    pub number: QueryNumber,
    pub token: String,
    pub families: String,
}

/// The register as a new leader finds it.
#[derive(Default)]
pub struct Claimed {
    /// The last term that followed all of its queries. Empty if there was no register of this version.
    pub term: String,
    pub queries: Vec<Registered>,
    /// The ids of all other answers, such as refusals.
    pub other_ids: Vec<String>,
}

/// One leader's access to the register. Once another has claimed it, writes return false and do nothing.
pub struct Register {
    pub cache: Cache,
    key: String,
    term: String,
}

impl Register {
    pub fn new(cache: Cache, name: &str, term: &str) -> Self {
        Self { cache, key: register_key(name), term: term.to_owned() }
    }

    fn command(&self, operation: &str) -> Cmd {
        script(include_str!("register.lua"), &[&self.key]).arg(operation).arg(&self.term).take()
    }

    pub async fn claim(&self) -> Result<Claimed, Error> {
        let mut fields: HashMap<String, Vec<u8>> = self.cache.require(self.command("claim")).await?;
        let mut text_of =
            |field: &str| String::from_utf8(fields.remove(field).unwrap_or_default()).unwrap_or_default();
        let term = if text_of("version") == "1" { text_of("loaded_by") } else { String::new() };
        let mut claimed = Claimed { term, ..Claimed::default() };
        for (field, answer) in &fields {
            let Some(id) = field.strip_prefix("answer:") else { continue };
            let read = || {
                let mut words = str::from_utf8(answer).ok()?.splitn(3, ' ');
                Some(Registered {
                    id: id.to_owned(),
                    text: fields.get(&format!("query:{id}"))?.clone(),
                    number: words.next()?.parse().ok()?,
                    token: words.next()?.to_owned(),
                    families: words.next()?.to_owned(),
                })
            };
            match read() {
                Some(query) => claimed.queries.push(query),
                None => claimed.other_ids.push(id.to_owned()),
            }
        }
        Ok(claimed)
    }

    /// Tells readers of the barriers, and of the MySQL servers that they may read. `lag` is how long ago the
    /// barrier `passed` began.
    pub async fn show(
        &self,
        begun: u64,
        passed: u64,
        lag: Option<Duration>,
        servers: &str,
    ) -> Result<bool, Error> {
        let lag = lag.map(|lag| lag.as_millis() as u64 + 1);
        self.cache.require(self.command("show").arg(begun).arg(passed).arg(servers).arg(lag).take()).await
    }

    /// Has readers stop using their entries, until a leader shows a barrier again.
    pub async fn withdraw(&self) -> Result<(), Error> {
        self.cache.require(self.command("withdraw")).await
    }

    /// The texts of the queries that wait for an answer, by their ids.
    pub async fn asked(&self) -> Result<Vec<(String, Vec<u8>)>, Error> {
        self.cache.require(Cmd::hgetall(format!("{}:asked", self.key))).await
    }

    pub async fn answer(&self, query: &Registered) -> Result<bool, Error> {
        let Registered { id, text, number, token, families } = query;
        let answer = format!("{number} {token} {families}");
        self.cache.require(self.command("answer").arg(id).arg(answer).arg(text).take()).await
    }

    pub async fn refuse(&self, id: &str, reason: &str, explanation: &str) -> Result<bool, Error> {
        self.cache
            .require(self.command("answer").arg(id).arg(format!("refused {reason} {explanation}")).take())
            .await
    }

    pub async fn forget(&self, ids: &[String]) -> Result<(), Error> {
        self.cache
            .require_all::<bool>(ids.iter().map(|id| self.command("forget").arg(id).take()))
            .await
            .map(drop)
    }

    /// Replaces the token at this key, which voids every entry that has the old one.
    pub async fn new_token(&self, key: &str) -> Result<String, Error> {
        self.cache
            .require(script(include_str!("token.lua"), &[key]).arg(fastrand::u32(..1 << 22)).take())
            .await
    }

    pub async fn tokens(&self, keys: impl Iterator<Item = String>) -> Result<Vec<Option<String>>, Error> {
        self.cache.require_all(keys.map(Cmd::get)).await
    }

    /// The milliseconds that each token has left, or a negative number if it is gone.
    pub async fn token_lives(&self, keys: impl Iterator<Item = String>) -> Result<Vec<i64>, Error> {
        self.cache.require_all(keys.map(Cmd::pttl)).await
    }

    pub async fn delete_tokens(&self, keys: impl Iterator<Item = String>) -> Result<(), Error> {
        self.cache.require_all::<u64>(keys.map(Cmd::unlink)).await.map(drop)
    }
}
