//! `unstale explain`: shows what is derived from queries, or the keys of one row and whether they are cached.

mod derived;
mod keys;

use serde_json::{Value, json};
use unstale_client::bloom::Answer;

use self::keys::{BloomAnswer, ExplainedKey, explain};
use super::terminal::{self, ShownTarget, bytes_json, counted, merged};
use super::{ConfigFile, Output, tables};
use crate::commands::pairs::Inapplicable;
use crate::config::{PipelineConfig, Problems};
use crate::pipeline::preflight;
use crate::rules::{Target, readable};

/// The options of `unstale explain`.
#[derive(clap::Args)]
pub struct Options {
    /// Such as shop.products, or just products. With no values, only its derived rules are shown
    table: Option<String>,
    /// The row's values, with NULL for NULL. Given its primary key, the rest is read from MySQL
    #[arg(value_name = "COLUMN=VALUE", value_parser = parse_value)]
    values: Vec<(String, Option<Vec<u8>>)>,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

fn parse_value(text: &str) -> Result<(String, Option<Vec<u8>>), &'static str> {
    let (column, value) = text.split_once('=').ok_or("write a column and its value, like id=42")?;
    Ok((column.to_owned(), (value != "NULL").then(|| value.into())))
}

pub async fn run(options: Options) -> anyhow::Result<u8> {
    options.file.for_each_pair(options.output, async |config| show(&options, config).await).await
}

async fn show(options: &Options, config: PipelineConfig) -> anyhow::Result<()> {
    let progress = terminal::progress("reading the schema");
    let catalog = tables::read(&config).await?;
    let table = options.table.as_ref().map(|name| tables::named(&catalog, name)).transpose()?;
    let (derived_text, derived) = derived::show(&config, &catalog, table.as_ref().map(|table| table.name()));
    let Some(table) = table.filter(|_| !options.values.is_empty()) else {
        drop(progress);
        anyhow::ensure!(
            !derived.is_empty(),
            Inapplicable(
                "no rule is derived from a query; name a table and a row, like `products id=42`".into()
            )
        );
        options.output.print(&json!({ "derived": derived }), &derived_text.join("\n\n"));
        return Ok(());
    };
    let mut problems = Problems::default();
    preflight::add_mismatches(&config, [&table], &mut problems);
    problems.into_result()?;
    let explanation =
        explain(&config, &mut catalog.into_session(), &table, &options.values, &progress).await?;
    drop(progress);

    let origin = match explanation.is_stored {
        Some(true) => "the row is in MySQL",
        Some(false) => "MySQL has no such row, so only the given values are known",
        None => "the given values name no one row, so only they are known",
    };
    let mut lines = vec![format!("{}: {origin}", readable(table.name().to_string().as_bytes()))];
    let (mut keys, mut filters) = (Vec::new(), Vec::new());
    for entries in explanation.entries.chunk_by(|a, b| a.rule == b.rule) {
        let rule = &config.rules.rules[entries[0].rule];
        let db = if rule.route.db == config.redis.db() {
            String::new()
        } else {
            format!(", in database {}", rule.route.db)
        };
        lines.push(format!("\nrule {}{db}", terminal::rule_title(&config, entries[0].rule)));
        for (line, json) in entries.iter().map(|entry| show_entry(&config, entry)) {
            lines.push(line);
            keys.push(json);
        }
    }
    for (line, json) in explanation.items.iter().map(|item| show_item(&config, item)) {
        lines.push(line);
        filters.push(json);
    }
    lines.extend(derived_text.iter().map(|text| format!("\n{text}")));
    let json = json!({
        "table": table.name().to_string(), "stored": explanation.is_stored, "keys": keys, "filters": filters,
        "derived": derived
    });
    options.output.print(&json, &lines.join("\n"));
    Ok(())
}

fn show_entry(config: &PipelineConfig, entry: &ExplainedKey) -> (String, Value) {
    let Target { kind, key: template, .. } = &config.rules.rules[entry.rule].targets[entry.target];
    let json = merged(terminal::rule_json(config, entry.rule), json!({ "template": template.text() }));
    let filled = match &entry.filled {
        Ok(filled) => filled,
        Err(why) => {
            let line = format!("  {:<10} {}: {why}", "no key", readable(template.text().as_bytes()));
            return (line, merged(json, json!({ "key": null, "why": why })));
        }
    };
    let shown = ShownTarget::of_outlines(*kind, &filled.key, filled.part.as_ref());
    let count = &entry.count;
    let is_many = kind.lists_keys || kind.pattern_setting == Some(shown.kind);
    let is_cached = (!kind.only_announces && !count.is_assumed).then_some(count.entries > 0);
    let state = match is_cached {
        None if kind.only_announces => "announces".into(),
        None => "unknown".into(),
        Some(_) if is_many => counted(count.entries, "key"),
        Some(true) => "cached".into(),
        Some(false) => "absent".into(),
    };
    let mut line = format!("  {state:<10} {}", shown.text());
    line.extend(count.is_assumed.then_some(": Redis refuses TYPE; allow +type"));
    let mut json = merged(merged(json, shown.json()), json!({ "cached": is_cached }));
    if is_many {
        line.extend(count.samples.iter().map(|key| format!("\n{:15}{}", "", readable(key))));
        let samples = Vec::from_iter(count.samples.iter().map(|key| bytes_json(key)));
        json = merged(json, json!({ "matched": count.entries, "samples": samples }));
    }
    (line, json)
}

fn show_item(config: &PipelineConfig, item: &BloomAnswer) -> (String, Value) {
    let name = &config.rules.blooms[item.filter].name;
    let (line, json) = match &item.answer {
        Ok((text, answer)) => {
            let word = if *answer == Answer::Absent { "absent" } else { "maybe" };
            let why = item.why_unusable.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            (
                format!("{word:<10} {}{why}", readable(text)),
                json!({ "item": bytes_json(text), "answer": word, "why": item.why_unusable }),
            )
        }
        Err(why) => (format!("{:<10} {why}", "no item"), json!({ "item": null, "why": why })),
    };
    (format!("\nfilter {name}\n  {line}"), merged(json!({ "name": name }), json))
}
