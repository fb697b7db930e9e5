//! A template fitted to a table, and filled from its rows.

use std::sync::Arc;

use super::json_path::Extracted;
use super::limit::length_regex;
use super::shape::{Shape, escape};
use super::template::{Source, TemplatePart};
use super::transform::{self, Transform};
use super::{Encoding, Template, java, suggest};
use crate::change::{Column, ColumnKind, NamePart, Outline, Row, TableName, TextHoles, Value};

/// The columns that are read from a table's rows, each given a slot when first asked for.
#[derive(Debug)]
pub struct Slots<'a> {
    pub table: &'a TableName,
    pub columns: &'a [Column],
    /// For each slot, the column's place in the table.
    pub wanted: Vec<usize>,
}

impl Slots<'_> {
    pub fn find(&self, name: &str) -> Result<usize, String> {
        self.columns.iter().position(|column| column.is_named(name)).ok_or_else(|| {
            let hint = suggest(name, self.columns.iter().map(|column| &column.name));
            format!("{:?} has no column `{}`; {hint}", self.table.to_string(), name.escape_debug())
        })
    }

    pub fn slot_of(&mut self, column: usize) -> usize {
        self.wanted.iter().position(|&wanted| wanted == column).unwrap_or_else(|| {
            self.wanted.push(column);
            self.wanted.len() - 1
        })
    }
}

#[derive(Clone, Debug)]
pub(super) enum Piece {
    Text(Vec<u8>),
    Hole(Shape),
    Field { slot: usize, transforms: Vec<Transform>, shape: Shape },
}

/// Whether a row filled a template in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rendered {
    Exact,
    /// A value is NULL, so the row has no such key.
    Nothing,
    /// A value is unknown, or the template is a pattern.
    Holed,
}

/// A template, fitted to the columns of one table, that turns rows into keys or outlines.
#[derive(Clone, Debug)]
pub struct Renderer {
    pub(super) pieces: Vec<Piece>,
    pub(super) encoding: Encoding,
    /// For outlines in which a column of text or bytes is unknown.
    text_holes: Option<Arc<TextHoles>>,
    /// Whether a hole for `{@db}` or `{@table}` has text that the table's pattern spells out.
    has_spelled_hole: bool,
    /// Whether a derived rule has a hole for any text, which is treated like that of a column.
    has_text_parameter: bool,
}

impl Renderer {
    /// `names` gives the shapes of `{@db}` and `{@table}`, to stand for more tables than this one.
    pub(super) fn new(
        template: &Template,
        encoding: Encoding,
        slots: &mut Slots,
        names: &[Option<Shape>; 2],
    ) -> Result<Self, String> {
        let table = slots.table;
        let mut pieces = Vec::with_capacity(template.parts.len());
        let (mut has_spelled_hole, mut has_text_parameter) = (false, false);
        for part in &template.parts {
            pieces.push(match part {
                TemplatePart::Text(text) => Piece::Text(text.clone().into_bytes()),
                TemplatePart::Star => Piece::Hole(Shape::anything()),
                TemplatePart::Field(Source::Hole(hole), transforms) => {
                    let shape = shape_after(transforms, hole.shape.clone());
                    has_text_parameter |= shape.is_free();
                    Piece::Hole(shape)
                }
                TemplatePart::Field(Source::Name(part), transforms) => {
                    let text = template.text_of(*part, table)?;
                    let shape = match part {
                        NamePart::Db => names[0].clone(),
                        NamePart::Table => names[1].clone(),
                        NamePart::Wildcard(_) => {
                            names.iter().any(Option::is_some).then(|| Shape::like_capture(&text))
                        }
                    };
                    let piece = name_piece(&text, transforms, shape.as_ref());
                    has_spelled_hole |= !matches!(part, NamePart::Wildcard(_))
                        && matches!(&piece, Piece::Hole(shape) if !shape.is_free());
                    piece
                }
                TemplatePart::Field(Source::Column(name), transforms) => {
                    let place = slots.find(name)?;
                    let column = &slots.columns[place];
                    let transforms = transform::fit(transforms, column, template)?;
                    let shape = shape_of_column(&column.kind, &transforms);
                    Piece::Field { slot: slots.slot_of(place), transforms, shape }
                }
            });
        }
        let mut renderer = Self { pieces, encoding, text_holes: None, has_spelled_hole, has_text_parameter };
        let lengths = renderer.lengths(template, slots);
        let has_text_hole = has_text_parameter || renderer.text_holes().next().is_some();
        if has_text_hole || lengths.is_some() {
            let template = (has_text_hole && !template.is_pattern()).then(|| template.text().to_owned());
            renderer.text_holes = Some(Arc::new(TextHoles { lengths, template }));
        }
        Ok(renderer)
    }

    /// A regular expression for the keys whose values fit their columns, if any column sets a limit.
    fn lengths(&self, template: &Template, slots: &Slots) -> Option<String> {
        let limit = |number: usize| {
            let (column, transforms) = match (&self.pieces[number], &template.parts[number]) {
                (Piece::Field { slot, transforms, .. }, _) => {
                    (&slots.columns[slots.wanted[*slot]], transforms)
                }
                (_, TemplatePart::Field(Source::Hole(hole), transforms)) => {
                    (hole.column.as_ref()?, transforms)
                }
                _ => return None,
            };
            length_regex(column, transforms, self.encoding == Encoding::Java)
        };
        (0..self.pieces.len()).find_map(limit)?;
        let Outline { prefix, rest, .. } = self.blank_outline();
        let mut regex = escape(&prefix) + &rest;
        for (number, piece) in self.pieces.iter().enumerate() {
            regex += &match piece {
                // An outline has this text too. Without it, many templates share one expression.
                Piece::Text(text) if number == 0 && self.encoding == Encoding::Utf8 => {
                    format!(".{{{}}}", text.len())
                }
                Piece::Text(text) => self.literal(text),
                Piece::Hole(shape) | Piece::Field { shape, .. } => {
                    limit(number).unwrap_or_else(|| self.hole(shape))
                }
            };
        }
        Some(regex)
    }

    /// Each piece that a column can fill with any text, by number, with its slot.
    pub(super) fn text_holes(&self) -> impl Iterator<Item = (usize, usize)> {
        self.pieces.iter().enumerate().filter_map(|(number, piece)| match piece {
            Piece::Field { slot, shape, .. } if shape.is_free() => Some((number, *slot)),
            _ => None,
        })
    }

    /// What comes before a piece and after it, with a `*` for each hole.
    pub(super) fn globs_around(&self, piece: usize) -> (Vec<u8>, Vec<u8>) {
        let glob = |pieces: &[Piece]| {
            let texts =
                pieces.iter().map(|piece| if let Piece::Text(text) = piece { &text[..] } else { b"*" });
            texts.flatten().copied().collect()
        };
        (glob(&self.pieces[..piece]), glob(&self.pieces[piece + 1..]))
    }

    /// Leaves the key in `out`, if it is exact.
    pub fn render(&self, row: &Row, out: &mut Vec<u8>) -> Rendered {
        out.clear();
        self.append(row, out)
    }

    /// Appends the key if it is exact, and otherwise anything.
    #[inline(always)]
    pub(super) fn append(&self, row: &Row, out: &mut Vec<u8>) -> Rendered {
        let (start, mut rendered) = (out.len(), Rendered::Exact);
        for piece in &self.pieces {
            match piece.render(row, out) {
                Rendered::Exact => {}
                Rendered::Nothing => return Rendered::Nothing,
                Rendered::Holed => rendered = Rendered::Holed,
            }
        }
        if self.encoding == Encoding::Java {
            let text = out.split_off(start);
            out.extend(java::serialize(&text));
        }
        rendered
    }

    /// Each column's piece by number, with its slot and its transforms.
    pub(super) fn fields(&self) -> impl Iterator<Item = (usize, usize, &[Transform])> {
        self.pieces.iter().enumerate().filter_map(|(number, piece)| match piece {
            Piece::Field { slot, transforms, .. } => Some((number, *slot, &transforms[..])),
            Piece::Text(_) | Piece::Hole(_) => None,
        })
    }

    pub fn slots(&self) -> impl Iterator<Item = usize> {
        self.fields().map(|(_, slot, _)| slot)
    }

    /// Whether both rows surely give the same result.
    pub fn same_for(&self, a: &Row, b: &Row) -> bool {
        self.slots().all(|slot| a.get(slot) == b.get(slot))
    }

    /// Matches every key that the row could give. `hints` narrow the unknown values of some slots.
    pub(super) fn outline(&self, row: &Row, hints: &[(usize, Shape)]) -> Outline {
        // A longer value matches as its shape does, to keep the expression small.
        const MAX_LITERAL: usize = 1024;
        let mut whole = Vec::new();
        if self.render(row, &mut whole) == Rendered::Exact {
            return Outline { prefix: whole, ..Outline::default() };
        }
        let mut outline = self.blank_outline();
        for piece in &self.pieces {
            let mut text = Vec::new();
            let exact = piece.render(row, &mut text) == Rendered::Exact && text.len() <= MAX_LITERAL;
            match piece {
                Piece::Field { slot, transforms, .. }
                    if let Some((_, hint)) = hints.iter().find(|(hinted, _)| hinted == slot) =>
                {
                    outline.rest += &self.hole(&shape_after(transforms, hint.clone()));
                }
                Piece::Hole(shape) if !self.has_text_parameter => outline.rest += &self.hole(shape),
                Piece::Hole(shape) | Piece::Field { shape, .. } if !exact => {
                    outline.rest += &self.hole(shape);
                    if shape.is_unbounded_text() {
                        outline.text_holes.clone_from(&self.text_holes);
                    }
                }
                _ if outline.rest.is_empty() => outline.prefix.extend(text),
                _ => outline.rest += &self.literal(&text),
            }
        }
        outline
    }

    /// A regular expression for its keys, with a group around each chosen piece.
    pub(super) fn capturing(&self, chosen: impl Fn(usize) -> bool) -> String {
        let piece = |(number, piece): (usize, &Piece)| match piece {
            Piece::Text(text) => self.literal(text),
            Piece::Hole(shape) | Piece::Field { shape, .. } => {
                format!("({}{})", if chosen(number) { "" } else { "?:" }, self.hole(shape))
            }
        };
        let Outline { prefix, rest, .. } = self.blank_outline();
        format!(
            "(?s-u)^{}{rest}{}$",
            escape(&prefix),
            String::from_iter(self.pieces.iter().enumerate().map(piece))
        )
    }

    fn blank_outline(&self) -> Outline {
        match self.encoding {
            Encoding::Utf8 => Outline::default(),
            Encoding::Java => Outline {
                prefix: java::STREAM_HEADER.into(),
                rest: java::LENGTH_REGEX.into(),
                text_holes: None,
            },
        }
    }

    fn hole(&self, shape: &Shape) -> String {
        if self.encoding == Encoding::Java && !shape.is_ascii() {
            Shape::anything().0
        } else {
            shape.0.clone()
        }
    }

    fn literal(&self, text: &[u8]) -> String {
        if self.encoding == Encoding::Java { escape(&java::modified_utf8(text)) } else { escape(text) }
    }

    /// Whether a key can be taken apart in only one way, and into the values as they were.
    pub(super) fn has_one_reading(&self) -> bool {
        let free = self.pieces.iter().filter(|piece| match piece {
            Piece::Text(_) => false,
            Piece::Hole(shape) | Piece::Field { shape, .. } => shape.is_free(),
        });
        free.count() <= usize::from(self.encoding == Encoding::Utf8)
    }

    /// Whether nothing but punctuation tells its keys from those of everyone else.
    pub fn sweeps_any_key(&self) -> bool {
        let mut has_free_hole = false;
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) if text.iter().all(|byte| b":-_./|# ".contains(byte)) => {}
                Piece::Text(_) => return false,
                Piece::Hole(shape) | Piece::Field { shape, .. } => has_free_hole |= shape.takes_any_word(),
            }
        }
        has_free_hole && !self.has_spelled_hole
    }
}

impl Piece {
    #[inline(always)]
    pub(super) fn render(&self, row: &Row, out: &mut Vec<u8>) -> Rendered {
        let text = match self {
            Self::Text(text) => text,
            Self::Hole(_) => return Rendered::Holed,
            Self::Field { slot, transforms, .. } => match row.get(*slot) {
                Value::Known(text) if transforms.is_empty() => text,
                value => return transformed(value, transforms, out),
            },
        };
        out.extend_from_slice(text);
        Rendered::Exact
    }
}

/// Appends the value after applying the transforms.
#[inline]
fn transformed(value: Value, transforms: &[Transform], out: &mut Vec<u8>) -> Rendered {
    match (value, transforms) {
        (Value::Known(text), []) => {
            out.extend_from_slice(text);
            Rendered::Exact
        }
        (Value::Known(text), [Transform::Json(path), rest @ ..]) => match path.extract(text) {
            Some(Extracted::Text(text)) => transformed(Value::Known(text.as_bytes()), rest, out),
            Some(Extracted::JsonNull)
                if !rest.iter().any(|transform| matches!(transform, Transform::Default(_))) =>
            {
                transformed(Value::Known(b"null"), rest, out)
            }
            Some(Extracted::JsonNull | Extracted::Missing) => transformed(Value::Null, rest, out),
            None => Rendered::Holed,
        },
        (Value::Known(text), [Transform::Trim, rest @ ..]) => {
            transformed(Value::Known(text.trim_ascii()), rest, out)
        }
        (Value::Known(text), [Transform::Tz(zone), rest @ ..]) => {
            transformed_alike(&zone.readings(text).unwrap_or_default(), rest, out)
        }
        (Value::Known(text), [transform]) => {
            transform.apply(text, out).map_or(Rendered::Holed, |()| Rendered::Exact)
        }
        (Value::Known(text), [transform, rest @ ..]) => {
            let mut step = Vec::with_capacity(text.len().max(64));
            transform
                .apply(text, &mut step)
                .map_or(Rendered::Holed, |()| transformed(Value::Known(&step), rest, out))
        }
        (Value::Null, []) => Rendered::Nothing,
        (Value::Null, [Transform::Default(text), rest @ ..]) => {
            transformed(Value::Known(text.as_bytes()), rest, out)
        }
        (Value::Null, [_, rest @ ..]) => transformed(Value::Null, rest, out),
        (Value::Unknown, _) => Rendered::Holed,
    }
}

/// Like [`transformed`], for a value that is one of these. It is known only if all give the same result.
fn transformed_alike(candidates: &[Vec<u8>], transforms: &[Transform], out: &mut Vec<u8>) -> Rendered {
    let mut results = candidates.iter().map(|text| result_of(Value::Known(text), transforms));
    match results.next() {
        Some(first) if results.all(|other| other == first) => {
            out.extend(first.1);
            first.0
        }
        _ => Rendered::Holed,
    }
}

fn result_of(value: Value, transforms: &[Transform]) -> (Rendered, Vec<u8>) {
    let mut text = Vec::new();
    (transformed(value, transforms, &mut text), text)
}

fn shape_of_column(kind: &ColumnKind, transforms: &[Transform]) -> Shape {
    // An ENUM has few values, so what becomes of each can be listed.
    if let ColumnKind::Labels(labels) = kind
        && transforms.iter().any(Transform::substitutes)
    {
        let values = labels.iter().map(|label| Value::Known(label.as_bytes()));
        let results =
            values.chain([Value::Known(b""), Value::Null]).map(|value| result_of(value, transforms));
        let results = Vec::from_iter(results.filter(|(rendered, _)| *rendered != Rendered::Nothing));
        if results.iter().all(|(rendered, _)| *rendered == Rendered::Exact) {
            return Shape::one_of(results.into_iter().map(|(_, text)| text));
        }
    }
    shape_after(transforms, Shape::of(kind))
}

fn shape_after(transforms: &[Transform], shape: Shape) -> Shape {
    transforms.iter().fold(shape, |shape, transform| transform.shape(shape))
}

fn name_piece(name: &str, transforms: &[Transform], shape: Option<&Shape>) -> Piece {
    match (result_of(Value::Known(name.as_bytes()), transforms), shape) {
        ((Rendered::Exact, text), None) => Piece::Text(text),
        (_, shape) => Piece::Hole(shape_after(transforms, shape.cloned().unwrap_or_else(Shape::anything))),
    }
}
