//! The pipeline's side of MySQL: keeping a reader on the log, and noticing what the log does not show.

mod catch_up;
mod promotion;
mod restores;
mod tail;
mod time_zone;
mod watch;

pub use catch_up::CatchUp;
pub use tail::Tail;
pub use watch::{SourceReport, SourceWatch};
