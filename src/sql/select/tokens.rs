//! Splits a query into tokens, and respells those that `sqlparser` would refuse, or read unlike MySQL.
//!
//! The result need not be the same query. It must read the same columns, and have no condition that is
//! narrower than the one that was written.

use sqlparser::dialect::MySqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Word};

use super::{Select, SyntaxError};
use crate::sql::query::{LexemeKind, lexemes};
use crate::sql::{self, Lexer, Mode};

const MAX_TOKENS: usize = 20_000;

/// The operand of an `OR` that stands for an operator which is not understood. No parameter has this name.
pub(super) const UNCLEAR_OPERATOR: &str = ":";

/// The words that the parser may take for keywords. Those of other databases are names in MySQL.
const KEYWORDS: &str = "SELECT ALL DISTINCT DISTINCTROW FROM WHERE GROUP BY WITH ROLLUP HAVING WINDOW ORDER ASC \
    DESC LIMIT OFFSET FETCH FIRST NEXT ROW ROWS ONLY TIES UNION INTERSECT EXCEPT RECURSIVE AS VALUES TABLE INTO \
    JOIN INNER CROSS LEFT RIGHT OUTER NATURAL STRAIGHT_JOIN LATERAL ON USING USE FORCE IGNORE INDEX KEY FOR \
    PARTITION UPDATE SHARE OF NOWAIT SKIP LOCKED AND OR NOT IS NULL TRUE FALSE UNKNOWN IN BETWEEN LIKE ESCAPE \
    REGEXP RLIKE DIV EXISTS ANY SOME CASE WHEN THEN ELSE END COLLATE MEMBER INTERVAL DATE TIME TIMESTAMP OVER \
    RANGE UNBOUNDED PRECEDING FOLLOWING CURRENT RESPECT NULLS SEPARATOR BOTH LEADING TRAILING";
/// These are keywords only before a parenthesis.
const FUNCTIONS_WITH_KEYWORDS: &str = "TRIM SUBSTRING SUBSTR POSITION";
const UNITS: &str = "MICROSECOND SECOND MINUTE HOUR DAY WEEK MONTH QUARTER YEAR";
/// These are reserved, so no column has such a name.
const COMPOUND_UNITS: &str = "SECOND_MICROSECOND MINUTE_MICROSECOND MINUTE_SECOND HOUR_MICROSECOND HOUR_SECOND \
    HOUR_MINUTE DAY_MICROSECOND DAY_SECOND DAY_MINUTE DAY_HOUR YEAR_MONTH";
/// Words that change only how a query is run.
const MODIFIERS: &str = "HIGH_PRIORITY SQL_SMALL_RESULT SQL_BIG_RESULT SQL_BUFFER_RESULT SQL_CACHE SQL_NO_CACHE \
    SQL_CALC_FOUND_ROWS";

/// Functions, each with the words from which on its parentheses hold only types and options.
const OPTION_STARTS: [(&str, &str); 7] = [
    ("CAST", "AS AT"),
    ("CONVERT", "USING ,"),
    ("CHAR", "USING"),
    ("WEIGHT_STRING", "AS"),
    ("JSON_VALUE", "RETURNING DEFAULT NULL ERROR"),
    ("JSON_TABLE", "COLUMNS"),
    ("AGAINST", "IN WITH"),
];
/// Functions whose first argument is a keyword.
const WITH_KEYWORD_FIRST: &str = "EXTRACT TIMESTAMPADD TIMESTAMPDIFF GET_FORMAT";

/// The tokens of the query, with no white space. Notes in `select` what is in doubt.
pub(super) fn read(sql: &str, select: &mut Select) -> Result<Vec<TokenWithSpan>, SyntaxError> {
    let text = without_comments(sql, select)?;
    let mut tokens = Tokenizer::new(&MySqlDialect {}, &text)
        .tokenize_with_location()
        .map_err(|error| SyntaxError::at(error.location, format!("{}; mend it", error.message)))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    if tokens.len() > MAX_TOKENS {
        return Err(SyntaxError::new(format!("it has more than {MAX_TOKENS} words and symbols; shorten it")));
    }
    let mut respeller = Respeller { rest: &tokens, out: Vec::new(), option_starts: Vec::new() };
    while !respeller.rest.is_empty() {
        respeller.step();
    }
    Ok(respeller.out)
}

/// Puts spaces in place of comments, so that each token keeps its line and column.
fn without_comments(sql: &str, select: &mut Select) -> Result<String, SyntaxError> {
    let blank = |text: &str| String::from_iter(text.chars().map(|c| if c == '\n' { c } else { ' ' }));
    let (mut text, mut from) = (String::new(), 0);
    for comment in lexemes(sql).iter().filter(|lexeme| lexeme.kind == LexemeKind::Comment) {
        if comment.text.starts_with("#{") {
            return Err(SyntaxError::new("`#{` starts a comment in SQL; write a parameter like :id"));
        }
        text += &sql[from..comment.start];
        from = comment.end();
        let executed = ["/*!", "/*M!"].iter().find_map(|mark| comment.text.strip_prefix(mark));
        let content = executed.map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
        match content.filter(|content| !is_only_a_hint(content.trim_end_matches("*/"))) {
            Some(content) => {
                select.doubt = Some("only some servers run its `/*! ... */` comment");
                text += &blank(&comment.text[..comment.text.len() - content.len()]);
                text += &content.replace("*/", "  ");
            }
            None => text += &blank(comment.text),
        }
    }
    Ok(text + &sql[from..])
}

fn is_only_a_hint(content: &str) -> bool {
    let mut tokens = Lexer::new(content, Mode::default());
    if tokens.eat_any("USE FORCE IGNORE") {
        tokens.find(|token| *token == sql::Token::Symbol(')'));
    }
    tokens.all(|token| token.is_any(MODIFIERS) || token.is("STRAIGHT_JOIN"))
}

/// Whether the token is one of the bare words, or a comma among them.
pub(super) fn is_any(token: Option<&TokenWithSpan>, words: &str) -> bool {
    match token.map(|token| &token.token) {
        Some(Token::Word(Word { value, quote_style: None, .. })) => sql::Token::Word(value).is_any(words),
        Some(Token::Comma) => words.ends_with(','),
        _ => false,
    }
}

pub(super) fn is(token: Option<&TokenWithSpan>, wanted: &Token) -> bool {
    token.is_some_and(|token| token.token == *wanted)
}

fn name(value: impl Into<String>, quote_style: Option<char>) -> Token {
    Token::Word(Word { value: value.into(), quote_style, keyword: Keyword::NoKeyword })
}

struct Respeller<'a> {
    rest: &'a [TokenWithSpan],
    out: Vec<TokenWithSpan>,
    /// For each open parenthesis, its entry of [`OPTION_STARTS`], or nothing.
    option_starts: Vec<&'static str>,
}

impl Respeller<'_> {
    /// Takes this many tokens, and gives the others in their place.
    fn replace(&mut self, count: usize, tokens: impl IntoIterator<Item = Token>) {
        let (taken, rest) = self.rest.split_at(count.min(self.rest.len()));
        if let Some((first, last)) = taken.first().zip(taken.last()) {
            let span = first.span.union(&last.span);
            self.out.extend(tokens.into_iter().map(|token| TokenWithSpan::new(token, span)));
        }
        self.rest = rest;
    }

    /// Whether the token at this distance follows the one before it with no space between them.
    fn is_attached(&self, distance: usize) -> bool {
        self.rest.get(distance).is_some_and(|token| token.span.start == self.rest[distance - 1].span.end)
    }

    fn step(&mut self) {
        let (token, next) = (self.rest.first(), self.rest.get(1));
        let is_qualified = is(self.out.last(), &Token::Period) || is(next, &Token::Period);
        // These words can be a part of the operand too.
        let is_operand = is_any(token, "AT") && !is_any(next, "TIME")
            || is_any(token, "NULL ERROR") && !is_any(next, "ON");
        let starts_options =
            !is_operand && self.option_starts.last().is_some_and(|words| is_any(token, words));
        match (&self.rest[0].token, next.map(|next| &next.token)) {
            _ if starts_options && !is_qualified && !is(self.out.last(), &Token::LParen) => {
                self.skip_options()
            }
            (Token::LParen, _) => self.open(),
            // An ODBC escape, such as `{fn NOW()}`, means what is in it.
            (Token::LBrace, Some(Token::Word(_))) => {
                self.replace(1, []);
                self.open_with("");
            }
            (Token::RParen | Token::RBrace, _) => {
                self.option_starts.pop();
                self.replace(1, [Token::RParen]);
            }
            (Token::Colon, Some(Token::Word(Word { value, .. }) | Token::Number(value, _)))
                if self.is_attached(1) =>
            {
                self.replace(2, [Token::Placeholder(format!(":{value}"))]);
            }
            // The parser binds these more tightly than MySQL does, and `||` may join texts instead.
            (Token::StringConcat | Token::Assignment, _) => self.unclear_operator(),
            (Token::ExclamationMark, _) => self.replace(1, [Token::Tilde]),
            (Token::Word(word), _) => match self.wildcard_name() {
                Some((count, pattern)) => self.replace(count, [name(pattern, Some('`'))]),
                None if is_qualified => self.replace(1, [name(&word.value, word.quote_style)]),
                None => self.word(word),
            },
            (other, _) => self.replace(1, [other.clone()]),
        }
    }

    fn word(&mut self, word: &Word) {
        let (token, next) = (self.rest.first(), self.rest.get(1));
        let is_call = is(next, &Token::LParen);
        let is_one_of = |words| is_any(token, words);
        match () {
            () if is_one_of("XOR") => self.unclear_operator(),
            () if is_one_of("MOD") && !(is_call && self.awaits_operand()) => self.replace(1, [Token::Mod]),
            // As operators go, these read what they should, and narrow nothing.
            () if is_one_of("BINARY") => self.replace(1, [Token::Tilde]),
            // MySQL leaves the parentheses out of a view's definition.
            () if is_one_of("MATCH")
                && !is_call
                && let Some(end) = (0..self.rest.len()).find(|&at| is_any(self.rest.get(at), "AGAINST")) =>
            {
                let columns = Vec::from_iter(self.rest[1..end].iter().map(|token| token.token.clone()));
                self.replace(
                    end,
                    [name("match", None), Token::LParen].into_iter().chain(columns).chain([Token::RParen]),
                );
            }
            () if is_one_of("AGAINST") && is_call => {
                self.replace(1, [Token::Caret]);
                self.open_with(option_starts(token));
            }
            () if is_one_of("SOUNDS") && is_any(next, "LIKE") => self.replace(1, []),
            () if is_one_of("LOCK") && is_any(next, "IN") => {
                self.replace("LOCK IN SHARE MODE".split(' ').count(), [])
            }
            () if is_one_of(MODIFIERS) => self.replace(1, []),
            () if is_one_of(COMPOUND_UNITS) => self.replace(1, [Token::make_keyword("DAY")]),
            () if is_one_of(KEYWORDS)
                || is_one_of(UNITS)
                || is_call && is_one_of(FUNCTIONS_WITH_KEYWORDS) =>
            {
                self.replace(1, [Token::Word(word.clone())])
            }
            () => self.replace(1, [name(&word.value, word.quote_style)]),
        }
    }

    /// Whether what came last can't be the end of an operand.
    fn awaits_operand(&self) -> bool {
        match self.out.last().map(|last| &last.token) {
            Some(Token::Word(word)) => word.keyword != Keyword::NoKeyword,
            Some(Token::RParen | Token::Number(..) | Token::Placeholder(_)) => false,
            _ => true,
        }
    }

    fn unclear_operator(&mut self) {
        let or = || Token::make_keyword("OR");
        self.replace(1, [or(), Token::Placeholder(UNCLEAR_OPERATOR.into()), or()]);
    }

    fn open(&mut self) {
        let has_keyword = is_any(self.out.last(), WITH_KEYWORD_FIRST);
        self.open_with(option_starts(self.out.last()));
        if has_keyword {
            // The keyword, and the comma or `FROM` after it.
            self.replace(2, []);
        }
    }

    fn open_with(&mut self, option_starts: &'static str) {
        self.option_starts.push(option_starts);
        self.replace(1, [Token::LParen]);
    }

    /// Drops all up to the parenthesis that closes the open one.
    fn skip_options(&mut self) {
        let mut depth = 0;
        let closing = self.rest.iter().position(|token| {
            depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            depth < 0
        });
        self.replace(closing.unwrap_or(self.rest.len()), []);
    }

    /// A name such as `orders_*` with no backticks, where only a table can stand, and its number of tokens.
    fn wildcard_name(&self) -> Option<(usize, String)> {
        let before = match &self.out[..] {
            [.., before, _, last] if last.token == Token::Period => before,
            out => out.last()?,
        };
        let starts_wildcard = self.rest[0].to_string().ends_with('_') && is(self.rest.get(1), &Token::Mul);
        if !starts_wildcard || !self.is_attached(1) || !is_any(Some(before), "FROM JOIN STRAIGHT_JOIN") {
            return None;
        }
        let is_part =
            |at: &usize| self.is_attached(*at) && matches!(self.rest[*at].token, Token::Mul | Token::Word(_));
        let count = 1 + (1..).take_while(is_part).count();
        Some((count, self.rest[..count].iter().map(ToString::to_string).collect()))
    }
}

fn option_starts(function: Option<&TokenWithSpan>) -> &'static str {
    OPTION_STARTS.iter().find(|(name, _)| is_any(function, name)).map_or("", |(_, starts)| starts)
}
