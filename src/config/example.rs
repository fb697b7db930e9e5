//! The `examples` of a `[[rule]]`.

use super::Problems;
use super::document::{Content, Node};
use crate::change::RuleId;
use crate::rules::{Example, ExpectedKey, TablePattern};

/// An example, with its rule and the place where it was written.
#[derive(Clone)]
pub struct PlacedExample {
    pub rule: RuleId,
    pub place: String,
    pub example: Example,
}

/// Reads the examples of the rule that `node` is.
pub(super) fn read_all(rule: RuleId, node: &Node, problems: &mut Problems) -> Vec<PlacedExample> {
    let placed = |node: &Node| {
        let example = problems.if_none_from(|problems| read(node, problems))?;
        Some(PlacedExample { rule, place: node.place.clone(), example })
    };
    node.get("examples").map_or(&[][..], Node::items).iter().filter_map(placed).collect()
}

fn read(node: &Node, problems: &mut Problems) -> Option<Example> {
    let section = node.section(&["row", "null", "table", "keys"], problems);
    let table = section.value("table", problems, |text| Ok(text.parse::<TablePattern>()?.as_name()));
    let nulls = section.values("null", problems, |name| Ok((name.to_owned(), None)));
    let keys = section.require("keys", "keys = [\"product:7\"]", problems);
    let row = texts(section.require("row", "row = { id = 7 }", problems)?, problems);
    Some(Example {
        table,
        row: row.into_iter().map(|(name, text)| (name, Some(text))).chain(nulls).collect(),
        entries: keys?.items().iter().map(|node| entry(node, problems)).collect(),
    })
}

fn entry(node: &Node, problems: &mut Problems) -> ExpectedKey {
    let settings = match &node.content {
        Content::Text(key) => vec![("key".to_owned(), key.clone())],
        _ => texts(node, problems),
    };
    settings.into_iter().map(|(name, text)| (name, text.into_bytes())).collect()
}

fn texts(table: &Node, problems: &mut Problems) -> Vec<(String, String)> {
    let entries = table.entries(problems).iter();
    entries
        .filter_map(|(name, node)| node.value(problems, |text| Ok((name.clone(), text.to_owned()))))
        .collect()
}
