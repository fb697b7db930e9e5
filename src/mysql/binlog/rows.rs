//! Walks the rows of an event, finding where each value lies and decoding none.

use std::borrow::Cow;

use super::cursor::{Cursor, bit};
use super::event::RowsFormat;
use super::layout::{Size, StorageFormat};
use crate::change::ChangeKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    /// Left out of this image.
    Missing,
    Null,
    Bytes(&'a [u8]),
    /// JSON that has changed, of which the log has only how.
    Difference,
}

/// A row event as it was logged. Parsing it is put off until its table is known to be of interest.
#[derive(Clone, Copy)]
pub struct RawRows<'a> {
    pub(super) data: &'a [u8],
    pub(super) format: RowsFormat,
}

impl<'a> RawRows<'a> {
    pub fn kind(self) -> ChangeKind {
        self.format.kind
    }

    /// `None` if the event is damaged.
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
    pub fn parse(data: &'a [u8], format: RowsFormat) -> Option<Self> {
        let mut data = Cursor(data);
        let (column_count, present) = format.read_columns(&mut data)?;
        let rows = if format.compressed { data.inflate()?.into() } else { data.0.into() };
        Some(Self { format, column_count, present, rows })
    }

    /// `None` if the event is not of a table with this shape.
    pub fn walk<'e>(&'e self, shape: &'e Shape) -> Option<Walk<'e>> {
        let image = |present: &[u8]| {
            let plan = match present {
                [] => Cow::Owned(Plan::default()),
                _ if (0..shape.sizes.len()).all(|column| bit(present, column)) => Cow::Borrowed(&shape.whole),
                _ => Cow::Owned(Plan::new(&shape.sizes, &shape.kept, |column| bit(present, column))),
            };
            Image { plan, cells: vec![Cell::Missing; if present.is_empty() { 0 } else { shape.kept.len() }] }
        };
        let [first, second] = self.present.map(image);
        // Rows without columns take no bytes, so they can't be counted.
        let readable = self.column_count == shape.sizes.len() && !first.plan.each.is_empty();
        readable.then_some(Walk { format: self.format, rest: Cursor(&self.rows), shape, first, second })
    }
}

/// How a table's columns are stored, and which of them are of interest.
pub struct Shape {
    sizes: Vec<Size>,
    /// In order. An image has a cell for each.
    kept: Vec<usize>,
    /// For each JSON column, its cell if it has one.
    json_cells: Vec<Option<usize>>,
    whole: Plan,
}

impl Shape {
    pub fn new(columns: &[StorageFormat], kept: Vec<usize>) -> Self {
        let sizes = Vec::from_iter(columns.iter().map(|stored| stored.size()));
        let json = (0..columns.len()).filter(|&column| matches!(columns[column], StorageFormat::Json(_)));
        let json_cells = json.map(|column| kept.binary_search(&column).ok()).collect();
        Self { whole: Plan::new(&sizes, &kept, |_| true), sizes, kept, json_cells }
    }
}

/// The way through an image.
#[derive(Clone, Default)]
struct Plan {
    /// A stride for each column that is present.
    each: Vec<Stride>,
    /// For a row without NULLs: columns of fixed size that nobody wants have no stride of their own.
    merged: Vec<Stride>,
    /// The bytes of such columns after the last stride.
    tail: usize,
    /// The bits that count in the last byte of the bitmap of NULLs. The others may be set.
    last_nulls: u8,
}

#[derive(Clone, Copy)]
struct Stride {
    /// The bytes before the column.
    gap: usize,
    size: Size,
    /// The cell that gets the column, if one does.
    cell: Option<usize>,
}

impl Plan {
    fn new(sizes: &[Size], kept: &[usize], is_present: impl Fn(usize) -> bool) -> Self {
        let stride = |column| Stride { gap: 0, size: sizes[column], cell: kept.binary_search(&column).ok() };
        let each = Vec::from_iter((0..sizes.len()).filter(|&column| is_present(column)).map(stride));
        let (mut merged, mut gap) = (Vec::new(), 0);
        for &stride in &each {
            match stride {
                Stride { size: Size::Fixed(length), cell: None, .. } => gap += length,
                _ => merged.push(Stride { gap: std::mem::take(&mut gap), ..stride }),
            }
        }
        Self { last_nulls: u8::MAX >> (each.len().wrapping_neg() % 8), each, merged, tail: gap }
    }
}

impl Stride {
    #[inline(always)]
    fn take<'a>(self, rest: &mut Cursor<'a>) -> Option<&'a [u8]> {
        rest.take(self.gap)?;
        match self.size {
            Size::Fixed(length) => rest.take(length),
            Size::Prefixed(prefix) => rest.prefixed(prefix),
        }
    }
}

pub struct Image<'a> {
    plan: Cow<'a, Plan>,
    pub cells: Vec<Cell<'a>>,
}

pub struct Walk<'a> {
    format: RowsFormat,
    rest: Cursor<'a>,
    shape: &'a Shape,
    /// The inserted or deleted row, or an updated one as it was.
    pub first: Image<'a>,
    pub second: Image<'a>,
}

impl Walk<'_> {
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
                if has_bitmap { self.rest.take(self.shape.json_cells.len().div_ceil(8))? } else { &[] };
            self.rest = self.second.read(self.rest)?;
            if has_bitmap {
                for (index, cell) in self.shape.json_cells.iter().enumerate() {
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
        let mut keep = |stride: &Stride, value| stride.cell.into_iter().for_each(|cell| cells[cell] = value);
        let nulls = rest.take(plan.each.len().div_ceil(8))?;
        let has_nulls = nulls.split_last().is_some_and(|(last, others)| {
            last & plan.last_nulls != 0 || others.iter().any(|&byte| byte != 0)
        });
        if has_nulls {
            for (index, stride) in plan.each.iter().enumerate() {
                keep(
                    stride,
                    if bit(nulls, index) { Cell::Null } else { Cell::Bytes(stride.take(&mut rest)?) },
                );
            }
        } else {
            for stride in &plan.merged {
                keep(stride, Cell::Bytes(stride.take(&mut rest)?));
            }
            rest.take(plan.tail)?;
        }
        Some(rest)
    }
}
