//! From a key back to its row, so that a sweep can spare the keys of rows that are untouched.
//!
//! Reading a key is only a guess. It is spared only if a row that MySQL returns renders that key.

use regex::bytes::Regex;

use super::render::{Rendered, Renderer, Slots};
use super::transform::Transform;
use crate::change::{Column, ColumnKind, Row};

/// A column whose value can be read out of a key.
#[derive(Clone, Debug)]
pub(super) struct KeyColumn {
    column: Column,
    /// The template's piece that has it.
    pub piece: usize,
    is_hex: bool,
}

/// Where the template has the column in a readable form, if it has.
pub(super) fn readable(key: &Renderer, slots: &Slots, place: usize) -> Option<KeyColumn> {
    let column = &slots.columns[place];
    let ignores_case = column.loose_collation || column.kind == ColumnKind::Uuid;
    key.fields().filter(|(_, slot, _)| slots.wanted[*slot] == place).find_map(|(piece, _, transforms)| {
        let is_hex = match transforms {
            [] => false,
            [Transform::Lower | Transform::Upper | Transform::Uuid] if ignores_case => false,
            [Transform::Hex | Transform::Uuid] => true,
            _ => return None,
        };
        Some(KeyColumn { column: column.clone(), piece, is_hex })
    })
}

/// The columns of the primary key, or a unique one, if the template has them in a readable form.
pub(super) fn identity(key: &Renderer, slots: &Slots) -> Box<[KeyColumn]> {
    let readable = |place| readable(key, slots, place);
    let places = |wanted: fn(&Column) -> bool| {
        (0..slots.columns.len()).filter(move |&place| wanted(&slots.columns[place]))
    };
    let primary: Option<Box<[_]>> = places(|column| column.in_primary_key).map(readable).collect();
    primary
        .filter(|columns| !columns.is_empty())
        .unwrap_or_else(|| places(|column| column.unique).find_map(readable).into_iter().collect())
}

/// Reads the values that identify a row back out of a key.
pub struct Finder<'a> {
    key: &'a Renderer,
    identity: &'a [KeyColumn],
    regex: Regex,
}

impl<'a> Finder<'a> {
    pub(super) fn new(key: &'a Renderer, identity: &'a [KeyColumn]) -> Option<Self> {
        let regex =
            Regex::new(&key.capturing(|piece| identity.iter().any(|column| column.piece == piece))).ok()?;
        Some(Self { key, identity, regex })
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.identity.iter().map(|column| &column.column)
    }

    /// The values that the key seems to have for [`Self::columns`].
    pub fn read(&self, key: &[u8]) -> Option<Vec<Vec<u8>>> {
        let captures = self.regex.captures(key)?;
        let value = |column: &KeyColumn| {
            let group = (0..=column.piece)
                .filter(|&piece| self.identity.iter().any(|other| other.piece == piece))
                .count();
            let text = captures.get(group)?.as_bytes();
            if column.is_hex {
                hex::decode(Vec::from_iter(text.iter().copied().filter(|&byte| byte != b'-'))).ok()
            } else {
                Some(text.to_vec())
            }
        };
        self.identity.iter().map(value).collect()
    }

    pub fn key_of(&self, row: &Row) -> Option<Vec<u8>> {
        let mut key = Vec::new();
        (self.key.render(row, &mut key) == Rendered::Exact).then_some(key)
    }
}
