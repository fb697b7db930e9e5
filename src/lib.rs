//! Keeps a Redis cache from going stale by tailing MySQL's binary log.
//!
//! `docs/architecture.md` follows a change through these modules, and `tests/imports.rs` says which of
//! them may import which.

mod change;
pub mod commands;
mod config;
mod engine;
mod http;
mod kafka;
mod mysql;
mod pipeline;
mod redis;
mod rules;
mod sql;
mod supervisor;
mod targets;
mod telemetry;
