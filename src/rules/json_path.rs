//! `json:$.sizes[0].sku`: one value out of a JSON document, as `->>` gives it.

use std::collections::HashMap;
use std::str::FromStr;

use serde_json::value::RawValue;

/// The argument of the `json` transform, such as `$.sizes[0].sku`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct JsonPath(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Step {
    Member(String),
    Element(usize),
}

/// What a JSON path finds in a document.
pub(super) enum Extracted {
    Text(String),
    JsonNull,
    Missing,
}

impl FromStr for JsonPath {
    type Err = String;

    fn from_str(path: &str) -> Result<Self, String> {
        let path = path.trim();
        let whole = path.strip_prefix('$').map_or_else(|| format!(".{path}"), str::to_owned);
        let (mut rest, mut steps) = (whole.as_str(), Vec::new());
        while !rest.is_empty() {
            let (step, after) = next_step(rest).ok_or_else(|| {
                format!("{path:?} is not a path to one value; write it like `json:$.sizes[0].sku`")
            })?;
            steps.push(step);
            rest = after;
        }
        Ok(Self(steps))
    }
}

fn next_step(path: &str) -> Option<(Step, &str)> {
    if let Some(rest) = path.strip_prefix('[') {
        let (index, rest) = rest.split_once(']')?;
        return Some((Step::Element(index.trim().parse().ok()?), rest));
    }
    let path = path.strip_prefix('.')?;
    let (name, rest) = match path.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => Some(path.split_at(path.find(['.', '[']).unwrap_or(path.len())))
            .filter(|(name, _)| !name.is_empty() && !name.contains('*'))?,
    };
    Some((Step::Member(name.to_owned()), rest))
}

impl JsonPath {
    /// `None` if the text is not JSON.
    pub fn extract(&self, document: &[u8]) -> Option<Extracted> {
        let mut value: &RawValue = serde_json::from_slice(document).ok()?;
        for step in &self.0 {
            let text = value.get();
            let inner = match step {
                Step::Member(name) if text.starts_with('{') => {
                    serde_json::from_str::<HashMap<String, &RawValue>>(text).ok()?.remove(name)
                }
                Step::Element(index) if text.starts_with('[') => {
                    serde_json::from_str::<Vec<&RawValue>>(text).ok()?.get(*index).copied()
                }
                // Anything is an array of itself.
                Step::Element(0) => Some(value),
                _ => None,
            };
            let Some(inner) = inner else { return Some(Extracted::Missing) };
            value = inner;
        }
        Some(match value.get() {
            "null" => Extracted::JsonNull,
            text if text.starts_with('"') => Extracted::Text(serde_json::from_str(text).ok()?),
            text => Extracted::Text(text.to_owned()),
        })
    }
}
