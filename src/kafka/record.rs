//! A record's value: a version byte, the due time in milliseconds (`u64`), the Redis database
//! (`u32`), both little-endian, a byte for the kind of target, then the packed keys. In version 2, which
//! only targets with options use, the options stand before the keys, after their length (`u32`).

use std::sync::Arc;
use std::time::Duration;

use crate::change::{Keys, Op, PackedKeys};
use crate::engine::Record;
use crate::targets;

const PLAIN: u8 = 1;
const WITH_OPTIONS: u8 = 2;
/// In the place of a kind's code: the keys are those whose other spellings are to be deleted.
const SPELLINGS: u8 = 255;

pub fn encode(record: &Record) -> Vec<u8> {
    let (code, options) = match record.op {
        Op::Delete(kind) => (kind.code, targets::stored_options(kind)),
        Op::Spellings => (SPELLINGS, String::new()),
        _ => unreachable!("the engine keeps other work in memory"),
    };
    let (version, options) = match options.as_bytes() {
        [] => (PLAIN, Vec::new()),
        options => (WITH_OPTIONS, Keys::pair(options, b"")),
    };
    [
        &[version][..],
        &(record.due.as_millis() as u64).to_le_bytes(),
        &record.db.to_le_bytes(),
        &[code],
        &options,
        &record.keys.0,
    ]
    .concat()
}

pub fn decode(value: &[u8]) -> Option<Record> {
    let (version, rest) = value.split_first()?;
    let (due, rest) = rest.split_first_chunk()?;
    let (db, rest) = rest.split_first_chunk()?;
    let (code, rest) = rest.split_first()?;
    let (options, keys) = match *version {
        PLAIN => (&[][..], rest),
        WITH_OPTIONS => Keys::split_pair(rest),
        _ => return None,
    };
    Some(Record {
        due: Duration::from_millis(u64::from_le_bytes(*due)),
        db: u32::from_le_bytes(*db),
        op: match *code {
            SPELLINGS => Op::Spellings,
            code => Op::Delete(targets::with_stored_options(targets::with_code(code)?, options)?),
        },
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
        assert_eq!(decode(&[&[3], &value[1..]].concat()), None);
    }

    #[test]
    fn version_2_keeps_a_targets_options() {
        let op = Op::Delete(targets::named("redisson_bloom?type=long").unwrap());
        let keys = Arc::new(Keys::from_iter(["t:1"]).pack());
        let record = Record { due: Duration::from_secs(1), db: 2, op, keys };
        let value = encode(&record);
        assert!(value.starts_with(b"\x02\xe8\x03\0\0\0\0\0\0\x02\0\0\0\x09\x09\0\0\0type=long"));
        assert_eq!(decode(&value), Some(record));
    }
}
