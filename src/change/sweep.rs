//! Keys that are known only by their shape.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{RuleId, TableName, TargetKind};

/// Past this, a rule's patterns give way to wider ones.
const MAX_PATTERNS_PER_RULE: usize = 1000;
const MAX_STATEMENTS: usize = 4;

/// A template with holes where values are unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outline {
    /// What every match starts with, for Redis to narrow a scan by.
    pub prefix: Vec<u8>,
    /// A regular expression for the rest, as bytes. Empty if there is no hole.
    pub rest: String,
    /// Set if a hole is for a column of text or bytes.
    pub text_holes: Option<Arc<TextHoles>>,
}

impl Outline {
    /// Matches only this text.
    pub fn exact(text: &[u8]) -> Self {
        Self { prefix: text.to_vec(), ..Self::default() }
    }

    pub fn has_hole(&self) -> bool {
        !self.rest.is_empty()
    }
}

/// What else a key must show where a hole would take any text. All outlines of a template share it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TextHoles {
    /// A regular expression for the whole key, by which no value is longer than its column.
    pub lengths: Option<String>,
    /// The text of the template, whose keys' Redis types count. `None` for a `pattern`, which takes any type.
    pub template: Option<String>,
}

/// Keys of one shape that a sweep looks for, and what it does with them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    pub key: Outline,
    pub removal: Removal,
    /// A pattern that covers this one, and replaces it when a rule has too many.
    pub wider: Option<Arc<Pattern>>,
}

/// What a sweep does with a key that matches.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Removal {
    pub kind: TargetKind,
    /// What the stale parts look like, if the kind has a part that narrows sweeps.
    pub part: Option<Outline>,
    /// If set, a whole key is spared where MySQL shows that the cascade left its row alone.
    pub cascade_check: Option<CascadeCheck>,
}

impl Removal {
    /// Deletes the whole key, without asking MySQL.
    pub const KEY: Self = Self { kind: TargetKind::KEY, part: None, cascade_check: None };

    /// The part is dropped if the kind's sweeps have no use for it.
    pub fn new(kind: TargetKind, part: Option<Outline>) -> Self {
        let narrows_sweeps = kind.part.is_some_and(|part| part.narrows_sweeps);
        Self { kind, part: part.filter(|_| narrows_sweeps), cascade_check: None }
    }

    /// Deletes the whole key, unless the check spares it.
    pub fn key_if_row_changed(check: CascadeCheck) -> Self {
        Self { kind: TargetKind::KEY, part: None, cascade_check: Some(check) }
    }
}

/// Lets a sweep ask MySQL whether a cascade changed a key's row. Only for a template whose key identifies
/// its row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CascadeCheck {
    pub table: TableName,
    pub rule: RuleId,
    pub target: usize,
    pub touched: CascadeEffect,
}

/// What a cascade did to the child rows, by which a query can tell them from the others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CascadeEffect {
    Deleted,
    /// These columns have these values, or NULL.
    NowHaving(Vec<(String, Option<Vec<u8>>)>),
}

/// Which of a rule's keys a sweep removes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    Matching(BTreeSet<Pattern>),
    All,
}

/// Why a sweep is needed. Logs and metrics show its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    NoMark,
    LostLog,
    UnreadableEvent,
    UnknownValue,
    Statement,
    SchemaChange,
    Cascade,
    UnseenXa,
    Pattern,
    Lookup,
    Overflow,
    LostRecords,
    UnloggedWrites,
    TimeZone,
    /// The rules have changed: at a reload, a start or a takeover.
    Reload,
    Manual,
}

impl Cause {
    /// The causes that the daemon's metrics count, which is all but a manual sweep.
    pub const ALL: [Self; 15] = [
        Self::NoMark,
        Self::LostLog,
        Self::UnreadableEvent,
        Self::UnknownValue,
        Self::Statement,
        Self::SchemaChange,
        Self::Cascade,
        Self::UnseenXa,
        Self::Pattern,
        Self::Lookup,
        Self::Overflow,
        Self::LostRecords,
        Self::UnloggedWrites,
        Self::TimeZone,
        Self::Reload,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoMark => "no_mark",
            Self::LostLog => "lost_log",
            Self::UnreadableEvent => "unreadable_event",
            Self::UnknownValue => "unknown_value",
            Self::Statement => "statement",
            Self::SchemaChange => "schema_change",
            Self::Cascade => "cascade",
            Self::UnseenXa => "unseen_xa",
            Self::Pattern => "pattern",
            Self::Lookup => "lookup",
            Self::Overflow => "overflow",
            Self::LostRecords => "lost_records",
            Self::UnloggedWrites => "unlogged_writes",
            Self::TimeZone => "time_zone",
            Self::Reload => "reload",
            Self::Manual => "manual",
        }
    }

    /// How `unstale status` and the status page put it.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::NoMark => "start with no saved position",
            Self::LostLog => "gap in the binlog",
            Self::UnreadableEvent => "unreadable binlog event",
            Self::UnknownValue => "row logged without a key's column",
            Self::Statement => "write logged without its rows",
            Self::SchemaChange => "schema change",
            Self::Cascade => "foreign key cascade",
            Self::UnseenXa => "XA commit whose rows were not seen",
            Self::Pattern => "change that affects a key pattern",
            Self::Lookup => "lookup that failed or found too much",
            Self::Overflow => "full queue",
            Self::LostRecords => "records lost in Kafka",
            Self::UnloggedWrites => "writes missing from the binlog",
            Self::TimeZone => "new time zone",
            Self::Reload => "new or changed rules",
            Self::Manual => "request by a user",
        }
    }
}

/// What a statement did to a table, where that is behind a [`Cause::SchemaChange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ddl {
    Truncate,
    Alter,
    Create,
    Replace,
    Drop,
}

impl Ddl {
    /// How `unstale status` and the status page put it.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Truncate => "TRUNCATE",
            Self::Alter => "ALTER TABLE",
            Self::Create => "CREATE TABLE",
            Self::Replace => "table replaced",
            Self::Drop => "table dropped or renamed",
        }
    }
}

/// A request to search the cache for stale keys that can't be named one by one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sweep {
    pub rules: BTreeMap<RuleId, Reach>,
    pub causes: BTreeSet<Cause>,
    /// The first few statements behind it. They are only for display.
    pub statements: Vec<(Ddl, TableName)>,
}

impl Sweep {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Whether one of its causes may have removed rows whose keys are still cached.
    pub fn may_follow_removed_rows(&self) -> bool {
        let leaves_rows = [Cause::NoMark, Cause::Pattern, Cause::Reload, Cause::TimeZone, Cause::Manual];
        self.causes.iter().any(|cause| !leaves_rows.contains(cause))
    }

    pub fn add_all(&mut self, rule: RuleId, cause: Cause) {
        self.causes.insert(cause);
        self.rules.insert(rule, Reach::All);
    }

    pub fn add(&mut self, rule: RuleId, pattern: Pattern, cause: Cause) {
        self.causes.insert(cause);
        self.add_pattern(rule, pattern);
    }

    /// Notes the cause, if the sweep takes all that the pattern matches already.
    pub fn add_if_covered(&mut self, rule: RuleId, pattern: &Pattern, cause: Cause) -> bool {
        let is_covered = match self.rules.get(&rule) {
            Some(Reach::Matching(patterns)) => patterns.contains(pattern),
            reach => reach.is_some(),
        };
        self.causes.extend(is_covered.then_some(cause));
        is_covered
    }

    fn add_pattern(&mut self, rule: RuleId, pattern: Pattern) {
        let reach = self.rules.entry(rule).or_insert_with(|| Reach::Matching(BTreeSet::new()));
        let Reach::Matching(patterns) = reach else { return };
        if pattern.wider.as_deref().is_none_or(|wider| !patterns.contains(wider)) {
            patterns.insert(pattern);
        }
        if patterns.len() > MAX_PATTERNS_PER_RULE {
            *patterns = std::mem::take(patterns)
                .into_iter()
                .map(|pattern| pattern.wider.as_deref().cloned().unwrap_or(pattern))
                .collect();
            if patterns.len() > MAX_PATTERNS_PER_RULE / 2 {
                *reach = Reach::All;
            }
        }
    }

    pub fn note_statement(&mut self, statement: (Ddl, TableName)) {
        if self.statements.len() < MAX_STATEMENTS && !self.statements.contains(&statement) {
            self.statements.push(statement);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.causes.extend(other.causes);
        other.statements.into_iter().for_each(|statement| self.note_statement(statement));
        for (rule, reach) in other.rules {
            match reach {
                Reach::All => {
                    self.rules.insert(rule, Reach::All);
                }
                Reach::Matching(patterns) => {
                    patterns.into_iter().for_each(|pattern| self.add_pattern(rule, pattern))
                }
            }
        }
    }

    /// Roughly the memory that it takes.
    pub fn size(&self) -> usize {
        const NODE: usize = 256;
        let of_rule = |reach: &Reach| match reach {
            Reach::All => NODE,
            Reach::Matching(patterns) => {
                patterns.iter().map(|p| NODE + p.key.prefix.len() + p.key.rest.len()).sum()
            }
        };
        self.rules.values().map(of_rule).sum::<usize>() + self.statements.len() * NODE
    }
}
