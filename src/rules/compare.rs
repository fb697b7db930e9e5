//! Compares the templates of two configs, to tell what a change of the rules leaves undone.

use super::template::{Source, TemplatePart};
use super::{Condition, Queries, Rule, Target, Template};
use crate::sql::Query;

/// One entry of a rule's `keys`, with the rule's settings.
#[derive(Clone, Copy)]
pub struct RuleTemplate<'a> {
    pub rule: &'a Rule,
    pub target: &'a Target,
}

impl<'a> RuleTemplate<'a> {
    pub fn of(rule: &'a Rule, target: usize) -> Self {
        Self { rule, target: &rule.targets[target] }
    }

    /// Equal for templates that turn the same rows into the same keys, however they are written.
    pub fn fingerprint(self) -> String {
        let Rule { table, route, encoding, lookup, query, .. } = self.rule;
        let templates = self.target.templates().into_iter();
        let templates = Vec::from_iter(templates.map(|(setting, template)| (setting, normalized(template))));
        let lookup = lookup.as_ref().map(Query::normalized);
        let query = query.as_ref().map(Queries::normalized);
        let options = Vec::from_iter(self.target.kind.given_options());
        format!("{:?}", (table.as_name(), route.db, encoding, lookup, query, templates, options))
    }

    /// Whether its rule fires on every change that the other's does.
    pub fn fires_whenever(self, other: Self) -> bool {
        let is_same_column = |a: &str, b: &str| a.to_lowercase() == b.to_lowercase();
        let is_implied = |ours: &Condition| other.rule.when.iter().any(|theirs| ours.follows_from(theirs));
        let is_ignored_too =
            |ours: &String| other.rule.ignore_columns.iter().any(|theirs| is_same_column(ours, theirs));
        other.rule.on.iter().all(|kind| self.rule.on.contains(kind))
            && self.rule.when.iter().all(is_implied)
            && (!self.rule.exact_spelling || other.rule.exact_spelling)
            && self.rule.ignore_columns.iter().all(is_ignored_too)
    }

    /// Whether both have the same `value` query, or neither has one.
    pub fn has_same_value(self, other: Self) -> bool {
        let query = |template: Self| template.target.value.as_ref().map(|value| value.query.normalized());
        query(self) == query(other)
    }
}

/// Column names ignore case.
fn normalized(template: &Template) -> Vec<TemplatePart> {
    let part = |part: &TemplatePart| match part {
        TemplatePart::Field(Source::Column(name), transforms) => {
            TemplatePart::Field(Source::Column(name.to_lowercase()), transforms.clone())
        }
        other => other.clone(),
    };
    template.parts.iter().map(part).collect()
}
