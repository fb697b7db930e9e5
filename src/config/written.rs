//! A `[[rule]]` as JSON with the config's own names, which is how the mark records it.

use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::Problems;
use super::document::{Content, Node};
use crate::change::{Op, Route};
use crate::rules::Rule;

/// `route` is the rule's, so that the result depends on no default.
pub(super) fn write(node: &Node, route: Route) -> Rc<str> {
    let mut json = to_json(node);
    if let Value::Object(settings) = &mut json {
        settings.retain(|name, _| !["name", "examples", "sources", "caches"].contains(&name.as_str()));
        settings.insert("db".into(), route.db.to_string().into());
        settings.insert("delay".into(), format!("{}ms", route.delay.as_millis()).into());
    }
    json.to_string().into()
}

/// `None` unless this release understands all of it.
pub fn read_written_rule(json: &str) -> Option<Rule> {
    let node = from_json(serde_json::from_str(json).ok()?)?;
    let unused = Route { db: 0, delay: Duration::ZERO, op: Op::UNLINK };
    let (rule, _) =
        Problems::default().if_none_from(|problems| super::rule::read(&node, unused, problems))?;
    Some(Rule { may_lack_table: false, ..rule })
}

fn to_json(node: &Node) -> Value {
    match &node.content {
        Content::Text(text) => text.as_str().into(),
        Content::List(items) => items.iter().map(to_json).collect(),
        Content::Table(entries) => entries.iter().map(|(name, node)| (name.clone(), to_json(node))).collect(),
    }
}

fn from_json(json: Value) -> Option<Node> {
    let content = match json {
        Value::String(text) => Content::Text(text),
        Value::Array(items) => Content::List(items.into_iter().map(from_json).collect::<Option<_>>()?),
        Value::Object(entries) => {
            let entry = |(name, json)| Some((name, from_json(json)?));
            Content::Table(entries.into_iter().map(entry).collect::<Option<_>>()?)
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => return None,
    };
    Some(Node { place: String::new(), content })
}
