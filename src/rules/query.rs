//! The SQL of a `lookup` or a `value`.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use super::render::Slots;
use crate::change::ColumnKind;

/// A parameter, or something in which a colon is only a colon.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|/\*.*?\*/|(?:--\s|#)[^\n]*|:(\w+)"#)
        .expect("it is valid")
});

/// How a plain query starts.
static SELECT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)^select\b(?:\s+distinct\b)?").expect("it is valid"));

/// What it does not have after that: another query, a condition that does not narrow, or a result
/// that depends on the order of rows.
static INTRICATE: LazyLock<Regex> = LazyLock::new(|| {
    let words = "select|table|values|union|or|xor|not|having|rollup|over|limit|for|\
                 group_concat|json_arrayagg|json_objectagg|any_value";
    Regex::new(&format!(r"(?i)\|\||@|#|--|/\*|\b(?:{words})\b")).expect("it is valid")
});

/// What comes before each of its parameters: a condition that starts with a column and `=`.
static COMPARED: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"(?:[a-z_]\w*|`\w+`)";
    Regex::new(&format!(r"(?i)\b(?:where|and|on)[\s(]+({name}(?:\.{name})*)\s*=\s*$")).expect("it is valid")
});

/// A `SELECT` with `:column` parameters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    /// The text around the parameters: one piece more than there are of those.
    texts: Vec<String>,
    parameters: Vec<String>,
}

impl FromStr for Query {
    type Err = String;

    fn from_str(sql: &str) -> Result<Self, String> {
        let sql = sql.trim().trim_end_matches(';');
        let (mut texts, mut parameters, mut from) = (Vec::new(), Vec::new(), 0);
        for name in TOKEN.captures_iter(sql).filter_map(|token| token.get(1)) {
            texts.push(sql[from..name.start() - 1].to_owned());
            parameters.push(name.as_str().to_owned());
            from = name.end();
        }
        texts.push(sql[from..].to_owned());
        let bare = TOKEN.replace_all(sql, " ").to_lowercase();
        if !["select", "with", "("].iter().any(|start| bare.trim_start().starts_with(start))
            || bare.contains([';', '?'])
        {
            return Err("this must be one SELECT, with the row's columns written like :role_id".into());
        }
        Ok(Self { texts, parameters })
    }
}

impl Query {
    /// The place of each parameter's column.
    pub(super) fn columns(&self, slots: &Slots) -> Result<Vec<usize>, String> {
        let place = |name: &String| match slots.find(name)? {
            place if slots.columns[place].kind == ColumnKind::Float => Err(format!(
                "`{name}` is a FLOAT or DOUBLE, which may not equal itself as printed; use another column"
            )),
            place => Ok(place),
        };
        self.parameters.iter().map(place).collect()
    }

    /// Equal for queries that differ only in the white space between their tokens.
    pub(super) fn normalized(&self) -> Vec<String> {
        let sql = self.fill(|index| format!(":{}", self.parameters[index].to_lowercase()));
        let (mut pieces, mut from) = (Vec::new(), 0);
        for token in TOKEN.find_iter(&sql) {
            pieces.extend(sql[from..token.start()].split_whitespace().map(str::to_owned));
            pieces.push(token.as_str().to_owned());
            from = token.end();
        }
        pieces.extend(sql[from..].split_whitespace().map(str::to_owned));
        pieces
    }

    pub fn parameter_count(&self) -> usize {
        self.parameters.len()
    }

    /// A statement with no rows, whose first columns are those that the parameters are compared with.
    /// `None` unless this is one `SELECT` that only narrows its rows by `column = :parameter`.
    pub fn select_compared(&self) -> Option<String> {
        let column = |text: &String| Some(format!(" {},", COMPARED.captures(text)?.get(1)?.as_str()));
        let columns: String =
            self.texts[..self.parameters.len()].iter().map(column).collect::<Option<_>>()?;
        let sql = self.fill(|_| "NULL".into());
        let (select, rest) = sql.split_at(SELECT.find(&sql)?.end());
        (!INTRICATE.is_match(rest)).then(|| format!("{select}{columns}{rest} LIMIT 0"))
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
