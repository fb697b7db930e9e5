//! A dry run of the reader, which tells each row's keys apart.

use std::rc::Rc;

use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::{Reader, Source};
use crate::change::{ChangeKind, Position, Stale, Step, TableName};
use crate::config;
use crate::mysql::binlog::mapped::MappedTable;
use crate::mysql::binlog::rows::Walk;
use crate::mysql::session::TIME_LIMIT;
use crate::mysql::{Error, SchemaSnapshot, current_position};
use crate::rules::{Bindings, Rules};

/// More than one event ever hands on.
const STEPS_PER_EVENT: usize = 1024;

pub struct Seen {
    /// `None` for what no row caused, such as a TRUNCATE.
    pub row: Option<(TableName, ChangeKind)>,
    pub stale: Stale,
}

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
        let handed_on = std::iter::from_fn(|| self.steps.try_recv().ok()).filter_map(|step| match step {
            Step::Changes(batch) => Some(batch.stale),
            _ => None,
        });
        let rest = handed_on.chain([std::mem::take(&mut self.reader.stale)]);
        seen.extend(rest.filter(|stale| !stale.is_empty()).map(|stale| Seen { row: None, stale }));
        Ok(seen)
    }
}

impl Reader {
    /// `None` if some row can't be read.
    #[cold]
    pub(super) fn watch_rows(&mut self, table: &MappedTable, mut walk: Walk, kind: ChangeKind) -> Option<()> {
        while !walk.is_done() {
            walk.advance()?;
            let mut stale = Stale::default();
            table.apply(&walk, kind, &mut self.scratch, &mut stale);
            self.watched.as_mut()?.push(Seen { row: Some((table.name.clone(), kind)), stale });
        }
        Some(())
    }
}
