//! Random `SELECT`s. The server may refuse one, as for an ambiguous name, and another is then drawn.
//!
//! Each has only one right answer: an order is total, and text is never returned from a `DISTINCT` or a group,
//! where the server may choose among equal spellings.

use super::draw::{Draw, NUMBERS, WORDS, expand};
use super::grammar::*;
use super::tables::TABLES;

const NUMBER_COLUMNS: &[&str] = &["id", "ref", "v"];
const ALL_COLUMNS: &[&str] = &["id", "ref", "v", "code", "tag"];

/// A table, view or CTE, or an alias of one. It has the tables' number columns, and perhaps their text columns.
#[derive(Clone)]
pub struct Relation {
    pub name: String,
    has_text: bool,
}

impl Relation {
    pub fn table(name: &str) -> Self {
        Self { name: name.to_owned(), has_text: true }
    }
}

/// What an expression may refer to, and how many levels of subqueries it may still have.
#[derive(Clone, Copy)]
struct Scope<'a> {
    own: &'a [Relation],
    /// The other side of a join, or the query around a subquery.
    other: &'a [Relation],
    depth: u32,
}

/// Writes the queries of one rule, or one view.
pub struct Writer<'a> {
    draw: &'a mut Draw,
    relations: Vec<Relation>,
    has_parameters: bool,
    names: usize,
}

impl<'a> Writer<'a> {
    pub fn new(draw: &'a mut Draw, relations: &[Relation]) -> Self {
        Self { draw, relations: relations.to_vec(), has_parameters: true, names: 0 }
    }

    /// A view, and the statement that creates it.
    pub fn view(mut self, name: &str) -> (Relation, String) {
        self.has_parameters = false;
        let (view, select) = self.relation(name.to_owned(), &[], 1);
        (view, format!("CREATE VIEW {name} AS {select}"))
    }

    /// A query whose parameters are among `:i`, `:j`, `:t`, `:skip` and `?`.
    pub fn query(mut self) -> String {
        if self.draw.chance(35) {
            let pitfall = self.draw.one_of(PITFALLS).replace("{same}", self.draw.one_of(TABLES));
            let (own, other) = (&[Relation::table("x")], &[Relation::table("y")]);
            return self.fill(&pitfall, Scope { own, other, depth: 0 });
        }
        let with = if self.draw.chance(15) { self.with() } else { String::new() };
        let columns = self.draw.one_of::<&[_]>(&[&["v"], &["id"], &["id", "v"], &["ref", "code"]]);
        let depth = self.draw.weighted(&[(3, 0), (5, 1), (1, 2)]);
        with + &self.select(columns, &[], depth, 90)
    }

    /// A query for one cell, about the rows of the table that have the key's value in this column.
    pub fn value(mut self, table: &str, column: &str) -> String {
        self.has_parameters = false;
        let mut own = vec![Relation::table("x")];
        let from = self.joins(format!("{table} x"), &mut own, 1, 1);
        let scope = Scope { own: &own, other: &[], depth: 1 };
        let group = if self.draw.chance(50) { format!(" GROUP BY x.{column}") } else { String::new() };
        let cell = self.fill("CONCAT_WS('/', {aggregate}, {aggregate})", scope);
        let filter = self.fill("{more}", scope);
        format!("SELECT {cell} FROM {from} WHERE x.{column} = :{column}{filter}{group}")
    }

    fn with(&mut self) -> String {
        let (cte, text) = if self.draw.chance(30) {
            let scope = Scope { own: &[], other: &[], depth: 0 };
            (Relation { name: "tree".into(), has_text: false }, self.fill(RECURSION, scope))
        } else {
            // A CTE may hide a table.
            let name = self.draw.one_of(&["cte", "cte", TABLES[0]]);
            let (cte, select) = self.relation(name.into(), &[], 0);
            (cte, format!("WITH {name} AS ({select}) "))
        };
        self.relations.retain(|relation| relation.name != cte.name);
        self.relations.extend(vec![cte; self.relations.len()]);
        text
    }

    fn relation(&mut self, name: String, other: &[Relation], depth: u32) -> (Relation, String) {
        let has_text = self.draw.chance(40);
        let columns = if has_text { ALL_COLUMNS } else { NUMBER_COLUMNS };
        (Relation { name, has_text }, self.select(columns, other, depth, 15))
    }

    /// `tied` is the percentage of cases in which `WHERE` begins by comparing a column with a parameter.
    fn select(&mut self, columns: &[&str], other: &[Relation], depth: u32, tied: u32) -> String {
        if !self.draw.chance(10) {
            return self.block(columns, other, depth, tied);
        }
        let has_text = columns.contains(&"code");
        let operator = if has_text { "UNION ALL" } else { self.draw.weighted(SET_OPERATORS) };
        let [left, right] = [(); 2].map(|()| self.block(columns, other, depth.saturating_sub(1), tied));
        let is_paged = !has_text && self.draw.chance(20);
        let page = if is_paged { format!(" ORDER BY {} LIMIT 2", columns.join(", ")) } else { String::new() };
        format!("({left}) {operator} ({right}){page}")
    }

    fn block(&mut self, columns: &[&str], other: &[Relation], depth: u32, tied: u32) -> String {
        let mut own = Vec::new();
        let first = self.source(&mut own, &[], depth);
        let from = self.joins(first, &mut own, depth, 0);
        let scope = Scope { own: &own, other, depth };
        let start = match other {
            [_, ..] if self.draw.chance(85) => "{link}",
            _ if self.draw.chance(tied) => "{tie}",
            _ => self.draw.one_of(&["1 = 1", "{condition}"]),
        };
        let rows = format!("FROM {from} WHERE {}", self.fill(&format!("{start}{{more}}"), scope));
        let is_numeric = columns.iter().all(|column| NUMBER_COLUMNS.contains(column));
        if is_numeric && self.draw.chance(30) {
            return self.grouped(columns, &rows, scope);
        }
        let (mut outputs, mut order) = (Vec::new(), vec![self.fill("{number column}{direction}", scope)]);
        for (index, column) in columns.iter().enumerate() {
            let is_number = NUMBER_COLUMNS.contains(column);
            let output = self.fill(if is_number { "{output}" } else { "{text column}" }, scope);
            order.push(if is_number { (index + 1).to_string() } else { format!("HEX({output})") });
            outputs.push(format!("{output} AS {column}"));
        }
        let (outputs, order) = (outputs.join(", "), order.join(", "));
        match self.draw.weighted(&[(12, "plain"), (3, "paged"), (2, "distinct"), (2, "star")]) {
            "paged" => format!("SELECT {outputs} {rows} ORDER BY {order}{}", self.fill("{page}", scope)),
            "distinct" if is_numeric => format!("SELECT DISTINCT {outputs} {rows}"),
            "star" if columns == ALL_COLUMNS && own[0].has_text => format!("SELECT {}.* {rows}", own[0].name),
            _ => format!("SELECT {outputs} {rows}"),
        }
    }

    fn grouped(&mut self, columns: &[&str], rows: &str, scope: Scope) -> String {
        let group = self.fill("{number column}", scope);
        let (first, ending) = match self.draw.weighted(GROUPINGS) {
            ending if ending.contains("{group}") => (group.as_str(), ending),
            ending => ("{aggregate}", ending),
        };
        let output =
            |(index, column)| format!("{} AS {column}", if index == 0 { first } else { "{aggregate}" });
        let outputs = Vec::from_iter(columns.iter().enumerate().map(output)).join(", ");
        self.fill(&format!("SELECT {outputs} {rows}{}", ending.replace("{group}", &group)), scope)
    }

    /// Joins further sources to the text of a `FROM`, and adds them to `own`.
    fn joins(&mut self, mut from: String, own: &mut Vec<Relation>, depth: u32, at_least: usize) -> String {
        let count = self.draw.weighted(&[(9, 0), (7, 1), (3, 2), (1, 3)]);
        for _ in 0..count.clamp(at_least, 2 + depth as usize) {
            let mut added = Vec::new();
            let mut source = self.source(&mut added, own, depth);
            if self.draw.chance(8) {
                source = format!("({})", self.joins(source, &mut added, 0, 1));
            }
            let scope = Scope { own: &added, other: own, depth: depth.saturating_sub(1) };
            let join = self.draw.weighted(JOINS).replace("{source}", &source);
            from += &self.fill(&join, scope);
            own.extend(added);
        }
        from
    }

    /// One table, view, CTE or derived table with its alias, which is added to `own`.
    fn source(&mut self, own: &mut Vec<Relation>, earlier: &[Relation], depth: u32) -> String {
        self.names += 1;
        let alias = format!("a{}", self.names);
        if depth > 0 && self.draw.chance(18) {
            let is_lateral = !earlier.is_empty() && self.draw.chance(20);
            let (keyword, other) = if is_lateral { ("LATERAL ", earlier) } else { ("", &[][..]) };
            let (derived, select) = self.relation(alias.clone(), other, depth - 1);
            own.push(derived);
            return format!("{keyword}({select}) {alias}");
        }
        let Relation { name, has_text } = self.draw.one_of(&self.relations);
        let has_hint = TABLES.contains(&name.as_str()) && self.draw.chance(6);
        let hint = if has_hint { self.draw.one_of(INDEX_HINTS) } else { "" };
        own.push(Relation { name: alias.clone(), has_text });
        format!("{name} {alias}{hint}")
    }

    fn column(&mut self, relations: &[Relation], is_text: bool) -> String {
        let fitting = Vec::from_iter(relations.iter().filter(|relation| relation.has_text || !is_text));
        if fitting.is_empty() {
            return self.draw.one_of(WORDS).into();
        }
        let names: &[_] = if is_text { &["code", "tag"] } else { &["id", "id", "ref", "ref", "v"] };
        format!("{}.{}", self.draw.one_of(&fitting).name, self.draw.one_of(names))
    }

    /// Expands a template of the grammar.
    fn fill(&mut self, template: &str, scope: Scope) -> String {
        let Scope { own, other, depth } = scope;
        expand(template, |name| match name {
            "number" => self.draw.one_of(NUMBERS).into(),
            "word" => self.draw.one_of(WORDS).into(),
            "table" => self.draw.one_of(TABLES).into(),
            "number column" | "text column" => self.column(own, name == "text column"),
            "n" | "s" => {
                let column = self.column(own, name == "s");
                let is_bare = self.draw.chance(if own.len() == 1 { 20 } else { 4 });
                column.split_once('.').filter(|_| is_bare).map_or(column.as_str(), |(_, bare)| bare).into()
            }
            "other n" | "other s" => {
                self.column(if other.is_empty() { own } else { other }, name == "other s")
            }
            ":i" | ":t" | ":skip" if !self.has_parameters => {
                self.draw.one_of(if name == ":t" { WORDS } else { &NUMBERS[..2] }).into()
            }
            ":i" => self.draw.weighted(&[(12, ":i"), (2, ":j"), (1, "?")]).into(),
            ":t" | ":skip" => name.into(),
            "numbers" => {
                let correlated = if self.draw.chance(50) { own } else { &[] };
                self.select(&["v"], correlated, depth - 1, 40)
            }
            "rows" => self.select(&["v"], own, depth - 1, 40),
            "condition" if depth > 0 && self.draw.chance(40) => self.fill("{subquery condition}", scope),
            "output" if depth > 0 && self.draw.chance(15) => self.fill("{scalar}", scope),
            _ => {
                let choice = self.draw.weighted(choices(name));
                self.fill(choice, scope)
            }
        })
    }
}
