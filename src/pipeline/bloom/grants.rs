//! A Bloom filter is only right if the account can read every table that its pattern matches.

use crate::mysql::{Error, Session};
use crate::rules::{Bloom, TablePattern};

/// The message for the user, if the filter's wildcard may match tables that this account can't see.
pub async fn hidden_tables(session: &mut Session, bloom: &Bloom) -> Result<Option<String>, Error> {
    let tables = &bloom.table;
    let may_be_hidden = tables.has_wildcard() && !sees_all_tables(session, tables).await?;
    Ok(may_be_hidden.then(|| {
        format!(
            "`{tables}` may match tables that this account can't see, \
             whose rows the filter `{}` would call absent; GRANT SELECT ON *.* TO it",
            bloom.name
        )
    }))
}

/// The same for one of several sources that seems to lack the table, and so would have an empty part.
pub async fn hidden_part(session: &mut Session, bloom: &Bloom) -> Result<Option<String>, Error> {
    Ok((!sees_all_tables(session, &bloom.table).await?).then(|| {
        format!(
            "this source may have `{}` though its account can't see it, and the filter `{}` would call those \
             rows absent; list the filter's `sources`, or GRANT SELECT ON *.* TO the account",
            bloom.table, bloom.name
        )
    }))
}

/// Whether the account's privileges would show it any table that the pattern matches.
pub async fn sees_all_tables(session: &mut Session, tables: &TablePattern) -> Result<bool, Error> {
    let grants = session.select_grants().await?;
    let is_granted =
        grants.granted.iter().any(|db| db == "*" || tables.only_db() == Some(&db.replace('\\', "")));
    Ok(is_granted && !grants.revoked.iter().any(|db| tables.matches_db(db, session.ignores_case())))
}
