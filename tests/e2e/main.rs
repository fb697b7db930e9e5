//! The binary, driven from outside, on real servers.
//!
//! A test that needs one kind of server has `on_mysql`, `on_mariadb` or `on_kafka` in its name,
//! and one that needs a framework or a tool, `with_` and its name.

mod bloom;
mod cases;
mod changed_rules;
mod commands;
mod frameworks;
mod groups;
mod guarded_sweeps;
mod helm;
mod key_index;
mod language;
mod large_events;
mod learn;
mod local_caches;
mod managed;
mod monitoring;
mod never_stale;
mod on_kafka;
mod other_keys;
mod ownership;
mod pairs;
mod query_rules;
mod reader;
mod recorded_definitions;
mod recovery;
mod refresh;
mod refusals;
mod released;
mod reload;
mod replication;
mod rotation;
mod schema_changes;
mod spring;
mod status_page;
mod support;
mod targets;
mod teams;
mod template_counts;
mod timing;
mod tls;
mod topologies;
mod tracked;
mod unlogged;
mod values;
