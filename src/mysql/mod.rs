//! The source: its log, its schema, and what its readers can see.

mod ask;
mod binlog;
mod error;
mod identity;
mod join;
mod log_filter;
mod probe;
mod proof;
mod replica;
mod replication;
mod row_keys;
mod scan;
mod schema;
mod session;
mod settings;

mod survey;
mod value;
mod visibility;

pub use binlog::{Reader, Seen, Source, Watcher, current_position, current_snapshot};
pub use error::Error;
pub use identity::{identity_fits, may_have_moved};
pub use probe::{Probe, RestoreCounters};
pub use replica::Committed;
pub use replication::{Replication, Stall};
pub use row_keys::RowChoice;
pub use scan::ROWS_PER_SCAN;
pub use schema::{Catalog, ColumnDefinition, Definition, Journal, SchemaSnapshot, Table};
pub use session::{Reconnecting, Session};
pub use settings::{check_settings, hidden_tables, unlogged_replica};

pub use survey::{Projection, Retention, TableIndex, Wanted};
pub use value::{Load, Loaded};
pub use visibility::{wait_until_surely_visible, wait_until_visible};
