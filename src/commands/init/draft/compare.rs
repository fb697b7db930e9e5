//! Compares one cached value with the rows that its key names: what it has of them, and what else. It does no I/O.

use std::collections::{BTreeSet, HashSet};

use crate::change::{ColumnKind, Row};
use crate::commands::cached_value::{CachedValue, unescape};
use crate::commands::families::words::words;
use crate::pipeline::schema::Table;

/// Shorter text is in a value by chance.
const MIN_TEXT_BYTES: usize = 3;
/// Of a longer text only the start is looked for, since the value may have been cut off.
const MAX_TEXT_CHARS: usize = 100;
/// An ORM's object may have each field twice: as it was loaded, and as it is now.
const MIN_REPEATS_OF_A_LIST: usize = 3;

/// A key with its value and its rows.
pub struct Sample<'a> {
    pub key: &'a str,
    pub value: &'a CachedValue,
    pub rows: Vec<Row>,
}

/// What a cached value has of its rows.
pub struct Comparison {
    /// Columns whose text it has, if that text is rare in the table.
    pub texts: BTreeSet<usize>,
    /// Columns whose date or number it has, if that is rare. A number must follow its column's name.
    pub numbers: BTreeSet<usize>,
    /// Columns whose name or text it has, rare or not.
    pub present: BTreeSet<usize>,
    /// Numeric columns for which it has a number that none of the rows has.
    pub differing: BTreeSet<usize>,
    /// How many of the rows it has, as far as their text shows.
    pub rows: usize,
    /// How many bytes of it are text of the rows.
    pub explained_bytes: usize,
    /// Its runs of letters and digits that the rows don't have.
    pub rest: BTreeSet<String>,
    /// Whether it has the text of rows that the key does not name.
    pub has_other_rows: bool,
}

impl Sample<'_> {
    /// `controls` are other rows of the table. A column counts only if few of them would match as well.
    pub fn compare(&self, table: &Table, controls: &[&Row]) -> Comparison {
        let (mut texts, mut numbers, mut present) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let (mut found_texts, mut row_text) = (Vec::new(), String::new());
        let (mut rows, mut differing) = (0, BTreeSet::new());
        let (key, names) = (self.key.to_lowercase(), squash(&self.value.text));
        for (place, column) in table.rules.columns.iter().enumerate() {
            let own = Vec::from_iter(self.rows.iter().flat_map(|row| spellings(table, row, place)));
            row_text.extend(own.iter().flat_map(|text| [text, "\n"]));
            let found = Vec::from_iter(
                own.iter().filter_map(|text| needle(text)).filter(|text| self.has(&self.value.text, text)),
            );
            let name = squash(&column.name);
            if !found.is_empty() || name.len() >= MIN_TEXT_BYTES && names.contains(&name) {
                present.insert(place);
            }

            // What the key spells shows nothing: a lock or a queue may repeat it.
            let is_telling = |text: &&str| {
                let is_alike = |row: &&&Row| {
                    spellings(table, row, place).iter().any(|other| needle(other) == Some(text))
                };
                !key.contains(&text.to_lowercase())
                    && controls.iter().filter(is_alike).count() * 4 <= controls.len()
            };
            let telling = BTreeSet::from_iter(found.iter().copied().filter(is_telling));
            rows = rows.max(telling.len());
            if !telling.is_empty() {
                if matches!(column.kind, ColumnKind::Date | ColumnKind::DateTime) {
                    numbers.insert(place);
                } else {
                    texts.insert(place);
                }
            } else if self.has_number(table, place, controls) {
                numbers.insert(place);
                present.insert(place);
            } else if self.has_other_number(table, place) {
                differing.insert(place);
            }
            found_texts.extend(found.into_iter().map(str::to_owned));
            // Taking out only the start of a long text would leave half a word that no row has.
            let is_long = |text: &&String| text.chars().nth(MAX_TEXT_CHARS).is_some();
            found_texts
                .extend(own.iter().filter(is_long).filter(|text| self.has(&self.value.text, text)).cloned());
        }

        // The longest first, since one text may be a part of another.
        found_texts.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        found_texts.dedup();
        let mut remainder = self.value.text.clone();
        found_texts.iter().for_each(|text| remainder = self.without(&remainder, text));
        let row_runs = HashSet::<String>::from_iter(runs(&row_text).map(str::to_lowercase));
        let (known, rest): (Vec<_>, Vec<_>) =
            runs(&remainder).partition(|run| row_runs.contains(&run.to_lowercase()));
        let has_text_of = |row: &&Row| {
            let mut others = texts.iter().flat_map(|&place| spellings(table, row, place));
            // A row's description may mention another row.
            let is_foreign = |other: &str| self.has(&remainder, other) && !row_text.contains(other);
            others.any(|other| needle(&other).is_some_and(is_foreign))
        };
        Comparison {
            has_other_rows: controls.iter().any(has_text_of) || self.lists_more_rows(table, &present),
            explained_bytes: self.value.text.len() - remainder.len() + known.concat().len(),
            rest: rest.into_iter().map(str::to_owned).collect(),
            rows,
            texts,
            numbers,
            present,
            differing,
        }
    }

    /// Whether the key names one row, and the value repeats each of its fields as a list of rows does.
    /// In a large table, the controls may have none of the listed rows.
    fn lists_more_rows(&self, table: &Table, present: &BTreeSet<usize>) -> bool {
        let text = squash(&self.value.text);
        let count = |&place: &usize| {
            text.matches(&format!("\"{}\"", squash(&table.rules.columns[place].name))).count()
        };
        let fewest = present.iter().map(count).filter(|&count| count > 0).min();
        self.rows.len() == 1 && fewest.is_some_and(|count| count >= MIN_REPEATS_OF_A_LIST)
    }

    fn has_number(&self, table: &Table, place: usize, controls: &[&Row]) -> bool {
        let number = |row: &Row| number_in(row, place);
        if !self.rows.iter().any(|row| number(row).is_some()) {
            return false;
        }
        let name = &table.rules.columns[place].name;
        let cached =
            [self.value.numbers_named(name), self.value.numbers_named(&name.replace('_', ""))].concat();
        let matches = |row: &Row| number(row).is_some_and(|number| cached.contains(&number));
        self.rows.iter().any(matches)
            && controls.iter().filter(|row| matches(row)).count() * 2 <= controls.len()
    }

    /// Only whole numbers count, since a price may be cached in cents and a float rounded.
    fn has_other_number(&self, table: &Table, place: usize) -> bool {
        let column = &table.rules.columns[place];
        if column.kind != ColumnKind::Integer {
            return false;
        }
        let names = [column.name.clone(), column.name.replace('_', "")];
        let cached = names.map(|name| self.value.numbers_in_field(&name)).concat();
        let mut own = self.rows.iter().filter_map(|row| number_in(row, place)).peekable();
        !cached.is_empty() && own.peek().is_some() && own.all(|number| !cached.contains(&number))
    }

    fn has(&self, text: &str, needle: &str) -> bool {
        text.contains(needle) && self.starts(text, needle).next().is_some()
    }

    fn without(&self, text: &str, needle: &str) -> String {
        let (mut kept, mut from) = (String::new(), 0);
        for start in self.starts(text, needle) {
            kept.extend([&text[from..start], " "]);
            from = start + needle.len();
        }
        kept + &text[from..]
    }

    /// Where the text has the needle as a whole: `Mug 1` is not in `Mug 12`.
    fn starts(&self, text: &str, needle: &str) -> impl Iterator<Item = usize> {
        let continues =
            |c: char| if self.value.is_binary { c.is_ascii_digit() } else { c.is_ascii_alphanumeric() };
        let is_cut = needle.chars().count() == MAX_TEXT_CHARS;
        text.match_indices(needle).map(|(start, _)| start).filter(move |&start| {
            (self.value.is_binary || !text[..start].ends_with(continues))
                && (is_cut || !text[start + needle.len()..].starts_with(continues))
        })
    }
}

/// The words of the names of a table and its columns.
pub fn vocabulary(table: &Table) -> HashSet<String> {
    let names = table.rules.columns.iter().map(|column| &column.name);
    names.chain([&table.name().table]).flat_map(|name| words(name)).collect()
}

/// Gives `categoryId` and `category_id` one spelling.
fn squash(text: &str) -> String {
    text.to_lowercase().replace('_', "")
}

fn number_in(row: &Row, place: usize) -> Option<f64> {
    str::from_utf8(row.get(place).known()?).ok()?.parse().ok()
}

fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|run| !run.is_empty())
}

/// The ways in which applications write a column's value.
fn spellings(table: &Table, row: &Row, place: usize) -> Vec<String> {
    let Some(bytes) = row.get(place).known() else { return Vec::new() };
    let text = unescape(&String::from_utf8_lossy(bytes));
    match table.rules.columns[place].kind {
        ColumnKind::DateTime => vec![text.replace(' ', "T"), text],
        _ if table.is_binary(place) && bytes.len() == 16 => {
            let hex = hex::encode(bytes);
            vec![[&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"), hex]
        }
        _ => vec![text],
    }
}

/// What to look for. `None` for a text that would match by chance, as a number does.
fn needle(text: &str) -> Option<&str> {
    let start = text.char_indices().nth(MAX_TEXT_CHARS).map_or(text, |(end, _)| &text[..end]);
    let is_number = start.parse::<f64>().is_ok_and(f64::is_finite);
    (start.len() >= MIN_TEXT_BYTES && !is_number && start.contains(char::is_alphanumeric)).then_some(start)
}
