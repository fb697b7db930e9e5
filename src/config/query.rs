//! A rule's `query` and `database`.

use std::rc::Rc;

use super::Problems;
use super::document::{Node, Section};
use crate::rules::{Queries, TablePattern, Target, suggest};
use crate::sql::Select;

const MAX_QUERIES: usize = 100;

/// The settings that a query takes the place of, each with what to do instead.
const REPLACED: [(&str, &str); 4] = [
    ("table", "the query names its tables; remove one of the two"),
    ("lookup", "lookups are derived from the query's joins; remove it"),
    ("when", "conditions are derived from the query; put it in the query's WHERE"),
    ("on", "the query decides which changes count; remove it"),
];

/// The queries, with the table that `{@db}` and `{@table}` refer to: the first that has a wildcard, or else
/// the first of all.
pub(super) fn read(
    node: &Node,
    section: Section,
    problems: &mut Problems,
) -> Option<(Queries, TablePattern)> {
    for (setting, why) in REPLACED {
        if let Some(other) = section.get(setting) {
            problems.add(&other.place, format!("a rule with a `query` can't have `{setting}`, since {why}"));
        }
    }
    if !(1..=MAX_QUERIES).contains(&node.items().len()) {
        problems
            .add(&node.place, format!("a list for `query` needs from 1 to {MAX_QUERIES} SELECTs; mend it"));
        return None;
    }
    let (database, selects) = problems.if_none_from(|problems| {
        let database = section.value("database", problems, |text| match text.trim().trim_matches('`') {
            "" => Err("`database` is empty; write it like \"shop\"".to_owned()),
            name => Ok(name.to_owned()),
        });
        let selects = node.values(problems, |text| parse(text, database.as_deref()));
        Some((database, selects))
    })?;
    let names = selects
        .iter()
        .flat_map(|select| &select.tables)
        .flat_map(|table| table.in_database(database.as_deref()));
    let Some(main) =
        names.map(|name| TablePattern::from_name(&name)).min_by_key(|table| !table.has_wildcard())
    else {
        problems.add(
            &node.place,
            "the query reads no table, so no change could delete its keys; remove the rule",
        );
        return None;
    };
    Some((Queries { selects, database }, main))
}

fn parse(sql: &str, database: Option<&str>) -> Result<Rc<Select>, String> {
    let select: Select = sql.parse()?;
    select.tables.iter().try_for_each(|table| table.in_database(database).map(drop))?;
    Ok(Rc::new(select))
}

/// Checks that the target's names are parameters, and adds its `value` to the queries.
pub(super) fn add_target(queries: &mut Queries, target: &Target) -> Result<(), String> {
    if let Some(value) = &target.value {
        let is_in_key =
            |name: &&String| target.key.columns().any(|own| own.to_lowercase() == name.to_lowercase());
        if let Some(name) = value.query.parameters().iter().find(|name| !is_in_key(name)) {
            return Err(format!(
                "the `value` has the parameter `:{name}`, which its key lacks; add `{{{name}}}` to the key"
            ));
        }
        let select = parse(&value.query.with_named_parameters(), queries.database.as_deref());
        queries.selects.push(select.map_err(|why| format!("in the `value`: {why}"))?);
    }
    let parameters = || queries.selects.iter().flat_map(|select| &select.parameters);
    let mut names = target.templates().into_iter().flat_map(|(_, template)| template.columns());
    match names.find(|name| !parameters().any(|known| *known == name.to_lowercase())) {
        Some(name) if parameters().next().is_none() => Err(format!(
            "the query has no parameter `:{0}`; write `:{0}` where the application puts that value",
            name.escape_debug()
        )),
        Some(name) => Err(format!(
            "the query has no parameter `:{}`; {}. For a part of the key that is in no query, write a `*` in a `pattern`",
            name.escape_debug(),
            suggest(name, std::collections::BTreeSet::from_iter(parameters())).trim_end_matches('?')
        )),
        None => Ok(()),
    }
}
