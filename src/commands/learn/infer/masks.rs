//! Finds the parts of keys that are text from their queries, as `bob` is in `user:bob`. It does no I/O.
//!
//! By shape alone, such a part can't be told from a word, nor can its end be found.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::name::{DIGEST, Encoding, LITERAL, Name, OPAQUE, TOKEN};
use crate::commands::learn::record::Recording;
use crate::commands::learn::record::event::{Action, Entry, Event};
use crate::commands::learn::record::statements::FormId;
use crate::sql::Literal;

/// Stands for a number in a skeleton.
const NUMBER: char = '\u{5}';
const MAX_STATEMENTS: usize = 500;
const MAX_PATTERNS: usize = 500;
/// Fewer writes than this that follow no miss may be other keys under the same prefix.
const MIN_UNMISSED: usize = 3;
/// Columns whose value names one row, so that a single key is evidence enough.
const NAMING_COLUMNS: [&str; 7] = ["slug", "sku", "email", "login", "username", "uuid", "handle"];

static NUMBER_LIST: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[0-9]+(?:(?:, ?|[_|+;-])[0-9]+)+").expect("it is valid"));

type Spans = Vec<Range<usize>>;
/// A name with its literals and numbers masked, and the form of the query that has those literals.
type Hypothesis = (Encoding, String, FormId);

/// Where the names of entries have literals.
#[derive(Default)]
pub struct Masks<'a> {
    of_fills: HashMap<&'a Entry, Spans>,
    /// The names of those up to the end of their only literal, each with its start. `link:ab1:clicks` has the
    /// value of `link:ab1`.
    starts: HashMap<Vec<u8>, usize>,
    cell_prefixes: BTreeSet<(Encoding, Vec<u8>)>,
    /// For the entries that no fill explains, the most specific first.
    patterns: Vec<(Encoding, Regex)>,
    /// Entries that are written or changed, and that those patterns don't apply to.
    apart: HashSet<&'a Entry>,
    /// Of those, the ones that are changed within Redis.
    apart_from_cells: HashSet<&'a Entry>,
}

/// What the fills that fit one hypothesis have in each of its places.
#[derive(Default)]
struct Support {
    values: Vec<HashSet<Vec<u8>>>,
    /// Whether its only literal is compared with a column that names a row.
    names_row: bool,
}

impl Support {
    fn is_value(&self, place: usize) -> bool {
        self.values[place].len() > 1 || self.names_row
    }

    fn strength(&self) -> usize {
        (0..self.values.len())
            .filter(|&place| self.is_value(place))
            .map(|place| self.values[place].len())
            .sum()
    }
}

impl<'a> Masks<'a> {
    /// After each of `cell_prefixes`, keys have text from a row.
    pub fn find(recording: &'a Recording, cell_prefixes: BTreeSet<(Encoding, Vec<u8>)>) -> Self {
        let mut supports = HashMap::<Hypothesis, Support>::new();
        let mut options = Vec::new();
        for event in &recording.events {
            let name = Name::of(&event.entry);
            let mut own = Vec::new();
            for statement in recording
                .statements
                .selects_between(event.missed_at().unwrap_or(event.time), event.time)
                .take(MAX_STATEMENTS)
            {
                let (spans, slots): (Spans, Vec<_>) =
                    spans_of(&name, &statement.literals).into_iter().unzip();
                let [first_slot, ..] = slots[..] else { continue };
                let hypothesis = (name.encoding, skeleton(&name, &spans), statement.form);
                let support = supports.entry(hypothesis.clone()).or_default();
                support.values.resize(spans.len(), HashSet::new());
                for (values, span) in support.values.iter_mut().zip(&spans) {
                    values.insert(name.bytes[span.clone()].to_vec());
                }
                let column = &recording.statements.forms[statement.form].fingerprint.slots[first_slot].column;
                let is_naming = |column: &String| NAMING_COLUMNS.iter().any(|end| column.ends_with(end));
                support.names_row = spans.len() == 1 && column.as_ref().is_some_and(is_naming);
                own.push((hypothesis, spans));
            }
            options.extend((!own.is_empty()).then_some((event, own)));
        }

        let (mut masks, mut skeletons) = (Self { cell_prefixes, ..Self::default() }, BTreeSet::new());
        for (event, own) in options {
            let strength = |(hypothesis, _): &(Hypothesis, Spans)| supports[hypothesis].strength();
            let Some((hypothesis, mut spans)) =
                own.into_iter().filter(|own| strength(own) > 0).max_by_key(strength)
            else {
                continue;
            };
            let mut places = 0..;
            spans.retain(|_| places.next().is_some_and(|place| supports[&hypothesis].is_value(place)));
            let skeleton = skeleton(&Name::of(&event.entry), &spans);
            skeletons.insert((std::cmp::Reverse(skeleton.len()), hypothesis.0, skeleton));
            if let [only] = &spans[..] {
                masks.starts.insert(Name::of(&event.entry).bytes[..only.end].to_vec(), only.start);
            }
            masks.of_fills.insert(&event.entry, spans);
        }
        let patterns =
            skeletons.into_iter().filter_map(|(_, encoding, skeleton)| Some((encoding, pattern(&skeleton)?)));
        masks.patterns = patterns.take(MAX_PATTERNS).collect();
        masks.set_apart(&recording.events);
        masks
    }

    /// `user:{name}` fits the counter `user:next_id` too, and `options:{name}` the list `options:all`.
    fn set_apart(&mut self, events: &'a [Event]) {
        let mut unmissed = HashMap::<usize, HashSet<&Entry>>::new();
        for event in events.iter().filter(|event| !self.of_fills.contains_key(&*event.entry)) {
            if matches!(event.action, Action::Modify(_))
                || event.write().is_some_and(|write| write.is_collection)
            {
                self.apart_from_cells.insert(&event.entry);
            }
            match &event.action {
                Action::Write(write) if write.misses.is_empty() && !write.is_collection => {
                    let pattern = self.match_pattern(&Name::of(&event.entry)).map(|(place, _)| place);
                    pattern
                        .into_iter()
                        .for_each(|place| _ = unmissed.entry(place).or_default().insert(&event.entry));
                }
                Action::Write(_) | Action::Modify(_) => _ = self.apart.insert(&event.entry),
                Action::Read | Action::Delete => {}
            }
        }
        self.apart.extend(unmissed.into_values().filter(|entries| entries.len() < MIN_UNMISSED).flatten());
    }

    /// The places of the literals in the entry's name.
    pub fn spans(&self, entry: &Entry, name: &Name) -> Spans {
        let by_pattern =
            || self.match_pattern(name).filter(|_| !self.apart.contains(entry)).map(|(_, spans)| spans);
        let separators = || (0..name.bytes.len()).filter(|&at| b":|/\0".contains(&name.bytes[at]));
        let by_start = || separators().find_map(|end| Some(*self.starts.get(&name.bytes[..end])?..end));
        let by_cell = || {
            let start = separators().next_back()? + 1;
            let is_known = self.cell_prefixes.contains(&(name.encoding, name.bytes[..start].to_vec()));
            (is_known && start < name.bytes.len() && !self.apart_from_cells.contains(entry))
                .then_some(start..name.bytes.len())
        };
        let known = self.of_fills.get(entry).cloned().or_else(by_pattern);
        known.unwrap_or_else(|| Vec::from_iter(by_cell().or_else(by_start)))
    }

    fn match_pattern(&self, name: &Name) -> Option<(usize, Spans)> {
        let mut patterns =
            self.patterns.iter().enumerate().filter(|(_, (encoding, _))| *encoding == name.encoding);
        let (place, (_, pattern)) = patterns.find(|(_, (_, pattern))| pattern.is_match(&name.bytes))?;
        let groups = pattern.captures(&name.bytes)?;
        Some((place, groups.iter().skip(1).flatten().map(|group| group.range()).collect()))
    }
}

/// Where the name has one of the literals, with its slot. A whole number needs no mask, but a list of them does.
fn spans_of(name: &Name, literals: &[Literal]) -> Vec<(Range<usize>, usize)> {
    let text = &name.bytes[..name.searchable_end()];
    let is_boundary = |at: usize| {
        at == 0
            || at == text.len()
            || !(text[at - 1].is_ascii_alphanumeric() && text[at].is_ascii_alphanumeric())
    };
    let mut found = Vec::new();
    for of_slot in literals.chunk_by(|a, b| a.slot == b.slot) {
        let slot = of_slot[0].slot;
        if of_slot.len() > 1 {
            let lists = NUMBER_LIST.find_iter(text).filter(|list| is_list_of(list.as_bytes(), of_slot));
            found.extend(lists.map(|list| (list.range(), slot)));
        }
        for value in of_slot.iter().map(|literal| without_wildcards(&literal.bytes)) {
            if value.len() > text.len()
                || value.iter().all(u8::is_ascii_digit)
                || !value.iter().any(|byte| !byte.is_ascii_punctuation() && *byte != b' ')
            {
                continue;
            }
            let is_at = |&at: &usize| {
                text[at..at + value.len()].eq_ignore_ascii_case(&value)
                    && is_boundary(at)
                    && is_boundary(at + value.len())
            };
            found.extend(
                (0..=text.len() - value.len()).rev().find(is_at).map(|at| (at..at + value.len(), slot)),
            );
        }
    }
    found.sort_by_key(|(span, _)| std::cmp::Reverse(span.len()));
    let mut spans = Vec::<(Range<usize>, usize)>::new();
    for (span, slot) in found {
        if spans.iter().all(|(other, _)| other.end < span.start || span.end < other.start) {
            spans.push((span, slot));
        }
    }
    spans.sort_by_key(|(span, _)| span.start);
    spans
}

/// The text that a pattern for `LIKE` looks for. Any other literal stays as it is.
pub fn without_wildcards(literal: &[u8]) -> Vec<u8> {
    let Some(text) = str::from_utf8(literal).ok().filter(|text| !text.contains(char::is_control)) else {
        return literal.to_vec();
    };
    text.trim_matches('%').replace("\\_", "_").into_bytes()
}

/// Whether the text, such as `3,1,2`, has just the numbers of the literals.
pub fn is_list_of(text: &[u8], literals: &[Literal]) -> bool {
    let items =
        BTreeSet::from_iter(text.split(|byte| !byte.is_ascii_digit()).filter(|item| !item.is_empty()));
    items.len() <= literals.len() && items == literals.iter().map(|literal| &literal.bytes[..]).collect()
}

fn skeleton(name: &Name, spans: &[Range<usize>]) -> String {
    let mut skeleton = String::new();
    for c in name.mask(spans).text.chars() {
        match c {
            '0'..='9' if skeleton.ends_with(NUMBER) => {}
            '0'..='9' => skeleton.push(NUMBER),
            _ => skeleton.push(c),
        }
    }
    skeleton
}

/// `None` if the skeleton has no word, and so would fit keys of every kind.
fn pattern(skeleton: &str) -> Option<Regex> {
    let piece = |c: char| match c {
        LITERAL => "((?-u:[^:\\x00])+?)".to_owned(),
        NUMBER => "[0-9]+".to_owned(),
        DIGEST | TOKEN | OPAQUE => "(?s-u:.+?)".to_owned(),
        _ => regex::escape(&c.to_string()),
    };
    let source = format!("^{}$", String::from_iter(skeleton.chars().map(piece)));
    RegexBuilder::new(&source).build().ok().filter(|_| skeleton.contains(char::is_alphabetic))
}
