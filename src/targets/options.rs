//! A target's options, as handles carry them and as Kafka and the mark store them.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use url::form_urlencoded;

use crate::change::{Options, TargetKind};

/// Each distinct set of options is kept once and for good, so that handles can be copied freely.
static INTERNED: Mutex<BTreeSet<&'static Options>> = Mutex::new(BTreeSet::new());

/// The handle for a target of this kind with these options.
pub fn with_options(kind: TargetKind, options: Options) -> TargetKind {
    let mut interned = INTERNED.lock().unwrap_or_else(PoisonError::into_inner);
    let options = interned.get(&options).copied().unwrap_or_else(|| Box::leak(Box::new(options)));
    interned.insert(options);
    kind.with_options(options)
}

/// The options in the form of a URL's query, such as `codec=json&type=long`.
pub fn stored_options(kind: TargetKind) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(kind.given_options()).finish()
}

/// The kind's name, with a `?` and its options if it has any.
pub fn stored_name(kind: TargetKind) -> String {
    match stored_options(kind) {
        options if options.is_empty() => kind.name.to_owned(),
        options => format!("{}?{options}", kind.name),
    }
}

/// Reads [`stored_options`]. `None` unless this release would accept them in a config.
pub fn with_stored_options(kind: TargetKind, stored: &[u8]) -> Option<TargetKind> {
    let mut options = Options::new();
    for (setting, value) in form_urlencoded::parse(stored) {
        let option = kind.description().options.iter().find(|option| option.setting == setting)?;
        if !option.choices.is_empty() && !option.choices.contains(&&*value) {
            return None;
        }
        options.insert(option.setting, value.into_owned());
    }
    let mut required = kind.options.iter().filter(|option| option.required.is_some());
    required.all(|option| options.contains_key(option.setting)).then(|| with_options(kind, options))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::targets::named;

    #[test]
    fn options_come_back_as_they_were_stored() {
        let stored = "jetcache?channel=a%26b%3D%3F&name=caf%C3%A9%3A";
        let kind = named(stored).unwrap();
        assert_eq!(Vec::from_iter(kind.given_options()), [("channel", "a&b=?"), ("name", "café:")]);
        assert_eq!(stored_name(kind), stored);
        assert_ne!(Some(kind), named("jetcache?channel=other&name=caf%C3%A9%3A"));
    }

    #[test]
    fn options_of_a_later_release_are_not_guessed_at() {
        for stored in ["hash?type=long", "redisson_map?codec=later", "redisson_bloom"] {
            assert_eq!(named(stored), None, "{stored}");
        }
    }
}
