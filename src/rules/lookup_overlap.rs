//! Finds the templates that the lookups of several rules share.
//!
//! Take `links:{word}:{item}`, where a rule for the links looks up the word and a rule for the words looks
//! up the items. If both rows change before either lookup runs, each lookup misses the other's old value.

use std::collections::BTreeMap;

use super::template::TemplatePart;
use super::{Rules, Target};
use crate::change::{RuleId, TemplateId};

/// For each template with several values in a rule with a lookup, those of other such rules that can give
/// the same keys.
#[derive(Debug, Default)]
pub struct LookupOverlaps(BTreeMap<TemplateId, Vec<TemplateId>>);

impl LookupOverlaps {
    pub fn new(rules: &Rules) -> Self {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for (id, rule) in rules.iter().filter(|(_, rule)| rule.lookup.is_some()) {
            for (place, target) in rule.targets.iter().enumerate() {
                if target.templates().iter().flat_map(|(_, template)| template.columns()).count() > 1 {
                    let start = (rule.route.db, target.kind, literal_text(target).first().copied());
                    alike.entry(start).or_default().push((TemplateId { rule: id, target: place }, target));
                }
            }
        }
        let mut overlaps = BTreeMap::<_, Vec<_>>::new();
        for templates in alike.values() {
            for (id, target) in templates {
                for (other, _) in templates
                    .iter()
                    .filter(|(other, theirs)| other.rule != id.rule && may_overlap(target, theirs))
                {
                    overlaps.entry(*id).or_default().push(*other);
                }
            }
        }
        Self(overlaps)
    }

    /// The rule's templates that overlap with others, each with those.
    pub fn of_rule(&self, rule: RuleId) -> impl Iterator<Item = (&TemplateId, &Vec<TemplateId>)> {
        self.0.range(TemplateId { rule, target: 0 }..TemplateId { rule: rule + 1, target: 0 })
    }
}

/// Whether both have the same text between their values, as far as the first `*` of either.
fn may_overlap(a: &Target, b: &Target) -> bool {
    let star = |target: &Target| target.key.parts.iter().position(|part| *part == TemplatePart::Star);
    let (ours, theirs) = (literal_text(a), literal_text(b));
    let Some(star) = star(a).into_iter().chain(star(b)).min() else { return ours == theirs };
    let agree = |pair: (&Option<&str>, &Option<&str>)| match pair {
        (Some(ours), Some(theirs)) => ours.starts_with(theirs) || theirs.starts_with(ours),
        (ours, theirs) => ours == theirs,
    };
    ours.iter().zip(&theirs).take(star).all(agree)
}

/// Each table has its own names for the values, so only the text between them is compared.
pub(super) fn literal_text(target: &Target) -> Vec<Option<&str>> {
    let parts = target.templates().into_iter().flat_map(|(_, template)| &template.parts);
    parts.map(|part| if let TemplatePart::Text(text) = part { Some(text.as_str()) } else { None }).collect()
}
