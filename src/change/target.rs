//! Kinds of target, as the layers that do no I/O know them. Each kind is defined in `src/targets/`.

use std::cmp::Ordering;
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
    /// Whether the first template names a Redis key, rather than something like a channel. Sweeps can
    /// search only for keys, so any other name must be fixed text.
    pub names_key: bool,
    /// Whether the key lists other keys to delete. That takes many round trips, so the engine gives it a
    /// queue of its own, and the list must not be evicted or swept before the keys in it.
    pub lists_keys: bool,
    /// Whether it tells readers of a change and removes nothing, so that there is nothing to count.
    pub only_announces: bool,
}

/// Describes the second template of a target, such as a hash's field.
#[derive(Clone, Copy)]
pub struct PartDescription {
    /// The setting that holds the template.
    pub setting: &'static str,
    /// Whether the rule's `encoding` applies to it. If not, it is always UTF-8.
    pub follows_encoding: bool,
    /// Whether a sweep is told what the part can look like.
    pub narrows_sweeps: bool,
}

/// A handle for a kind of target. Handles are compared by their codes.
#[derive(Clone, Copy)]
pub struct TargetKind(pub &'static KindDescription);

impl TargetKind {
    /// Whole keys. The only kind described here, since the engine and the rules treat it specially.
    pub const KEY: Self = Self(&KindDescription {
        name: "key",
        code: 0,
        pattern_setting: Some("pattern"),
        part: None,
        names_key: true,
        lists_keys: false,
        only_announces: false,
    });

    /// A kind that lists keys, for the tests of layers that can't import the real ones.
    #[cfg(test)]
    pub const LIST: Self =
        Self(&KindDescription { name: "list", code: u8::MAX, lists_keys: true, ..*Self::KEY.0 });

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
        self.0
    }
}

impl PartialEq for TargetKind {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.code == other.code
    }
}

impl Eq for TargetKind {}

impl Ord for TargetKind {
    fn cmp(&self, other: &Self) -> Ordering {
        self.code.cmp(&other.code)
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
