//! Many keys in one allocation.

use super::CountedTemplate;

const LENGTH_BYTES: usize = size_of::<u32>();

/// A list of keys in one buffer, each prefixed with its length as a little-endian `u32`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Keys {
    bytes: Vec<u8>,
    count: usize,
    /// Keys before the first run count for no template.
    runs: Vec<Run>,
}

/// Consecutive keys whose deletes are counted for the same template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Run {
    first: u32,
    template: Option<CountedTemplate>,
}

impl Keys {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(&(key.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(key);
        self.count += 1;
    }

    /// Adds what `write` appends, if it returns true.
    #[inline(always)]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>) -> bool) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&[0; LENGTH_BYTES]);
        if write(&mut self.bytes) {
            let length = (self.bytes.len() - start - LENGTH_BYTES) as u32;
            self.bytes[start..][..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
            self.count += 1;
        } else {
            self.bytes.truncate(start);
        }
    }

    /// The keys that are added from now on count for this template.
    #[inline]
    pub fn count_for(&mut self, template: Option<CountedTemplate>) -> &mut Self {
        self.begin(Run { first: self.count as u32, template });
        self
    }

    #[inline]
    fn begin(&mut self, run: Run) {
        // A template may give row after row no key.
        self.runs.pop_if(|last| last.first == run.first);
        if self.runs.last().and_then(|last| last.template) != run.template {
            self.runs.push(run);
        }
    }

    pub fn forget_templates(&mut self) {
        self.runs = Vec::new();
    }

    /// Each key, with the template that it counts for.
    pub fn with_templates(&self) -> impl Iterator<Item = (Option<CountedTemplate>, &[u8])> {
        let (mut runs, mut template) = (&self.runs[..], None);
        self.iter().enumerate().map(move |(index, key)| {
            while let [run, later @ ..] = runs
                && run.first as usize <= index
            {
                (template, runs) = (run.template, later);
            }
            (template, key)
        })
    }

    /// Joins a key and its part, such as a hash and a field, into one entry.
    pub fn pair(key: &[u8], part: &[u8]) -> Vec<u8> {
        [&(key.len() as u32).to_le_bytes(), key, part].concat()
    }

    pub fn push_pair(&mut self, key: &[u8], part: &[u8]) {
        self.push(&Self::pair(key, part));
    }

    pub fn split_pair(entry: &[u8]) -> (&[u8], &[u8]) {
        Self::split(entry).next().map_or((entry, &[]), |key| (key, &entry[LENGTH_BYTES + key.len()..]))
    }

    /// The whole list as bytes, which [`Self::split`] takes apart.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
        std::iter::from_fn(move || {
            let (length, rest) = bytes.split_first_chunk()?;
            let (key, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            bytes = rest;
            Some(key)
        })
    }

    pub fn append(&mut self, other: &Self) {
        let start = self.count as u32;
        if other.runs.first().is_none_or(|run| run.first > 0) {
            self.count_for(None);
        }
        other.runs.iter().for_each(|run| self.begin(Run { first: start + run.first, ..*run }));
        self.bytes.extend_from_slice(&other.bytes);
        self.count += other.count;
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        Self::split(&self.bytes)
    }

    /// Compresses the keys. The templates that they count for are not kept.
    pub fn pack(&self) -> PackedKeys {
        let mut frame = zstd::bulk::compress(&self.bytes, 1).expect("compressing into memory cannot fail");
        frame.shrink_to_fit();
        PackedKeys(frame)
    }
}

impl<K: AsRef<[u8]>> FromIterator<K> for Keys {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        let mut all = Self::default();
        keys.into_iter().for_each(|key| all.push(key.as_ref()));
        all
    }
}

/// Keys as one zstd frame, for a long wait in memory or in Kafka.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PackedKeys(pub Vec<u8>);

impl PackedKeys {
    /// Keys that take more room than this are never packed, so a frame that claims to is damaged.
    pub const MAX_UNPACKED: usize = 512 << 10;

    /// `None` if the frame is not one that [`Keys::pack`] made.
    pub fn unpack(&self) -> Option<Keys> {
        let mut bytes = zstd::bulk::decompress(&self.0, Self::MAX_UNPACKED).ok()?;
        bytes.shrink_to_fit();
        let (count, size) = Keys::split(&bytes)
            .fold((0, 0), |(count, size), key| (count + 1, size + LENGTH_BYTES + key.len()));
        (size == bytes.len()).then_some(Keys { bytes, count, runs: Vec::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::change::TemplateId;

    fn template(rule: usize, target: usize) -> Option<CountedTemplate> {
        Some(TemplateId { rule, target }.into())
    }

    #[test]
    fn packed_keys_come_back_whole() {
        let keys: Keys = [&b""[..], b"a", &[0, 255, 10], &[7; 70_000]].into_iter().collect();
        assert_eq!(keys.pack().unpack(), Some(keys));
    }

    #[test]
    fn templates_that_give_no_keys_take_no_room() {
        let mut keys = Keys::default();
        (0..1000).for_each(|row| keys.count_for(template(0, row % 2)).push_with(|_| false));
        assert!(keys.is_empty() && keys.size() == 0 && keys.runs.len() == 1);
    }

    #[test]
    fn keys_keep_their_templates_when_lists_are_joined() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (mut joined, mut expected) = (Keys::default(), Vec::new());
            for _ in 0..rng.usize(..5) {
                let mut part = Keys::default();
                for _ in 0..rng.usize(..5) {
                    let counted = [None, template(0, 0), template(0, 1), template(7, 0)][rng.usize(..4)];
                    part.count_for(counted);
                    for _ in 0..rng.usize(..3) {
                        expected.push((counted, [rng.u8(..)]));
                        part.push(&expected.last().unwrap().1);
                    }
                }
                joined.append(&part);
            }
            let expected = Vec::from_iter(expected.iter().map(|(counted, key)| (*counted, &key[..])));
            assert_eq!(Vec::from_iter(joined.with_templates()), expected);
        }
    }

    #[test]
    fn a_frame_that_ends_inside_a_key_is_refused() {
        let frame = zstd::bulk::compress(&[9, 0, 0, 0, b'a'], 1).unwrap();
        assert_eq!(PackedKeys(frame).unpack(), None);
        assert_eq!(PackedKeys(b"junk".to_vec()).unpack(), None);
    }
}
