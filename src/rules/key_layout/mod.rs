//! How the key index groups a template's keys.
//!
//! A row can't name the keys of `list:{id}:*`, nor every spelling of `user:{name}`. It does supply some
//! values, and the keys that have those values are its group. A layout finds the group from either side:
//! from a row's values, and from a key's name.

mod set;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use regex::bytes::{Regex, RegexBuilder};

pub use self::set::KeyLayouts;
use super::render::{Piece, Rendered, Renderer};
use super::transform::Transform;
use super::{Collation, Encoding, java};
use crate::change::{Keys, Outline, Row, TemplateId, Value};

/// The search for the ways to read one key gives up after this many steps.
const MAX_STEPS: usize = 4096;

/// Identifies a layout by its contents, so that tables and rules with the same keys share one.
pub type LayoutId = u64;
/// A hash of the values that the keys of one group share.
pub type GroupId = u64;

/// A template, with each piece marked as a value that rows supply or as a hole.
#[derive(Debug)]
pub struct KeyLayout {
    pub id: LayoutId,
    pub db: u32,
    /// Matches all of its keys.
    pub outline: Outline,
    /// The template that the Redis types of its keys have to fit, where any text in it could make the name of
    /// a key that is no copy.
    pub typed_template: Option<String>,
    key: Renderer,
    /// One for each of the renderer's pieces.
    roles: Vec<Role>,
    /// The limits that columns set on the length of text holes.
    lengths: Option<LazyRegex>,
}

#[derive(Debug)]
enum Role {
    Text(Vec<u8>),
    /// The expression is what it can look like. `None` stands for any text.
    Hole(Option<LazyRegex>),
    Value(Option<LazyRegex>),
    /// A value that the column's collation also finds in other spellings.
    Spelled(Rc<Collation>, Option<Case>),
}

/// A case in which a folded value can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Case {
    Lower,
    Upper,
}

/// Most layouts never meet a key, so their expressions are compiled on first use.
#[derive(Debug)]
struct LazyRegex(String, OnceCell<Option<Regex>>);

/// One way to take a key apart: the text of each value.
pub type Reading = Vec<Vec<u8>>;

/// The error that a key can be read in too many ways to list them.
#[derive(Debug, PartialEq, Eq)]
pub struct TooAmbiguous;

/// A request to delete one group, as the engine carries it.
pub struct GroupEntry<'a> {
    pub layout: LayoutId,
    pub template: TemplateId,
    values: &'a [u8],
}

impl KeyLayout {
    /// The `holes` are slots whose values rows don't supply. `collation_of` gives the collation of a slot
    /// whose other spellings count. `None` if each row names its one key, so that nothing needs finding.
    pub(super) fn new(
        key: &Renderer,
        db: u32,
        holes: &[usize],
        collation_of: &impl Fn(usize) -> Option<Rc<Collation>>,
    ) -> Option<Self> {
        if !matches!(key.encoding, Encoding::Utf8 | Encoding::Java) {
            return None;
        }
        let role = |piece: &Piece| {
            let shape = match piece {
                Piece::Text(text) => return Role::Text(text.clone()),
                Piece::Hole(shape) | Piece::Field { shape, .. } => shape,
            };
            let regex = (!shape.is_free()).then(|| LazyRegex::new(&shape.0));
            match piece {
                Piece::Field { slot, transforms, .. } if !holes.contains(slot) => {
                    match collation_of(*slot).filter(|_| keeps_letters(transforms)) {
                        Some(collation) => Role::Spelled(collation, Case::fixed_by(transforms)),
                        None => Role::Value(regex),
                    }
                }
                _ => Role::Hole(regex),
            }
        };
        let roles = Vec::from_iter(key.pieces.iter().map(role));
        let outline = key.outline(&Row::default(), &[]);
        let mut layout =
            Self { id: 0, db, outline, typed_template: None, key: key.clone(), roles, lengths: None };
        if !layout.has_holes() && !layout.has_spellings() {
            return None;
        }
        // Only the columns that are holes limit a key's length.
        let of_holes = layout.outline_for(std::iter::repeat(&b""[..])).text_holes;
        let typed = if layout.has_holes() { &of_holes } else { &layout.outline.text_holes };
        layout.typed_template = typed.as_ref().and_then(|holes| holes.template.clone());
        let lengths = of_holes.as_ref().and_then(|holes| holes.lengths.as_deref());
        layout.lengths = lengths.map(LazyRegex::new);
        layout.id = layout.fingerprint();
        Some(layout)
    }

    fn fingerprint(&self) -> LayoutId {
        let mut hasher = DefaultHasher::new();
        (self.db, &self.outline.prefix, self.lengths.as_ref().map(|regex| &regex.0)).hash(&mut hasher);
        self.typed_template.is_some().hash(&mut hasher);
        for role in &self.roles {
            std::mem::discriminant(role).hash(&mut hasher);
            match role {
                Role::Text(text) => text.hash(&mut hasher),
                Role::Hole(regex) | Role::Value(regex) => {
                    regex.as_ref().map(|regex| &regex.0).hash(&mut hasher)
                }
                Role::Spelled(collation, case) => (&collation.name, case).hash(&mut hasher),
            }
        }
        hasher.finish()
    }

    /// If not, a group is the spellings of one key.
    pub fn has_holes(&self) -> bool {
        self.roles.iter().any(|role| matches!(role, Role::Hole(_)))
    }

    pub fn has_spellings(&self) -> bool {
        self.roles.iter().any(|role| matches!(role, Role::Spelled(..)))
    }

    /// Appends the [`GroupEntry`] for the row. Returns false unless the row supplies just this layout's values.
    pub(super) fn write_entry(&self, template: TemplateId, row: &Row, out: &mut Vec<u8>) -> bool {
        out.extend(self.id.to_le_bytes());
        out.extend([template.rule, template.target].into_iter().flat_map(|id| (id as u32).to_le_bytes()));
        let mut values = Keys::default();
        for (piece, role) in self.key.pieces.iter().zip(&self.roles) {
            let count = values.len();
            let fits = match (piece, role) {
                (Piece::Field { slot, .. }, Role::Hole(_)) => row.get(*slot) == Value::Unknown,
                (Piece::Field { .. }, _) => {
                    values.push_with(|out| piece.render(row, out) == Rendered::Exact);
                    values.len() > count
                }
                _ => true,
            };
            if !fits {
                return false;
            }
        }
        out.extend_from_slice(values.as_bytes());
        true
    }

    /// The group of the keys that have these values, in any spelling that counts.
    pub fn group<'a>(&self, values: impl IntoIterator<Item = &'a [u8]>) -> GroupId {
        let mut hasher = DefaultHasher::new();
        for (role, value) in self.value_roles().zip(values) {
            match role {
                Role::Spelled(collation, _) => {
                    collation.weigh(collation.without_padding(value)).hash(&mut hasher)
                }
                _ => value.hash(&mut hasher),
            }
        }
        hasher.finish()
    }

    fn value_roles(&self) -> impl Iterator<Item = &Role> {
        self.roles.iter().filter(|role| matches!(role, Role::Value(_) | Role::Spelled(..)))
    }

    /// Matches the keys that have exactly these values, for a sweep to find them without the index.
    pub fn outline_for<'a>(&self, values: impl IntoIterator<Item = &'a [u8]>) -> Outline {
        let (mut filled, mut values) = (self.key.clone(), values.into_iter());
        for (piece, role) in filled.pieces.iter_mut().zip(&self.roles) {
            if matches!(role, Role::Value(_) | Role::Spelled(..)) {
                *piece = Piece::Text(values.next().unwrap_or_default().to_vec());
            }
        }
        filled.outline(&Row::default(), &[])
    }

    /// The key in which every spelled value is folded, and written in this case. Any spelling of the values
    /// gives the same key, so the index needs no entry for it. `None` if the layout has holes.
    pub fn folded_key(&self, reading: &Reading, case: Case) -> Option<Vec<u8>> {
        let (mut text, mut values) = (Vec::new(), reading.iter());
        for role in &self.roles {
            match role {
                Role::Hole(_) => return None,
                Role::Text(literal) => text.extend_from_slice(literal),
                Role::Value(_) => text.extend_from_slice(values.next()?),
                Role::Spelled(collation, None) if collation.weigh(b"a") != collation.weigh(b"A") => {
                    text.extend_from_slice(collation.without_padding(values.next()?))
                }
                Role::Spelled(collation, fixed) => {
                    text.extend(fixed.unwrap_or(case).apply(&collation.fold(values.next()?)?).into_bytes())
                }
            }
        }
        Some(if self.key.encoding == Encoding::Java { java::serialize(&text) } else { text })
    }

    /// A quick test for the commonest kind of key. If it holds, and the key is of this layout, then the key
    /// is its own [folded key](Self::folded_key) in lower case.
    pub fn is_plain_lower_case(&self, key: &[u8]) -> bool {
        let keeps_lower_case = |role: &Role| match role {
            Role::Hole(_) => false,
            Role::Spelled(collation, case) => *case != Some(Case::Upper) && collation.lowers_ascii(),
            Role::Text(_) | Role::Value(_) => true,
        };
        let is_plain = |byte: &u8| byte.is_ascii_graphic() && !byte.is_ascii_uppercase();
        key.get(self.outline.prefix.len()..).is_some_and(|rest| rest.iter().all(is_plain))
            && self.roles.iter().all(keeps_lower_case)
    }

    /// Every way in which the template could have given this key. There are several where a text value may
    /// contain the text that follows it.
    pub fn readings(&self, key: &[u8]) -> Result<Vec<Reading>, TooAmbiguous> {
        let text =
            if self.key.encoding == Encoding::Java { java::plain_text(key) } else { Some(Cow::from(key)) };
        let mut search = ReadingSearch { values: Vec::new(), found: Vec::new(), steps_left: MAX_STEPS };
        if let Some(text) = &text
            && self.lengths.as_ref().is_none_or(|lengths| lengths.is_match(key))
        {
            search.read(&self.roles, text)?;
        }
        search.found.dedup();
        Ok(search.found)
    }
}

/// A backtracking search for the readings of one key.
struct ReadingSearch<'a> {
    values: Vec<&'a [u8]>,
    found: Vec<Reading>,
    steps_left: usize,
}

impl<'a> ReadingSearch<'a> {
    fn read(&mut self, roles: &[Role], text: &'a [u8]) -> Result<(), TooAmbiguous> {
        let (role, later) = match roles {
            [] => {
                self.found.extend(
                    text.is_empty().then(|| self.values.iter().map(|value| value.to_vec()).collect()),
                );
                return Ok(());
            }
            [Role::Text(literal), later @ ..] => {
                return text.strip_prefix(&literal[..]).map_or(Ok(()), |rest| self.read(later, rest));
            }
            [role, later @ ..] => (role, later),
        };
        let may_end_at = |&length: &usize| match later {
            [Role::Text(literal), ..] => text[length..].starts_with(literal),
            _ => true,
        };
        let shortest = if later.is_empty() { text.len() } else { 0 };
        for length in (shortest..=text.len()).filter(may_end_at) {
            self.steps_left = self.steps_left.checked_sub(1 + length / 256).ok_or(TooAmbiguous)?;
            let (piece, rest) = text.split_at(length);
            if role.accepts(piece) {
                let count = self.values.len();
                self.values.extend((!matches!(role, Role::Hole(_))).then_some(piece));
                self.read(later, rest)?;
                self.values.truncate(count);
            }
        }
        Ok(())
    }
}

impl Role {
    fn accepts(&self, text: &[u8]) -> bool {
        match self {
            Self::Text(literal) => literal == text,
            Self::Hole(regex) | Self::Value(regex) => regex.as_ref().is_none_or(|regex| regex.is_match(text)),
            Self::Spelled(_, case) => {
                str::from_utf8(text).is_ok_and(|text| case.is_none_or(|case| case.apply(text) == text))
            }
        }
    }
}

impl Case {
    pub const BOTH: [Self; 2] = [Self::Lower, Self::Upper];

    /// The case of all that the transforms give. A later one than `lower` or `upper` may add text in another.
    fn fixed_by(transforms: &[Transform]) -> Option<Self> {
        match transforms.iter().rfind(|transform| **transform != Transform::Trim)? {
            Transform::Lower => Some(Self::Lower),
            Transform::Upper => Some(Self::Upper),
            _ => None,
        }
    }

    fn apply(self, text: &str) -> String {
        if self == Self::Lower { text.to_lowercase() } else { text.to_uppercase() }
    }
}

/// Whether the collation can still compare the value after these transforms.
pub(super) fn keeps_letters(transforms: &[Transform]) -> bool {
    let keeps = |transform: &Transform| {
        matches!(transform, Transform::Lower | Transform::Upper | Transform::Trim | Transform::Default(_))
            || matches!(transform, Transform::Replace(replace) if replace.keeps_letters())
    };
    transforms.iter().all(keeps)
}

impl LazyRegex {
    fn new(source: &str) -> Self {
        Self(source.to_owned(), OnceCell::new())
    }

    /// An expression that is too large to compile matches nothing, as a sweep with it takes nothing.
    fn is_match(&self, text: &[u8]) -> bool {
        let compile =
            || RegexBuilder::new(&format!("(?s-u)^(?:{})$", self.0)).size_limit(64 << 20).build().ok();
        self.1.get_or_init(compile).as_ref().is_some_and(|regex| regex.is_match(text))
    }
}

impl<'a> GroupEntry<'a> {
    /// `None` unless a layout wrote these bytes.
    pub fn decode(entry: &'a [u8]) -> Option<Self> {
        let (layout, rest) = entry.split_first_chunk()?;
        let (rule, rest) = rest.split_first_chunk()?;
        let (target, values) = rest.split_first_chunk()?;
        let [rule, target] = [rule, target].map(|id| u32::from_le_bytes(*id) as usize);
        Some(Self { layout: u64::from_le_bytes(*layout), template: TemplateId { rule, target }, values })
    }

    pub fn values(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        Keys::split(self.values)
    }
}
