//! What needs two servers.

pub mod bloom;
pub mod census;
pub mod check;
pub mod coverage;
pub mod draft;
mod error;
pub mod explain;
pub mod lookup;
pub mod ownership;
pub mod sweep;
pub mod time_zone;
pub mod value;
pub mod visible;

pub use error::Error;
