//! Damaged events give no answer or a wrong one, and never a panic. Right answers are tested
//! against real servers, in `tests/e2e/values.rs`.

use std::rc::Rc;

use fastrand::Rng;

use super::event::{Kind, MariadbGtid};
use super::layout::TableMap;
use super::print::print;
use super::rows::{Cell, RowLayout, RowsEvent};
use crate::change::Zone;
use crate::mysql::schema::{Charset, ColumnType, ValueFormat};

const DECLARED: &str = "tinyint;smallint unsigned;mediumint;int(9) zerofill;bigint;year;decimal(9,2);float;double(9,2);date;\
                        datetime;timestamp;time;char(9);binary(9);text;enum('a');set('a','');bit(9);json;uuid";

/// Reads `map` as a table map, and `rows` as an event of each kind. Returns how many values it printed.
pub fn decode(map: &[u8], rows: &[u8]) -> usize {
    MariadbGtid::parse(rows);
    let Some(columns) = TableMap::parse(map).and_then(|map| map.columns) else { return 0 };
    let digits = u64::from(rows.last().map_or(0, |byte| byte % 7));
    let columns = Vec::from_iter(columns.into_iter().map(|stored| stored.with_digits(digits)));
    // Some columns are skipped.
    let kept = Vec::from_iter(
        (0..columns.len())
            .filter(|&column| rows.last().is_none_or(|byte| usize::from(*byte) % 7 != column + 1)),
    );
    let (layout, columns) = (
        RowLayout::new(&columns, kept.clone()),
        Vec::from_iter(kept.into_iter().map(|column| columns[column])),
    );
    let charsets = [Charset::Verbatim, Charset::Utf16(u16::from_be_bytes), Charset::Utf32].map(Rc::new);
    let mut printed = 0;
    for code in [23, 24, 31, 39, 166] {
        let Kind::Rows(format) = Kind::of(code, 0) else { unreachable!() };
        let event = RowsEvent::parse(rows, format);
        let Some(mut cursor) = event.as_ref().and_then(|event| event.cursor(&layout)) else {
            continue;
        };
        while !cursor.is_done() && cursor.advance().is_some() {
            for (cell, &stored) in cursor.first.cells.iter().zip(&columns) {
                let Cell::Bytes(bytes) = cell else { continue };
                for declared in
                    DECLARED.split(';').map(ColumnType::parse).filter(|declared| stored.fits(declared))
                {
                    let value_format = ValueFormat {
                        declared,
                        charset: charsets[printed % 3].clone(),
                        zone: Some(Rc::new(Zone(vec![(0, -3600)]))),
                    };
                    printed += usize::from(print(bytes, stored, &value_format, &mut Vec::new()).is_some());
                }
            }
        }
    }
    printed
}

#[test]
fn no_bytes_make_the_decoder_panic() {
    const CODES: [u8; 25] =
        [1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12, 13, 15, 16, 17, 18, 19, 20, 141, 242, 245, 245, 246, 252, 254];
    let mut rng = Rng::with_seed(1);
    let mut printed = 0;
    for _ in 0..20_000 {
        let mut noise = |length| {
            Vec::from_iter((0..length).map(|_| {
                if rng.bool() { rng.u8(..13) } else { rng.choice([0, 128, 247, 248, 254, 255]).unwrap() }
            }))
        };
        let (metadata, values) = (noise(4), noise(24));
        let codes = [(); 2].map(|()| rng.choice(CODES).unwrap());
        let map = [&[0; 8][..], b"\x01d\0\x01t\0\x02", &codes, &[4], &metadata].concat();
        printed += decode(&map, &[&[0; 8][..], &[2, 3, 0], &values].concat());
    }
    assert!(printed > 5000, "only {printed} values were reached");
}
