//! Runs the daemon's evaluator, [`TableRules::apply`], on one row that is not from the log. `explain`,
//! a rule's examples and `init` all go through here, so that they show what the daemon would do.

use super::render::{Renderer, Slots};
use super::{Buffers, Encoding, Rule, TablePattern, TableRules, Target, Template};
use crate::change::{Change, ChangeKind, Column, Job, Op, Outline, Reach, Row, Stale, TableName, TemplateId};

/// A target's templates, filled from a row. Where a value is unknown, they have a hole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FilledTarget {
    pub key: Outline,
    /// `None` if the kind has no part, or if the daemon would sweep without regard to it.
    pub part: Option<Outline>,
}

/// A table's rules, narrowed to one target, so that whatever they give is known to be that target's.
///
/// Its methods take whole rows, which have a slot for each of the table's columns, in their order.
pub struct DryRun {
    rules: TableRules,
    target: TemplateId,
    /// A kind of change that the rule is for.
    change_kind: ChangeKind,
}

impl DryRun {
    /// `None` if the target is not one of this table's, or does not fit it.
    pub fn new(rules: &TableRules, target: TemplateId) -> Option<Self> {
        let (rules, change_kind) = rules.narrowed_to(target)?;
        Some(Self { rules, target, change_kind })
    }

    /// One for each of the rule's targets, or why the rule does not fit these columns.
    pub(super) fn of_rule(rule: &Rule, table: &TableName, columns: &[Column]) -> Result<Vec<Self>, String> {
        let rules = TableRules::for_dry_run(rule, table, columns)?;
        let targets = (0..rule.targets.len()).map(|target| TemplateId { rule: 0, target });
        Ok(targets.filter_map(|target| Self::new(&rules, target)).collect())
    }

    /// As if the template were the only key of a rule with no other settings.
    pub fn of_template(template: &Template, table: &TableName, columns: &[Column]) -> Result<Self, String> {
        let rule = Rule::plain(TablePattern::of(table), vec![Target::key(template.clone())]);
        Ok(Self::of_rule(&rule, table, columns)?.remove(0))
    }

    /// Whether the rule's `when` is true of the row.
    pub fn fires_on(&self, row: &Row) -> bool {
        self.rules.any_fires_on(&self.change_of(&self.wanted_values(row)))
    }

    /// What a change to the row invalidates. `None` if nothing, as when a value is NULL, or if the target
    /// needs the result of a lookup.
    pub fn fill(&self, row: &Row) -> Option<FilledTarget> {
        self.apply(row).jobs.iter().find_map(first_filled)
    }

    /// The same, if the rule's lookup finds the row `found`.
    pub fn fill_after_lookup(&self, row: &Row, found: &Row) -> Option<FilledTarget> {
        let mut stale = self.apply(row);
        let lookup = stale.jobs.iter().find(|job| matches!(job.route.op, Op::Lookup(_)));
        let joined =
            lookup.and_then(|job| self.rules.join(self.target.rule)?.decode(job.keys.iter().next()?));
        if let Some(joined) = joined {
            self.rules.add_found(self.target.rule, &joined, found, &mut Buffers::default(), &mut stale);
        }
        stale.jobs.iter().find_map(first_filled)
    }

    fn apply(&self, row: &Row) -> Stale {
        let mut stale = Stale::default();
        self.rules.apply(&self.change_of(&self.wanted_values(row)), &mut Buffers::default(), &mut stale);
        stale
    }

    fn change_of<'a>(&self, row: &'a Row) -> Change<'a> {
        Change { kind: self.change_kind, row, updated: None, touched: None }
    }

    /// The row as the log's reader would hand it over: only the columns that the rules ask for.
    fn wanted_values(&self, whole: &Row) -> Row {
        let mut row = Row::default();
        row.reset(self.rules.wanted.len());
        for (slot, &column) in self.rules.wanted.iter().enumerate() {
            row.set(slot, whole.get(column));
        }
        row
    }
}

/// The job's first pattern or entry. One target and one row give no more than one.
fn first_filled(job: &Job) -> Option<FilledTarget> {
    if let Some(Reach::Matching(patterns)) = job.sweep.rules.values().next() {
        let pattern = patterns.first()?;
        return Some(FilledTarget { key: pattern.key.clone(), part: pattern.removal.part.clone() });
    }
    let (key, part) = job.route.op.key_and_part(job.keys.iter().next()?)?;
    Some(FilledTarget { key: Outline::exact(key), part: part.map(Outline::exact) })
}

impl Template {
    /// Whether a rule for this table would be refused, because a sweep for the template would match any key.
    pub fn sweeps_any_key(&self, table: &TableName, columns: &[Column]) -> bool {
        let mut slots = Slots { table, columns, wanted: Vec::new() };
        Renderer::new(self, Encoding::Utf8, &mut slots, &[None, None]).is_ok_and(|key| key.sweeps_any_key())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::change::{ColumnKind, Value};
    use crate::rules::sketch;

    fn fill(template: &str, name: Value) -> Option<Vec<u8>> {
        let columns = [Column::new("id", ColumnKind::Integer), Column::new("name", ColumnKind::Free)];
        let mut row = Row::default();
        row.reset(columns.len());
        row.set(0, Value::Known(b"7"));
        row.set(1, name);
        let template = Template::pattern(template).unwrap();
        let dry_run = DryRun::of_template(&template, &TableName::new("shop", "items"), &columns).unwrap();
        dry_run.fill(&row).map(|filled| sketch(&filled.key))
    }

    #[test]
    fn a_whole_row_gives_a_key_a_pattern_or_nothing() {
        assert_eq!(fill("{@table}:{name}:{id}", Value::Known(b"a")).unwrap(), b"items:a:7");
        assert_eq!(fill("n:{id}:{name}", Value::Unknown).unwrap(), b"n:7:*");
        assert_eq!(fill("n:{name}:*", Value::Known(b"a")).unwrap(), b"n:a:*");
        assert_eq!(fill("n:{name}", Value::Null), None);
    }

    /// An example's columns all count as text, though the real one may be a number.
    #[test]
    fn a_template_with_no_prefix_can_be_tried() {
        assert_eq!(fill("{name}", Value::Known(b"42")).unwrap(), b"42");
    }
}
