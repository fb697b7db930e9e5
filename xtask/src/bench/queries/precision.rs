//! Counts the deletes of keys whose answer did not change, by running the queries again after each write.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use fastrand::Rng;
use redis::TypedCommands;
use xtask::servers::Sql;

use super::forum::{self, PARAMETERS, QUERIES, WRITES};
use super::strategy::{Effect, Model, Strategy};
use crate::bench::{Bench, verdict};

/// As a percentage of the needless deletes of table-level invalidation.
const TARGET: f64 = 9.0;
const READS_PER_WRITE: u32 = 100;
const STRATEGIES: [(Strategy, &str); 5] = [
    (Strategy::ChangedAnswers, "floor: only changed answers"),
    (Strategy::QueryRules, "query rules"),
    (Strategy::WrittenTables, "every query of a written table"),
    (Strategy::Ttl(10), "a TTL of 10 writes"),
    (Strategy::Ttl(60), "a TTL of 60 writes"),
];

/// One key of one query, with its current answer.
struct Entry {
    /// The place of its query in [`QUERIES`].
    query: usize,
    key: String,
    sql: String,
    answer: String,
}

/// Deletes of one query's keys whose answer did not change.
#[derive(Clone, Copy, Default)]
struct Needless {
    by_rules: u64,
    by_tables: u64,
}

pub fn run(bench: &Bench, scale: f64) -> Result<()> {
    let (writes, mut rng) = ((600.0 * scale) as u32, Rng::with_seed(1));
    let (mut sql, mut redis) = (bench.fresh_table(1, &[])?, bench.redis.connect()?);
    sql.run(forum::SCHEMA)?;
    let rules: String = QUERIES.iter().map(|(_, key, query)| forum::rule(key, query)).collect();
    let mut daemon = bench.daemon(&format!("delete.delay = \"1h\"\n{rules}"))?;
    daemon.start()?;

    let mut entries = entries(&mut sql)?;
    let mut models = STRATEGIES.map(|(strategy, _)| Model::new(strategy, entries.len()));
    let mut needless = [Needless::default(); QUERIES.len()];
    let mut uncached = Vec::from_iter(entries.iter().map(|entry| entry.key.clone()));
    for now in 1..=writes {
        uncached.drain(..).try_for_each(|key| redis.set(key, "cached"))?;
        let written = write(&mut sql, &mut rng, now)?;
        daemon.run("sync")?;
        let cached = redis.mget(Vec::from_iter(entries.iter().map(|entry| &entry.key)))?;
        let is_exposed = QUERIES.map(|(.., query)| words(query).any(|word| written.contains(word)));
        for (place, (entry, cached)) in entries.iter_mut().zip(cached).enumerate() {
            ensure!(is_exposed[entry.query] || cached.is_some(), "{} went without a write", entry.key);
            if !is_exposed[entry.query] {
                continue;
            }
            let before = std::mem::replace(&mut entry.answer, answer(&mut sql, &entry.sql)?);
            let effect = Effect { is_changed: before != entry.answer, is_deleted: cached.is_none() };
            ensure!(effect.is_deleted || !effect.is_changed, "{} is stale after write {now}", entry.key);
            needless[entry.query].by_tables += u64::from(!effect.is_changed);
            needless[entry.query].by_rules += u64::from(!effect.is_changed && effect.is_deleted);
            models.iter_mut().for_each(|model| model.note_write(place, effect));
            uncached.extend(effect.is_deleted.then(|| entry.key.clone()));
        }
        for _ in 0..READS_PER_WRITE {
            let place = key_to_read(&mut rng, &entries);
            // The first third of the run fills the models.
            models
                .iter_mut()
                .for_each(|model| model.read(place, &entries[place].answer, now, now > writes / 3));
        }
    }
    println!("\nA forum of {} queries and {} keys, through {writes} writes", QUERIES.len(), entries.len());
    report(&needless, &models);
    Ok(())
}

fn report(needless: &[Needless], models: &[Model]) {
    let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole as f64;
    let by_rules = needless.iter().map(|counts| counts.by_rules).sum();
    let by_tables = needless.iter().map(|counts| counts.by_tables).sum();
    let share = percent(by_rules, by_tables);
    println!(
        "Needless deletes: {by_rules}, which is {share:.2}% of table-level invalidation's {by_tables}; \
         target {TARGET}%, {}",
        verdict(share <= TARGET)
    );
    println!("| strategy | hits | stale reads |");
    for (model, (_, name)) in models.iter().zip(STRATEGIES) {
        let [hits, stale] = [model.hits, model.stale_hits].map(|count| percent(count, model.reads));
        println!("| {name} | {hits:.1}% | {stale:.1}% |");
    }
    println!("| key | needless deletes | of all of them | of table-level invalidation's for this key |");
    let mut queries = Vec::from_iter(QUERIES.iter().zip(needless));
    queries.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.by_rules));
    for ((_, key, _), counts) in queries.into_iter().take(10) {
        let [of_all, of_own] = [by_rules, counts.by_tables].map(|whole| percent(counts.by_rules, whole));
        println!("| {key} | {} | {of_all:.0}% | {of_own:.1}% |", counts.by_rules);
    }
}

/// A key for each value of each query's parameters, in the order of the queries.
fn entries(sql: &mut Sql) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (query, (_, key, text)) in QUERIES.iter().enumerate() {
        let mut bound = vec![(key.to_string(), text.to_string())];
        for (name, count) in PARAMETERS.into_iter().filter(|(name, _)| text.contains(&format!(":{name}"))) {
            let with_value = |(key, text): &(String, String), place| {
                let (spelled, literal) = forum::value(name, place);
                (key.replace(&format!("{{{name}}}"), &spelled), text.replace(&format!(":{name}"), &literal))
            };
            bound =
                bound.iter().flat_map(|pair| (0..count).map(move |place| with_value(pair, place))).collect();
        }
        for (key, text) in bound {
            entries.push(Entry { query, key, answer: answer(sql, &text)?, sql: text });
        }
    }
    Ok(entries)
}

fn answer(sql: &mut Sql, query: &str) -> Result<String> {
    let cells = sql.rows(query)?.into_iter().flat_map(mysql_async::Row::unwrap);
    Ok(cells.map(|cell| cell.as_sql(false) + ",").collect())
}

fn words(sql: &str) -> impl Iterator<Item = &str> {
    sql.split(|c: char| !c.is_alphanumeric() && c != '_')
}

/// Commits one of the forum's transactions, and returns the tables in which it changed a row.
fn write(sql: &mut Sql, rng: &mut Rng, now: u32) -> Result<BTreeSet<&'static str>> {
    let (_, statements) = WRITES[weighted(rng, &WRITES.map(|(weight, _)| weight))];
    let values =
        PARAMETERS.map(|(name, count)| (name, forum::value(name, skewed(rng, count as usize) as u32).1));
    let mut written = BTreeSet::new();
    sql.run(&format!("SET @now = {now}; BEGIN"))?;
    for statement in statements {
        let bind = |text: String, (name, literal): &(_, String)| text.replace(&format!(":{name}"), literal);
        let text = values.iter().fold(statement.to_string(), bind);
        if sql.value::<i64>(&format!("{text}; SELECT ROW_COUNT()"))? > 0 {
            // Keywords are in upper case, so the first other word is the table.
            written.extend(words(statement).find(|word| word.starts_with(char::is_lowercase)));
        }
    }
    sql.run("COMMIT")?;
    Ok(written)
}

fn key_to_read(rng: &mut Rng, entries: &[Entry]) -> usize {
    let query = weighted(rng, &QUERIES.map(|(weight, ..)| weight));
    let [start, end] = [query, query + 1].map(|query| entries.partition_point(|entry| entry.query < query));
    start + skewed(rng, end - start)
}

/// The place of one of the weights, each as often as it says.
fn weighted(rng: &mut Rng, weights: &[u32]) -> usize {
    let places =
        weights.iter().enumerate().flat_map(|(place, &weight)| std::iter::repeat_n(place, weight as usize));
    let places = Vec::from_iter(places);
    places[rng.usize(..places.len())]
}

/// A number below the count. The lowest quarter come up half of the time, as popular topics and users do.
fn skewed(rng: &mut Rng, count: usize) -> usize {
    (rng.f64().powi(2) * count as f64) as usize
}
