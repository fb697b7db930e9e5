//! A column's type as SQL writes it, and whether one type holds the values of another unchanged.

use super::{Lexer, Token};

/// Other names of types, longest phrase first.
const SYNONYMS: [(&str, &str); 15] = [
    ("CHARACTER VARYING", "varchar"),
    ("CHAR VARYING", "varchar"),
    ("CHARACTER", "char"),
    ("DOUBLE PRECISION", "double"),
    ("INTEGER", "int"),
    ("INT1", "tinyint"),
    ("INT2", "smallint"),
    ("INT3", "mediumint"),
    ("INT4", "int"),
    ("INT8", "bigint"),
    ("BOOLEAN", "tinyint"),
    ("BOOL", "tinyint"),
    ("NUMERIC", "decimal"),
    ("DEC", "decimal"),
    ("GEOMETRYCOLLECTION", "geomcollection"),
];
/// Each family is in order of size.
const INTEGERS: [&str; 5] = ["tinyint", "smallint", "mediumint", "int", "bigint"];
const TEXTS: [&str; 4] = ["tinytext", "text", "mediumtext", "longtext"];
const BLOBS: [&str; 4] = ["tinyblob", "blob", "mediumblob", "longblob"];
const OTHERS: &str = "decimal float double bit char varchar binary varbinary enum set date datetime timestamp \
    time year json uuid inet4 inet6 vector geometry point linestring polygon multipoint multilinestring \
    multipolygon geomcollection";
const MAX_BYTES_PER_CHARACTER: u64 = 4;

/// A type in one spelling, so that `INTEGER(11)` equals `int`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DataType {
    /// One of [`Self::names`].
    pub name: &'static str,
    /// Its length, or its precision and scale.
    pub numbers: Vec<u64>,
    pub labels: Vec<String>,
    pub unsigned: bool,
    pub zerofill: bool,
}

/// What becomes of a column's values when its type is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    Lossless,
    /// They stay the same, but the new type would misread them in rows that were logged before.
    StoredOtherwise,
    MayChange,
}

impl DataType {
    /// The names of the types that are understood.
    pub fn names() -> impl Iterator<Item = &'static str> {
        INTEGERS.into_iter().chain(TEXTS).chain(BLOBS).chain(OTHERS.split(' '))
    }

    /// `None` for a type whose values or size are not understood.
    pub fn parse(sql: &mut Lexer) -> Option<Self> {
        let synonym = SYNONYMS.iter().find(|(phrase, _)| sql.eat(phrase)).map(|(_, name)| *name);
        let name = synonym.or_else(|| Self::names().find(|name| sql.eat(name)))?;
        let mut parsed = Self { name, ..Self::default() };
        let mut is_understood = true;
        if sql.eat_symbol('(') {
            for token in sql.take_while(|token| *token != Token::Symbol(')')) {
                match token {
                    Token::Symbol(',') => {}
                    Token::Text(label) => parsed.labels.push(label),
                    Token::Word(word) if let Ok(number) = word.parse() => parsed.numbers.push(number),
                    _ => is_understood = false,
                }
            }
        }
        while let Some(modifier) = sql.peek().filter(|token| token.is_any("SIGNED UNSIGNED ZEROFILL")) {
            parsed.unsigned |= !modifier.is("SIGNED");
            parsed.zerofill |= modifier.is("ZEROFILL");
            sql.next();
        }
        parsed.with_defaults().filter(|_| is_understood)
    }

    fn with_defaults(mut self) -> Option<Self> {
        const FLOAT_BITS: u64 = 24;
        match (self.name, &self.numbers[..]) {
            // A display width changes no value.
            (name, _) if INTEGERS.contains(&name) && !self.zerofill => self.numbers.clear(),
            // The server picks the type that has room for this length.
            ("text" | "blob", [_]) => return None,
            ("decimal", []) => self.numbers = vec![10, 0],
            ("decimal", [_]) => self.numbers.push(0),
            ("char" | "binary" | "bit", []) => self.numbers.push(1),
            ("datetime" | "timestamp" | "time", [0]) | ("year", [4]) => self.numbers.clear(),
            ("float", &[bits]) => {
                self.name = if bits > FLOAT_BITS { "double" } else { "float" };
                self.numbers.clear();
            }
            _ => {}
        }
        Some(self)
    }

    /// What MariaDB makes of `JSON`.
    pub fn longtext() -> Self {
        Self { name: "longtext", ..Self::default() }
    }

    pub fn is(&self, name: &str) -> bool {
        self.name == name
    }

    pub fn has_collation(&self) -> bool {
        TEXTS.contains(&self.name) || ["char", "varchar", "enum", "set"].contains(&self.name)
    }

    /// The length of a string, or the fractional digits of a time.
    pub fn length(&self) -> u64 {
        self.numbers.first().copied().unwrap_or(0)
    }

    /// What a change to the new type does to values, if the column's character set stays the same.
    pub fn conversion_to(&self, new: &Self) -> Conversion {
        let lossless_if = |holds| if holds { Conversion::Lossless } else { Conversion::MayChange };
        let ranks = |family: &[&str]| [self, new].map(|of| family.iter().position(|name| *name == of.name));
        let is_longer = new.length() >= self.length();
        let has_room = |rank: usize, bytes: u64| bytes < 1 << (8 * (rank + 1));
        match (self.name, new.name) {
            _ if self == new => Conversion::Lossless,
            _ if self.zerofill || new.zerofill => Conversion::MayChange,
            _ if let [Some(old_rank), Some(new_rank)] = ranks(&INTEGERS) => {
                match (self.unsigned, new.unsigned) {
                    (true, false) if new_rank > old_rank => Conversion::StoredOtherwise,
                    (was_unsigned, is_unsigned) => {
                        lossless_if(was_unsigned == is_unsigned && new_rank >= old_rank)
                    }
                }
            }
            ("decimal", "decimal") => lossless_if(
                is_longer && self.numbers.get(1) == new.numbers.get(1) && (self.unsigned || !new.unsigned),
            ),
            ("char", "char") | ("varchar", "varchar") | ("varbinary", "varbinary") => lossless_if(is_longer),
            ("char", "varchar") if is_longer => Conversion::StoredOtherwise,
            ("enum", "enum") | ("set", "set") => lossless_if(new.labels.starts_with(&self.labels)),
            ("varchar", _) if let [_, Some(rank)] = ranks(&TEXTS) => {
                lossless_if(has_room(rank, self.length().saturating_mul(MAX_BYTES_PER_CHARACTER)))
            }
            ("varbinary", _) if let [_, Some(rank)] = ranks(&BLOBS) => {
                lossless_if(has_room(rank, self.length()))
            }
            _ => lossless_if(
                [ranks(&TEXTS), ranks(&BLOBS)].iter().any(|[old, new]| old.is_some() && new >= old),
            ),
        }
    }
}
