//! Compares a cached value with the results of queries. It does no I/O.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::commands::cached_value::CachedValue;
use crate::commands::families::words::{looks_secret, marks_state, words};
use crate::commands::learn::record::event::{Entry, Write};
use crate::pipeline::preflight::is_not_found;
use crate::rules::{java, key_text};

/// This much of a cell is looked for. An application may shorten or escape the rest.
const CELL_PREFIX: usize = 20;
const MIN_LETTERS: usize = 4;

/// A single value as plain text, JSON, PHP's `serialize` or pickle has it.
static SCALAR: LazyLock<Regex> = LazyLock::new(|| {
    let text = r"[\x20\x21\x23-\x5a\x5c\x5e-\x7a\x7c\x7e]{1,80}";
    let forms = format!(
        r#"[idb]:({text});|s:\d+:"({text})";|"({text})"|\x80.\x95.{{8}}\x8c.({text})\x94\.|({text})"#
    );
    Regex::new(&format!("(?s-u)^(?:{forms})$")).expect("it is valid")
});
static NUMBER: LazyLock<regex::Regex> =
    LazyLock::new(|| regex::Regex::new(r"-?[0-9]+(?:\.[0-9]+)?").expect("it is valid"));

/// The cells of one row of a result.
pub type Cells<'a> = &'a [Option<Box<[u8]>>];

/// What a value says of whether it was made from some rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// It has something of theirs that its key does not.
    Shown,
    /// It can be read, and has nothing of theirs.
    Contradicted,
    Unknown,
}

/// A written value, decoded far enough to search it. It is never shown.
pub struct Content {
    value: CachedValue,
    /// The key in lower case.
    key: String,
    /// All that it holds, if that is one number or a short text.
    pub scalar: Option<String>,
    is_whole: bool,
    is_not_found: bool,
}

impl Content {
    pub fn new(entry: &Entry, write: &Write) -> Self {
        let value = CachedValue::of_string(write.value.to_vec());
        let plain = key_text(&write.value);
        let written = SCALAR.captures(plain).and_then(|forms| forms.iter().skip(1).flatten().next());
        let number = java::deserialize_number(&write.value).map(|number| number.to_string());
        let scalar = number.or(written.map(|text| String::from_utf8_lossy(text.as_bytes()).into_owned()));
        // A list of ids, or a line of text, is not one value.
        let scalar = scalar.filter(|text| !write.is_collection && !text.contains([',', '|', '<']));
        let name = [key_text(&entry.key), entry.field.as_deref().unwrap_or_default()].join(&b' ');
        let key = String::from_utf8_lossy(&name).to_lowercase();
        let is_not_found = !write.is_cut_off && is_not_found(write.value.to_vec());
        Self { value, key, scalar, is_whole: !write.is_cut_off, is_not_found }
    }

    /// How many of the rows' distinctive texts it has, and how many there are.
    pub fn texts_found<'r>(&self, rows: impl IntoIterator<Item = Cells<'r>>) -> (usize, usize) {
        const MAX_TEXTS: usize = 200;
        let cells = rows.into_iter().flatten().flatten().filter_map(|cell| cell.utf8_chunks().next());
        let texts = cells.map(|chunk| chunk.valid()).filter(|text| {
            text.chars().filter(|c| c.is_alphabetic()).count() >= MIN_LETTERS
                && !self.key.contains(&text.to_lowercase())
        });
        let texts = HashSet::<&str>::from_iter(texts.take(MAX_TEXTS));
        // Kryo changes the last character of a string.
        let start = |text: &str| {
            String::from_iter(text.chars().take(CELL_PREFIX.min(text.chars().count() - 1).max(MIN_LETTERS)))
        };
        (texts.iter().filter(|text| self.value.text.contains(&start(text))).count(), texts.len())
    }

    /// Whether it is one value, and that is the cell's.
    pub fn equals(&self, cell: &[u8]) -> bool {
        let number = |text: &[u8]| str::from_utf8(text).ok()?.parse::<f64>().ok();
        self.scalar
            .as_ref()
            .map(String::as_bytes)
            .is_some_and(|own| own == cell || number(own).is_some() && number(own) == number(cell))
    }

    pub fn evidence(&self, rows: &[Cells]) -> Evidence {
        let cells = || rows.iter().copied().flatten().flatten();
        if self.is_not_found {
            return if rows.is_empty() { Evidence::Shown } else { Evidence::Unknown };
        }
        if self.texts_found(rows.iter().copied()).0 > 0 {
            return Evidence::Shown;
        }
        if let Some(scalar) = &self.scalar {
            // A 1 is in most rows, so among many cells it proves nothing.
            let is_telling = scalar.len() > 1 || rows.iter().all(|row| row.len() <= 2);
            return match () {
                () if is_telling
                    && (cells().any(|cell| self.equals(cell))
                        || rows.len() > 1 && *scalar == rows.len().to_string()) =>
                {
                    Evidence::Shown
                }
                // The time of the latest change may have moved on since.
                () if cells().any(|cell| looks_like_now(&String::from_utf8_lossy(cell)))
                    && rows.iter().all(|row| row.len() == 1) =>
                {
                    Evidence::Unknown
                }
                () if looks_secret(scalar) || looks_like_now(scalar) => Evidence::Contradicted,
                () => Evidence::Unknown,
            };
        }
        if self.value.is_binary || !self.is_whole || rows.is_empty() {
            return Evidence::Unknown;
        }
        let numbers_in = |text: &str| {
            Vec::from_iter(
                NUMBER
                    .find_iter(text)
                    .filter_map(|number| number.as_str().parse::<f64>().ok())
                    .map(f64::to_bits),
            )
        };
        let of_key = numbers_in(&self.key);
        let known = HashSet::<u64>::from_iter(
            cells()
                .flat_map(|cell| numbers_in(&String::from_utf8_lossy(cell)))
                .filter(|number| !of_key.contains(number)),
        );
        let own = HashSet::<u64>::from_iter(numbers_in(&self.value.text));
        match own.intersection(&known).count() {
            0 if !known.is_empty() && self.value.text.len() > "a:0:{}".len() => Evidence::Contradicted,
            found if found > 0 && found * 2 >= own.len().min(known.len()) => Evidence::Shown,
            _ => Evidence::Unknown,
        }
    }

    /// Whether it has a field such as `csrf`, or a random token, that the rows don't account for.
    pub fn has_state(&self, rows: &[Cells], columns: &[String]) -> bool {
        const MIN_TOKEN: usize = 20;
        let column_words = words(&columns.join(" "));
        let is_in_rows = |run: &str| {
            rows.iter()
                .copied()
                .flatten()
                .flatten()
                .any(|cell| String::from_utf8_lossy(cell).contains(&run[2..MIN_TOKEN]))
        };
        let mut runs = self.value.text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        let is_token = |run: &str| {
            run.len() >= MIN_TOKEN
                && run.contains(|c: char| c.is_ascii_digit())
                && looks_secret(run)
                && !is_in_rows(run)
        };
        words(&self.value.text).iter().any(|word| marks_state(word) && !column_words.contains(word))
            || runs.any(is_token)
    }

    /// Whether it is just the present time, as a version or a mark of activity is.
    pub fn is_now(&self) -> bool {
        self.scalar.as_ref().is_some_and(|text| !text.contains('-') && looks_like_now(text))
    }

    pub fn has_words(&self) -> bool {
        words(&self.value.text)
            .iter()
            .any(|word| word.len() >= MIN_LETTERS && word.chars().all(char::is_alphabetic))
    }

    pub fn contains(&self, text: &str) -> bool {
        self.value.text.contains(text)
    }
}

/// Whether it has a Unix time within a year of now, in any unit.
fn looks_like_now(text: &str) -> bool {
    const YEAR: i64 = 365 * 24 * 3600;
    let now = jiff::Timestamp::now();
    let is_near = |run: &str| {
        run.get(..10)
            .and_then(|seconds| seconds.parse::<i64>().ok())
            .is_some_and(|seconds| (seconds - now.as_second()).abs() < YEAR)
    };
    text.split(|c: char| !c.is_ascii_digit()).any(is_near)
        || text.starts_with(&now.strftime("%F").to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evidence(value: &[u8], row: &[&str]) -> Evidence {
        let entry = Entry { db: 0, key: (*b"user:7").into(), field: None };
        let row = Vec::from_iter(row.iter().map(|cell| Some(cell.as_bytes().into())));
        Content::new(&entry, &Write { value: value.into(), ..Write::default() }).evidence(&[&row])
    }

    #[test]
    fn copies_are_told_from_tokens_and_times() {
        let row = ["7", "Ada Lovelace", "1", "12.50"];
        assert_eq!(evidence(b"\x03Ada Lovelac\xe5", &row), Evidence::Shown);
        assert_eq!(evidence(b"d:12.5;", &row), Evidence::Shown);
        assert_eq!(evidence(br#"{"id":7,"price":12.5}"#, &row), Evidence::Shown);
        assert_eq!(evidence(b"1", &row), Evidence::Unknown);
        assert_eq!(evidence(br#"{"user":7,"step":3}"#, &row), Evidence::Contradicted);
        assert_eq!(evidence(b"\"Zk3vQ9xT7bLm2Rw8\"", &row), Evidence::Contradicted);
        assert_eq!(
            evidence(jiff::Timestamp::now().as_millisecond().to_string().as_bytes(), &row),
            Evidence::Contradicted
        );
    }
}
