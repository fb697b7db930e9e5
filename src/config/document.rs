//! The config file as a tree whose nodes know their places.
//!
//! No message here quotes a value or a line: either could hold a password.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Problem, Problems, except};
use crate::rules::suggest;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// A value in the config, with the place where it was written.
#[derive(Clone)]
pub struct Node {
    pub place: String,
    pub content: Content,
}

/// What a [`Node`] contains.
#[derive(Clone)]
pub enum Content {
    /// A string, or a number or boolean as text.
    Text(String),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

/// `fix` ends the message if the file can't be read.
pub fn read(path: &Path, fix: &str) -> Result<String, Problem> {
    let problem = |message| Problem::new(path.display(), message);
    let bytes = read_bytes(path).map_err(|error| problem(format!("can't be read: {error}; {fix}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(problem(format!("is larger than 16 MiB; {fix}")));
    }
    Ok(decode(&bytes))
}

/// Stops one byte past the limit.
pub fn read_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
}

pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

pub fn parse(file: &str, text: &str) -> Result<Node, Problems> {
    let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
    let mut parser = Parser { file, line_starts, problems: Problems::default() };
    let table = DeTable::parse(text).map_err(|error| {
        let place = parser.place(error.span().map_or(0, |span| span.start));
        Problem::new(place, format!("this is not valid TOML: {}; mend the line", error.message().trim()))
    })?;
    let content = parser.table(table.into_inner());
    parser.problems.into_result()?;
    Ok(Node { place: file.to_owned(), content })
}

struct Parser<'a> {
    file: &'a str,
    line_starts: Vec<usize>,
    problems: Problems,
}

impl Parser<'_> {
    fn place(&self, offset: usize) -> String {
        let line = self.line_starts.partition_point(|&start| start <= offset);
        format!("{}:{line}:{}", self.file, offset - self.line_starts[line - 1] + 1)
    }

    fn table(&mut self, table: DeTable) -> Content {
        let mut entries = Vec::from_iter(table);
        entries.sort_by_key(|(key, _)| key.span().start);
        let entry = |(key, value): (Spanned<std::borrow::Cow<str>>, Spanned<DeValue>)| {
            let node = self.node(key.span().start, value.into_inner());
            (key.into_inner().into_owned(), node)
        };
        Content::Table(entries.into_iter().map(entry).collect())
    }

    fn node(&mut self, offset: usize, value: DeValue) -> Node {
        let place = self.place(offset);
        let content = match value {
            DeValue::String(text) => {
                if text.contains(char::REPLACEMENT_CHARACTER) {
                    self.problems.add(&place, "this text is not UTF-8; save the file as UTF-8");
                }
                Content::Text(text.into_owned())
            }
            DeValue::Integer(n) => Content::Text(
                i128::from_str_radix(n.as_str(), n.radix()).map_or_else(|_| n.to_string(), |n| n.to_string()),
            ),
            DeValue::Float(n) => Content::Text(n.as_str().to_owned()),
            DeValue::Boolean(flag) => Content::Text(flag.to_string()),
            DeValue::Datetime(time) => Content::Text(time.to_string().replacen('T', " ", 1)),
            DeValue::Array(items) => Content::List(
                items.into_iter().map(|item| self.node(item.span().start, item.into_inner())).collect(),
            ),
            DeValue::Table(table) => self.table(table),
        };
        Node { place, content }
    }
}

impl Node {
    /// Reads a single value with `parse`.
    pub fn value<T>(
        &self,
        problems: &mut Problems,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let value = match &self.content {
            Content::Text(text) => parse(text),
            _ => Err("a single value belongs here, not a list or a table; write it in quotes".into()),
        };
        problems.accept(&self.place, value)
    }

    /// The items of a list. Anything else counts as a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.content {
            Content::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn items_mut(&mut self) -> &mut [Node] {
        match self {
            Self { content: Content::List(items), .. } => items,
            _ => std::slice::from_mut(self),
        }
    }

    pub fn values<T>(&self, problems: &mut Problems, parse: impl Fn(&str) -> Result<T, String>) -> Vec<T> {
        self.items().iter().filter_map(|item| item.value(problems, &parse)).collect()
    }

    pub fn entries(&self, problems: &mut Problems) -> &[(String, Node)] {
        match &self.content {
            Content::Table(entries) => entries,
            _ => {
                problems.add(&self.place, "a table belongs here; write a [section], or { name = value }");
                &[]
            }
        }
    }

    /// A table's settings, of which all but the `known` are refused.
    pub fn section(&self, known: &[&str], problems: &mut Problems) -> Section<'_> {
        let entries = self.entries(problems);
        for (name, node) in entries.iter().filter(|(name, _)| !known.contains(&name.as_str())) {
            let message = match name.as_str() {
                "except" => except::MISPLACED.to_owned(),
                "include" => except::MISPLACED.replace("except", "include"),
                _ => format!("unknown setting `{}`; {}", name.escape_debug(), suggest(name, known)),
            };
            problems.add(&node.place, message);
        }
        Section { place: &self.place, entries }
    }

    /// A table's entry.
    pub fn get(&self, name: &str) -> Option<&Node> {
        let Content::Table(entries) = &self.content else { return None };
        Section { place: &self.place, entries }.get(name)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Node> {
        let Content::Table(entries) = &mut self.content else { return None };
        entries.iter_mut().find(|(known, _)| known == name).map(|(_, node)| node)
    }

    /// Takes the unwanted settings out of each section.
    pub fn remove_settings(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        let Content::Table(sections) = &mut self.content else { return };
        for section in sections.iter_mut().flat_map(|(_, section)| section.items_mut()) {
            if let Content::Table(settings) = &mut section.content {
                settings.retain(|(name, _)| !is_unwanted(name));
            }
        }
    }

    /// Puts a value at a path of table names, in place of what was there.
    pub fn set(&mut self, path: &[&str], value: Node) {
        let Some((name, rest)) = path.split_first() else { return *self = value };
        let Content::Table(entries) = &mut self.content else { return };
        let index = entries.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
            entries.push((
                name.to_string(),
                Node { place: value.place.clone(), content: Content::Table(Vec::new()) },
            ));
            entries.len() - 1
        });
        entries[index].1.set(rest, value);
    }
}

/// A TOML table whose settings are being read. It may be absent from the file.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub place: &'a str,
    entries: &'a [(String, Node)],
}

impl<'a> Section<'a> {
    pub fn new(place: &'a str, entries: &'a [(String, Node)]) -> Self {
        Self { place, entries }
    }

    pub fn get(&self, name: &str) -> Option<&'a Node> {
        self.entries.iter().find(|(known, _)| known == name).map(|(_, node)| node)
    }

    /// The settings that have a single value.
    pub fn texts(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.entries.iter().filter_map(|(name, node)| match &node.content {
            Content::Text(text) => Some((name.as_str(), text.as_str())),
            _ => None,
        })
    }

    /// `example` shows the setting as it should be written.
    pub fn require(&self, name: &str, example: &str, problems: &mut Problems) -> Option<&'a Node> {
        self.get(name).or_else(|| {
            problems.add(self.place, format!("`{name}` is missing; add {example}"));
            None
        })
    }

    pub fn value<T>(
        &self,
        name: &str,
        problems: &mut Problems,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        self.get(name)?.value(problems, parse)
    }

    pub fn values<T>(
        &self,
        name: &str,
        problems: &mut Problems,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Vec<T> {
        self.get(name).map(|node| node.values(problems, parse)).unwrap_or_default()
    }

    /// A section within this one, empty if it is left out.
    pub fn section(&self, name: &str, known: &[&str], problems: &mut Problems) -> Section<'a> {
        self.get(name)
            .map_or(Section { place: self.place, entries: &[] }, |node| node.section(known, problems))
    }
}
