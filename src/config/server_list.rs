//! `[[mysql]]` and `[[redis]]`: several servers of a kind, each with a name.

use std::collections::HashSet;

use super::document::{Content, Node, Section};
use super::{Problem, Problems};

const MAX_NAME_LENGTH: usize = 60;

/// A source or a cache. That of a single `[mysql]` or `[redis]` has no name.
pub(super) struct Server<T> {
    pub name: Option<String>,
    pub place: String,
    pub settings: T,
}

/// The entries of `[[kind]]`, or the one `[kind]`. `read` gets a config that has only one, as `[kind]`.
pub(super) fn read_all<T>(
    root: Section,
    kind: &str,
    problems: &mut Problems,
    read: impl Fn(Section, &mut Problems) -> Option<T>,
) -> Option<Vec<Server<T>>> {
    let Some(Content::List(entries)) =
        root.get(kind).map(|node| &node.content).filter(|_| is_list(root.get(kind)))
    else {
        return Some(vec![Server { name: None, place: root.place.into(), settings: read(root, problems)? }]);
    };
    let mut taken = HashSet::new();
    let read_entry = |entry: &Node| {
        let (place, mut settings) = (entry.place.clone(), entry.entries(problems).to_vec());
        settings.retain(|(setting, _)| setting != "name");
        let unnamed = [(kind.to_owned(), Node { place: place.clone(), content: Content::Table(settings) })];
        let settings = read(Section::new(&place, &unnamed), problems);
        let Some(node) = entry.get("name") else {
            problems
                .add(&place, format!("`name` is missing; give each [[{kind}]] one, like name = \"main\""));
            return None;
        };
        let name = node.value(problems, |text| match parse_name(text)? {
            name if taken.insert(in_variables(&name)) => Ok(name),
            name => Err(format!("another [[{kind}]] has a name like {name:?}; give each its own")),
        });
        Some(Server { name: Some(name?), place, settings: settings? })
    };
    Vec::from_iter(entries.iter().map(read_entry)).into_iter().collect()
}

pub(super) fn is_list(node: Option<&Node>) -> bool {
    matches!(node, Some(Node { content: Content::List(entries), .. }) if !entries.is_empty())
}

/// With a dot, two pairs could have the same topic.
fn parse_name(text: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    if (1..=MAX_NAME_LENGTH).contains(&text.len()) && text.chars().all(allowed) {
        return Ok(text.to_owned());
    }
    Err(format!(
        "`name` goes into Redis keys and Kafka topics; use up to {MAX_NAME_LENGTH} letters, digits, `_` and `-`"
    ))
}

/// A name as environment variables spell it.
pub(super) fn in_variables(name: &str) -> String {
    name.replace('-', "_").to_uppercase()
}

pub(super) fn name_of(entry: &Node) -> Option<&str> {
    if let Content::Text(name) = &entry.get("name")?.content { Some(name) } else { None }
}

/// Lays a variable over a list. `path` is a setting for every entry, or an entry's name, a dot and a setting.
pub(super) fn overlay(entries: &mut [Node], kind: &str, path: &str, value: Node) -> Result<(), Problem> {
    let (name, setting) = path.rsplit_once('.').map_or((None, path), |(name, setting)| (Some(name), setting));
    let name = name.map(|name| in_variables(&name.replace('.', "__")));
    let example = in_variables(entries.first().and_then(name_of).unwrap_or("name"));
    let mut chosen = Vec::from_iter(
        entries.iter_mut().filter(|entry| name.is_none() || name == name_of(entry).map(in_variables)),
    );
    let cause = match chosen.len() {
        _ if setting == "name" => "a server's `name` comes only from the file".to_owned(),
        0 => format!("no [[{kind}]] has this name"),
        2.. if setting == "url" => format!("there are several [[{kind}]], which can't have the same URL"),
        _ => {
            chosen.iter_mut().for_each(|entry| entry.set(&[setting], value.clone()));
            return Ok(());
        }
    };
    let fix = format!("write it like UNSTALE_{}__{example}__URL", kind.to_uppercase());
    Err(Problem::new(value.place, format!("{cause}; {fix}")))
}
