//! Gives the definitions as of the checkpoint, which trails the reader. Pure.

use std::collections::VecDeque;

use super::{Edit, SchemaSnapshot};
use crate::change::{LogPoint, Position};

/// Past this many edits, the definitions at a checkpoint that lies before them all are given up.
const MAX_EDITS: usize = 50_000;

/// A snapshot, and the edits that the reader has made to it since, in one server's log. The default
/// keeps no edits, for a reader whose position nobody records.
#[derive(Default)]
pub struct Journal {
    start: Option<Position>,
    snapshot: SchemaSnapshot,
    /// The point of the log that `snapshot` describes.
    snapshot_at: LogPoint,
    /// Oldest first, each with the point from which it holds.
    edits: VecDeque<(LogPoint, Edit)>,
    max_edits: usize,
    /// No edit up to here is missing.
    read_to: LogPoint,
    revision: u64,
}

impl Journal {
    /// For a term that resumes from the position, of which the snapshot must be true.
    pub fn new(position: Option<&Position>, snapshot: SchemaSnapshot) -> Self {
        let mut journal = Self { max_edits: MAX_EDITS, ..Self::default() };
        if let Some(position) = position {
            journal.restart(position, snapshot);
        }
        journal
    }

    /// Forgets all about other positions.
    pub(in crate::pipeline) fn restart(&mut self, position: &Position, snapshot: SchemaSnapshot) {
        self.start = Some(position.clone());
        self.edits.clear();
        self.read_to = position.point();
        self.apply(position.point(), Edit::Replace(snapshot));
    }

    pub(in crate::pipeline) fn push(&mut self, at: LogPoint, edit: Edit) {
        self.edits.push_back((at, edit));
        if self.edits.len() > self.max_edits
            && let Some((at, oldest)) = self.edits.pop_front()
        {
            self.apply(at, oldest);
        }
    }

    /// The reader has pushed the edits of all statements up to this edge.
    pub(in crate::pipeline) fn reach(&mut self, edge: LogPoint) {
        self.read_to = edge;
    }

    /// The snapshot at the position, after which earlier ones may be unknown. `None` for a position
    /// that is in another log, or that the journal has left behind or has yet to reach.
    pub fn advance_to(&mut self, position: &Position) -> Option<&SchemaSnapshot> {
        let (start, point) = (self.start.as_ref()?, position.point());
        let is_same_log = start.file.server == position.file.server && start.is_within(position);
        if !is_same_log || !(self.snapshot_at..=self.read_to).contains(&point) {
            return None;
        }
        while let Some((at, edit)) = self.edits.pop_front_if(|(at, _)| *at <= point) {
            self.apply(at, edit);
        }
        Some(&self.snapshot)
    }

    /// The snapshot that [`Self::advance_to`] gave last, and a number that changes whenever it does.
    pub fn current(&self) -> (&SchemaSnapshot, u64) {
        (&self.snapshot, self.revision)
    }

    fn apply(&mut self, at: LogPoint, edit: Edit) {
        self.snapshot_at = at;
        self.revision += u64::from(self.snapshot.apply(edit));
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;
    use std::sync::Arc;

    use super::*;
    use crate::change::{LogFile, TableName};
    use crate::sql::Definition;

    fn position(server: &str, born: u32, offset: usize) -> Position {
        let file = Arc::new(LogFile { server: server.into(), name: "log.000001".into(), born });
        Position { file, offset: offset as u64, gtids: None }
    }

    fn random_edit(rng: &mut fastrand::Rng) -> Edit {
        let name = TableName::new("d", rng.char('a'..='d'));
        let definition = Definition { columns: Vec::new(), collation: Some(rng.char('a'..='c').into()) };
        match rng.u8(..10) {
            0 => Edit::Replace(SchemaSnapshot::default()),
            1 => Edit::CompleteFor([name].into()),
            2 | 3 => Edit::Remove(name),
            4 => Edit::Define(name, None),
            _ => Edit::Define(name, Some(Rc::new(definition))),
        }
    }

    #[test]
    fn a_snapshot_is_that_of_exactly_the_position_or_is_not_given() {
        let at = |offset| position("a", 1, offset);
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut journal = Journal::new(Some(&at(0)), SchemaSnapshot::default());
            let overflows = rng.bool();
            if overflows {
                journal.max_edits = rng.usize(..8);
            }
            // By offset. The reader is in the middle of the last.
            let mut truth = vec![SchemaSnapshot::default()];
            let (mut furthest_asked, mut last_given) = (0, (SchemaSnapshot::default(), journal.current().1));
            for offset in 1..60 {
                journal.reach(at(offset - 1).point());
                let mut next = truth[offset - 1].clone();
                for _ in 0..rng.usize(..3) {
                    let edit = random_edit(&mut rng);
                    next.apply(edit.clone());
                    journal.push(at(offset).point(), edit);
                }
                truth.push(next);

                let asked = rng.usize(offset.saturating_sub(8)..=offset);
                let Some(given) = journal.advance_to(&at(asked)).cloned() else {
                    assert!(overflows || asked < furthest_asked || asked == offset, "seed {seed}");
                    continue;
                };
                assert!(asked < offset && given == truth[asked], "seed {seed}, offset {asked}");
                let revision = journal.current().1;
                assert!(given == last_given.0 || revision != last_given.1, "seed {seed}");
                (furthest_asked, last_given) = (furthest_asked.max(asked), (given, revision));
            }
        }
    }

    #[test]
    fn nothing_is_known_of_another_log_or_of_the_part_before_a_jump() {
        let mut journal = Journal::new(Some(&position("a", 1, 10)), SchemaSnapshot::default());
        journal.restart(&position("a", 2, 20), SchemaSnapshot::default());
        journal.reach(position("a", 2, 30).point());
        for other in [position("b", 2, 25), position("a", 1, 25), position("a", 2, 15)] {
            assert_eq!(journal.advance_to(&other), None, "{other:?}");
        }
        assert!(journal.advance_to(&position("a", 2, 25)).is_some());
    }
}
