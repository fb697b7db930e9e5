//! From the binary log's events to stale keys.

mod connection;
mod cursor;
mod decoder;
mod dump;
mod event;
mod gtid_tracker;
mod json;
mod layout;
mod locate;
mod mapped;
mod print;
mod query;
mod reader;
mod rows;
mod stream;

pub(super) use dump::DUMP_DATABASE;
pub use reader::{Reader, Seen, Source, Watcher, current_snapshot};
pub use stream::current_position;
pub(super) use stream::rowless_since_start;

#[cfg(test)]
mod tests;
