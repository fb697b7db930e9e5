//! A Bloom filter is only right if the account can read every table that its pattern matches.

use crate::mysql::{Error, SelectGrants, Session};
use crate::rules::{Bloom, TablePattern};

/// The message for the user, if the filter's wildcard may match tables that this account can't see.
pub async fn hidden_tables(session: &mut Session, bloom: &Bloom) -> Result<Option<String>, Error> {
    let tables = &bloom.table;
    let may_be_hidden = tables.has_wildcard()
        && !show_all_tables(&session.select_grants().await?, tables, session.ignores_case());
    Ok(may_be_hidden.then(|| {
        format!(
            "`{tables}` may match tables that this account can't see, \
             whose rows the filter `{}` would call absent; GRANT SELECT ON *.* TO it",
            bloom.name
        )
    }))
}

/// Whether these privileges would show an account any table that the pattern matches.
pub fn show_all_tables(grants: &SelectGrants, tables: &TablePattern, ignores_case: bool) -> bool {
    let is_granted =
        grants.granted.iter().any(|db| db == "*" || tables.only_db() == Some(&db.replace('\\', "")));
    is_granted && !grants.revoked.iter().any(|db| tables.matches_db(db, ignores_case))
}
