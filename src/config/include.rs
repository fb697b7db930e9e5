//! `include = ["rules.d/*.toml"]`: rules, filters and `except` entries from other files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use glob::{GlobError, Pattern};

use super::document::{self, Content, Node};
use super::{Problems, folder_of};

/// What an included file may have. Each is added to the config's own list of that name.
const LISTS: [&str; 3] = ["rule", "bloom", "except"];
const MAX_FILES: usize = 10_000;

/// The config at `path`, with all that its included files have.
pub(super) fn merge(mut root: Node, path: &Path) -> Result<Node, Problems> {
    let mut problems = Problems::default();
    let mut lists = LISTS.map(|name| root.get(name).map(Node::items).unwrap_or_default().to_vec());
    for file in files(root.get("include"), path, &mut problems) {
        let text = document::read(&file, "mend it, or narrow `include`").map_err(Problems::from);
        match text.and_then(|text| document::parse(&file.display().to_string(), &text)) {
            Ok(included) => add(&included, &mut lists, &mut problems),
            Err(more) => problems.0.extend(more.0),
        }
    }
    for (name, items) in LISTS.into_iter().zip(lists).filter(|(_, items)| !items.is_empty()) {
        let place = root.get(name).unwrap_or(&items[0]).place.clone();
        root.set(&[name], Node { place, content: Content::List(items) });
    }
    problems.into_result().map(|()| root)
}

fn add(included: &Node, lists: &mut [Vec<Node>], problems: &mut Problems) {
    for (name, node) in included.entries(problems) {
        match LISTS.iter().position(|list| list == name) {
            Some(list) => lists[list].extend_from_slice(node.items()),
            None => problems.add(
                &node.place,
                format!(
                    "an included file may have only [[rule]], [[bloom]] and `except`; \
                     mend `{}`, or move it to the main config",
                    name.escape_debug()
                ),
            ),
        }
    }
}

/// The files that the patterns match, each once, and without the config at `path` itself.
pub(super) fn files(patterns: Option<&Node>, path: &Path, problems: &mut Problems) -> Vec<PathBuf> {
    let Some(patterns) = patterns else { return Vec::new() };
    let mut files = patterns.values(problems, |pattern| matches(pattern, folder_of(path))).concat();
    let mut seen = HashSet::<_>::from_iter(path.canonicalize());
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    files
}

/// In the order of their names.
fn matches(pattern: &str, folder: &Path) -> Result<Vec<PathBuf>, String> {
    const EXAMPLE: &str = "write it like \"rules.d/*.toml\"";
    let whole = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(pattern);
    if whole.is_dir() || pattern.is_empty() {
        return Err(format!("{pattern:?} is a folder, and names no files; {EXAMPLE}"));
    }
    let found = glob::glob(&whole.to_string_lossy())
        .map_err(|error| format!("{pattern:?} is not a pattern: {}; {EXAMPLE}", error.msg))?;
    let files = found
        .filter(|found| !is_hidden(found.as_deref().unwrap_or_else(GlobError::path), &whole))
        .filter(|found| !found.as_ref().is_ok_and(|path| path.is_dir()))
        .take(MAX_FILES + 1);
    match files.collect::<Result<Vec<_>, _>>() {
        Ok(files) if files.len() > MAX_FILES => {
            Err(format!("{pattern:?} matches more than {MAX_FILES} files; narrow it"))
        }
        Ok(files) => Ok(files),
        Err(error) => Err(format!(
            "{} can't be listed: {}; check its permissions",
            error.path().display(),
            error.error()
        )),
    }
}

/// Whether a wildcard has matched the dot that hides a name. Editors keep their drafts under such names, and a
/// mounted ConfigMap a second copy of each file. The library's option for this panics on names that are not UTF-8.
fn is_hidden(path: &Path, pattern: &Path) -> bool {
    let dotted = |path: &Path| {
        Vec::from_iter(
            path.iter().map(|part| part.to_string_lossy().into_owned()).filter(|part| part.starts_with('.')),
        )
    };
    let named = Vec::from_iter(dotted(pattern).iter().filter_map(|part| Pattern::new(part).ok()));
    dotted(path).iter().any(|part| !named.iter().any(|named| named.matches(part)))
}
