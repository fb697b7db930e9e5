//! The mark's field `definitions`: the tables as they were at its checkpoint's position. A stored format.

mod keeper;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

pub(super) use keeper::DefinitionKeeper;

use super::packed::{pack, unpack};
use crate::change::TableName;
use crate::pipeline::schema::{Edit, SchemaSnapshot};
use crate::sql::{ColumnDefinition, DataType, Definition};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct StoredSnapshot {
    version: u32,
    complete_for: Vec<StoredPattern>,
    /// Each only once, however many shards have it.
    definitions: Vec<StoredDefinition>,
    tables: Vec<StoredTable>,
}

#[derive(Serialize, Deserialize)]
struct StoredPattern {
    db: String,
    table: String,
}

#[derive(Serialize, Deserialize)]
struct StoredTable {
    db: String,
    table: String,
    /// Its place in `definitions`.
    definition: Option<usize>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    vacated: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredDefinition {
    columns: Vec<StoredColumn>,
    collation: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredColumn {
    name: String,
    data_type: Option<StoredType>,
    collation: Option<String>,
    nullable: Option<bool>,
    auto_increment: bool,
    generated: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredType {
    name: String,
    numbers: Vec<u64>,
    labels: Vec<String>,
    unsigned: bool,
    zerofill: bool,
}

pub fn encode(snapshot: &SchemaSnapshot) -> String {
    let (mut definitions, mut places, mut tables) = (Vec::new(), HashMap::new(), Vec::new());
    for (name, definition) in &snapshot.tables {
        let place = definition.as_deref().map(|definition| {
            *places.entry(definition).or_insert_with(|| {
                let columns = definition.columns.iter().map(store_column).collect();
                definitions.push(StoredDefinition { columns, collation: definition.collation.clone() });
                definitions.len() - 1
            })
        });
        let vacated = snapshot.vacated_names.get(name).cloned().unwrap_or_default();
        tables.push(StoredTable {
            db: name.db.clone(),
            table: name.table.clone(),
            definition: place,
            vacated,
        });
    }
    let patterns = snapshot.complete_for.iter().cloned();
    let complete_for = patterns.map(|TableName { db, table }| StoredPattern { db, table }).collect();
    pack(&StoredSnapshot { version: VERSION, complete_for, definitions, tables })
}

/// Returns an empty snapshot for text that this release can't read.
pub fn decode(text: &str) -> SchemaSnapshot {
    let Some(stored) = unpack::<StoredSnapshot>(text).filter(|stored| stored.version == VERSION) else {
        return SchemaSnapshot::default();
    };
    let load_definition = |StoredDefinition { columns, collation }| {
        Rc::new(Definition { columns: columns.into_iter().map(load_column).collect(), collation })
    };
    let definitions = Vec::from_iter(stored.definitions.into_iter().map(load_definition));
    let load_pattern = |StoredPattern { db, table }| TableName { db, table };
    let complete_for = stored.complete_for.into_iter().map(load_pattern).collect();
    let mut snapshot = SchemaSnapshot { complete_for, ..SchemaSnapshot::default() };
    for StoredTable { db, table, definition, vacated } in stored.tables {
        let name = TableName { db, table };
        snapshot.apply(Edit::VacatedNames(name.clone(), vacated));
        snapshot.apply(Edit::Define(name, definition.and_then(|place| definitions.get(place).cloned())));
    }
    snapshot
}

fn store_column(column: &ColumnDefinition) -> StoredColumn {
    let ColumnDefinition { name, data_type, collation, nullable, auto_increment, generated } = column.clone();
    let data_type = data_type.map(|DataType { name, numbers, labels, unsigned, zerofill }| StoredType {
        name: name.into(),
        numbers,
        labels,
        unsigned,
        zerofill,
    });
    StoredColumn { name, data_type, collation, nullable, auto_increment, generated }
}

fn load_column(column: StoredColumn) -> ColumnDefinition {
    let StoredColumn { name, data_type, collation, nullable, auto_increment, generated } = column;
    let data_type = data_type.and_then(|StoredType { name, numbers, labels, unsigned, zerofill }| {
        let name = DataType::names().find(|known| *known == name)?;
        Some(DataType { name, numbers, labels, unsigned, zerofill })
    });
    ColumnDefinition { name, data_type, collation, nullable, auto_increment, generated }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn version_1() -> Value {
        json!({
            "version": 1,
            "complete_for": [{ "db": "d", "table": "t_*" }],
            "definitions": [{
                "collation": "latin1_bin",
                "columns": [{
                    "name": "a", "collation": null, "nullable": false, "auto_increment": true, "generated": false,
                    "data_type": { "name": "int", "numbers": [], "labels": [], "unsigned": true, "zerofill": false },
                }],
            }],
            "tables": [
                { "db": "d", "table": "t_1", "definition": 0, "vacated": ["b"] },
                { "db": "d", "table": "t_2", "definition": null },
            ],
        })
    }

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        assert_eq!(unpack(&encode(&decode(&pack(&version_1())))), Some(version_1()));
    }

    #[test]
    fn nothing_is_known_from_another_version_or_from_damaged_text() {
        let mut later = version_1();
        later["version"] = 2.into();
        for text in [&pack(&later), &pack(&version_1())[..40], "", "?"] {
            assert_eq!(decode(text), SchemaSnapshot::default());
        }
    }

    #[test]
    fn a_shard_takes_a_few_bytes() {
        const SHARDS: usize = 5000;
        let mut snapshot = decode(&pack(&version_1()));
        let mut wide = Definition::clone(snapshot.tables.values().flatten().next().unwrap());
        let model = wide.columns[0].clone();
        wide.columns.extend((0..50).map(|n| ColumnDefinition { name: format!("c{n}"), ..model.clone() }));
        let shard = |n| (TableName::new("d", format!("t_{n}")), Some(Rc::new(wide.clone())));
        snapshot.tables.extend((0..SHARDS).map(shard));
        let encoded = encode(&snapshot);
        assert!(encoded.len() < 4 * SHARDS, "{} bytes", encoded.len());
        assert!(decode(&encoded) == snapshot);
    }
}
