//! Finds which slots of a family's queries have a part of the key. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::family::{Family, Look};
use super::sources::Dependency;
use super::spelling::Spellings;
use crate::commands::families::STRONG_SEPARATORS;
use crate::commands::learn::record::statements::{FormId, Statements};
use crate::sql::{Literal, Slot, SlotKind};

/// The values of one filled key, and the `SELECT`s that it depends on.
pub struct Example<'a> {
    pub values: &'a [Literal],
    pub dependencies: Vec<Dependency>,
    /// Whether none of those can be another client's.
    pub is_sure: bool,
}

/// A variable of a family that its queries have as a parameter.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub spellings: Spellings,
}

/// The parameters of a family, and the slots that have them.
#[derive(Default)]
pub struct Parameters {
    /// By the number of the variable.
    pub by_variable: BTreeMap<usize, Parameter>,
    slots: HashMap<(FormId, usize), usize>,
}

/// How one slot has matched one variable.
#[derive(Default)]
struct Tally<'a> {
    fills: HashSet<usize>,
    values: HashSet<&'a [u8]>,
    spellings: Option<Spellings>,
    /// For each list of several literals, the values that it has served.
    batches: HashMap<&'a [Literal], HashSet<&'a [u8]>>,
}

impl Parameters {
    pub fn find(family: &Family, examples: &[Example], statements: &Statements) -> Self {
        let (mut tallies, mut fills_with_form) =
            (BTreeMap::<_, Tally>::new(), HashMap::<FormId, HashSet<usize>>::new());
        for (number, example) in examples.iter().enumerate() {
            for Dependency { run, literals, .. } in &example.dependencies {
                fills_with_form.entry(run.form).or_default().insert(number);
                for (slot, variable) in slots(literals)
                    .flat_map(|slot| family.free_variables().map(move |variable| (slot, variable)))
                {
                    let (value, spellings) = (
                        &example.values[variable].bytes[..],
                        Spellings::of_slot(&example.values[variable], slot),
                    );
                    if spellings.is_any() {
                        let tally = tallies.entry((run.form, variable, slot[0].slot)).or_default();
                        tally.fills.insert(number);
                        tally.values.insert(value);
                        tally.spellings =
                            Some(tally.spellings.map_or(spellings, |known| known.and(spellings)));
                        if slot.len() > 1 && !spellings.is_list() {
                            tally.batches.entry(slot).or_default().insert(value);
                        }
                    }
                }
            }
        }
        // In a batch, a list serves several keys. Otherwise, one key depends on all that is in its list.
        let is_batch = |tally: &Tally| {
            tally.batches.values().filter(|served| served.len() > 1).count() * 4 >= tally.batches.len()
        };
        tallies.retain(|(form, ..), tally| {
            tally.fills.len() * 10 >= fills_with_form[form].len() * 8 && is_batch(tally)
        });

        let slot_of = |form: FormId, slot: usize| &statements.forms[form].fingerprint.slots[slot];
        let mut ranked = Vec::from_iter(tallies);
        ranked.sort_by_key(|((form, _, slot), tally)| {
            std::cmp::Reverse((tally.values.len().min(2), rank(slot_of(*form, *slot)), tally.fills.len()))
        });
        let (mut parameters, mut taken) = (Self::default(), BTreeSet::new());
        for ((form, variable, number), tally) in ranked {
            let slot = slot_of(form, number);
            // One value may equal a flag or a limit by chance, and then a tie would leave keys stale.
            let has_others = family.variables.iter().any(|other| other.only_value.is_none());
            let is_plausible =
                rank(slot) == 2 && (family.variables[variable].only_value.is_none() || !has_others);
            let is_long = tally.values.iter().all(|value| value.len() > 3);
            let is_proven =
                tally.values.len() > 1 || (is_plausible || is_long) && !taken.contains(&(form, variable));
            let is_loose_text = slot.kind != SlotKind::OneOf
                && family.variables[variable].look != Look::Number
                && tally
                    .values
                    .iter()
                    .any(|value| String::from_utf8_lossy(value).contains(STRONG_SEPARATORS));
            if is_proven
                && !is_loose_text
                && !matches!(slot.kind, SlotKind::Shard(_))
                && !parameters.slots.contains_key(&(form, number))
            {
                taken.insert((form, variable));
                parameters.slots.insert((form, number), variable);
                let name = slot.column.as_deref().unwrap_or(if slot.kind == SlotKind::RowCount {
                    "count"
                } else {
                    "value"
                });
                parameters.add(variable, name, tally.spellings.unwrap_or_default());
            }
        }
        parameters
    }

    /// Names the variable after a column, unless it has a name.
    pub fn add(&mut self, variable: usize, column: &str, spellings: Spellings) -> &str {
        let plain = String::from_iter(
            column.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' }),
        );
        let plain =
            if plain.starts_with(|c: char| c.is_ascii_alphabetic()) { plain } else { format!("p{plain}") };
        let mut names = [plain.clone()].into_iter().chain((2..).map(|number| format!("{plain}{number}")));
        let name =
            names.find(|name| self.by_variable.values().all(|other| other.name != *name)).unwrap_or(plain);
        &self.by_variable.entry(variable).or_insert(Parameter { name, spellings }).name
    }

    /// The variable whose value this slot of a dependency has.
    pub fn variable_in(&self, form: FormId, slot: &[Literal], values: &[Literal]) -> Option<usize> {
        let variable = *self.slots.get(&(form, slot[0].slot))?;
        Spellings::of_slot(&values[variable], slot).is_any().then_some(variable)
    }
}

pub fn slots(literals: &[Literal]) -> impl Iterator<Item = &[Literal]> {
    literals.chunk_by(|a, b| a.slot == b.slot)
}

/// How likely the slot is to have a part of a key: 2 if it is compared with an id.
fn rank(slot: &Slot) -> u8 {
    match (&slot.kind, &slot.column) {
        (SlotKind::OneOf, Some(column)) if column.ends_with("id") => 2,
        (SlotKind::OneOf, _) => 1,
        _ => 0,
    }
}
