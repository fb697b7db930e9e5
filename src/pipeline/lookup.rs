//! Finds the keys of changed rows that need a join. Whatever goes wrong with the query, the rule is swept.

use std::collections::{BTreeMap, BTreeSet};

use crate::change::{Cause, Keys, RuleId, Stale};
use crate::mysql::{Error, Session, wait_until_visible};
use crate::rules::{Bindings, Buffers, Rules, TableRules, table_of};
use crate::sql::{Query, literal};

/// How many changed rows share a statement.
const ROWS_PER_STATEMENT: usize = 100;
/// A lookup fails past this many rows from one statement, or this many bytes of keys from one batch.
const MAX_FOUND: usize = 100_000;
const MAX_KEY_BYTES: usize = 16 << 20;
const PIECE_BYTES: usize = 32 << 10;

/// The keys that a lookup has found, in batches, or the sweep that replaces them.
#[derive(Default)]
pub struct Found {
    pub stale: Vec<Stale>,
    /// Why the rule is swept, if it is.
    pub failure: Option<String>,
}

/// Runs the rule's lookup for the rows, given as the rule's join encodes them. Fails only if MySQL is
/// unavailable.
pub async fn run(
    session: &mut Session,
    rules: &Rules,
    bindings: &Bindings,
    rule: RuleId,
    rows: &Keys,
) -> Result<Found, Error> {
    wait_until_visible(session).await?;
    let mut by_table = BTreeMap::<_, BTreeSet<_>>::new();
    for row in rows.iter() {
        by_table.entry(table_of(row)).or_default().insert(row);
    }
    let mut found = Found::default();
    for (table, rows) in by_table {
        let bound = table.and_then(|name| bindings.table(&name).zip(rules.rules[rule].lookup_for(&name)));
        let result = match &bound {
            Some((table, query)) => {
                look_up(session, table, rule, query, &Vec::from_iter(rows), &mut found.stale).await
            }
            None => Err(has_changed()),
        };
        match result {
            Ok(()) => {}
            Err(error @ (Error::Failed(_) | Error::Denied { .. })) => {
                let mut stale = Stale::default();
                stale.sweep(rules.rules[rule].route).add_all(rule, Cause::Lookup);
                return Ok(Found { stale: vec![stale], failure: Some(error.to_string()) });
            }
            Err(error) => return Err(error),
        }
    }
    Ok(found)
}

fn has_changed() -> Error {
    Error::Failed("the table has changed since".into())
}

async fn look_up(
    session: &mut Session,
    table: &TableRules,
    rule: RuleId,
    query: &Query,
    rows: &[&[u8]],
    stale: &mut Vec<Stale>,
) -> Result<(), Error> {
    let join = table.join(rule).ok_or_else(has_changed)?;
    let (mut piece, mut buffers, mut bytes) = (Stale::default(), Buffers::default(), 0);
    // Rows that differ only in what the templates use share their result.
    let mut by_literals = BTreeMap::<Vec<String>, Vec<_>>::new();
    for row in rows {
        let row = join.decode(row).ok_or_else(has_changed)?;
        by_literals
            .entry(
                join.parameters.iter().map(|(slot, column)| literal(row.get(*slot), &column.kind)).collect(),
            )
            .or_default()
            .push(row);
    }
    let (literals, rows): (Vec<_>, Vec<_>) = by_literals.into_iter().unzip();
    for (literals, rows) in literals.chunks(ROWS_PER_STATEMENT).zip(rows.chunks(ROWS_PER_STATEMENT)) {
        let mut count = 0;
        let each = |number: usize, found: &_| {
            count += 1;
            for joined in rows.get(number).into_iter().flatten() {
                if bytes > MAX_KEY_BYTES {
                    return;
                }
                table.add_found(rule, joined, found, &mut buffers, &mut piece);
                if piece.size() >= PIECE_BYTES {
                    bytes += piece.size();
                    stale.push(std::mem::take(&mut piece));
                }
            }
        };
        session.look_up(query, &join.found, literals, MAX_FOUND + 1, each).await?;
        if count > MAX_FOUND || bytes > MAX_KEY_BYTES {
            return Err(Error::Failed(format!(
                "it returns more than {MAX_FOUND} rows, or more than 16 MiB of keys"
            )));
        }
    }
    stale.push(piece);
    Ok(())
}
