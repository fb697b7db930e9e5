//! Multiplies a formula out into branches, which have no `OR` and no outer join left in them.
//!
//! A row can bear on a result only as a part of some branch, together with rows of that branch's other
//! occurrences. Subqueries and optional sides get branches of their own, which extend those around them.

use super::formula::{Fact, Formula};

/// The most branches for one `SELECT`, subquery or optional side. An `OR` that would give more is left out.
pub(super) const MAX_BRANCHES: usize = 64;
/// The most branches for a whole query.
const MAX_TOTAL: usize = 1000;

/// Rows that are joined, and all that is known of them.
#[derive(Clone, Debug, Default)]
pub(super) struct Branch<'a> {
    pub occurrences: Vec<usize>,
    /// Those that need a rule for this branch. The others get theirs from a branch that this one extends.
    pub needing_rules: Vec<usize>,
    /// Some may be about occurrences that the branch does not have. Those don't count.
    pub facts: Vec<&'a Fact>,
    /// Optional sides whose rows are not known to be real.
    optional: Vec<Part<'a>>,
    nested: Vec<&'a Formula>,
    /// `OR`s of which no branch has been chosen yet.
    undecided: Vec<(&'a [Formula], bool)>,
}

#[derive(Clone, Copy, Debug)]
struct Part<'a> {
    formula: &'a Formula,
    /// Whether its rows need rules from the branch that it is added to.
    is_own: bool,
}

/// The branches that have rows in need of a rule. `None` if there are too many.
pub(super) fn branches_of(formulas: &[Formula]) -> Option<Vec<Branch<'_>>> {
    let mut open = Vec::from_iter(formulas.iter().rev().map(|formula| (Branch::default(), formula)));
    let mut all = Vec::new();
    while let Some((mut branch, formula)) = open.pop() {
        branch.add(Part { formula, is_own: true });
        let known = all.len();
        branch.decide(MAX_BRANCHES, &mut all);
        open.extend(all[known..].iter().flat_map(Branch::extensions).rev());
        if all.len() + open.len() > MAX_TOTAL {
            return None;
        }
    }
    all.retain(|branch| !branch.needing_rules.is_empty());
    Some(all)
}

impl<'a> Branch<'a> {
    fn add(&mut self, Part { formula, is_own }: Part<'a>) {
        match formula {
            Formula::Row(occurrence) | Formula::Link(occurrence) => {
                self.occurrences.push(*occurrence);
                self.needing_rules.extend((is_own && formula.needs_rules()).then_some(*occurrence));
            }
            Formula::Fact(fact) => self.facts.push(fact),
            Formula::All(parts) => parts.iter().for_each(|formula| self.add(Part { formula, is_own })),
            Formula::Any(choices) => self.undecided.push((choices, is_own)),
            Formula::Optional(formula) => self.optional.push(Part { formula, is_own }),
            Formula::Nested(formula) => self.nested.extend(is_own.then_some(&**formula)),
        }
    }

    /// Adds to `decided` a copy of the branch for each way through its `OR`s, and at most `room` of them.
    fn decide(mut self, room: usize, decided: &mut Vec<Self>) {
        loop {
            self.join_real_sides();
            if self.undecided.is_empty() {
                return decided.push(self);
            }
            let (choices, is_own) = self.undecided.remove(0);
            if choices.len() <= room {
                for formula in choices {
                    let mut branch = self.clone();
                    branch.add(Part { formula, is_own });
                    branch.decide(room / choices.len(), decided);
                }
                return;
            }
            self.nested.extend(choices.iter().filter(|_| is_own));
        }
    }

    /// An outer join is an inner one where a fact shows that a column of its optional side is not NULL.
    fn join_real_sides(&mut self) {
        let is_real = |facts: &[&Fact], side: &Part| {
            let mut columns = facts.iter().flat_map(|fact| fact.non_null_columns());
            columns.any(|column| side.formula.has_occurrence(column.occurrence))
        };
        while let Some(place) = self.optional.iter().position(|side| is_real(&self.facts, side)) {
            let side = self.optional.remove(place);
            self.add(side);
        }
    }

    /// Its subqueries and optional sides, each with the branch that it is to be added to.
    fn extensions(&self) -> Vec<(Self, &'a Formula)> {
        let own_sides = self.optional.iter().filter(|side| side.is_own).map(|side| side.formula);
        let extension = |formula: &'a Formula| {
            let others = self.optional.iter().filter(|side| !std::ptr::eq(side.formula, formula));
            let around = Self {
                occurrences: self.occurrences.clone(),
                facts: self.facts.clone(),
                optional: others.map(|side| Part { is_own: false, ..*side }).collect(),
                ..Self::default()
            };
            (around, formula)
        };
        own_sides
            .chain(self.nested.iter().copied())
            .filter(|formula| formula.needs_rules())
            .map(extension)
            .collect()
    }
}
