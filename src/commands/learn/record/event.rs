//! What a recording keeps of the commands that Redis ran.

use std::rc::Rc;

use super::clock::{MILLISECOND, Micros};
use super::command::Modification;

/// How long before a write with no miss, or a delete, its cause is looked for.
pub const LOOKBACK: Micros = 250 * MILLISECOND;

/// An ORM may send its `UPDATE` this long after it has changed the cache.
pub const FLUSH_TIME: Micros = 100 * MILLISECOND;

/// Something that an application caches on its own: a whole key, or one field of a hash.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub db: u32,
    pub key: Box<[u8]>,
    pub field: Option<Box<[u8]>>,
}

/// Stands for one connection, to Redis or to MySQL.
pub type Connection = u64;

/// One read of an entry, which may have been a hit or a miss.
#[derive(Debug)]
pub struct Read {
    /// Its place among all reads.
    pub number: u64,
    pub time: Micros,
    pub client: Connection,
    pub entry: Rc<Entry>,
}

/// One thing that a client did to an entry.
#[derive(Debug)]
pub struct Event {
    pub time: Micros,
    pub client: Connection,
    pub entry: Rc<Entry>,
    pub action: Action,
}

/// What an [`Event`] did.
#[derive(Debug)]
pub enum Action {
    Read,
    Write(Box<Write>),
    Modify(Modification),
    Delete,
}

/// A write of an entry, with what led up to it.
#[derive(Debug, Default)]
pub struct Write {
    /// The start of the value.
    pub value: Box<[u8]>,
    pub is_cut_off: bool,
    /// Whether it adds to a list, a set or a sorted set.
    pub is_collection: bool,
    /// When the entry was looked for before, in order. With none, the write is no fill.
    pub misses: Vec<Miss>,
    /// Whether it was cached at those times, so that the application found it outdated or is changing it.
    pub follows_hit: bool,
    /// If the entry was cached with another value, when that was written.
    pub replaces: Option<Micros>,
    /// The reads of all entries since [`Event::context_start`], if it follows a miss.
    pub reads: Vec<Rc<Read>>,
}

/// A read that a write may be the answer to. With a pool of connections, the writer may have used another for it.
#[derive(Clone, Copy, Debug)]
pub struct Miss {
    pub time: Micros,
    pub is_by_writer: bool,
}

impl Event {
    pub fn write(&self) -> Option<&Write> {
        if let Action::Write(write) = &self.action { Some(write) } else { None }
    }

    /// The time of its first miss, if it is a write that follows one.
    pub fn missed_at(&self) -> Option<Micros> {
        Some(self.write()?.misses.first()?.time)
    }

    /// Where the traffic begins that is needed to explain it. For a fill, that includes an equally long time
    /// before the miss, which shows what goes on anyway.
    pub fn context_start(&self) -> Micros {
        let before_miss = self.missed_at().map_or(self.time, |miss| miss - (self.time - miss));
        before_miss.min(self.time - LOOKBACK)
    }
}
