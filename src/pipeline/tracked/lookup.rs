//! Finds the stamps of changed rows that need a join. Whatever goes wrong, the query's token goes instead.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use crate::change::{Keys, Row, Stale};
use crate::mysql::{Error, LookupLimits, Session, wait_until_surely_visible};
use crate::rules::{FollowedQueries, StampLookup};

/// Past these, or this many bytes of stamps from one batch, revoking is cheaper. A lookup counts as lag, so it
/// must end before readers stop using the cache.
const LIMITS: LookupLimits = LookupLimits { rows: 20_000, time: Duration::from_secs(1) };
const MAX_BYTES: usize = 4 << 20;
const PIECE_BYTES: usize = 32 << 10;

/// Runs the lookups that the entries wait for. Queries that have the same lookup share one run of it. Fails
/// only if MySQL is unavailable.
pub async fn look_up(
    session: &mut Session,
    followed: &FollowedQueries,
    entries: &Keys,
) -> Result<Vec<Stale>, Error> {
    wait_until_surely_visible(session).await?;
    let entries = BTreeSet::from_iter(entries.iter());
    let lookups = Vec::from_iter(entries.into_iter().filter_map(|entry| StampLookup::read(followed, entry)));
    let mut by_statement = HashMap::<_, BTreeMap<_, Vec<_>>>::new();
    for lookup in &lookups {
        by_statement
            .entry(&lookup.statement().0)
            .or_default()
            .entry(lookup.literals.clone())
            .or_default()
            .push(lookup);
    }
    let (mut pieces, mut piece) = (Vec::new(), Stale::default());
    for by_literals in by_statement.into_values() {
        let (literals, lookups): (Vec<_>, Vec<_>) = by_literals.into_iter().unzip();
        let (statement, columns) = lookups[0][0].statement();
        let each = |number: usize, found: &Row| {
            lookups.get(number).into_iter().flatten().for_each(|lookup| lookup.add_found(found, &mut piece));
            if piece.size() >= PIECE_BYTES {
                pieces.push(std::mem::take(&mut piece));
            }
            pieces.len() * PIECE_BYTES <= MAX_BYTES
        };
        match session.look_up(statement, columns, &literals, LIMITS, each).await {
            Ok(true) => {}
            Ok(false) | Err(Error::Failed(_) | Error::Denied { .. }) => {
                lookups.iter().flatten().for_each(|lookup| lookup.query.revoke(&mut piece))
            }
            Err(error) => return Err(error),
        }
    }
    pieces.push(piece);
    Ok(pieces)
}
