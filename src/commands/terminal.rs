//! What the commands share in how they show things.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use crate::change::{Removal, RuleId};
use crate::config::PipelineConfig;
use crate::pipeline::sweep::Sought;
use crate::rules::{Owner, readable, sketch};

/// A line on standard error, if that is a terminal, until it is dropped.
pub fn progress(message: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("it is valid");
    let bar = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.set_message(message);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// The same for work whose size is known, roughly.
pub fn bar(things: &str, length: u64) -> ProgressBar {
    let template = format!("{{wide_bar}} {{human_pos}} of about {{human_len}} {things}, {{eta}} left");
    let style = ProgressStyle::with_template(&template).expect("it is valid");
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Writes to standard output, and returns whether anybody still reads. A closed pipe is the reader's choice.
/// Any other failure ends the program, since a script would take what is cut short for the whole.
pub fn print(text: impl AsRef<[u8]>) -> bool {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            remark(format!("error: standard output can't be written: {error}"));
            std::process::exit(1)
        }
        written => written.is_ok(),
    }
}

/// For the person, not for the pipe.
pub fn remark(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Such as `1 key` or `2 keys`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Such as `shop.products (config.toml:12:1)`.
pub fn rule_title(config: &PipelineConfig, rule: RuleId) -> String {
    format!("{} ({})", config.rules.rules[rule].table, config.places[&Owner::Rule(rule)].table)
}

/// The fields that say which rule is meant.
pub fn rule_json(config: &PipelineConfig, rule: RuleId) -> Value {
    let (place, rule) = (&config.places[&Owner::Rule(rule)].table, &config.rules.rules[rule]);
    json!({ "rule": place, "table": rule.table.as_name().to_string(), "db": rule.route.db })
}

/// Text as it is, and other bytes as `{"hex": ...}`.
pub fn bytes_json(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| json!({ "hex": hex::encode(bytes) }), Value::from)
}

/// An object with the fields of both.
pub fn merged(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}

/// Something in Redis that a change reaches. A hole shows as `*`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Reached {
    /// As the config calls it.
    pub kind: &'static str,
    pub key: Vec<u8>,
    /// A hash's field, or a stream's item.
    pub part: Option<Vec<u8>>,
}

impl Reached {
    pub fn of((key, removal): &Sought) -> Self {
        let (kind, part) = match removal {
            Removal::Fields(field) => ("hash", Some(sketch(field))),
            Removal::Tag => ("tag", None),
            Removal::Stream => ("stream", None),
            _ if key.rest.is_empty() => ("key", None),
            _ => ("pattern", None),
        };
        Self { kind, key: sketch(key), part }
    }

    fn part_name(&self) -> &'static str {
        if self.kind == "hash" { "field" } else { "item" }
    }

    pub fn text(&self) -> String {
        match (self.kind, readable(&self.key), &self.part) {
            ("key" | "pattern", key, _) => key,
            (kind, key, None) => format!("{kind} {key}"),
            (kind, key, Some(part)) => format!("{kind} {key} {} {}", self.part_name(), readable(part)),
        }
    }

    pub fn json(&self) -> Value {
        let part = self.part.as_ref().map(|part| json!({ self.part_name(): bytes_json(part) }));
        merged(json!({ "kind": self.kind, "key": bytes_json(&self.key) }), part.unwrap_or_default())
    }
}
