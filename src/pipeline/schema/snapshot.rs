//! What is known of the tables at one position in the log. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::change::TableName;
use crate::sql::Definition;

/// The tables' definitions at one position in the log. The default knows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SchemaSnapshot {
    /// The tables that may exist, by their keys in the catalog, each with its definition if that is known.
    pub tables: BTreeMap<TableName, Option<Rc<Definition>>>,
    /// Table patterns as rules write them. A table that matches one and is not listed does not exist.
    pub complete_for: BTreeSet<TableName>,
    /// The names, in lower case, that a table's renamed columns have given up since it was last swept.
    pub vacated_names: BTreeMap<TableName, BTreeSet<String>>,
}

/// One step from a [`SchemaSnapshot`] to the next.
#[derive(Clone, Debug)]
pub enum Edit {
    Define(TableName, Option<Rc<Definition>>),
    Remove(TableName),
    VacatedNames(TableName, BTreeSet<String>),
    CompleteFor(BTreeSet<TableName>),
    Replace(SchemaSnapshot),
}

impl SchemaSnapshot {
    /// Returns whether that changed anything.
    pub fn apply(&mut self, edit: Edit) -> bool {
        match edit {
            Edit::Define(key, definition) => self.tables.insert(key, definition.clone()) != Some(definition),
            Edit::Remove(key) => self.tables.remove(&key).is_some(),
            Edit::VacatedNames(key, names) if names.is_empty() => self.vacated_names.remove(&key).is_some(),
            Edit::VacatedNames(key, names) => self.vacated_names.insert(key, names.clone()) != Some(names),
            Edit::CompleteFor(patterns) => {
                std::mem::replace(&mut self.complete_for, patterns) != self.complete_for
            }
            Edit::Replace(snapshot) => std::mem::replace(self, snapshot) != *self,
        }
    }
}
