//! Sorts the recorded entries into families, and splits each name into fixed text and values. It does no I/O.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use super::cell_masks;
use super::masks::Masks;
use super::name::{DIGEST, Encoding, LITERAL, Masked, Name, OPAQUE, TOKEN};
use super::reruns::Reruns;
use crate::commands::families::words::words;
use crate::commands::families::{self, FIELD_SEPARATOR, Granularity, KeyPart, TokenKind};
use crate::commands::learn::record::Recording;
use crate::commands::learn::record::event::{Action, Entry, Event, Write};
use crate::mysql::Error;
use crate::rules::readable;
use crate::sql::Literal;

/// Up to this many entries that differ in one word are each a kind of their own, such as `home:latest`.
const FEW_SINGLE_KEYS: usize = 12;
/// The same for words that several keys share.
const FEW_PREFIXES: usize = 64;
const MAX_SPLITS: usize = 4;

/// A place in [`Families::all`].
pub type FamilyId = usize;
/// The values of an entry's name. The slot of each is the number of its variable.
pub type Values = Rc<[Literal]>;

/// What the values of a variable look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    Number,
    Digest,
    /// A UUID, a random token or an address.
    Token,
    /// Text that some query has too.
    Literal,
    Text,
    Opaque,
}

/// A part of a family's names that may differ from entry to entry.
#[derive(Clone, Debug)]
pub struct Variable {
    pub look: Look,
    pub is_in_field: bool,
    /// Its value, if all recorded entries have the same.
    pub only_value: Option<Box<[u8]>>,
}

/// An event, with the values of its entry's name.
pub struct Member<'a> {
    pub event: &'a Event,
    pub values: Values,
}

/// Entries whose names one template could have made, and what was done to them.
pub struct Family<'a> {
    pub encoding: Encoding,
    /// The text around the variables: one piece more than there are variables.
    pub texts: Vec<String>,
    pub variables: Vec<Variable>,
    pub entries: Vec<&'a Entry>,
    /// In the order of their times.
    pub members: Vec<Member<'a>>,
}

impl<'a> Family<'a> {
    pub fn writes(&self) -> impl Iterator<Item = (&Member<'a>, &'a Write)> + Clone {
        self.members.iter().filter_map(|member| Some((member, member.event.write()?)))
    }

    /// The words of its fixed text.
    pub fn words(&self) -> Vec<String> {
        words(&self.texts.join(" "))
    }

    /// Its key and its field, with the text that `variable` gives for each variable's number.
    pub fn spell(
        &self,
        text: impl Fn(&str) -> String,
        variable: impl Fn(usize) -> String,
    ) -> (String, Option<String>) {
        let mut name = text(&self.texts[0]);
        for (number, after) in self.texts[1..].iter().enumerate() {
            name += &variable(number);
            name += &text(after);
        }
        match name.split_once(FIELD_SEPARATOR) {
            Some((key, field)) => (key.to_owned(), Some(field.to_owned())),
            None => (name, None),
        }
    }

    /// A number that is part of the fixed text, as in `v2` or `app:1:user:7`, rather than a value that did not vary.
    pub fn fixed_number(&self, number: usize) -> Option<&str> {
        const MAX_DIGITS: usize = 4;
        let variable = &self.variables[number];
        let value = variable
            .only_value
            .as_ref()
            .filter(|value| variable.look == Look::Number && value.len() <= MAX_DIGITS)?;
        let is_in_word = self.texts[number].ends_with(char::is_alphabetic)
            || self.texts[number + 1].starts_with(char::is_alphabetic);
        let is_in_prefix = (0..number).all(|earlier| self.fixed_number(earlier).is_some())
            && self.texts[number + 1..].iter().any(|text| text.contains(char::is_alphabetic));
        let is_page =
            words(&self.texts[number]).last().is_some_and(|word| ["p", "page"].contains(&word.as_str()));
        str::from_utf8(value).ok().filter(|_| (is_in_word || is_in_prefix) && !is_page)
    }

    /// The numbers of the variables that are no fixed number.
    pub fn free_variables(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.variables.len()).filter(|&number| self.fixed_number(number).is_none())
    }

    /// Its key and its field as users see them, such as `product:*`.
    pub fn shape(&self) -> (String, Option<String>) {
        self.spell(str::to_owned, |number| self.fixed_number(number).unwrap_or("*").to_owned())
    }

    /// What messages call it. It is safe for a terminal.
    pub fn title(&self, home_db: u32) -> String {
        let (key, field) = self.shape();
        let field = field.map(|field| format!(" field {field}")).unwrap_or_default();
        let db =
            if self.encoding.db == home_db { String::new() } else { format!(" (db {})", self.encoding.db) };
        readable(format!("{key}{field}{db}").as_bytes())
    }
}

/// The families of all entries in a recording.
#[derive(Default)]
pub struct Families<'a> {
    pub all: Vec<Family<'a>>,
    places: HashMap<&'a Entry, (FamilyId, Values)>,
}

/// An entry on its way into a family.
struct Sorted<'a> {
    entry: &'a Entry,
    masked: Masked,
    /// Whether it was written, changed or deleted.
    stands_out: bool,
}

impl<'a> Families<'a> {
    pub async fn of(recording: &'a Recording, reruns: &mut Reruns<'_>) -> Result<Self, Error> {
        let masks = Masks::find(recording, cell_masks::prefixes(recording, reruns).await?);
        let stands_out = |event: &&Event| !matches!(event.action, Action::Read);
        let standing_out = HashSet::<&Entry>::from_iter(
            recording.events.iter().filter(stands_out).map(|event| &*event.entry),
        );
        let reads = recording.events.iter().filter_map(Event::write).flat_map(|write| &write.reads);
        let entries =
            recording.events.iter().map(|event| &*event.entry).chain(reads.map(|read| &*read.entry));
        let (mut seen, mut by_encoding) = (HashSet::new(), BTreeMap::<_, Vec<_>>::new());
        for entry in entries.filter(|&entry| seen.insert(entry)) {
            let name = Name::of(entry);
            let masked = name.mask(&masks.spans(entry, &name));
            by_encoding.entry(name.encoding).or_default().push(Sorted {
                entry,
                masked,
                stands_out: standing_out.contains(entry),
            });
        }

        let mut families = Self::default();
        for (encoding, entries) in &by_encoding {
            families.add(*encoding, Vec::from_iter(entries), &HashSet::new(), 0);
        }
        for event in &recording.events {
            if let Some((id, values)) = families.places.get(&*event.entry) {
                families.all[*id].members.push(Member { event, values: values.clone() });
            }
        }
        Ok(families)
    }

    pub fn place_of(&self, entry: &Entry) -> Option<&(FamilyId, Values)> {
        self.places.get(entry)
    }

    /// `known_words` are no values, wherever they stand.
    fn add(
        &mut self,
        encoding: Encoding,
        entries: Vec<&Sorted<'a>>,
        known_words: &HashSet<&str>,
        splits: usize,
    ) {
        let texts = Vec::from_iter(entries.iter().map(|entry| entry.masked.text.as_str()));
        let by_address =
            HashMap::<_, _>::from_iter(entries.iter().map(|&entry| (entry.masked.text.as_ptr(), entry)));
        for family in families::sort(&texts, Granularity::Fine, &|word| known_words.contains(word)) {
            let own = Vec::from_iter(family.members.iter().map(|member| by_address[&member.key.as_ptr()]));
            let more_words = words_in_holes(&family, &own);
            if splits < MAX_SPLITS && !more_words.is_subset(known_words) {
                self.add(encoding, own, &(known_words | &more_words), splits + 1);
            } else {
                self.add_family(encoding, &family, &own);
            }
        }
    }

    fn add_family(&mut self, encoding: Encoding, sorted: &families::Family, entries: &[&Sorted<'a>]) {
        let looks = Vec::from_iter(sorted.parts.iter().map(look_of));
        let (mut texts, mut variables, mut is_in_field) = (vec![String::new()], Vec::new(), false);
        for (text, look) in sorted.members[0].texts.iter().zip(&looks) {
            is_in_field |= text.starts_with(FIELD_SEPARATOR);
            match (look, texts.last_mut()) {
                (None, Some(last)) => *last += text,
                _ => texts.push(String::new()),
            }
            variables.extend(look.map(|look| Variable { look, is_in_field, only_value: None }));
        }
        let values = Vec::from_iter(sorted.members.iter().zip(entries).map(|(member, entry)| {
            let mut masked_values = entry.masked.values.iter();
            let unmasked = member.texts.iter().map(|text| unmask(text, &mut masked_values));
            let variable = unmasked.zip(&looks).filter(|(_, look)| look.is_some()).enumerate();
            Values::from_iter(variable.map(|(slot, (bytes, look))| Literal {
                slot,
                bytes,
                is_number: *look == Some(Look::Number),
            }))
        }));
        for (number, variable) in variables.iter_mut().enumerate() {
            let first = &values[0][number].bytes;
            variable.only_value = values.iter().all(|own| own[number].bytes == *first).then(|| first.clone());
        }
        let (id, entries) = (self.all.len(), Vec::from_iter(entries.iter().map(|sorted| sorted.entry)));
        self.places.extend(entries.iter().zip(values).map(|(&entry, values)| (entry, (id, values))));
        self.all.push(Family { encoding, texts, variables, entries, members: Vec::new() });
    }
}

/// `None` for fixed text.
fn look_of(part: &KeyPart) -> Option<Look> {
    match part {
        KeyPart::Separator(text) => match text.chars().next()? {
            LITERAL => Some(Look::Literal),
            DIGEST => Some(Look::Digest),
            TOKEN => Some(Look::Token),
            OPAQUE => Some(Look::Opaque),
            _ => None,
        },
        KeyPart::Word(text) if text.contains([LITERAL, DIGEST, TOKEN, OPAQUE]) => Some(Look::Text),
        KeyPart::Word(text) => (TokenKind::of(text) == TokenKind::Number).then_some(Look::Number),
        KeyPart::Hole(TokenKind::Number) => Some(Look::Number),
        KeyPart::Hole(TokenKind::Hex(_)) => Some(Look::Digest),
        KeyPart::Hole(TokenKind::Uuid) => Some(Look::Token),
        KeyPart::Hole(TokenKind::Text) => Some(Look::Text),
    }
}

fn unmask<'v>(text: &str, values: &mut impl Iterator<Item = &'v Box<[u8]>>) -> Box<[u8]> {
    let mut bytes = Vec::new();
    for byte in text.bytes() {
        match char::from(byte) {
            LITERAL | DIGEST | TOKEN | OPAQUE => bytes.extend(values.next().into_iter().flatten()),
            _ => bytes.push(byte),
        }
    }
    bytes.into()
}

/// Text that the grouping took for a value, though no query has it and there is too little of it.
fn words_in_holes<'t>(family: &families::Family<'t>, entries: &[&Sorted]) -> HashSet<&'t str> {
    let mut found = HashSet::new();
    for at in family.holes().filter(|&at| family.parts[at] == KeyPart::Hole(TokenKind::Text)) {
        let mut by_stem = HashMap::<Vec<&str>, (usize, bool)>::new();
        for (member, entry) in family.members.iter().zip(entries) {
            let stem = member.texts[at].split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
            let (count, stands_out) = by_stem.entry(stem.collect()).or_default();
            (*count, *stands_out) = (*count + 1, *stands_out || entry.stands_out);
        }
        let shared = Vec::from_iter(by_stem.iter().filter(|(_, (count, _))| *count > 1));
        let single =
            Vec::from_iter(by_stem.iter().filter(|(_, (count, stands_out))| *count == 1 && *stands_out));
        // Before a separator and more, a word without digits is most likely the name of a group of keys.
        let is_name = |member: &families::Member| !member.texts[at].contains(|c: char| c.is_ascii_digit());
        let is_inner_name = at + 1 < family.parts.len() && family.members.iter().all(is_name);
        let few =
            [(shared, FEW_PREFIXES), (single, if is_inner_name { FEW_PREFIXES } else { FEW_SINGLE_KEYS })];
        let stems = few.into_iter().filter(|(stems, most)| stems.len() <= *most).flat_map(|(stems, _)| stems);
        found.extend(stems.flat_map(|(stem, _)| stem.iter().copied()));
    }
    found
}
