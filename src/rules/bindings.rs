//! What the log's reader has learned of the schema, for the jobs that work beside it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::{LookupColumns, TableRules};
use crate::change::{Pattern, Reach, RuleId, Sweep, TableName};

#[derive(Debug, Default)]
pub struct Bindings {
    /// Each rule's widest patterns under every schema seen so far: the cache may still hold keys
    /// from before a column changed its type, or a table was dropped.
    widest: RefCell<BTreeMap<RuleId, BTreeSet<Pattern>>>,
    tables: RefCell<HashMap<TableName, Rc<TableRules>>>,
    pub lookups: RefCell<LookupColumns>,
}

impl Bindings {
    pub fn learn(&self, table: &Rc<TableRules>) {
        for (rule, pattern) in table.widest_patterns() {
            self.widest.borrow_mut().entry(rule).or_default().insert(pattern.clone());
        }
        self.tables.borrow_mut().insert(table.table.clone(), table.clone());
    }

    /// The table's rules under its latest definition.
    pub fn table(&self, name: &TableName) -> Option<Rc<TableRules>> {
        self.tables.borrow().get(name).cloned()
    }

    pub fn tables(&self) -> Vec<Rc<TableRules>> {
        self.tables.borrow().values().cloned().collect()
    }

    pub fn patterns(&self, sweep: &Sweep) -> Vec<Pattern> {
        let widest = self.widest.borrow();
        let patterns = sweep.rules.iter().filter_map(|(rule, reach)| match reach {
            Reach::Matching(patterns) => Some(patterns),
            Reach::All => widest.get(rule),
        });
        patterns.flatten().cloned().collect()
    }
}
