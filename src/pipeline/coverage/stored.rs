//! The mark's fields `rules` and `adopted`. A stored format.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Adoption, Coverage, RecordedRule, RemovedRules, TemplateState};
use crate::change::{Outline, Pattern, Position, Removal, TargetKind, TextHoles};
use crate::config::read_written_rule;
use crate::pipeline::packed::{pack, unpack};
use crate::targets;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct StoredCoverage {
    version: u32,
    rules: Vec<StoredRule>,
    removed: Vec<StoredRemoval>,
    #[serde(default)]
    except: Vec<String>,
    /// Only in `adopted`.
    position: Option<Position>,
    /// Only in `adopted`: those at `position`, as the field `definitions` would have them.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    definitions: String,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reads: Option<u32>,
    shapes: Vec<StoredShape>,
}

/// Written as `{"key": OUTLINE}` or `{"hash": [OUTLINE, OUTLINE]}`, under the name of the kind.
struct StoredShape {
    kind: TargetKind,
    outlines: StoredOutlines,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredOutlines {
    KeyAndPart(StoredOutline, StoredOutline),
    Key(StoredOutline),
}

impl Serialize for StoredShape {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([(targets::stored_name(self.kind), &self.outlines)])
    }
}

impl<'de> Deserialize<'de> for StoredShape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut by_name = BTreeMap::<String, StoredOutlines>::deserialize(deserializer)?;
        let shape = by_name
            .pop_first()
            .and_then(|(name, outlines)| Some(Self { kind: targets::named(&name)?, outlines }));
        shape.ok_or_else(|| serde::de::Error::custom("unknown kind of target"))
    }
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
        pack(&self.store())
    }

    /// What this release can't read covers nothing.
    pub(super) fn decode(text: &str) -> Self {
        unpack(text).and_then(Self::load).unwrap_or_default()
    }

    fn store(&self) -> StoredCoverage {
        let removal = |removed: &RemovedRules| StoredRemoval {
            rules: store_rules(&removed.rules),
            from: removed.from.clone(),
            until: removed.until.clone(),
        };
        StoredCoverage {
            version: VERSION,
            rules: store_rules(&self.rules),
            removed: self.removed.iter().map(removal).collect(),
            except: self.except.clone(),
            position: None,
            definitions: String::new(),
        }
    }

    fn load(stored: StoredCoverage) -> Option<Self> {
        let removed = stored.removed.into_iter().map(|StoredRemoval { rules, from, until }| RemovedRules {
            rules: load_rules(rules),
            from,
            until,
        });
        (stored.version == VERSION).then(|| Self {
            rules: load_rules(stored.rules),
            removed: removed.collect(),
            except: stored.except,
        })
    }
}

impl Adoption {
    pub fn encode(&self) -> String {
        let (position, definitions) = (Some(self.position.clone()), self.definitions.clone());
        pack(&StoredCoverage { position, definitions, ..self.coverage.store() })
    }

    pub fn decode(text: &str) -> Option<Self> {
        let mut stored: StoredCoverage = unpack(text)?;
        let (position, definitions) = (stored.position.take()?, std::mem::take(&mut stored.definitions));
        Some(Self { coverage: Coverage::load(stored)?, position, definitions })
    }
}

fn store_rules(rules: &[RecordedRule]) -> Vec<StoredRule> {
    let template = |(&target, state): (&usize, &TemplateState)| {
        let shapes = state.shapes.iter().map(|shape| store_shape(shape)).collect();
        (
            target,
            StoredTemplate {
                needs_sweep: state.needs_sweep,
                unlogged: state.is_unlogged,
                reads: state.reads,
                shapes,
            },
        )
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
        let shapes = stored.shapes.into_iter().map(load_shape).map(Arc::new).collect();
        (
            target,
            TemplateState {
                shapes,
                needs_sweep: stored.needs_sweep,
                is_unlogged: stored.unlogged,
                reads: stored.reads,
            },
        )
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
    let outlines = match &pattern.removal.part {
        Some(part) => StoredOutlines::KeyAndPart(key, store(part)),
        None => StoredOutlines::Key(key),
    };
    StoredShape { kind: pattern.removal.kind, outlines }
}

fn load_shape(shape: StoredShape) -> Pattern {
    let load = |StoredOutline { prefix, rest, text_holes }| {
        let text_holes =
            text_holes.map(|StoredTextHoles { lengths, template }| Arc::new(TextHoles { lengths, template }));
        Outline { prefix, rest, text_holes }
    };
    let (key, part) = match shape.outlines {
        StoredOutlines::KeyAndPart(key, part) => (key, Some(load(part))),
        StoredOutlines::Key(key) => (key, None),
    };
    Pattern { key: load(key), removal: Removal::new(shape.kind, part), wider: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_keep_their_json() {
        let outline = r#"{"prefix":"613a","rest":".*","text_holes":null}"#;
        let pair = format!("[{outline},{outline}]");
        for (name, outlines) in [("key", outline), ("hash", &pair), ("tag", outline), ("stream", outline)] {
            let json = format!(r#"{{"{name}":{outlines}}}"#);
            let pattern = load_shape(serde_json::from_str(&json).unwrap());
            assert_eq!((pattern.removal.kind.name, &pattern.key.prefix[..]), (name, &b"a:"[..]));
            assert_eq!(serde_json::to_string(&store_shape(&pattern)).unwrap(), json);
        }
        assert!(serde_json::from_str::<StoredShape>(&format!(r#"{{"later":{outline}}}"#)).is_err());
    }
}
