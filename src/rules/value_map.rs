//! The filter `map:1=true,0=false`.

use std::str::FromStr;

use super::filter_text::unescape;
use super::shape::Shape;

/// Gives a text for each of some values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ValueMap {
    /// Sorted, so that maps which differ only in their order are equal.
    entries: Vec<(String, String)>,
    /// The text of the entry `*`. Without one, other values stay as they are.
    other: Option<String>,
}

impl FromStr for ValueMap {
    type Err = String;

    fn from_str(argument: &str) -> Result<Self, String> {
        let mut written = Vec::new();
        for entry in argument.split(',') {
            let (value, text) = entry.split_once('=').ok_or(
                "each entry of `map` is a value, `=` and its text, as in `map:1=true,0=false`; \
                 for a comma within one, write `\\x2c`",
            )?;
            let (value, text) = (value.trim(), unescape(text.trim()));
            written.push(((value != "*").then(|| unescape(value)), text));
        }
        written.sort();
        if let Some([(value, _), _]) = written.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(format!("`map` has {:?} twice; remove one", value.as_deref().unwrap_or("*")));
        }
        let mut map = Self { entries: Vec::new(), other: None };
        for (value, text) in written {
            match value {
                Some(value) => map.entries.push((value, text)),
                None => map.other = Some(text),
            }
        }
        Ok(map)
    }
}

impl ValueMap {
    pub fn get<'a>(&'a self, value: &'a [u8]) -> &'a [u8] {
        let listed = self.entries.iter().find(|(listed, _)| listed.as_bytes() == value).map(|(_, text)| text);
        listed.or(self.other.as_ref()).map_or(value, String::as_bytes)
    }

    /// The values that have an entry of their own.
    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|(value, _)| value.as_str())
    }

    pub fn texts(&self) -> impl Iterator<Item = &String> {
        self.entries.iter().map(|(_, text)| text).chain(&self.other)
    }

    /// What the output can look like, given what the input can.
    pub fn shape(&self, input: Shape) -> Shape {
        let texts = Shape::one_of(self.texts());
        if self.other.is_some() { texts } else { input.or(&texts) }
    }
}
