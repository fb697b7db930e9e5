//! Finds the tables behind a query's names, through views to any depth.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::super::Catalog;
use crate::change::TableName;
use crate::mysql::{Error, ListedTable, becomes_visible_soon};
use crate::rules::{QuerySource, TablePattern, View};
use crate::sql::{Select, quote};

/// What the server has said during one tracing, so that no query asks again.
struct Answers {
    listed: Vec<ListedTable>,
    /// The definitions of each database's views.
    definitions: HashMap<String, Vec<(TableName, String)>>,
    /// The views that each name stands for, or why one can't be read through.
    views: HashMap<TableName, Result<Vec<View>, String>>,
}

impl Catalog {
    /// Traces the queries at these places anew, reads the tables that they lack, and derives from them again.
    pub(in crate::pipeline) async fn retrace_sources(
        &mut self,
        places: &BTreeSet<usize>,
    ) -> Result<(), Error> {
        // A view's new definition is logged before it can be read.
        becomes_visible_soon(self.session().await?).await?;
        let listed = self.trace_sources(places).await?;
        let is_lacking =
            |name: &TableName| self.get(name).is_none() && !self.readers_of(name).is_disjoint(places);
        let lacking =
            listed.into_iter().filter(|table| !table.is_view).map(|table| table.name).filter(is_lacking);
        self.read_tables(lacking.collect(), HashMap::new()).await
    }

    /// Finds what the queries at these places read. Returns the server's tables, unless no query is chosen.
    pub(in crate::pipeline::schema) async fn trace_sources(
        &mut self,
        places: &BTreeSet<usize>,
    ) -> Result<Vec<ListedTable>, Error> {
        if places.is_empty() {
            return Ok(Vec::new());
        }
        let listed = self.session().await?.list_tables().await?;
        let mut answers = Answers { listed, definitions: HashMap::new(), views: HashMap::new() };
        for &place in places {
            let Ok(source) = self.derived.all[place].source.clone() else { continue };
            let (mut names, hidden) = self.trace(&source, &mut answers).await?;
            let query = &mut self.derived.all[place];
            if query.target.is_some() {
                names.entry(self.rules.rules[query.rule].table.as_name()).or_default();
            }
            (query.names, query.hidden, query.is_outdated) = (names, hidden, true);
        }
        self.derived.by_name.clear();
        self.derived.by_wildcard.clear();
        (0..self.derived.all.len()).for_each(|place| self.index_names(place));
        Ok(answers.listed)
    }

    fn index_names(&mut self, place: usize) {
        for name in Vec::from_iter(self.derived.all[place].names.keys().cloned()) {
            let (pattern, key) = (TablePattern::from_name(&name), self.key(&name));
            match pattern.has_wildcard() {
                true => {
                    self.derived.by_wildcard.entry(name).or_insert((pattern, BTreeSet::new())).1.insert(place)
                }
                false => self.derived.by_name.entry(key).or_default().insert(place),
            };
        }
    }

    /// The names, each with its views, and why there may be more.
    async fn trace(
        &mut self,
        source: &QuerySource,
        answers: &mut Answers,
    ) -> Result<(BTreeMap<TableName, Vec<View>>, Option<String>), Error> {
        let (mut names, mut hidden) = (BTreeMap::new(), None);
        let mut open =
            Vec::from_iter(source.selects.iter().map(|select| (select.clone(), source.database.clone())));
        while let Some((select, database)) = open.pop() {
            hidden = hidden.or(self.stored_function_in(&select).await?.map(|function| {
                format!(
                    "`{}` is a stored function or none at all, and the tables that it reads can't be seen; \
                     write its SQL in the query instead",
                    function.escape_debug()
                )
            }));
            for name in select.tables.iter().flat_map(|table| table.in_database(database.as_deref())) {
                if names.contains_key(&name) {
                    continue;
                }
                if !answers.views.contains_key(&name) {
                    let views = self.views_named(&name, answers).await?;
                    answers.views.insert(name.clone(), views);
                }
                let views =
                    answers.views[&name].clone().map_err(|why| hidden = Some(why)).unwrap_or_default();
                open.extend(views.iter().map(|view| (view.select.clone(), Some(name.db.clone()))));
                names.insert(name, views);
            }
        }
        Ok((names, hidden))
    }

    async fn stored_function_in(&mut self, select: &Select) -> Result<Option<String>, Error> {
        for function in &select.functions {
            if !self.derived.functions.contains_key(function) {
                let is_built_in = self.session.is_built_in(function).await?;
                self.derived.functions.insert(function.clone(), is_built_in);
            }
            if !self.derived.functions[function] {
                return Ok(Some(function.trim_matches('`').to_owned()));
            }
        }
        Ok(None)
    }

    /// The distinct views that the name stands for. A wildcard for a table's name passes over views, unless
    /// it matches nothing else.
    async fn views_named(
        &mut self,
        name: &TableName,
        answers: &mut Answers,
    ) -> Result<Result<Vec<View>, String>, Error> {
        let (pattern, ignore_case) = (TablePattern::from_name(name), self.ignores_case());
        let (listed_views, tables): (Vec<_>, Vec<_>) = answers
            .listed
            .iter()
            .filter(|table| pattern.matches(&table.name, ignore_case))
            .partition(|table| table.is_view);
        let (mut views, mut seen) = (Vec::new(), BTreeSet::new());
        for ListedTable { name: view, .. } in listed_views {
            if name.table.contains(['*', '?']) && !tables.is_empty() {
                break;
            }
            if !answers.definitions.contains_key(&view.db) {
                answers.definitions.insert(view.db.clone(), self.session.views_in(&view.db).await?);
            }
            let sql =
                answers.definitions[&view.db].iter().find(|(own, _)| own == view).map_or("", |(_, sql)| sql);
            if sql.is_empty() {
                return Ok(Err(format!(
                    "this account can't see what the view {:?} reads; GRANT SHOW VIEW ON *.* TO it",
                    view.to_string()
                )));
            }
            // The server writes each name with its database. With the wildcard instead, shards' views are equal.
            let sql = sql.replace(&format!("{}.", quote(&view.db)), &format!("{}.", quote(&name.db)));
            if seen.insert(sql.clone()) {
                let select = match sql.parse() {
                    Ok(select) => Rc::new(select),
                    Err(why) => return Ok(Err(format!("in the view {:?}: {why}", view.to_string()))),
                };
                views.push(View { select, columns: self.session.view_columns(view).await? });
            }
        }
        Ok(Ok(views))
    }
}
