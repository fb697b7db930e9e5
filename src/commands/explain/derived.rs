//! What is derived from the rules' queries, in the config's own language.

use serde_json::{Value, json};

use crate::change::TableName;
use crate::commands::terminal::{merged, rule_json};
use crate::config::{PipelineConfig, quoted};
use crate::pipeline::schema::{Catalog, DerivedQuery, Outcome};
use crate::rules::{Condition, DerivedRule, readable};

/// The text and the JSON for each query, or only for those that read this table.
pub fn show(
    config: &PipelineConfig,
    catalog: &Catalog,
    only: Option<&TableName>,
) -> (Vec<String>, Vec<Value>) {
    let is_chosen = |derived: &&DerivedRule| {
        only.is_none_or(|name| derived.rule.table.matches(name, catalog.ignores_case()))
    };
    let show_query = |query: &DerivedQuery| {
        let all = query.derivation().into_iter().flat_map(|derivation| &derivation.rules);
        let rules = Vec::from_iter(all.map(|derived| &**derived).filter(is_chosen));
        (only.is_none() || !rules.is_empty()).then(|| of_query(config, query, &rules))
    };
    catalog.derived_queries().iter().filter_map(show_query).unzip()
}

fn of_query(config: &PipelineConfig, query: &DerivedQuery, rules: &[&DerivedRule]) -> (String, Value) {
    let (setting, place) = (if query.target.is_some() { "value" } else { "query" }, query.place(config));
    let failure = match &query.outcome {
        Outcome::Failed(why) => Some(why.as_str()),
        _ => query.hidden.as_deref(),
    };
    let mut blocks = vec![format!("# From the {setting} at {place}")];
    blocks.extend(failure.map(|why| format!("# Rules are missing: {}", readable(why.as_bytes()))));
    if rules.is_empty() && failure.is_none() {
        blocks.push("# Its own rule does all that it needs.".into());
    }
    blocks.extend(rules.iter().map(|derived| as_toml(derived)));
    let rules = Vec::from_iter(rules.iter().map(|derived| as_json(derived)));
    let json = json!({ "from": setting, "place": place, "failure": failure, "rules": rules });
    (blocks.join("\n\n"), merged(rule_json(config, query.rule), json))
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

fn inline_table(entries: impl IntoIterator<Item = (String, String)>) -> String {
    let entry = |(name, value): (String, String)| {
        let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        format!("{} = {value}", if is_bare { name } else { quoted(&name) })
    };
    format!("{{ {} }}", Vec::from_iter(entries.into_iter().map(entry)).join(", "))
}

fn lookup_of(derived: &DerivedRule) -> Option<String> {
    let lookup = derived.rule.lookup.as_ref()?;
    let sql = lookup.fill(|index| format!(":{}", lookup.parameters()[index]));
    // Each parameter is given a space on either side.
    Some(sql.trim_end().replace("  AND", " AND"))
}

fn as_toml(derived: &DerivedRule) -> String {
    let rule = &derived.rule;
    let mut lines = vec!["[[rule]]".to_owned(), format!("table = {}", quoted(&rule.table.to_string()))];
    let condition = |Condition { column, values, is_negated }: &Condition| {
        let values = match &values[..] {
            [only] => quoted(only),
            several => list(several.iter().map(|value| quoted(value))),
        };
        (column.clone(), if *is_negated { inline_table([("not".to_owned(), values)]) } else { values })
    };
    lines.extend(
        (!rule.when.is_empty()).then(|| format!("when = {}", inline_table(rule.when.iter().map(condition)))),
    );
    lines.extend(lookup_of(derived).map(|sql| format!("lookup = {}", quoted(&sql))));
    let target = |settings: Vec<(&str, String)>| match &settings[..] {
        [("key", template)] => quoted(template),
        _ => inline_table(settings.iter().map(|(name, template)| ((*name).to_owned(), quoted(template)))),
    };
    lines.push(format!("keys = {}", list(derived.written_targets().map(target))));
    if !rule.ignore_columns.is_empty() {
        lines.push(format!("ignore_columns = {}", list(rule.ignore_columns.iter().map(|name| quoted(name)))));
    }
    let holes = derived.holes().map(|(name, why)| format!("# {{{name}}} is a hole: {why}"));
    lines.extend(holes.map(|line| readable(line.as_bytes())));
    if derived.targets.iter().any(|&target| derived.is_refreshed(target)) {
        lines.push("# A key with a `value` is loaded again.".into());
    }
    lines.join("\n")
}

fn as_json(derived: &DerivedRule) -> Value {
    let condition = |Condition { column, values, is_negated }: &Condition| {
        (column.clone(), if *is_negated { json!({ "not": values }) } else { json!(values) })
    };
    json!({
        "table": derived.rule.table.as_name().to_string(),
        "when": Value::from_iter(derived.rule.when.iter().map(condition)),
        "lookup": lookup_of(derived),
        "keys": Vec::from_iter(derived.written_targets().map(Value::from_iter)),
        "ignore_columns": derived.rule.ignore_columns,
        "holes": Value::from_iter(derived.holes()),
    })
}
