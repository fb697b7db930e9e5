//! What the log's reader has learned of the schema, for the sweeps, lookups and refreshes that run beside it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use super::{Collation, FollowedQueries, KeyLayouts, LookupColumns, LookupOverlaps, Rules, TableRules};
use crate::change::{Pattern, Reach, RuleId, Sweep, TableName, TemplateId};

/// How many names of dropped tables are remembered, so that a view which takes one is noticed.
const MAX_DROPPED: usize = 256;

type Shapes = BTreeMap<TemplateId, BTreeSet<Arc<Pattern>>>;

/// The rules as they are bound to today's tables, and the shapes that their keys have had.
#[derive(Debug, Default)]
pub struct Bindings {
    /// Each template's widest patterns under every schema seen so far: the cache may still hold keys
    /// from before a column changed its type, or a table was dropped.
    widest: RefCell<Shapes>,
    /// The same, as earlier leaders recorded them in the mark.
    recorded: RefCell<Shapes>,
    revision: Cell<u64>,
    tables: RefCell<HashMap<TableName, Rc<TableRules>>>,
    dropped: RefCell<VecDeque<TableName>>,
    pub lookups: RefCell<LookupColumns>,
    unbound: RefCell<Unbound>,
    /// The rules whose tables can change with no rows in the log under their names: views and MERGE tables.
    unlogged: RefCell<BTreeSet<RuleId>>,
    /// For each template with a query, a digest of the columns that the query reads.
    reads: RefCell<BTreeMap<TemplateId, u32>>,
    /// Set if rules are to be bound for the key index, as a leader's are.
    pub key_index: Option<Rc<LookupOverlaps>>,
    /// The layouts of `tables`. `None` since one of those changed.
    key_layouts: RefCell<Option<Rc<KeyLayouts>>>,
    /// The collations that rules need, by name. Each takes a long query to read.
    pub collations: RefCell<HashMap<String, Rc<Collation>>>,
    /// The queries of tracked reads, in a daemon with `[readers]`.
    pub followed: Option<Rc<FollowedQueries>>,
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
    pub fn for_key_index(rules: &Rules) -> Self {
        Self { key_index: Some(LookupOverlaps::new(rules).into()), ..Self::default() }
    }

    /// The overlaps among the rules that these are the bindings of.
    pub fn lookup_overlaps(&self, rules: &Rules) -> Rc<LookupOverlaps> {
        self.key_index.clone().unwrap_or_else(|| LookupOverlaps::new(rules).into())
    }

    pub fn following(self, followed: Option<FollowedQueries>) -> Self {
        Self { followed: followed.map(Rc::new), ..self }
    }

    /// The layouts by which the key index has to group the keys of today's tables.
    pub fn key_layouts(&self) -> Rc<KeyLayouts> {
        let collect = || {
            Rc::new(self.tables.borrow().values().flat_map(|table| table.key_layouts()).cloned().collect())
        };
        self.key_layouts.borrow_mut().get_or_insert_with(collect).clone()
    }

    pub fn learn(&self, table: &Rc<TableRules>) {
        for (template, pattern) in table.widest_patterns() {
            let is_new = self.widest.borrow_mut().entry(template).or_default().insert(pattern.clone());
            self.revision.update(|count| count + u64::from(is_new));
        }
        self.tables.borrow_mut().insert(table.table.clone(), table.clone());
        self.key_layouts.take();
    }

    /// The table is gone. The shapes of its keys are kept.
    pub fn forget(&self, name: &TableName) {
        self.key_layouts.take();
        let mut dropped = self.dropped.borrow_mut();
        dropped.extend(self.tables.borrow_mut().remove(name).map(|_| name.clone()));
        if dropped.len() > MAX_DROPPED {
            dropped.pop_front();
        }
    }

    /// Whether a table has had this name, now or not long ago.
    pub fn was_table(&self, name: &TableName) -> bool {
        self.tables.borrow().contains_key(name) || self.dropped.borrow().contains(name)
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
        let unbound = self.unbound.borrow();
        let has_shapes = |rule: RuleId| {
            [&self.widest, &self.recorded]
                .iter()
                .any(|all| of_rule(&all.borrow(), rule).any(|(_, shapes)| !shapes.is_empty()))
        };
        unbound.owed.intersection(&unbound.waiting).copied().filter(|&rule| !has_shapes(rule)).collect()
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
    pub fn shapes(&self, template: TemplateId) -> BTreeSet<Arc<Pattern>> {
        self.widest.borrow().get(&template).cloned().unwrap_or_default()
    }

    pub fn set_unlogged(&self, rules: BTreeSet<RuleId>) {
        let has_changed = *self.unlogged.borrow() != rules;
        self.revision.update(|count| count + u64::from(has_changed));
        self.unlogged.replace(rules);
    }

    /// Whether the rule's table can change without the daemon seeing it.
    pub fn is_unlogged(&self, rule: RuleId) -> bool {
        self.unlogged.borrow().contains(&rule)
    }

    pub fn set_reads(&self, template: TemplateId, digest: u32) {
        let has_changed = self.reads.borrow_mut().insert(template, digest) != Some(digest);
        self.revision.update(|count| count + u64::from(has_changed));
    }

    /// A digest of the columns that the template's query reads, once rules have been derived from it.
    pub fn reads(&self, template: TemplateId) -> Option<u32> {
        self.reads.borrow().get(&template).copied()
    }

    pub fn forget_reads(&self) {
        self.reads.take();
    }

    /// Grows whenever [`Self::shapes`], [`Self::is_unlogged`] or [`Self::reads`] changes.
    pub fn revision(&self) -> u64 {
        self.revision.get()
    }

    /// Has sweeps of the template's rule take these patterns too.
    pub fn add_recorded_shapes(&self, template: TemplateId, shapes: &BTreeSet<Arc<Pattern>>) {
        self.recorded.borrow_mut().entry(template).or_default().extend(shapes.iter().cloned());
    }

    /// What a sweep has to look for. Where it takes a whole template, that is every shape which the
    /// template has had.
    pub fn patterns(&self, sweep: &Sweep) -> Vec<Pattern> {
        self.note_sweep(sweep);
        let (widest, recorded) = (self.widest.borrow(), self.recorded.borrow());
        let mut all = BTreeSet::<&Pattern>::new();
        for (&rule, reach) in &sweep.rules {
            let templates = || of_rule(&widest, rule).chain(of_rule(&recorded, rule));
            let Reach::Matching(patterns) = reach else {
                all.extend(templates().flat_map(|(_, shapes)| shapes).map(Arc::as_ref));
                continue;
            };
            all.extend(patterns);
            let is_taken = |shape: &Arc<Pattern>| {
                patterns
                    .iter()
                    .any(|pattern| (&pattern.key, &pattern.removal) == (&shape.key, &shape.removal))
            };
            let whole = BTreeSet::from_iter(
                templates().filter(|(_, shapes)| shapes.iter().any(is_taken)).map(|(id, _)| id),
            );
            all.extend(
                templates()
                    .filter(|(id, _)| whole.contains(id))
                    .flat_map(|(_, shapes)| shapes)
                    .map(Arc::as_ref),
            );
        }
        all.into_iter().cloned().collect()
    }
}

fn of_rule(shapes: &Shapes, rule: RuleId) -> impl Iterator<Item = (&TemplateId, &BTreeSet<Arc<Pattern>>)> {
    shapes.range(TemplateId { rule, target: 0 }..TemplateId { rule: rule + 1, target: 0 })
}
