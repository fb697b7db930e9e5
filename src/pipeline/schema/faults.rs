//! Which rules and Bloom filters can't be applied to today's schema, and why.

use std::collections::{BTreeMap, BTreeSet};

use super::Catalog;
use crate::change::{RuleId, TableName};
use crate::mysql::Obstacle;
use crate::rules::{Owner, TablePattern};

/// Past this many, the faults of a report are only counted.
const MAX_REPORTED: usize = 8;

/// A reason why a rule or a Bloom filter is not being applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub owner: Owner,
    /// The template that is at fault, if one is.
    pub target: Option<usize>,
    pub why: String,
}

impl Catalog {
    /// One line that names each rule and filter that is not being applied, if there is one.
    pub fn fault_report(&self) -> Option<String> {
        let faults = self.faults();
        let mut lines = Vec::from_iter(faults.iter().take(MAX_REPORTED).map(|fault| self.describe(fault)));
        lines.extend(
            (faults.len() > MAX_REPORTED).then(|| format!("And {} more", faults.len() - MAX_REPORTED)),
        );
        (!lines.is_empty()).then(|| lines.join(". "))
    }

    fn describe(&self, Fault { owner, target, why }: &Fault) -> String {
        match *owner {
            Owner::Rule(id) => {
                let rule = &self.rules.rules[id];
                let templates =
                    rule.targets.iter().enumerate().filter(|(index, _)| target.is_none_or(|at| at == *index));
                let templates =
                    Vec::from_iter(templates.map(|(_, target)| target.key.to_string())).join(", ");
                format!("`{}` -> {templates} is not applied: {why}", rule.title())
            }
            Owner::Bloom(id) => {
                let bloom = &self.rules.blooms[id];
                format!("`{}` -> the filter `{}` is not applied: {why}", bloom.table, bloom.name)
            }
        }
    }

    /// At most one fault for each template, so that a thousand shards with the same fault give one.
    fn faults(&self) -> Vec<Fault> {
        let mut faults = BTreeMap::new();
        let mut add = |owner, target, why: &str| {
            faults.entry((owner, target)).or_insert_with(|| why.to_owned());
        };
        self.table_faults().iter().for_each(|fault| add(fault.owner, None, &fault.why));
        for (owner, pattern) in self.without_table() {
            add(owner, None, &format!("there is no table `{pattern}` that this account can SELECT from"));
        }
        for mismatch in self.tables().flat_map(|table| &table.rules.mismatches) {
            add(mismatch.owner, mismatch.target, &mismatch.message);
        }
        for (rule, why) in self.underived_rules() {
            why.into_iter().for_each(|why| add(Owner::Rule(rule), None, why));
        }
        for query in self.queries() {
            query.failure.iter().for_each(|why| add(Owner::Rule(query.rule), query.target, why));
        }
        for rule in self.bindings.blocked_by_lock() {
            add(Owner::Rule(rule), None, "a table that it needs is locked; it is swept once the lock ends");
        }
        let idle = self.idle_owners();
        faults.retain(|(owner, _), _| !idle.contains(owner));
        faults.into_iter().map(|((owner, target), why)| Fault { owner, target, why }).collect()
    }

    /// The mapped names whose changes the log does not show, or whose definitions can't be read or may be hidden.
    pub fn table_faults(&self) -> Vec<Fault> {
        let mut faults = Vec::from_iter(self.faults_of_doubtful());
        let mut add = |name: &TableName, why: String| {
            faults.extend(self.owners_of(name).into_iter().map(|owner| Fault {
                owner,
                target: None,
                why: why.clone(),
            }));
        };
        for (name, obstacle) in &self.obstacles {
            match obstacle {
                Obstacle::Locked => {}
                Obstacle::View => add(
                    name,
                    format!(
                        "`{}` is a view, and the log has only the rows of tables; map the tables behind it",
                        shown(name)
                    ),
                ),
                Obstacle::Unreadable(why) => {
                    add(name, format!("the definition of `{}` can't be read: {why}", shown(name)))
                }
            }
        }
        for merge in self.tables().filter(|table| table.is_merge) {
            let why = merge_fault(merge.name());
            [merge.name()].into_iter().chain(&merge.details.members).for_each(|name| add(name, why.clone()));
        }
        faults
    }

    /// The rules of views, of MERGE tables and of their members, those whose `query` can't be derived from,
    /// and those whose tables may be hidden. No idle rule is among them.
    pub(super) fn unlogged_rules(&self) -> BTreeSet<RuleId> {
        let views = self.obstacles.iter().filter(|(_, obstacle)| matches!(obstacle, Obstacle::View));
        let merges = self.tables().filter(|table| table.is_merge);
        let merged = merges.flat_map(|merge| [merge.name()].into_iter().chain(&merge.details.members));
        let names = views.map(|(name, _)| name).chain(merged);
        let underived = self.underived_rules().filter(|(_, why)| why.is_some()).map(|(rule, _)| rule);
        let owners = names.flat_map(|name| self.owners_of(name)).chain(underived.map(Owner::Rule));
        let idle = self.idle_owners();
        owners
            .chain(self.doubtful_owners())
            .filter(|owner| !idle.contains(owner))
            .filter_map(Owner::rule)
            .collect()
    }

    /// The rules of whose keys some shapes may be unknown, since they do not fit a table or have none.
    pub(super) fn unbound_rules(&self) -> BTreeSet<RuleId> {
        let mismatched =
            self.tables().flat_map(|table| &table.rules.mismatches).map(|mismatch| mismatch.owner);
        let obstructed = self.obstacles.keys().flat_map(|name| self.owners_of(name));
        let owners = mismatched.chain(obstructed).chain(self.without_table().map(|(owner, _)| owner));
        owners
            .filter_map(Owner::rule)
            .chain(self.waiting_rules())
            .chain(self.underived_rules().map(|(rule, _)| rule))
            .collect()
    }

    /// The rules and Bloom filters whose pattern matches nothing.
    pub(super) fn without_table(&self) -> impl Iterator<Item = (Owner, &TablePattern)> {
        let mut matched = BTreeSet::from_iter(self.tables().flat_map(|table| table.rules.owners()));
        matched.extend(self.obstacles.keys().flat_map(|name| self.owners_of(name)));
        self.rules.written_tables().filter(move |(owner, _)| !matched.contains(owner))
    }
}

fn shown(name: &TableName) -> String {
    name.to_string().escape_debug().to_string()
}

pub(super) fn merge_fault(name: &TableName) -> String {
    format!(
        "`{}` is a MERGE table, and the log shows a change only under the name that was written to, its own or \
         a member's; replace it with a partitioned table or a view",
        shown(name)
    )
}
