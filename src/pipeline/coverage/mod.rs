//! Which templates the mark's position holds for.
//!
//! A position says that the cache has had every earlier change, but only under the rules of the daemon
//! that wrote it. So the mark records those rules. Whoever leads next compares them with its own, and
//! a start, a reload and a takeover all come to the same result.

mod keeper;
pub(super) mod removed_rules;
mod stored;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

pub(super) use keeper::CoverageKeeper;

use crate::change::{Pattern, Position, TemplateId};
use crate::config::PipelineConfig;
use crate::engine::Checkpoint;
use crate::redis::MarkSnapshot;
use crate::rules::{Bindings, Except, Rule, RuleTemplate};
use crate::telemetry::{Component, Summary};

/// The rules that a mark covers, and the removed ones that still have deletes to finish.
#[derive(Clone, Default)]
pub struct Coverage {
    pub rules: Vec<RecordedRule>,
    pub removed: Vec<RemovedRules>,
    /// The globs of the keys that sweeps have spared.
    except: Vec<String>,
}

/// A rule, with the state of those of its templates that are recorded.
#[derive(Clone)]
pub struct RecordedRule {
    /// As [`PipelineConfig::written_rules`] has it.
    written: Rc<str>,
    pub rule: Rule,
    /// By their places in `keys`.
    pub templates: BTreeMap<usize, TemplateState>,
}

/// Only what the mark records counts, and so not a rule's name or its place in the config.
impl PartialEq for RecordedRule {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written && self.templates == other.templates
    }
}

/// What is known of one template's keys.
#[derive(Clone, Default, PartialEq)]
pub struct TemplateState {
    /// Together they match all of its keys, so that it can be swept once its column or table is gone.
    /// Empty until it has fitted a table.
    pub shapes: BTreeSet<Arc<Pattern>>,
    /// Whether both rounds of a sweep must end before its keys can be trusted.
    pub needs_sweep: bool,
    /// Whether its table can change without the daemon seeing it.
    pub is_unlogged: bool,
    /// See [`Bindings::reads`]. A replay can't tell from a statement alone what a `*` stood for before it.
    pub reads: Option<u32>,
}

/// Templates that left the config together. They still apply to the log between two positions.
#[derive(Clone, PartialEq)]
pub struct RemovedRules {
    pub rules: Vec<RecordedRule>,
    pub from: Option<Position>,
    /// Where the log ended when they were removed. `None` until MySQL has been asked.
    pub until: Option<Position>,
}

/// The record of `unstale adopt` in a mark that exists: the keys of these rules were fresh at this position.
pub struct Adoption {
    pub coverage: Coverage,
    pub position: Position,
    /// The tables' definitions at the position, encoded.
    pub definitions: String,
}

/// The result of taking over a mark with a config.
pub struct Succession {
    pub coverage: Coverage,
    /// Whether an adoption is left with nothing more to spare.
    pub ends_adoption: bool,
}

/// Recorded templates, by their fingerprints.
struct TemplateIndex<'a>(HashMap<String, Vec<(RuleTemplate<'a>, &'a TemplateState)>>);

impl<'a> TemplateIndex<'a> {
    fn new(coverage: &'a Coverage) -> Self {
        let mut index = HashMap::<_, Vec<_>>::new();
        for (_, template, state) in coverage.templates() {
            index.entry(template.fingerprint()).or_default().push((template, state));
        }
        Self(index)
    }

    /// Those that give the same keys as the template.
    fn like(&self, template: RuleTemplate) -> &[(RuleTemplate<'a>, &'a TemplateState)] {
        self.0.get(&template.fingerprint()).map_or(&[], Vec::as_slice)
    }

    /// The states of those that do all that the template does.
    fn covering(&self, template: RuleTemplate) -> impl Iterator<Item = &'a TemplateState> {
        let covers =
            move |other: RuleTemplate| other.fires_whenever(template) && other.has_same_value(template);
        self.like(template).iter().filter(move |(other, _)| covers(*other)).map(|(_, state)| *state)
    }

    fn has_kept_fresh(&self, template: RuleTemplate) -> bool {
        self.covering(template).any(|state| !state.needs_sweep)
    }
}

impl Coverage {
    /// Every template of the config, taken as fresh, with the shapes that are known.
    pub fn of(config: &PipelineConfig, bindings: &Bindings) -> Self {
        let record = |((id, rule), written): ((_, &Rule), &Rc<str>)| {
            let state = |target| {
                let template = TemplateId { rule: id, target };
                let (shapes, reads) = (bindings.shapes(template), bindings.reads(template));
                (
                    target,
                    TemplateState {
                        shapes,
                        needs_sweep: false,
                        is_unlogged: bindings.is_unlogged(id),
                        reads,
                    },
                )
            };
            RecordedRule {
                written: written.clone(),
                rule: rule.clone(),
                templates: (0..rule.targets.len()).map(state).collect(),
            }
        };
        Self {
            rules: config.rules.iter().zip(&config.written_rules).map(record).collect(),
            removed: Vec::new(),
            except: config.except.clone(),
        }
    }

    /// What each primary's mark records, less repeats. Marks that record no rules are left out, and so
    /// count as covering any.
    pub fn recorded_in(mark: &MarkSnapshot) -> Vec<Self> {
        mark.recorded_rules().into_iter().map(Self::decode).collect()
    }

    pub fn templates(&self) -> impl Iterator<Item = (TemplateId, RuleTemplate<'_>, &TemplateState)> {
        self.rules.iter().enumerate().flat_map(|(rule, recorded)| {
            recorded.templates.iter().map(move |(&target, state)| {
                (TemplateId { rule, target }, RuleTemplate::of(&recorded.rule, target), state)
            })
        })
    }

    pub fn state_mut(&mut self, id: TemplateId) -> &mut TemplateState {
        self.rules[id.rule].templates.entry(id.target).or_default()
    }

    /// Notes where the log ended, for the rules that have just been removed.
    pub fn end_removed_at(&mut self, log_end: &Position) {
        for removed in &mut self.removed {
            removed.until.get_or_insert_with(|| log_end.clone());
        }
    }

    /// The templates that are new or changed, compared with the marks'.
    pub fn missing_from(&self, marked: &[Self]) -> BTreeSet<TemplateId> {
        self.templates_where(marked, |index, template| index.covering(template).next().is_none())
    }

    /// Those, the ones whose sweeps have not ended, and the ones with keys that `except` no longer spares.
    pub fn not_fresh_in(&self, marked: &[Self]) -> BTreeSet<TemplateId> {
        let ours = Except::new(&self.except).unwrap_or_default();
        let theirs = marked.iter().flat_map(|old| &old.except);
        let removed = Vec::from_iter(theirs.filter(|glob| !ours.matches(glob.as_bytes())));
        self.templates_where(marked, |index, template| {
            !index.has_kept_fresh(template)
                || removed.iter().any(|glob| Except::may_name(glob, &template.target.key))
        })
    }

    /// The record of these templates alone.
    pub fn restricted_to(mut self, templates: &BTreeSet<TemplateId>) -> Self {
        for (rule, recorded) in self.rules.iter_mut().enumerate() {
            recorded.templates.retain(|&target, _| templates.contains(&TemplateId { rule, target }));
        }
        self
    }

    /// The templates that the marks have, and whose keys a change neither deletes nor sweeps. One that has never
    /// fitted a table is left out if it `may_be_idle`.
    fn unapplied_in(
        &self,
        marked: &[Self],
        may_be_idle: impl Fn(&TemplateId) -> bool,
    ) -> BTreeSet<TemplateId> {
        let whose_state = |is_chosen: fn(&TemplateState) -> bool| {
            self.templates_where(marked, |index, template| index.covering(template).any(is_chosen))
        };
        let unfitted = whose_state(|state| state.shapes.is_empty()).into_iter();
        unfitted.filter(|id| !may_be_idle(id)).chain(whose_state(|state| state.is_unlogged)).collect()
    }

    /// Those for which the condition holds in some mark.
    fn templates_where(
        &self,
        marked: &[Self],
        condition: impl Fn(&TemplateIndex, RuleTemplate) -> bool,
    ) -> BTreeSet<TemplateId> {
        let indexes = Vec::from_iter(marked.iter().map(TemplateIndex::new));
        let chosen = self
            .templates()
            .filter(|(_, template, _)| indexes.iter().any(|index| condition(index, *template)));
        chosen.map(|(id, ..)| id).collect()
    }

    /// Works out what this config inherits from the marks. An adoption that spares a sweep moves the
    /// checkpoint back to its position, since the daemon that led meanwhile did not know its rules.
    pub fn succeed(
        mut self,
        marked: &[Self],
        adoption: Option<&Adoption>,
        checkpoint: &mut Checkpoint,
    ) -> Succession {
        for old in marked {
            self.inherit_shapes(old);
            let newly_removed = self.removed_from(old, checkpoint.position.as_ref());
            for removed in old.removed.iter().cloned().chain(newly_removed) {
                if !self.removed.contains(&removed) {
                    self.removed.push(removed);
                }
            }
        }

        let mut unswept = self.not_fresh_in(marked);
        let mut ends_adoption = false;
        if let Some(Adoption { coverage: adopted, position, .. }) = adoption {
            let (not_adopted, before) = (self.not_fresh_in(std::slice::from_ref(adopted)), unswept.len());
            unswept.retain(|id| not_adopted.contains(id));
            if unswept.len() < before {
                checkpoint.go_back_to(position);
            }
            // Under any other new rules, the adopted keys may come to hold what the adopted rules would not store.
            ends_adoption = !self.missing_from(marked).is_empty()
                || adopted.missing_from(std::slice::from_ref(&self)).is_empty();
        }
        // With no position, everything is swept anyway.
        if checkpoint.position.is_some() {
            unswept.into_iter().for_each(|id| self.state_mut(id).needs_sweep = true);
        }
        // No sweep can find a template's keys before it has fitted a table, so it is swept then.
        for state in self.rules.iter_mut().flat_map(|rule| rule.templates.values_mut()) {
            state.needs_sweep |= state.shapes.is_empty();
        }
        Succession { coverage: self, ends_adoption }
    }

    fn inherit_shapes(&mut self, old: &Self) {
        let index = TemplateIndex::new(old);
        for RecordedRule { rule, templates, .. } in &mut self.rules {
            for (&target, state) in templates {
                let alike = index.like(RuleTemplate::of(rule, target)).iter();
                state.reads =
                    index.covering(RuleTemplate::of(rule, target)).find_map(|old| old.reads).or(state.reads);
                state.shapes.extend(alike.flat_map(|(_, old)| old.shapes.iter().cloned()));
            }
        }
    }

    /// The old templates whose deletes no template of this config would repeat in a replay.
    fn removed_from(&self, old: &Self, from: Option<&Position>) -> Option<RemovedRules> {
        let index = TemplateIndex::new(self);
        let rest_of = |old: &RecordedRule| {
            let mut templates = old.templates.clone();
            templates.retain(|&target, state| {
                let template = RuleTemplate::of(&old.rule, target);
                let alike = index.like(template);
                // What a query has stored may never expire. Any other key of a removed template stays.
                state.needs_sweep = template.target.has_value() && alike.is_empty();
                !alike.iter().any(|(new, _)| new.fires_whenever(template))
            });
            (!templates.is_empty()).then(|| RecordedRule { templates, ..old.clone() })
        };
        let rules = Vec::from_iter(old.rules.iter().filter_map(rest_of));
        (!rules.is_empty()).then(|| RemovedRules { rules, from: from.cloned(), until: None })
    }
}

/// Names templates in a message, by their keys and tables.
pub fn describe(config: &PipelineConfig, templates: &BTreeSet<TemplateId>) -> String {
    const MAX_NAMED: usize = 5;
    let name = |id: &TemplateId| {
        let rule = &config.rules.rules[id.rule];
        format!("{} of `{}`", rule.targets[id.target].key, rule.title())
    };
    let mut names = Vec::from_iter(templates.iter().take(MAX_NAMED).map(name));
    if templates.len() > MAX_NAMED {
        names.push(format!("and {} more", templates.len() - MAX_NAMED));
    }
    names.join(", ")
}

/// What the leader is not doing of this config, if anything: it lacks a template, a filter or `[readers]`.
pub fn lacked_by_leader(config: &PipelineConfig, mark: &MarkSnapshot) -> Option<String> {
    let missing = Coverage::of(config, &Bindings::default()).missing_from(&Coverage::recorded_in(mark));
    let mut lacked = Vec::from_iter((!missing.is_empty()).then(|| describe(config, &missing)));
    // A term's first writes still name the filters of the term before.
    if let Some(summary) = Summary::decode(mark.summary()) {
        let lacks_readers = config.readers.is_some() && summary.tracked_queries.is_none();
        lacked.extend(lacks_readers.then(|| "[readers]".to_owned()));
        let fields = mark.filter_fields();
        let filters = config.rules.blooms.iter();
        let missing =
            filters.filter(|bloom| super::bloom::BloomState::recorded_for(bloom, &fields).is_none());
        lacked.extend(missing.map(|bloom| format!("the filter `{}`", bloom.name)));
    }
    (!lacked.is_empty()).then(|| {
        format!(
            "the leader has other rules, and does not apply {}; reload or restart it with this config",
            lacked.join(", ")
        )
    })
}

/// The same, or else the templates that the leader has and can neither apply nor sweep.
pub fn unserved(config: &PipelineConfig, mark: &MarkSnapshot) -> Option<String> {
    lacked_by_leader(config, mark).or_else(|| {
        // A rule for other sources' tables fits none here, and only the leader can tell that from a fault.
        let is_faultless = !shows_fault_of_rules(mark);
        let may_be_idle = |id: &TemplateId| is_faultless && config.rules.rules[id.rule].may_lack_table;
        let unapplied = Coverage::of(config, &Bindings::default())
            .unapplied_in(&Coverage::recorded_in(mark), may_be_idle);
        (!unapplied.is_empty()).then(|| {
            format!(
                "the leader can't apply {} for lack of a table that fits; `unstale check` says why",
                describe(config, &unapplied)
            )
        })
    })
}

pub fn shows_fault_of_rules(mark: &MarkSnapshot) -> bool {
    Summary::decode(mark.summary())
        .is_some_and(|summary| summary.faults.contains_key(Component::Rules.name()))
}

#[cfg(test)]
mod tests;
