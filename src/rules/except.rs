//! `except = ["user:session:*"]`: keys that no sweep, pattern, tag or report takes.

use regex::bytes::{Regex, RegexBuilder};

use super::shape::escape;
use super::template::{Source, TemplatePart};
use super::{Rules, TablePattern, Template, java};

/// Stands for a hole in a template. No UTF-8 has this byte, so only a glob's `*` can match many of it.
const HOLE: u8 = 0xFF;

/// A set of globs over keys, in which `*` is any text and `?` is any one character.
#[derive(Clone, Debug, Default)]
pub struct Except {
    regex: Option<Regex>,
    /// The length of the longest glob.
    longest: usize,
}

impl Except {
    pub fn new<S: AsRef<str>>(globs: &[S]) -> Result<Self, String> {
        if globs.is_empty() {
            return Ok(Self::default());
        }
        let alternatives = Vec::from_iter(globs.iter().map(|glob| regex_of(glob.as_ref()))).join("|");
        let regex = RegexBuilder::new(&format!("(?s-u)^(?:{alternatives})$")).build().map_err(|_| {
            "`except` is too long; name many keys at once with `*`, as in \"user:session:*\"".to_owned()
        })?;
        let longest = globs.iter().map(|glob| glob.as_ref().len()).max().unwrap_or(0);
        Ok(Self { regex: Some(regex), longest })
    }

    /// A serialized Java string matches by its text.
    pub fn matches(&self, key: &[u8]) -> bool {
        self.regex.as_ref().is_some_and(|regex| regex.is_match(java::without_header(key)))
    }

    /// Whether the glob may match a key of the template, to judge by how both begin.
    pub fn may_name(glob: &str, template: &Template) -> bool {
        let glob_start = glob.split(['*', '?']).next().unwrap_or_default();
        match template.parts.first() {
            Some(TemplatePart::Text(start)) => {
                start.starts_with(glob_start) || glob_start.starts_with(&**start)
            }
            _ => true,
        }
    }

    /// Whether it matches the template's keys whatever their values are.
    fn covers(&self, template: &Template, table: &TablePattern) -> bool {
        let (name, mut key) = (table.as_name(), Vec::new());
        for part in &template.parts {
            match part {
                TemplatePart::Text(text) => key.extend(text.bytes()),
                TemplatePart::Field(Source::Name(part), transforms)
                    if transforms.is_empty() && !table.has_wildcard() =>
                {
                    key.extend(table.text_of(*part, &name).unwrap_or_default().bytes())
                }
                TemplatePart::Star | TemplatePart::Field(..) => {
                    key.resize(key.len() + self.longest + 1, HOLE)
                }
            }
        }
        self.matches(&key)
    }
}

impl Rules {
    /// The first template of which `except` would leave no key to sweep.
    pub fn template_covered_by(&self, except: &Except) -> Option<&Template> {
        self.rules.iter().find_map(|rule| {
            rule.targets
                .iter()
                .map(|target| &target.key)
                .find(|template| except.covers(template, &rule.table))
        })
    }
}

fn regex_of(glob: &str) -> String {
    let piece = |c: char| match c {
        '*' => ".*".to_owned(),
        '?' => super::limit::CHARACTER.to_owned(),
        c => {
            let plain = c.to_string().into_bytes();
            match java::modified_utf8(&plain) {
                in_java if in_java == plain => escape(&plain),
                in_java => format!("(?:{}|{})", escape(&plain), escape(&in_java)),
            }
        }
    };
    glob.chars().map(piece).collect()
}
