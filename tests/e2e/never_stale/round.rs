//! One schema with its rules and a daemon, through a series of writes.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use redis::TypedCommands;
use xtask::process::Signal;

use super::draw::Draw;
use super::rule::{Rule, answer};
use super::select::{Relation, Writer};
use super::tables::{self, TABLES, Write};
use crate::support::*;

const VIEWS: &[&str] = &["view1", "view2", "view3"];
const RULES: usize = 60;
const MOST_KEYS_OF_A_RULE: usize = 24;
const STEPS: usize = 25;
/// How often to draw again what the server refuses.
const ATTEMPTS: usize = 200;
/// No second delete comes in time to hide a miss.
const SETTINGS: &str = "delete.delay = \"1h\"\nsweep.keys_per_second = 1000000\n";

/// Keys, summed over all steps.
#[derive(Debug, Default)]
pub struct Counts {
    /// Those whose query reads a table that the step wrote, or may have by a cascade.
    pub exposed: usize,
    /// Those of them whose answer changed.
    pub changed: usize,
    /// Those of them that stayed in the cache with the same answer.
    pub spared: usize,
}

/// The tables, views and rules that one seed gives.
pub struct Round<'a> {
    world: &'a mut World,
    draw: Draw,
    definitions: Vec<String>,
    /// Each with the last answer of each of its entries.
    rules: Vec<(Rule, Vec<String>)>,
}

impl<'a> Round<'a> {
    pub fn draw(world: &'a mut World, seed: u64) -> Result<Self> {
        let mut draw = Draw::new(seed);
        let definitions = tables::create(&mut draw, world.mysql.flavor);
        world.tell("FLUSHALL")?;
        world.sql.run(&format!("DROP DATABASE c; CREATE DATABASE c; USE c; {}", definitions.join(";")))?;
        let mut round = Self { world, draw, definitions, rules: Vec::new() };
        for table in TABLES {
            round.fill(table)?;
        }
        let mut relations = Vec::from_iter(TABLES.repeat(4).into_iter().map(Relation::table));
        for name in VIEWS {
            relations.push(round.add_view(name, &relations)?);
        }
        (0..RULES).try_for_each(|_| round.add_rule(&relations))?;
        Ok(round)
    }

    fn fill(&mut self, table: &'static str) -> Result<()> {
        let mut rows = 0;
        for _ in 0..20 {
            let insert = Write::insert(&mut self.draw, table);
            rows += usize::from(rows < 4 && self.write(&insert)?);
        }
        Ok(())
    }

    fn add_view(&mut self, name: &str, relations: &[Relation]) -> Result<Relation> {
        let attempt = |_| {
            let (view, create) = Writer::new(&mut self.draw, relations).view(name);
            self.world
                .sql
                .run(&format!("DROP VIEW IF EXISTS {name}; {create}; SELECT * FROM {name}"))
                .ok()?;
            self.definitions.push(create);
            Some(view)
        };
        (0..ATTEMPTS).find_map(attempt).context("the server refused every view")
    }

    fn add_rule(&mut self, relations: &[Relation]) -> Result<()> {
        let prefix = format!("q{}", self.rules.len() + 1);
        let attempt = |_| {
            let rule = Rule::draw(&mut self.draw, relations, &prefix);
            let answers =
                (rule.entries.len() <= MOST_KEYS_OF_A_RULE).then(|| answers(&rule, self.world))?.ok()?;
            // A query that finds nothing now will seldom find anything later.
            (answers.iter().any(|answer| !answer.is_empty()) || self.draw.chance(20))
                .then_some((rule, answers))
        };
        let rule = (0..ATTEMPTS).find_map(attempt).context("the server refused every query")?;
        self.rules.push(rule);
        Ok(())
    }

    pub fn run(mut self, counts: &mut Counts) -> Result<()> {
        let rules: String =
            self.rules.iter().map(|(rule, _)| format!("[[rule]]\n{}\n", rule.config)).collect();
        let config = format!("{SETTINGS}{rules}");
        let mut daemon = self.world.running(&config).map_err(|error| with_lines(error, &config))?;
        daemon.run("sync").map_err(|error| with_lines(error, &config))?;
        for step in 1..=STEPS {
            self.cache_answers()?;
            let rows = self.rows()?;
            let (statements, written) = self.change(&mut daemon)?;
            daemon.run("sync")?;
            let stale = self.compare(&self.with_dependents(written), counts)?;
            ensure!(
                stale.is_empty(),
                "step {step} left stale keys.\n{}\nThe schema:\n{}\nThe rows before:\n{rows}The step:\n{}",
                stale.join("\n"),
                self.definitions.join(";\n"),
                statements.join(";\n"),
            );
        }
        // A rule with a fault is swept on each change, and so proves nothing.
        daemon.wait_for_readyz(200, "")
    }

    fn cache_answers(&mut self) -> Result<()> {
        let entries = self.rules.iter().flat_map(|(rule, answers)| rule.entries.iter().zip(answers));
        Ok(self.world.cache.mset(&Vec::from_iter(entries.map(|(entry, answer)| (&entry.key, answer))))?)
    }

    fn rows(&mut self) -> Result<String> {
        let line = |table| {
            Ok(format!("{table}: {}\n", answer(&mut self.world.sql, &format!("SELECT * FROM {table}"))?))
        };
        TABLES.iter().map(line).collect()
    }

    /// Commits one transaction, or several while the daemon is frozen. Returns the statements that took effect,
    /// and the tables that they name.
    fn change(&mut self, daemon: &mut Daemon) -> Result<(Vec<String>, BTreeSet<&'static str>)> {
        let (transactions, writes) =
            self.draw.weighted(&[(10, (1, 1)), (4, (1, 2)), (1, (1, 4)), (3, (2, 1)), (1, (3, 2))]);
        let (mut statements, mut written) = (Vec::new(), BTreeSet::new());
        if transactions > 1 {
            daemon.process().signal(Signal::STOP)?;
        }
        for _ in 0..transactions {
            self.world.sql.run("BEGIN")?;
            for _ in 0..writes {
                let write = self.write_something()?;
                statements.push(write.sql);
                written.extend(write.tables);
            }
            self.world.sql.run("COMMIT")?;
            statements.push("COMMIT".into());
        }
        daemon.process().signal(Signal::CONT)?;
        Ok((statements, written))
    }

    fn write_something(&mut self) -> Result<Write> {
        for _ in 0..ATTEMPTS {
            let write = Write::any(&mut self.draw);
            if self.write(&write)? {
                return Ok(write);
            }
        }
        anyhow::bail!("no write changed a row")
    }

    /// Whether it changed a row.
    fn write(&mut self, write: &Write) -> Result<bool> {
        match self.world.sql.value::<i64>(&format!("{}; SELECT ROW_COUNT()", write.sql)) {
            Ok(rows) => Ok(rows > 0),
            Err(error) if matches!(error.downcast_ref(), Some(mysql_async::Error::Server(_))) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Adds the tables whose foreign keys lead to these, and the views that read any of them.
    fn with_dependents(&self, mut names: BTreeSet<&'static str>) -> BTreeSet<&'static str> {
        // A definition mentions only itself and earlier ones.
        for (name, definition) in TABLES.iter().chain(VIEWS).zip(&self.definitions) {
            if names.iter().any(|name| definition.contains(name)) {
                names.insert(name);
            }
        }
        names
    }

    /// Runs the queries that name one of these tables or views again, and describes the first stale key of each rule.
    fn compare(&mut self, names: &BTreeSet<&str>, counts: &mut Counts) -> Result<Vec<String>> {
        let mut stale = Vec::new();
        for (rule, last_answers) in &mut self.rules {
            let cached =
                self.world.cache.mget(Vec::from_iter(rule.entries.iter().map(|entry| &entry.key)))?;
            if names.iter().any(|name| rule.config.contains(name)) {
                let before = std::mem::replace(last_answers, answers(rule, self.world)?);
                for ((before, now), cached) in before.iter().zip(&*last_answers).zip(&cached) {
                    counts.exposed += 1;
                    counts.changed += usize::from(before != now);
                    counts.spared += usize::from(before == now && cached.is_some());
                }
            }
            let mut keys = rule.entries.iter().zip(cached).zip(&*last_answers);
            stale.extend(keys.find_map(|((entry, cached), now)| {
                let cached = cached.filter(|cached| cached != now)?;
                Some(format!("{:?} holds {cached:?}, but should hold {now:?}:\n{}", entry.key, rule.config))
            }));
        }
        Ok(stale)
    }
}

fn answers(rule: &Rule, world: &mut World) -> Result<Vec<String>> {
    rule.entries.iter().map(|entry| entry.answer(&mut world.sql)).collect()
}

/// Adds the lines of the config to which the error points.
fn with_lines(error: anyhow::Error, config: &str) -> anyhow::Error {
    let message = format!("{error:#}");
    let is_named = |number| message.contains(&format!("config.toml:{number}:"));
    let lines = config.lines().zip(1..).filter(|(_, number)| is_named(*number) || is_named(number - 2));
    let lines: String = lines.map(|(line, number)| format!("{number}: {line}\n")).collect();
    anyhow::anyhow!("{message}{lines}")
}
