//! A `SELECT` from the config, whose `:column` parameters are filled in for each row.

use std::str::FromStr;

use super::lexer::is_blank;
use super::{Lexer, Mode, Token, name_parts};
use crate::change::NamePart;

/// Words that bring in another query, a condition that does not narrow the result, or a result that
/// depends on the order of rows.
const INTRICATE_WORDS: &str = "select table values union or xor not having rollup over limit for \
                               group_concat json_arrayagg json_objectagg any_value";

/// A `SELECT` with `:column` parameters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    /// The text around the parameters: one piece more than there are parameters.
    texts: Vec<String>,
    parameters: Vec<String>,
}

/// A token, parameter or comment, and where it stands in the query.
pub(super) struct Lexeme<'a> {
    pub kind: LexemeKind<'a>,
    /// As it is written.
    pub text: &'a str,
    pub start: usize,
}

#[derive(PartialEq)]
pub(super) enum LexemeKind<'a> {
    Token(Token<'a>),
    Parameter(&'a str),
    /// Includes a `/*! ... */` hint, since the server's version decides whether that is run.
    Comment,
}

impl Lexeme<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn is_any(&self, keywords: &str) -> bool {
        matches!(&self.kind, LexemeKind::Token(token) if token.is_any(keywords))
    }

    fn is_name(&self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_' || c == '`')
    }
}

pub(super) fn lexemes(sql: &str) -> Vec<Lexeme<'_>> {
    let mut lexer = Lexer::new(sql, Mode::default());
    let mut lexemes = Vec::new();
    loop {
        let start = sql.len() - lexer.rest().trim_start_matches(is_blank).len();
        let kind = if lexer.eat_comment().is_some() {
            LexemeKind::Comment
        } else {
            let Some(token) = lexer.next() else { return lexemes };
            match (token, lexer.peek()) {
                (Token::Symbol(':'), Some(Token::Word(name))) if lexer.rest().starts_with(name) => {
                    lexer.next();
                    LexemeKind::Parameter(name)
                }
                (token, _) => LexemeKind::Token(token),
            }
        };
        lexemes.push(Lexeme { kind, text: &sql[start..sql.len() - lexer.rest().len()], start });
    }
}

impl FromStr for Query {
    type Err = String;

    fn from_str(sql: &str) -> Result<Self, String> {
        let sql = sql.trim().trim_end_matches(';');
        let lexemes = lexemes(sql);
        let first = lexemes.iter().find(|lexeme| lexeme.kind != LexemeKind::Comment);
        let is_select = first.is_some_and(|first| first.is_any("select with") || first.text == "(");
        if !is_select || lexemes.iter().any(|lexeme| matches!(lexeme.text, ";" | "?")) {
            return Err("this must be one SELECT, with the row's columns written like :role_id".into());
        }
        name_parts::check(sql)?;
        let (mut texts, mut parameters, mut from) = (Vec::new(), Vec::new(), 0);
        for lexeme in &lexemes {
            if let LexemeKind::Parameter(name) = lexeme.kind {
                texts.push(sql[from..lexeme.start].to_owned());
                parameters.push(name.to_owned());
                from = lexeme.end();
            }
        }
        texts.push(sql[from..].to_owned());
        Ok(Self { texts, parameters })
    }
}

impl Query {
    /// The names of the parameters in the order in which they appear, with repeats.
    pub fn parameters(&self) -> &[String] {
        &self.parameters
    }

    /// The parts of the changed table's name that it uses.
    pub fn name_parts(&self) -> impl Iterator<Item = NamePart> {
        self.texts.iter().flat_map(|text| name_parts::used_in(text))
    }

    /// The query with the text of each such part filled in.
    pub fn with_name_parts(&self, text_of: impl Fn(NamePart) -> String) -> Self {
        let texts = self.texts.iter().map(|text| name_parts::fill(text, &text_of)).collect();
        Self { texts, parameters: self.parameters.clone() }
    }

    /// Equal for queries that differ only in the amount of white space between their tokens.
    pub fn normalized(&self) -> Vec<String> {
        let sql = self.with_named_parameters();
        let keeps_spaces = |lexeme: &&Lexeme| {
            lexeme.kind == LexemeKind::Comment || lexeme.text.starts_with(['\'', '"', '`'])
        };
        let (mut pieces, mut from) = (Vec::new(), 0);
        for lexeme in lexemes(&sql).iter().filter(keeps_spaces) {
            pieces.extend(sql[from..lexeme.start].split_whitespace().map(str::to_owned));
            pieces.push(lexeme.text.to_owned());
            from = lexeme.end();
        }
        pieces.extend(sql[from..].split_whitespace().map(str::to_owned));
        pieces
    }

    /// A statement with no rows, whose first columns are those that the parameters are compared with.
    /// `None` unless this is one `SELECT` that only narrows its rows by `column = :parameter`.
    pub fn select_compared(&self) -> Option<String> {
        let named = self.with_named_parameters();
        let lexemes = lexemes(&named);
        let (head_end, body) = match &lexemes[..] {
            [select, ..] if !select.is_any("select") => return None,
            [_, distinct, body @ ..] if distinct.is_any("distinct") => (distinct.end(), body),
            [select, body @ ..] => (select.end(), body),
            [] => return None,
        };
        if is_intricate(body) {
            return None;
        }
        let mut columns = String::new();
        for (index, lexeme) in body.iter().enumerate() {
            if matches!(lexeme.kind, LexemeKind::Parameter(_)) {
                columns += &format!(" {},", compared_column(&body[..index])?);
            }
        }
        // No parameter comes before `head_end`, so both spellings of the query agree up to there.
        let sql = self.fill(|_| "NULL".into());
        let (head, rest) = sql.split_at(head_end);
        Some(format!("{head}{columns}{rest} LIMIT 0"))
    }

    fn with_named_parameters(&self) -> String {
        self.fill(|index| format!(":{}", self.parameters[index].to_lowercase()))
    }

    /// The statement, with the SQL that `literal` gives for each parameter's number.
    pub fn fill(&self, literal: impl Fn(usize) -> String) -> String {
        let mut sql = self.texts[0].clone();
        for (index, text) in self.texts[1..].iter().enumerate() {
            sql.extend([" ", &literal(index), " ", text]);
        }
        // It may end in a comment.
        sql + "\n"
    }
}

/// Whether there is a comment, a variable, `||` or one of the [`INTRICATE_WORDS`].
fn is_intricate(lexemes: &[Lexeme]) -> bool {
    // By its text, since the lexer takes the word in `1.or` for a name.
    let has_word = |lexeme: &Lexeme| Token::Word(lexeme.text).is_any(INTRICATE_WORDS);
    lexemes.iter().any(|lexeme| lexeme.kind == LexemeKind::Comment || lexeme.text == "@" || has_word(lexeme))
        || lexemes.windows(2).any(|pair| pair[0].text == "|" && pair[1].text == "|")
}

/// The column, if the lexemes end in the start of a condition such as `AND (t.id =`.
fn compared_column(lexemes: &[Lexeme]) -> Option<String> {
    let (equals, lexemes) = lexemes.split_last()?;
    let mut start = lexemes.len().checked_sub(1)?;
    while start >= 2 && lexemes[start - 1].text == "." {
        start -= 2;
    }
    let (before, column) = lexemes.split_at(start);
    let keyword = before.iter().rfind(|lexeme| lexeme.text != "(")?;
    let is_comparison =
        equals.text == "=" && keyword.is_any("where and on") && column.iter().step_by(2).all(Lexeme::is_name);
    is_comparison.then(|| column.iter().map(|lexeme| lexeme.text).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(sql: &str) -> Query {
        sql.parse().unwrap()
    }

    #[test]
    fn hints_comments_and_quotes_have_no_parameters() {
        let sql =
            "/* ; */ SELECT /*!99999 :a ? */ 'it''s :b', \"\\\":c\", @v:=1, : d # :e\n--\nFROM t WHERE x=:é";
        assert_eq!(query(sql).parameters(), ["é"]);
    }

    #[test]
    fn white_space_counts_only_in_quotes_and_comments() {
        let same = |a, b| query(a).normalized() == query(b).normalized();
        assert!(same("SELECT a,  'x y' FROM t WHERE id=:ID", "SELECT\ta, 'x y'\nFROM t WHERE id= :id;"));
        assert!(!same("SELECT 'x y'", "SELECT 'x  y'"));
        assert!(!same("SELECT 1 -- a\n + 1", "SELECT 1 -- a + 1"));
        assert!(!same("SELECT 1 /*! + 1 */", "SELECT 1 /*! + 2 */"));
    }

    #[test]
    fn no_text_makes_it_panic() {
        let pieces =
            [" ", "\n", ":", "a", "é", "'", "`", "\\", "/*", "/*!", "*/", "--", "#", ".", "=", "(", "on "];
        for seed in 0..5000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let tail = String::from_iter((0..rng.usize(..12)).map(|_| pieces[rng.usize(..pieces.len())]));
            let query = query(&format!("SELECT {tail}"));
            assert_eq!(query.normalized()[0], "SELECT", "seed {seed}");
            assert!(query.select_compared().is_none_or(|sql| sql.ends_with(" LIMIT 0")), "seed {seed}");
        }
    }
}
