//! Text in the arguments of the filters `replace` and `map`.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// An ASCII character by its code, for those that mean something in a template: `\x7c` is `|`.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\x([0-7][0-9a-fA-F])").expect("it is valid"));

pub(super) fn unescape(written: &str) -> String {
    let character = |found: &Captures| {
        u8::from_str_radix(&found[1], 16).map(|code| char::from(code).to_string()).unwrap_or_default()
    };
    ESCAPE.replace_all(written, character).into_owned()
}
