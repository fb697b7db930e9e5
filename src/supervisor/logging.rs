//! Logs go to standard error: as text for a person at a terminal, otherwise as lines of JSON.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config;

pub fn start(log: &config::Log) {
    let at_terminal = stderr().is_terminal();
    let layer =
        tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let layer = if log.json.unwrap_or(!at_terminal) {
        layer.json().flatten_event(true).with_span_list(false).boxed()
    } else {
        layer.with_ansi(at_terminal).boxed()
    };
    // Libraries are left out: what they log has not been checked for secrets.
    tracing_subscriber::registry().with(layer).with(Targets::new().with_target("unstale", log.level)).init();
}
