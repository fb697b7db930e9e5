//! What needs two servers.

pub mod bloom;
pub mod check;
mod error;
pub mod lookup;
pub mod sweep;
pub mod value;
pub mod visible;

pub use error::Error;
