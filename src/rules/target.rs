//! An entry of `keys`, fitted to a table: from a row to a delete, or to a pattern if it has holes.

use std::sync::Arc;

use super::finder::{self, KeyColumn};
use super::render::{Rendered, Renderer, Slots};
use super::shape::Shape;
use super::{BoundValue, Buffers, Encoding, Rule, Template, ValueQuery};
use crate::change::{
    CascadeCheck, CascadeEffect, Cause, ChangeKind, Op, Pattern, Removal, Route, Row, RuleId, Stale,
};

/// Something in Redis that a row stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub key: Template,
    pub kind: TargetKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TargetKind {
    Key,
    /// A field of the hash.
    Hash(Template),
    /// A set that lists the keys to delete.
    Tag,
    /// An item to add to the stream.
    Stream(Template),
    /// A key that gets a new value.
    Value(ValueQuery),
}

impl TargetKind {
    pub fn is_value(&self) -> bool {
        matches!(self, Self::Value(_))
    }
}

/// What is known about a change beside its values. It shapes the patterns for those that are not.
#[derive(Clone, Copy)]
pub(super) struct UnknownValues<'a> {
    pub cause: Cause,
    /// Narrower shapes for the unknown values of some slots.
    pub hints: &'a [(usize, Shape)],
    /// How to tell the rows that changed from the rest, if MySQL can be asked.
    pub touched: Option<&'a CascadeEffect>,
}

impl UnknownValues<'_> {
    pub const fn because(cause: Cause) -> Self {
        Self { cause, hints: &[], touched: None }
    }
}

#[derive(Debug)]
pub(super) struct BoundTarget {
    rule: RuleId,
    /// Its place in the rule's `keys`.
    pub index: usize,
    route: Route,
    is_pattern: bool,
    pub key: Renderer,
    /// A hash's field, or a stream's item.
    part: Option<Renderer>,
    pub value: Option<Box<BoundValue>>,
    /// Every key that it could give, for this table or another of the rule.
    pub widest: Arc<Pattern>,
    /// The columns by which its key names one row, if it does.
    pub identity: Vec<KeyColumn>,
    /// Its keys, less those whose rows are still there. Only if it has an identity.
    of_deleted_rows: Option<Arc<Pattern>>,
}

impl BoundTarget {
    pub fn new(id: RuleId, rule: &Rule, index: usize, slots: &mut Slots) -> Result<Self, String> {
        let target = &rule.targets[index];
        let (op, part) = match &target.kind {
            TargetKind::Key => (Op::Unlink, None),
            TargetKind::Hash(field) => (Op::HashField, Some((field, rule.encoding))),
            TargetKind::Tag => (Op::Tag, None),
            TargetKind::Value(_) => (Op::Refresh { rule: id, target: index as u32 }, None),
            TargetKind::Stream(item) => (Op::Stream, Some((item, Encoding::Utf8))),
        };
        let mut renderers = |names: &[Option<Shape>; 2]| {
            let part = part
                .map(|(template, encoding)| Renderer::new(template, encoding, slots, names))
                .transpose()?;
            Ok::<_, String>((Renderer::new(&target.key, rule.encoding, slots, names)?, part))
        };
        let ((key, part), (widest_key, widest_part)) =
            (renderers(&[None, None])?, renderers(&rule.table.shapes())?);
        if widest_key.sweeps_any_key() {
            return Err(format!(
                "a sweep for {} would match any key in Redis; give it a prefix of its own, as in \"product:{{slug}}\"",
                target.key
            ));
        }
        let route = Route { op, ..rule.route };
        let value = match &target.kind {
            TargetKind::Value(source) => {
                Some(Box::new(BoundValue::new(&source.query, rule, route, &key, slots)?))
            }
            _ => None,
        };
        let nothing = Row::default();
        let widest = Arc::new(Pattern {
            key: widest_key.outline(&nothing, &[]),
            removal: removal(op, widest_part.as_ref(), &nothing, &[]),
            wider: None,
        });

        // A row that is there may have come back since. Its insert deleted the key only if every insert does.
        let fires_always = [ChangeKind::Insert, ChangeKind::Update].iter().all(|kind| rule.on.contains(kind))
            && rule.when.is_empty()
            && rule.lookup.is_none();
        let identity = if (op == Op::Unlink || value.is_some()) && fires_always {
            finder::identity(&key, slots)
        } else {
            Vec::new()
        };
        let check = CascadeCheck {
            table: slots.table.clone(),
            rule: id,
            target: index,
            touched: CascadeEffect::Deleted,
        };
        let of_deleted_rows = Pattern {
            key: key.outline(&nothing, &[]),
            removal: Removal::KeyIfRowChanged(check),
            wider: Some(widest.clone()),
        };
        let of_deleted_rows = (!identity.is_empty()).then(|| Arc::new(of_deleted_rows));
        Ok(Self {
            rule: id,
            index,
            route,
            value,
            is_pattern: target.key.is_pattern(),
            key,
            part,
            widest,
            identity,
            of_deleted_rows,
        })
    }

    pub fn slots(&self) -> impl Iterator<Item = usize> {
        let of_value = self.value.iter().flat_map(|value| value.slots());
        self.key.slots().chain(self.part.iter().flat_map(Renderer::slots)).chain(of_value)
    }

    /// Whether both rows surely give the same result, which saves rendering the second.
    #[inline]
    pub fn same_for(&self, a: &Row, b: &Row) -> bool {
        self.slots().all(|slot| a.get(slot) == b.get(slot))
    }

    /// A plain key, the usual case, is written where it will stay.
    #[inline(always)]
    pub fn add(&self, row: &Row, unknown: UnknownValues, buffers: &mut Buffers, stale: &mut Stale) {
        if self.route.op == Op::Unlink && !self.is_pattern {
            let mut rendered = Rendered::Holed;
            stale.keys_of(self.rule, self.route).push_with(|out| {
                rendered = self.key.append(row, out);
                rendered == Rendered::Exact
            });
            if rendered == Rendered::Holed {
                self.add_pattern(row, unknown, stale);
            }
        } else {
            self.add_other(row, unknown, buffers, stale);
        }
    }

    fn add_other(&self, row: &Row, unknown: UnknownValues, [key, part]: &mut Buffers, stale: &mut Stale) {
        let rendered = self.key.render(row, key);
        match (rendered, self.part.as_ref().map(|renderer| renderer.render(row, part))) {
            (Rendered::Exact, None) if let Some(value) = &self.value => {
                stale.keys_of(self.rule, self.route).push_pair(key, value.encode(row).as_bytes())
            }
            (Rendered::Exact, None) => stale.keys_of(self.rule, self.route).push(key),
            (Rendered::Exact, Some(Rendered::Exact)) => {
                stale.keys_of(self.rule, self.route).push_pair(key, part)
            }
            (Rendered::Nothing, _) | (_, Some(Rendered::Nothing)) => {}
            _ => self.add_pattern(row, unknown, stale),
        }
    }

    #[cold]
    fn add_pattern(&self, row: &Row, unknown: UnknownValues, stale: &mut Stale) {
        let cause = if self.is_pattern && unknown.cause == Cause::UnknownValue {
            Cause::Pattern
        } else {
            unknown.cause
        };
        let sweep = stale.sweep(self.route);
        // In a bulk change, most rows come after their patterns have given way to the widest.
        if sweep.add_if_covered(self.rule, &self.widest, cause) {
            return;
        }
        let mut pattern = Pattern {
            key: self.key.outline(row, unknown.hints),
            removal: removal(self.route.op, self.part.as_ref(), row, unknown.hints),
            wider: Some(self.widest.clone()),
        };
        if let Some((touched, of_deleted_rows)) = unknown.touched.zip(self.of_deleted_rows.as_ref())
            && let Removal::KeyIfRowChanged(check) = &of_deleted_rows.removal
        {
            pattern.removal =
                Removal::KeyIfRowChanged(CascadeCheck { touched: touched.clone(), ..check.clone() });
            if *touched == CascadeEffect::Deleted {
                pattern.wider = Some(of_deleted_rows.clone());
            }
        }
        sweep.add(self.rule, pattern, cause);
    }
}

fn removal(op: Op, part: Option<&Renderer>, row: &Row, hints: &[(usize, Shape)]) -> Removal {
    match (op, part) {
        (Op::HashField, Some(field)) => Removal::Fields(field.outline(row, hints)),
        (Op::Tag, _) => Removal::Tag,
        (Op::Stream, _) => Removal::Stream,
        _ => Removal::Key,
    }
}
