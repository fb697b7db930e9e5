//! Finds the keys of changed rows that need a join. Whatever goes wrong with the query, the rule is swept.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::change::{Cause, Keys, Row, RuleId, Stale};
use crate::mysql::{Error, LookupLimits, Session, wait_until_visible};
use crate::rules::{Bindings, BoundLookup, Buffers, LookupEntry, Rules, table_of};
use crate::sql::{Query, literal};

/// A lookup fails past this many rows for a hundred changed ones, or this many bytes of keys from one batch.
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

/// Runs the lookups that the entries of this rule's queue wait for. Rules that have the same lookup share one
/// run of it. Fails only if MySQL is unavailable.
pub async fn run(
    session: &mut Session,
    rules: &Rules,
    bindings: &Bindings,
    queue: RuleId,
    entries: &Keys,
) -> Result<Found, Error> {
    wait_until_visible(session).await?;
    let mut by_table = BTreeMap::<_, BTreeSet<_>>::new();
    for entry in entries.iter().map(|entry| LookupEntry::read(queue, entry)) {
        by_table.entry(table_of(entry.row)).or_default().insert(entry);
    }
    let mut found = Found::default();
    for (name, entries) in &by_table {
        let table = name.as_ref().and_then(|name| bindings.table(name));
        let written = name.as_ref().and_then(|name| rules.rules[queue].lookup_for(name));
        let mut by_query = HashMap::<_, Vec<_>>::new();
        for entry in entries {
            let bound = table.as_ref().and_then(|table| table.lookup_of(entry)).and_then(|lookup| {
                Some((lookup.derived_query().or(written.as_ref())?, lookup, lookup.join.decode(entry.row)?))
            });
            match bound {
                Some((query, lookup, row)) => by_query.entry(query).or_default().push((lookup, row)),
                None => found.sweep(rules, entry.rule, "the table has changed since"),
            }
        }
        for (query, rows) in by_query {
            match look_up(session, query, &rows, &mut found.stale).await {
                Ok(()) => {}
                Err(error @ (Error::Failed(_) | Error::Denied { .. })) => {
                    // Each further try might take as long as this one.
                    let (mut swept, why) = (Found::default(), error.to_string());
                    by_table.values().flatten().for_each(|entry| swept.sweep(rules, entry.rule, &why));
                    return Ok(swept);
                }
                Err(error) => return Err(error),
            }
        }
    }
    Ok(found)
}

impl Found {
    fn sweep(&mut self, rules: &Rules, rule: RuleId, why: &str) {
        if self.failure.is_none() {
            self.failure = Some(why.to_owned());
            self.stale.insert(0, Stale::default());
        }
        self.stale[0].sweep(rules.rules[rule].route).add_all(rule, Cause::Lookup);
    }
}

/// `rows` has each joined row with the rule that it is for. The lookups of all those rules are this query.
async fn look_up(
    session: &mut Session,
    query: &Query,
    rows: &[(BoundLookup<'_>, Row)],
    stale: &mut Vec<Stale>,
) -> Result<(), Error> {
    let Some((BoundLookup { join, .. }, _)) = rows.first() else { return Ok(()) };
    let (mut piece, mut buffers, mut bytes) = (Stale::default(), Buffers::default(), 0);
    // Rows that differ only in what the templates use share their result.
    let mut by_literals = BTreeMap::<Vec<String>, Vec<_>>::new();
    for (lookup, row) in rows {
        let literals =
            lookup.join.parameters.iter().map(|(slot, column)| literal(row.get(*slot), &column.kind));
        by_literals.entry(literals.collect()).or_default().push((lookup, row));
    }
    let (literals, rows): (Vec<_>, Vec<_>) = by_literals.into_iter().unzip();
    let each = |number: usize, found: &_| {
        for (lookup, joined) in rows.get(number).into_iter().flatten() {
            lookup.add_found(joined, found, &mut buffers, &mut piece);
            if piece.size() >= PIECE_BYTES {
                bytes += piece.size();
                stale.push(std::mem::take(&mut piece));
            }
            if bytes > MAX_KEY_BYTES {
                return false;
            }
        }
        true
    };
    if !session.look_up(query, &join.found, &literals, LookupLimits::of_rows(MAX_FOUND), each).await? {
        return Err(Error::Failed(format!(
            "it returns more than {MAX_FOUND} rows, or more than 16 MiB of keys"
        )));
    }
    stale.push(piece);
    Ok(())
}
