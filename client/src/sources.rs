//! With several MySQL sources, each has its own mark and its own part of each Bloom filter. A list in Redis
//! names them, and only all of them together can vouch for anything.

use redis::{ErrorKind, RedisResult};

use crate::Redis;

const VERSION: &str = "1";
const INFIX: &str = ":source:";

/// What stands in for the daemon's `name` in the keys and channels of one source.
pub fn prefix(name: &str, source: &str) -> String {
    format!("{name}{INFIX}{source}")
}

/// The daemon's `name`, from that or from a [`prefix`].
pub fn name_in(prefix: &str) -> &str {
    prefix.split_once(INFIX).map_or(prefix, |(name, _)| name)
}

/// The [`prefix`] that a key starts with, if it starts with one.
pub fn prefix_of<'k>(name: &str, key: &'k [u8]) -> Option<&'k str> {
    let rest = key.strip_prefix(name.as_bytes())?.strip_prefix(INFIX.as_bytes())?;
    let length = key.len() - rest.len() + rest.iter().position(|&byte| byte == b':')?;
    str::from_utf8(&key[..length]).ok()
}

/// The key of the list of all sources, or of those that have a part of this filter.
pub fn list_key(name: &str, filter: Option<&str>) -> String {
    format!("{name}:source-list{}", filter.map(|filter| format!(":{filter}")).unwrap_or_default())
}

/// Whether this is a [`list_key`].
pub fn is_list_key(name: &str, key: &[u8]) -> bool {
    let rest = key.strip_prefix(name.as_bytes()).and_then(|rest| rest.strip_prefix(b":source-list"));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(b":"))
}

/// What a list of sources says.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum List {
    /// The prefixes of the sources, in order. There are none if the daemon has a single `[mysql]`.
    Settled(Vec<String>),
    /// Some instance of the daemon may have yet to add its sources.
    Unsettled,
}

/// It takes only `HMGET`, which every reader of a mark is allowed.
pub(crate) async fn read(redis: &Redis, db: u32, name: &str, filter: Option<&str>) -> RedisResult<List> {
    let read =
        redis::cmd("HMGET").arg(list_key(name, filter)).arg(&["version", "sources", "unsettled"]).take();
    let reply = match redis.route(db, vec![read]).await?.remove(0) {
        // Its ACL names only the keys of a single source.
        Err(error) if error.code() == Some("NOPERM") => return Ok(List::Settled(Vec::new())),
        reply => reply?,
    };
    let (version, sources, unsettled): (Option<String>, Option<String>, Option<String>) =
        redis::from_redis_value(reply)?;
    if version.is_some_and(|version| version != VERSION) {
        return Err((ErrorKind::Client, "the list of sources is of a later release").into());
    }
    let prefixes = sources.iter().flat_map(|names| names.split(' ')).map(|source| prefix(name, source));
    Ok(if unsettled.is_some() { List::Unsettled } else { List::Settled(prefixes.collect()) })
}
