//! The key index: the names of the keys that rows can't name, grouped by the values that rows supply.
//!
//! It may have keys that are gone, but must never lack one that is there. So a key is added on any
//! notification, which does not say what happened to it, and removed only once Redis has said that it is
//! absent and no notification has come since the question. This file does no I/O.

#[cfg(test)]
mod tests;
mod tracking;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Bound;
use std::rc::Rc;

pub use self::tracking::{Notification, Tracking};
use crate::rules::{Case, GroupId, KeyLayout, KeyLayouts, LayoutId, TooAmbiguous};

/// What an entry takes beside its key: its group, a share of a tree's node, and the allocator's header.
const ENTRY_BYTES: usize = 56;
const GROUP_BYTES: usize = size_of::<GroupId>();
/// The group of keys that can be read in too many ways to list their groups.
const AMBIGUOUS: GroupId = 0;
/// When more keys than this wait to be checked, every entry is checked instead.
const MAX_UNCHECKED: usize = 16_384;

/// A key, with the number of its database.
pub type KeyInDb = (u32, Vec<u8>);

/// Finds keys by their group, without a scan of Redis.
///
/// Once notifications flow to [`Self::notified`], call [`Self::begin_filling`], [`Self::add`] for every key
/// of a scan, and [`Self::end_filling`]. To shed keys that are gone, keep asking Redis about those of
/// [`Self::begin_check`], and give the absent ones to [`Self::end_check`].
#[derive(Default)]
pub struct KeyIndex {
    layouts: Rc<KeyLayouts>,
    /// A layout has none before its first fill, and after it has been dropped for want of memory.
    tables: BTreeMap<LayoutId, Table>,
    bytes: usize,
    max_bytes: usize,
    /// Keys that have had a notification, and so may be gone.
    unchecked: BTreeSet<KeyInDb>,
    /// The keys of the check that is under way, less those that have had a notification since it began.
    checking: HashSet<KeyInDb>,
    /// While every entry is being checked, the last one that has been.
    full_check: Option<(LayoutId, Box<[u8]>)>,
    needs_full_check: bool,
}

/// The keys of one layout.
#[derive(Default)]
pub struct Table {
    /// Each is a group followed by a key, so that a group's keys are neighbours.
    entries: BTreeSet<Box<[u8]>>,
    bytes: usize,
    /// The cases in which folded keys have been seen. Those need no entries.
    folded_cases: Vec<Case>,
    is_filled: bool,
}

/// Where a key belongs in a table.
#[derive(Default)]
struct Places {
    entries: Vec<Box<[u8]>>,
    folded_cases: Vec<Case>,
}

impl Places {
    fn of(key: &[u8], layout: &KeyLayout) -> Self {
        let entry = |group: GroupId| [&group.to_be_bytes(), key].concat().into_boxed_slice();
        let mut places = Self::default();
        if layout.is_plain_lower_case(key) {
            places.folded_cases.push(Case::Lower);
            return places;
        }
        match layout.readings(key) {
            Err(TooAmbiguous) => places.entries.push(entry(AMBIGUOUS)),
            Ok(readings) => {
                for reading in readings {
                    let is_folded = |case: &Case| layout.folded_key(&reading, *case).as_deref() == Some(key);
                    match Case::BOTH.into_iter().find(is_folded) {
                        Some(case) => places.folded_cases.push(case),
                        None => places.entries.push(entry(layout.group(reading.iter().map(Vec::as_slice)))),
                    }
                }
            }
        }
        places
    }
}

fn bytes_of(entry: &[u8]) -> usize {
    entry.len() - GROUP_BYTES + ENTRY_BYTES
}

impl KeyIndex {
    pub fn new(layouts: Rc<KeyLayouts>, max_bytes: usize) -> Self {
        Self { layouts, max_bytes, ..Self::default() }
    }

    pub fn entries(&self) -> usize {
        self.tables.values().map(|table| table.entries.len()).sum()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The layout's keys, if the index has them all.
    pub fn table(&self, layout: LayoutId) -> Option<&Table> {
        self.tables.get(&layout).filter(|table| table.is_filled)
    }

    /// The layouts that have yet to be filled, or have been dropped for want of memory.
    pub fn lacking(&self) -> Vec<Rc<KeyLayout>> {
        self.layouts.iter().filter(|layout| !self.tables.contains_key(&layout.id)).cloned().collect()
    }

    /// Starts to take the keys of the layouts that it lacks, and returns those.
    pub fn begin_filling(&mut self) -> Vec<Rc<KeyLayout>> {
        let lacking = self.lacking();
        self.tables.extend(lacking.iter().map(|layout| (layout.id, Table::default())));
        lacking
    }

    /// Whether the fill still has a layout that it has not dropped.
    pub fn is_filling(&self) -> bool {
        self.tables.values().any(|table| !table.is_filled)
    }

    pub fn end_filling(&mut self) {
        self.tables.values_mut().for_each(|table| table.is_filled = true);
    }

    /// For a key that a scan of this database has found.
    pub fn add(&mut self, db: u32, key: &[u8]) {
        let layouts = self.layouts.clone();
        for layout in layouts.that_may_fit(key).filter(|layout| layout.db == db) {
            self.add_to(layout, key);
        }
    }

    /// For a key that has been written or deleted, in any database.
    pub fn notified(&mut self, key: &[u8]) {
        let layouts = self.layouts.clone();
        for layout in layouts.that_may_fit(key) {
            if self.add_to(layout, key) {
                let key = (layout.db, key.to_vec());
                self.checking.remove(&key);
                if self.unchecked.len() < MAX_UNCHECKED {
                    self.unchecked.insert(key);
                } else {
                    self.needs_full_check = true;
                }
            }
        }
    }

    /// For a flush of any database.
    pub fn flushed(&mut self) {
        self.needs_full_check = true;
    }

    /// Returns whether the key has an entry.
    fn add_to(&mut self, layout: &KeyLayout, key: &[u8]) -> bool {
        let Some(table) = self.tables.get_mut(&layout.id) else { return false };
        let Places { entries, folded_cases } = Places::of(key, layout);
        for case in folded_cases {
            if !table.folded_cases.contains(&case) {
                table.folded_cases.push(case);
            }
        }
        let has_entry = !entries.is_empty();
        for entry in entries {
            let bytes = bytes_of(&entry);
            if table.entries.insert(entry) {
                table.bytes += bytes;
                self.bytes += bytes;
            }
        }
        if self.bytes > self.max_bytes {
            self.drop_a_table();
        }
        has_entry
    }

    /// Layouts with holes go first, since a scan can stand in for those.
    fn drop_a_table(&mut self) {
        let has_holes = |id| self.layouts.get(id).is_some_and(|layout| layout.has_holes());
        let rank = |&(&id, table): &(&LayoutId, &Table)| {
            (has_holes(id) && table.bytes > self.max_bytes / 8, table.bytes)
        };
        if let Some((&id, table)) = self.tables.iter().max_by_key(rank) {
            self.bytes -= table.bytes;
            self.tables.remove(&id);
        }
    }

    /// Up to `most` keys that may be gone.
    pub fn begin_check(&mut self, most: usize) -> Vec<KeyInDb> {
        let mut keys = Vec::from_iter(std::iter::from_fn(|| self.unchecked.pop_first()).take(most));
        if self.full_check.is_none() && std::mem::take(&mut self.needs_full_check) {
            self.full_check = Some((LayoutId::MIN, Box::default()));
        }
        if let Some((first_table, after)) = self.full_check.take() {
            let entries = self.tables.range(first_table..).flat_map(|(&id, table)| {
                let after = if id == first_table { &after[..] } else { &[] };
                table
                    .entries
                    .range::<[u8], _>((Bound::Excluded(after), Bound::Unbounded))
                    .map(move |entry| (id, entry))
            });
            let entries = Vec::from_iter(entries.take(most));
            for (id, entry) in &entries {
                keys.extend(self.layouts.get(*id).map(|layout| (layout.db, entry[GROUP_BYTES..].to_vec())));
            }
            self.full_check = entries.last().map(|(id, entry)| (*id, (*entry).clone()));
        }
        self.checking = keys.iter().cloned().collect();
        keys
    }

    /// Takes the keys of the latest check that Redis did not have.
    pub fn end_check(&mut self, absent: impl IntoIterator<Item = KeyInDb>) {
        let unchanged = std::mem::take(&mut self.checking);
        for (db, key) in absent.into_iter().filter(|key| unchanged.contains(key)) {
            for layout in self.layouts.that_may_fit(&key).filter(|layout| layout.db == db) {
                let Some(table) = self.tables.get_mut(&layout.id) else { continue };
                for entry in Places::of(&key, layout).entries {
                    if table.entries.remove(&entry) {
                        table.bytes -= bytes_of(&entry);
                        self.bytes -= bytes_of(&entry);
                    }
                }
            }
        }
    }
}

impl Table {
    /// The group's keys, but for the folded ones. Some may be gone.
    pub fn members(&self, group: GroupId) -> impl Iterator<Item = &[u8]> {
        let group = group.to_be_bytes();
        let entries = self.entries.range::<[u8], _>((Bound::Included(&group[..]), Bound::Unbounded));
        entries.map_while(move |entry| entry.strip_prefix(&group))
    }

    /// The cases in which Redis may have folded keys.
    pub fn folded_cases(&self) -> &[Case] {
        &self.folded_cases
    }

    /// Whether some key may belong to a group that does not list it.
    pub fn has_ambiguous_keys(&self) -> bool {
        self.members(AMBIGUOUS).next().is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
