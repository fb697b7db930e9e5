//! Drafts rules. Sampled keys are sorted into families, each family's values are looked up in the
//! indexes that could have them, and a rule is live only if the cached values are copies of those rows.

mod candidate;
mod compare;
mod evidence;
mod guess;
mod judge;
mod key_sample;
mod proof;
mod refusals;
mod schema;
mod verify;

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::Context;
use indicatif::ProgressBar;

use self::candidate::{Candidate, FamilyWords};
use self::evidence::Values;
pub use self::guess::Draft;
use self::guess::{Guess, Unmatched};
use self::judge::Verdict;
use self::key_sample::{KeySample, ValueKind, gather};
use self::proof::Unproven;
use self::schema::Schema;
use crate::commands::families::shapes::count_shapes;
use crate::commands::families::{
    self, FIELD_SEPARATOR, Family, Granularity, KeyPart, Member, TokenKind, words,
};
use crate::commands::servers;
use crate::config::PipelineConfig;
use crate::mysql::Session;
use crate::pipeline::preflight;
use crate::redis::Cache;
use crate::rules::{Matcher, TablePattern};

/// Families that are tried on tables which they do not name, the largest first.
const MAX_UNHINTED_FAMILIES: usize = 50;
/// Candidates that are tried for a family after one that fits it.
const MAX_RUNNERS_UP: usize = 12;
/// Limits the reads of shards, of which there could be one for each family and shard.
const MAX_SHARD_READS: usize = 20_000;
/// In a smaller family, a part that varies can't be told from one that is fixed.
const MIN_KEYS_FOR_A_SHAPE: usize = 3;
const MAX_UNMATCHED: usize = 30;

/// Finds the tables behind sampled keys, within limits on how much it reads.
struct Drafter<'a> {
    config: &'a PipelineConfig,
    session: Session,
    cache: &'a Cache,
    schema: &'a Schema,
    progress: &'a ProgressBar,
    /// Families that have been tried on every table: those that name none, and those that name another.
    nameless_families: usize,
    misnamed_families: usize,
    shard_reads: usize,
}

/// Drafts rules from up to `sample` keys of each Redis database.
pub async fn make(config: &PipelineConfig, sample: usize, progress: &ProgressBar) -> anyhow::Result<Draft> {
    let (cache, bindings) = (Cache::new(&config.redis), Rc::default());
    let (mysql, redis) = tokio::join!(preflight::schema(config, &bindings), preflight::redis(config, &cache));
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
    let (schema, session) = read.await.map_err(|error| servers::blame(config, error))?;
    progress.set_message("sampling the keys");
    let key_samples = match gather(config, &cache, &bindings, sample, &mut draft).await {
        Err(_) if !draft.problems.0.is_empty() => return Err(draft.problems.into()),
        key_samples => key_samples.with_context(|| config.redis.to_string())?,
    };

    let mut drafter = Drafter {
        config,
        session,
        cache: &cache,
        schema: &schema,
        progress,
        nameless_families: 0,
        misnamed_families: 0,
        shard_reads: 0,
    };
    for key_sample in &key_samples {
        drafter.explain(key_sample, &mut draft).await?;
    }
    draft.guesses = guess::merge(std::mem::take(&mut draft.guesses));
    progress.set_message("checking the drafted rules");
    refusals::doubt_refused_rules(config, &cache, &mut draft.guesses).await?;
    draft.unmatched.sort_by_key(|family| std::cmp::Reverse(family.keys));
    draft.unmatched.truncate(MAX_UNMATCHED);
    Ok(draft)
}

impl Drafter<'_> {
    /// Adds guesses for the keys and then the hash fields of one sample, and lists the shapes that remain.
    async fn explain(&mut self, key_sample: &KeySample, draft: &mut Draft) -> anyhow::Result<()> {
        let mut guesses = Vec::new();
        let mut outcome = self
            .match_keys(key_sample, key_sample.keys.iter().map(String::as_str).collect(), &mut guesses)
            .await?;
        let hash_of = |entry: &'_ str| entry.split(FIELD_SEPARATOR).next().unwrap_or_default().to_owned();
        let unexplained = HashSet::<&str>::from_iter(outcome.unmatched.iter().copied());
        let fields = Vec::from_iter(
            key_sample
                .hashes
                .iter()
                .map(String::as_str)
                .filter(|entry| unexplained.contains(&*hash_of(entry))),
        );
        let mut explained = HashSet::<&str>::from_iter(fields.iter().copied());
        for entry in self.match_keys(key_sample, fields, &mut guesses).await?.unmatched {
            explained.remove(entry);
        }
        let hashes = HashSet::<String>::from_iter(explained.into_iter().map(hash_of));
        outcome.unmatched.retain(|key| !hashes.contains(*key));

        doubt_wide_sweeps(&mut guesses, key_sample, &outcome);
        draft.guesses.extend(guesses);
        let shapes = count_shapes(&outcome.unmatched, &|word| self.schema.is_name(word));
        draft.unmatched.extend(shapes.into_iter().map(|(shape, keys)| Unmatched {
            db: key_sample.db,
            shape,
            keys,
        }));
        Ok(())
    }

    fn sort<'k>(&self, keys: &[&'k str], granularity: Granularity) -> Vec<Family<'k>> {
        families::sort(keys, granularity, &|word| self.schema.is_name(word))
    }

    /// Splits the keys coarsely, and splits those that no table explains again, more finely.
    async fn match_keys<'k>(
        &mut self,
        key_sample: &KeySample,
        keys: Vec<&'k str>,
        guesses: &mut Vec<Guess>,
    ) -> anyhow::Result<Outcome<'k>> {
        let (mut outcome, mut keys) = (Outcome::default(), keys);
        for granularity in [Granularity::Coarse, Granularity::Medium, Granularity::Fine] {
            let families = self.sort(&std::mem::take(&mut keys), granularity);
            for (number, family) in families.iter().enumerate() {
                self.progress.set_message(format!(
                    "looking up the keys of shape {} of {}",
                    number + 1,
                    families.len()
                ));
                let found = self.match_family(key_sample, family).await?;
                let may_be_finer = granularity != Granularity::Fine
                    && family.parts.iter().any(|part| match part {
                        KeyPart::Hole(class) => *class == TokenKind::Text,
                        KeyPart::Word(word) => {
                            family.holes().next().is_none() && word.contains(|c: char| c.is_ascii_digit())
                        }
                        KeyPart::Separator(_) => false,
                    });
                match &found {
                    Some(guess) if guess.doubt.is_none() => {
                        let mut counts = keys_of(family);
                        counts.retain(|key| key_sample.kind(key) == ValueKind::Count);
                        if counts.len() * 2 > family.members.len() {
                            outcome.ids.extend(counts);
                        }
                    }
                    // Such keys are often of a larger family's template, and merely spelled unlike its keys.
                    Some(guess) if guesses.iter().any(|known| known.covers(guess)) => {}
                    Some(guess) => {
                        outcome.unproven.extend(keys_of(family));
                        if guess.is_baseless {
                            outcome.unmatched.extend(keys_of(family));
                        }
                    }
                    None if may_be_finer => keys.extend(keys_of(family)),
                    None => outcome.unmatched.extend(keys_of(family)),
                }
                guesses.extend(found.filter(|guess| !guess.is_baseless));
            }
        }
        Ok(outcome)
    }

    async fn match_family(
        &mut self,
        key_sample: &KeySample,
        family: &Family<'_>,
    ) -> anyhow::Result<Option<Guess>> {
        let family_words = FamilyWords::new(family);
        // A field is worth a rule only if it is what names the row.
        let field_start = family.parts.iter().position(
            |part| matches!(part, KeyPart::Separator(separator) if separator.starts_with(FIELD_SEPARATOR)),
        );
        if family_words.all.is_empty() || !family.holes().any(|at| Some(at) > field_start) {
            return Ok(None);
        }
        let names_row = |candidate: &Candidate| candidate.parts.iter().any(|&at| Some(at) > field_start);
        let mut values = Values::new();
        let hinted = family_words.hinted(self.schema).into_iter().filter(names_row).collect();
        let mut verdicts = self.try_candidates(key_sample, &family_words, hinted, &mut values).await?;

        // Values that the named table does not explain may be another's, unless they are plainly no rows.
        let is_named = verdicts.iter().any(|verdict| verdict.verified.candidate.is_named);
        let may_be_rows =
            |member: &Member| matches!(key_sample.kind(member.key), ValueKind::Hash | ValueKind::Other);
        let tried = if is_named { &mut self.misnamed_families } else { &mut self.nameless_families };
        if !verdicts.iter().any(|verdict| verdict.proof.is_ok())
            && (!is_named || family.members.iter().any(may_be_rows))
            && *tried < MAX_UNHINTED_FAMILIES
            && words::not_a_cache(&family_words.all, &[]).is_none()
        {
            *tried += 1;
            let unhinted = family_words.unhinted(self.schema).into_iter().filter(names_row).collect();
            verdicts.extend(self.try_candidates(key_sample, &family_words, unhinted, &mut values).await?);
        }

        let may_spell_secret = |guess: &Guess| {
            let is_small = family.members.len() < MIN_KEYS_FOR_A_SHAPE;
            words::looks_secret(&guess.template) || is_small && words::looks_secret(family.members[0].key)
        };
        let guess = |verdict| Guess::new(self.schema, verdict, family, (key_sample.db, key_sample.java));
        let best = judge::choose_best(verdicts).and_then(guess);
        Ok(best.filter(|guess| guess.doubt.is_none() || !may_spell_secret(guess)))
    }

    /// Takes the candidates in order, and keeps those that are worth showing.
    async fn try_candidates<'f>(
        &mut self,
        key_sample: &KeySample,
        family_words: &FamilyWords<'f>,
        candidates: Vec<Candidate<'f>>,
        values: &mut Values<'f>,
    ) -> anyhow::Result<Vec<Verdict<'f>>> {
        let (mut verdicts, mut runners_up) = (Vec::<Verdict>::new(), 0);
        for candidate in candidates {
            runners_up += usize::from(verdicts.iter().any(|verdict| verdict.proof.is_ok()));
            let more_shards = candidate.entity.tables.len() - 1;
            if runners_up > MAX_RUNNERS_UP || self.shard_reads + more_shards > MAX_SHARD_READS {
                continue;
            }
            self.shard_reads += more_shards;
            let verified = verify::verify(&mut self.session, family_words, candidate)
                .await
                .with_context(|| self.config.mysql.to_string())?;
            let Some(verified) = verified.filter(|one| !one.is_bare()) else { continue };

            let is_collection = |member: &Member| key_sample.kind(member.key) == ValueKind::Collection;
            let proof =
                if let Some(word) = words::not_a_cache(&family_words.all, &verified.candidate.entity.words) {
                    Err(Unproven::Word(word.clone()))
                } else if family_words.family.members.iter().any(is_collection) {
                    Err(Unproven::Collection)
                } else if !verified.has_enough_rows() {
                    Err(Unproven::NoRows)
                } else {
                    let proof = self.gather_proof(key_sample, &verified, values).await?;
                    if proof.is_ok() && verified.may_have_star_for_word(family_words.family) {
                        Err(Unproven::StarForWord)
                    } else {
                        proof
                    }
                };
            if verified.has_enough_rows() || verified.candidate.is_named {
                verdicts.push(Verdict { verified, proof });
            }
        }
        Ok(verdicts)
    }
}

/// The keys of a sample, by what became of their families.
#[derive(Default)]
struct Outcome<'k> {
    /// Keys whose number is proven to be a row's id.
    ids: HashSet<&'k str>,
    unproven: HashSet<&'k str>,
    unmatched: Vec<&'k str>,
}

fn keys_of<'k>(family: &Family<'k>) -> Vec<&'k str> {
    family.members.iter().map(|member| member.key).collect()
}

/// Comments out the rules whose sweep would take other sampled keys, as `user:{name}` takes `user:7:lock`.
fn doubt_wide_sweeps(guesses: &mut [Guess], key_sample: &KeySample, outcome: &Outcome) {
    let live = guesses.iter().zip(0_usize..).filter(|(guess, _)| guess.doubt.is_none());
    let Ok(matcher) = Matcher::new(live.filter_map(|(guess, place)| Some((guess.sweeps.as_ref()?, place))))
    else {
        return;
    };
    let unmatched = HashSet::<&str>::from_iter(outcome.unmatched.iter().copied());
    let is_other_than = |key: &str, guess: &Guess| match key_sample.kind(key) {
        ValueKind::Collection => true,
        ValueKind::Count if !outcome.ids.contains(key) => true,
        _ if outcome.unproven.contains(key) => true,
        // Most of these are the rule's own keys, with a value that is spelled unlike the rest.
        _ if unmatched.contains(key) => {
            key.matches(':').count() > guess.example.matches(':').count()
                || words::not_a_cache(&words::words(key), &words::words(&guess.template)).is_some()
        }
        _ => false,
    };
    for key in &key_sample.keys {
        for &place in matcher.matches(key.as_bytes()) {
            let guess = &mut guesses[place];
            if guess.doubt.is_none() && is_other_than(key, guess) {
                let families = families::sort(&[key], Granularity::Coarse, &|_| false);
                let shape = String::from_iter(families.iter().map(Family::shape));
                guess.doubt = Some(format!("a sweep of it would delete other keys too, such as {shape}"));
            }
        }
    }
}
