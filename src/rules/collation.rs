//! Which texts MySQL takes for equal, by the weights that the server gives each character.

use std::ops::Range;

/// The first plane of Unicode, which has all the letters that collations take for others.
const SLOTS: usize = 1 << 16;

/// A collation's weight for each character. Texts with the same weights are equal.
#[derive(Debug)]
pub struct Collation {
    /// For each character, where its weight is.
    spans: Vec<Range<u32>>,
    weights: Vec<u8>,
}

impl Default for Collation {
    fn default() -> Self {
        Self { spans: vec![0..0; SLOTS], weights: Vec::new() }
    }
}

impl Collation {
    /// Slots of no character, for the weights of two that lie one plane further on. Older collations take
    /// all characters beyond the first plane for equal.
    pub const SAMPLE_SLOTS: [usize; 2] = [0xD800, 0xD801];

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
}
