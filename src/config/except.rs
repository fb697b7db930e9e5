//! `except`, at the top of the file.

use super::Problems;
use super::document::Section;
use crate::rules::{Except, Rules};

pub(super) const MISPLACED: &str = "`except` belongs at the top of the file, and here it is part of the \
     section above it; move the line above the first [section] and [[rule]]";

/// Returns the globs as they were written, and as one set.
pub(super) fn read(root: Section, rules: &Rules, problems: &mut Problems) -> (Vec<String>, Except) {
    let Some(node) = root.get("except") else { return Default::default() };
    let globs = node.values(problems, |glob| check(glob, rules).map(|()| glob.to_owned()));
    let except = problems.accept(&node.place, Except::new(&globs)).unwrap_or_default();
    (globs, except)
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
