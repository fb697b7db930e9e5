//! How the mark's long fields are written: JSON, compressed with zstd, in Base64.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Far above what the largest config or schema gives.
const MAX_JSON_BYTES: u64 = 256 << 20;

pub fn pack(stored: &impl Serialize) -> String {
    let json = serde_json::to_vec(stored).expect("it holds only text and numbers");
    BASE64_STANDARD.encode(zstd::bulk::compress(&json, 1).expect("compressing into memory cannot fail"))
}

pub fn unpack<T: DeserializeOwned>(text: &str) -> Option<T> {
    let (frame, mut json) = (BASE64_STANDARD.decode(text).ok()?, Vec::new());
    zstd::Decoder::new(&frame[..]).ok()?.take(MAX_JSON_BYTES).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}
