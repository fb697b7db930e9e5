//! Ways to keep a cache fresh, each as a model that sees the same reads and writes.

/// What one write did to one key.
#[derive(Clone, Copy)]
pub struct Effect {
    pub is_changed: bool,
    /// By the daemon.
    pub is_deleted: bool,
}

/// When a cache drops a key.
#[derive(Clone, Copy, PartialEq)]
pub enum Strategy {
    ChangedAnswers,
    QueryRules,
    WrittenTables,
    /// After this many writes.
    Ttl(u32),
}

/// A cache under one strategy, and what its readers have met.
pub struct Model {
    pub strategy: Strategy,
    /// For each key that is cached, when it was loaded, and the answer then.
    entries: Vec<Option<(u32, String)>>,
    pub reads: u64,
    pub hits: u64,
    pub stale_hits: u64,
}

impl Model {
    pub fn new(strategy: Strategy, keys: usize) -> Self {
        Self { strategy, entries: vec![None; keys], reads: 0, hits: 0, stale_hits: 0 }
    }

    /// For each key whose query reads a table that was written.
    pub fn note_write(&mut self, key: usize, effect: Effect) {
        let is_dropped = match self.strategy {
            Strategy::ChangedAnswers => effect.is_changed,
            Strategy::QueryRules => effect.is_deleted,
            Strategy::WrittenTables => true,
            Strategy::Ttl(_) => false,
        };
        self.entries[key].take_if(|_| is_dropped);
    }

    pub fn read(&mut self, key: usize, answer: &str, now: u32, is_counted: bool) {
        let entry = &mut self.entries[key];
        entry.take_if(|(loaded, _)| matches!(self.strategy, Strategy::Ttl(ttl) if now >= *loaded + ttl));
        let is_hit = entry.is_some();
        let (_, cached) = entry.get_or_insert_with(|| (now, answer.to_owned()));
        if is_counted {
            self.reads += 1;
            self.hits += u64::from(is_hit);
            self.stale_hits += u64::from(cached != answer);
        }
    }
}
