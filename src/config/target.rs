//! An entry of a rule's `keys`. The settings of each kind are declared in `src/targets/`.

use super::Problems;
use super::document::{Content, Node, Section};
use super::value::parse_duration;
use crate::change::TargetKind;
use crate::rules::{Target, Template, ValueQuery};
use crate::targets;

/// One way to write a target: a kind, and the setting that holds its first template.
#[derive(Clone, Copy)]
struct Form {
    kind: TargetKind,
    setting: &'static str,
}

impl Form {
    fn all() -> impl Iterator<Item = Self> {
        targets::kinds().flat_map(|kind| {
            [kind.name].into_iter().chain(kind.pattern_setting).map(move |setting| Self { kind, setting })
        })
    }

    fn settings(self) -> impl Iterator<Item = &'static str> {
        [self.setting].into_iter().chain(self.kind.part_setting())
    }

    /// The form that the entry is written in. A part alone, such as `field`, tells it too, so that the
    /// error can name the setting that is missing.
    fn of(section: Section) -> Option<Self> {
        let has = |setting: &str| section.get(setting).is_some();
        let form = Self::all()
            .find(|form| has(form.setting))
            .or_else(|| Self::all().find(|form| form.settings().any(has)))?;
        let mut given = Self::all().flat_map(Self::settings).filter(|setting| has(setting));
        given.all(|setting| form.settings().any(|own| own == setting)).then_some(form)
    }

    fn parse_template(self, text: &str) -> Result<Template, String> {
        let is_pattern = self.kind.pattern_setting == Some(self.setting);
        let template = if is_pattern { Template::pattern(text)? } else { Template::key(text)? };
        if !self.kind.names_key && !template.is_fixed_text() {
            return Err(format!(
                "a sweep could not find every `{}` that {template} stands for; write a name with no braces",
                self.setting
            ));
        }
        Ok(template)
    }
}

pub(super) fn read(node: &Node, problems: &mut Problems) -> Option<Target> {
    if matches!(node.content, Content::Text(_)) {
        return node.value(problems, Template::key).map(Target::key);
    }
    let mut settings = Vec::new();
    for setting in Form::all().flat_map(Form::settings).chain(["value", "ttl"]) {
        // Kinds may share the name of their part.
        if !settings.contains(&setting) {
            settings.push(setting);
        }
    }
    let section = node.section(&settings, problems);
    let Some(form) = Form::of(section) else {
        let mut names = Vec::from_iter(Form::all().map(|form| format!("`{}`", form.setting)));
        let last = names.pop().unwrap_or_default();
        problems.add(
            &node.place,
            format!(
                "an entry of `keys` is a template, or a table with one of {} and {last}",
                names.join(", ")
            ),
        );
        return None;
    };
    let mut template = |setting: &str, parse: &dyn Fn(&str) -> Result<Template, String>| {
        section.require(setting, &format!("{setting} = \"...\""), problems)?.value(problems, parse)
    };
    let key = template(form.setting, &|text| form.parse_template(text));
    let part = form.kind.part_setting().map(|setting| template(setting, &Template::key));
    let value = read_value(section, form, problems);
    let part = match part {
        Some(parsed) => Some(parsed?),
        None => None,
    };
    Some(Target { kind: form.kind, key: key?, part, value })
}

fn read_value(section: Section, form: Form, problems: &mut Problems) -> Option<ValueQuery> {
    let ttl = section.value("ttl", problems, |text| match parse_duration(text)? {
        ttl if ttl.as_millis() == 0 => {
            Err("a `ttl` of 0 would keep nothing; leave it out for no expiry".into())
        }
        ttl => Ok(ttl),
    });
    match (section.get("value"), section.get("ttl")) {
        (Some(node), _) if form.setting == TargetKind::KEY.name => {
            return Some(ValueQuery { query: node.value(problems, str::parse)?, ttl });
        }
        (Some(node), _) => {
            problems.add(&node.place, format!("a `{}` can't have a `value`; only a `key` can", form.setting))
        }
        (None, Some(node)) => problems
            .add(&node.place, "a `ttl` is for what a `value` query stores; add one, or remove the `ttl`"),
        (None, None) => {}
    }
    None
}
