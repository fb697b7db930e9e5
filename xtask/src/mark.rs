//! What the daemon's mark says of its progress.

use anyhow::Result;
use redis::{Cmd, Connection, TypedCommands};
use serde_json::Value;

use crate::cache::Cache;
use crate::servers::Sql;

pub const MARK: &str = "unstale:mark";

/// The checkpoint in a single server's mark, or an empty object if there is none.
pub fn checkpoint(redis: &mut Connection) -> Result<Value> {
    Ok(serde_json::from_str(&redis.hget(MARK, "checkpoint")?.unwrap_or("{}".into()))?)
}

/// Whether the checkpoint is at the log's end, so that all second deletes are done or in Kafka.
pub fn is_at_log_end(checkpoint: &Value, sql: &mut Sql) -> Result<bool> {
    let end = sql.value::<mysql_async::Row>("SHOW BINARY LOGS")?;
    let position = &checkpoint["position"];
    Ok(position["file"].as_str() == end.get::<String, _>(0).as_deref()
        && position["offset"].as_u64() == end.get(1))
}

/// Whether every primary has had both deletes of every change.
pub fn all_are_done(cache: &Cache, sql: &mut Sql) -> Result<bool> {
    all_are_done_under("unstale", cache, sql)
}

/// The same for the marks with this prefix, such as one source's.
pub fn all_are_done_under(prefix: &str, cache: &Cache, sql: &mut Sql) -> Result<bool> {
    for checkpoint in
        cache.all::<String>(cache.marks_under(prefix)?.iter().map(|key| Cmd::hget(key, "checkpoint")))?
    {
        let checkpoint: Value = serde_json::from_str(&checkpoint)?;
        if !is_at_log_end(&checkpoint, sql)? || checkpoint["lanes"] != serde_json::json!([]) {
            return Ok(false);
        }
    }
    Ok(true)
}
