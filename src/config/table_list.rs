//! `table = ["shop.orders", "archive.orders_*"]`, which stands for one rule for each entry.
//!
//! So each entry is checked, recorded in the mark and swept by itself, and nothing else knows of lists.

use super::document::{Content, Node};
use crate::rules::TablePattern;

pub(super) const MAX_TABLES: usize = 1000;

/// The config with a copy of each such rule for each of its tables. A list that is empty or too long stays,
/// for the rule's reader to refuse.
pub(super) fn expand(root: &Node) -> Node {
    let mut expanded = root.clone();
    if let Some(rules) = root.get("rule") {
        let content = Content::List(rules.items().iter().flat_map(for_each_table).collect());
        expanded.set(&["rule"], Node { place: rules.place.clone(), content });
    }
    expanded
}

fn for_each_table(rule: &Node) -> Vec<Node> {
    let tables = match rule.get("table").map(|node| &node.content) {
        Some(Content::List(tables)) if (1..=MAX_TABLES).contains(&tables.len()) => tables,
        _ => return vec![rule.clone()],
    };
    let mut examples = vec![Vec::new(); tables.len()];
    for example in rule.get("examples").map_or(&[][..], Node::items) {
        examples[entry_for(example, tables).unwrap_or(0)].push(example.clone());
    }
    let copy = |(table, examples): (&Node, Vec<Node>)| {
        let mut copy = rule.clone();
        copy.set(&["table"], table.clone());
        copy.set(&["examples"], Node { place: rule.place.clone(), content: Content::List(examples) });
        copy
    };
    tables.iter().zip(examples).map(copy).collect()
}

/// The first entry that matches the example's `table`, if it names one.
fn entry_for(example: &Node, tables: &[Node]) -> Option<usize> {
    let pattern = |node: &Node| match &node.content {
        Content::Text(text) => text.parse::<TablePattern>().ok(),
        _ => None,
    };
    let name = pattern(example.get("table")?)?.as_name();
    tables.iter().position(|table| pattern(table).is_some_and(|pattern| pattern.matches(&name, true)))
}
