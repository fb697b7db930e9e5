//! The binary log: the connection to it, its events, and the rows in them.

mod connection;
mod cursor;
mod decoder;
mod dump;
mod event;
mod gtid_tracker;
mod json;
mod layout;
mod locate;
mod print;
mod reader;
mod row_decoder;
mod rows;
mod statement;
mod stream;

pub(super) use dump::DUMP_DATABASE;
pub use event::Event;
pub use layout::TableMap;
pub use reader::{LogItem, LogReader};
pub use row_decoder::{ChangeBuffers, Changes, RowDecoder};
pub use rows::RawRows;
pub use statement::LoggedStatement;
pub use stream::current_position;
pub(super) use stream::rowless_since_start;

#[cfg(test)]
mod tests;
