//! Turns groups and spellings into keys with the index, and deletes those.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use super::{Outlook, State, may_delete};
use crate::change::{
    Cause, CountedTemplate, Keys, Op, Pattern, Removal, Route, Stale, Sweep, TargetKind, TemplateId,
};
use crate::engine::FindResult;
use crate::pipeline::Pipeline;
use crate::redis::Cache;
use crate::rules::{Case, GroupEntry, GroupId, KeyLayout, KeyLayouts, LayoutId};
use crate::telemetry::Component;

/// A group may have any number of keys, and other deletes should get their turn.
const KEYS_PER_DELETE: usize = 4096;

/// What is to become of one entry.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Done,
    Postponed,
    Swept,
}

/// The keys that a batch of entries stands for.
struct Search<'a> {
    pipeline: &'a Pipeline,
    db: u32,
    layouts: Rc<KeyLayouts>,
    /// Whether the index has heard of every change to a key before the search began.
    is_current: bool,
    is_cluster: bool,
    /// The groups of plain keys that have been searched, each with the member that was left out, if one was.
    groups: HashMap<(LayoutId, GroupId), Option<Vec<u8>>>,
    /// The template of each pattern that matched no key.
    misses: Vec<CountedTemplate>,
    keys: BTreeMap<Handling, Keys>,
    /// The keys of other kinds of target, which the engine has to delete.
    found: Stale,
    sweep: Sweep,
}

/// What is done with some keys that have been found.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Handling {
    /// See [`KeyLayout::typed_template`].
    typed_template: Option<String>,
    /// Set unless they are plain keys.
    other_kind: Option<(TemplateId, Route)>,
}

impl Handling {
    fn of_plain_keys(layout: &KeyLayout) -> Self {
        Self { typed_template: layout.typed_template.clone(), other_kind: None }
    }
}

/// `delete` deletes whole keys, and returns whether Redis refused none.
pub async fn find_and_delete(
    pipeline: &Pipeline,
    db: u32,
    op: Op,
    entries: &Keys,
    delete: impl AsyncFn(&Keys) -> bool,
) -> FindResult {
    let mut search = Search::begin(pipeline, db).await;
    let fates = {
        let state = &mut *pipeline.index.state.borrow_mut();
        let fate = |(counted, entry)| match op {
            Op::Spellings => search.add_spellings(state, counted, entry),
            _ => search.add_group(state, counted, entry),
        };
        Vec::from_iter(entries.with_templates().map(fate))
    };
    let is_deleted = search.delete(delete).await;
    pipeline.status.patterns_missed(&search.misses);

    let mut result = FindResult { sweep: search.sweep, found: search.found, ..FindResult::default() };
    result.awaits_build =
        fates.contains(&Fate::Postponed) && pipeline.index.state.borrow().outlook == Outlook::Soon;
    for ((counted, entry), fate) in entries.with_templates().zip(fates) {
        match fate {
            Fate::Done if is_deleted => result.done.push(entry),
            Fate::Done | Fate::Postponed => result.postponed.count_for(counted).push(entry),
            Fate::Swept => {}
        }
    }
    result
}

/// Deletes the groups that these layouts missed while the index did not have them.
pub(super) async fn delete_missed(pipeline: &Pipeline, layouts: &[Rc<KeyLayout>]) {
    for layout in layouts {
        if !pipeline.index.missed.borrow().by_layout.contains_key(&layout.id) {
            continue;
        }
        let mut search = Search::begin(pipeline, layout.db).await;
        {
            let state = &mut *pipeline.index.state.borrow_mut();
            if !search.can_use(state, layout) {
                continue;
            }
            for group in pipeline.index.missed.borrow().by_layout.get(&layout.id).cloned().unwrap_or_default()
            {
                search.add_members(state, (layout, group), Handling::of_plain_keys(layout), None, None);
            }
        }
        let cache = pipeline.redis.db(layout.db);
        let delete = async |keys: &Keys| {
            let deleted = pipeline.retry(Component::Redis, async || cache.unlink(keys).await).await;
            pipeline.status.metrics.swept(deleted.found);
            deleted.refusal.is_none()
        };
        if search.delete(delete).await {
            pipeline.index.missed.borrow_mut().take(layout.id);
        }
    }
}

impl<'a> Search<'a> {
    async fn begin(pipeline: &'a Pipeline, db: u32) -> Self {
        let is_current = pipeline.index.catch_up(pipeline).await;
        let is_cluster = is_current && pipeline.redis.redis.map().await.is_ok_and(|map| map.is_cluster());
        let (groups, misses, keys, found, sweep) = Default::default();
        Self {
            pipeline,
            db,
            layouts: pipeline.bindings.key_layouts(),
            is_current,
            is_cluster,
            groups,
            misses,
            keys,
            found,
            sweep,
        }
    }

    fn can_use(&self, state: &State, layout: &KeyLayout) -> bool {
        self.is_current && state.keys.table(layout.id).is_some()
    }

    fn add_group(&mut self, state: &mut State, counted: Option<CountedTemplate>, entry: &[u8]) -> Fate {
        let Some(entry) = GroupEntry::decode(entry) else { return Fate::Done };
        let Some(layout) = self.layouts.get(entry.layout).cloned() else {
            // The table has changed since, so the values no longer say which keys they are.
            for shape in self.pipeline.bindings.shapes(entry.template) {
                self.sweep.add(entry.template.rule, Arc::unwrap_or_clone(shape), Cause::Pattern);
            }
            return Fate::Swept;
        };
        let group = layout.group(entry.values());
        let written = &self.pipeline.config.rules.rules[entry.template.rule];
        let kind = written.targets[entry.template.target].kind;
        if self.can_use(state, &layout) {
            let is_whole = state.keys.table(layout.id).is_some_and(|table| !table.has_ambiguous_keys());
            // Any text may be the name of a key that is no copy, which only a sweep's checks can tell.
            let is_safe = layout.typed_template.is_none()
                || state.may_ask_types && self.pipeline.shape_guard.has_passed(entry.template);
            if is_whole && is_safe {
                let route = Route { op: Op::Delete(kind), ..written.route };
                let other_kind = (kind != TargetKind::KEY).then_some((entry.template, route));
                let handling = Handling { other_kind, ..Handling::of_plain_keys(&layout) };
                self.add_members(state, (&layout, group), handling, counted, None);
                return Fate::Done;
            }
        } else if state.outlook == Outlook::Soon {
            self.pipeline.index.upkeep_needed.notify_one();
            return Fate::Postponed;
        } else if layout.has_spellings() {
            self.pipeline.index.remember_missed(layout.id, group);
        }
        let wider = self.pipeline.bindings.shapes(entry.template).pop_first();
        let pattern =
            Pattern { key: layout.outline_for(entry.values()), removal: Removal::new(kind, None), wider };
        self.sweep.add(entry.template.rule, pattern, Cause::Pattern);
        Fate::Swept
    }

    /// The key itself is left to the delete or the refresh that its row has caused.
    fn add_spellings(&mut self, state: &mut State, counted: Option<CountedTemplate>, key: &[u8]) -> Fate {
        let (layouts, db, mut fate) = (self.layouts.clone(), self.db, Fate::Done);
        for layout in layouts.that_may_fit(key).filter(|layout| layout.db == db && !layout.has_holes()) {
            let can_use = self.can_use(state, layout);
            // In a Cluster, a primary that has yet to be noticed may have keys in any case.
            let table = state.keys.table(layout.id).filter(|_| can_use && !self.is_cluster);
            let has_entries = table.is_none_or(|table| !table.is_empty());
            let is_tried = |case: &Case| {
                table.is_none_or(|table| table.folded_cases().contains(case))
                    && !(*case == Case::Lower && layout.is_plain_lower_case(key))
            };
            let cases = Vec::from_iter(Case::BOTH.into_iter().filter(is_tried));
            if cases.is_empty() && !has_entries {
                continue;
            }
            for reading in layout.readings(key).unwrap_or_default() {
                let mut folded =
                    Vec::from_iter(cases.iter().filter_map(|case| layout.folded_key(&reading, *case)));
                folded.dedup();
                for other in folded.iter().filter(|other| *other != key && may_delete(self.pipeline, other)) {
                    self.keys
                        .entry(Handling::of_plain_keys(layout))
                        .or_default()
                        .count_for(counted)
                        .push(other);
                }
                if !has_entries {
                    continue;
                }
                let group = layout.group(reading.iter().map(Vec::as_slice));
                match state.outlook {
                    _ if can_use => self.add_members(
                        state,
                        (layout, group),
                        Handling::of_plain_keys(layout),
                        counted,
                        Some(key),
                    ),
                    Outlook::Unavailable(_) => self.pipeline.index.remember_missed(layout.id, group),
                    Outlook::Soon | Outlook::Interrupted => fate = Fate::Postponed,
                }
            }
        }
        fate
    }

    fn add_members(
        &mut self,
        state: &mut State,
        (layout, group): (&KeyLayout, GroupId),
        handling: Handling,
        counted: Option<CountedTemplate>,
        spared: Option<&[u8]>,
    ) {
        let members = state.keys.table(layout.id).into_iter().flat_map(|table| table.members(group));
        let mut members = members.peekable();
        let is_miss = members.peek().is_none() && spared.is_none();
        let mut only = None;
        if handling.other_kind.is_none() {
            match self.groups.entry((layout.id, group)) {
                Entry::Vacant(new) => _ = new.insert(spared.map(<[u8]>::to_vec)),
                // Two spellings of one key are both entries, and each has to delete the other.
                Entry::Occupied(mut searched) => {
                    only = searched.get_mut().take_if(|left_out| Some(&left_out[..]) != spared);
                    if only.is_none() {
                        return;
                    }
                }
            }
            if self.is_cluster {
                state.recent[0].insert(layout.id, group);
            }
        }
        self.misses.extend(counted.filter(|_| is_miss));
        let is_wanted = |key: &&[u8]| Some(*key) != spared && only.as_ref().is_none_or(|only| only == key);
        let keys = self.keys.entry(handling).or_default().count_for(counted);
        members.filter(is_wanted).for_each(|key| keys.push(key));
    }

    /// Returns whether Redis refused no key.
    async fn delete(&mut self, delete: impl AsyncFn(&Keys) -> bool) -> bool {
        let cache = self.pipeline.redis.db(self.db);
        cache.overtake_loads_of(|key| self.has_group_of(key));
        let mut is_deleted = true;
        for (Handling { typed_template, other_kind }, keys) in std::mem::take(&mut self.keys) {
            for chunk in Vec::from_iter(keys.with_templates()).chunks(KEYS_PER_DELETE) {
                let is_copy = self.are_copies(&cache, typed_template.as_deref(), chunk).await;
                let mut copies = Keys::default();
                for ((counted, key), _) in chunk.iter().zip(is_copy).filter(|(_, is_copy)| *is_copy) {
                    copies.count_for(*counted).push(key);
                }
                match other_kind {
                    Some((template, route)) => self.found.keys_of(template, route).append(&copies),
                    None => is_deleted &= copies.is_empty() || delete(&copies).await,
                }
            }
        }
        is_deleted
    }

    /// Whether the key would be one of a pattern's, if it were in Redis.
    fn has_group_of(&self, key: &[u8]) -> bool {
        self.layouts.that_may_fit(key).filter(|layout| layout.has_holes()).any(|layout| {
            let readings = layout.readings(key).unwrap_or_default();
            readings.iter().any(|values| {
                self.groups.contains_key(&(layout.id, layout.group(values.iter().map(Vec::as_slice))))
            })
        })
    }

    async fn are_copies(
        &self,
        cache: &Cache,
        template: Option<&str>,
        keys: &[(Option<CountedTemplate>, &[u8])],
    ) -> Vec<bool> {
        let Some(template) = template else { return vec![true; keys.len()] };
        let keys = Vec::from_iter(keys.iter().map(|(_, key)| *key));
        let ask = async || self.pipeline.sweeper.takes_by_type(cache, template, &keys).await;
        self.pipeline.retry(Component::Redis, ask).await
    }
}
