//! Finds the keys that end in text from a row, though no query has that text, as `login:bob` does when it is
//! written after the user was loaded by id.

use std::collections::{BTreeMap, BTreeSet};

use super::fill::spread;
use super::name::{Encoding, Name};
use super::reruns::Reruns;
use crate::commands::learn::record::Recording;
use crate::commands::learn::record::event::{Event, LOOKBACK};
use crate::mysql::Error;

const MAX_PREFIXES: usize = 100;
const WRITES_EACH: usize = 4;
const STATEMENTS_EACH: usize = 24;

/// The prefixes after which keys that are written with no miss have a cell that a query has just returned.
pub async fn prefixes(
    recording: &Recording,
    reruns: &mut Reruns<'_>,
) -> Result<BTreeSet<(Encoding, Vec<u8>)>, Error> {
    let mut by_prefix = BTreeMap::<_, BTreeMap<Vec<u8>, &Event>>::new();
    for event in recording
        .events
        .iter()
        .filter(|event| event.write().is_some_and(|write| write.misses.is_empty() && !write.is_collection))
    {
        let Name { encoding, mut bytes, .. } = Name::of(&event.entry);
        let Some(separator) = bytes.iter().rposition(|byte| b":|/\0".contains(byte)) else { continue };
        let end = bytes.split_off(separator + 1);
        // After an id comes the name of what is kept for it, as in `article:7:draft`, though a status may equal that.
        if end.iter().any(u8::is_ascii_alphabetic)
            && !bytes[..separator].last().is_some_and(u8::is_ascii_digit)
        {
            by_prefix.entry((encoding, bytes)).or_default().insert(end, event);
        }
    }
    let mut found = BTreeSet::new();
    for (prefix, writes) in by_prefix.into_iter().take(MAX_PREFIXES) {
        let (sample, mut spelled) = (spread(writes, WRITES_EACH), 0);
        for (end, event) in &sample {
            spelled += usize::from(was_returned(end, event, recording, reruns).await?);
        }
        found.extend((spelled * 2 > sample.len()).then_some(prefix));
    }
    Ok(found)
}

async fn was_returned(
    text: &[u8],
    event: &Event,
    recording: &Recording,
    reruns: &mut Reruns<'_>,
) -> Result<bool, Error> {
    for statement in
        recording.statements.selects_between(event.time - LOOKBACK, event.time).rev().take(STATEMENTS_EACH)
    {
        let Some(result) = reruns.result(&statement.into()).await? else { continue };
        if result.rows.iter().flatten().flatten().any(|cell| cell.eq_ignore_ascii_case(text)) {
            return Ok(true);
        }
    }
    Ok(false)
}
