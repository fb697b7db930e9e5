//! A Bloom filter is only right if the account can read every table that its pattern matches.

use crate::mysql::{Error, Session};
use crate::rules::Bloom;

/// The message for the user, if the filter's wildcard may match tables that this account can't see.
pub async fn hidden_tables(session: &mut Session, bloom: &Bloom) -> Result<Option<String>, Error> {
    let tables = &bloom.table;
    if !tables.has_wildcard() {
        return Ok(None);
    }
    let grants = session.select_grants().await?;
    let is_granted =
        grants.granted.iter().any(|db| db == "*" || tables.only_db() == Some(&db.replace('\\', "")));
    let is_revoked = grants.revoked.iter().any(|db| tables.matches_db(db, session.ignores_case()));
    if is_granted && !is_revoked {
        return Ok(None);
    }
    Ok(Some(format!(
        "`{tables}` may match tables that this account can't see, \
         whose rows the filter `{}` would call absent; GRANT SELECT ON *.* TO it",
        bloom.name
    )))
}
