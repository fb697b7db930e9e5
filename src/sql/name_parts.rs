//! `FROM wp.wp_{@1}_posts`: parts of the changed table's name in a query. Their text is always quoted.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::query::{Lexeme, LexemeKind, lexemes};
use super::{Token, name_literal, quote};
use crate::change::NamePart;

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{(@\w+)\}").expect("it is valid"));

/// What a stretch of SQL with a placeholder in it is to the server.
enum Role {
    /// A name, or a part of a qualified one. Holds its text without any backticks.
    Name(String),
    /// A string. Holds it as it is written, in its quotes.
    Text(String),
    /// A placeholder that stands alone where no table's name is due.
    Value(String),
}

/// The parts that the SQL uses, with repeats.
pub(super) fn used_in(sql: &str) -> Vec<NamePart> {
    let parts = |(span, _): (Range<usize>, Role)| {
        PLACEHOLDER.captures_iter(&sql[span]).filter_map(|found| NamePart::named(&found[1]))
    };
    stretches(sql).into_iter().flat_map(parts).collect()
}

/// The SQL with each part's text in its place.
pub(super) fn fill(sql: &str, text_of: &impl Fn(NamePart) -> String) -> String {
    let substitute = |written: &str, escape: &dyn Fn(String) -> String| {
        let text = |found: &Captures| {
            NamePart::named(&found[1]).map_or_else(|| found[0].to_owned(), |part| escape(text_of(part)))
        };
        PLACEHOLDER.replace_all(written, text).into_owned()
    };
    let (mut filled, mut from) = (String::new(), 0);
    for (span, role) in stretches(sql) {
        filled += &sql[from..span.start];
        filled += &match role {
            Role::Name(name) => quote(&substitute(&name, &|text| text)),
            Role::Value(placeholder) => name_literal(&substitute(&placeholder, &|text| text)),
            Role::Text(string) => {
                // The daemon's sessions have an empty `sql_mode`, so a backslash escapes.
                let delimiter = &string[..1];
                substitute(&string, &|text| {
                    text.replace('\\', r"\\").replace(delimiter, &delimiter.repeat(2))
                })
            }
        };
        from = span.end;
    }
    filled + &sql[from..]
}

/// Refuses a `{@` outside quotes that starts no placeholder, of which the server would say little.
pub(super) fn check(sql: &str) -> Result<(), String> {
    let lexemes = lexemes(sql);
    let is_faulty = |at: usize| sql[lexemes[at].start..].starts_with("{@") && !is_placeholder(&lexemes[at..]);
    if (0..lexemes.len()).any(is_faulty) {
        return Err("a query can use `{@db}`, `{@table}`, `{@1}`, `{@2}` and so on, with no filter; \
                    write one of those after each `{@`"
            .into());
    }
    Ok(())
}

/// A placeholder outside quotes is read as `{`, `@`, a word and `}`.
const PLACEHOLDER_LEXEMES: usize = 4;

fn is_placeholder(lexemes: &[Lexeme]) -> bool {
    matches!(lexemes, [open, at, word, close, ..]
        if [open.text, at.text, close.text] == ["{", "@", "}"]
            && close.start == open.start + 2 + word.text.len()
            && NamePart::named(&format!("@{}", word.text)).is_some())
}

/// The names, strings and values that have a placeholder, in order.
fn stretches(sql: &str) -> Vec<(Range<usize>, Role)> {
    if !sql.contains("{@") {
        return Vec::new();
    }
    let lexemes = lexemes(sql);
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(first) = lexemes.get(at) {
        let length = bare_name_length(&lexemes[at..]).max(1);
        let span = first.start..lexemes[at + length - 1].end();
        let written = sql[span.clone()].to_owned();
        let role = match &first.kind {
            _ if !PLACEHOLDER.is_match(&written) => None,
            LexemeKind::Comment => None,
            LexemeKind::Token(Token::Text(_)) => Some(Role::Text(written)),
            LexemeKind::Token(Token::QuotedName(name)) if written.starts_with('`') => {
                Some(Role::Name(name.clone()))
            }
            _ if length == PLACEHOLDER_LEXEMES && !is_name_due(&lexemes[..at], &lexemes[at + length..]) => {
                Some(Role::Value(written))
            }
            _ => Some(Role::Name(written)),
        };
        found.extend(role.map(|role| (span, role)));
        at += length;
    }
    found
}

/// How many of the first lexemes are words and placeholders with nothing between them.
fn bare_name_length(lexemes: &[Lexeme]) -> usize {
    let mut length = 0;
    while let Some(next) =
        lexemes.get(length).filter(|next| length == 0 || lexemes[length - 1].end() == next.start)
    {
        let is_word = matches!(next.kind, LexemeKind::Token(Token::Word(_) | Token::QuotedName(_)));
        if is_placeholder(&lexemes[length..]) {
            length += PLACEHOLDER_LEXEMES;
        } else if is_word && !next.text.starts_with('`') {
            length += 1;
        } else {
            break;
        }
    }
    length
}

fn is_name_due(before: &[Lexeme], after: &[Lexeme]) -> bool {
    before.last().is_some_and(|last| last.text == "." || last.is_any("from join straight_join"))
        || after.first().is_some_and(|next| next.text == ".")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(sql: &str, text: &str) -> String {
        fill(sql, &|_| text.to_owned())
    }

    #[test]
    fn a_part_is_a_name_a_string_or_a_value_by_where_it_stands() {
        for (sql, expected) in [
            ("FROM wp.wp_{@1}_posts p", "FROM wp.`wp_2_posts` p"),
            ("FROM `wp_{@1}_posts`, {@db}.t JOIN {@table} ON", "FROM `wp_2_posts`, `2`.t JOIN `2` ON"),
            ("FROM s_{@1}{@2}.{@table}", "FROM `s_22`.`2`"),
            ("k = 'wp_{@1}_it''s' AND site={@1}", "k = 'wp_2_it''s' AND site=_utf8mb4 x'32'"),
            ("'{@other}' /* {@1} */ {d '2030-01-01'}", "'{@other}' /* {@1} */ {d '2030-01-01'}"),
        ] {
            assert_eq!(filled(sql, "2"), expected);
        }
        assert_eq!(used_in("'{@2}' -- {@3}\n{@db}.t"), [NamePart::Wildcard(2), NamePart::Db]);
        assert!(check("t_{@1|lower}").is_err() && check("{@tabel}").is_err() && check("'{@x}' {@1}").is_ok());
    }

    #[test]
    fn no_table_name_can_leave_its_quotes() {
        let pieces = ["`", "'", "\"", "\\", " ", "a", "é", "--", "{@1}", ":id", "."];
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let name = String::from_iter((0..rng.usize(..6)).map(|_| pieces[rng.usize(..pieces.len())]));
            let sql = filled("t_{@1} `u{@1}` 'v{@1}' \"w{@1}\"", &name);
            let expected = [
                Token::QuotedName(format!("t_{name}")),
                Token::QuotedName(format!("u{name}")),
                Token::Text(format!("v{name}")),
                Token::Text(format!("w{name}")),
            ];
            assert_eq!(
                Vec::from_iter(crate::sql::Lexer::new(&sql, Default::default())),
                expected,
                "seed {seed}"
            );
        }
    }
}
