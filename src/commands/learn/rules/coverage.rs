//! Finds what rules leave uncovered of what a family depends on. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::trial::Trial;
use crate::change::{ChangeKind, Pattern, TableName, TemplateId};
use crate::commands::learn::infer::name::Name;
use crate::commands::learn::record::event::Entry;
use crate::pipeline::schema::Table;
use crate::rules::{Derivation, DerivedRule, Matcher, Rule, TablePattern, Target, java};

/// A way in which a change to one table leaves a family's entries stale.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// No rule on the table names the keys.
    Table,
    /// The rules ignore these columns.
    Columns(BTreeSet<String>),
    /// The rules apply to fewer rows than the queries read, by a condition on these columns.
    Condition(BTreeSet<String>),
    /// The rules' `on` lacks this.
    Change(&'static str),
    /// The rules make the key from these columns, by which the queries don't find their rows.
    KeyColumns(BTreeSet<String>),
}

/// The rules of a config, by the entries that they can delete.
pub struct Coverage<'a> {
    trial: &'a Trial,
    tables: Vec<&'a Table>,
    /// The place of each pattern's table, its template, and the pattern itself.
    patterns: Vec<(usize, TemplateId, &'a Pattern)>,
    matcher: Matcher<usize>,
}

/// A rule as it applies to one table, with the target that names the entry.
struct Applied<'a> {
    rule: &'a Rule,
    target: &'a Target,
    /// The columns that the user lets go stale, though the rule's query reads them.
    waived: &'a [String],
}

impl<'a> Coverage<'a> {
    pub fn new(trial: &'a Trial) -> Result<Self, regex::Error> {
        let tables = Vec::from_iter(trial.catalog.tables().map(|table| &**table));
        let of_table = |(place, table): (usize, &&'a Table)| {
            table.rules.widest_patterns().map(move |(id, pattern)| (place, id, pattern))
        };
        let patterns = Vec::from_iter(tables.iter().enumerate().flat_map(of_table));
        let matcher =
            Matcher::new(patterns.iter().enumerate().map(|(place, (.., pattern))| (&pattern.key, place)))?;
        Ok(Self { trial, tables, patterns, matcher })
    }

    /// The templates that can delete the entry, each with the place of its table.
    pub fn naming(&self, entry: &Entry) -> Vec<(usize, TemplateId)> {
        let has_field = |pattern: &Pattern| match (&pattern.removal.part, &entry.field) {
            (None, _) => true,
            (Some(part), Some(field)) => {
                let name = Name::of(entry);
                let text = name.bytes.rsplit(|&byte| byte == 0).next().unwrap_or_default();
                // A number in a field counts as the text that spells it.
                let spellings = [field.to_vec(), text.to_vec(), java::serialize(text)];
                Matcher::new([(part, ())])
                    .is_ok_and(|part| spellings.iter().any(|own| part.matches(own).next().is_some()))
            }
            (Some(_), None) => false,
        };
        let found = self.matcher.matches(&entry.key).map(|&place| self.patterns[place]);
        let is_own = |(_, id, pattern): &(usize, TemplateId, &Pattern)| {
            self.trial.config.rules.rules[id.rule].route.db == entry.db
                && pattern.removal.kind.names_key
                && has_field(pattern)
        };
        found.filter(is_own).map(|(table, id, _)| (table, id)).collect()
    }

    /// Whether a change to a table of this name can delete one of the entries.
    pub fn follows(&self, name: &TableName, entries: &[&Entry]) -> bool {
        let pattern = TablePattern::from_name(name);
        let mut tables =
            entries.iter().flat_map(|entry| self.naming(entry)).map(|(table, _)| self.tables[table].name());
        tables.any(|table| pattern.matches(table, self.trial.catalog.ignores_case()))
    }

    /// `needed` is derived from the queries behind an entry, whose `tables` are given. Deleting any of `entries`
    /// makes the application load it again.
    pub fn gaps(
        &self,
        needed: &Derivation,
        tables: &[&Table],
        entries: &[&Entry],
    ) -> BTreeMap<TableName, BTreeSet<Gap>> {
        let naming = Vec::from_iter(entries.iter().flat_map(|entry| self.naming(entry)));
        let mut gaps = BTreeMap::<_, BTreeSet<_>>::new();
        for need in &needed.rules {
            let own = tables
                .iter()
                .filter(|table| need.rule.table.matches(table.name(), self.trial.catalog.ignores_case()));
            for table in own {
                let on_table = naming.iter().filter(|(place, _)| self.tables[*place].name() == table.name());
                let applied =
                    Vec::from_iter(on_table.flat_map(|&(place, id)| self.applied(self.tables[place], id)));
                if let Some(gap) = gap(need, table, applied) {
                    gaps.entry(need.rule.table.as_name()).or_default().insert(gap);
                }
            }
        }
        gaps
    }

    fn applied(&self, table: &'a Table, id: TemplateId) -> Vec<Applied<'a>> {
        let written = &self.trial.config.rules.rules[id.rule];
        let waived = if written.query.is_some() { &written.ignore_columns[..] } else { &[] };
        let derived = table
            .rules
            .derived()
            .filter(|(rule, derived)| *rule == id.rule && derived.targets.contains(&id.target));
        let is_own_table =
            written.query.is_none() && written.table.matches(table.name(), self.trial.catalog.ignores_case());
        let rules = derived.map(|(_, derived)| &derived.rule).chain(is_own_table.then_some(written));
        rules.map(|rule| Applied { rule, target: &rule.targets[id.target], waived }).collect()
    }
}

fn gap(need: &DerivedRule, table: &Table, mut applied: Vec<Applied>) -> Option<Gap> {
    if applied.is_empty() {
        return Some(Gap::Table);
    }
    let columns_in = |target: &Target| {
        BTreeSet::from_iter(
            target
                .templates()
                .into_iter()
                .flat_map(|(_, template)| template.columns())
                .map(str::to_lowercase),
        )
    };
    let of_key =
        BTreeSet::from_iter(need.targets.iter().flat_map(|&place| columns_in(&need.rule.targets[place])));
    let of_row = BTreeSet::from_iter(
        of_key.iter().filter(|name| !need.found.iter().any(|column| column.is_named(name))).cloned(),
    );
    let used = BTreeSet::from_iter(applied.iter().flat_map(|own| columns_in(own.target)));
    applied.retain(|own| {
        own.rule.lookup.is_some() || own.target.kind.lists_keys || columns_in(own.target).is_subset(&of_row)
    });
    if applied.is_empty() {
        return Some(Gap::KeyColumns(&used - &of_row));
    }
    let unmet = |own: &Applied| {
        let conditions = own
            .rule
            .when
            .iter()
            .filter(|condition| !need.rule.when.iter().any(|given| condition.follows_from(given)));
        BTreeSet::from_iter(conditions.map(|condition| condition.column.clone()))
    };
    if applied.iter().all(|own| !unmet(own).is_empty()) {
        return Some(Gap::Condition(applied.iter().flat_map(unmet).collect()));
    }
    applied.retain(|own| unmet(own).is_empty());
    let has = |kind| applied.iter().any(|own| own.rule.on.contains(&kind));
    let is_ignored =
        |rule: &Rule, name: &str| rule.ignore_columns.iter().any(|own| own.eq_ignore_ascii_case(name));
    let is_waived = |own: &Applied, name: &str| {
        own.waived
            .iter()
            .any(|entry| entry.rsplit('.').next().is_some_and(|own| own.eq_ignore_ascii_case(name)))
    };
    let read = Vec::from_iter(
        table.columns.iter().map(|column| &column.name).filter(|name| !is_ignored(&need.rule, name)),
    );
    let is_followed = |name: &str| {
        applied.iter().any(|own| {
            !is_ignored(own.rule, name)
                || is_waived(own, name)
                || columns_in(own.target).contains(&name.to_lowercase())
        })
    };
    let ignored =
        BTreeSet::from_iter(read.iter().filter(|name| !is_followed(name)).map(|name| name.to_string()));
    // An insert matters to a row that is found by its id only if "not found" is cached.
    let is_by_id = table
        .columns
        .iter()
        .any(|column| column.in_primary_key && of_key.contains(&column.name.to_lowercase()));
    match () {
        () if !has(ChangeKind::Delete) => Some(Gap::Change("delete")),
        () if !has(ChangeKind::Update) && !read.is_empty() => Some(Gap::Change("update")),
        () if !has(ChangeKind::Insert) && !is_by_id => Some(Gap::Change("insert")),
        () => (!ignored.is_empty()).then_some(Gap::Columns(ignored)),
    }
}
