//! Before a value is stored, asks the table whether later changes to its row will reach the key.

use super::Load;
use crate::change::Row;
use crate::mysql::{Error, Loaded, Session};
use crate::pipeline::schema::quote_wanted;
use crate::rules::Proof;
use crate::sql::{quote, quote_table};

/// At most this many rows are looked at for one key.
const MAX_MATCHING_ROWS: usize = 20;
/// A longer UNION takes longer for each of its parts.
const KEYS_PER_STATEMENT: usize = 40;

/// Replaces a loaded value with `None` unless its table shows the [`Proof`] that its target needs.
pub(super) async fn drop_unproven(
    session: &mut Session,
    loads: &[Load<'_>],
    results: &mut [Loaded],
) -> Result<(), Error> {
    let needs_proof = |(load, result): &(&Load, &mut Loaded)| {
        load.bound.proof != Proof::None && matches!(result, Ok(Some(_)))
    };
    let mut unproven = Vec::from_iter(loads.iter().zip(results).filter(needs_proof));
    let of_tables = unproven.chunk_by_mut(|a, b| std::ptr::eq(a.0.table, b.0.table));
    for batch in of_tables.flat_map(|of_table| of_table.chunks_mut(KEYS_PER_STATEMENT)) {
        if prove(session, batch).await?.is_ok() {
            continue;
        }
        // The keys shared one time limit, so each may still succeed alone.
        for one in batch.chunks_mut(1) {
            if let Err(why) = prove(session, one).await? {
                *one[0].1 = Err(why);
            }
        }
    }
    Ok(())
}

/// Checks the batch in one statement. The inner error is the server's reason for refusing that.
async fn prove(
    session: &mut Session,
    batch: &mut [(&Load<'_>, &mut Loaded)],
) -> Result<Result<(), String>, Error> {
    let selects = batch.iter().enumerate().map(|(number, (load, _))| select_matching_rows(load, number));
    let (sql, mut is_given) = (Vec::from_iter(selects).join(" UNION ALL "), vec![None; batch.len()]);
    let check_row = |row: &Row, width: usize| {
        if let Some(number) = row.number(width - 1)
            && let Some((load, _)) = batch.get(number)
        {
            let gives = load.table.gives(load.bound, row, load.key);
            is_given[number] = is_given[number].max(Some(gives));
        }
    };
    match session.each_row(&sql, check_row).await {
        Err(Error::Failed(why)) => return Ok(Err(why)),
        other => other?,
    }
    for ((load, result), is_given) in batch.iter_mut().zip(is_given) {
        if !is_given.unwrap_or(load.bound.proof == Proof::Spelling) {
            **result = Ok(None);
        }
    }
    Ok(Ok(()))
}

fn select_matching_rows(load: &Load, number: usize) -> String {
    // As text, since a UNION would change some types, and with them how values are printed.
    let printed = quote_wanted(load.table).into_iter().map(|name| format!("CONCAT({name}), "));
    let pairs = load.bound.columns.iter().zip(load.literals());
    let has = pairs.map(|(column, literal)| format!(" AND {} <=> {literal}", quote(&column.name)));
    format!(
        "(SELECT {}{number} FROM {} WHERE TRUE{} LIMIT {MAX_MATCHING_ROWS})",
        String::from_iter(printed),
        quote_table(&load.table.table),
        String::from_iter(has)
    )
}
