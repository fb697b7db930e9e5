//! Checks a config against its servers before a pipeline runs with it. `unstale check` asks more besides.

mod cache;
mod cached_keys;
mod neighbour;
mod not_found;
mod odd_keys;
mod other_keys;
mod other_shapes;
pub mod replication;
mod shape_guard;
mod source;
pub(super) mod start;
mod template_rows;
mod wanted_tables;

pub use cache::{evictable_tags, hidden_shards, redis, usable_redis};
pub use not_found::is_not_found;
pub use other_shapes::{globs_for_other_shapes, other_shapes};
pub(super) use shape_guard::ShapeGuard;
pub use source::{add_mismatches, mysql, schema};
pub use wanted_tables::tables_in_no_source;

/// A server could not be asked. It may be there later.
#[derive(Debug, thiserror::Error)]
#[error("{server} is away: {why}")]
pub struct Unavailable {
    pub server: String,
    pub why: String,
}

pub fn unavailable(server: impl ToString, why: impl ToString) -> Unavailable {
    Unavailable { server: server.to_string(), why: why.to_string() }
}
