//! Kinds of target, as the layers that do no I/O know them. Each kind is defined in `src/targets/`.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

/// The facts about a kind of target that the config, the rules, the engine and the commands need.
pub struct KindDescription {
    /// The setting that holds the target's first template, as in `{ hash = "..." }`. Commands show it,
    /// and the mark records shapes under it, so it must never change.
    pub name: &'static str,
    /// Identifies the kind in Kafka records, so it must never change or be reused.
    pub code: u8,
    /// A setting that can stand in for `name`, and whose template may have a `*`.
    pub pattern_setting: Option<&'static str>,
    /// The target's second template, if it has one.
    pub part: Option<PartDescription>,
    /// Its settings that are fixed text, not templates.
    pub options: &'static [OptionDescription],
    /// Whether the rule's `encoding` applies to the first template. If not, it is always UTF-8.
    pub follows_encoding: bool,
    /// Whether the first template names a Redis key, rather than something like a channel. Sweeps can
    /// search only for keys, so any other name must be fixed text.
    pub names_key: bool,
    /// Whether the key lists other keys to delete. That takes many round trips, so the engine gives it a
    /// queue of its own, and the list must not be evicted or swept before the keys in it.
    pub lists_keys: bool,
    /// Whether it tells readers of a change and removes nothing, so that there is nothing to count.
    pub only_announces: bool,
    /// Whether it keeps an item for each row. Redis can't say which items are lacking, so a sweep reads the
    /// table and sends every row's entry.
    pub sweeps_by_reading_rows: bool,
}

/// Describes the second template of a target, such as a hash's field.
#[derive(Clone, Copy)]
pub struct PartDescription {
    /// The setting that holds the template.
    pub setting: &'static str,
    /// Whether the rule's `encoding` applies to it. If not, it is always UTF-8.
    pub follows_encoding: bool,
    /// Whether a `*` in it stands for any text.
    pub is_pattern: bool,
    /// Whether a sweep is told what the part can look like.
    pub narrows_sweeps: bool,
}

/// Describes a setting of a target that is the same for every row, such as a channel.
pub struct OptionDescription {
    pub setting: &'static str,
    /// The values that it may have. If there are none, it takes any text.
    pub choices: &'static [&'static str],
    /// If the option must be given: what to write, for the error that it is missing.
    pub required: Option<&'static str>,
}

/// The options that a target was given, by setting.
pub type Options = BTreeMap<&'static str, String>;

/// A handle for a kind of target, with the target's options. It goes wherever the target's entries and
/// sweeps go, so entries with other options never share a batch.
#[derive(Clone, Copy)]
pub struct TargetKind {
    description: &'static KindDescription,
    options: Option<&'static Options>,
}

impl TargetKind {
    /// Whole keys. The only kind described here, since the engine and the rules treat it specially.
    pub const KEY: Self = Self::new(&KindDescription {
        name: "key",
        code: 0,
        pattern_setting: Some("pattern"),
        part: None,
        options: &[],
        follows_encoding: true,
        names_key: true,
        lists_keys: false,
        only_announces: false,
        sweeps_by_reading_rows: false,
    });

    /// A kind that lists keys, for the tests of layers that can't import the real ones.
    #[cfg(test)]
    pub const LIST: Self = Self::new(
        &const { KindDescription { name: "list", code: u8::MAX, lists_keys: true, ..*Self::KEY.description } },
    );

    pub const fn new(description: &'static KindDescription) -> Self {
        Self { description, options: None }
    }

    /// For constants, which can't use `Deref`.
    pub const fn description(self) -> &'static KindDescription {
        self.description
    }

    pub fn with_options(self, options: &'static Options) -> Self {
        Self { options: Some(options).filter(|options| !options.is_empty()), ..self }
    }

    /// The options that were given, each after its setting.
    pub fn given_options(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.options.into_iter().flatten().map(|(setting, value)| (*setting, value.as_str()))
    }

    pub fn option(self, option: &OptionDescription) -> Option<&'static str> {
        self.options?.get(option.setting).map(String::as_str)
    }

    /// The setting that names a template of this kind, which may or may not have a `*`.
    pub fn setting(self, is_pattern: bool) -> &'static str {
        self.pattern_setting.filter(|_| is_pattern).unwrap_or(self.name)
    }

    pub fn part_setting(self) -> Option<&'static str> {
        self.part.map(|part| part.setting)
    }
}

impl Deref for TargetKind {
    type Target = KindDescription;

    #[inline]
    fn deref(&self) -> &KindDescription {
        self.description
    }
}

impl PartialEq for TargetKind {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.code == other.code && self.options == other.options
    }
}

impl Eq for TargetKind {}

impl Ord for TargetKind {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.code, self.options).cmp(&(other.code, other.options))
    }
}

impl PartialOrd for TargetKind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for TargetKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}
