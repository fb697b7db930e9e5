//! The sweep of a target that keeps an item for each row, such as an application's Bloom filter. It is not
//! known which rows are new, so every row of the table is sent as if it had just been inserted.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::change::{Change, ChangeKind, Op, Reach, Round, Row, RuleId, Stale, Sweep};
use crate::config::{Mysql, PipelineConfig};
use crate::mysql::{Session, wait_until_surely_visible};
use crate::pipeline::Error;
use crate::pipeline::schema::Catalog;
use crate::rules::{Bindings, Buffers, Rule, Rules};
use crate::targets::{self, SweepPass};

/// Entries are sent once they take this much room.
const BYTES_PER_TRIP: usize = 16 << 10;

/// Reads whole tables for the targets whose sweeps need that.
pub(super) struct Refill {
    mysql: Mysql,
    /// The rules that have such targets, each with no others.
    rules: BTreeMap<RuleId, Rule>,
}

impl Refill {
    pub fn new(config: &PipelineConfig) -> Self {
        let narrowed = config.rules.iter().filter_map(|(id, rule)| {
            let targets = rule.targets.iter().filter(|target| target.kind.sweeps_by_reading_rows);
            let targets = Vec::from_iter(targets.cloned());
            (!targets.is_empty())
                .then(|| (id, Rule { targets, on: vec![ChangeKind::Insert], ..rule.clone() }))
        });
        Self { mysql: config.mysql.clone(), rules: narrowed.collect() }
    }

    /// No slow reader can undo it, so only the first round does anything.
    pub async fn run(&self, sweep: &Sweep, pass: &mut SweepPass<'_>) -> Result<(), Error> {
        let is_swept = |id| match sweep.rules.get(id) {
            Some(Reach::Matching(patterns)) => {
                patterns.iter().any(|pattern| pattern.removal.kind.sweeps_by_reading_rows)
            }
            reach => reach.is_some(),
        };
        let rules = self.rules.iter().filter(|(id, _)| is_swept(id)).map(|(_, rule)| rule.clone());
        let rules = Rules { rules: rules.collect(), ..Rules::default() };
        if pass.round == Round::Second || rules.rules.is_empty() {
            return Ok(());
        }
        let (mut session, bindings) = (Session::open(&self.mysql).await?, Rc::<Bindings>::default());
        wait_until_surely_visible(&mut session).await?;
        let catalog = Catalog::read(session, Rc::new(rules), bindings.clone()).await?;
        if bindings.waits_for_lock() {
            pass.tally.refusal.get_or_insert("to be filled from a table that is locked".into());
        }
        let tables = Vec::from_iter(catalog.mapped().cloned());
        let (mut session, mut buffers, mut stale) =
            (catalog.into_session(), Buffers::default(), Stale::default());
        for table in tables {
            let each = async |row: &Row| {
                let insert = Change { kind: ChangeKind::Insert, row, updated: None, touched: None };
                table.rules.apply(&insert, &mut buffers, &mut stale);
                if stale.size() >= BYTES_PER_TRIP {
                    Box::pin(send(std::mem::take(&mut stale), pass)).await?;
                }
                Ok::<_, Error>(())
            };
            session.scan(&table, &table.rules.wanted, each).await?;
        }
        send(stale, pass).await
    }
}

async fn send(stale: Stale, pass: &mut SweepPass<'_>) -> Result<(), Error> {
    for job in stale.jobs {
        let Op::Delete(kind) = job.route.op else { continue };
        let sent = targets::delete(kind, pass.cache, &job.keys, pass.round).await?;
        pass.tally.refusal = pass.tally.refusal.take().or(sent.refusal);
    }
    Ok(())
}
