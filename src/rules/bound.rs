//! Fits the rules and Bloom filters of one table to its columns, and applies them to its rows.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use super::bloom::BoundBloom;
use super::bound_derived::Derived;
use super::condition::BoundCondition;
use super::finder::Finder;
use super::lookup::Join;
use super::render::Slots;
use super::shape::Shape;
use super::target::{BareTemplates, BoundTarget, UnknownValues};
use super::{BoundValue, Collation, DerivedRule, LookupEntry, Rule, Rules};
use crate::change::{
    BloomId, CascadeEffect, Cause, Change, ChangeKind, Column, Op, Outline, Pattern, Route, Row, RuleId,
    Stale, TableName, TemplateId, Value,
};

/// For each rule with a lookup, the columns of its result, or why it can't be run. A lookup that a lock
/// has kept from being described is not listed.
pub type LookupColumns = BTreeMap<RuleId, Result<Vec<Column>, String>>;

/// Buffers to render into, which serve row after row.
pub type Buffers = [Vec<u8>; 2];

/// A rule or a Bloom filter: the two things in a config that name a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Rule(RuleId),
    Bloom(BloomId),
}

impl Owner {
    pub fn rule(self) -> Option<RuleId> {
        match self {
            Self::Rule(id) => Some(id),
            Self::Bloom(_) => None,
        }
    }
}

/// A rule or Bloom filter that does not fit the table. Until it does, every change to it is unknown.
#[derive(Clone, Debug)]
pub struct Mismatch {
    pub owner: Owner,
    /// The template that is at fault, if one is.
    pub target: Option<usize>,
    pub message: String,
}

/// What a foreign key did to some rows of the table. The log has no events for such rows.
pub struct Cascade<'a> {
    /// Its columns as they were, as far as the parent tells.
    pub before: Vec<(usize, Value<'a>)>,
    /// Its columns as they are, unless the rows were deleted.
    pub after: Option<Vec<(usize, Value<'a>)>>,
}

/// The rules and Bloom filters of one table, fitted to its columns. It is the one evaluator of rules, for
/// the daemon and the commands alike.
#[derive(Debug)]
pub struct TableRules {
    pub table: TableName,
    pub columns: Vec<Column>,
    pub(super) rules: Vec<BoundRule>,
    pub blooms: Vec<BoundBloom>,
    /// For each slot of a [`Row`], the column's place in the table.
    pub wanted: Vec<usize>,
    pub mismatches: Vec<Mismatch>,
}

/// A rule, fitted to the columns of one table.
#[derive(Clone, Debug)]
pub(super) struct BoundRule {
    pub id: RuleId,
    pub route: Route,
    on: Vec<ChangeKind>,
    when: Vec<BoundCondition>,
    ignored: BTreeSet<usize>,
    /// With a join, their slots are those of the joined row.
    pub targets: Vec<BoundTarget>,
    pub join: Option<Join>,
    /// Whether some of its keys can't be rendered for this table.
    pub broken: bool,
    pub derived: Option<Derived>,
}

impl TableRules {
    pub fn new(
        rules: &Rules,
        table: TableName,
        columns: Vec<Column>,
        lookups: &LookupColumns,
        owners: impl IntoIterator<Item = Owner>,
    ) -> Self {
        let mut slots = Slots { table: &table, columns: &columns, wanted: Vec::new() };
        let (mut bound_rules, mut blooms, mut mismatches) = (Vec::new(), Vec::new(), Vec::new());
        for owner in owners {
            let mut report = |target, message| mismatches.push(Mismatch { owner, target, message });
            match owner {
                Owner::Rule(id) => {
                    let (rule, bare) = (&rules.rules[id], BareTemplates::Refuse);
                    bound_rules.push(BoundRule::new(id, rule, None, &mut slots, lookups, bare, &mut report))
                }
                Owner::Bloom(id) => {
                    blooms.push(BoundBloom::new(id, &rules.blooms[id], &mut slots, |message| {
                        report(Some(0), message)
                    }))
                }
            }
        }
        // Thousands of tables may have one rule each, and a list would keep room for four.
        bound_rules.shrink_to_fit();
        let wanted = slots.wanted;
        Self { table, columns, rules: bound_rules, blooms, wanted, mismatches }
    }

    /// Binds one rule that has no lookup, as rule 0. Fails with the first thing that does not fit.
    pub(super) fn for_dry_run(rule: &Rule, table: &TableName, columns: &[Column]) -> Result<Self, String> {
        let mut slots = Slots { table, columns, wanted: Vec::new() };
        let mut mismatches = Vec::new();
        let mut report = |_, message| mismatches.push(message);
        let rule = BoundRule::new(
            0,
            rule,
            None,
            &mut slots,
            &LookupColumns::new(),
            BareTemplates::Accept,
            &mut report,
        );
        match mismatches.into_iter().next() {
            Some(message) => Err(message),
            None => Ok(Self::of_rules(vec![rule], table, columns, slots.wanted)),
        }
    }

    /// A copy with only this target, and a kind of change that its rule is for.
    pub(super) fn narrowed_to(&self, id: TemplateId) -> Option<(Self, ChangeKind)> {
        let mut rule = self.rule(id.rule)?.clone();
        rule.targets.retain(|target| target.index == id.target);
        if rule.targets.is_empty() {
            return None;
        }
        let change_kind = *rule.on.first()?;
        Some((Self::of_rules(vec![rule], &self.table, &self.columns, self.wanted.clone()), change_kind))
    }

    pub(super) fn of_rules(
        rules: Vec<BoundRule>,
        table: &TableName,
        columns: &[Column],
        wanted: Vec<usize>,
    ) -> Self {
        Self {
            table: table.clone(),
            columns: columns.to_vec(),
            rules,
            blooms: Vec::new(),
            wanted,
            mismatches: Vec::new(),
        }
    }

    pub(super) fn any_fires_on(&self, change: &Change) -> bool {
        self.rules.iter().any(|rule| rule.fires_on(change))
    }

    /// Has conditions compare text by the collation of the column at each place, where one is given.
    pub fn use_collations(&mut self, collation_at: impl Fn(usize) -> Option<Rc<Collation>>) {
        for condition in self.rules.iter_mut().flat_map(|rule| &mut rule.when) {
            if let Some(collation) = collation_at(self.wanted[condition.slot]) {
                condition.use_collation(collation);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.blooms.is_empty()
    }

    /// The written rules and the Bloom filters that name the table.
    pub fn owners(&self) -> impl Iterator<Item = Owner> {
        self.rules
            .iter()
            .filter(|rule| rule.derived.is_none())
            .map(|rule| Owner::Rule(rule.id))
            .chain(self.blooms.iter().map(|bloom| Owner::Bloom(bloom.id)))
    }

    /// Whether changes must say which columns an update touched.
    pub fn needs_touched(&self) -> bool {
        !self.blooms.is_empty() || self.rules.iter().any(|rule| !rule.ignored.is_empty())
    }

    pub fn widest_patterns(&self) -> impl Iterator<Item = (TemplateId, &Arc<Pattern>)> {
        self.rules.iter().flat_map(|rule| {
            rule.targets
                .iter()
                .map(|target| (TemplateId { rule: rule.id, target: target.index }, &target.widest))
        })
    }

    /// Adds to `stale` all that the change invalidates.
    #[inline(always)]
    pub fn apply(&self, change: &Change, buffers: &mut Buffers, stale: &mut Stale) {
        self.blooms.iter().for_each(|bloom| bloom.apply(change, &mut buffers[0], &mut stale.additions));
        for rule in self.rules.iter().filter(|rule| rule.fires_on(change)) {
            rule.add(
                &self.table,
                change.row,
                change.updated,
                UnknownValues::because(Cause::UnknownValue),
                buffers,
                stale,
            );
        }
    }

    /// Adds the sweeps for a table in which any row may have changed in any way.
    pub fn sweep(&self, cause: Cause, stale: &mut Stale) {
        self.blooms.iter().for_each(|bloom| stale.additions.to(bloom.id).unknown = true);
        for rule in &self.rules {
            if rule.broken {
                stale.sweep(rule.route).add_all(rule.id, cause);
            }
            rule.targets.iter().for_each(|target| {
                target.add(&Row::default(), UnknownValues::because(cause), &mut Buffers::default(), stale)
            });
        }
    }

    /// Adds the keys and sweeps for the rows that a foreign key changed.
    pub fn cascade(&self, cascade: &Cascade, buffers: &mut Buffers, stale: &mut Stale) {
        for bloom in &self.blooms {
            // A generated column may follow one that is set.
            let set = cascade.after.iter().flatten().map(|(column, _)| *column);
            let changed = Vec::from_iter(
                set.chain((0..self.columns.len()).filter(|&column| self.columns[column].generated)),
            );
            match cascade.after {
                None => stale.additions.to(bloom.id).removed += 1,
                Some(_) if bloom.watches(&changed) => stale.additions.to(bloom.id).unknown = true,
                Some(_) => {}
            }
        }
        let touched = cascade.after.as_ref().map_or(Some(CascadeEffect::Deleted), |after| {
            let known = after.iter().filter(|(_, value)| *value != Value::Unknown);
            let known = Vec::from_iter(known.map(|(column, value)| {
                (self.columns[*column].name.clone(), value.known().map(<[u8]>::to_vec))
            }));
            (!known.is_empty()).then_some(CascadeEffect::NowHaving(known))
        });
        for values in [&cascade.before].into_iter().chain(&cascade.after) {
            let (row, hints) = self.inherited(values);
            let unknown = UnknownValues { cause: Cause::Cascade, hints: &hints, touched: touched.as_ref() };
            self.rules.iter().for_each(|rule| rule.add(&self.table, &row, None, unknown, buffers, stale));
        }
    }

    /// The child row as far as its parent tells. Its text need only equal the parent's by the collation, so
    /// text columns get a shape instead of a value.
    fn inherited(&self, values: &[(usize, Value)]) -> (Row, Vec<(usize, Shape)>) {
        let (mut row, mut hints) = (Row::default(), Vec::new());
        row.reset(self.wanted.len());
        for &(column, value) in values {
            match (self.wanted.iter().position(|&wanted| wanted == column), value) {
                (Some(slot), Value::Known(text)) if self.columns[column].is_text => {
                    hints.extend(Shape::like(text, &self.columns[column]).map(|shape| (slot, shape)))
                }
                (Some(slot), value) => row.set(slot, value),
                (None, _) => {}
            }
        }
        (row, hints)
    }

    fn rule(&self, id: RuleId) -> Option<&BoundRule> {
        self.rules.iter().find(|rule| rule.id == id && !rule.broken && rule.derived.is_none())
    }

    pub fn finder(&self, rule: RuleId, target: usize) -> Option<Finder<'_>> {
        // Where several derived rules have the target, it is not known which one's column a key has.
        let bound = self.rules.iter().filter(|bound| bound.id == rule && !bound.broken);
        let mut targets = bound.flat_map(|bound| &bound.targets).filter(|bound| bound.index == target);
        let target =
            targets.next().filter(|target| !target.identity.is_empty() && targets.next().is_none())?;
        Finder::new(&target.key, &target.identity)
    }

    pub fn values(&self) -> impl Iterator<Item = &BoundValue> {
        let values =
            self.rules.iter().flat_map(|rule| &rule.targets).filter_map(|target| target.value.as_deref());
        values.filter(|value| value.table == self.table)
    }

    /// Whether the rule fires on this row, and the `value` target gives this key for it.
    pub fn gives(&self, value: &BoundValue, row: &Row, key: &[u8]) -> bool {
        let is_own = |rule: &&BoundRule| {
            rule.derived.is_none() && matches!(value.route.op, Op::Refresh { rule: id, .. } if id == rule.id)
        };
        let mut when = self.rules.iter().filter(is_own).flat_map(|rule| &rule.when);
        when.all(|condition| condition.holds_for(row)) && value.gives(row, key)
    }

    /// The keys of the targets that have no `value`, with their databases.
    pub fn other_keys(&self) -> impl Iterator<Item = (u32, Outline)> {
        self.rules.iter().flat_map(|rule| {
            let targets = rule.targets.iter().filter(|target| !rule.has_value(target));
            targets.map(|target| (rule.route.db, target.key.outline(&Row::default(), &[])))
        })
    }

    pub fn join(&self, rule: RuleId) -> Option<&Join> {
        self.rule(rule)?.join.as_ref()
    }

    /// The target, with its rule's join, if it needs the result of a lookup.
    fn joined_target(&self, id: TemplateId) -> Option<(&BoundTarget, &Join)> {
        let (rule, join) = self.rule(id.rule).zip(self.join(id.rule))?;
        let target = rule.targets.iter().find(|target| target.index == id.target)?;
        target.slots().any(|slot| join.is_output(slot)).then_some((target, join))
    }

    /// Whether the target's keys have values both of this table's row and of the lookup's result.
    pub fn mixes_values(&self, id: TemplateId) -> bool {
        self.joined_target(id).is_some_and(|(target, join)| join.mixes(target.slots()))
    }

    /// Adds all of the target's keys that the row could give, whatever its lookup finds.
    pub fn add_for_any_result(&self, id: TemplateId, joined: &Row, buffers: &mut Buffers, stale: &mut Stale) {
        if let Some((target, _)) = self.joined_target(id) {
            target.add(joined, UnknownValues::because(Cause::Lookup), buffers, stale);
        }
    }

    /// Adds the keys that a row of the rule's lookup gives, with the row that it was looked up for.
    pub fn add_found(
        &self,
        rule: RuleId,
        joined: &Row,
        found: &Row,
        buffers: &mut Buffers,
        stale: &mut Stale,
    ) {
        if let Some(lookup) = self.lookup_of(&LookupEntry::read(rule, &[])) {
            lookup.add_found(joined, found, buffers, stale);
        }
    }
}

impl BoundRule {
    /// `derived` is given if the rule is that one's.
    pub fn new(
        id: RuleId,
        rule: &Rule,
        derived: Option<&DerivedRule>,
        own: &mut Slots,
        lookups: &LookupColumns,
        bare: BareTemplates,
        report: &mut impl FnMut(Option<usize>, String),
    ) -> Self {
        let places =
            derived.map_or_else(|| (0..rule.targets.len()).collect(), |derived| derived.targets.clone());
        let mut bind = |slots: &mut Slots| {
            let bound = |index| {
                BoundTarget::new(id, rule, index, slots, bare)
                    .and_then(|target| match derived.and_then(|derived| derived.refreshes.get(&index)) {
                        Some(refresh) => target.refreshed(refresh, slots),
                        None => Ok(target),
                    })
                    .map_err(|message| report(Some(index), message))
                    .ok()
            };
            Box::from_iter(places.iter().copied().filter_map(bound)).into_vec()
        };
        let (targets, join) = match rule.lookup.as_ref().map(|query| (query, lookups.get(&id))) {
            None => (bind(own), Ok(None)),
            Some((_, None)) => (Vec::new(), Ok(None)),
            Some((_, Some(Err(why)))) => (Vec::new(), Err(why.clone())),
            Some((query, Some(Ok(found)))) => {
                // Where both have a column of one name, the result's is found first.
                let mut joined =
                    Slots { table: own.table, columns: &[found, own.columns].concat(), wanted: Vec::new() };
                (bind(&mut joined), Join::new(query, found.len(), &mut joined, own).map(Some))
            }
        };
        let broken = targets.len() < places.len() || join.is_err();
        let (targets, join) = match join {
            Ok(join) => (targets, join),
            Err(message) => {
                report(None, message);
                (Vec::new(), None)
            }
        };

        // Without a condition or an ignored column, a rule only deletes more.
        let when = rule.when.iter().map(|condition| BoundCondition::new(condition, own));
        let when = when.filter_map(|bound| bound.map_err(|message| report(None, message)).ok()).collect();
        // A shard may lack a column that others have.
        let ignored = rule
            .ignore_columns
            .iter()
            .filter(|name| derived.is_none() || own.columns.iter().any(|column| column.is_named(name)))
            .filter_map(|name| own.find(name).map_err(|message| report(None, message)).ok());
        // A change to a column of a key leaves the old key behind, so it always counts.
        let in_keys: Vec<_> = join.as_ref().map_or_else(
            || targets.iter().flat_map(BoundTarget::slots).collect(),
            |join| join.input_slots().collect(),
        );
        let ignored =
            ignored.filter(|column| !in_keys.iter().any(|&slot| own.wanted[slot] == *column)).collect();
        Self { when, ignored, targets, join, broken, ..Self::sweeping(id, rule) }
    }

    /// One that sweeps the whole rule on each change.
    pub fn sweeping(id: RuleId, rule: &Rule) -> Self {
        let (when, ignored, targets, join) = Default::default();
        Self {
            id,
            route: rule.route,
            on: rule.on.clone(),
            when,
            ignored,
            targets,
            join,
            broken: true,
            derived: None,
        }
    }

    #[inline]
    fn fires_on(&self, change: &Change) -> bool {
        let only_ignored = |touched: &[usize]| {
            !self.ignored.is_empty() && touched.iter().all(|column| self.ignored.contains(column))
        };
        let holds_for = |row: &Row| self.when.iter().all(|condition| condition.holds_for(row));
        self.on.contains(&change.kind)
            && !change.touched.is_some_and(only_ignored)
            && (holds_for(change.row) || change.updated.is_some_and(holds_for))
    }

    #[inline(always)]
    fn add(
        &self,
        table: &TableName,
        row: &Row,
        updated: Option<&Row>,
        unknown: UnknownValues,
        buffers: &mut Buffers,
        stale: &mut Stale,
    ) {
        if self.broken {
            stale.sweep(self.route).add_all(self.id, unknown.cause);
        }
        if let Some(join) = &self.join {
            let updated =
                updated.filter(|updated| join.input_slots().any(|slot| row.get(slot) != updated.get(slot)));
            for row in [row].into_iter().chain(updated) {
                self.look_up(join, table, row, unknown.cause, buffers, stale);
            }
            return;
        }
        for target in &self.targets {
            target.add(row, unknown, buffers, stale);
            if let Some(updated) = updated.filter(|updated| !target.same_for(row, updated)) {
                target.add(updated, unknown, buffers, stale);
            }
        }
    }

    /// Adds the keys that need no result of the lookup, and queues the lookup for the rest. If a parameter
    /// is unknown, the rest are swept instead.
    fn look_up(
        &self,
        join: &Join,
        table: &TableName,
        row: &Row,
        cause: Cause,
        buffers: &mut Buffers,
        stale: &mut Stale,
    ) {
        let joined = join.start(row);
        let encoded = join.encode(table, &joined);
        for target in self
            .targets
            .iter()
            .filter(|target| encoded.is_none() || !target.slots().any(|slot| join.is_output(slot)))
        {
            target.add(&joined, UnknownValues::because(cause), buffers, stale);
        }
        match (encoded, &self.derived) {
            (Some(row), Some(derived)) => derived.queue_lookup(self.id, self.route, row.as_bytes(), stale),
            (Some(row), None) => stale
                .entries_of(self.id, Route { op: Op::Lookup(self.id), ..self.route })
                .push(row.as_bytes()),
            (None, _) => {}
        }
    }
}
