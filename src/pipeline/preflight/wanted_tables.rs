//! A rule that names no `sources` needs its table on at least one of them, which no single pair can tell.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use crate::config::{Pair, Problems};
use crate::mysql::{Error, Session};
use crate::rules::suggest;

const ANSWER_LIMIT: Duration = Duration::from_secs(2);
/// Shards have the same tables, so the first source usually settles it before the others are asked.
const HEAD_START: Duration = Duration::from_millis(100);
/// A suggestion compares a name with every table's, so only the first few wrong names get one.
const MAX_SUGGESTIONS: usize = 20;

/// A problem for each rule or filter whose table no source has. A source that does not answer may have any table.
pub async fn tables_in_no_source(pair: &Pair) -> Problems {
    let (mut missing, mut known, mut is_any_silent) =
        (Vec::from_iter(pair.wanted_tables()), Vec::new(), false);
    let ask = async |(pair, pause): (Pair, Duration)| {
        sleep(pause).await;
        let list = async {
            let mut session = Session::open(pair.mysql()).await?;
            Ok::<_, Error>((session.list_tables().await?, session.ignores_case()))
        };
        timeout(ANSWER_LIMIT, list).await.ok()?.ok()
    };
    let others = pair.neighbours().map(|other| (other, HEAD_START));
    let mut answers =
        FuturesUnordered::from_iter([(pair.clone(), Duration::ZERO)].into_iter().chain(others).map(ask));
    while !missing.is_empty()
        && let Some(answer) = answers.next().await
    {
        let Some((tables, ignores_case)) = answer else {
            is_any_silent = true;
            continue;
        };
        missing
            .retain(|wanted| !tables.iter().any(|table| wanted.pattern.matches(&table.name, ignores_case)));
        known.extend(tables.into_iter().map(|table| table.name.to_string()));
    }
    if is_any_silent {
        return Problems::default();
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
