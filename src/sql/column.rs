//! A column as an `ALTER TABLE` defines it.

use super::{DataType, Lexer, Token};

/// What a clause says of a column. The table's defaults are not filled in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ColumnSpec {
    pub name: String,
    /// `None` if it is not understood.
    pub data_type: Option<DataType>,
    pub encoding: Encoding,
    /// `BINARY` after a text type asks for the binary collation of its character set.
    pub compares_bytes: bool,
    pub nullable: Option<bool>,
    pub auto_increment: bool,
    pub generated: bool,
    pub unique: bool,
    pub place: Option<Place>,
}

/// Where a clause puts its column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    First,
    After(String),
}

/// The `CHARACTER SET` and `COLLATE` of a column or a table, as far as they are given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Encoding {
    pub charset: Option<String>,
    pub collation: Option<String>,
}

impl Encoding {
    /// Takes a `CHARACTER SET` or a `COLLATE` if one comes next.
    pub(super) fn eat(&mut self, sql: &mut Lexer) -> bool {
        if sql.eat("CHARACTER SET") || sql.eat("CHAR SET") || sql.eat("CHARSET") {
            self.charset = sql.option_value();
        } else if sql.eat("COLLATE") {
            self.collation = sql.option_value();
        } else {
            return false;
        }
        true
    }
}

impl ColumnSpec {
    /// `sql` starts at the column's name, and is left at the end of its definition.
    pub(super) fn parse(sql: &mut Lexer) -> Option<Self> {
        let mut column = Self { name: sql.name()?, data_type: DataType::parse(sql), ..Self::default() };
        // Partitioning may follow with no comma.
        while !sql.peek().is_some_and(|token| token.is_any("PARTITION DROP")) {
            if column.encoding.eat(sql) || sql.eat("SET NULL") {
                continue;
            }
            let Some(token) = sql.next_in_item() else { break };
            let Token::Word(word) = token else { continue };
            match word.to_ascii_uppercase().as_str() {
                "NOT" if sql.eat("NULL") => column.nullable = Some(false),
                "NULL" => column.nullable = column.nullable.or(Some(true)),
                "UNIQUE" => {
                    sql.eat("KEY");
                    column.unique = true;
                }
                // `PRIMARY` is optional.
                "KEY" => (column.unique, column.nullable) = (true, Some(false)),
                "AUTO_INCREMENT" => column.auto_increment = true,
                "AS" => column.generated = true,
                "BINARY" => column.compares_bytes = true,
                "ASCII" | "UNICODE" | "BYTE" | "SERIAL" => column.data_type = None,
                "REFERENCES" => {
                    sql.table("")?;
                }
                "FIRST" => column.place = Some(Place::First),
                "AFTER" => column.place = Some(Place::After(sql.name()?)),
                _ => {}
            }
        }
        Some(column)
    }
}
