//! `lookup = "SELECT user_id FROM user_roles WHERE role_id = :role_id"`.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use super::cells;
use super::render::Slots;
use crate::change::{Column, ColumnKind, Keys, Row, TableName, Value};

/// A parameter, or something in which a colon is only a colon.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|/\*.*?\*/|(?:--\s|#)[^\n]*|:(\w+)"#)
        .expect("it is valid")
});

/// What keeps a query from being plain, after its first word.
static INTRICATE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\|\||@|\b(?:select|table|values|union|or|xor|not|having|rollup|over|limit|for)\b")
        .expect("it is valid")
});

/// A `SELECT` with `:column` parameters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    /// The text around the parameters: one piece more than there are of those.
    texts: Vec<String>,
    parameters: Vec<String>,
    /// Whether it is one `SELECT` that only narrows its rows by `= :parameter`, so that it means the
    /// same, and finds the same indexes, with another table's columns for its parameters.
    pub is_plain: bool,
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
        let follows_equals = |text: &String| {
            text.trim_end().strip_suffix('=').is_some_and(|before| !before.ends_with(['<', '>', '!', ':']))
        };
        let is_plain = bare.trim_start().strip_prefix("select").is_some_and(|rest| !INTRICATE.is_match(rest))
            && !sql.contains("/*")
            && texts[..parameters.len()].iter().all(follows_equals);
        Ok(Self { texts, parameters, is_plain })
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

/// How a table's row and a row of the lookup's result make one joined row, for the templates.
#[derive(Debug)]
pub struct Join {
    /// The columns of the result.
    pub found: Vec<Column>,
    /// The parameters' columns, in order, each with its slot in the joined row.
    pub parameters: Vec<(usize, Column)>,
    /// Slots of the joined row, each with the slot of the table's row that fills it.
    inputs: Vec<(usize, usize)>,
    /// Slots of the joined row, each with the column of the result that fills it.
    outputs: Vec<(usize, usize)>,
}

impl Join {
    /// `joined` has the result's `found` columns and then the table's, and the templates' slots.
    pub(super) fn new(
        query: &Query,
        found: usize,
        joined: &mut Slots,
        own: &mut Slots,
    ) -> Result<Self, String> {
        let columns = query.columns(own).map_err(|why| format!("in the lookup: {why}"))?;
        let parameter = |column| (joined.slot_of(found + column), Column::clone(&own.columns[column]));
        let parameters = columns.into_iter().map(parameter).collect();
        let (outputs, inputs): (Vec<_>, Vec<_>) =
            joined.wanted.iter().copied().enumerate().partition(|(_, column)| *column < found);
        Ok(Self {
            found: joined.columns[..found].to_vec(),
            parameters,
            inputs: inputs.into_iter().map(|(slot, column)| (slot, own.slot_of(column - found))).collect(),
            outputs,
        })
    }

    pub(super) fn is_output(&self, slot: usize) -> bool {
        self.outputs.iter().any(|(output, _)| *output == slot)
    }

    /// The slots of the table's row that it reads.
    pub(super) fn input_slots(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().map(|(_, own)| *own)
    }

    fn blank(&self) -> Row {
        let mut row = Row::default();
        row.reset(self.inputs.len() + self.outputs.len());
        row
    }

    /// The joined row before the lookup.
    pub(super) fn start(&self, own: &Row) -> Row {
        let mut joined = self.blank();
        self.inputs.iter().for_each(|&(slot, from)| joined.set(slot, own.get(from)));
        joined
    }

    /// What the engine keeps of the joined row until it is looked up. `None` if a parameter is unknown.
    pub(super) fn encode(&self, table: &TableName, joined: &Row) -> Option<Keys> {
        let is_known = self.parameters.iter().all(|(slot, _)| joined.get(*slot) != Value::Unknown);
        is_known.then(|| cells::encode(table, self.inputs.iter().map(|(slot, _)| joined.get(*slot))))
    }

    /// `None` if the table's definition has changed too much since it was encoded.
    pub fn decode(&self, encoded: &[u8]) -> Option<Row> {
        let (mut joined, values) = (self.blank(), cells::values_of(encoded));
        values.clone().zip(&self.inputs).for_each(|(value, (slot, _))| joined.set(*slot, value));
        (values.count() == self.inputs.len()).then_some(joined)
    }

    /// The joined row, finished with a row of the result.
    pub(super) fn finish(&self, joined: &Row, found: &Row) -> Row {
        let mut joined = joined.clone();
        self.outputs.iter().for_each(|&(slot, column)| joined.set(slot, found.get(column)));
        joined
    }
}
