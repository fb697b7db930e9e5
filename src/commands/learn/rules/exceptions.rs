//! Chooses the entries of `except` that keep the daemon from keys that are no copies. It does no I/O.

use wildmatch::WildMatch;

use crate::commands::families::words::{looks_secret, not_a_cache, words};
use crate::commands::learn::infer::family::Family;
use crate::commands::learn::infer::verdict::NotCopy;
use crate::commands::learn::record::event::Entry;
use crate::rules::{Except, Rules};

/// The entries of `except` that have been chosen so far.
pub struct Exceptions<'a> {
    /// Each glob with its reason. Those of the starting config have none.
    globs: Vec<(String, Option<String>)>,
    /// The config's rules and the learned ones.
    rules: [&'a Rules; 2],
    /// The entries that are copies, or may be.
    copies: Vec<&'a Entry>,
}

impl<'a> Exceptions<'a> {
    pub fn new(written: &[String], rules: [&'a Rules; 2], copies: Vec<&'a Entry>) -> Self {
        Self { globs: written.iter().map(|glob| (glob.clone(), None)).collect(), rules, copies }
    }

    /// Without the new ones that others make needless.
    pub fn into_globs(self) -> Vec<(String, Option<String>)> {
        let is_covered = |glob: &str| {
            self.globs.iter().any(|(other, _)| other != glob && WildMatch::new(other).matches(glob))
        };
        self.globs.iter().filter(|(glob, reason)| reason.is_none() || !is_covered(glob)).cloned().collect()
    }

    pub fn all(&self) -> Except {
        Except::new(&Vec::from_iter(self.globs.iter().map(|(glob, _)| glob))).unwrap_or_default()
    }

    /// Returns false if no glob names the family's keys without naming copies too.
    pub fn add_family(&mut self, family: &Family, why: &NotCopy) -> bool {
        let (shape, known) = (family.shape().0, self.all());
        let general = match why {
            NotCopy::Bookkeeping(glob, _) => Some((*glob).to_owned()),
            // What follows such a word may be a user's name, or a piece of a token.
            _ => up_to_state_word(&shape, family),
        };
        family.entries.iter().all(|entry| known.matches(&entry.key))
            || general.into_iter().chain([shape]).any(|glob| self.add(&glob, &why.to_string()))
    }

    /// Returns false if the glob would keep some rule from its keys.
    pub fn add(&mut self, glob: &str, reason: &str) -> bool {
        let glob = without_secrets(glob);
        let is_safe = |except: Except| {
            self.rules.iter().all(|rules| rules.template_covered_by(&except).is_none())
                && !self.copies.iter().any(|entry| except.matches(&entry.key))
        };
        let is_added = glob.contains(char::is_alphabetic) && Except::new(&[&glob]).is_ok_and(is_safe);
        if is_added && self.globs.iter().all(|(known, _)| *known != glob) {
            self.globs.push((glob, Some(reason.to_owned())));
        }
        is_added
    }
}

/// Such as `app:session:*` for `app:session:bob:*`.
fn up_to_state_word(shape: &str, family: &Family) -> Option<String> {
    let own = family.words();
    let word = not_a_cache(&own, &[])?;
    let mut end = 0;
    let parts = shape.split_inclusive([':', '|', '/']).inspect(|part| end += part.len());
    parts.into_iter().find(|part| words(part).contains(word))?;
    (end < shape.len()).then(|| format!("{}*", &shape[..end]))
}

/// Cuts the glob off at the first part that looks like a token or an address, and merges its `*`s.
fn without_secrets(glob: &str) -> String {
    let mut text = String::new();
    for part in glob.split_inclusive([':', '|', '/']) {
        let is_secret = part
            .split(['_', '.', '*'])
            .any(|run| looks_secret(run) && run.contains(|c: char| c.is_ascii_digit() || c == '@'));
        text += if is_secret { "*" } else { part };
        if is_secret {
            break;
        }
    }
    let mut chars = Vec::from_iter(text.chars());
    chars.dedup_by(|a, b| *a == '*' && *b == '*');
    String::from_iter(chars)
}
