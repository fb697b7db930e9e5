//! Keeps a Redis cache from going stale by tailing MySQL's binary log.
//!
//! `docs/architecture.md` follows a change through these modules, and `tests/imports.rs` says which of
//! them may import which.

// The pipeline's futures nest more deeply than the compiler lays out by default.
#![recursion_limit = "256"]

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
