//! The source: a MySQL or MariaDB server. It yields schemas, rows and commits, and knows nothing of what
//! is done with them.

mod binlog;
mod column_origin;
mod error;
mod general_log;
mod identity;
mod join;
mod log_filter;
mod probe;
mod replica;
mod replication;
mod rerun;
mod scan;
mod schema;
mod select;
mod session;
mod settings;
mod survey;
mod value;
mod visibility;

pub use binlog::{
    ChangeBuffers, Changes, Event, LogItem, LogReader, LoggedStatement, RawRows, RowDecoder, TableMap,
    current_position,
};
pub use error::Error;
pub use general_log::{GeneralLogSettings, LogRow};
pub use identity::{identity_fits, may_have_moved};
pub use probe::{Probe, RestoreCounters};
pub use replica::Committed;
pub use replication::{Replication, Stall};
pub use rerun::ResultSet;
pub use scan::ROWS_PER_SCAN;
pub use schema::{ColumnType, Encodings, ListedTable, Obstacle, TableSchema, TableStatus};
pub use select::{Described, LookupLimits};
pub use session::{Reconnecting, Session, TIME_LIMIT};
pub use settings::{SelectGrants, check_settings, unlogged_replica};
pub use survey::{Projection, Retention, TableIndex, Wanted};
pub use value::Loaded;
pub use visibility::{becomes_visible_soon, wait_until_surely_visible, wait_until_visible};
