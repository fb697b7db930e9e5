//! A record's value: a version byte, the due time in milliseconds (`u64`), the Redis database
//! (`u32`), both little-endian, a byte for the kind of target, then the packed keys.

use std::sync::Arc;
use std::time::Duration;

use crate::change::{Op, PackedKeys};
use crate::engine::Record;
use crate::targets;

const VERSION: u8 = 1;
/// In the place of a kind's code: the keys are those whose other spellings are to be deleted.
const SPELLINGS: u8 = 255;

pub fn encode(record: &Record) -> Vec<u8> {
    let code = match record.op {
        Op::Delete(kind) => kind.code,
        Op::Spellings => SPELLINGS,
        _ => unreachable!("the engine keeps other work in memory"),
    };
    [
        &[VERSION][..],
        &(record.due.as_millis() as u64).to_le_bytes(),
        &record.db.to_le_bytes(),
        &[code],
        &record.keys.0,
    ]
    .concat()
}

pub fn decode(value: &[u8]) -> Option<Record> {
    let (due, rest) = value.strip_prefix(&[VERSION])?.split_first_chunk()?;
    let (db, rest) = rest.split_first_chunk()?;
    let (code, keys) = rest.split_first()?;
    Some(Record {
        due: Duration::from_millis(u64::from_le_bytes(*due)),
        db: u32::from_le_bytes(*db),
        op: if *code == SPELLINGS { Op::Spellings } else { Op::Delete(targets::with_code(*code)?) },
        keys: Arc::new(PackedKeys(keys.to_vec())),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_stays_readable() {
        let value = hex::decode("01e803000000000000020000000228b52ffd200739000003000000743a31").unwrap();
        let record = decode(&value).unwrap();
        assert_eq!(
            (record.due, record.db, record.op),
            (Duration::from_secs(1), 2, Op::Delete(targets::named("tag").unwrap()))
        );
        assert_eq!(record.keys.unpack(), Some(["t:1"].into_iter().collect()));
        assert_eq!(encode(&record), value);
        assert_eq!(decode(&value[..9]), None);
        assert_eq!(decode(&[&[2], &value[1..]].concat()), None);
    }
}
