//! Walks the rows of an event, finding where each value lies and decoding none.

use std::borrow::Cow;

use super::cursor::{Cursor, bit};
use super::event::{Event, RowsFormat};
use super::layout::{Size, StorageFormat};
use crate::change::ChangeKind;

/// One column of a row image, not yet decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    /// Left out of this image.
    Missing,
    Null,
    Bytes(&'a [u8]),
    /// A changed JSON value, for which the log has only the difference from the old one.
    Difference,
}

/// A row event as it was logged. Parsing it is put off until its table is known to be of interest.
#[derive(Clone, Copy)]
pub struct RawRows<'a> {
    data: &'a [u8],
    format: RowsFormat,
}

impl<'a> RawRows<'a> {
    pub fn new(event: &'a Event, format: RowsFormat) -> Self {
        Self { data: event.data(), format }
    }

    pub fn kind(self) -> ChangeKind {
        self.format.kind
    }

    /// `None` if the event is damaged.
    #[inline]
    pub fn parse(self) -> Option<RowsEvent<'a>> {
        RowsEvent::parse(self.data, self.format)
    }
}

/// A row event with its header parsed and its rows decompressed.
pub struct RowsEvent<'a> {
    pub format: RowsFormat,
    column_count: usize,
    /// Which columns each row's first image has, and an update's second.
    present: [&'a [u8]; 2],
    rows: Cow<'a, [u8]>,
}

impl<'a> RowsEvent<'a> {
    #[inline(always)]
    pub fn parse(data: &'a [u8], format: RowsFormat) -> Option<Self> {
        let mut data = Cursor(data);
        let (column_count, present) = format.read_columns(&mut data)?;
        let rows = if format.compressed { data.inflate()?.into() } else { data.0.into() };
        Some(Self { format, column_count, present, rows })
    }

    /// `None` if the event is not of a table with this layout.
    #[inline(always)]
    pub fn cursor<'e>(&'e self, layout: &'e RowLayout) -> Option<RowCursor<'e>> {
        let image = |present: &[u8]| {
            let plan = match present {
                [] => Cow::Owned(Plan::default()),
                _ if (0..layout.sizes.len()).all(|column| bit(present, column)) => {
                    Cow::Borrowed(&layout.whole)
                }
                _ => Cow::Owned(Plan::new(&layout.sizes, &layout.kept, |column| bit(present, column))),
            };
            Image { plan, cells: vec![Cell::Missing; if present.is_empty() { 0 } else { layout.kept.len() }] }
        };
        let (first, second) = (image(self.present[0]), image(self.present[1]));
        // Rows without columns take no bytes, so they can't be counted.
        let readable = self.column_count == layout.sizes.len() && !first.plan.each.is_empty();
        readable.then_some(RowCursor { format: self.format, rest: Cursor(&self.rows), layout, first, second })
    }
}

/// How a table's columns are stored, and which of them are of interest.
pub struct RowLayout {
    sizes: Vec<Size>,
    /// The columns of interest, in order. An image has a cell for each.
    kept: Vec<usize>,
    /// For each JSON column, its cell if it has one.
    json_cells: Vec<Option<usize>>,
    /// The plan for images that have every column.
    whole: Plan,
}

impl RowLayout {
    pub fn new(columns: &[StorageFormat], kept: Vec<usize>) -> Self {
        let sizes = Vec::from_iter(columns.iter().map(|stored| stored.size()));
        let json = (0..columns.len()).filter(|&column| matches!(columns[column], StorageFormat::Json(_)));
        let json_cells = json.map(|column| kept.binary_search(&column).ok()).collect();
        Self { whole: Plan::new(&sizes, &kept, |_| true), sizes, kept, json_cells }
    }
}

/// The steps that lead through a row image, worked out once for all rows with the same columns.
#[derive(Clone, Default)]
struct Plan {
    /// A step for each column that is present.
    each: Vec<PlanStep>,
    /// For a row without NULLs: columns of fixed size that nobody wants have no step of their own.
    merged: Vec<PlanStep>,
    /// The bytes of such columns after the last step.
    tail: usize,
    /// The bits that count in the last byte of the bitmap of NULLs. The others may be set.
    last_nulls: u8,
}

/// Reads or skips one column.
#[derive(Clone, Copy)]
struct PlanStep {
    /// The bytes before the column.
    gap: usize,
    size: Size,
    /// The cell that gets the column, if one does.
    cell: Option<usize>,
}

impl Plan {
    fn new(sizes: &[Size], kept: &[usize], is_present: impl Fn(usize) -> bool) -> Self {
        let step = |column| PlanStep { gap: 0, size: sizes[column], cell: kept.binary_search(&column).ok() };
        let each = Vec::from_iter((0..sizes.len()).filter(|&column| is_present(column)).map(step));
        let (mut merged, mut gap) = (Vec::new(), 0);
        for &step in &each {
            match step {
                PlanStep { size: Size::Fixed(length), cell: None, .. } => gap += length,
                _ => merged.push(PlanStep { gap: std::mem::take(&mut gap), ..step }),
            }
        }
        Self { last_nulls: u8::MAX >> (each.len().wrapping_neg() % 8), each, merged, tail: gap }
    }
}

impl PlanStep {
    #[inline(always)]
    fn take<'a>(self, rest: &mut Cursor<'a>) -> Option<&'a [u8]> {
        rest.take(self.gap)?;
        match self.size {
            Size::Fixed(length) => rest.take(length),
            Size::Prefixed(prefix) => rest.prefixed(prefix),
        }
    }
}

/// A row as it was before or after a change, with a cell for each kept column.
pub struct Image<'a> {
    plan: Cow<'a, Plan>,
    pub cells: Vec<Cell<'a>>,
}

/// Moves through the rows of an event.
pub struct RowCursor<'a> {
    format: RowsFormat,
    rest: Cursor<'a>,
    layout: &'a RowLayout,
    /// The inserted or deleted row, or an updated one as it was.
    pub first: Image<'a>,
    pub second: Image<'a>,
}

impl RowCursor<'_> {
    pub fn is_done(&self) -> bool {
        self.rest.0.is_empty()
    }

    /// Moves on to the next row.
    #[inline(always)]
    pub fn advance(&mut self) -> Option<()> {
        self.rest = self.first.read(self.rest)?;
        if self.format.kind == ChangeKind::Update {
            let has_bitmap = self.format.partial && self.rest.packed()? & 1 == 1;
            let differences =
                if has_bitmap { self.rest.take(self.layout.json_cells.len().div_ceil(8))? } else { &[] };
            self.rest = self.second.read(self.rest)?;
            if has_bitmap {
                for (index, cell) in self.layout.json_cells.iter().enumerate() {
                    if let Some(cell @ Cell::Bytes(_)) = cell.map(|cell| &mut self.second.cells[cell])
                        && bit(differences, index)
                    {
                        *cell = Cell::Difference;
                    }
                }
            }
        }
        Some(())
    }
}

impl<'a> Image<'a> {
    /// Returns what follows the image.
    #[inline(always)]
    fn read(&mut self, mut rest: Cursor<'a>) -> Option<Cursor<'a>> {
        let (plan, cells) = (&*self.plan, &mut self.cells[..]);
        let mut keep = |step: &PlanStep, value| {
            if let Some(cell) = step.cell {
                cells[cell] = value;
            }
        };
        let nulls = rest.take(plan.each.len().div_ceil(8))?;
        let has_nulls = nulls.split_last().is_some_and(|(last, others)| {
            last & plan.last_nulls != 0 || others.iter().any(|&byte| byte != 0)
        });
        if has_nulls {
            for (index, step) in plan.each.iter().enumerate() {
                keep(step, if bit(nulls, index) { Cell::Null } else { Cell::Bytes(step.take(&mut rest)?) });
            }
        } else {
            for step in &plan.merged {
                keep(step, Cell::Bytes(step.take(&mut rest)?));
            }
            rest.take(plan.tail)?;
        }
        Some(rest)
    }
}
