//! `shop.products`, or `shop_*.orders_*`.

use std::fmt;
use std::str::FromStr;

use wildmatch::WildMatch;

use super::shape::Shape;
use crate::change::{NamePart, TableName};

const WILDCARDS: [char; 2] = ['*', '?'];

/// The `table` of a rule or a Bloom filter: a database and a table, each of which may have wildcards.
#[derive(Clone, Debug, PartialEq)]
pub struct TablePattern {
    db: NamePattern,
    table: NamePattern,
}

#[derive(Clone, Debug, PartialEq)]
struct NamePattern {
    text: String,
    is_plain: bool,
    exact: WildMatch,
    caseless: WildMatch,
}

impl NamePattern {
    fn new(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            is_plain: !text.contains(WILDCARDS),
            exact: WildMatch::new(text),
            caseless: WildMatch::new_case_insensitive(text),
        }
    }

    fn matches(&self, name: &str, ignore_case: bool) -> bool {
        if self.is_plain && !ignore_case {
            self.text == name
        } else if ignore_case {
            self.caseless.matches(name)
        } else {
            self.exact.matches(name)
        }
    }

    fn wildcard_count(&self) -> usize {
        if self.is_plain { 0 } else { self.text.matches(WILDCARDS).count() }
    }

    /// What each wildcard matches in the name. From the left, each `*` takes as little as it can.
    fn captures(&self, name: &str) -> Option<Vec<String>> {
        let ignore_case = !self.exact.matches(name);
        let (mut rest, mut captures) = (name, Vec::new());
        for (at, wanted) in self.text.char_indices().filter(|_| !self.is_plain) {
            let length = if wanted == '*' {
                let after = &self.text[at + 1..];
                let after =
                    if ignore_case { WildMatch::new_case_insensitive(after) } else { WildMatch::new(after) };
                (0..=rest.len()).find(|&length| rest.get(length..).is_some_and(|tail| after.matches(tail)))?
            } else {
                rest.chars().next()?.len_utf8()
            };
            captures.extend(WILDCARDS.contains(&wanted).then(|| rest[..length].to_owned()));
            rest = &rest[length..];
        }
        Some(captures)
    }
}

impl TablePattern {
    /// Names this one table, even if its name has a `*` or a `?`.
    pub(super) fn of(name: &TableName) -> Self {
        let plain = |text| NamePattern { is_plain: true, ..NamePattern::new(text) };
        Self { db: plain(&name.db), table: plain(&name.table) }
    }

    /// The pattern that a query writes in this way.
    pub fn from_name(name: &TableName) -> Self {
        Self { db: NamePattern::new(&name.db), table: NamePattern::new(&name.table) }
    }

    pub fn matches(&self, name: &TableName, ignore_case: bool) -> bool {
        // gh-ost and pt-online-schema-change work on copies, whose rows nobody reads.
        let is_scaffolding = || {
            name.table.starts_with('_')
                && ["_gho", "_ghc", "_ghk", "_del", "_new", "_old"]
                    .iter()
                    .any(|end| name.table.ends_with(end))
        };
        self.table.matches(&name.table, ignore_case)
            && (self.table.text.starts_with('_') || !is_scaffolding())
            && self.matches_db(&name.db, ignore_case)
    }

    pub fn has_wildcard(&self) -> bool {
        !(self.db.is_plain && self.table.is_plain)
    }

    /// Refuses a part such as `{@3}` if there is no such wildcard.
    pub fn check(&self, part: NamePart) -> Result<(), String> {
        let NamePart::Wildcard(number) = part else { return Ok(()) };
        let fix = match self.db.wildcard_count() + self.table.wildcard_count() {
            count if (1..=count).contains(&number) => return Ok(()),
            0 => "which has none; write the text itself, or put a `*` in `table`".to_owned(),
            1 => "which has only one; write `{@1}`".to_owned(),
            count => format!("which has {count}; write one of `{{@1}}` to `{{@{count}}}`"),
        };
        Err(format!("`{part}` stands for wildcard {number} of `{self}`, {fix}"))
    }

    /// The part's text, for a table that it matches. `None` if there is no such wildcard.
    pub(super) fn text_of(&self, part: NamePart, name: &TableName) -> Option<String> {
        match part {
            NamePart::Db => Some(name.db.clone()),
            NamePart::Table => Some(name.table.clone()),
            NamePart::Wildcard(number) => {
                let (of_db, of_table) = (self.db.captures(&name.db)?, self.table.captures(&name.table)?);
                of_db.into_iter().chain(of_table).nth(number.checked_sub(1)?)
            }
        }
    }

    /// What the names of its databases and tables start with.
    pub(super) fn prefixes(&self) -> [&str; 2] {
        [&self.db, &self.table].map(|name| name.text.split(WILDCARDS).next().unwrap_or_default())
    }

    /// As it is written, with any wildcards.
    pub fn as_name(&self) -> TableName {
        TableName::new(&self.db.text, &self.table.text)
    }

    /// Its database, unless that has a wildcard.
    pub fn only_db(&self) -> Option<&str> {
        self.db.is_plain.then_some(&self.db.text)
    }

    pub fn matches_db(&self, db: &str, ignore_case: bool) -> bool {
        self.db.matches(db, ignore_case)
    }

    /// What `{@db}` and `{@table}` can be, for tables that may be gone by now.
    pub(super) fn shapes(&self) -> [Option<Shape>; 2] {
        [&self.db, &self.table].map(|name| (!name.is_plain).then(|| Shape::wildcard(&name.text)))
    }
}

impl FromStr for TablePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A database whose name has a dot is written in backticks.
        let quoted = text.trim_start().strip_prefix('`').and_then(|rest| rest.split_once("`."));
        let unquoted = |text: &str| NamePattern::new(text.trim().trim_matches('`'));
        let pattern = quoted
            .or_else(|| text.split_once('.'))
            .map(|(db, table)| Self { db: unquoted(db), table: unquoted(table) });
        pattern.filter(|pattern| !pattern.db.text.is_empty() && !pattern.table.text.is_empty()).ok_or_else(
            || format!("{text:?} does not name a database and a table; write it like \"shop.products\""),
        )
    }
}

impl fmt::Display for TablePattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let quote = if self.db.text.contains('.') { "`" } else { "" };
        write!(f, "{quote}{}{quote}.{}", self.db.text.escape_debug(), self.table.text.escape_debug())
    }
}
