//! `sources` and `caches` on a rule or a Bloom filter: the pairs that it applies to.

use wildmatch::WildMatch;

use super::Problems;
use super::document::{Node, Section};
use super::server_list::Server;
use crate::rules::suggest;

/// A `[[rule]]` or a `[[bloom]]` as it was written, with the positions of its sources and caches.
pub(super) struct Scoped {
    pub node: Node,
    pub sources: Vec<usize>,
    pub caches: Vec<usize>,
}

/// All the sections of this name.
pub(super) fn read_all<S, C>(
    root: Section,
    name: &str,
    (sources, caches): (&[Server<S>], &[Server<C>]),
    problems: &mut Problems,
) -> Vec<Scoped> {
    let read = |node: &Node| Scoped {
        sources: choose(node.get("sources"), sources, "mysql", problems),
        caches: choose(node.get("caches"), caches, "redis", problems),
        node: node.clone(),
    };
    root.get(name).map(Node::items).unwrap_or_default().iter().map(read).collect()
}

fn choose<T>(
    patterns: Option<&Node>,
    servers: &[Server<T>],
    kind: &str,
    problems: &mut Problems,
) -> Vec<usize> {
    let Some(patterns) = patterns else { return (0..servers.len()).collect() };
    if patterns.items().is_empty() {
        problems.add(&patterns.place, format!("the list is empty; name a [[{kind}]] in it, or remove it"));
    }
    let names = Vec::from_iter(servers.iter().filter_map(|server| server.name.as_deref()));
    let matching = |text: &str| {
        let pattern = WildMatch::new(text);
        match Vec::from_iter((0..names.len()).filter(|&at| pattern.matches(names[at]))) {
            _ if names.is_empty() => Err(format!(
                "a single [{kind}] has no name; remove this setting, or write [[{kind}]] with a `name`"
            )),
            found if found.is_empty() => {
                Err(format!("no [[{kind}]] is named {text:?}; {}", suggest(text, &names)))
            }
            found => Ok(found),
        }
    };
    let mut chosen = patterns.values(problems, matching).concat();
    chosen.sort_unstable();
    chosen.dedup();
    chosen
}
