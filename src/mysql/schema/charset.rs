//! A column's bytes as UTF-8. The server itself supplies the tables of the older character sets,
//! because its mappings differ here and there from everyone else's.

use super::numbers;
use crate::change::Row;
use crate::mysql::{Error, Session};
use crate::sql::quote;

/// How to turn the bytes of one character set into UTF-8.
#[derive(Debug)]
pub enum Charset {
    /// UTF-8 already, or binary.
    Verbatim,
    Utf16(fn([u8; 2]) -> u16),
    Utf32,
    /// Characters by their code: one byte, or two of which the first is above 127. Longer ones are unknown.
    Table(Vec<Option<char>>),
}

impl Session {
    /// Calls `each` with every code point below 65536 and its weight in the collation. For the code points
    /// in `next_plane`, it gives the weight of the character that lies 65536 further on.
    pub async fn read_weights(
        &mut self,
        collation: &str,
        next_plane: [usize; 2],
        mut each: impl FnMut(usize, &[u8]),
    ) -> Result<(), Error> {
        let charset = collation.split('_').next().unwrap_or_default();
        let code = format!("IF(n IN ({}), n + 65536, n)", next_plane.map(|code| code.to_string()).join(", "));
        let character = format!("CONVERT(UNHEX(LPAD(HEX({code}), 8, '0')) USING utf32)");
        let sql = format!(
            "SELECT n, WEIGHT_STRING(CONVERT({character} USING {}) COLLATE {}) FROM {}",
            quote(charset),
            quote(collation),
            numbers()
        );
        let read_row = |row: &Row, _| {
            if let Some((code, weight)) = row.number(0).zip(row.get(1).known()) {
                each(code, weight);
            }
        };
        self.each_row(&sql, read_row).await
    }
}

impl Charset {
    pub async fn read(session: &mut Session, name: &str) -> Result<Self, Error> {
        Ok(match name {
            "binary" | "utf8" | "utf8mb3" | "utf8mb4" => Self::Verbatim,
            "ucs2" | "utf16" => Self::Utf16(u16::from_be_bytes),
            "utf16le" => Self::Utf16(u16::from_le_bytes),
            "utf32" => Self::Utf32,
            _ => {
                let text = format!("CONVERT(CONVERT(CHAR(n) USING {}) USING utf8mb4)", quote(name));
                let whole = format!(
                    "CHAR_LENGTH({text}) = 1 AND LENGTH(CONVERT(CHAR(n) USING {})) = LENGTH(CHAR(n))",
                    quote(name)
                );
                let sql =
                    format!("SELECT n, {text} FROM {} WHERE (n < 256 OR n >= 32768) AND {whole}", numbers());
                let mut table = vec![None; 1 << 16];
                for (code, text) in session.rows::<(u16, Vec<u8>)>(&sql).await? {
                    let character = str::from_utf8(&text).ok().and_then(|text| text.chars().next());
                    // The server answers `?` for what it can't convert.
                    table[usize::from(code)] = character.filter(|&c| c != '?' || code == u16::from(b'?'));
                }
                Self::Table(table)
            }
        })
    }

    /// Appends the text. `None` if it can't be known.
    #[inline]
    pub fn decode(&self, mut bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let mut push = |c: char| out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
        match self {
            Self::Verbatim => out.extend_from_slice(bytes),
            Self::Utf16(unit) => {
                for c in char::decode_utf16(bytes.as_chunks().0.iter().map(|pair| unit(*pair))) {
                    push(c.ok()?);
                }
            }
            Self::Utf32 => {
                for unit in bytes.as_chunks().0 {
                    push(char::from_u32(u32::from_be_bytes(*unit))?);
                }
            }
            Self::Table(table) => {
                while let Some(&first) = bytes.split_off_first() {
                    let mut pair = || {
                        table[usize::from(u16::from_be_bytes([first, *bytes.split_off_first()?]))]
                            .filter(|_| first > 127)
                    };
                    push(table[usize::from(first)].or_else(&mut pair)?);
                }
            }
        }
        Some(())
    }
}
