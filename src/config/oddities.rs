//! Templates and sources that are valid, and probably not what was meant.

use super::{PipelineConfig, Problems};

use crate::rules::{Owner, Target};
use crate::targets;

impl PipelineConfig {
    /// A warning for each such thing.
    pub fn oddities(&self) -> Problems {
        let mut warnings = Problems::default();
        self.pair.warn_if_source_repeats(&mut warnings);
        for (id, rule) in self.rules.iter() {
            for (target, place) in rule.targets.iter().zip(&self.places[&Owner::Rule(id)].targets) {
                oddities(target).into_iter().for_each(|oddity| warnings.add(place, oddity));
            }
        }
        warnings.remove_repeats();
        warnings
    }
}

fn oddities(target: &Target) -> Vec<String> {
    // Any other part, such as a stream's item, is a message, in which a star may well be meant.
    let has_sought_part = target.kind.part.is_some_and(|part| part.narrows_sweeps);
    let part = target.kind.part_setting().zip(target.part.as_ref()).filter(|_| has_sought_part);
    let mut found = Vec::from_iter(targets::oddity(target));
    for (setting, template) in [(target.kind.name, &target.key)].into_iter().chain(part) {
        let star = template.has_literal_star().then(|| match target.kind.pattern_setting {
            Some(pattern) => {
                format!("its `*` is a literal star; for many keys, write {{ {pattern} = \"...\" }}")
            }
            None => format!(
                "in a `{setting}`, a `*` is a literal star; put a column in its place, \
                 or delete whole keys with {{ pattern = \"...\" }}"
            ),
        });
        let why = star.or_else(|| template.oddity().map(str::to_owned));
        found.extend(why.map(|why| format!("{template} looks odd: {why}")));
    }
    found
}
