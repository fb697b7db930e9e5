//! A dry run of the reader, which tells each row's keys apart.

use std::rc::Rc;

use tokio::sync::{mpsc, watch};

use super::{Reader, Source};
use crate::change::{ChangeKind, Position, Stale, Step, TableName};
use crate::config;
use crate::mysql::Error;
use crate::mysql::binlog::mapped::MappedTable;
use crate::mysql::binlog::rows::Walk;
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
