//! Turns the rules that are derived from a reader's query into rules for stamps.

use std::collections::BTreeSet;
use std::io::Write;
use std::rc::Rc;

use sha1::{Digest, Sha1};

use super::FollowedQuery;
use super::spelling::{Spelling, needed_collation};
use crate::change::{Column, STAMPS, Stale, TableName, Value};
use crate::rules::{
    Collation, Condition, Derivation, DerivedRule, Queries, Rule, TablePattern, Target, Template,
};
use crate::sql::{Query, Select};

/// Later parameters name no stamp, which keeps the rule's template within its limit.
const MAX_PARAMETERS: usize = 400;
/// Longer values are replaced by this many digits of their hash.
const MAX_VALUES_LENGTH: usize = 12;

/// Which stamps a change deletes for one query.
#[derive(Debug, Default)]
pub struct Plan {
    /// The tables and views that it reads, in lower case.
    pub(super) names: BTreeSet<TableName>,
    /// As the answer lists them, such as `1i,3t`.
    families: Vec<String>,
    pub(super) rules: Vec<StampRule>,
}

/// A derived rule, whose key is a stamp named by the parameters that are no holes.
#[derive(Debug)]
pub(super) struct StampRule {
    /// In lower case.
    pub table: TableName,
    pub when: Vec<Condition>,
    pub ignore_columns: Vec<String>,
    /// With the columns of its result. `None` if the row has all the values.
    pub lookup: Option<(Query, Vec<Column>)>,
    family: usize,
    pub parts: Vec<(Source, Spelling)>,
}

/// Where a part of a stamp's name comes from.
#[derive(Debug)]
pub(super) enum Source {
    /// The changed row's column of this name.
    Row(String),
    /// The column at this place in the lookup's result.
    Found(usize),
}

impl Plan {
    /// The query rule to derive for a reader's query, whose parameters are `:p1`, `:p2` and so on.
    pub fn rule_for(mut select: Select, database: Option<&str>) -> Result<Rule, String> {
        let names = select.tables.iter().map(|table| table.in_database(database));
        let tables =
            Vec::from_iter(names.collect::<Result<Vec<_>, _>>()?.iter().map(TablePattern::from_name));
        if tables.iter().any(TablePattern::has_wildcard) {
            return Err("the name of a table has a `*` or a `?`; rename the table".into());
        }
        let parameters =
            (1..=MAX_PARAMETERS).filter(|place| select.parameters.contains(&format!("p{place}")));
        let key = Template::key(&format!(
            "stamp{}",
            String::from_iter(parameters.map(|at| format!(":{{p{at}}}")))
        ))?;
        select.binds_lists = true;
        let query = Some(Queries { selects: vec![Rc::new(select)], database: database.map(str::to_owned) });
        // With no table, the rule is derived from only to find a stored function.
        let table =
            tables.into_iter().next().unwrap_or_else(|| TablePattern::from_name(&TableName::new("-", "-")));
        Ok(Rule { query, ..Rule::plain(table, vec![Target::key(key)]) })
    }

    /// The collations that [`Self::new`] asks for.
    pub fn collations(derivation: &Derivation) -> impl Iterator<Item = &str> {
        derivation
            .rules
            .iter()
            .flat_map(|rule| rule.supplied())
            .filter_map(|(.., typed)| needed_collation(typed))
    }

    /// `names` are the tables and views that the query reads.
    pub fn new<'a>(
        derivation: &Derivation,
        names: impl Iterator<Item = &'a TableName>,
        collation: impl Fn(&str) -> Option<Rc<Collation>>,
    ) -> Self {
        let mut plan = Self { names: names.map(TableName::to_lowercase).collect(), ..Self::default() };
        derivation.rules.iter().for_each(|derived| plan.add(derived, &collation));
        plan
    }

    fn add(&mut self, derived: &DerivedRule, collation: &impl Fn(&str) -> Option<Rc<Collation>>) {
        let (mut parts, mut labels) = (Vec::new(), Vec::new());
        for (parameter, column, typed) in derived.supplied() {
            let Some(spelling) = Spelling::of(typed, collation) else { continue };
            let found = derived.found.iter().position(|found| found.name == column);
            labels.push(format!("{}{}", parameter.trim_start_matches('p'), spelling.kind));
            parts.push((found.map_or_else(|| Source::Row(column.to_owned()), Source::Found), spelling));
        }
        labels
            .extend(derived.null_parameters.iter().map(|name| format!("{}n", name.trim_start_matches('p'))));
        let label = if labels.is_empty() { "-".to_owned() } else { labels.join(",") };
        let family = self.families.iter().position(|known| *known == label).unwrap_or_else(|| {
            self.families.push(label);
            self.families.len() - 1
        });
        let needs_lookup = parts.iter().any(|(source, _)| matches!(source, Source::Found(_)));
        let Rule { table, when, ignore_columns, lookup, .. } = &derived.rule;
        self.rules.push(StampRule {
            table: table.as_name().to_lowercase(),
            when: when.clone(),
            ignore_columns: ignore_columns.clone(),
            lookup: lookup.clone().filter(|_| needs_lookup).map(|query| (query, derived.found.clone())),
            family,
            parts,
        });
    }

    /// The families, as an answer lists them.
    pub fn families(&self) -> String {
        self.families.join(" ")
    }
}

impl FollowedQuery {
    /// Deletes the stamp that the values name, which are one for each of the rule's parts.
    pub(super) fn delete_stamp<'a>(
        &self,
        rule: &StampRule,
        values: impl Iterator<Item = Value<'a>> + Clone,
        stale: &mut Stale,
    ) {
        // No parameter equals NULL.
        if values.clone().any(|value| value == Value::Null) {
            return;
        }
        let write_family = |out: &mut Vec<u8>| write!(out, "{}{}", self.token_key, rule.family).is_ok();
        if stale.is_new_stamp(self.number, Some(rule.family)) {
            stale.entries_of(STAMPS, self.route).push_with(write_family);
        }
        if rule.parts.is_empty() {
            return;
        }
        let mut is_spelled = false;
        stale.entries_of(STAMPS, self.route).push_with(|out| {
            is_spelled = write_family(out) && append_values(rule, values, out).is_some();
            is_spelled
        });
        if !is_spelled {
            self.revoke(stale);
        }
    }
}

fn append_values<'a>(
    rule: &StampRule,
    values: impl Iterator<Item = Value<'a>>,
    out: &mut Vec<u8>,
) -> Option<()> {
    let start = out.len() + 1;
    for ((_, spelling), value) in rule.parts.iter().zip(values) {
        out.push(if out.len() < start { b':' } else { b',' });
        spelling.append(value, out)?;
    }
    if out.len() - start > MAX_VALUES_LENGTH {
        let hash = hex::encode(&Sha1::digest(&out[start..])[..MAX_VALUES_LENGTH / 2]);
        out.splice(start.., hash.into_bytes());
    }
    Some(())
}
