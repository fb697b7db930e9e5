//! Writes the entries of `keys` for a family. It does no I/O.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use crate::commands::families::words::words;
use crate::commands::learn::infer::family::{Family, Look};
use crate::commands::learn::infer::name::FieldEncoding;
use crate::commands::learn::infer::parameters::Parameters;
use crate::commands::learn::libraries::Broadcasts;
use crate::config::quoted;

/// Stands for a `*` that matches any text, since a key may have a literal one.
const ANY: char = '\u{1}';

/// An entry of a rule's `keys`, as its settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DraftTarget(pub Vec<(&'static str, String)>);

impl DraftTarget {
    pub fn to_json(&self) -> Value {
        self.0.iter().map(|(setting, text)| (setting.to_string(), Value::from(text.as_str()))).collect()
    }

    /// Whether some template of it has this parameter.
    pub fn uses(&self, parameter: &str) -> bool {
        self.0
            .iter()
            .any(|(_, text)| ['}', '|'].iter().any(|end| text.contains(&format!("{{{parameter}{end}"))))
    }
}

/// As TOML.
impl fmt::Display for DraftTarget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0[..] {
            [("key", key)] => f.write_str(&quoted(key)),
            all => {
                let settings =
                    Vec::from_iter(all.iter().map(|(setting, text)| format!("{setting} = {}", quoted(text))));
                write!(f, "{{ {} }}", settings.join(", "))
            }
        }
    }
}

/// What decides the kind of a family's target, beside its names.
pub struct Surroundings<'a> {
    pub broadcasts: &'a Broadcasts,
    /// The hashes that Redisson keeps records of beside them.
    pub redisson_maps: BTreeSet<String>,
    /// Whether the application keeps versions in Redis, so that a `v2` in a key may change.
    pub has_version_keys: bool,
}

/// The targets that delete the family's entries. `in_use` says which parameters its queries have. The error is
/// why no safe target can be written.
pub fn targets(
    family: &Family,
    parameters: &Parameters,
    in_use: impl Fn(&str) -> bool,
    around: &Surroundings,
) -> Result<Vec<DraftTarget>, &'static str> {
    let parameter = |number: usize| parameters.by_variable.get(&number).filter(|own| in_use(&own.name));
    let is_version = |number: usize| {
        around.has_version_keys && words(&family.texts[number]).last().is_some_and(|word| word == "v")
    };
    let template = |variant: usize| {
        family.spell(
            |text| text.replace('{', "{{").replace('}', "}}"),
            |number| match (parameter(number), family.fixed_number(number), family.variables[number].look) {
                (Some(own), ..) => {
                    let filters = own.spellings.filters(family.encoding.field.is_none());
                    format!("{{{}{}}}", own.name, filters[variant.min(filters.len() - 1)])
                }
                (None, Some(digits), _) if !is_version(number) => digits.to_owned(),
                (None, _, Look::Number) => "{@number}".into(),
                (None, _, Look::Digest) => "{@digest}".into(),
                (None, ..) => ANY.into(),
            },
        )
    };
    let is_field_named = family
        .free_variables()
        .all(|number| !family.variables[number].is_in_field || parameter(number).is_some());
    let key_text = family.shape().0;
    let has_word = key_text.contains(char::is_alphabetic);
    if !has_word
        && family
            .free_variables()
            .any(|number| parameter(number).is_none() && family.variables[number].look != Look::Digest)
    {
        return Err("the keys have no word that tells them from others");
    }

    let target = |(key, field): (String, Option<String>)| {
        let is_pattern = key.contains(ANY);
        let key = with_stars(&key);
        let is_redisson = family.encoding.field == Some(FieldEncoding::Redisson)
            || around.redisson_maps.contains(&key_text)
            || around.broadcasts.has_local_cache(&key_text);
        let is_plain_hash = family.encoding.field
            == Some(if family.encoding.is_key_java { FieldEncoding::Java } else { FieldEncoding::Plain });
        let jetcache = around
            .broadcasts
            .jetcache_for(key_text.split('*').next().unwrap_or_default())
            .filter(|_| field.is_none());
        let field = field.filter(|_| !is_pattern).map(|field| Some(field).filter(|_| is_field_named));
        DraftTarget(match (field, jetcache) {
            (Some(Some(field)), _) if is_plain_hash && !is_redisson => vec![("hash", key), ("field", field)],
            (Some(field), _) if !family.encoding.is_key_java && (is_redisson || field.is_some()) => {
                vec![("redisson_map", key), ("field", field.unwrap_or("*".into()))]
            }
            (_, Some(cache)) => {
                let mut settings = vec![
                    (if is_pattern { "jetcache_pattern" } else { "jetcache" }, key),
                    ("name", cache.name.clone()),
                    ("channel", cache.channel.clone()),
                ];
                settings.extend((cache.area != "default").then(|| ("area", cache.area.clone())));
                settings.extend(cache.is_over_redisson.then(|| ("client", "redisson".into())));
                settings
            }
            _ => vec![(if is_pattern { "pattern" } else { "key" }, key)],
        })
    };
    let mut all = vec![target(template(0)), target(template(1))];
    all.dedup();
    Ok(all)
}

/// Writes each [`ANY`] as a `*`, which takes in the holes and the punctuation right after it.
fn with_stars(template: &str) -> String {
    let mut pieces = template.split(ANY);
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.replace("{@number}", "").replace("{@digest}", "");
        text.extend((!text.ends_with('*')).then_some('*'));
        text += if rest.contains(char::is_alphanumeric) { piece } else { "" };
    }
    text
}
