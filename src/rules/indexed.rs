//! Has a table's targets use the key index for the keys that a row can't name.

use std::rc::Rc;

use super::bound::BoundRule;
use super::key_layout::keeps_letters;
use super::target::BoundTarget;
use super::{Collation, KeyLayout, LookupOverlaps, Rules, TableRules};
use crate::change::{Column, ColumnKind, TargetKind};

/// A column of text that a key spells out, and that its collation also finds in other spellings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SpelledColumn {
    /// By its place in the table.
    OfTable(usize),
    /// With its collation if the lookup is derived. MySQL does not say which one a column of a result has.
    OfLookup(Option<String>),
}

impl TableRules {
    /// The columns whose collations [`Self::use_key_index`] asks for.
    pub fn spelled_columns(&self, rules: &Rules) -> Vec<SpelledColumn> {
        let mut columns = Vec::new();
        for rule in self.rules.iter().filter(|rule| !rule.has_exact_spelling(rules)) {
            let fields = whole_keys(rule).flat_map(|target| target.key.fields());
            let slots = fields.filter(|(.., transforms)| keeps_letters(transforms)).map(|(_, slot, _)| slot);
            columns.extend(slots.filter_map(|slot| self.spelled_column(rule, slot)));
        }
        columns
    }

    /// From now on, changes give groups for the index to find, where they would have given sweeps, and
    /// their keys' other spellings are deleted too.
    pub fn use_key_index(
        &mut self,
        rules: &Rules,
        overlaps: &LookupOverlaps,
        collation_of: impl Fn(SpelledColumn) -> Option<Rc<Collation>>,
    ) {
        let mut bound_rules = std::mem::take(&mut self.rules);
        for rule in &mut bound_rules {
            let is_exact = rule.has_exact_spelling(rules);
            let collation_at = |slot| collation_of(self.spelled_column(rule, slot).filter(|_| !is_exact)?);
            let layouts_of = |target: &BoundTarget| {
                // Other spellings are deleted as plain keys.
                let collation_at = |slot| collation_at(slot).filter(|_| target.kind == TargetKind::KEY);
                let mut hole_sets = vec![Vec::new()];
                let is_shared = overlaps.of_rule(rule.id).any(|(id, _)| id.target == target.index);
                if let Some(join) = rule.join.as_ref().filter(|join| is_shared && join.mixes(target.slots()))
                {
                    hole_sets.push(target.slots().filter(|&slot| join.is_output(slot)).collect());
                }
                let layout =
                    |holes: &Vec<_>| KeyLayout::new(&target.key, rule.route.db, holes, &collation_at);
                (target.index, hole_sets.iter().filter_map(layout).map(Rc::new).collect())
            };
            for (index, layouts) in Vec::from_iter(whole_keys(rule).map(layouts_of)) {
                if let Some(target) = rule.targets.iter_mut().find(|target| target.index == index) {
                    target.use_layouts(layouts);
                }
            }
        }
        self.rules = bound_rules;
    }

    /// The layouts by which the index has to group this table's keys.
    pub fn key_layouts(&self) -> impl Iterator<Item = &Rc<KeyLayout>> {
        self.rules.iter().flat_map(|rule| &rule.targets).flat_map(|target| &target.layouts)
    }

    fn spelled_column(&self, rule: &BoundRule, slot: usize) -> Option<SpelledColumn> {
        let is_words = |column: &Column| matches!(column.kind, ColumnKind::Free | ColumnKind::Labels(_));
        // A query also finds `a ` by `a` where its collation tells cases apart, as `utf8mb4_bin` does.
        let has_query = rule.derived.is_some() || rule.targets.iter().any(|target| target.value.is_some());
        let pads = |column: &Column| has_query && column.collation.as_deref().is_some_and(Collation::pads);
        let has_spellings = |column: &Column| column.loose_collation || pads(column);
        let own_slot = match &rule.join {
            Some(join) if let Some(column) = join.output_column(slot) => {
                return has_spellings(column).then(|| SpelledColumn::OfLookup(column.collation.clone()));
            }
            Some(join) => join.own_slot(slot)?,
            None => slot,
        };
        let (place, column) = (self.wanted[own_slot], &self.columns[self.wanted[own_slot]]);
        (has_spellings(column) && is_words(column)).then_some(SpelledColumn::OfTable(place))
    }
}

/// The kinds of target that can be a pattern. The others work inside their keys, and go on being swept.
fn whole_keys(rule: &BoundRule) -> impl Iterator<Item = &BoundTarget> {
    rule.targets.iter().filter(|target| target.kind.pattern_setting.is_some())
}
