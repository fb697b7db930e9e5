//! What needs two servers.

pub mod bloom;
pub mod census;
pub mod check;
pub mod draft;
pub mod explain;
pub mod lookup;
pub mod sweep;
pub mod visible;
