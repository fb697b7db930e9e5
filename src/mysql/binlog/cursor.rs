//! Reads bytes from the front of an event. Each method returns `None` if too few are left.

use std::io::Read;

/// The bytes of an event that have not been read yet.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// Reads a little-endian number of up to eight bytes.
    #[inline]
    pub fn number(&mut self, length: usize) -> Option<u64> {
        self.take(length).map(little_endian)
    }

    /// Reads a length that takes `prefix` bytes, and then that many bytes.
    #[inline(always)]
    pub fn prefixed(&mut self, prefix: usize) -> Option<&'a [u8]> {
        // Constants let the compiler inline the two usual cases.
        let length = match prefix {
            1 => self.number(1)?,
            2 => self.number(2)?,
            _ => self.number(prefix)?,
        };
        self.take(length.try_into().ok()?)
    }

    /// The protocol's length-encoded integer.
    pub fn packed(&mut self) -> Option<usize> {
        let number = match self.byte()? {
            252 => self.number(2)?,
            253 => self.number(3)?,
            254 => self.number(8)?,
            small => small.into(),
        };
        number.try_into().ok()
    }

    /// Reads a length-encoded integer, and then that many bytes.
    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let length = self.packed()?;
        self.take(length)
    }

    /// Reads the uncompressed size that MariaDB puts before a zlib stream. Its first byte says how many
    /// bytes the size takes.
    pub fn inflated_length(&mut self) -> Option<usize> {
        let header = self.byte()?;
        big_endian(self.take(usize::from(header & 7))?).try_into().ok()
    }

    /// Decompresses the remaining bytes, which MariaDB has compressed.
    pub fn inflate(mut self) -> Option<Vec<u8>> {
        let length = self.inflated_length()?;
        let mut plain = Vec::new();
        plain.try_reserve_exact(length).ok()?;
        flate2::read::ZlibDecoder::new(self.0).take(length as u64).read_to_end(&mut plain).ok()?;
        (plain.len() == length).then_some(plain)
    }
}

#[inline]
pub fn little_endian(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)),
    }
}

#[inline]
pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[inline]
pub fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}
