//! Random tables, and random writes to them.
//!
//! Every table has the numbers `id`, `ref` and `v`, and the texts `code` and `tag`. Their types, keys and
//! foreign keys are drawn: `ref` may refer to an `id`, and `tag` to a `code`.

use super::draw::{Draw, NUMBERS, WORDS, expand};
use crate::support::Flavor;

pub const TABLES: &[&str] = &["t1", "t2", "t3", "t4"];

const ACTIONS: &[&str] = &["CASCADE", "CASCADE", "SET NULL", "RESTRICT"];

/// The statements that create the tables.
pub fn create(draw: &mut Draw, flavor: Flavor) -> Vec<String> {
    let newest =
        if flavor == Flavor::Mariadb { "utf8mb4_unicode_520_nopad_ci" } else { "utf8mb4_0900_ai_ci" };
    let collation = draw.one_of(&["utf8mb4_general_ci", "utf8mb4_unicode_ci", newest, newest]);
    let usual_text = format!("VARCHAR(8) COLLATE {collation}");
    let texts = [
        (12, usual_text.as_str()),
        (3, "VARCHAR(8) COLLATE utf8mb4_bin"),
        (1, "CHAR(4) COLLATE latin1_swedish_ci"),
        (1, "VARBINARY(8)"),
    ];
    // The keys of the tables so far, to which a foreign key may refer: table, column and type.
    let mut keys: Vec<(&str, &str, &str)> = Vec::new();
    let mut statements = Vec::new();
    for &table in TABLES {
        let (id, code) = (draw.weighted(&[(3, "INT"), (1, "BIGINT UNSIGNED")]), draw.weighted(&texts));
        let (primary, own_keys) = draw.weighted::<(_, &[_])>(&[
            (5, (", PRIMARY KEY (id)", &["id"])),
            (2, (", PRIMARY KEY (id), UNIQUE (code)", &["id", "code"])),
            (2, (", PRIMARY KEY (code)", &["code"])),
            (1, (", PRIMARY KEY (id, code)", &[])),
            (1, ("", &[])),
        ]);
        keys.extend(own_keys.iter().map(|&key| (table, key, if key == "id" { id } else { code })));
        let (mut reference, mut tag) = (draw.one_of(&["INT", "TINYINT"]), draw.weighted(&texts));
        if draw.chance(15) {
            tag = "ENUM('a', 'b', '01')";
        }
        let mut foreign_key = String::new();
        if !keys.is_empty() && draw.chance(40) {
            let (parent, key, kind) = draw.one_of(&keys);
            let (column, own_kind) = if key == "id" { ("ref", &mut reference) } else { ("tag", &mut tag) };
            *own_kind = kind;
            let (delete, update) = (draw.one_of(ACTIONS), draw.one_of(ACTIONS));
            foreign_key = format!(
                ", FOREIGN KEY ({column}) REFERENCES {parent} ({key}) ON DELETE {delete} ON UPDATE {update}"
            );
        }
        let v = draw.weighted(&[(9, "INT"), (1, "DECIMAL(4, 1)"), (1, "DOUBLE"), (1, "INT(3) ZEROFILL")]);
        // Statistics that change in the background would keep a seed from repeating the server's plans.
        statements.push(format!(
            "CREATE TABLE {table} (id {id}, ref {reference}, v {v}, code {code}, tag {tag}, \
             KEY by_ref (ref){primary}{foreign_key}) STATS_AUTO_RECALC = 0"
        ));
    }
    statements
}

const INSERT: &str = "INSERT INTO {table} VALUES {row}";
const WRITES: &[(usize, &str)] = &[
    (8, INSERT),
    (1, "REPLACE INTO {table} VALUES {row}"),
    (2, "INSERT INTO {table} VALUES {row} ON DUPLICATE KEY UPDATE {assignment}"),
    (12, "UPDATE {table} SET {assignment} WHERE {filter} LIMIT 1"),
    (2, "UPDATE {table} SET {assignment}, {assignment} WHERE {filter}"),
    (3, "DELETE FROM {table} WHERE {filter} LIMIT 1"),
];
/// Each changes the rows at both ends of a join, so that neither leads to the other afterwards.
const JOINED_WRITES: &[&str] = &[
    "DELETE x, y FROM {table} x JOIN {other} y ON {link} WHERE x.{filter}",
    "UPDATE {table} x JOIN {other} y ON {link} SET x.{assignment}, y.{assignment} WHERE x.{filter}",
    "UPDATE {table} x JOIN {other} y ON {link} SET x.v = {number?}, y.ref = {number?} WHERE x.{filter}",
];

/// A write, with the tables that it names. The server may refuse it, as for a duplicate key.
pub struct Write {
    pub sql: String,
    pub tables: Vec<&'static str>,
}

impl Write {
    pub fn insert(draw: &mut Draw, table: &'static str) -> Self {
        Self::from_template(draw, INSERT, table)
    }

    pub fn any(draw: &mut Draw) -> Self {
        let template = if draw.chance(15) { draw.one_of(JOINED_WRITES) } else { draw.weighted(WRITES) };
        let table = draw.one_of(TABLES);
        Self::from_template(draw, template, table)
    }

    fn from_template(draw: &mut Draw, template: &str, table: &'static str) -> Self {
        let other = draw.one_of(&Vec::from_iter(TABLES.iter().copied().filter(|other| *other != table)));
        let tables = if template.contains("{other}") { vec![table, other] } else { vec![table] };
        Self { sql: fill(draw, &template.replace("{table}", table).replace("{other}", other)), tables }
    }
}

fn fill(draw: &mut Draw, template: &str) -> String {
    expand(template, |name| {
        let choices: &[&str] = match name {
            "number?" | "word?" if draw.chance(15) => &["NULL"],
            "number" | "number?" => NUMBERS,
            "word" | "word?" => WORDS,
            "row" => &["({number}, {number?}, {number?}, {word}, {word?})"],
            "filter" => &["id = {number}", "id = {number}", "id >= {number}", "ref <=> {number?}"],
            "link" => &["x.id = y.ref", "x.ref = y.id", "x.id = y.id", "x.code = y.tag"],
            "assignment" => {
                &["id = {number}", "ref = {number?}", "v = {number?}", "code = {word}", "tag = {word?}"]
            }
            _ => unreachable!("no template has {name}"),
        };
        let choice = draw.one_of(choices);
        fill(draw, choice)
    })
}
