//! Follows the state of each entry through the commands, and turns them into events. It does no I/O.
//!
//! `MONITOR` shows no replies. So a read counts as a miss unless the entry is known to be cached.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use unstale_client::cache::Entry as ReaderEntry;

use super::clock::{MILLISECOND, Micros, SECOND};
use super::command::{Access, accesses};
use super::event::{Action, Connection, Entry, Event, Miss, Read, Write};
use super::sample::Sample;
use crate::commands::learn::libraries::Broadcasts;
use crate::redis::is_own;

/// The states of twice this many entries are remembered at most.
const MAX_STATES: usize = 50_000;
const MAX_KEY_BYTES: usize = 4096;
const VALUE_BYTES: usize = 8 << 10;
const PLACEHOLDER_BYTES: usize = 16;
const MAX_MISSES: usize = 16;
const MAX_FILL_TIME: Micros = 60 * SECOND;
/// Misses that are further apart than this are not of one fill.
const MISS_SPREAD: Micros = SECOND;
/// A client that adds to a key within this time of writing it is still filling it.
const CONTINUATION: Micros = 50 * MILLISECOND;
const MAX_RECENT_READS: usize = 1000;

/// A command, with its time on the recording's clock.
pub struct Command {
    pub time: Micros,
    pub db: u32,
    pub client: Connection,
    /// The same for the commands of one script, and for no others.
    pub call: u64,
    pub words: Vec<Vec<u8>>,
}

#[derive(Clone, Copy)]
struct Lookup {
    time: Micros,
    client: Connection,
    call: u64,
}

#[derive(Clone, Copy)]
struct Written {
    time: Micros,
    client: Connection,
    digest: u64,
    expires_at: Micros,
    /// Whether it may be the first of several commands that fill the key.
    may_continue: bool,
}

#[derive(Default)]
struct State {
    written: Option<Written>,
    /// When the key as a whole last ended, or will. Its fields end with it.
    ends_at: Option<Micros>,
    misses: Vec<Lookup>,
    /// How many of the misses no write has followed yet.
    unfilled: usize,
    last_hit: Option<Lookup>,
}

/// Takes the commands of all servers in the order of their times.
#[derive(Default)]
pub struct Recorder {
    daemon_name: String,
    hasher: RandomState,
    /// By the hash of the entry. When the first is full, it replaces the second.
    states: [HashMap<u64, State>; 2],
    recent_reads: VecDeque<Rc<Read>>,
    read_count: u64,
    /// The client that last wrote the mark. Its deletes are not the application's.
    daemon: Option<Connection>,
    pub sample: Sample,
    pub broadcasts: Broadcasts,
    /// Commands that used a key of the application.
    pub commands: u64,
    /// Writes that followed a miss.
    pub fills: u64,
}

impl Recorder {
    pub fn new(daemon_name: &str) -> Self {
        Self { daemon_name: daemon_name.to_owned(), ..Self::default() }
    }

    pub fn record(&mut self, command: &Command) {
        let mut is_counted = false;
        for access in accesses(&command.words) {
            is_counted |= self.apply(command, access).is_some();
        }
        self.commands += u64::from(is_counted);
    }

    /// `None` if the access is not to an entry of the application.
    fn apply(&mut self, command: &Command, access: Access) -> Option<()> {
        match access {
            Access::Read { key, field } => self.read(command, self.entry(command, key, field)?),
            Access::Set { key, value, ttl, is_only_if_absent } => {
                let entry = self.entry(command, key, None)?;
                // The reader library stores a lease between the miss and the load.
                let start = value[..value.len().min(VALUE_BYTES)].to_vec();
                if ReaderEntry::parse(start).is_none_or(|stored| stored.found.is_some()) {
                    self.write(command, entry, value, Mode { ttl, is_only_if_absent, ..Mode::default() });
                }
            }
            Access::SetFields { key, .. } if is_own(&self.daemon_name, key) => {
                self.daemon = Some(command.client);
                return None;
            }
            Access::SetFields { key, pairs, is_only_if_absent } => self.set_fields(
                command,
                key,
                pairs,
                Mode { is_only_if_absent, is_one_field: pairs.len() == 2, ..Mode::default() },
            )?,
            Access::Add { key, members } => {
                let entry = self.entry(command, key, None)?;
                if !self.continues_fill(command, &entry) {
                    self.write(
                        command,
                        entry,
                        &members.join(&b' '),
                        Mode { is_collection: true, ..Mode::default() },
                    );
                }
            }
            Access::Modify { key, field, how } => {
                self.note(command, self.entry(command, key, field)?, Action::Modify(how))
            }
            Access::Delete { key, field } => {
                let entry = self.entry(command, key, field)?;
                let state = self.state(&entry);
                (state.written, state.ends_at) = (None, Some(command.time));
                if self.daemon == Some(command.client) {
                    return None;
                }
                self.note(command, entry, Action::Delete);
            }
            Access::Expire { key, ttl } => {
                let (entry, end) = (self.entry(command, key, None)?, command.time.saturating_add(ttl));
                let state = self.state(&entry);
                state.ends_at = Some(end);
                state.written.iter_mut().for_each(|written| written.expires_at = end);
            }
            Access::Publish { channel, message } => {
                self.broadcasts.note(channel, message);
                return None;
            }
            Access::Flush => {
                self.states = Default::default();
                return None;
            }
        }
        Some(())
    }

    fn entry(&self, command: &Command, key: &[u8], field: Option<&[u8]>) -> Option<Rc<Entry>> {
        let is_wanted = key.len() <= MAX_KEY_BYTES && !is_own(&self.daemon_name, key);
        let field = field.map(|field| field[..field.len().min(MAX_KEY_BYTES)].into());
        is_wanted.then(|| Rc::new(Entry { db: command.db, key: key.into(), field }))
    }

    fn state(&mut self, entry: &Entry) -> &mut State {
        self.state_of(entry.db, &entry.key, entry.field.as_deref())
    }

    fn state_of(&mut self, db: u32, key: &[u8], field: Option<&[u8]>) -> &mut State {
        if self.states[0].len() >= MAX_STATES {
            self.states[1] = std::mem::take(&mut self.states[0]);
        }
        let (hash, [recent, older]) = (self.hasher.hash_one((db, key, field)), &mut self.states);
        recent.entry(hash).or_insert_with(|| older.remove(&hash).unwrap_or_default())
    }

    /// The write whose value the entry is known to have at this time.
    fn cached(&mut self, entry: &Entry, now: Micros) -> Option<Written> {
        let written = self.state(entry).written.filter(|written| now < written.expires_at)?;
        let key_ends_at =
            entry.field.as_ref().and_then(|_| self.state_of(entry.db, &entry.key, None).ends_at);
        key_ends_at.is_none_or(|end| !(written.time..=now).contains(&end)).then_some(written)
    }

    fn read(&mut self, command: &Command, entry: Rc<Entry>) {
        let Command { time, client, call, .. } = *command;
        let is_hit = self.cached(&entry, time).is_some();
        let state = self.state(&entry);
        if is_hit {
            state.last_hit = Some(Lookup { time, client, call });
        } else {
            if state.misses.len() == MAX_MISSES {
                state.misses.remove(0);
            }
            state.misses.push(Lookup { time, client, call });
            state.unfilled = (state.unfilled + 1).min(MAX_MISSES);
        }
        if self.recent_reads.len() == MAX_RECENT_READS {
            self.recent_reads.pop_front();
        }
        self.read_count += 1;
        self.recent_reads.push_back(Rc::new(Read {
            number: self.read_count,
            time,
            client,
            entry: entry.clone(),
        }));
        self.note(command, entry, Action::Read);
    }

    /// A hash is one entry if it was looked for as a whole or is written like an object, and otherwise an
    /// entry for each field.
    fn set_fields(&mut self, command: &Command, key: &[u8], pairs: &[Vec<u8>], mode: Mode) -> Option<()> {
        let whole = self.entry(command, key, None)?;
        let fields = || pairs.chunks_exact(2).map(|pair| &pair[0][..]);
        if !fields().any(|field| self.state_of(command.db, key, Some(field)).unfilled > 0) {
            if self.continues_fill(command, &whole) {
                return Some(());
            }
            let is_name = |field: &[u8]| field.first().is_some_and(u8::is_ascii_alphabetic);
            if self.state(&whole).unfilled > 0 || pairs.len() > 2 && fields().all(is_name) {
                let quoted = pairs
                    .chunks_exact(2)
                    .map(|pair| [b"\"", &pair[0][..], b"\":\"", &pair[1], b"\","].concat());
                self.write(command, whole, &Vec::from_iter(quoted.flatten()), mode);
                return Some(());
            }
        }
        for pair in pairs.chunks_exact(2) {
            self.write(command, self.entry(command, key, Some(&pair[0]))?, &pair[1], mode);
        }
        Some(())
    }

    fn continues_fill(&mut self, command: &Command, entry: &Entry) -> bool {
        let state = self.state(entry);
        let is_recent = |written: &&mut Written| {
            written.may_continue
                && written.client == command.client
                && command.time - written.time < CONTINUATION
        };
        let is_fill = !state.misses.is_empty() && state.last_hit.is_none();
        state
            .written
            .as_mut()
            .filter(is_recent)
            .filter(|_| is_fill)
            .map(|written| written.time = command.time)
            .is_some()
    }

    fn write(&mut self, command: &Command, entry: Rc<Entry>, value: &[u8], mode: Mode) {
        let Command { time, client, call, .. } = *command;
        let (cached, digest) = (self.cached(&entry, time), self.hasher.hash_one(value));
        let state = self.state(&entry);
        // A script that looks before it writes has had no time to load anything.
        state.misses.retain(|miss| miss.call != call && time - miss.time < MAX_FILL_TIME);
        // Of a crowd that missed together, those who come late find the entry filled, and not all of them write.
        state.unfilled =
            if cached.is_some_and(|first| time - first.time > MISS_SPREAD) { 0 } else { state.unfilled };
        let is_missed = state.unfilled > 0 && !state.misses.is_empty();
        // An entry may be read, found to be of an old version, and filled again.
        let hit = state.last_hit.take().filter(|hit| hit.call != call && time - hit.time < MISS_SPREAD);
        let lookups = if is_missed { &state.misses[..] } else { hit.as_slice() };
        let is_of_fill =
            |lookup: &&Lookup| lookups.last().is_some_and(|last| last.time - lookup.time < MISS_SPREAD);
        let misses = lookups
            .iter()
            .filter(is_of_fill)
            .map(|miss| Miss { time: miss.time, is_by_writer: miss.client == client })
            .collect();
        // A placeholder that says "loading" is followed by the value itself.
        let may_be_placeholder =
            mode.is_only_if_absent && value.len() <= PLACEHOLDER_BYTES && cached.is_none();
        state.unfilled = state.unfilled.saturating_sub(usize::from(!may_be_placeholder));
        if cached.is_none() || !mode.is_only_if_absent {
            let expires_at = mode.ttl.map_or(Micros::MAX, |ttl| time.saturating_add(ttl));
            state.written = Some(Written {
                time,
                client,
                digest,
                expires_at,
                may_continue: mode.is_collection || mode.is_one_field,
            });
        }
        if state.unfilled == 0 && !mode.is_collection {
            state.misses.drain(..state.misses.len().saturating_sub(1));
        }
        let is_change = |old: &Written| {
            !is_missed && !mode.is_only_if_absent && (old.digest != digest || mode.is_collection)
        };
        let write = Write {
            is_cut_off: value.len() > VALUE_BYTES,
            is_collection: mode.is_collection,
            follows_hit: !is_missed && hit.is_some(),
            replaces: cached.filter(is_change).map(|old| old.time),
            misses,
            ..Write::default()
        };
        self.fills += u64::from(is_missed);

        let event = Event { time, client, entry, action: Action::Write(Box::new(write)) };
        self.sample.offer(event, |event| {
            let start = event.missed_at().map_or(Micros::MAX, |miss| miss - (time - miss));
            let Action::Write(write) = &mut event.action else { return };
            write.value = value[..value.len().min(VALUE_BYTES)].into();
            let first = self.recent_reads.partition_point(|read| read.time < start);
            write.reads = self.recent_reads.range(first..).cloned().collect();
        });
    }

    fn note(&mut self, command: &Command, entry: Rc<Entry>, action: Action) {
        self.sample.offer(Event { time: command.time, client: command.client, entry, action }, |_| {});
    }
}

#[derive(Clone, Copy, Default)]
struct Mode {
    ttl: Option<Micros>,
    is_only_if_absent: bool,
    is_collection: bool,
    is_one_field: bool,
}
