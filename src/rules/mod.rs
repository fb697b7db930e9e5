//! Turns changed rows into the keys that they make stale. Nothing here does I/O.

mod bindings;
mod bloom;
mod bound;
mod bound_derived;
mod cells;
mod collation;
mod compare;
mod condition;
mod derive;
mod display;
mod dry_run;
mod example;
mod except;
mod filter_text;
mod finder;
mod index;
mod indexed;
pub mod java;
mod json_path;
mod key_layout;
mod limit;
mod lookup;
mod lookup_keys;
mod lookup_overlap;
mod matcher;
mod query;
mod query_keys;
mod render;
mod replace;
mod row_keys;
mod shape;
mod stamps;
mod sure_equality;
mod table_pattern;
mod target;
mod template;
mod time_zone;
mod transform;
mod value;
mod value_map;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use bindings::Bindings;
pub use bloom::Bloom;
pub use bound::{Buffers, Cascade, LookupColumns, Owner, TableRules};
pub use bound_derived::{BoundLookup, LookupEntry};
pub use cells::table_of;
pub use collation::Collation;
pub use compare::RuleTemplate;
pub use condition::{Condition, could_print};
pub use derive::{Derivation, DerivedRule, Domain, Named, Queries, QuerySource, Schema, TypedColumn, View};
pub use display::{readable, sketch};
pub use dry_run::{DryRun, FilledTarget};
pub use example::{Example, ExpectedKey};
pub use except::Except;
pub use finder::Finder;
pub use index::Index;
pub use indexed::SpelledColumn;
pub use java::{deserialize as java_text, without_header as key_text};
pub use key_layout::{Case, GroupEntry, GroupId, KeyLayout, KeyLayouts, LayoutId, TooAmbiguous};
pub use lookup_keys::LookupKeys;
pub use lookup_overlap::LookupOverlaps;
pub use matcher::{Matcher, common_prefix};
pub use query_keys::QueryKeys;
pub use row_keys::{RowKeys, SplitKey, TemplateName};
pub use stamps::{FollowedQueries, MAX_QUERIES, Plan, QueryNumber, StampLookup, TableStamps};
pub use table_pattern::TablePattern;
pub use target::Target;
pub use template::Template;
pub use value::{BoundValue, Proof, ValueQuery};

use crate::change::{Cause, ChangeKind, Op, Route, RuleId, Stale, TableName};
use crate::sql::Query;

/// A `[[rule]]` of the config: which changes to which tables invalidate which targets.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// Only for people: it is not recorded in the mark.
    pub name: Option<String>,
    /// Its place among the rules of all pairs.
    pub position: Option<usize>,
    /// Whether it is meant for whichever sources have its table, so that this one need not.
    pub may_lack_table: bool,
    /// With a `query`, only the table that names the rule in messages, and that `{@db}` and the like refer to.
    pub table: TablePattern,
    pub targets: Vec<Target>,
    pub route: Route,
    pub on: Vec<ChangeKind>,
    pub when: Vec<Condition>,
    pub ignore_columns: Vec<String>,
    pub encoding: Encoding,
    pub lookup: Option<Query>,
    /// `match = "exact"`: readers use only the spelling that is stored in the row.
    pub exact_spelling: bool,
    /// If set, the rule applies only through the rules that are derived from it.
    pub query: Option<Queries>,
}

impl Rule {
    /// A rule with no other settings, and no delay.
    fn plain(table: TablePattern, targets: Vec<Target>) -> Self {
        Self {
            name: None,
            position: None,
            may_lack_table: false,
            table,
            targets,
            route: Route { db: 0, delay: Duration::ZERO, op: Op::UNLINK },
            on: vec![ChangeKind::Insert, ChangeKind::Update, ChangeKind::Delete],
            when: Vec::new(),
            ignore_columns: Vec::new(),
            encoding: Encoding::Utf8,
            lookup: None,
            exact_spelling: false,
            query: None,
        }
    }

    /// Such as `shop.orders`, or `"order pages" on shop.orders`.
    pub fn title(&self) -> String {
        match &self.name {
            Some(name) => format!("\"{name}\" on {}", self.table),
            None => self.table.to_string(),
        }
    }

    /// Its `lookup`, then each `value` query with the place of its target in `keys`.
    pub fn queries(&self) -> impl Iterator<Item = (Option<usize>, &Query)> {
        let targets = self.targets.iter().enumerate();
        let values = targets.filter_map(|(index, target)| Some((Some(index), &target.value.as_ref()?.query)));
        self.lookup.iter().map(|query| (None, query)).chain(values)
    }

    /// Its lookup as it is run for the rows of this table.
    pub fn lookup_for(&self, table: &TableName) -> Option<Query> {
        Some(self.lookup.as_ref()?.for_table(&self.table, table))
    }
}

/// How the text of a key becomes its bytes in Redis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Utf8,
    Java,
}

/// The rules and Bloom filters of one config.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub rules: Vec<Rule>,
    pub blooms: Vec<Bloom>,
}

impl Rules {
    pub fn iter(&self) -> impl Iterator<Item = (RuleId, &Rule)> {
        self.rules.iter().enumerate()
    }

    /// The table of each rule and Bloom filter.
    pub fn tables(&self) -> impl Iterator<Item = (Owner, &TablePattern)> {
        let blooms = self.blooms.iter().enumerate().map(|(id, bloom)| (Owner::Bloom(id), &bloom.table));
        self.iter().map(|(id, rule)| (Owner::Rule(id), &rule.table)).chain(blooms)
    }

    /// The same, less the rules with a `query`, whose tables only a derivation knows.
    pub fn written_tables(&self) -> impl Iterator<Item = (Owner, &TablePattern)> {
        self.tables().filter(|(owner, _)| owner.rule().is_none_or(|id| self.rules[id].query.is_none()))
    }

    /// See [`Rule::may_lack_table`].
    pub fn may_lack_table(&self, owner: Owner) -> bool {
        match owner {
            Owner::Rule(id) => self.rules[id].may_lack_table,
            Owner::Bloom(id) => self.blooms[id].may_lack_table,
        }
    }

    pub fn has_target(&self, wanted: impl Fn(&Target) -> bool) -> bool {
        self.rules.iter().flat_map(|rule| &rule.targets).any(wanted)
    }

    /// Whether a template of this rule or Bloom filter needs to know the server's time zone.
    pub fn converts_time_zones(&self, owner: Owner) -> bool {
        match owner {
            Owner::Rule(id) => {
                let mut templates = self.rules[id].targets.iter().flat_map(Target::templates);
                templates.any(|(_, template)| template.converts_time_zones())
            }
            Owner::Bloom(id) => self.blooms[id].item.converts_time_zones(),
        }
    }

    pub fn routes(&self) -> BTreeMap<RuleId, Route> {
        self.iter().map(|(id, rule)| (id, rule.route)).collect()
    }

    pub fn shortest_delay(&self) -> Duration {
        self.rules.iter().map(|rule| rule.route.delay).min().unwrap_or_default()
    }

    pub fn delays(&self) -> BTreeSet<Duration> {
        self.rules.iter().map(|rule| rule.route.delay).collect()
    }

    /// A sweep of every rule.
    pub fn everything(&self) -> Stale {
        let mut stale = Stale::default();
        self.sweep(|_| true, Cause::Manual, &mut stale);
        stale
    }

    /// Adds a sweep of each rule, and a rebuild of each Bloom filter, whose table is chosen.
    pub fn sweep(&self, chosen: impl Fn(&TablePattern) -> bool, cause: Cause, stale: &mut Stale) {
        for (owner, _) in self.tables().filter(|(_, table)| chosen(table)) {
            match owner {
                Owner::Rule(id) => stale.sweep(self.rules[id].route).add_all(id, cause),
                Owner::Bloom(id) => stale.additions.to(id).unknown = true,
            }
        }
    }
}

/// Ends a message with the nearest of the known names, or with all of them if none is near.
pub fn suggest<S: AsRef<str>>(wrong: &str, known: impl IntoIterator<Item = S>) -> String {
    const MAX_LISTED: usize = 16;
    let known: Vec<String> =
        known.into_iter().map(|name| format!("`{}`", name.as_ref().escape_debug())).collect();
    let wrong = format!("`{}`", wrong.chars().take(200).collect::<String>().to_lowercase());
    let nearest =
        known.iter().map(|name| (strsim::damerau_levenshtein(&wrong, &name.to_lowercase()), name)).min();
    match nearest {
        Some((distance, name)) if distance <= (wrong.len() / 3).clamp(1, 3) => {
            format!("did you mean {name}?")
        }
        Some(_) if known.len() <= MAX_LISTED => format!("use one of {}", known.join(", ")),
        _ => "check the spelling".to_owned(),
    }
}

#[cfg(test)]
mod tests;
