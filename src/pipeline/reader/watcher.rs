//! A dry run of the reader, which tells apart the keys of each row and of each rule.

use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::rows::MappedTable;
use super::{Reader, Source};
use crate::change::{Change, ChangeKind, Position, Row, Stale, Step, TableName};
use crate::config;
use crate::mysql::{Changes, Error, TIME_LIMIT, current_position};
use crate::pipeline::schema::{SchemaSnapshot, Table};
use crate::rules::{Bindings, Owner, Rules};

/// More steps than one event can cause, so that the reader never waits for room in the channel.
const STEPS_PER_EVENT: usize = 1024;

/// What one changed row, or one statement, makes stale.
pub struct Seen {
    /// `None` for what no row caused, such as a TRUNCATE.
    pub row: Option<(TableName, ChangeKind)>,
    /// Each job's keys come from one rule.
    pub stale: Stale,
}

/// Follows the log as the daemon does, but returns what is stale instead of sending it to an engine.
pub struct Watcher {
    reader: Reader,
    steps: mpsc::Receiver<Step>,
}

/// The end of the log, and the definitions of the rules' tables at exactly that position. If they can't
/// be had soon, none are known.
pub async fn current_snapshot(
    config: &config::Mysql,
    rules: Rc<Rules>,
) -> Result<(Position, SchemaSnapshot), Error> {
    // Only the log shows whether a table was altered while the definitions were being read.
    let catch_up = async {
        let mut watcher = Watcher::connect(config, rules, Rc::default(), None).await?;
        while watcher.reader.is_behind {
            watcher.next().await?;
        }
        Ok::<_, Error>((watcher.edge(), watcher.reader.history.snapshot().clone()))
    };
    let log_end = current_position(config).await?;
    match timeout(TIME_LIMIT, catch_up).await {
        Ok(Ok(caught_up)) => Ok(caught_up),
        Ok(Err(_)) | Err(_) => Ok((log_end, SchemaSnapshot::default())),
    }
}

impl Watcher {
    /// Without a position, it starts at the end of the log.
    pub async fn connect(
        config: &config::Mysql,
        rules: Rc<Rules>,
        bindings: Rc<Bindings>,
        from: Option<&Position>,
    ) -> Result<Self, Error> {
        let (sender, steps) = mpsc::channel(STEPS_PER_EVENT);
        let source = Source {
            config: config.clone(),
            rules,
            bindings,
            reached: watch::Sender::default().subscribe(),
            mismatch: watch::Sender::default(),
            history: Rc::default(),
            journal: Rc::default(),
        };
        let mut reader = Reader::connect(&source, from, None, sender).await?;
        reader.watched = Some(Vec::new());
        Ok(Self { reader, steps })
    }

    pub fn edge(&mut self) -> Position {
        self.reader.progress().edge
    }

    /// What the next event makes stale, which may be nothing.
    pub async fn next(&mut self) -> Result<Vec<Seen>, Error> {
        self.reader.next().await?;
        let mut seen = self.reader.watched.replace(Vec::new()).unwrap_or_default();
        let flushed = std::iter::from_fn(|| self.steps.try_recv().ok()).filter_map(|step| match step {
            Step::Changes(batch) => Some(batch.stale),
            _ => None,
        });
        let rest = flushed.chain([std::mem::take(&mut self.reader.stale)]);
        seen.extend(rest.filter(|stale| !stale.is_empty()).map(|stale| Seen { row: None, stale }));
        Ok(seen)
    }
}

impl Reader {
    /// Applies each rule on its own to each row. `None` if some row can't be read.
    #[cold]
    pub(super) fn watch_rows(
        &mut self,
        mapped: &MappedTable,
        table: &Table,
        mut changes: Changes,
        kind: ChangeKind,
    ) -> Option<()> {
        let buffers = &mut self.scratch.keys;
        while !changes.is_done() {
            let change = changes.read(&mut self.scratch.change)?;
            let mut by_owner = BTreeMap::<Owner, Stale>::new();
            for (owner, rules) in self.catalog.separate_rules(table) {
                let narrow = |row| select_columns(row, &table.rules.wanted, &rules.wanted);
                let (row, updated) = (narrow(change.row), change.updated.map(narrow));
                let change = Change { row: &row, updated: updated.as_ref(), ..change };
                rules.apply(&change, buffers, by_owner.entry(*owner).or_default());
            }
            mapped.cascades.for_each(&change, |child, cascade| {
                for (owner, rules) in self.catalog.separate_rules(child) {
                    rules.cascade(cascade, buffers, by_owner.entry(*owner).or_default());
                }
            });
            let mut stale = Stale::default();
            for of_owner in by_owner.into_values() {
                stale.jobs.extend(of_owner.jobs);
                stale.additions.0.extend(of_owner.additions.0);
            }
            self.watched.as_mut()?.push(Seen { row: Some((mapped.name.clone(), kind)), stale });
        }
        Some(())
    }
}

/// From a row whose slots hold the `decoded` columns, makes one whose slots hold the `wanted` ones.
fn select_columns(row: &Row, decoded: &[usize], wanted: &[usize]) -> Row {
    let mut selected = Row::default();
    selected.reset(wanted.len());
    for (slot, column) in wanted.iter().enumerate() {
        if let Some(source) = decoded.iter().position(|other| other == column) {
            selected.set(slot, row.get(source));
        }
    }
    selected
}
