//! What is known of particular cache libraries, where traffic alone would mislead. It does no I/O.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::bytes::Regex;
use wildmatch::WildMatch;

const MAX_BROADCASTS: usize = 1000;

/// The keys in which libraries keep their own records, each with the library.
const BOOKKEEPING: [(&str, &str); 9] = [
    ("redisson_*", "Redisson"),
    ("redisson-*", "Redisson"),
    ("*:redisson_options", "Redisson"),
    // Without it, Hibernate takes every cached query to be fresh.
    ("*default-update-timestamps-region", "Hibernate"),
    ("*UpdateTimestampsCache", "Hibernate"),
    ("spring:session:*", "Spring Session"),
    ("*~lock", "Spring's cache"),
    ("*_#RL#", "JetCache"),
    ("*_#TS#", "JetCache"),
];

/// A string as Java's serialization writes it, or as Kryo does.
static JAVA_STRING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s-u)t\x00(.)|([\x20-\x7e]+[\xa0-\xfe])").expect("it is valid"));

/// The glob for the bookkeeping that the key belongs to, and the library that keeps it.
pub fn bookkeeping(key: &str) -> Option<(&'static str, &'static str)> {
    BOOKKEEPING.into_iter().find(|(glob, _)| WildMatch::new(glob).matches(key))
}

/// WordPress adds each option that it did not find to this key. It changes within Redis, and yet is a copy.
pub fn lists_missing_options(key: &str) -> bool {
    key.ends_with("notoptions")
}

/// Hibernate caches each entity that any query has loaded, with no miss.
pub const HIBERNATE_ENTRY: &str = "org.hibernate.cache.spi";

/// A two-level cache of JetCache, as its broadcasts show it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JetCache {
    pub name: String,
    pub area: String,
    pub channel: String,
    pub is_over_redisson: bool,
}

/// The messages by which libraries keep the copies in applications' memory fresh.
#[derive(Default)]
pub struct Broadcasts {
    jetcaches: BTreeSet<JetCache>,
    /// The names of Redisson's maps that have a local cache.
    redisson_maps: BTreeSet<String>,
}

impl Broadcasts {
    pub fn note(&mut self, channel: &[u8], message: &[u8]) {
        let Ok(channel) = str::from_utf8(channel) else { return };
        if self.jetcaches.len() + self.redisson_maps.len() > MAX_BROADCASTS {
            return;
        }
        self.redisson_maps
            .extend(channel.strip_suffix(":topic").map(|map| map.trim_matches(['{', '}']).to_owned()));
        self.jetcaches.extend(jetcache_of(channel, message));
    }

    /// The cache with the longest name that is in this text.
    pub fn jetcache_for(&self, key_start: &str) -> Option<&JetCache> {
        let is_named = |cache: &&JetCache| {
            let ends_word = |(at, _): (usize, &str)| !key_start[..at].ends_with(char::is_alphanumeric);
            key_start.match_indices(&cache.name).any(ends_word)
        };
        self.jetcaches.iter().filter(is_named).max_by_key(|cache| cache.name.len())
    }

    pub fn has_local_cache(&self, map: &str) -> bool {
        self.redisson_maps.contains(map)
    }
}

/// The message's first two strings, after those that describe its class, are the area and the cache's name.
fn jetcache_of(channel: &str, message: &[u8]) -> Option<JetCache> {
    const CLASS: &[u8] = b"com.alicp.jetcache.support.CacheMessag";
    let after_class = message.windows(CLASS.len()).position(|window| window == CLASS)? + CLASS.len() + 1;
    let is_java = message.get(after_class - 1) == Some(&b'e');
    let body = match is_java {
        true => &message[after_class + message[after_class..].windows(2).position(|pair| pair == b"xp")?..],
        false => message.get(after_class..)?,
    };
    let mut strings =
        JAVA_STRING.captures_iter(body).filter_map(|found| match (is_java, found.get(1), found.get(2)) {
            (true, Some(length), _) => {
                body.get(length.end()..length.end() + usize::from(length.as_bytes()[0])).map(<[u8]>::to_vec)
            }
            (false, _, Some(text)) => Some(text.as_bytes().iter().map(|byte| byte & 0x7f).collect()),
            _ => None,
        });
    // Kryo may list the names of the class's fields first.
    let fields: [&[u8]; 6] = [b"area", b"cacheName", b"keys", b"sourceId", b"type", b"values"];
    let mut next = || String::from_utf8(strings.find(|text| !fields.contains(&&text[..]))?).ok();
    let (area, name) = (next()?, next()?);
    Some(JetCache {
        name,
        area,
        channel: channel.to_owned(),
        is_over_redisson: message.starts_with(b"\x01\x00["),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broadcast_names_its_cache() {
        let mut broadcasts = Broadcasts::default();
        let message = b"J\x95:\x80\xac\xed\0\x05sr\0'com.alicp.jetcache.support.CacheMessage\xf9\x94\x02\0\x06I\0\x04type\
                        L\0\x04areat\0\x12Ljava/lang/String;xp\0\0\0\x01t\0\x07defaultt\0\x06store:ur";
        (0..=message.len()).for_each(|end| broadcasts.note(b"shop", &message[..end]));
        let found = broadcasts.jetcache_for("app:store:").unwrap();
        assert_eq!((&*found.name, &*found.area, &*found.channel), ("store:", "default", "shop"));
        assert_eq!(broadcasts.jetcache_for("bookstore:"), None);
    }
}
