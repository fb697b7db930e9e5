//! A derived rule as a user would have written it.

use std::fmt;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::formula::Given;
use super::rule::DerivedRule;
use crate::rules::template::{Source, TemplatePart};
use crate::rules::{Target, Template};

/// In a template's text, a literal brace, or a placeholder with its filters.
static BRACES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{|\}\}|\{[^{}|]*([^{}]*)\}").expect("it is valid"));

impl DerivedRule {
    /// Each of its targets with the settings that the config would give it. A hole is a `*`.
    pub fn written_targets(&self) -> impl Iterator<Item = Vec<(&'static str, String)>> {
        self.targets.iter().map(|&place| {
            let target: &Target = &self.rule.targets[place];
            let mut settings = Vec::from_iter(
                target.templates().into_iter().map(|(setting, template)| (setting, written(template))),
            );
            settings[0].0 = target.kind.setting(target.key.is_pattern() || target.key.has_hole());
            settings.extend(target.kind.given_options().map(|(setting, value)| (setting, value.to_owned())));
            settings
        })
    }

    /// Whether the target's key gets a new value, rather than being deleted.
    pub fn is_refreshed(&self, target: usize) -> bool {
        self.refreshes.contains_key(&target)
    }
}

/// The template's text, with what each placeholder has come to stand for.
fn written(template: &Template) -> String {
    let mut sources = template.parts.iter().filter_map(|part| match part {
        TemplatePart::Field(source, _) => Some(source),
        _ => None,
    });
    let placeholder =
        |found: &Captures| match found.get(1).and_then(|filters| Some((sources.next()?, filters.as_str()))) {
            Some((Source::Column(name), filters)) => format!("{{{name}{filters}}}"),
            Some((Source::Hole(_), _)) => "*".to_owned(),
            Some((Source::Name(_), _)) | None => found[0].to_owned(),
        };
    BRACES.replace_all(template.text(), placeholder).into_owned()
}

impl fmt::Display for Given {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null => write!(f, "NULL"),
            Self::Constant(constant) => write!(f, "{:?}", constant.text()),
            Self::List => write!(f, "a list of values"),
        }
    }
}
