//! Tells keys that may be the only copy of something, as locks and counters are, from caches. A row with the
//! key's value proves nothing: `user:7:2fa` has one too. Pure.

use std::collections::HashSet;

use super::candidate::Worded;
use super::pile::Contents;
use super::schema::KeyKind;
use super::verify::{Piece, Verified};
use super::words::{abbreviates, is_plain, not_a_cache, words};

/// A shorter name, such as `id`, is in a value by chance.
const TELLING_NAME: usize = 4;

/// Why these keys may be no copies of the table's rows.
pub fn sign_of(worded: &Worded, verified: &Verified, contents: &Contents) -> Option<String> {
    let kind = verified.candidate.key.kind;
    if let Some(word) = not_a_cache(&worded.all, &verified.candidate.entity.words) {
        Some(format!("`{word}` suggests that these keys are no copies of rows"))
    } else if contents.has_streams {
        Some("these keys hold streams, which are no copies of rows".into())
    } else if contents.has_collections && kind != KeyKind::Indexed {
        Some("these keys hold lists or sets, which are seldom copies of one row".into())
    } else if kind == KeyKind::Primary && are_counters(contents) {
        Some("these keys hold whole numbers, and may be counters that MySQL does not have".into())
    } else {
        let word = foreign_word(verified).filter(|_| !name_columns(verified, contents))?;
        Some(format!("the table has no `{word}`, and the cached values name none of its columns"))
    }
}

fn are_counters(contents: &Contents) -> bool {
    let is_count = |(key, value): &(&str, String)| value.parse::<i64>().is_ok() && !key.ends_with(value);
    let counts = Vec::from_iter(contents.values.iter().filter(|entry| is_count(entry)).map(|entry| &entry.1));
    counts.len() * 2 > contents.values.len() && HashSet::<&String>::from_iter(counts).len() > 1
}

/// A word of the template that says the keys hold something else than the table does.
fn foreign_word(verified: &Verified) -> Option<String> {
    let entity = verified.candidate.entity;
    let (table, name) = (entity.table(), entity.words.concat());
    let names = table.rules.columns.iter().map(|column| &column.name).chain([&table.name().db]);
    let known = HashSet::<String>::from_iter(names.flat_map(|name| words(name)));
    let is_own =
        |word: &String| known.contains(word) || entity.words.contains(word) || abbreviates(word, &name);
    let texts = verified.pieces.iter().filter_map(|piece| match piece {
        Piece::Text(text) => Some(text),
        _ => None,
    });
    let all = Vec::from_iter(texts.flat_map(|text| words(text)).filter(|word| !is_plain(word)));
    // What comes first is the application's prefix, or its own name for the table.
    let start = all.iter().position(is_own).unwrap_or(1);
    all.into_iter().skip(start).find(|word| !is_own(word))
}

/// JSON, hashes, and what PHP, Python and Java serialize all have the names of their fields.
fn name_columns(verified: &Verified, contents: &Contents) -> bool {
    let plain = |text: &str| text.to_lowercase().replace('_', "");
    let columns = verified.candidate.entity.table().rules.columns.iter().enumerate();
    let others = columns.filter(|(place, _)| !verified.candidate.key.columns.contains(place));
    let names = others.map(|(_, column)| plain(&column.name)).filter(|name| name.len() >= TELLING_NAME);
    let names = Vec::from_iter(names);
    let values = contents.values.iter().map(|(_, value)| plain(value));
    values.filter(|value| names.iter().any(|name| value.contains(name))).count() * 2 > contents.values.len()
}
