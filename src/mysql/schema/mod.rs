//! Reads the definitions of tables, and the character sets and time zone that their values are in.

mod charset;
mod column;
mod encodings;
mod inspect;
mod table;
mod zone;

pub use charset::Charset;
pub use column::{ColumnType, ValueFormat};
pub use encodings::Encodings;
pub use inspect::{ListedTable, Obstacle, TableStatus};
pub use table::TableSchema;

/// A derived table `numbers` whose column `n` runs from 0 to 65535.
fn numbers() -> String {
    let digits = (0..16).map(|digit| format!("SELECT {digit} d")).collect::<Vec<_>>().join(" UNION ALL ");
    format!(
        "(SELECT a.d * 4096 + b.d * 256 + c.d * 16 + e.d n FROM ({digits}) a, ({digits}) b, \
         ({digits}) c, ({digits}) e) numbers"
    )
}
