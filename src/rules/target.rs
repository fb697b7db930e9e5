//! An entry of `keys`, fitted to a table: from a row to a delete, or to a pattern if it has holes.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use super::derive::Refresh;
use super::finder::{self, KeyColumn};
use super::render::{Rendered, Renderer, Slots};
use super::shape::Shape;
use super::template::TemplatePart;
use super::{BoundValue, Buffers, Encoding, KeyLayout, Rule, Template, ValueQuery};
use crate::change::{
    CascadeCheck, CascadeEffect, Cause, ChangeKind, Op, Pattern, Removal, Route, Row, RuleId, Stale,
    TargetKind, TemplateId,
};

/// An entry of a rule's `keys`: something in Redis that a change to a row invalidates.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub kind: TargetKind,
    pub key: Template,
    /// The second template, such as a hash's field, if the kind has one.
    pub part: Option<Template>,
    /// The query whose result replaces the key. Only a plain key can have one.
    pub value: Option<ValueQuery>,
}

impl Target {
    /// A plain key or a pattern.
    pub fn key(key: Template) -> Self {
        Self { kind: TargetKind::KEY, key, part: None, value: None }
    }

    pub fn has_value(&self) -> bool {
        self.value.is_some()
    }

    /// Its templates, each with the setting that the config names it by. The key's comes first.
    pub fn templates(&self) -> Vec<(&'static str, &Template)> {
        let key = (self.kind.setting(self.key.is_pattern()), &self.key);
        let part = self.kind.part_setting().zip(self.part.as_ref());
        [key].into_iter().chain(part).collect()
    }
}

impl Template {
    /// Its runs of literal text.
    pub fn literals(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            TemplatePart::Text(text) => Some(text.as_str()),
            _ => None,
        })
    }

    /// The one name that it gives, if it has nothing to fill in.
    pub fn fixed_text(&self) -> Option<&str> {
        self.literals().next().filter(|_| self.is_fixed_text())
    }
}

/// Such as `"product:{id}"`, or `hash "prices" field "{id}"`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.kind != TargetKind::KEY {
            write!(f, "{} ", self.kind.name)?;
        }
        write!(f, "{}", self.key)?;
        for (setting, part) in self.templates().into_iter().skip(1) {
            write!(f, " {setting} {part}")?;
        }
        if self.has_value() {
            write!(f, " with a value")?;
        }
        Ok(())
    }
}

/// Whether to accept a template whose sweep would match any key in Redis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BareTemplates {
    Refuse,
    /// For dry runs, which sweep nothing and may not know the columns' types.
    Accept,
}

/// Why some of a row's values are unknown, and what is known about them that narrows a sweep.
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

/// A target whose templates are fitted to the columns of one table.
#[derive(Clone, Debug)]
pub(super) struct BoundTarget {
    rule: RuleId,
    /// Its place in the rule's `keys`.
    pub index: usize,
    pub kind: TargetKind,
    route: Route,
    is_pattern: bool,
    /// Whether it is a whole key with no `*`, no `value` and no other spellings.
    is_plain_key: bool,
    pub key: Renderer,
    part: Option<Renderer>,
    pub value: Option<Box<BoundValue>>,
    /// Every key that it could give, for this table or another of the rule.
    pub widest: Arc<Pattern>,
    /// The columns by which its key names one row, if it does.
    pub identity: Box<[KeyColumn]>,
    /// A pattern for the keys whose rows no longer exist. Set only if it has an identity.
    of_deleted_rows: Option<Arc<Pattern>>,
    /// How the key index groups its keys. Empty where no index is used.
    pub layouts: Vec<Rc<KeyLayout>>,
    /// Whether the index has other spellings of the keys that rows name.
    has_other_spellings: bool,
}

impl BoundTarget {
    pub fn new(
        id: RuleId,
        rule: &Rule,
        index: usize,
        slots: &mut Slots,
        bare: BareTemplates,
    ) -> Result<Self, String> {
        let target = &rule.targets[index];
        let kind = target.kind;
        if kind.sweeps_by_reading_rows && rule.lookup.is_some() {
            return Err(format!(
                "a `{}` can't be filled through a `lookup`; put it in a rule for the table that has its items",
                kind.name
            ));
        }
        let encoding = |follows_rule| if follows_rule { rule.encoding } else { Encoding::Utf8 };
        let key_encoding = encoding(kind.follows_encoding);
        let part_encoding = encoding(kind.part.is_some_and(|part| part.follows_encoding));
        let mut renderers = |names: &[Option<Shape>; 2]| {
            let part = target.part.as_ref().map(|part| Renderer::new(part, part_encoding, slots, names));
            let part = part.transpose()?;
            Ok::<_, String>((Renderer::new(&target.key, key_encoding, slots, names)?, part))
        };
        let (key, part) = renderers(&[None, None])?;
        let (widest_key, widest_part) = renderers(&rule.table.shapes())?;
        if bare == BareTemplates::Refuse && widest_key.sweeps_any_key() {
            return Err(format!(
                "a sweep for {} would match any key in Redis; give it a prefix of its own, as in \"product:{{slug}}\"",
                target.key
            ));
        }
        let op = match target.value {
            Some(_) => Op::Refresh { rule: id, target: index as u32 },
            None => Op::Delete(kind),
        };
        let route = Route { op, ..rule.route };
        let value = match &target.value {
            Some(source) => Some(Box::new(BoundValue::new(&source.query, rule, route, &key, slots)?)),
            None => None,
        };
        let nothing = Row::default();
        let widest = Arc::new(Pattern {
            key: widest_key.outline(&nothing, &[]),
            removal: removal(kind, widest_part.as_ref(), &nothing, &[]),
            wider: None,
        });

        // A row that is there may have come back since. Its insert deleted the key only if every insert does.
        let fires_always = [ChangeKind::Insert, ChangeKind::Update].iter().all(|kind| rule.on.contains(kind))
            && rule.when.is_empty()
            && rule.lookup.is_none();
        let identity = if kind == TargetKind::KEY && fires_always {
            finder::identity(&key, slots)
        } else {
            Box::default()
        };
        let check = CascadeCheck {
            table: slots.table.clone(),
            rule: id,
            target: index,
            touched: CascadeEffect::Deleted,
        };
        let of_deleted_rows = Pattern {
            key: key.outline(&nothing, &[]),
            removal: Removal::key_if_row_changed(check),
            wider: Some(widest.clone()),
        };
        let of_deleted_rows = (!identity.is_empty()).then(|| Arc::new(of_deleted_rows));
        Ok(Self {
            rule: id,
            index,
            kind,
            route,
            value,
            is_pattern: target
                .templates()
                .iter()
                .any(|(_, template)| template.is_pattern() || template.has_hole()),
            is_plain_key: op == Op::UNLINK && !target.key.is_pattern(),
            key,
            part,
            widest,
            identity,
            of_deleted_rows,
            layouts: Vec::new(),
            has_other_spellings: false,
        })
    }

    /// Has a derived rule's target load its key's `value`, rather than delete the key.
    pub fn refreshed(mut self, refresh: &Refresh, slots: &mut Slots) -> Result<Self, String> {
        self.route.op = Op::Refresh { rule: self.rule, target: self.index as u32 };
        self.value = Some(Box::new(BoundValue::derived(refresh, self.route, &self.key, slots)?));
        Ok(Self { is_plain_key: false, ..self })
    }

    #[inline]
    fn id(&self) -> TemplateId {
        TemplateId { rule: self.rule, target: self.index }
    }

    pub fn use_layouts(&mut self, layouts: Vec<Rc<KeyLayout>>) {
        self.has_other_spellings = layouts.iter().any(|layout| !layout.has_holes());
        self.is_plain_key &= !self.has_other_spellings;
        self.layouts = layouts;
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

    /// Adds the row's entry to `stale`, or a sweep if it has a hole. A plain key, the usual case, is
    /// rendered straight into its batch.
    #[inline(always)]
    pub fn add(&self, row: &Row, unknown: UnknownValues, buffers: &mut Buffers, stale: &mut Stale) {
        if self.is_plain_key {
            let mut rendered = Rendered::Holed;
            stale.keys_of(self.id(), self.route).push_with(|out| {
                rendered = self.key.append(row, out);
                rendered == Rendered::Exact
            });
            if rendered == Rendered::Holed {
                self.add_holed(row, unknown, stale);
            }
        } else {
            self.add_other(row, unknown, buffers, stale);
        }
    }

    fn add_other(&self, row: &Row, unknown: UnknownValues, [key, part]: &mut Buffers, stale: &mut Stale) {
        let rendered = self.key.render(row, key);
        match (rendered, self.part.as_ref().map(|renderer| renderer.render(row, part))) {
            (Rendered::Exact, None) if let Some(value) = &self.value => {
                stale.keys_of(self.id(), self.route).push_pair(key, value.encode(row).as_bytes())
            }
            (Rendered::Exact, None) => stale.keys_of(self.id(), self.route).push(key),
            (Rendered::Exact, Some(Rendered::Exact)) => {
                stale.keys_of(self.id(), self.route).push_pair(key, part)
            }
            (Rendered::Nothing, _) | (_, Some(Rendered::Nothing)) => {}
            _ => self.add_holed(row, unknown, stale),
        }
        if self.has_other_spellings && rendered == Rendered::Exact {
            stale.keys_of(self.id(), Route { op: Op::Spellings, ..self.route }).push(key);
        }
    }

    /// Adds a group for the key index to find, if there is a layout for these holes, and otherwise a sweep.
    fn add_holed(&self, row: &Row, unknown: UnknownValues, stale: &mut Stale) {
        // After a change to a whole table, the deletes have to keep the pace of a sweep.
        if matches!(unknown.cause, Cause::UnknownValue | Cause::Cascade | Cause::Lookup) {
            for layout in self.layouts.iter().filter(|layout| layout.has_holes()) {
                let groups = stale.keys_of(self.id(), Route { op: Op::Groups, ..self.route });
                let count = groups.len();
                groups.push_with(|out| layout.write_entry(self.id(), row, out));
                if groups.len() > count {
                    return;
                }
            }
        }
        self.add_pattern(row, unknown, stale);
    }

    #[cold]
    fn add_pattern(&self, row: &Row, unknown: UnknownValues, stale: &mut Stale) {
        // Rows that a cascade deleted have no items to add.
        if self.kind.sweeps_by_reading_rows && unknown.touched == Some(&CascadeEffect::Deleted) {
            return;
        }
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
            removal: removal(self.kind, self.part.as_ref(), row, unknown.hints),
            wider: Some(self.widest.clone()),
        };
        if let Some((touched, of_deleted_rows)) = unknown.touched.zip(self.of_deleted_rows.as_ref())
            && let Some(check) = &of_deleted_rows.removal.cascade_check
        {
            pattern.removal =
                Removal::key_if_row_changed(CascadeCheck { touched: touched.clone(), ..check.clone() });
            if *touched == CascadeEffect::Deleted {
                pattern.wider = Some(of_deleted_rows.clone());
            }
        }
        sweep.add(self.rule, pattern, cause);
    }
}

fn removal(kind: TargetKind, part: Option<&Renderer>, row: &Row, hints: &[(usize, Shape)]) -> Removal {
    Removal::new(kind, part.map(|part| part.outline(row, hints)))
}
