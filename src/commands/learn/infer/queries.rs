//! Writes the queries of a family's rule, from the `SELECT`s that its fills ran.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use super::family::{Family, Look, Variable};
use super::parameters::{Example, Parameters, slots};
use super::reruns::Reruns;
use super::sources::Dependency;
use crate::change::TableName;
use crate::commands::learn::record::Recording;
use crate::commands::learn::record::statements::{Form, FormId};
use crate::mysql::{Error, ResultSet};
use crate::sql::{Literal, Slot, SlotKind, quote, source_clauses};

const MAX_EXAMPLES: usize = 16;
const MAX_RERUNS_EACH: usize = 24;
const MAX_JOIN_DEPTH: usize = 3;
/// Text that is compared with any other column may be a secret.
const STATUS_WORDS: [&str; 14] = [
    "status", "state", "type", "kind", "taxonomy", "autoload", "meta_key", "approved", "active", "enabled",
    "visib", "publi", "deleted", "role",
];

/// A query of a learned rule.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LearnedQuery {
    /// Ways to write it, each of which deletes more than the one before and asks less of the parser.
    pub spellings: Vec<String>,
    /// Its default database, or all that it could be.
    pub databases: BTreeSet<String>,
    pub tables: BTreeSet<TableName>,
    /// Whether it may be another client's after all. That costs a rule little, but must not fail a check.
    pub is_doubtful: bool,
}

/// The dependencies of one form that have the same parameters in the same slots.
struct Role<'a> {
    form: FormId,
    /// For each slot that has one, its variable.
    variables: BTreeMap<usize, usize>,
    /// Each with the number of its example.
    instances: Vec<(usize, &'a Dependency)>,
    /// For a slot that has what other queries returned, those as subqueries.
    joins: BTreeMap<usize, Vec<String>>,
    depth: usize,
}

/// A family's roles, with the results that they have for some of its examples.
struct Writer<'a> {
    examples: &'a [Example<'a>],
    recording: &'a Recording,
    parameters: &'a Parameters,
    /// Whether its keys have only parameters and numbers that varied, so that a literal which did not vary is taken to be fixed.
    is_explained: bool,
    roles: Vec<Role<'a>>,
    /// By role and example.
    results: BTreeMap<(usize, usize), Vec<Rc<ResultSet>>>,
}

pub async fn write(
    family: &Family<'_>,
    examples: &[Example<'_>],
    parameters: &Parameters,
    recording: &Recording,
    reruns: &mut Reruns<'_>,
) -> Result<Vec<LearnedQuery>, Error> {
    let is_page = |variable: &Variable| variable.look == Look::Number && variable.only_value.is_none();
    let is_explained = family
        .free_variables()
        .all(|number| parameters.by_variable.contains_key(&number) || is_page(&family.variables[number]));
    let mut writer = Writer {
        examples,
        recording,
        parameters,
        is_explained,
        roles: roles(examples, parameters),
        results: BTreeMap::new(),
    };
    if writer.roles.len() > 1 {
        writer.rerun(reruns).await?;
    }
    for _ in 0..MAX_JOIN_DEPTH {
        (0..writer.roles.len()).for_each(|role| writer.find_join(role));
    }
    let query = |number: usize| {
        let (role, form) = (&writer.roles[number], &recording.statements.forms[writer.roles[number].form]);
        let mut spellings = vec![writer.text(number, &role.joins), writer.text(number, &BTreeMap::new())];
        spellings.dedup();
        let is_doubtful = role.is_doubtful(examples);
        LearnedQuery {
            spellings,
            databases: form.databases.clone(),
            tables: form.tables.clone(),
            is_doubtful,
        }
    };
    Ok((0..writer.roles.len()).map(query).collect())
}

/// In the order in which they first ran.
fn roles<'a>(examples: &'a [Example], parameters: &Parameters) -> Vec<Role<'a>> {
    let mut roles = Vec::<Role>::new();
    for (number, example) in examples.iter().enumerate() {
        for dependency in &example.dependencies {
            let form = dependency.run.form;
            let tied = slots(&dependency.literals)
                .filter_map(|slot| Some((slot[0].slot, parameters.variable_in(form, slot, example.values)?)));
            let variables = BTreeMap::from_iter(tied);
            let place = roles
                .iter()
                .position(|role| role.form == form && role.variables == variables)
                .unwrap_or_else(|| {
                    roles.push(Role {
                        form,
                        variables,
                        instances: Vec::new(),
                        joins: BTreeMap::new(),
                        depth: 0,
                    });
                    roles.len() - 1
                });
            roles[place].instances.push((number, dependency));
        }
    }
    roles
}

impl Role<'_> {
    fn is_doubtful(&self, examples: &[Example]) -> bool {
        const MANY: usize = 10;
        let seen_in = BTreeSet::from_iter(self.instances.iter().map(|(example, _)| *example));
        let (is_usual, is_repeated) =
            (seen_in.len() * 2 > examples.len(), seen_in.len() > 1 && seen_in.len() * MANY >= examples.len());
        let is_sure = seen_in.iter().any(|&example| examples[example].is_sure);
        let is_anchor = self.instances.iter().any(|(_, dependency)| dependency.is_anchor);
        let is_tied = !self.variables.is_empty() && seen_in.len() > 2;
        !(is_usual && (is_sure || is_anchor || examples.len() >= MANY)
            || is_repeated && (is_sure || is_anchor && is_tied))
    }
}

impl Writer<'_> {
    fn form(&self, role: usize) -> &Form {
        &self.recording.statements.forms[self.roles[role].form]
    }

    /// Takes the latest examples of each role, whose rows are the least likely to have changed since.
    async fn rerun(&mut self, reruns: &mut Reruns<'_>) -> Result<(), Error> {
        let latest = |role: &Role| {
            let examples = BTreeSet::from_iter(
                role.instances.iter().filter(|(_, own)| !own.is_stand_in).map(|(number, _)| *number),
            );
            Vec::from_iter(examples.into_iter().rev().take(MAX_EXAMPLES))
        };
        let chosen = BTreeSet::from_iter(self.roles.iter().flat_map(latest));
        for (number, role) in self.roles.iter().enumerate() {
            for &(example, dependency) in
                role.instances.iter().filter(|(example, _)| chosen.contains(example))
            {
                let results = self.results.entry((number, example)).or_default();
                if results.len() < MAX_RERUNS_EACH {
                    results.extend(reruns.result(&dependency.run).await?);
                }
            }
        }
        Ok(())
    }

    fn is_narrow(&self, role: usize) -> bool {
        let is_equality = |slot: &usize| self.form(role).fingerprint.slots[*slot].kind == SlotKind::OneOf;
        self.roles[role].variables.keys().any(is_equality) || !self.roles[role].joins.is_empty()
    }

    /// Looks for a slot that has what a narrower role returned. A change then finds its keys through a lookup,
    /// where it would otherwise delete them all.
    fn find_join(&mut self, role: usize) {
        if self.is_narrow(role) {
            return;
        }
        let is_source = |other: &usize| {
            self.is_narrow(*other)
                && self.roles[*other].depth < MAX_JOIN_DEPTH
                && self.form(*other).databases == self.form(role).databases
        };
        let all_slots = self.form(role).fingerprint.slots.iter().enumerate();
        let found = all_slots.filter(|(_, slot)| slot.kind == SlotKind::OneOf).find_map(|(slot, _)| {
            let mut sources = (0..self.roles.len()).filter(is_source);
            sources.find_map(|source| Some((slot, source, self.subqueries(role, slot, source)?)))
        });
        if let Some((slot, source, subqueries)) = found {
            self.roles[role].depth = self.roles[source].depth + 1;
            self.roles[role].joins.insert(slot, subqueries);
        }
    }

    /// A query for each column of the source that has had the slot's values, if there is one.
    fn subqueries(&self, role: usize, slot: usize, source: usize) -> Option<Vec<String>> {
        let rerun = self.roles[role]
            .instances
            .iter()
            .filter(|(example, own)| !own.is_stand_in && self.results.contains_key(&(role, *example)));
        let wanted = Vec::from_iter(
            rerun.map(|(example, own)| (*example, Vec::from_iter(values_in(&own.literals, slot)))),
        );
        if HashSet::<&[u8]>::from_iter(wanted.iter().flat_map(|(_, values)| values.iter().copied())).len() < 2
        {
            return None;
        }
        let results = |example: usize| self.results.get(&(source, example)).into_iter().flatten();
        let columns = &results(wanted[0].0).next()?.columns;
        let returned = |index: usize| {
            let cells = |example| {
                results(example)
                    .flat_map(|result| &result.rows)
                    .filter_map(move |row| row.get(index)?.as_deref())
            };
            let is_returned = |(example, values): &(usize, Vec<&[u8]>)| {
                values.iter().all(|value| cells(*example).any(|cell| cell == *value))
            };
            BTreeSet::from_iter((0..wanted.len()).filter(|&at| is_returned(&wanted[at])))
        };
        // Where a fill's steps may include other clients', it is enough that one of them has the value.
        let has_values = |index: usize| {
            let returned = returned(index);
            let with_one = BTreeSet::from_iter(
                returned.iter().map(|&at| wanted[at].0).filter(|&example| !self.examples[example].is_sure),
            );
            (0..wanted.len()).filter(|at| returned.contains(at) || with_one.contains(&wanted[*at].0)).count()
                * 10
                >= wanted.len() * 9
        };
        let text = self.text(source, &self.roles[source].joins);
        let clauses = source_clauses(&text)?;
        let matching = columns
            .iter()
            .enumerate()
            .filter(|(index, column)| !column.name.is_empty() && has_values(*index));
        let select = matching.map(|(_, column)| {
            let table = quote(&self.recording.tables.general_name(&column.table_alias));
            format!("SELECT {table}.{} {} {}", quote(&column.name), clauses.from, clauses.filter)
        });
        // Columns that have been equal so far need not stay so.
        Some(Vec::from_iter(BTreeSet::from_iter(select))).filter(|all| (1..=3).contains(&all.len()))
    }

    fn text(&self, role: usize, joins: &BTreeMap<usize, Vec<String>>) -> String {
        let fingerprint = &self.form(role).fingerprint;
        fingerprint.fill(|number| {
            let slot = &fingerprint.slots[number];
            match (
                self.roles[role]
                    .variables
                    .get(&number)
                    .map(|variable| &self.parameters.by_variable[variable]),
                joins.get(&number),
            ) {
                (Some(list), _) if list.spellings.is_list() && slot.kind == SlotKind::OneOf => {
                    format!("IN (:{})", list.name)
                }
                (Some(parameter), _) => slot.with_values(&[format!(":{}", parameter.name)]),
                (None, Some(subqueries)) => format!("IN ({})", subqueries.join(" UNION ")),
                (None, None) => {
                    slot.with_values(&self.constants(role, number).unwrap_or_else(|| vec!["?".into()]))
                }
            }
        })
    }

    /// The slot's literals, if they are plainly written in the application's code. One that came from a row, from
    /// a setting or from the key could differ tomorrow, and the rule would then miss changes.
    fn constants(&self, role: usize, number: usize) -> Option<Vec<String>> {
        let (slot, instances) = (&self.form(role).fingerprint.slots[number], &self.roles[role].instances);
        let own = |dependency: &'_ Dependency| {
            Vec::from_iter(dependency.literals.iter().filter(|literal| literal.slot == number).cloned())
        };
        let literals = own(instances[0].1);
        let is_returned_by_another = |literal: &Literal| {
            let others =
                self.results.iter().filter(|((other, _), _)| *other < role).flat_map(|(_, results)| results);
            others.flat_map(|result| &result.rows).flatten().any(|cell| cell.as_ref() == Some(&literal.bytes))
        };
        let narrows = slot.column.is_some();
        let is_fixed = instances.iter().all(|(_, dependency)| own(dependency) == literals)
            && (!narrows
                || self.is_explained
                    && !literals.iter().any(|literal| !literal.is_number && is_returned_by_another(literal)));
        literals.iter().map(|literal| as_constant(slot, literal)).collect::<Option<_>>().filter(|_| is_fixed)
    }
}

fn values_in(literals: &[Literal], slot: usize) -> impl Iterator<Item = &[u8]> {
    literals.iter().filter(move |literal| literal.slot == slot).map(|literal| &literal.bytes[..])
}

/// The literal as SQL, if it looks like a flag, a limit or a status, and not like data.
fn as_constant(slot: &Slot, literal: &Literal) -> Option<String> {
    const MAX_WORD: usize = 20;
    let (text, column) = (str::from_utf8(&literal.bytes).ok()?, slot.column.as_deref().unwrap_or_default());
    let is_small_number =
        text.bytes().all(|byte| byte.is_ascii_digit()) && text.len() <= if column.is_empty() { 3 } else { 1 };
    let is_in_one_case = text == text.to_lowercase() || text == text.to_uppercase();
    let is_word = text.len() <= MAX_WORD
        && is_in_one_case
        && text.chars().all(|c| c.is_ascii_alphabetic() || "_-".contains(c));
    let is_constant = is_small_number && !column.ends_with("id")
        || is_word && STATUS_WORDS.iter().any(|word| column.contains(word));
    is_constant.then(|| if literal.is_number { text.to_owned() } else { format!("'{text}'") })
}
