//! `{ key = "card:{id}", value = "SELECT ... WHERE id = :id" }`: a key that is replaced, not left empty.

use std::time::Duration;

use super::finder::{self, Finder, KeyColumn};
use super::render::{Rendered, Renderer, Slots};
use super::{Rule, cells};
use crate::change::{Column, ColumnKind, Keys, Op, Outline, Route, Row, TableName, Value};
use crate::sql::Query;

/// A target's `value` and `ttl`: the query whose result is stored in the key.
#[derive(Clone, Debug, PartialEq)]
pub struct ValueQuery {
    pub query: Query,
    pub ttl: Option<Duration>,
}

/// What the table must show before a result is stored, so that later changes will reach the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    None,
    /// If rows have these values by their collation, one of them gives this very key.
    Spelling,
    /// Some row has these values, and gives the key. For a query that uses more than the key has, and
    /// for a rule with a `when`.
    Row,
}

/// A `value` query, fitted to the columns of one table. Each entry of its route is a pair of a key and the
/// values that the query needs.
#[derive(Clone, Debug)]
pub struct BoundValue {
    pub route: Route,
    pub table: TableName,
    /// As it is run for this table.
    pub query: Query,
    /// The query's parameters in order, then the key's columns if a proof is needed.
    pub columns: Vec<Column>,
    slots: Vec<usize>,
    pub proof: Proof,
    key: Renderer,
    /// Where a key has the columns, if they can be read out of it in only one way.
    in_key: Option<Vec<KeyColumn>>,
}

impl BoundValue {
    pub(super) fn new(
        query: &Query,
        rule: &Rule,
        route: Route,
        key: &Renderer,
        slots: &mut Slots,
    ) -> Result<Self, String> {
        let mut places = query.columns(slots).map_err(|why| format!("in the `value`: {why}"))?;
        let of_key = Vec::from_iter(key.slots().map(|slot| slots.wanted[slot]));
        let proof =
            match (!rule.when.is_empty() || places.iter().any(|place| !of_key.contains(place)), &rule.lookup)
            {
                (true, Some(_)) => {
                    return Err(
                        "with a lookup, a `value` may use only its key's columns, and the rule can have no \
                            `when`; move the rest into the query"
                            .into(),
                    );
                }
                (true, None) => Proof::Row,
                (false, None) if of_key.iter().any(|&place| slots.columns[place].is_text) => Proof::Spelling,
                (false, _) => Proof::None,
            };
        places.extend(of_key.into_iter().filter(|_| proof != Proof::None));
        let readable =
            |&place| finder::readable(key, slots, place).filter(|_| !is_padded(&slots.columns[place]));
        let in_key: Option<_> = places.iter().map(readable).collect();
        // Otherwise several tables have keys like these, and each has a query of its own.
        let tells_table = matches!(route.op, Op::Refresh { target, .. }
            if query.name_parts().all(|part| rule.targets[target as usize].key.name_parts().any(|own| own == part)));
        Ok(Self {
            route,
            table: slots.table.clone(),
            query: query.for_table(&rule.table, slots.table),
            columns: places.iter().map(|&place| slots.columns[place].clone()).collect(),
            slots: places.into_iter().map(|place| slots.slot_of(place)).collect(),
            proof,
            key: key.clone(),
            in_key: in_key.filter(|_| key.has_one_reading() && tells_table),
        })
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = usize> {
        self.slots.iter().copied()
    }

    pub(super) fn encode(&self, row: &Row) -> Keys {
        cells::encode(&self.table, self.slots().map(|slot| row.get(slot)))
    }

    /// One for each of the columns. `None` if one is unknown, or the table has changed since.
    pub fn decode<'a>(&self, encoded: &'a [u8]) -> Option<Vec<Value<'a>>> {
        Some(Vec::from_iter(cells::values_of(encoded)))
            .filter(|values| values.len() == self.columns.len() && !values.contains(&Value::Unknown))
    }

    pub(super) fn gives(&self, row: &Row, key: &[u8]) -> bool {
        let mut own = Vec::new();
        self.key.render(row, &mut own) == Rendered::Exact && own == key
    }

    /// Matches all of its keys.
    pub fn outline(&self) -> Outline {
        self.key.outline(&Row::default(), &[])
    }

    /// `None` if only the table can tell which row a key is of.
    pub fn finder(&self) -> Option<Finder<'_>> {
        Finder::new(&self.key, self.in_key.as_ref()?)
    }

    /// `None` also for a number with leading zeros: a query finds the row 2 by `002`, but no change to
    /// that row reaches the key.
    pub fn entry_of(&self, finder: &Finder, key: &[u8]) -> Option<Vec<u8>> {
        let is_misspelled = |(column, text): (&Column, &Vec<u8>)| {
            column.kind == ColumnKind::Integer && matches!(text[..], [b'0', _, ..] | [b'-', b'0', ..])
        };
        let values = finder.read(key).filter(|values| !finder.columns().zip(values).any(is_misspelled))?;
        Some(Keys::pair(
            key,
            cells::encode(&self.table, values.iter().map(|text| Value::Known(text))).as_bytes(),
        ))
    }
}

/// Whether its values are printed with zeros that a query does without, so that only the table can tell
/// how a key is spelled.
fn is_padded(column: &Column) -> bool {
    column.zerofill || matches!(column.kind, ColumnKind::Decimal | ColumnKind::DateTime | ColumnKind::Time)
}
