//! A rule that names no `sources` needs its table on at least one of them, which no single pair can tell.

use std::time::Duration;

use tokio::time::timeout;

use crate::config::{Pair, Problems};
use crate::mysql::{Error, Session};
use crate::rules::suggest;

const ANSWER_LIMIT: Duration = Duration::from_secs(2);
/// A suggestion compares a name with every table's, so only the first few wrong names get one.
const MAX_SUGGESTIONS: usize = 20;

/// A problem for each rule or filter whose table no source has. It asks this pair's source first, and the others
/// only as needed. A source that does not answer may have any table.
pub async fn tables_in_no_source(pair: &Pair) -> Problems {
    let (mut missing, mut known) = (Vec::from_iter(pair.wanted_tables()), Vec::new());
    for pair in [pair.clone()].into_iter().chain(pair.neighbours()) {
        if missing.is_empty() {
            break;
        }
        let list = async {
            let mut session = Session::open(pair.mysql()).await?;
            Ok::<_, Error>((session.list_tables().await?, session.ignores_case()))
        };
        let Ok(Ok((tables, ignores_case))) = timeout(ANSWER_LIMIT, list).await else {
            return Problems::default();
        };
        missing
            .retain(|wanted| !tables.iter().any(|table| wanted.pattern.matches(&table.name, ignores_case)));
        known.extend(tables.into_iter().map(|table| table.name.to_string()));
    }
    known.sort_unstable();
    known.dedup();
    let mut problems = Problems::default();
    for wanted in missing {
        let (pattern, known) =
            (&wanted.pattern, if problems.0.len() < MAX_SUGGESTIONS { &known[..] } else { &[] });
        let hint = suggest(&pattern.to_string(), known);
        problems.add(
            &wanted.place,
            format!("no source has a table `{pattern}` that its account can SELECT from; {hint}"),
        );
    }
    problems
}
