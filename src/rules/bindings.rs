//! What the log's reader has learned of the schema, for the jobs that work beside it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::{LookupColumns, TableRules};
use crate::change::{Pattern, Reach, RuleId, Sweep, TableName, TemplateId};

/// The rules as they are bound to today's tables, and the shapes that their keys have had.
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
    unbound: RefCell<Unbound>,
}

/// The rules whose keys may have shapes that are not known yet.
#[derive(Debug, Default)]
struct Unbound {
    rules: BTreeSet<RuleId>,
    /// Those of them that only wait for a lock to end.
    waiting: BTreeSet<RuleId>,
    /// Those that were swept while unbound, and are to be swept again once they are bound.
    owed: BTreeSet<RuleId>,
}

impl Bindings {
    pub fn learn(&self, table: &Rc<TableRules>) {
        for (template, pattern) in table.widest_patterns() {
            let is_new = self.widest.borrow_mut().entry(template).or_default().insert(pattern.clone());
            self.shapes_learned.update(|count| count + u64::from(is_new));
        }
        self.tables.borrow_mut().insert(table.table.clone(), table.clone());
    }

    /// The table is gone. The shapes of its keys are kept.
    pub fn forget(&self, name: &TableName) {
        self.tables.borrow_mut().remove(name);
    }

    /// `waiting` are those of the rules that only a lock keeps from being bound.
    pub fn set_unbound(&self, rules: BTreeSet<RuleId>, waiting: BTreeSet<RuleId>) {
        let mut unbound = self.unbound.borrow_mut();
        (unbound.rules, unbound.waiting) = (rules, waiting);
    }

    /// Whether a lock hides the shapes of some rule's keys.
    pub fn waits_for_lock(&self) -> bool {
        !self.unbound.borrow().waiting.is_empty()
    }

    /// Notes the rules that this sweep can't cover in full.
    pub fn note_sweep(&self, sweep: &Sweep) {
        let Unbound { rules, owed, .. } = &mut *self.unbound.borrow_mut();
        owed.extend(rules.iter().filter(|rule| sweep.rules.get(rule) == Some(&Reach::All)));
    }

    /// Whether a sweep is owed that waits for no more than a lock's end.
    pub fn owes_sweep_soon(&self) -> bool {
        let Unbound { rules, waiting, owed } = &*self.unbound.borrow();
        owed.iter().any(|rule| waiting.contains(rule) || !rules.contains(rule))
    }

    /// The rules whose sweeps remove nothing until a lock ends, since no shape of theirs is known.
    pub fn blocked_by_lock(&self) -> Vec<RuleId> {
        let (unbound, widest) = (self.unbound.borrow(), self.widest.borrow());
        unbound
            .owed
            .intersection(&unbound.waiting)
            .filter(|rule| !widest.contains_key(rule))
            .copied()
            .collect()
    }

    /// The rules that are owed a sweep, and are bound by now.
    pub fn take_owed(&self) -> Vec<RuleId> {
        let Unbound { rules, owed, .. } = &mut *self.unbound.borrow_mut();
        owed.extract_if(.., |rule| !rules.contains(rule)).collect()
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
        self.note_sweep(sweep);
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
