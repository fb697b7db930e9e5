//! One whole row, on which templates and conditions are tried outside the log.

use super::condition::BoundCondition;
use super::render::{Rendered, Renderer, Slots};
use super::{Condition, Encoding, Template};
use crate::change::{Column, Outline, Row, TableName};

#[derive(Clone, Copy)]
pub struct Specimen<'a> {
    pub table: &'a TableName,
    pub columns: &'a [Column],
    /// It has a slot for each column, in their order.
    pub row: &'a Row,
}

impl Specimen<'_> {
    fn slots(&self) -> Slots<'_> {
        Slots { table: self.table, columns: self.columns, wanted: (0..self.columns.len()).collect() }
    }

    /// `None` if a NULL leaves the row without such a key.
    pub fn fill(&self, template: &Template, encoding: Encoding) -> Result<Option<Outline>, String> {
        let renderer = Renderer::new(template, encoding, &mut self.slots(), &[None, None])?;
        let has_key = renderer.render(self.row, &mut Vec::new()) != Rendered::Nothing;
        Ok(has_key.then(|| renderer.outline(self.row, &[])))
    }

    /// Whether a rule with this template would be refused for that reason.
    pub fn sweeps_any_key(&self, template: &Template) -> bool {
        Renderer::new(template, Encoding::Utf8, &mut self.slots(), &[None, None])
            .is_ok_and(|renderer| renderer.sweeps_any_key())
    }

    pub fn meets(&self, conditions: &[Condition]) -> Result<bool, String> {
        conditions.iter().try_fold(true, |all, condition| {
            Ok(BoundCondition::new(condition, &mut self.slots())?.holds_for(self.row) && all)
        })
    }
}
