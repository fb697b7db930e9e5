//! `{ stream = "changed", item = "{id}" }`: an entry that tells a stream's readers what changed.

use redis::Cmd;

use super::{Kind, SweepPass, SweptKey, Visitor};
use crate::change::{Keys, KindDescription, PartDescription, Round, TargetKind};
use crate::redis::{Cache, Deleted, Error, KeyType};

/// About how many entries a stream keeps.
const STREAM_LENGTH: usize = 10_000;

/// The kind of target that appends an entry to a stream.
pub struct Stream;

impl Kind for Stream {
    const KIND: TargetKind = TargetKind::new(&KindDescription {
        name: "stream",
        code: 3,
        pattern_setting: None,
        part: Some(PartDescription {
            setting: "item",
            follows_encoding: false,
            is_pattern: false,
            narrows_sweeps: false,
        }),
        options: &[],
        follows_encoding: true,
        names_key: true,
        lists_keys: false,
        only_announces: true,
        sweeps_by_reading_rows: false,
    });
    /// A stream that is not there yet is created.
    const KEY_TYPE: Option<KeyType> = None;
    const TRIAL_COMMANDS: &[&str] = &["XADD KEY NOMKSTREAM * f v"];

    async fn delete(_: TargetKind, cache: &Cache, entries: &Keys, _: Round) -> Result<Deleted, Error> {
        cache.send_for_pairs(entries, 1, |stream, items| append(stream, "item", items[0])).await
    }

    /// Tells each stream's readers that any item may have changed.
    async fn sweep(_: TargetKind, pass: &mut SweepPass<'_>, streams: Vec<SweptKey<'_>>) -> Result<(), Error> {
        for SweptKey { key, .. } in streams {
            let reply = pass.cache.send_all::<()>([append(&key, "all", b"1")]).await?.pop();
            // A key of another type that merely fits the template is not the rule's.
            if let Some(Err(why)) = reply
                && !why.contains("WRONGTYPE")
            {
                pass.note_refusal(&key, &why);
            }
        }
        Ok(())
    }

    async fn list(_: TargetKind, _: &Cache, _: &[u8], _: Option<&[u8]>, _: Visitor<'_>) -> Result<(), Error> {
        Ok(())
    }
}

fn append(stream: &[u8], field: &str, value: &[u8]) -> Cmd {
    let mut command = redis::cmd("XADD");
    command.arg(stream).arg("MAXLEN").arg("~").arg(STREAM_LENGTH).arg("*").arg(field).arg(value);
    command
}
