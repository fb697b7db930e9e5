//! A rule's `when`.

use super::Problems;
use super::document::{Content, Node};
use crate::rules::Condition;

const NEGATED: &str = "when = { status = { not = \"draft\" } }";

pub(super) fn read_all(when: &Node, problems: &mut Problems) -> Vec<Condition> {
    when.entries(problems).iter().filter_map(|(column, node)| read(column, node, problems)).collect()
}

fn read(column: &str, node: &Node, problems: &mut Problems) -> Option<Condition> {
    let is_negated = matches!(node.content, Content::Table(_));
    let values = match node.get("not") {
        _ if !is_negated => node,
        Some(values) => {
            node.section(&["not"], problems);
            values
        }
        None => {
            let fix = format!("give a value, a list of values, or a `not` after the column, as in {NEGATED}");
            problems.add(&node.place, format!("this is no condition; {fix}"));
            return None;
        }
    };
    if values.items().is_empty() {
        let cause = if is_negated { "`not` leaves out no value" } else { "no row has one of no values" };
        problems.add(&values.place, format!("{cause}; list at least one"));
    }
    let values = values.values(problems, |text| Ok(text.to_owned()));
    Some(Condition { column: column.to_owned(), values, is_negated })
}
