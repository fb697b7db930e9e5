//! Drafts rules. Sampled keys are sorted into families, each family's values are looked up in the
//! indexes that could have them, and the words of its keys choose among the tables that do.

mod candidate;
mod family;
mod guess;
mod judge;
mod originals;
mod pile;
mod schema;
mod verify;
mod words;

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use anyhow::Context;
use candidate::{Candidate, Worded};
use family::{Class, Cut, FIELD, Family, Part};
pub use guess::Draft;
use guess::{Guess, Unmatched};
use indicatif::ProgressBar;
use pile::{Pile, gather};
use schema::Schema;
use verify::Verified;

use super::check;
use crate::config::Config;
use crate::mysql::Session;
use crate::redis::Cache;
use crate::rules::{Matcher, TablePattern};

/// Families that are tried on tables which they do not name, the largest first.
const MAX_BLIND_FAMILIES: usize = 50;
/// Candidates that are tried for a family after one that fits it.
const MAX_RUNNERS_UP: usize = 12;
/// Without this, the queries could number families times shards.
const MAX_SHARD_READS: usize = 20_000;
const MAX_UNMATCHED: usize = 30;

struct Drafter<'a> {
    config: &'a Config,
    session: Session,
    cache: &'a Cache,
    schema: &'a Schema,
    progress: &'a ProgressBar,
    blind_families: usize,
    shard_reads: usize,
}

pub async fn make(config: &Config, sample: usize, progress: &ProgressBar) -> anyhow::Result<Draft> {
    let (cache, bindings) = (Cache::new(&config.redis), Rc::default());
    let (mysql, redis) = tokio::join!(check::schema(config, &bindings), check::redis(config, &cache));
    let (mut findings, catalog) = mysql?;
    findings.merge(redis?);
    let Some(mut catalog) = catalog else { return Err(findings.problems.into()) };
    let mut draft = Draft { problems: findings.problems, ..Draft::default() };

    let any: TablePattern = "*.*".parse().map_err(anyhow::Error::msg)?;
    let read = async {
        catalog.read_listed(|_, name| any.matches(name, false)).await?;
        let mut session = Session::open(&config.mysql).await?;
        Ok((Schema::new(catalog.tables(), &session.indexes().await?), session))
    };
    let (schema, session) = read.await.map_err(|error| check::blame(config, error))?;
    progress.set_message("sampling the keys");
    let piles = match gather(config, &cache, &bindings, sample, &mut draft).await {
        Err(_) if !draft.problems.0.is_empty() => return Err(draft.problems.into()),
        piles => piles.with_context(|| config.redis.to_string())?,
    };

    let mut drafter = Drafter {
        config,
        session,
        cache: &cache,
        schema: &schema,
        progress,
        blind_families: 0,
        shard_reads: 0,
    };
    for pile in &piles {
        drafter.explain(pile, &mut draft).await?;
    }
    draft.guesses = guess::merge(std::mem::take(&mut draft.guesses));
    draft.unmatched.sort_by_key(|family| std::cmp::Reverse(family.keys));
    draft.unmatched.truncate(MAX_UNMATCHED);
    Ok(draft)
}

impl Drafter<'_> {
    async fn explain(&mut self, pile: &Pile, draft: &mut Draft) -> anyhow::Result<()> {
        let mut guesses = Vec::new();
        let mut left =
            self.match_keys(pile, pile.keys.iter().map(String::as_str).collect(), &mut guesses).await?;
        let hash_of = |entry: &'_ str| entry.split(FIELD).next().unwrap_or_default().to_owned();
        let unexplained = HashSet::<&str>::from_iter(left.unmatched.iter().copied());
        let fields = Vec::from_iter(
            pile.hashes.iter().map(String::as_str).filter(|entry| unexplained.contains(&*hash_of(entry))),
        );
        let mut explained = HashSet::<&str>::from_iter(fields.iter().copied());
        for entry in self.match_keys(pile, fields, &mut guesses).await?.unmatched {
            explained.remove(entry);
        }
        let hashes = HashSet::<String>::from_iter(explained.into_iter().map(hash_of));
        left.unmatched.retain(|key| !hashes.contains(*key));

        let is_precious =
            |key: &&&str| pile.is_collection(key) || words::not_a_cache(&words::words(key), &[]).is_some();
        doubt_wide_sweeps(&mut guesses, left.unmatched.iter().filter(is_precious).chain(&left.originals));
        draft.guesses.extend(guesses);
        let mut shapes = BTreeMap::<_, usize>::new();
        for family in self.sort(&left.unmatched, Cut::Coarse) {
            let finer = if family.parts == [Part::Hole(Class::Text)] {
                self.sort(&keys_of(&family), Cut::Fine)
            } else {
                vec![family]
            };
            finer
                .iter()
                .for_each(|family| *shapes.entry(family.shape()).or_default() += family.members.len());
        }
        draft.unmatched.extend(shapes.into_iter().map(|(shape, keys)| Unmatched {
            db: pile.db,
            shape,
            keys,
        }));
        Ok(())
    }

    fn sort<'k>(&self, keys: &[&'k str], cut: Cut) -> Vec<Family<'k>> {
        family::sort(keys, cut, &|word| self.schema.is_name(word))
    }

    /// Keys that a coarse cut does not explain get finer ones.
    async fn match_keys<'k>(
        &mut self,
        pile: &Pile,
        keys: Vec<&'k str>,
        guesses: &mut Vec<Guess>,
    ) -> anyhow::Result<Left<'k>> {
        let (mut left, mut keys) = (Left::default(), keys);
        for cut in [Cut::Coarse, Cut::Medium, Cut::Fine] {
            let families = self.sort(&std::mem::take(&mut keys), cut);
            for (number, family) in families.iter().enumerate() {
                self.progress.set_message(format!(
                    "looking up the keys of shape {} of {}",
                    number + 1,
                    families.len()
                ));
                let (found, are_originals) = self.match_family(pile, family).await?;
                let may_be_finer = cut != Cut::Fine
                    && family.parts.iter().any(|part| match part {
                        Part::Hole(class) => *class == Class::Text,
                        Part::Word(word) => {
                            family.holes().next().is_none() && word.contains(|c: char| c.is_ascii_digit())
                        }
                        Part::Mark(_) => false,
                    });
                match found.first() {
                    Some(_) if are_originals => left.originals.extend(keys_of(family)),
                    Some(_) => {}
                    None if may_be_finer => keys.extend(keys_of(family)),
                    None => left.unmatched.extend(keys_of(family)),
                }
                guesses.extend(found);
            }
        }
        Ok(left)
    }

    /// With whether its keys may be the only copy of something.
    async fn match_family(&mut self, pile: &Pile, family: &Family<'_>) -> anyhow::Result<(Vec<Guess>, bool)> {
        let worded = Worded::new(family);
        // A field is worth a rule only if it is what names the row.
        let field_start =
            family.parts.iter().position(|part| matches!(part, Part::Mark(mark) if mark.starts_with(FIELD)));
        if worded.all.is_empty() || !family.holes().any(|at| Some(at) > field_start) {
            return Ok(Default::default());
        }
        let mut verified = self.verify_all(&worded, worded.hinted(self.schema), field_start).await?;
        if !verified.iter().any(Verified::settles)
            && self.blind_families < MAX_BLIND_FAMILIES
            && words::not_a_cache(&worded.all, &[]).is_none()
        {
            self.blind_families += 1;
            verified.extend(self.verify_all(&worded, worded.unhinted(self.schema), field_start).await?);
        }
        if verified.is_empty() {
            return Ok(Default::default());
        }
        let contents =
            pile.contents(self.cache, family).await.with_context(|| self.config.redis.to_string())?;
        let judgement = judge::judge(&worded, &contents, verified);
        let guess = |verdict| Guess::new(self.schema, verdict, family.members.len(), (pile.db, pile.java));
        Ok((judgement.verdicts.into_iter().filter_map(guess).collect(), judgement.are_originals))
    }

    /// Takes the candidates in order, and keeps those that are worth showing.
    async fn verify_all<'f>(
        &mut self,
        worded: &Worded<'f>,
        candidates: Vec<Candidate<'f>>,
        field_start: Option<usize>,
    ) -> anyhow::Result<Vec<Verified<'f>>> {
        let (mut verified, mut runners_up) = (Vec::<Verified>::new(), 0);
        for candidate in
            candidates.into_iter().filter(|one| one.parts.iter().any(|&at| Some(at) > field_start))
        {
            runners_up += usize::from(verified.iter().any(Verified::settles));
            let more_shards = candidate.entity.tables.len() - 1;
            if runners_up > MAX_RUNNERS_UP || self.shard_reads + more_shards > MAX_SHARD_READS {
                continue;
            }
            self.shard_reads += more_shards;
            let one = verify::verify(&mut self.session, worded, candidate)
                .await
                .with_context(|| self.config.mysql.to_string())?;
            verified.extend(one.filter(|one| one.is_convincing() || one.candidate.is_named));
        }
        Ok(verified)
    }
}

/// Keys that got no sure rule.
#[derive(Default)]
struct Left<'k> {
    originals: Vec<&'k str>,
    unmatched: Vec<&'k str>,
}

fn keys_of<'k>(family: &Family<'k>) -> Vec<&'k str> {
    family.members.iter().map(|member| member.key).collect()
}

/// A sweep of `user:{name}` would take `user:7:lock` too, which is not for a draft to risk.
fn doubt_wide_sweeps<'k>(guesses: &mut [Guess], others: impl Iterator<Item = &'k &'k str>) {
    let sure = guesses.iter().zip(0_usize..).filter(|(guess, _)| guess.doubt.is_none());
    let Ok(matcher) = Matcher::new(sure.filter_map(|(guess, place)| Some((guess.sweeps.as_ref()?, place))))
    else {
        return;
    };
    for key in others {
        for &place in matcher.matches(key.as_bytes()) {
            guesses[place]
                .doubt
                .get_or_insert_with(|| format!("a sweep of it would delete other keys too, such as {key}"));
        }
    }
}
