//! Gives each checkpoint of a term the tables' definitions at its position.

use std::cell::RefCell;
use std::rc::Rc;

use crate::engine::Checkpoint;
use crate::pipeline::definitions;
use crate::pipeline::schema::Journal;
use crate::redis::MarkedCheckpoint;

/// Encodes the journal's snapshot for the mark, and does so again only when that has changed.
pub struct DefinitionKeeper {
    /// The term's readers start from it, and add to it.
    pub journal: Rc<RefCell<Journal>>,
    /// The last encoding, with the journal's revision that it was made from.
    encoded: RefCell<Option<(u64, Rc<str>)>>,
}

impl DefinitionKeeper {
    /// For a term that starts from this checkpoint, and from the definitions that were recorded for it.
    pub fn new(checkpoint: &Checkpoint, recorded: &str) -> Self {
        let journal = Journal::new(checkpoint.position.as_ref(), definitions::decode(recorded));
        Self { journal: Rc::new(journal.into()), encoded: None.into() }
    }

    pub fn marked<'a>(&self, checkpoint: &'a Checkpoint) -> MarkedCheckpoint<'a> {
        let mut journal = self.journal.borrow_mut();
        if checkpoint.position.as_ref().and_then(|position| journal.advance_to(position)).is_none() {
            return MarkedCheckpoint { checkpoint, definitions: "".into() };
        }
        let (snapshot, revision) = journal.current();
        let mut encoded = self.encoded.borrow_mut();
        encoded.take_if(|(made_from, _)| *made_from != revision);
        let (_, text) = encoded.get_or_insert_with(|| (revision, definitions::encode(snapshot).into()));
        MarkedCheckpoint { checkpoint, definitions: text.clone() }
    }
}
