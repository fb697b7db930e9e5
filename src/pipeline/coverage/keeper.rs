//! Keeps the mark's record of the rules true during a term, and sweeps the templates that it says need that.

use std::cell::{Ref, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use crate::change::{Cause, Pattern, Position, Stale, TemplateId};
use crate::engine::Engine;
use crate::pipeline::Pipeline;
use crate::pipeline::coverage::{Coverage, RemovedRules};

/// The causes of the sweeps that are recorded by template.
const CAUSES: [Cause; 2] = [Cause::Reload, Cause::TimeZone];

/// The leader's [`Coverage`]. Call [`Self::advance`] at the start of the term, and then a few times a second.
pub struct CoverageKeeper<'a> {
    pipeline: &'a Pipeline,
    state: RefCell<State>,
}

struct State {
    coverage: Coverage,
    /// `None` when `coverage` has changed since it was last encoded.
    encoded: Option<String>,
    /// The templates that need a sweep, which can't begin before they have fitted a table.
    to_sweep: BTreeMap<TemplateId, Cause>,
    sweeping: BTreeSet<TemplateId>,
    /// The count of [`crate::rules::Bindings::revision`] that `coverage` reflects.
    revision: Option<u64>,
    /// Whether schema changes from before this term may still have to sweep keys of their old shapes.
    needs_old_shapes: bool,
}

impl<'a> CoverageKeeper<'a> {
    pub fn new(pipeline: &'a Pipeline, coverage: Coverage) -> Self {
        // A standby's are as old as its start. The term's reader derives them again.
        pipeline.bindings.forget_reads();
        let mut to_sweep = BTreeMap::new();
        for (id, _, state) in coverage.templates() {
            pipeline.bindings.add_recorded_shapes(id, &state.shapes);
            to_sweep.extend(state.needs_sweep.then_some((id, Cause::Reload)));
        }
        let state = State {
            coverage,
            encoded: None,
            to_sweep,
            sweeping: BTreeSet::new(),
            revision: None,
            needs_old_shapes: true,
        };
        Self { pipeline, state: state.into() }
    }

    /// Whether [`Self::encoded`] would give something new.
    pub fn has_changed(&self) -> bool {
        let state = &mut *self.state.borrow_mut();
        self.record_bindings(state);
        state.encoded.is_none()
    }

    /// Whether [`Self::advance`] has a sweep to begin, which the next barrier has to wait for.
    pub fn has_new_sweep(&self) -> bool {
        let state = &mut *self.state.borrow_mut();
        self.record_bindings(state);
        !state.to_sweep.is_empty()
    }

    /// For the mark that is about to be written.
    pub fn encoded(&self) -> String {
        let state = &mut *self.state.borrow_mut();
        self.record_bindings(state);
        state.encoded.get_or_insert_with(|| state.coverage.encode()).clone()
    }

    /// Sweeps the templates, and has a successor do so if this term ends first.
    pub fn sweep(&self, templates: BTreeSet<TemplateId>, cause: Cause, engine: &mut Engine) {
        templates.into_iter().for_each(|id| self.state.borrow_mut().require_sweep(id, cause));
        self.advance(engine);
    }

    pub fn advance(&self, engine: &mut Engine) {
        let state = &mut *self.state.borrow_mut();
        if state.needs_old_shapes && engine.barrier().deletes > 0 && !engine.is_sweeping(|_| true) {
            (state.needs_old_shapes, state.revision) = (false, None);
        }
        self.record_bindings(state);
        if !state.sweeping.is_empty() && !engine.is_sweeping(|cause| CAUSES.contains(&cause)) {
            for id in std::mem::take(&mut state.sweeping) {
                state.edit().state_mut(id).needs_sweep = false;
            }
        }

        let mut stale = Stale::default();
        state.to_sweep.retain(|&id, &mut cause| {
            let (route, shapes) =
                (state.coverage.rules[id.rule].rule.route, &state.coverage.state_mut(id).shapes);
            shapes.iter().for_each(|shape| stale.sweep(route).add(id.rule, Pattern::clone(shape), cause));
            state.sweeping.extend((!shapes.is_empty()).then_some(id));
            shapes.is_empty()
        });
        if !stale.is_empty() {
            engine.add(stale);
        }
    }

    fn record_bindings(&self, state: &mut State) {
        let (bindings, needs_old_shapes) = (&self.pipeline.bindings, state.needs_old_shapes);
        if state.revision.replace(bindings.revision()) == Some(bindings.revision()) {
            return;
        }
        for id in Vec::from_iter(state.coverage.templates().map(|(id, ..)| id)) {
            let (learned, recorded) = (bindings.shapes(id), state.edit().state_mut(id));
            if !needs_old_shapes && !learned.is_empty() {
                recorded.shapes.clear();
            }
            recorded.shapes.extend(learned);
            recorded.is_unlogged = bindings.is_unlogged(id.rule);
            if let Some(reads) = bindings.reads(id)
                && recorded.reads.replace(reads).is_some_and(|before| before != reads)
            {
                state.require_sweep(id, Cause::Reload);
            }
        }
    }

    /// Those whose deletes are not finished, oldest first.
    pub fn removed(&self) -> Ref<'_, [RemovedRules]> {
        Ref::map(self.state.borrow(), |state| &state.coverage.removed[..])
    }

    pub fn end_removed_at(&self, log_end: &Position) {
        self.state.borrow_mut().edit().end_removed_at(log_end);
    }

    pub fn forget_removed(&self, finished: &RemovedRules) {
        self.state.borrow_mut().edit().removed.retain(|removed| removed != finished);
    }
}

impl State {
    /// A sweep of the template that is under way does not count.
    fn require_sweep(&mut self, id: TemplateId, cause: Cause) {
        self.edit().state_mut(id).needs_sweep = true;
        self.sweeping.remove(&id);
        self.to_sweep.insert(id, cause);
    }

    fn edit(&mut self) -> &mut Coverage {
        self.encoded = None;
        &mut self.coverage
    }
}
