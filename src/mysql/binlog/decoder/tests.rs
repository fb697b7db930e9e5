//! Made-up logs, cut into pieces at random.

use std::io::Write;

use fastrand::Rng;

use super::{Decoder, Event, STEP_BYTES};
use crate::mysql::Error;
use crate::mysql::binlog::event::Condition::{self, FailedChecksum, Preview, Sound, Undecodable};

const FORMAT_DESCRIPTION: u8 = 15;
const COMMIT: u8 = 16;
const INSERT: u8 = 23;
const PAYLOAD: u8 = 40;
const COMPRESSED_INSERT: u8 = 166;
/// A table's id, the flags, one column, and the bitmap that has it.
const COLUMNS: &[u8] = &[9, 0, 0, 0, 0, 0, 0, 0, 1, 1];

/// An event's type, condition and data.
type Decoded = (u8, Condition, Vec<u8>);

fn event(code: u8, data: &[u8], has_checksum: bool) -> Vec<u8> {
    let size = 19 + data.len() as u32 + if has_checksum { 4 } else { 0 };
    let mut bytes = [&[0; 4][..], &[code], &[0; 4], &size.to_le_bytes(), &[0; 6], data].concat();
    if has_checksum {
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    }
    bytes
}

fn payload(events: &[u8], is_compressed: bool) -> Vec<u8> {
    if !is_compressed {
        return [&[2, 3, 252, 255, 0, 0], events].concat();
    }
    let length = (events.len() as u64).to_le_bytes();
    [&[2, 1, 0, 3, 9, 254][..], &length, &[0], &zstd::encode_all(events, 1).unwrap()].concat()
}

fn compressed_rows(rows: &[u8], stated_length: usize) -> Vec<u8> {
    let head = [COLUMNS, &[0x84], &(stated_length as u32).to_be_bytes()].concat();
    let mut encoder = flate2::write::ZlibEncoder::new(head, flate2::Compression::fast());
    encoder.write_all(rows).unwrap();
    encoder.finish().unwrap()
}

/// Bytes that don't compress, and then bytes that do.
fn rows(rng: &mut Rng, length: usize) -> Vec<u8> {
    let mut rows = vec![b'x'; length];
    rng.fill(&mut rows[..length / 2]);
    rows
}

/// Decodes a log that has these events after its format description.
fn decode(rng: &mut Rng, events: &[u8], has_checksums: bool, discards: bool) -> Result<Vec<Decoded>, Error> {
    let log = [&event(FORMAT_DESCRIPTION, &[has_checksums.into()], true), events].concat();
    let (mut decoder, mut decoded, mut rest) = (Decoder::default(), Vec::new(), &log[..]);
    while !rest.is_empty() {
        let most = rng.choice([1, 1, 30, STEP_BYTES]).unwrap();
        let mut piece = rest.split_off(..rng.usize(1..=most).min(rest.len())).unwrap();
        while !piece.is_empty() || decoder.has_output() {
            let Some(event) = decoder.decode(&mut piece)? else { continue };
            if discards && event.condition == Preview {
                decoder.discard_rows();
            }
            decoded.push((event.header.code, event.condition, event.data().to_vec()));
        }
    }
    Ok(decoded.split_off(1))
}

#[test]
fn events_are_the_same_however_they_are_packed_and_cut() {
    for seed in 0..64 {
        let rng = &mut Rng::with_seed(seed);
        let (has_checksums, discards, packing) = (seed & 1 == 0, seed & 2 == 0, seed / 4 % 4);
        let (mut log, mut expected) = (Vec::new(), Vec::new());
        let is_nested = packing >= 2;
        for length in [0, rng.usize(..100), rng.usize(3 * STEP_BYTES..4 * STEP_BYTES), 5] {
            let (rows, is_large) = (rows(rng, length), length > STEP_BYTES);
            let plain = [COLUMNS, &rows].concat();
            let (code, data) = match packing {
                1 if is_large => (COMPRESSED_INSERT, compressed_rows(&rows, length)),
                _ => (INSERT, plain.clone()),
            };
            log.extend(event(code, &data, has_checksums && !is_nested));
            let head = COLUMNS[..8].to_vec();
            expected.extend(is_large.then(|| (code, Preview, head.clone())));
            expected.push(if is_large && discards { (code, Sound, head) } else { (INSERT, Sound, plain) });
        }
        if is_nested {
            log = event(PAYLOAD, &payload(&log, packing == 2), has_checksums);
            expected.push((PAYLOAD, Sound, Vec::new()));
        }
        let decoded = decode(rng, &log.repeat(2), has_checksums, discards).unwrap();
        assert!(decoded == [expected.clone(), expected].concat(), "seed {seed}");
    }
}

#[test]
fn only_a_whole_and_intact_event_is_decoded_in_place() {
    let mut decoder = Decoder::default();
    decoder.decode(&mut &event(FORMAT_DESCRIPTION, &[1], true)[..]).unwrap();
    let (commit, mut decoded) = (event(COMMIT, &[7; 8], true), Event::default());
    assert!(decoder.decode_whole(&commit, &mut decoded).is_some() && decoded.data() == [7; 8]);
    for at in 0..commit.len() {
        let mut damaged = commit.clone();
        damaged[at] ^= 1;
        assert_eq!(decoder.decode_whole(&damaged, &mut decoded), None, "changed at {at}");
        assert_eq!(decoder.decode_whole(&commit[..at], &mut decoded), None, "cut at {at}");
    }
}

#[test]
fn no_changed_bit_gets_past_a_checksum() {
    let rng = &mut Rng::with_seed(1);
    let rows = rows(rng, 3 * STEP_BYTES);
    let insert = [COLUMNS, &rows].concat();
    for (code, data) in [
        (COMMIT, vec![0; 8]),
        (COMPRESSED_INSERT, compressed_rows(&rows, rows.len())),
        (PAYLOAD, payload(&event(INSERT, &insert, false), true)),
        (PAYLOAD, payload(&event(COMMIT, &[0; 8], false), true)),
        (INSERT, insert),
    ] {
        for _ in 0..40 {
            let mut log = event(code, &data, true);
            let end = rng.choice([60, log.len()]).unwrap().min(log.len());
            log[rng.usize(19..end)] ^= 1 << rng.u8(..8);
            let discards = rng.bool();
            assert_eq!(decode(rng, &log, true, discards).unwrap().pop().unwrap().1, FailedChecksum);
        }
    }
}

#[test]
fn a_payload_that_lacks_events_says_so_and_the_log_goes_on() {
    let rng = &mut Rng::with_seed(1);
    let commit = event(COMMIT, &[0; 8], false);
    let sound = payload(&commit, true);
    let changed = |index: usize| [&sound[..index], &[77], &sound[index + 1..]].concat();
    let (unknown_algorithm, wrong_length, not_zstd) = (changed(2), changed(6), changed(15));
    let cut_event = payload(&commit[..20], true);
    let nested = payload(&event(PAYLOAD, &sound, false), true);
    let cuts = [0, 5, 15, 20].map(|length| sound[..length].to_vec());
    for damaged in [unknown_algorithm, wrong_length, not_zstd, cut_event, nested].into_iter().chain(cuts) {
        let log = [event(PAYLOAD, &damaged, true), event(PAYLOAD, &sound, true)].concat();
        let end = [(PAYLOAD, Undecodable, vec![]), (COMMIT, Sound, vec![0; 8]), (PAYLOAD, Sound, vec![])];
        assert!(decode(rng, &log, true, false).unwrap().ends_with(&end), "{damaged:?}");
    }
}

#[test]
fn rows_that_do_not_inflate_to_their_length_are_left_out() {
    let rng = &mut Rng::with_seed(1);
    let rows = rows(rng, 3 * STEP_BYTES);
    let mut cut = compressed_rows(&rows, rows.len());
    cut.pop();
    for data in [cut, compressed_rows(&rows, rows.len() - 1), compressed_rows(&rows, rows.len() + 1)] {
        let decoded = decode(rng, &event(COMPRESSED_INSERT, &data, false), false, false).unwrap();
        assert_eq!(decoded.last().unwrap().2, COLUMNS[..8]);
    }
}
