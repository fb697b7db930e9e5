//! What the log's reader has learned of the schema, for the jobs that work beside it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::{LookupColumns, TableRules};
use crate::change::{Pattern, Reach, Sweep, TableName, TemplateId};

#[derive(Debug, Default)]
pub struct Bindings {
    /// Each template's widest patterns under every schema seen so far: the cache may still hold keys
    /// from before a column changed its type, or a table was dropped.
    widest: RefCell<BTreeMap<TemplateId, BTreeSet<Pattern>>>,
    /// The same, as earlier leaders recorded them in the mark.
    recorded: RefCell<BTreeMap<TemplateId, BTreeSet<Pattern>>>,
    shapes_learned: Cell<u64>,
    tables: RefCell<HashMap<TableName, Rc<TableRules>>>,
    pub lookups: RefCell<LookupColumns>,
}

impl Bindings {
    pub fn learn(&self, table: &Rc<TableRules>) {
        for (template, pattern) in table.widest_patterns() {
            let is_new = self.widest.borrow_mut().entry(template).or_default().insert(pattern.clone());
            self.shapes_learned.update(|count| count + u64::from(is_new));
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

    /// The template's widest patterns, under the definitions that this process has read.
    pub fn shapes(&self, template: TemplateId) -> BTreeSet<Pattern> {
        self.widest.borrow().get(&template).cloned().unwrap_or_default()
    }

    /// Grows whenever [`Self::shapes`] does.
    pub fn shapes_learned(&self) -> u64 {
        self.shapes_learned.get()
    }

    /// Has sweeps of the template's rule take these patterns too.
    pub fn add_recorded_shapes(&self, template: TemplateId, shapes: &BTreeSet<Pattern>) {
        self.recorded.borrow_mut().entry(template).or_default().extend(shapes.iter().cloned());
    }

    pub fn patterns(&self, sweep: &Sweep) -> Vec<Pattern> {
        let (widest, recorded) = (self.widest.borrow(), self.recorded.borrow());
        let mut all = BTreeSet::new();
        for (&rule, reach) in &sweep.rules {
            match reach {
                Reach::Matching(patterns) => all.extend(patterns),
                Reach::All => {
                    let templates = TemplateId { rule, target: 0 }..TemplateId { rule: rule + 1, target: 0 };
                    let shapes = widest.range(templates.clone()).chain(recorded.range(templates));
                    all.extend(shapes.flat_map(|(_, patterns)| patterns));
                }
            }
        }
        all.into_iter().cloned().collect()
    }
}
