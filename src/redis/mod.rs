//! The cache: deletes, scans, the marks and the filters' bitmaps.

mod cache;
mod delete;
mod error;
mod leadership;
mod loads;
mod mark;
mod scan;
mod shards;
mod tag;
mod values;

pub use cache::Cache;
pub use delete::Deleted;
pub use error::Error;
pub use leadership::{Leadership, Written};
pub use loads::Watch;
pub use mark::{Found, Marks};
pub use scan::{Cursor, Scan};
pub use shards::Shards;
pub use values::{Stored, Write};
