//! The mark's fields `rules` and `adopted`: JSON, compressed with zstd, in Base64. A stored format.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Adoption, Coverage, RecordedRule, RemovedRules, TemplateState};
use crate::change::{Outline, Pattern, Position, Removal, TextHoles};
use crate::config::read_written_rule;

const VERSION: u32 = 1;
/// Far above what the largest config gives.
const MAX_JSON_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
struct StoredCoverage {
    version: u32,
    rules: Vec<StoredRule>,
    removed: Vec<StoredRemoval>,
    /// Only in `adopted`.
    position: Option<Position>,
}

#[derive(Serialize, Deserialize)]
struct StoredRemoval {
    rules: Vec<StoredRule>,
    from: Option<Position>,
    until: Option<Position>,
}

#[derive(Serialize, Deserialize)]
struct StoredRule {
    rule: Box<RawValue>,
    templates: BTreeMap<usize, StoredTemplate>,
}

#[derive(Serialize, Deserialize)]
struct StoredTemplate {
    needs_sweep: bool,
    unlogged: bool,
    shapes: Vec<StoredShape>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredShape {
    Key(StoredOutline),
    Hash(StoredOutline, StoredOutline),
    Tag(StoredOutline),
    Stream(StoredOutline),
}

#[derive(Serialize, Deserialize)]
struct StoredOutline {
    #[serde(with = "hex")]
    prefix: Vec<u8>,
    rest: String,
    text_holes: Option<StoredTextHoles>,
}

#[derive(Serialize, Deserialize)]
struct StoredTextHoles {
    lengths: Option<String>,
    template: Option<String>,
}

impl Coverage {
    pub fn encode(&self) -> String {
        self.encode_with(None)
    }

    fn encode_with(&self, position: Option<Position>) -> String {
        let removal = |removed: &RemovedRules| StoredRemoval {
            rules: store_rules(&removed.rules),
            from: removed.from.clone(),
            until: removed.until.clone(),
        };
        let stored = StoredCoverage {
            version: VERSION,
            rules: store_rules(&self.rules),
            removed: self.removed.iter().map(removal).collect(),
            position,
        };
        let json = serde_json::to_vec(&stored).expect("it holds only text and numbers");
        BASE64_STANDARD.encode(zstd::bulk::compress(&json, 1).expect("compressing into memory cannot fail"))
    }

    /// What this release can't read covers nothing.
    pub(super) fn decode(text: &str) -> Self {
        Self::decode_with_position(text).unwrap_or_default().0
    }

    fn decode_with_position(text: &str) -> Option<(Self, Option<Position>)> {
        let (frame, mut json) = (BASE64_STANDARD.decode(text).ok()?, Vec::new());
        zstd::Decoder::new(&frame[..]).ok()?.take(MAX_JSON_BYTES).read_to_end(&mut json).ok()?;
        let stored: StoredCoverage = serde_json::from_slice(&json).ok()?;
        let removed = stored.removed.into_iter().map(|StoredRemoval { rules, from, until }| RemovedRules {
            rules: load_rules(rules),
            from,
            until,
        });
        let coverage = Self { rules: load_rules(stored.rules), removed: removed.collect() };
        (stored.version == VERSION).then_some((coverage, stored.position))
    }
}

impl Adoption {
    pub fn encode(&self) -> String {
        self.coverage.encode_with(Some(self.position.clone()))
    }

    pub fn decode(text: &str) -> Option<Self> {
        let (coverage, position) = Coverage::decode_with_position(text)?;
        Some(Self { coverage, position: position? })
    }
}

fn store_rules(rules: &[RecordedRule]) -> Vec<StoredRule> {
    let template = |(&target, state): (&usize, &TemplateState)| {
        let shapes = state.shapes.iter().map(store_shape).collect();
        (target, StoredTemplate { needs_sweep: state.needs_sweep, unlogged: state.is_unlogged, shapes })
    };
    let rule = |recorded: &RecordedRule| StoredRule {
        rule: RawValue::from_string(recorded.written.to_string()).expect("it was written as JSON"),
        templates: recorded.templates.iter().map(template).collect(),
    };
    rules.iter().map(rule).collect()
}

/// A rule with a setting that this release does not know is left out.
fn load_rules(rules: Vec<StoredRule>) -> Vec<RecordedRule> {
    let template = |(target, stored): (usize, StoredTemplate)| {
        let shapes = stored.shapes.into_iter().map(load_shape).collect();
        (target, TemplateState { shapes, needs_sweep: stored.needs_sweep, is_unlogged: stored.unlogged })
    };
    let rule = |stored: StoredRule| {
        let rule = read_written_rule(stored.rule.get())?;
        let templates = stored.templates.into_iter().filter(|(target, _)| *target < rule.targets.len());
        let templates = templates.map(template).collect();
        Some(RecordedRule { written: stored.rule.get().into(), rule, templates })
    };
    rules.into_iter().filter_map(rule).collect()
}

fn store_shape(pattern: &Pattern) -> StoredShape {
    let store = |outline: &Outline| {
        let Outline { prefix, rest, text_holes } = outline.clone();
        let text_holes = text_holes
            .map(Arc::unwrap_or_clone)
            .map(|TextHoles { lengths, template }| StoredTextHoles { lengths, template });
        StoredOutline { prefix, rest, text_holes }
    };
    let key = store(&pattern.key);
    match &pattern.removal {
        Removal::Key | Removal::KeyIfRowChanged(_) => StoredShape::Key(key),
        Removal::Fields(field) => StoredShape::Hash(key, store(field)),
        Removal::Tag => StoredShape::Tag(key),
        Removal::Stream => StoredShape::Stream(key),
    }
}

fn load_shape(shape: StoredShape) -> Pattern {
    let load = |StoredOutline { prefix, rest, text_holes }| {
        let text_holes =
            text_holes.map(|StoredTextHoles { lengths, template }| Arc::new(TextHoles { lengths, template }));
        Outline { prefix, rest, text_holes }
    };
    let (key, removal) = match shape {
        StoredShape::Key(key) => (key, Removal::Key),
        StoredShape::Hash(key, field) => (key, Removal::Fields(load(field))),
        StoredShape::Tag(key) => (key, Removal::Tag),
        StoredShape::Stream(key) => (key, Removal::Stream),
    };
    Pattern { key: load(key), removal, wider: None }
}
