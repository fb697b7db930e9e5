//! Reads a Redis cache that the `unstale` daemon keeps fresh. Start with [`Cache`].
//!
//! The other modules are what readers share with the daemon.

pub mod barrier;
pub mod bloom;
pub mod cache;
pub mod deployment;
pub mod mark;
mod pace;
mod password_file;
mod polls;
pub mod sources;
pub mod tracked;

pub use bytes::Bytes;
pub use cache::{Cache, Key};
pub use deployment::Redis;
pub use pace::Pace;
pub use password_file::PasswordFile;
