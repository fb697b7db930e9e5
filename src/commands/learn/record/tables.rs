//! The server's tables, by which logged statements get their databases and shards become one. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wildmatch::WildMatch;

use crate::change::TableName;

/// The names of all tables and views.
#[derive(Default)]
pub struct Tables {
    /// The databases that have each table, by its name in lower case.
    databases: HashMap<String, BTreeSet<String>>,
    /// For each table or database that is one of several shards, the pattern that names them all.
    shard_patterns: HashMap<String, String>,
}

impl Tables {
    pub fn new(names: &[TableName]) -> Self {
        let mut tables = Self::default();
        tables.add_shards(names.iter().map(|name| &*name.table).collect());
        tables.add_shards(names.iter().map(|name| &*name.db).collect());
        for name in names {
            tables.databases.entry(name.table.to_lowercase()).or_default().insert(name.db.clone());
        }
        tables
    }

    /// Names that differ only in their numbers are shards, as `orders_00` and `orders_01` are.
    fn add_shards(&mut self, names: BTreeSet<&str>) {
        let mut by_pattern = BTreeMap::<_, Vec<_>>::new();
        names.iter().for_each(|name| by_pattern.entry(with_wildcards(name, false)).or_default().push(*name));
        // A name such as `t1` may be a table's and an alias's too, and `v1` and `v2` are seldom shards.
        let is_numbered = |pattern: &str| pattern.contains("_*") || pattern.len() > 4;
        for (pattern, shards) in
            by_pattern.iter().filter(|(pattern, shards)| shards.len() > 1 && is_numbered(pattern))
        {
            let wildcard = WildMatch::new(pattern);
            let takes_others = names.iter().filter(|name| wildcard.matches(name)).count() > shards.len();
            for shard in shards {
                self.shard_patterns.insert(shard.to_string(), with_wildcards(shard, takes_others));
            }
        }
    }

    pub fn shard_pattern(&self, name: &str) -> Option<String> {
        self.shard_patterns.get(name).cloned()
    }

    /// The name, or the pattern for its shards.
    pub fn general_name(&self, name: &str) -> String {
        self.shard_pattern(name).unwrap_or_else(|| name.to_owned())
    }

    /// The databases that have all of these tables.
    pub fn databases_with<'a>(&self, tables: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
        let each = tables
            .into_iter()
            .map(|table| self.databases.get(&table.to_lowercase()).cloned().unwrap_or_default());
        each.reduce(|all, next| &all & &next).unwrap_or_default()
    }

    pub fn has(&self, name: &TableName) -> bool {
        self.databases.get(&name.table.to_lowercase()).is_some_and(|databases| databases.contains(&name.db))
    }

    /// In lower case.
    pub fn is_table(&self, word: &str) -> bool {
        self.databases.contains_key(word)
    }
}

/// With a `*` for each number, or a `?` for each digit.
fn with_wildcards(name: &str, is_by_digit: bool) -> String {
    let mut pattern = String::new();
    for c in name.chars() {
        match c {
            '0'..='9' if is_by_digit => pattern.push('?'),
            '0'..='9' if pattern.ends_with('*') => {}
            '0'..='9' => pattern.push('*'),
            _ => pattern.push(c),
        }
    }
    pattern
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_for_shards_takes_no_other_table() {
        let names =
            ["log_1", "log_12", "orders_00", "orders_01", "orders_notes", "t1", "t2", "oauth2_clients"];
        let tables = Tables::new(&names.map(|name| TableName::new("shop", name)));
        let general = ["log_12", "orders_01", "t1", "oauth2_clients"].map(|name| tables.general_name(name));
        assert_eq!(general, ["log_*", "orders_??", "t1", "oauth2_clients"]);
    }
}
