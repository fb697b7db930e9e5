//! Reads the `[[rule]]` sections.

use std::collections::HashMap;

use super::document::{Content, Node, Section};
use super::value::{choose, parse_delay};
use super::{PlacedExample, Problems, condition, example, query, table_list, target};
use crate::change::{ChangeKind, Route};
use crate::rules::{Encoding, Rule, TablePattern, Target};
use crate::sql::Query;

const MAX_RULES: usize = 100_000;
const MAX_NAME_CHARACTERS: usize = 100;
const SETTINGS: [&str; 16] = [
    "name",
    "sources",
    "caches",
    "table",
    "query",
    "database",
    "keys",
    "ignore_columns",
    "when",
    "on",
    "db",
    "delay",
    "encoding",
    "lookup",
    "match",
    "examples",
];
const CHANGE_KINDS: [(&str, ChangeKind); 3] =
    [("insert", ChangeKind::Insert), ("update", ChangeKind::Update), ("delete", ChangeKind::Delete)];

/// Where a rule's `table` or `query`, and each of its `keys` were written, for messages.
#[derive(Clone)]
pub struct RulePlaces {
    pub table: String,
    pub targets: Vec<String>,
}

pub(super) fn read_all(
    root: Section,
    default: Route,
    problems: &mut Problems,
) -> (Vec<Rule>, Vec<RulePlaces>, Vec<PlacedExample>) {
    let nodes = root.get("rule").map_or(&[][..], Node::items);
    if nodes.len() > MAX_RULES {
        problems.add(
            root.place,
            format!("there are more than {MAX_RULES} rules; cover sharded tables with one wildcard"),
        );
        return Default::default();
    }
    let (mut rules, mut examples) = (Vec::new(), Vec::new());
    for node in nodes {
        let (id, known) = (rules.len(), problems.0.len());
        rules.extend(read(node, default, problems));
        let is_whole = problems.0.len() == known && rules.len() > id;
        examples.extend(example::read_all(id, node, problems).into_iter().filter(|_| is_whole));
    }
    let (rules, places) = rules.into_iter().unzip();
    (rules, places, examples)
}

pub(super) fn read(node: &Node, default: Route, problems: &mut Problems) -> Option<(Rule, RulePlaces)> {
    let section = node.section(&SETTINGS, problems);
    let (table_node, table, mut queries) = match section.get("query") {
        Some(node) => {
            let (queries, table) = query::read(node, section, problems).unzip();
            (Some(node), table, queries)
        }
        None => {
            if let Some(node) = section.get("database") {
                problems.add(
                    &node.place,
                    "`database` is for the tables of a `query`; write it in `table`, like \"shop.products\"",
                );
            }
            let node = section.require("table", "table = \"shop.products\", or a `query`", problems);
            (node, node.and_then(|node| read_table(node, problems)), None)
        }
    };
    let keys = section.require("keys", "keys = [\"product:{id}\"]", problems).map_or(&[][..], Node::items);
    for name in ["keys", "on"] {
        if let Some(node) = section.get(name).filter(|node| node.items().is_empty()) {
            problems.add(
                &node.place,
                format!("`{name}` is empty, so the rule would do nothing; fill it, or remove the rule"),
            );
        }
    }
    let read_target = |node: &Node| {
        let mut target = target::read(node, problems)?;
        problems.accept(&node.place, table.iter().try_for_each(|table| use_wildcards(&mut target, table)))?;
        problems.accept(
            &node.place,
            queries.iter_mut().try_for_each(|queries| query::add_target(queries, &target)),
        )?;
        Some((target, node.place.clone()))
    };
    let mut read = (Vec::with_capacity(keys.len()), Vec::with_capacity(keys.len()));
    read.extend(keys.iter().filter_map(read_target));
    let (mut targets, mut places) = read;
    let db = section.value("db", problems, |text| {
        text.parse().map_err(|_| "`db` must be the number of a Redis database, such as 0".into())
    });
    let delay = section.value("delay", problems, parse_delay);
    let on = match section.get("on") {
        Some(node) => node.values(problems, |text| choose(text, &CHANGE_KINDS)),
        None => CHANGE_KINDS.map(|(_, kind)| kind).into(),
    };
    let when = section.get("when").map(|node| condition::read_all(node, problems)).unwrap_or_default();
    let ignore_columns = section.values("ignore_columns", problems, |text| Ok(text.to_owned()));
    let encoding = section.value("encoding", problems, |text| {
        choose(text, &[("utf8", Encoding::Utf8), ("java", Encoding::Java)])
    });
    let exact_spelling =
        section.value("match", problems, |text| choose(text, &[("exact", true), ("collation", false)]));
    let lookup = section.value("lookup", problems, |text| {
        let query = text.parse()?;
        table.iter().try_for_each(|table| check_wildcards(&query, table)).map(|()| query)
    });
    // Without its lookup, whether that is faulty or misspelt, the keys would seem to name missing columns.
    let is_misspelt = |(name, text): (&str, &str)| {
        queries.is_none() && !SETTINGS.contains(&name) && text.parse::<Query>().is_ok()
    };
    if lookup.is_none() && (section.get("lookup").is_some() || section.texts().any(is_misspelt)) {
        (targets, places) = Default::default();
    }

    let route = Route { db: db.unwrap_or(default.db), delay: delay.unwrap_or(default.delay), ..default };
    let rule = Rule {
        name: section.value("name", problems, parse_rule_name),
        position: None,
        may_lack_table: section.get("sources").is_none(),
        table: table?,
        targets,
        route,
        on,
        when,
        ignore_columns,
        encoding: encoding.unwrap_or_default(),
        lookup: lookup.filter(|_| queries.is_none()),
        query: queries,
        exact_spelling: exact_spelling.unwrap_or(false),
    };
    Some((rule, RulePlaces { table: table_node?.place.clone(), targets: places }))
}

fn parse_rule_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    if (1..=MAX_NAME_CHARACTERS).contains(&name.chars().count()) && !name.contains(char::is_control) {
        return Ok(name.to_owned());
    }
    Err(format!(
        "a rule's `name` must be one line of 1 to {MAX_NAME_CHARACTERS} characters; write it like \"order pages\""
    ))
}

/// Two rules of one name could not be told apart in the metrics. `rules` are as they were written.
pub(super) fn check_names(rules: &[Node], problems: &mut Problems) {
    let mut places = HashMap::new();
    for node in rules.iter().filter_map(|rule| rule.get("name")) {
        if let Content::Text(name) = &node.content
            && let Some(other) = places.insert(name.trim(), &node.place)
        {
            problems.add(
                &node.place,
                format!("the rule at {other} is named {name:?} too; give each its own name"),
            );
        }
    }
}

/// A list of tables gets here only if [`table_list::expand`] could not take it apart.
fn read_table(node: &Node, problems: &mut Problems) -> Option<TablePattern> {
    if !matches!(node.content, Content::List(_)) {
        return node.value(problems, str::parse);
    }
    let most = table_list::MAX_TABLES;
    problems.add(
        &node.place,
        format!(
            "a list for `table` needs from 1 to {most} names; write it like [\"shop.orders\", \"archive.orders_*\"]"
        ),
    );
    None
}

/// Has the target's `{@1}`, `{@2}` and so on stand for the table's wildcards.
fn use_wildcards(target: &mut Target, table: &TablePattern) -> Result<(), String> {
    target.key.use_wildcards_of(table)?;
    target.part.iter_mut().try_for_each(|part| part.use_wildcards_of(table))?;
    target.value.iter().try_for_each(|value| check_wildcards(&value.query, table))
}

fn check_wildcards(query: &Query, table: &TablePattern) -> Result<(), String> {
    query.name_parts().try_for_each(|part| table.check(part))
}
