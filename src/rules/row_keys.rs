//! The keys that a table's rows give for one template, to tell them from other keys that fit it.

use std::collections::BTreeMap;
use std::ops::Range;

use regex::bytes::Regex;

use super::finder::{self, Finder, KeyColumn};
use super::render::{Rendered, Renderer, Slots};
use super::transform::Transform;
use super::{Bindings, Encoding, Owner, Rules, TableRules, Template};
use crate::change::{Column, Row, RuleId, TableName, Value};

/// Of a wildcard's tables, only so many are asked.
pub(super) const MAX_TABLES: usize = 32;

/// A Redis database, and the text of a template whose keys are in it.
pub type TemplateName = (u32, String);

/// A template with a text hole, fitted to a table whose rows can be read. Its keys are always plain
/// text, also where the rule's are serialized Java strings.
pub struct RowKeys {
    pub table: TableName,
    /// The template's columns, by slot.
    pub columns: Vec<Column>,
    key: Renderer,
    /// The columns whose values can be read out of a key.
    readable: Vec<KeyColumn>,
}

/// Where a key has the value of a text hole, with globs for the template before and after it.
pub struct SplitKey {
    pub before: Vec<u8>,
    /// Its place in the key.
    pub value: Range<usize>,
    pub after: Vec<u8>,
}

/// Finds the values of text holes in keys.
pub struct Splitter<'a> {
    key: &'a Renderer,
    regex: Regex,
}

impl RowKeys {
    /// For each wanted template that has a text hole, its tables. A hole that a lookup fills has none.
    pub fn by_template(
        rules: &Rules,
        bindings: &Bindings,
        is_wanted: impl Fn(u32, &str) -> bool,
    ) -> BTreeMap<TemplateName, Vec<Self>> {
        let (mut all, mut tables) = (BTreeMap::<_, Vec<_>>::new(), bindings.tables());
        tables.sort_by(|a, b| a.table.cmp(&b.table));
        for table in &tables {
            for owner in table.owners() {
                let Owner::Rule(id) = owner else { continue };
                let Some(rule) = rules.rules.get(id) else { continue };
                let templates = rule.targets.iter().map(|target| &target.key);
                for template in templates.filter(|template| is_wanted(rule.route.db, template.text())) {
                    let Some(row_keys) = Self::new(template, id, table) else { continue };
                    let of_template = all.entry((rule.route.db, template.text().to_owned())).or_default();
                    if of_template.len() < MAX_TABLES {
                        of_template.push(row_keys);
                    }
                }
            }
        }
        all
    }

    fn new(template: &Template, rule: RuleId, table: &TableRules) -> Option<Self> {
        let found = table.join(rule).map_or(&[][..], |join| &join.found);
        if template.is_pattern() || template.columns().any(|name| found.iter().any(|it| it.is_named(name))) {
            return None;
        }
        Self::from_columns(template, &table.table, &table.columns)
    }

    /// `None` if the template has no text hole, or names a column that is not given.
    pub(super) fn from_columns(template: &Template, table: &TableName, columns: &[Column]) -> Option<Self> {
        let mut slots = Slots { table, columns, wanted: Vec::new() };
        let key = Renderer::new(template, Encoding::Utf8, &mut slots, &[None, None]).ok()?;
        key.text_holes().next()?;
        let mut readable =
            Vec::from_iter(slots.wanted.iter().filter_map(|&place| finder::readable(&key, &slots, place)));
        // The other columns alone would find rows, and say nothing of the text.
        if !key.text_holes().any(|(piece, _)| readable.iter().any(|column| column.piece == piece)) {
            readable.clear();
        }
        let columns = slots.wanted.iter().map(|&place| columns[place].clone()).collect();
        Some(Self { table: table.clone(), columns, key, readable })
    }

    /// The columns that fill its text holes.
    pub fn text_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.text_holes().map(|(_, slot)| &self.columns[slot])
    }

    /// Whether a hole has only a part of its column, or other text, so that the column says little of it.
    pub fn rewrites_text(&self) -> bool {
        self.key
            .fields()
            .flat_map(|(_, _, transforms)| transforms)
            .any(|transform| matches!(transform, Transform::Json(_)) || transform.substitutes())
    }

    /// Whether its keys have their columns' values unchanged.
    pub fn has_plain_values(&self) -> bool {
        self.key.fields().all(|(_, _, transforms)| transforms.is_empty())
    }

    /// `row` has a slot for each of its columns.
    pub fn key_of(&self, row: &Row) -> Option<Vec<u8>> {
        let mut key = Vec::new();
        (self.key.render(row, &mut key) == Rendered::Exact).then_some(key)
    }

    /// `None` if no text can be read back out of a key.
    pub fn finder(&self) -> Option<Finder<'_>> {
        Finder::new(&self.key, &self.readable).filter(|_| !self.readable.is_empty())
    }

    /// The punctuation that the template itself has on either side of a text hole.
    pub fn separators(&self) -> impl Iterator<Item = u8> {
        self.key.text_holes().flat_map(|(piece, _)| {
            let (before, after) = self.key.globs_around(piece);
            let neighbours = [before.last().copied(), after.first().copied()];
            neighbours.into_iter().flatten().filter(|byte| b":-_./|#".contains(byte))
        })
    }

    /// The key that a row gives through `default` filters, with `0` for the other columns.
    pub fn key_of_nulls(&self) -> Option<Vec<u8>> {
        let mut row = Row::default();
        row.reset(self.columns.len());
        (0..self.columns.len()).for_each(|slot| row.set(slot, Value::Known(b"0")));
        self.key.text_holes().for_each(|(_, slot)| row.set(slot, Value::Null));
        self.key_of(&row)
    }

    pub fn splitter(&self) -> Option<Splitter<'_>> {
        let regex = self.key.capturing(|piece| self.key.text_holes().any(|(hole, _)| hole == piece));
        Some(Splitter { key: &self.key, regex: Regex::new(&regex).ok()? })
    }
}

impl Splitter<'_> {
    /// Splits the key at the first text hole whose value has the separator, if one has.
    pub fn split(&self, key: &[u8], separator: u8) -> Option<SplitKey> {
        let captures = self.regex.captures(key)?;
        let mut values = self.key.text_holes().zip(captures.iter().skip(1).flatten());
        let ((piece, _), value) = values.find(|(_, value)| value.as_bytes().contains(&separator))?;
        let (before, after) = self.key.globs_around(piece);
        Some(SplitKey { before, value: value.range(), after })
    }
}
