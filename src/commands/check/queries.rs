//! What the rules that are derived from queries will cost, and what they can't cover.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::fit::capped;
use crate::change::TableName;
use crate::config::{Findings, PipelineConfig, Problems};
use crate::mysql::{Error, Session};
use crate::pipeline::schema::{Catalog, DerivedQuery, Outcome};
use crate::rules::Owner;
use crate::rules::{DerivedRule, TablePattern};
use crate::sql::{quote, quote_table};

/// MySQL's limit on the length of a name.
const MAX_NAME: usize = 64;
/// An index on a TEXT or BLOB column needs a length. This much fits the limit of any row format.
const PREFIX: usize = 191;

pub async fn inspect(
    config: &PipelineConfig,
    catalog: &Catalog,
    session: &mut Session,
) -> Result<Findings, Error> {
    let (mut uncovered, mut wide, mut unindexed) = <(Problems, Problems, Problems)>::default();
    let mut indexes = Indexes { catalog, known: HashMap::new(), reported: BTreeSet::new() };
    let idle = catalog.idle_owners();
    for query in catalog.derived_queries().iter().filter(|query| !idle.contains(&Owner::Rule(query.rule))) {
        let place = query.place(config);
        what_is_uncovered(query).into_iter().for_each(|message| uncovered.add(place, message));
        let rules = query.derivation().map_or(&[][..], |derivation| &derivation.rules);
        let widest = rules.iter().filter(|derived| derived.deletes_everything());
        let by_table = BTreeMap::from_iter(
            widest.map(|derived| ((derived.rule.table.as_name(), &derived.targets), derived)),
        );
        by_table.into_values().for_each(|derived| wide.add(place, deletes_everything(derived)));
        for (table, columns) in rules.iter().flat_map(|derived| &derived.searched) {
            if let Some(message) = indexes.missing(session, table, columns).await? {
                unindexed.add(place, message);
            }
        }
    }
    let warnings = Problems([uncovered, wide, unindexed].into_iter().flat_map(capped).collect());
    Ok(Findings { warnings, ..Findings::default() })
}

/// The ways in which the query's result can change with no delete. A `query` that fails is a problem of its own.
fn what_is_uncovered(query: &DerivedQuery) -> Vec<String> {
    let failure = match &query.outcome {
        Outcome::Failed(why) => Some(why),
        _ => query.hidden.as_ref(),
    };
    let unfollowed = failure.filter(|_| query.target.is_some()).map(|why| {
        format!(
            "changes to other tables may not reach this `value`, unless those have a rule for its key: {why}"
        )
    });
    let volatile = query.derivation().and_then(|derivation| derivation.volatile.as_ref()).map(|name| {
        format!(
            "the query uses `{}`, so its result can change though no row does; only a TTL on its keys covers that",
            name.escape_debug()
        )
    });
    unfollowed.into_iter().chain(volatile).collect()
}

fn deletes_everything(derived: &DerivedRule) -> String {
    let templates = derived.written_targets().map(|settings| match &settings[..] {
        [(_, key)] => key.clone(),
        all => Vec::from_iter(all.iter().map(|(setting, text)| format!("{setting} {text}"))).join(" "),
    });
    let holes = derived.holes().map(|(name, why)| format!("{{{name}}} is a hole, since {why}"));
    format!(
        "every change to `{}` that the query can see deletes all of `{}`: {}; if such changes are frequent, \
         compare a parameter of the key with a column of that table by `=`, or join it by `=` to one that is",
        derived.rule.table,
        Vec::from_iter(templates).join("` and `").escape_debug(),
        Vec::from_iter(holes).join("; ")
    )
}

struct Indexes<'a> {
    catalog: &'a Catalog,
    /// For each table, the columns that its indexes start with.
    known: HashMap<TableName, BTreeSet<String>>,
    reported: BTreeSet<(TableName, Vec<String>)>,
}

impl Indexes<'_> {
    /// The warning for a table that a lookup searches by these columns, if it has no index for that. Of many
    /// shards, the first stands for all.
    async fn missing(
        &mut self,
        session: &mut Session,
        name: &TableName,
        columns: &[String],
    ) -> Result<Option<String>, Error> {
        if !self.reported.insert((name.clone(), columns.to_vec())) {
            return Ok(None);
        }
        let pattern = TablePattern::from_name(name);
        let Some(table) =
            self.catalog.tables().find(|table| pattern.matches(table.name(), self.catalog.ignores_case()))
        else {
            return Ok(None);
        };
        if !self.known.contains_key(name) {
            self.known.insert(name.clone(), session.indexed_columns(table.name()).await?);
        }
        if columns.iter().any(|column| self.known[name].contains(&column.to_lowercase())) {
            return Ok(None);
        }
        let part = |column: &String| {
            let place = table.place_of(column);
            let is_long = |place: usize| {
                table.types[place] == crate::mysql::ColumnType::Varying
                    && table.columns[place].max_length.is_none()
            };
            quote(column) + &if place.is_some_and(is_long) { format!("({PREFIX})") } else { String::new() }
        };
        let index = String::from_iter(format!("by_{}", columns.join("_")).chars().take(MAX_NAME));
        let statement = format!(
            "CREATE INDEX {} ON {} ({})",
            quote(&index),
            quote_table(table.name()),
            Vec::from_iter(columns.iter().map(part)).join(", ")
        );
        Ok(Some(format!(
            "a lookup for this query has to read all of `{pattern}`, which has no index for it; {}",
            statement.escape_debug()
        )))
    }
}
