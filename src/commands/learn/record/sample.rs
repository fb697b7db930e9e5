//! Keeps a bounded sample of the events, in which rare kinds of key are as likely to be as common ones. It does
//! no I/O.
//!
//! Events go into strata by a rough shape of their keys. A full stratum halves the share of time slices that it
//! takes events from. All strata prefer the same slices, so the events that are kept share their context.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;

use super::event::{Action, Event};
use crate::rules::key_text;

const MAX_BYTES: usize = 32 << 20;
const WRITES_PER_STRATUM: usize = 400;
/// Other events show little more than that their keys exist.
const OTHERS_PER_STRATUM: usize = 24;
/// A stratum's first events are always kept. A cold cache fills many entries only then.
const ALWAYS_KEPT: usize = 8;
const EVENTS_PER_SLICE: u64 = 128;
/// A place in the keys with more spellings than this holds a value.
const MAX_SPELLINGS: usize = 200;
const MAX_DEPTH: usize = 8;
const MAX_NODES: usize = 50_000;

#[derive(Default)]
struct Stratum {
    /// Each with the rank of its slice.
    events: Vec<(u32, Event)>,
    /// The lowest rank that is taken. Each rank is half as common as the one before.
    min_rank: u32,
}

/// The events that are kept.
#[derive(Default)]
pub struct Sample {
    /// A tree of the keys' parts: the number of spellings after each node, by the hash of the path to it.
    nodes: HashMap<u64, usize>,
    strata: HashMap<u64, Stratum>,
    offered: u64,
    bytes: usize,
    /// How often the size of all strata has been halved, to stay within memory.
    halvings: u32,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Sample {
    /// `complete` is called only if the event is kept.
    pub fn offer(&mut self, mut event: Event, complete: impl FnOnce(&mut Event)) {
        self.offered += 1;
        let id = self.stratum_of(&event);
        let stratum = self.strata.entry(id).or_default();
        let is_early = stratum.events.len() < ALWAYS_KEPT && stratum.min_rank == 0;
        let rank = if is_early { u64::BITS } else { hash(self.offered / EVENTS_PER_SLICE).trailing_zeros() };
        if rank < stratum.min_rank {
            return;
        }
        complete(&mut event);
        self.bytes += size_of_event(&event);
        stratum.events.push((rank, event));
        self.bytes -= stratum.shrink(self.halvings);
        while self.bytes > MAX_BYTES && self.halvings < u32::BITS - 1 {
            self.halvings += 1;
            self.bytes -=
                self.strata.values_mut().map(|stratum| stratum.shrink(self.halvings)).sum::<usize>();
        }
    }

    /// In the order of their times.
    pub fn into_events(self) -> Vec<Event> {
        let mut events = Vec::from_iter(
            self.strata.into_values().flat_map(|stratum| stratum.events).map(|(_, event)| event),
        );
        events.sort_by(|a, b| {
            (a.time, &a.entry.key, &a.entry.field).cmp(&(b.time, &b.entry.key, &b.entry.field))
        });
        events
    }

    fn stratum_of(&mut self, event: &Event) -> u64 {
        let parts = key_text(&event.entry.key).split(|byte| b":|/,{}[]()=#?&; ".contains(byte));
        let mut node = hash((event.entry.db, event.entry.field.is_some()));
        for part in parts.filter(|part| !part.is_empty()).take(MAX_DEPTH) {
            // Past the limit, a part's first letters may still tell a new kind of key from a flood of values.
            let whole = Some((hash((node, without_numbers(part))), MAX_SPELLINGS));
            let start = Some((hash((node, part.get(..3), ())), 2 * MAX_SPELLINGS));
            let known =
                [whole, start].into_iter().flatten().find(|&(child, limit)| self.admit(node, child, limit));
            node = known.map_or(hash(node), |(child, _)| child);
        }
        let write = event.write().map(|write| (write.misses.is_empty(), write.replaces.is_some()));
        hash((node, discriminant(&event.action), write))
    }

    /// Whether the child is in the tree, or has room to be added.
    fn admit(&mut self, parent: u64, child: u64, limit: usize) -> bool {
        if self.nodes.contains_key(&child) {
            return true;
        }
        if self.nodes.len() >= MAX_NODES || self.nodes.get(&parent).is_some_and(|&children| children >= limit)
        {
            return false;
        }
        *self.nodes.entry(parent).or_default() += 1;
        self.nodes.insert(child, 0);
        true
    }
}

impl Stratum {
    /// Drops events until it is within its size, and returns their bytes.
    fn shrink(&mut self, halvings: u32) -> usize {
        let is_writes = matches!(self.events.first(), Some((_, Event { action: Action::Write(_), .. })));
        let most = (if is_writes { WRITES_PER_STRATUM } else { OTHERS_PER_STRATUM } >> halvings).max(1);
        let mut freed = 0;
        while self.events.len() > most {
            // Dropping the last slice that is left would leave too few.
            let min_rank = self.min_rank + 1;
            let dropped = match self.events.iter().filter(|(rank, _)| *rank >= min_rank).count() >= most / 4
                && min_rank <= u64::BITS
            {
                true => Vec::from_iter(self.events.extract_if(.., |(rank, _)| *rank < min_rank)),
                false => self.events.split_off(most.div_ceil(2)),
            };
            self.min_rank = min_rank.min(u64::BITS);
            freed += dropped.iter().map(|(_, event)| size_of_event(event)).sum::<usize>();
        }
        freed
    }
}

/// The runs of letters and digits, of which those with a digit are cut to their leading word, if they are short.
fn without_numbers(part: &[u8]) -> Vec<&[u8]> {
    const MAX_NUMBERED_WORD: usize = 20;
    let runs = part.split(|byte| !byte.is_ascii_alphanumeric());
    runs.map(|run| match run.iter().position(u8::is_ascii_digit) {
        None => run,
        Some(end) if run.len() <= MAX_NUMBERED_WORD && run[end..].iter().all(u8::is_ascii_digit) => {
            &run[..end]
        }
        Some(_) => &[],
    })
    .collect()
}

/// Roughly. A read is shared with the events near it.
fn size_of_event(event: &Event) -> usize {
    let entry = event.entry.key.len() + event.entry.field.as_ref().map_or(0, |field| field.len());
    160 + entry + event.write().map_or(0, |write| 160 + write.value.len() + 40 * write.reads.len())
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::super::event::{Entry, Write};
    use super::*;

    #[test]
    fn a_rare_key_survives_floods_of_others_in_bounded_memory() {
        let (mut sample, mut rng) = (Sample::default(), fastrand::Rng::with_seed(1));
        for time in 0..60_000 {
            let word = String::from_iter((0..9).map(|_| rng.lowercase()));
            let key = match time {
                50_000 => "tree::SimpleKey []".to_owned(),
                _ if time % 2 == 0 => format!("product:{time}"),
                _ => format!("user:{word}"),
            };
            let entry = Rc::new(Entry { db: 0, key: key.as_bytes().into(), field: None });
            let write = Write { value: vec![0; 8000].into(), ..Write::default() };
            sample.offer(Event { time, client: 0, entry, action: Action::Write(Box::new(write)) }, |_| {});
        }
        let events = sample.into_events();
        let count =
            |start: &str| events.iter().filter(|event| event.entry.key.starts_with(start.as_bytes())).count();
        assert_eq!(count("tree"), 1);
        assert!(count("product") >= 40 && count("user") >= 40);
        assert!(events.iter().map(size_of_event).sum::<usize>() <= MAX_BYTES);
    }
}
