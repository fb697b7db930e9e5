//! What the commands share in how they show things.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use super::pairs::PairOutput;
use crate::change::{Outline, RuleId, TargetKind};
use crate::config::PipelineConfig;
use crate::pipeline::sweep::Sought;
use crate::rules::{Owner, readable, sketch};

/// A line on standard error, if that is a terminal, until it is dropped.
pub fn progress(message: &'static str) -> ProgressBar {
    if PairOutput::current().is_some() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("it is valid");
    let bar = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.set_message(message);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// The same for work whose size is known, roughly.
pub fn bar(things: &str, length: u64) -> ProgressBar {
    if PairOutput::current().is_some() {
        return ProgressBar::hidden();
    }
    let template = format!("{{wide_bar}} {{human_pos}} of about {{human_len}} {things}, {{eta}} left");
    let style = ProgressStyle::with_template(&template).expect("it is valid");
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Writes to standard output, and returns whether anybody still reads. A closed pipe is the reader's choice.
/// Any other failure ends the program, since a script would take what is cut short for the whole.
pub fn print(text: impl AsRef<[u8]>) -> bool {
    let of_pair = PairOutput::current().map(|pair| pair.accept(&String::from_utf8_lossy(text.as_ref())));
    let mut out = std::io::stdout().lock();
    match out.write_all(of_pair.as_ref().map_or(text.as_ref(), String::as_bytes)).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            remark(format!("error: standard output can't be written: {error}"));
            std::process::exit(1)
        }
        written => written.is_ok(),
    }
}

/// Writes a line to standard error, so that it stays out of piped output.
pub fn remark(line: impl std::fmt::Display) {
    let _ = match PairOutput::current() {
        Some(pair) => write!(std::io::stderr(), "{}", pair.label(&line.to_string())),
        None => writeln!(std::io::stderr(), "{line}"),
    };
}

/// Such as `1 key` or `2 keys`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Such as `shop.products (config.toml:12:1)`.
pub fn rule_title(config: &PipelineConfig, rule: RuleId) -> String {
    format!("{} ({})", config.rules.rules[rule].title(), config.places[&Owner::Rule(rule)].table)
}

/// The fields that say which rule is meant.
pub fn rule_json(config: &PipelineConfig, rule: RuleId) -> Value {
    let (place, rule) = (&config.places[&Owner::Rule(rule)].table, &config.rules.rules[rule]);
    let json = json!({ "rule": place, "table": rule.table.as_name().to_string(), "db": rule.route.db });
    merged(json, rule.name.as_ref().map(|name| json!({ "name": name })).unwrap_or_default())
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

/// Something in Redis that a change invalidates, as commands show it. A hole shows as `*`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ShownTarget {
    /// The setting that the config names it by, such as `hash` or `pattern`.
    pub kind: &'static str,
    key: Vec<u8>,
    /// Such as a hash's field, with the name of its setting.
    part: Option<(&'static str, Vec<u8>)>,
    /// Plain keys and patterns are shown without their kind.
    is_labelled: bool,
}

impl ShownTarget {
    pub fn new(kind: TargetKind, key: &[u8], part: Option<&[u8]>) -> Self {
        let part = kind.part_setting().zip(part.map(<[u8]>::to_vec));
        Self { kind: kind.name, key: key.to_vec(), part, is_labelled: kind != TargetKind::KEY }
    }

    /// A key that gets a new value.
    pub fn value(key: &[u8]) -> Self {
        Self { kind: "value", key: key.to_vec(), part: None, is_labelled: true }
    }

    pub fn of((key, removal): &Sought) -> Self {
        Self::of_outlines(removal.kind, key, removal.part.as_ref())
    }

    pub fn of_outlines(kind: TargetKind, key: &Outline, part: Option<&Outline>) -> Self {
        let shown = Self::new(kind, &sketch(key), part.map(sketch).as_deref());
        Self { kind: kind.setting(key.has_hole()), ..shown }
    }

    pub fn text(&self) -> String {
        let mut text = readable(&self.key);
        if self.is_labelled {
            text = format!("{} {text}", self.kind);
        }
        if let Some((setting, part)) = &self.part {
            text += &format!(" {setting} {}", readable(part));
        }
        text
    }

    pub fn json(&self) -> Value {
        let part = self.part.as_ref().map(|(setting, part)| json!({ *setting: bytes_json(part) }));
        merged(json!({ "kind": self.kind, "key": bytes_json(&self.key) }), part.unwrap_or_default())
    }
}
