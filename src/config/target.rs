//! An entry of a rule's `keys`. The settings of each kind are declared in `src/targets/`.

use super::Problems;
use super::document::{Content, Node, Section};
use super::value::{choose, parse_duration};
use crate::change::{OptionDescription, Options, TargetKind};
use crate::rules::{Target, Template, ValueQuery};
use crate::targets;

const MAX_OPTION_BYTES: usize = 1024;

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
        let options = self.kind.description().options.iter().map(|option| option.setting);
        [self.setting].into_iter().chain(self.kind.part_setting()).chain(options)
    }

    /// The form that the entry is written in. A part alone, such as `field`, tells it too, so that the
    /// error can name the setting that is missing.
    fn of(section: Section) -> Option<Self> {
        let has = |setting: &str| section.get(setting).is_some();
        let mut named = Self::all().filter(|form| has(form.setting));
        match (named.next(), named.next()) {
            (None, _) => Self::all().find(|form| form.kind.part_setting().is_some_and(has)),
            (form, None) => form,
            _ => None,
        }
    }

    fn parse_template(self, text: &str) -> Result<Template, String> {
        let is_pattern = self.kind.pattern_setting == Some(self.setting);
        let template = if is_pattern { Template::pattern(text)? } else { Template::key(text)? };
        if !self.kind.names_key && !template.is_fixed_text() {
            return Err(format!(
                "a sweep could not find every name that {template} stands for; \
                 write a name with no braces, and put the columns in `{}`",
                self.kind.part_setting().unwrap_or(self.setting)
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
    for &setting in settings.iter().filter(|setting| !["value", "ttl"].contains(setting)) {
        if let Some(node) = section.get(setting).filter(|_| form.settings().all(|own| own != setting)) {
            problems.add(&node.place, format!("a `{}` has no `{setting}`; remove it", form.setting));
        }
    }
    let mut template = |setting: &str, parse: &dyn Fn(&str) -> Result<Template, String>| {
        section.require(setting, &format!("{setting} = \"...\""), problems)?.value(problems, parse)
    };
    let key = template(form.setting, &|text| form.parse_template(text));
    let part = form.kind.part.map(|part| {
        template(part.setting, if part.is_pattern { &Template::pattern } else { &Template::key })
    });
    let options = problems.if_none_from(|problems| Some(read_options(section, form.kind, problems)));
    let value = read_value(section, form, problems);
    let part = match part {
        Some(parsed) => Some(parsed?),
        None => None,
    };
    if value.is_some() && key.as_ref().is_some_and(Template::has_hole) {
        problems.add(
            &node.place,
            "a key with `{@number}` or `{@digest}` can't have a `value`; remove one of them",
        );
    }
    let target = Target { kind: targets::with_options(form.kind, options?), key: key?, part, value };
    problems.accept(&node.place, targets::validate(&target).map(|()| target))
}

fn read_options(section: Section, kind: TargetKind, problems: &mut Problems) -> Options {
    let read = |option: &OptionDescription| {
        let node = match option.required {
            Some(example) => section.require(option.setting, example, problems),
            None => section.get(option.setting),
        };
        Some((option.setting, node?.value(problems, |text| parse_option(option, text))?))
    };
    kind.options.iter().filter_map(read).collect()
}

fn parse_option(option: &OptionDescription, text: &str) -> Result<String, String> {
    if !option.choices.is_empty() {
        let choices = Vec::from_iter(option.choices.iter().map(|&choice| (choice, choice)));
        return choose(text, &choices).map(str::to_owned);
    }
    match text.len() {
        1..=MAX_OPTION_BYTES => Ok(text.to_owned()),
        _ => Err(format!("`{}` must be text of 1 to {MAX_OPTION_BYTES} bytes; mend it", option.setting)),
    }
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
