//! The layouts of all bound rules.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::{KeyLayout, LayoutId};

/// Redis compares each written key with every tracked prefix, so many give way to fewer, shorter ones.
const MAX_PREFIXES: usize = 32;

/// A set of layouts, in which those that may fit a key are found by its first bytes.
#[derive(Debug, Default)]
pub struct KeyLayouts {
    by_id: BTreeMap<LayoutId, Rc<KeyLayout>>,
    by_prefix: HashMap<Vec<u8>, Vec<Rc<KeyLayout>>>,
    prefix_lengths: BTreeSet<usize>,
}

impl FromIterator<Rc<KeyLayout>> for KeyLayouts {
    fn from_iter<I: IntoIterator<Item = Rc<KeyLayout>>>(layouts: I) -> Self {
        let by_id = BTreeMap::from_iter(layouts.into_iter().map(|layout| (layout.id, layout)));
        let mut by_prefix = HashMap::<_, Vec<_>>::new();
        for layout in by_id.values() {
            by_prefix.entry(layout.outline.prefix.clone()).or_default().push(layout.clone());
        }
        Self { prefix_lengths: by_prefix.keys().map(Vec::len).collect(), by_id, by_prefix }
    }
}

impl KeyLayouts {
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn get(&self, id: LayoutId) -> Option<&Rc<KeyLayout>> {
        self.by_id.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rc<KeyLayout>> {
        self.by_id.values()
    }

    /// The layouts whose keys begin as this one does, in any database.
    pub fn that_may_fit<'a>(&'a self, key: &'a [u8]) -> impl Iterator<Item = &'a Rc<KeyLayout>> {
        self.prefix_lengths
            .range(..=key.len())
            .filter_map(|&length| self.by_prefix.get(&key[..length]))
            .flatten()
    }

    /// A few prefixes, none of which begins another, and one of which begins each of the layouts' keys.
    pub fn prefixes(&self) -> Vec<Vec<u8>> {
        let mut prefixes = Vec::from_iter(self.by_prefix.keys().cloned());
        for length in (0..=self.prefix_lengths.last().copied().unwrap_or(0)).rev() {
            prefixes.iter_mut().for_each(|prefix| prefix.truncate(length));
            prefixes.sort();
            prefixes.dedup_by(|later, earlier| later.starts_with(earlier));
            if prefixes.len() <= MAX_PREFIXES {
                break;
            }
        }
        prefixes
    }
}
