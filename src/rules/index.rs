//! Finds a table's rules and Bloom filters, in time that does not grow with their number.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::{Owner, Rules};
use crate::change::TableName;

/// Finds the rules and Bloom filters whose table patterns match a table's name.
pub struct Index {
    rules: Rc<Rules>,
    ignore_case: bool,
    /// By what their database's and table's names must start with.
    owners: HashMap<[Vec<u8>; 2], Vec<Owner>>,
    lengths: BTreeSet<[usize; 2]>,
}

fn folded(name: &str) -> Vec<u8> {
    String::from_iter(name.chars().flat_map(char::to_lowercase)).into_bytes()
}

impl Index {
    pub fn new(rules: Rc<Rules>, ignore_case: bool) -> Self {
        let mut owners = HashMap::<_, Vec<_>>::new();
        for (owner, pattern) in rules.written_tables() {
            owners.entry(pattern.prefixes().map(folded)).or_default().push(owner);
        }
        let lengths = owners.keys().map(|[db, table]| [db.len(), table.len()]).collect();
        Self { rules, ignore_case, owners, lengths }
    }

    /// In the order of the config.
    pub fn owners_of(&self, name: &TableName) -> BTreeSet<Owner> {
        let (db, table) = (folded(&name.db), folded(&name.table));
        let listed = self.lengths.iter().filter_map(|&[of_db, of_table]| {
            self.owners.get(&[db.get(..of_db)?.to_vec(), table.get(..of_table)?.to_vec()])
        });
        let matches = |owner: &Owner| match *owner {
            Owner::Rule(id) => self.rules.rules[id].table.matches(name, self.ignore_case),
            Owner::Bloom(id) => self.rules.blooms[id].table.matches(name, self.ignore_case),
        };
        listed.flatten().copied().filter(matches).collect()
    }
}
