//! Reads SQL one token at a time, since only the first few of a huge statement are usually needed.

use crate::change::TableName;

/// The parts of `sql_mode` that change how quotes read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mode {
    pub ansi_quotes: bool,
    pub no_backslash_escapes: bool,
}

/// One word, name, string or symbol of SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A keyword, a bare name or a number.
    Word(&'a str),
    QuotedName(String),
    Text(String),
    Symbol(char),
}

impl Token<'_> {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword))
    }

    /// `keywords` are separated by spaces.
    pub fn is_any(&self, keywords: &str) -> bool {
        keywords.split(' ').any(|keyword| self.is(keyword))
    }
}

/// Splits SQL into tokens. It skips comments, but reads the content of `/*! ... */` as the server does.
#[derive(Clone)]
pub struct Lexer<'a> {
    rest: &'a str,
    mode: Mode,
    /// Inside `/*! ... */`, whose content the server runs.
    in_hint: bool,
    /// What directly follows a dot is a name, even if it is a reserved word.
    after_dot: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a str, mode: Mode) -> Self {
        Self { rest: sql, mode, in_hint: false, after_dot: false }
    }

    pub fn rest(&self) -> &'a str {
        self.rest
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.clone().next()
    }

    /// Takes the next token if it is as wanted.
    pub fn eat_if(&mut self, wanted: impl FnOnce(&Token) -> bool) -> bool {
        let mut ahead = self.clone();
        let found = ahead.next().is_some_and(|token| wanted(&token));
        if found {
            *self = ahead;
        }
        found
    }

    /// Takes the words of the phrase if they all come next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let mut ahead = self.clone();
        let found = phrase.split(' ').all(|keyword| ahead.next().is_some_and(|token| token.is(keyword)));
        if found {
            *self = ahead;
        }
        found
    }

    pub fn eat_any(&mut self, keywords: &str) -> bool {
        self.eat_if(|token| token.is_any(keywords))
    }

    pub fn eat_symbol(&mut self, symbol: char) -> bool {
        self.eat_if(|token| *token == Token::Symbol(symbol))
    }

    pub fn name(&mut self) -> Option<String> {
        match self.next()? {
            Token::Word(word) => Some(word.to_owned()),
            Token::QuotedName(name) => Some(name),
            Token::Text(_) | Token::Symbol(_) => None,
        }
    }

    /// An option's value, such as an engine or a collation, in lower case.
    pub fn option_value(&mut self) -> Option<String> {
        self.eat_symbol('=');
        match self.next()? {
            Token::Word(word) => Some(word.to_lowercase()),
            Token::QuotedName(text) | Token::Text(text) => Some(text.to_lowercase()),
            Token::Symbol(_) => None,
        }
    }

    /// The next token of a list's item, passing over what is in parentheses. The comma or parenthesis
    /// that ends the item is not taken.
    pub fn next_in_item(&mut self) -> Option<Token<'a>> {
        let token = self.peek().filter(|token| !matches!(token, Token::Symbol(',' | ')')))?;
        let mut depth = 0_usize;
        loop {
            match self.next()? {
                Token::Symbol('(') => depth += 1,
                Token::Symbol(')') => depth -= 1,
                _ => {}
            }
            if depth == 0 {
                return Some(token);
            }
        }
    }

    pub fn table(&mut self, default_db: &str) -> Option<TableName> {
        // MariaDB takes `.t` for `t`.
        self.eat_symbol('.');
        let first = self.name()?;
        Some(if self.eat_symbol('.') {
            TableName::new(first, self.name()?)
        } else {
            TableName::new(default_db, first)
        })
    }

    /// Takes the comment that comes next, if one does. A `/*! ... */` hint counts as a comment here.
    pub fn eat_comment(&mut self) -> Option<&'a str> {
        let rest = self.rest.trim_start_matches(is_blank);
        let has_dashes =
            rest.strip_prefix("--").is_some_and(|after| after.chars().next().is_none_or(|c| c <= ' '));
        let after = if let Some(comment) = rest.strip_prefix("/*") {
            comment.split_once("*/").map_or("", |(_, after)| after)
        } else if has_dashes || rest.starts_with('#') {
            rest.find('\n').map_or("", |end| &rest[end..])
        } else {
            return None;
        };
        self.rest = after;
        Some(&rest[..rest.len() - after.len()])
    }

    /// Skips white space, comments, and the marks around a hint.
    fn skip_blanks(&mut self) {
        loop {
            self.rest = self.rest.trim_start_matches(is_blank);
            if let Some(hint) = self.rest.strip_prefix("/*!").or_else(|| self.rest.strip_prefix("/*M!")) {
                self.in_hint = true;
                self.rest = hint.trim_start_matches(|c: char| c.is_ascii_digit());
            } else if let Some(after) = self.rest.strip_prefix("*/").filter(|_| self.in_hint) {
                self.in_hint = false;
                self.rest = after;
            } else if self.eat_comment().is_none() {
                return;
            }
        }
    }

    /// The text up to the closing quote; the opening one has been taken.
    fn quoted(&mut self, quote: char, escapes: bool) -> String {
        let mut text = String::new();
        let mut chars = self.rest.chars();
        while let Some(c) = chars.next() {
            match c {
                _ if c == quote && !chars.as_str().starts_with(quote) => break,
                _ if c == quote => text.extend(chars.next()),
                '\\' if escapes => text.extend(chars.next().map(unescape)),
                _ => text.push(c),
            }
        }
        self.rest = chars.as_str();
        text
    }
}

pub(super) fn is_blank(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\x0b'
}

fn unescape(c: char) -> char {
    match c {
        '0' => '\0',
        'b' => '\x08',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'Z' => '\x1a',
        other => other,
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii();
        let is_name = self.after_dot && self.rest.starts_with(in_word);
        self.skip_blanks();
        let first = self.rest.chars().next()?;
        self.after_dot = first == '.';
        let length =
            if in_word(first) { self.rest.find(|c| !in_word(c)).unwrap_or(self.rest.len()) } else { 1 };
        let word;
        (word, self.rest) = self.rest.split_at(length);
        Some(match first {
            '`' => Token::QuotedName(self.quoted(first, false)),
            '"' if self.mode.ansi_quotes => Token::QuotedName(self.quoted(first, false)),
            '"' | '\'' => Token::Text(self.quoted(first, !self.mode.no_backslash_escapes)),
            _ if is_name => Token::QuotedName(word.to_owned()),
            _ if in_word(first) => Token::Word(word),
            _ => Token::Symbol(first),
        })
    }
}
