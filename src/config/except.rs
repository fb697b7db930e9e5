//! `except`, at the top of the file.

use super::Problems;
use super::document::{Node, Section};
use crate::rules::{Except, Rules};
use crate::targets::{self, Need};

pub(super) const MISPLACED: &str = "`except` belongs at the top of the file, and here it is part of the \
     section above it; move the line above the first [section] and [[rule]]";

/// Returns the globs as they were written, and the set of them with the keys that targets fill.
pub(super) fn read(root: Section, rules: &Rules, problems: &mut Problems) -> (Vec<String>, Except) {
    let node = root.get("except");
    let read_globs = |node: &Node| node.values(problems, |glob| check(glob, rules).map(|()| glob.to_owned()));
    let globs = node.map(read_globs).unwrap_or_default();
    let all = Vec::from_iter(globs.iter().cloned().chain(filled_keys(rules)));
    let except = problems.accept(node.map_or(root.place, |node| &node.place), Except::new(&all));
    (globs, except.unwrap_or_default())
}

/// An application's Bloom filter that a sweep of another template had deleted would deny rows that exist.
fn filled_keys(rules: &Rules) -> impl Iterator<Item = String> {
    let filled =
        rules.rules.iter().flat_map(|rule| &rule.targets).filter(|target| target.kind.sweeps_by_reading_rows);
    filled.flat_map(|target| {
        let companions = targets::needs(target).into_iter().filter_map(|need| match need {
            Need::Key(key) => String::from_utf8(key).ok(),
            _ => None,
        });
        companions.chain(target.key.fixed_text().map(str::to_owned))
    })
}

fn check(glob: &str, rules: &Rules) -> Result<(), String> {
    if glob.trim().is_empty() {
        return Err("an entry of `except` is empty; write one like \"user:session:*\", or remove it".into());
    }
    match rules.template_covered_by(&Except::new(&[glob])?) {
        Some(template) => Err(format!(
            "{glob:?} in `except` names every key of the template {template}, which would then stay \
             stale; narrow it, or remove the template"
        )),
        None => Ok(()),
    }
}
