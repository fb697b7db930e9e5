//! A `[[bloom]]`: rows to the hashes of their items.

use unstale_client::bloom::Spelling;

use super::render::{Rendered, Renderer, Slots};
use super::{Encoding, TablePattern, Template};
use crate::change::{Additions, BloomId, Change, ChangeKind, Row};

/// A `[[bloom]]` of the config: a Bloom filter with one item for each row of a table.
#[derive(Clone, Debug)]
pub struct Bloom {
    pub name: String,
    pub table: TablePattern,
    pub item: Template,
    pub false_positive_rate: f64,
    /// Must be given where MySQL's idea of equal is wider than a hash's.
    pub spelling: Option<Spelling>,
    /// Whether this source's part is simply empty while the source lacks the table.
    pub may_lack_table: bool,
}

impl Bloom {
    pub fn spelling(&self) -> Spelling {
        self.spelling.unwrap_or(Spelling::Exact)
    }

    /// A filter that was built for another definition is of no use.
    pub fn definition(&self) -> String {
        format!("{} {} {}", self.table, self.item, self.spelling().name())
    }
}

/// A Bloom filter whose item template is fitted to the columns of one table.
#[derive(Debug)]
pub struct BoundBloom {
    pub(super) id: BloomId,
    /// `None` if the template does not fit the table.
    item: Option<Renderer>,
    spelling: Spelling,
    /// The item's columns, and the primary key's: a row whose key changes may slip behind a fill.
    watched: Vec<usize>,
}

impl BoundBloom {
    pub(super) fn new(id: BloomId, bloom: &Bloom, slots: &mut Slots, report: impl FnOnce(String)) -> Self {
        let mut watched =
            Vec::from_iter((0..slots.columns.len()).filter(|&column| slots.columns[column].in_primary_key));
        let item = Renderer::new(&bloom.item, Encoding::Utf8, slots, &[None, None]).and_then(|item| {
            let columns = Vec::from_iter(item.slots().map(|slot| slots.wanted[slot]));
            match columns.iter().map(|&column| &slots.columns[column]).find(|column| column.loose_collation) {
                Some(column) if bloom.spelling.is_none() => Err(format!(
                    "the collation of `{}` ignores case or accents, so MySQL finds rows that a filter would call absent; \
                     add match = \"exact\" if readers ask for values as they are stored, or match = \"lower\" if in any case",
                    column.name.escape_debug()
                )),
                _ => {
                    watched.extend(columns);
                    Ok(item)
                }
            }
        });
        Self { id, item: item.map_err(report).ok(), spelling: bloom.spelling(), watched }
    }

    pub(super) fn watches(&self, columns: &[usize]) -> bool {
        self.item.is_none() || columns.iter().any(|column| self.watched.contains(column))
    }

    /// Appends the hash of the row's item, if it has one. `None` if that is unknown.
    pub fn hash(&self, row: &Row, buffer: &mut Vec<u8>, hashes: &mut Vec<u128>) -> Option<()> {
        match self.item.as_ref()?.render(row, buffer) {
            Rendered::Exact => hashes.push(self.spelling.hash(buffer)),
            Rendered::Nothing => {}
            Rendered::Holed => return None,
        }
        Some(())
    }

    pub(super) fn apply(&self, change: &Change, buffer: &mut Vec<u8>, additions: &mut Additions) {
        if change.touched.is_some_and(|touched| !self.watches(touched)) {
            return;
        }
        let addition = additions.to(self.id);
        let is_replaced =
            |updated| !self.item.as_ref().is_some_and(|item| item.same_for(change.row, updated));
        addition.removed +=
            u64::from(change.kind == ChangeKind::Delete || change.updated.is_some_and(is_replaced));
        if change.kind != ChangeKind::Delete {
            addition.unknown |=
                self.hash(change.updated.unwrap_or(change.row), buffer, &mut addition.hashes).is_none();
        }
    }
}
