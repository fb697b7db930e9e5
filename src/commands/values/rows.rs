//! From the rows that tables have now to the entries of their `value` targets.

use std::rc::Rc;

use crate::change::{Change, ChangeKind, Keys, Op, Route, Row, Stale};
use crate::config::PipelineConfig;
use crate::mysql::{self, ROWS_PER_SCAN, Reconnecting, Session};
use crate::pipeline::Error;
use crate::pipeline::lookup;
use crate::pipeline::schema::{Catalog, Table};
use crate::pipeline::value::ValueSources;
use crate::redis::Cache;
use crate::rules::{Bindings, Buffers, Rule, Rules, TablePattern};

const ROWS_PER_LOOKUP: usize = 100;

/// The tables that have a `value` target, under rules that have only those.
pub struct Tables {
    rules: Rc<Rules>,
    bindings: Rc<Bindings>,
    mysql: Reconnecting,
    pub chosen: Vec<Rc<Table>>,
    config: crate::config::Mysql,
}

impl Tables {
    pub async fn read(config: &PipelineConfig, only: Option<&TablePattern>) -> Result<Self, mysql::Error> {
        let shortest = config.rules.shortest_delay();
        let only_values = |rule: &Rule| Rule {
            targets: rule.targets.iter().filter(|target| target.has_value()).cloned().collect(),
            route: Route { delay: shortest, ..rule.route },
            on: vec![ChangeKind::Insert],
            ..rule.clone()
        };
        let rules = config.rules.rules.iter().map(only_values).filter(|rule| !rule.targets.is_empty());
        let (rules, bindings) =
            (Rc::new(Rules { rules: rules.collect(), ..Rules::default() }), Rc::<Bindings>::default());
        let catalog =
            Catalog::read(Session::open(&config.mysql).await?, rules.clone(), bindings.clone()).await?;
        let is_chosen = |table: &&Rc<Table>| {
            table.rules.values().next().is_some()
                && only.is_none_or(|only| only.matches(table.name(), catalog.ignores_case()))
        };
        let chosen = catalog.tables().filter(is_chosen).cloned().collect();
        Ok(Self {
            rules,
            bindings,
            mysql: Reconnecting::new(&config.mysql),
            chosen,
            config: config.mysql.clone(),
        })
    }

    pub fn servers<'a>(&'a self, cache: &'a Cache) -> ValueSources<'a> {
        ValueSources { rules: &self.rules, bindings: &self.bindings, mysql: &self.mysql, cache }
    }

    pub async fn guess_rows(&self) -> Result<u64, mysql::Error> {
        let mut rows = 0;
        for table in &self.chosen {
            rows += self.mysql.with(async |session| session.guess_rows(table).await).await?;
        }
        Ok(rows)
    }

    /// Calls `each` with batches of entries, and the number of rows that have been read since the last.
    pub async fn scan(
        &self,
        tables: impl Iterator<Item = &Rc<Table>>,
        mut each: impl AsyncFnMut(Route, &Keys, usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut session, mut buffers) = (Session::open(&self.config).await?, Buffers::default());
        for table in tables {
            let (mut stale, mut rows) = (Stale::default(), 0);
            let rules = table.rules.without_derived_values(&self.rules);
            let add = async |row: &Row| {
                let change = Change { kind: ChangeKind::Insert, row, updated: None, touched: None };
                rules.apply(&change, &mut buffers, &mut stale);
                rows += 1;
                // At a statement's end, so that none stays open while `each` takes its time.
                if rows == ROWS_PER_SCAN {
                    Box::pin(self.hand_on(std::mem::take(&mut stale), std::mem::take(&mut rows), &mut each))
                        .await?;
                }
                Ok::<_, Error>(())
            };
            session.scan(table, &table.rules.wanted, add).await?;
            self.hand_on(stale, rows, &mut each).await?;
        }
        Ok(())
    }

    async fn hand_on(
        &self,
        stale: Stale,
        mut rows: usize,
        each: &mut impl AsyncFnMut(Route, &Keys, usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for job in stale.jobs {
            let Op::Lookup(rule) = job.route.op else {
                each(job.route, &job.keys, std::mem::take(&mut rows)).await?;
                continue;
            };
            for chunk in Vec::from_iter(job.keys.iter()).chunks(ROWS_PER_LOOKUP) {
                let chunk = Keys::from_iter(chunk);
                let look_up = async |session: &mut _| {
                    lookup::run(session, &self.rules, &self.bindings, rule, &chunk).await
                };
                let found = self.mysql.with(look_up).await?;
                if let Some(why) = found.failure {
                    return Err(mysql::Error::Failed(format!("the lookup fails: {why}")).into());
                }
                for job in found.stale.into_iter().flat_map(|stale| stale.jobs) {
                    each(job.route, &job.keys, std::mem::take(&mut rows)).await?;
                }
            }
        }
        Ok(())
    }
}
