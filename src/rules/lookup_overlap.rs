//! Finds the templates that the lookups of several rules share.
//!
//! Take `links:{word}:{item}`, where a rule for the links looks up the word and a rule for the words looks
//! up the items. If both rows change before either lookup runs, each lookup misses the other's old value.

use std::collections::BTreeMap;

use super::template::TemplatePart;
use super::{Rules, Target};
use crate::change::{RuleId, TemplateId};

/// Numbers a set of templates that can give the same keys.
pub type SharedKeys = usize;

/// The templates with several values that more than one rule with a lookup has.
#[derive(Debug, Default)]
pub struct LookupOverlaps(BTreeMap<TemplateId, SharedKeys>);

impl LookupOverlaps {
    pub fn new(rules: &Rules) -> Self {
        let mut alike = BTreeMap::<_, Vec<TemplateId>>::new();
        for (id, rule) in rules.iter().filter(|(_, rule)| rule.lookup.is_some()) {
            for (place, target) in rule.targets.iter().enumerate() {
                if target.templates().iter().flat_map(|(_, template)| template.columns()).count() > 1 {
                    let shape = (rule.route.db, target.kind, literal_text(target));
                    alike.entry(shape).or_default().push(TemplateId { rule: id, target: place });
                }
            }
        }
        let shared =
            alike.into_values().filter(|templates| templates.iter().any(|id| id.rule != templates[0].rule));
        Self(
            shared
                .enumerate()
                .flat_map(|(number, ids)| ids.into_iter().map(move |id| (id, number)))
                .collect(),
        )
    }

    /// The rule's shared templates, by their places in its `keys`.
    pub fn of_rule(&self, rule: RuleId) -> impl Iterator<Item = (usize, SharedKeys)> {
        let templates = TemplateId { rule, target: 0 }..TemplateId { rule: rule + 1, target: 0 };
        self.0.range(templates).map(|(id, shared)| (id.target, *shared))
    }
}

/// Each table has its own names for the values, so only the text between them is compared.
pub(super) fn literal_text(target: &Target) -> Vec<Option<&str>> {
    let parts = target.templates().into_iter().flat_map(|(_, template)| &template.parts);
    parts.map(|part| if let TemplatePart::Text(text) = part { Some(text.as_str()) } else { None }).collect()
}
