//! The tables that the rules depend on, each bound to its rules.
//!
//! The [`Catalog`] has their definitions as they are on the server now. A [`SchemaSnapshot`] has them as they
//! were at one position in the log, and the [`Journal`] gives the snapshot for the checkpoint.

mod bind;
mod cascade;
mod catalog;
mod derived;
mod elsewhere;
mod faults;
mod journal;
mod queries;
mod read;
mod retry;
mod snapshot;
mod table_queries;

pub use bind::{Table, quote_wanted};
pub use cascade::Cascades;
pub use catalog::Catalog;
pub use derived::{DerivedQuery, Outcome};
pub use journal::Journal;
pub use queries::RuleQuery;
pub use snapshot::{Edit, SchemaSnapshot};
