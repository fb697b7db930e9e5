//! Which texts MySQL takes for equal, by the weights that the server gives each character.

use std::cell::OnceCell;
use std::ops::Range;

/// The first plane of Unicode, which has all the letters that collations take for others.
const SLOTS: usize = 1 << 16;

/// A collation's weight for each character. Texts with the same weights are equal.
#[derive(Debug)]
pub struct Collation {
    pub(super) name: String,
    /// For each character, where its weight is.
    spans: Vec<Range<u32>>,
    weights: Vec<u8>,
    folding: OnceCell<Folding>,
}

/// The way back from weights to text.
#[derive(Debug)]
struct Folding {
    /// For each weight, the first character that has it and is not upper case. Sorted by weight.
    characters: Vec<char>,
    /// Whether every printable ASCII character folds to its lower case, as in most collations.
    lowers_ascii: bool,
}

impl Collation {
    /// Slots of no character, for the weights of two that lie one plane further on. Older collations take
    /// all characters beyond the first plane for equal.
    pub const SAMPLE_SLOTS: [usize; 2] = [0xD800, 0xD801];

    /// It has no weights until they are [set](Self::set).
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), spans: vec![0..0; SLOTS], weights: Vec::new(), folding: OnceCell::new() }
    }

    pub fn set(&mut self, slot: usize, weight: &[u8]) {
        if let Some(span) = self.spans.get_mut(slot) {
            *span = self.weights.len() as u32..(self.weights.len() + weight.len()) as u32;
            self.weights.extend_from_slice(weight);
        }
    }

    fn weight(&self, slot: usize) -> &[u8] {
        let span = &self.spans[slot];
        &self.weights[span.start as usize..span.end as usize]
    }

    pub(super) fn weigh(&self, text: &[u8]) -> Vec<u8> {
        let [sample, other_sample] = Self::SAMPLE_SLOTS.map(|slot| self.weight(slot));
        let mut weights = Vec::with_capacity(2 * text.len());
        for character in String::from_utf8_lossy(text).chars() {
            match character as usize {
                slot if slot < SLOTS => weights.extend_from_slice(self.weight(slot)),
                _ if sample == other_sample => weights.extend_from_slice(sample),
                _ => weights.extend(u32::from(character).to_be_bytes()),
            }
        }
        weights
    }

    /// Whether the collation of this name ignores spaces at the end of a text.
    pub(super) fn pads(name: &str) -> bool {
        !name.contains("_0900_") && !name.contains("_nopad_")
    }

    /// Drops the spaces at the end, of any width, if the collation ignores them.
    pub(super) fn without_padding<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        let is_padding = |c: char| {
            (c as usize) < SLOTS && [self.weight(' ' as usize), &[]].contains(&self.weight(c as usize))
        };
        if text.last().is_none_or(u8::is_ascii_graphic) || !Self::pads(&self.name) {
            return text;
        }
        str::from_utf8(text).map_or(text, |text| text.trim_end_matches(is_padding).as_bytes())
    }

    /// Whether printable ASCII folds to its lower case, as it does in most collations.
    pub(super) fn lowers_ascii(&self) -> bool {
        self.folding.get_or_init(|| self.folding()).lowers_ascii
    }

    /// The one spelling that stands for all texts equal to this one, such as `jose` for `José`. It depends
    /// only on the text's weights. `None` if no text of single characters has those.
    pub(super) fn fold(&self, text: &[u8]) -> Option<String> {
        let text = self.without_padding(text);
        let folding = self.folding.get_or_init(|| self.folding());
        if folding.lowers_ascii && text.iter().all(|byte| matches!(byte, b' '..=b'~')) {
            return String::from_utf8(text.to_ascii_lowercase()).ok();
        }
        self.text_of(&self.weigh(text), &folding.characters)
    }

    fn text_of(&self, mut weights: &[u8], characters: &[char]) -> Option<String> {
        /// No single character's weight that matters is longer.
        const MAX_WEIGHT: usize = 16;
        let mut text = String::new();
        while !weights.is_empty() {
            let find = |length| {
                let place =
                    characters.binary_search_by_key(&&weights[..length], |&c| self.weight(c as usize));
                Some((characters[place.ok()?], length))
            };
            let (character, length) = (1..=weights.len().min(MAX_WEIGHT)).find_map(find)?;
            text.push(character);
            weights = &weights[length..];
        }
        Some(text)
    }

    fn folding(&self) -> Folding {
        let weight = |c: &char| self.weight(*c as usize);
        let mut characters = Vec::from_iter(('\0'..='\u{ffff}').filter(|c| !weight(c).is_empty()));
        characters.sort_unstable_by_key(|c| (weight(c), c.is_uppercase(), *c));
        characters.dedup_by_key(|c| weight(c));
        let lowers = |c: char| self.text_of(weight(&c), &characters) == Some(c.to_ascii_lowercase().into());
        Folding { lowers_ascii: (' '..='~').all(lowers), characters }
    }
}

#[cfg(test)]
impl Collation {
    /// A model of `utf8mb4_unicode_ci`: it ignores case, padding and a few accents, and takes `ß` for `ss`.
    pub fn model() -> Self {
        let mut collation = Self::new("model_ci");
        for c in ' '..='\u{4ff}' {
            let plain = match c.to_lowercase().to_string().as_str() {
                "é" | "è" => "e".to_owned(),
                "ß" => "ss".to_owned(),
                lower => lower.to_owned(),
            };
            collation.set(c as usize, &Vec::from_iter(plain.encode_utf16().flat_map(u16::to_be_bytes)));
        }
        collation
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_texts_fold_to_one_spelling() {
        let collation = Collation::model();
        for (text, folded) in [("Bob  ", "bob"), ("JOSÉ", "jose"), ("Straße", "strasse"), ("Иван", "иван")]
        {
            assert_eq!(collation.fold(text.as_bytes()).as_deref(), Some(folded));
        }
    }
}
