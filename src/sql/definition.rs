//! What an `ALTER TABLE` does to values, found by applying its clauses to the definition before it. Pure.

use std::collections::HashMap;

use super::{Clause, ColumnSpec, Conversion, DataType, Encoding, Place};

/// As much of a table's definition as decides its values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Definition {
    pub columns: Vec<ColumnDefinition>,
    /// The default for text columns that name no collation.
    pub collation: Option<String>,
}

/// A column of a [`Definition`]. What is `None` is not known.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ColumnDefinition {
    pub name: String,
    pub data_type: Option<DataType>,
    pub collation: Option<String>,
    pub nullable: Option<bool>,
    pub auto_increment: bool,
    pub generated: bool,
}

/// How a server fills in what a statement leaves out.
#[derive(Debug, Default)]
pub struct Dialect {
    /// The default collation of each character set.
    pub default_collations: HashMap<String, String>,
    pub json_is_text: bool,
}

/// What a statement does to a table's rows, and to the decoding of rows that were logged before it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Impact {
    /// A value may have changed, or a row may be gone.
    pub changes_rows: bool,
    /// The new definition misreads earlier rows, unless the log names their columns.
    pub moves_columns: bool,
    /// The new definition misreads earlier rows in any case.
    pub reshapes_columns: bool,
    pub drops_foreign_key: bool,
    pub adds_unique_key: bool,
    /// The old and the new name of each renamed column, in turn.
    pub renamed: Vec<String>,
    pub added: Vec<String>,
}

impl Impact {
    /// The impact of a statement that may have done anything to the table.
    pub fn total() -> Self {
        Self { changes_rows: true, ..Self::default() }
    }

    /// The impact of the clauses, and the definition after them, if that can be known.
    pub fn of(
        clauses: &[Clause],
        before: Option<&Definition>,
        dialect: &Dialect,
    ) -> (Self, Option<Definition>) {
        let mut impact = Self::default();
        clauses.iter().for_each(|clause| impact.note(clause));
        let after = before.and_then(|before| before.altered(clauses, dialect, &mut impact));
        if after.is_none() {
            for clause in clauses {
                impact.changes_rows |= matches!(clause, Clause::Redefine { .. } | Clause::Convert(_));
                impact.moves_columns |= matches!(clause, Clause::Add(column) if column.place.is_some());
            }
        }
        let after = after.filter(|_| !impact.changes_rows);
        (impact, after)
    }

    /// The names that renamed columns have given up, in lower case.
    pub fn vacated_names(&self) -> impl Iterator<Item = String> {
        self.renamed.iter().step_by(2).map(|name| name.to_lowercase())
    }

    /// The names that renamed and added columns have taken, in lower case.
    pub fn taken_names(&self) -> impl Iterator<Item = String> {
        self.renamed.iter().skip(1).step_by(2).chain(&self.added).map(|name| name.to_lowercase())
    }

    /// What the clause means whatever the table was like.
    fn note(&mut self, clause: &Clause) {
        if let Clause::Add(column) | Clause::Redefine { column, .. } = clause {
            self.adds_unique_key |= column.unique;
        }
        match clause {
            Clause::Add(column) => self.added.push(column.name.clone()),
            Clause::Redefine { old_name, column: ColumnSpec { name, .. } }
            | Clause::Rename { old_name, name } => {
                if !same_name(old_name, name) {
                    self.renamed.extend([old_name.clone(), name.clone()]);
                    self.reshapes_columns = true;
                }
            }
            Clause::AddUnique => self.adds_unique_key = true,
            Clause::DropForeignKey => self.drops_foreign_key = true,
            Clause::ChangesRows => self.changes_rows = true,
            Clause::DefaultEncoding(_) | Clause::Convert(_) => {}
        }
    }
}

impl Definition {
    /// `None` if the clauses do not fit this definition.
    fn altered(&self, clauses: &[Clause], dialect: &Dialect, impact: &mut Impact) -> Option<Self> {
        let mut after = self.clone();
        // A new default holds for every column of the statement, wherever it stands.
        let mut default = Encoding::default();
        for clause in clauses {
            if let Clause::DefaultEncoding(given) | Clause::Convert(given) = clause {
                default.charset = given.charset.clone().or(default.charset);
                default.collation = given.collation.clone().or(default.collation);
            }
        }
        after.collation = dialect.collation(&default, self.collation.as_deref());

        let mut order = Vec::from_iter(0..self.columns.len());
        let mut placed = Vec::new();
        for clause in clauses {
            match clause {
                // With IF NOT EXISTS, the clause may do nothing.
                Clause::Add(column) if self.find(&column.name).is_some() && impact.renamed.is_empty() => {
                    impact.added.retain(|name| *name != column.name)
                }
                Clause::Add(column) => {
                    order.push(after.columns.len());
                    placed.push((after.columns.len(), &column.place));
                    after.columns.push(dialect.column(column, after.collation.as_deref()));
                }
                Clause::Redefine { old_name, column } => {
                    let index = self.find(old_name)?;
                    after.columns[index] = dialect.column(column, after.collation.as_deref());
                    placed.push((index, &column.place));
                    match self.columns[index].conversion_to(&after.columns[index]) {
                        Conversion::Lossless => {}
                        Conversion::StoredOtherwise => impact.reshapes_columns = true,
                        Conversion::MayChange => impact.changes_rows = true,
                    }
                }
                Clause::Rename { old_name, name } => {
                    after.columns[self.find(old_name)?].name.clone_from(name)
                }
                _ => {}
            }
        }
        if clauses.iter().any(|clause| matches!(clause, Clause::Convert(_))) {
            let mut texts = after.columns.iter().filter(|column| column.may_be_text());
            impact.changes_rows |=
                after.collation.is_none() || texts.any(|text| text.collation != after.collation);
        }
        for (index, place) in placed {
            let Some(place) = place else { continue };
            order.retain(|other| *other != index);
            let position = match place {
                Place::First => 0,
                Place::After(name) => {
                    1 + order.iter().position(|other| same_name(&after.columns[*other].name, name))?
                }
            };
            order.insert(position, index);
        }
        impact.moves_columns = (0..self.columns.len()).any(|index| order[index] != index);
        after.columns = order.into_iter().map(|index| after.columns[index].clone()).collect();
        Some(after)
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| same_name(&column.name, name))
    }
}

impl ColumnDefinition {
    fn may_be_text(&self) -> bool {
        self.data_type.as_ref().is_none_or(DataType::has_collation)
    }

    fn conversion_to(&self, new: &Self) -> Conversion {
        // Outside strict mode, NOT NULL turns NULLs into zeros. AUTO_INCREMENT numbers the zeros.
        let fills_in = self.nullable != Some(false) && new.nullable != Some(true)
            || new.auto_increment && !self.auto_increment;
        // Under another collation, the same queries find other rows.
        let compares_alike =
            !self.may_be_text() || self.collation.is_some() && self.collation == new.collation;
        match (&self.data_type, &new.data_type) {
            _ if fills_in || !compares_alike || self.generated || new.generated => Conversion::MayChange,
            (Some(old), Some(new)) => old.conversion_to(new),
            _ => Conversion::MayChange,
        }
    }
}

impl Dialect {
    fn column(&self, spec: &ColumnSpec, table_collation: Option<&str>) -> ColumnDefinition {
        let is = |name| spec.data_type.as_ref().is_some_and(|data_type| data_type.is(name));
        let mut data_type = spec.data_type.clone();
        let mut collation = self.collation(&spec.encoding, table_collation);
        if is("json") && self.json_is_text {
            (data_type, collation) = (Some(DataType::longtext()), Some("utf8mb4_bin".into()));
        } else if spec.compares_bytes && spec.encoding.collation.is_none() {
            collation = collation.and_then(|name| Some(format!("{}_bin", name.split_once('_')?.0)));
        }
        ColumnDefinition {
            name: spec.name.clone(),
            data_type,
            // `binary` makes another type of a text type.
            collation: collation.filter(|name| name != "binary"),
            // Whether a TIMESTAMP takes NULL by default depends on the session.
            nullable: spec.nullable.or((!is("timestamp")).then_some(!spec.auto_increment)),
            auto_increment: spec.auto_increment,
            generated: spec.generated,
        }
    }

    fn collation(&self, given: &Encoding, inherited: Option<&str>) -> Option<String> {
        match (&given.collation, &given.charset) {
            (Some(collation), _) => Some(canonical(collation)),
            (None, Some(charset)) => self.default_collations.get(&canonical(charset)).cloned(),
            (None, None) => inherited.map(str::to_owned),
        }
    }
}

/// A character set or collation by its one name: `utf8` is an old name of `utf8mb3`.
pub fn canonical(name: &str) -> String {
    match name.strip_prefix("utf8") {
        Some(rest) if rest.is_empty() || rest.starts_with('_') => format!("utf8mb3{rest}"),
        _ => name.to_owned(),
    }
}

fn same_name(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::{Mode, Statement, TableChange};

    /// The impact of the last of some statements on a table with no column, whose default is latin1.
    fn verdict(statements: &[&str]) -> &'static str {
        let collations = [("latin1", "latin1_swedish_ci"), ("utf8mb3", "utf8mb3_general_ci")];
        let default_collations =
            collations.map(|(charset, collation)| (charset.into(), collation.into())).into();
        let dialect = Dialect { default_collations, json_is_text: false };
        let mut definition =
            Some(Definition { columns: Vec::new(), collation: Some("latin1_swedish_ci".into()) });
        let mut impact = Impact::default();
        for clauses in statements {
            let statement = Statement::recognise(&format!("ALTER TABLE t {clauses}"), "d", Mode::default());
            let Statement::Tables(tables) = statement else { panic!("{clauses} is not recognised") };
            let TableChange::Altered(clauses) = &tables[0].1 else { panic!("{clauses} is no plain ALTER") };
            (impact, definition) = Impact::of(clauses, definition.as_ref(), &dialect);
        }
        match impact {
            Impact { changes_rows: true, .. } => "changes",
            Impact { reshapes_columns: true, .. } => "reshapes",
            Impact { moves_columns: true, .. } => "moves",
            _ => "keeps",
        }
    }

    #[test]
    fn a_new_type_keeps_values_only_if_it_holds_them_all_as_they_print() {
        for (old, new, expected) in [
            ("INT(11)", "INTEGER NULL DEFAULT 5 COMMENT 'not null, first'", "keeps"),
            ("INT NOT NULL", "BIGINT", "keeps"),
            ("INT UNSIGNED", "BIGINT", "reshapes"),
            ("INT", "BIGINT UNSIGNED", "changes"),
            ("BIGINT", "INT", "changes"),
            ("INT(3) ZEROFILL", "INT(4) ZEROFILL", "changes"),
            ("INT", "INT NOT NULL", "changes"),
            ("INT", "INT PRIMARY KEY", "changes"),
            ("INT", "INT UNIQUE KEY REFERENCES p (id) ON DELETE SET NULL", "keeps"),
            ("INT NOT NULL", "INT NOT NULL AUTO_INCREMENT", "changes"),
            ("INT AS (1)", "INT AS (2)", "changes"),
            ("TINYINT(1)", "BOOLEAN", "keeps"),
            ("DECIMAL(8,2)", "NUMERIC(12,2)", "keeps"),
            ("DECIMAL(8,2)", "DECIMAL(12,3)", "changes"),
            ("DOUBLE", "FLOAT(53)", "keeps"),
            ("FLOAT", "DOUBLE", "changes"),
            ("VARCHAR(20)", "CHARACTER VARYING(400) CHARSET latin1", "keeps"),
            ("VARCHAR(20)", "VARCHAR(19)", "changes"),
            ("VARCHAR(20)", "CHAR(30)", "changes"),
            ("CHAR(20)", "VARCHAR(20)", "reshapes"),
            ("VARCHAR(255)", "TEXT", "keeps"),
            ("VARCHAR(255)", "TINYTEXT", "changes"),
            ("TEXT", "LONGTEXT", "keeps"),
            ("LONGTEXT", "TEXT", "changes"),
            ("TEXT", "LONGBLOB", "changes"),
            ("BINARY(4)", "BINARY(8)", "changes"),
            ("CHAR(4) CHARSET binary", "CHAR(8) CHARSET binary", "changes"),
            ("VARCHAR(9) CHARSET utf8", "VARCHAR(9)", "changes"),
            ("VARCHAR(9) CHARSET utf8", "VARCHAR(9) COLLATE utf8mb3_general_ci", "keeps"),
            ("CHAR(9) COLLATE latin1_bin", "CHAR(9) BINARY", "keeps"),
            ("NATIONAL VARCHAR(9)", "NATIONAL VARCHAR(2)", "changes"),
            ("ENUM('a','b')", "ENUM('a','b','c')", "keeps"),
            ("ENUM('a','b')", "ENUM('A','b')", "changes"),
            ("SET('a','b')", "SET('b','a')", "changes"),
            ("DATETIME", "DATETIME(0)", "keeps"),
            ("DATETIME", "DATETIME(3)", "changes"),
            ("TIMESTAMP NULL", "TIMESTAMP", "changes"),
        ] {
            assert_eq!(
                verdict(&[&format!("ADD a {old}"), &format!("MODIFY a {new}")]),
                expected,
                "{old} to {new}"
            );
        }
    }

    #[test]
    fn each_statement_is_judged_against_the_result_of_those_before_it() {
        let table = "ADD (a INT, s VARCHAR(20))";
        for (statements, expected) in [
            (&[table, "MODIFY s VARCHAR(40)", "MODIFY s VARCHAR(30)"][..], "changes"),
            (&[table, "MODIFY s VARCHAR(30)", "CHANGE s S VARCHAR(40) AFTER a"], "keeps"),
            (&[table, "MODIFY s VARCHAR(20) FIRST"], "moves"),
            (&[table, "ADD z INT AFTER s"], "keeps"),
            (&[table, "ADD z INT AFTER a"], "moves"),
            (&[table, "CHANGE s r VARCHAR(20)"], "reshapes"),
            (&[table, "ADD IF NOT EXISTS s VARCHAR(2)", "MODIFY s VARCHAR(9)"], "changes"),
            (&[table, "RENAME COLUMN a TO s, RENAME COLUMN s TO a", "MODIFY s BIGINT"], "keeps"),
            (&[table, "CONVERT TO CHARACTER SET latin1"], "keeps"),
            (&[table, "CONVERT TO CHARACTER SET utf8"], "changes"),
            (&[table, "DEFAULT CHARSET = utf8"], "keeps"),
            (&[table, "DEFAULT CHARSET = utf8", "MODIFY s VARCHAR(20)"], "changes"),
            (&[table, "MODIFY s VARCHAR(20), CHARACTER SET utf8"], "changes"),
            (&[table, "DROP a", "MODIFY s VARCHAR(20)"], "changes"),
        ] {
            assert_eq!(verdict(statements), expected, "{statements:?}");
        }
    }
}
