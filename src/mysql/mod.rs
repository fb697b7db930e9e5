//! The source: its log, its schema, and what its readers can see.

mod ask;
mod binlog;
mod error;
mod join;
mod log_filter;
mod proof;
mod replica;
mod scan;
mod schema;
mod session;
mod settings;
mod sql;
mod survey;
mod value;
mod visibility;

pub use binlog::{Reader, Seen, Source, Watcher, current_position};
pub use error::Error;
pub use replica::Committed;
pub use scan::ROWS_PER_SCAN;
pub use schema::{Catalog, Table};
pub use session::{Reconnecting, Session};
pub use settings::check_settings;
pub use sql::literal;
pub use survey::{Part, Retention, TableIndex, Wanted};
pub use value::{Load, Loaded};
pub use visibility::{wait_until_surely_visible, wait_until_visible};
