//! Today's definitions of the tables that rules depend on. The log's reader keeps what it knows
//! of earlier ones.

mod cascade;
mod catalog;
mod charset;
mod column;
mod definition;
mod faults;
mod inspect;
mod journal;
mod queries;
mod retry;
mod snapshot;
mod table;
mod zone;

pub use cascade::Cascades;
pub use catalog::Catalog;
pub use charset::Charset;
pub use column::{ColumnType, Spelling};
pub use definition::{ColumnDefinition, Definition, Impact};
pub use inspect::Obstacle;
pub use journal::Journal;
pub use queries::RuleQuery;
pub use snapshot::{Edit, SchemaSnapshot};
pub use table::Table;
pub use zone::Zone;

/// A derived table `numbers` whose column `n` runs from 0 to 65535.
fn numbers() -> String {
    let digits = (0..16).map(|digit| format!("SELECT {digit} d")).collect::<Vec<_>>().join(" UNION ALL ");
    format!(
        "(SELECT a.d * 4096 + b.d * 256 + c.d * 16 + e.d n FROM ({digits}) a, ({digits}) b, \
         ({digits}) c, ({digits}) e) numbers"
    )
}
