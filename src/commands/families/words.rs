//! What the words of keys and values say. It does no I/O.

use std::sync::LazyLock;

use super::TokenKind;

/// Keys with these words may hold a whole row, and still be the only record of something.
static NOT_CACHES: LazyLock<Vec<String>> = LazyLock::new(|| {
    words(
        "session sess sid login logged signin sso auth online presence \
         cart basket checkout wishlist draft autosave pending unpaid unconfirmed \
         reserved reservation hold timeout retry processing \
         lock locked redlock mutex lease 锁 ratelimit throttle attempt \
         token jwt csrf otp nonce captcha verify verification reset idempotency \
         blacklist blocklist denylist banned revoked queue outbox job task",
    )
});

/// Of those, these also describe rows.
static SOMETIMES_CACHES: LazyLock<Vec<String>> = LazyLock::new(|| {
    words(
        "auth login logged online wishlist draft pending unpaid unconfirmed reserved reservation hold timeout \
         processing blacklist blocklist denylist banned revoked job task",
    )
});

/// These say the same inside a longer word, as in `usersession`. Most don't: `release` is no lease.
const NOT_CACHE_STEMS: [&str; 5] = ["session", "token", "login", "queue", "captcha"];

/// Fields of sessions, tokens and jobs. A value with one is no copy, unless the field is a column.
static STATE_FIELDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    words(
        "session sid login logged authenticated seen cookie csrf token jwt jti iat nonce otp secret \
         attempt retry tries cart",
    )
});

/// Under keys with these words, an application loads a row's numbers in order to count them up or down.
static COUNTED: LazyLock<Vec<String>> = LazyLock::new(|| {
    words("seckill miaosha flash sale stock inventory quota balance wallet counter count stat")
});

/// Cache libraries wrap a value in fields with these words.
static ENVELOPE_FIELDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    words("ttl expire expiry expiration exp time timestamp ts at created stored fetched version result")
});

/// Serializers write these names of types.
static TYPES: LazyLock<Vec<String>> =
    LazyLock::new(|| words("std class true false null decimal date datetime codec encode latin"));

/// These words say how a row is found or stored, rather than that a key holds something else.
static PLAIN: LazyLock<Vec<String>> = LazyLock::new(|| {
    words(
        "cache cached app api db model entity object obj record row data item \
         by for of id pk key mail get find lookup list all page \
         info detail profile summary basic full meta card json html \
         brief simple dto vo value",
    )
});

/// The lowest score of [`naming`] at which a key names its table.
pub const NAMED: u32 = 8;
/// The most words of a key that make one name.
const MAX_RUN: usize = 6;
const MIN_TOKEN_BYTES: usize = 12;

/// The words of a name, in lower case and singular. `OrderItems` and `order_items` both give `order` and `item`.
pub fn words(text: &str) -> Vec<String> {
    let (mut spaced, mut last) = (String::new(), ' ');
    for c in text.chars() {
        if c.is_uppercase() && last.is_lowercase() || c.is_ascii_digit() != last.is_ascii_digit() {
            spaced.push(' ');
        }
        spaced.extend(c.to_lowercase());
        last = c;
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(singular).collect()
}

/// A stem that the singular and the plural share. It need not be an English word.
fn singular(word: &str) -> String {
    let endings =
        [("people", "person"), ("ies", "y"), ("ie", "y"), ("sses", "ss"), ("ss", "ss"), ("uses", "us")];
    let more =
        [("us", "us"), ("xes", "x"), ("ches", "ch"), ("che", "ch"), ("shes", "sh"), ("use", "us"), ("s", "")];
    let replaced = |(ending, with): (&str, &str)| Some(word.strip_suffix(ending)?.to_owned() + with);
    // `skus` and `menus` must meet `sku` and `menu`.
    let stem = endings.into_iter().chain(more).find_map(replaced).filter(|_| word.len() > 2);
    let stem = stem.unwrap_or_else(|| word.to_owned());
    stem.strip_suffix("us").map_or(stem.clone(), |start| format!("{start}u"))
}

/// Each run of a few neighbouring words, joined.
pub fn runs(words: &[String]) -> impl Iterator<Item = String> {
    (1..=MAX_RUN).flat_map(|length| words.windows(length).map(<[String]>::concat))
}

/// How well a key's words name a table: 0 if not at all.
pub fn naming(key: &[String], table: &[String]) -> u32 {
    let is_wordy = |word: &&String| word.len() > 2 && word.contains(char::is_alphabetic);
    // `auth_user` and `wp_posts` have a prefix that keys leave out.
    let named = (0..table.len())
        .filter(|&start| start == 0 || table[start..].iter().any(|word| is_wordy(&word)))
        .find_map(|start| {
            let name = table[start..].concat();
            Some((
                start,
                (1..=MAX_RUN).find(|&length| key.windows(length).any(|run| run.concat() == name))? as u32,
            ))
        });
    match named {
        Some((0, length)) => NAMED + 4 + 4 * length,
        Some((_, length)) => NAMED + 2 * length,
        None => 4 * u32::from(table.iter().filter(is_wordy).any(|word| key.contains(word))),
    }
}

/// Whether the word is short for the name, as `usr` is for `user`.
pub fn abbreviates(word: &str, name: &str) -> bool {
    let mut letters = name.chars();
    word.chars().next() == name.chars().next() && word.chars().all(|c| letters.any(|letter| letter == c))
}

/// The key's word that says it is no copy of a row, unless the table has that word too.
pub fn not_a_cache<'a>(key: &'a [String], table: &[String]) -> Option<&'a String> {
    let table_name = table.concat();
    let has_stem =
        |word: &str| NOT_CACHE_STEMS.iter().any(|stem| word.contains(stem) && !table_name.contains(stem));
    key.iter().find(|word| NOT_CACHES.contains(word) && !table.contains(word) || has_stem(word))
}

/// Whether a word of the key says that its numbers are counters, and is not merely the table's name.
pub fn marks_counting(key: &[String], table: &[String]) -> bool {
    key.iter().any(|word| COUNTED.contains(word) && !table.contains(word))
}

/// The same for only those words that no evidence outweighs. A list of `pending` orders can well be a copy.
pub fn never_a_cache<'a>(key: &'a [String], table: &[String]) -> Option<&'a String> {
    key.iter()
        .filter(|word| !SOMETIMES_CACHES.contains(word))
        .find(|word| not_a_cache(std::slice::from_ref(word), table).is_some())
}

pub fn marks_envelope(field: &String) -> bool {
    ENVELOPE_FIELDS.contains(field)
}

pub fn is_type_name(word: &String) -> bool {
    TYPES.contains(word)
}

pub fn marks_state(field: &String) -> bool {
    STATE_FIELDS.contains(field)
}

/// Whether the text has an address, or a long run of letters mixed with digits as in a token or a UUID.
pub fn looks_secret(text: &str) -> bool {
    let is_random = |run: &str| {
        let pairs = run.as_bytes().windows(2);
        let switches = pairs.filter(|pair| {
            pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
                || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
        });
        run.len() >= MIN_TOKEN_BYTES && switches.count() * 4 >= run.len()
    };
    let has_address = text.split_once('@').is_some_and(|(name, _)| name.ends_with(char::is_alphanumeric));
    let mut runs = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    has_address
        || runs.any(|run| is_random(run) || matches!(TokenKind::of(run), TokenKind::Uuid | TokenKind::Hex(_)))
}

/// Whether the word tells nothing of what a key holds, as those of `v2` and `by_id` don't.
pub fn is_plain(word: &String) -> bool {
    word.len() == 1 || word.chars().all(|c| c.is_ascii_digit()) || PLAIN.contains(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_that_a_key_names_best_wins() {
        let score = |key, table| naming(&words(key), &words(table));
        for (key, table) in [
            ("category", "categories"),
            ("address", "addresses"),
            ("status", "statuses"),
            ("menu", "menus"),
            ("movie", "movies"),
            ("user", "auth_user"),
        ] {
            assert!(score(key, table) >= NAMED, "{key}");
        }
        assert!(score("orderItem", "order_items") > score("orderItem", "orders"));
        assert!(score("order", "orders") > score("order", "order_items"));
        assert_eq!(score("session", "users"), 0);
    }
}
