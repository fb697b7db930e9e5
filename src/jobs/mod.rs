//! What needs two servers.

pub mod bloom;
pub mod census;
pub mod check;
pub mod draft;
mod error;
pub mod explain;
pub mod lookup;
pub mod sweep;
pub mod value;
pub mod visible;

pub use error::Error;
