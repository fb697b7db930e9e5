//! What each Redis command does to its keys. It does no I/O.

use super::clock::{MILLISECOND, Micros, SECOND};

type Words<'a> = &'a [Vec<u8>];

/// One effect of a command on one key.
#[derive(Debug, PartialEq)]
pub enum Access<'a> {
    /// With no field, it reads the whole key or asks whether that exists.
    Read {
        key: &'a [u8],
        field: Option<&'a [u8]>,
    },
    Set {
        key: &'a [u8],
        value: &'a [u8],
        ttl: Option<Micros>,
        is_only_if_absent: bool,
    },
    /// Fields and their values, in turn.
    SetFields {
        key: &'a [u8],
        pairs: Words<'a>,
        is_only_if_absent: bool,
    },
    /// Adds to a list, a set or a sorted set.
    Add {
        key: &'a [u8],
        members: Words<'a>,
    },
    Modify {
        key: &'a [u8],
        field: Option<&'a [u8]>,
        how: Modification,
    },
    Delete {
        key: &'a [u8],
        field: Option<&'a [u8]>,
    },
    Expire {
        key: &'a [u8],
        ttl: Micros,
    },
    Publish {
        channel: &'a [u8],
        message: &'a [u8],
    },
    Flush,
}

/// A way of changing a value within Redis, after which no query can bring it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Modification {
    Count,
    Append,
    Take,
}

const READS: &str = "get getex hgetall hvals hkeys hlen hscan smembers sismember smismember scard sscan srandmember \
                     lrange lindex llen zrange zrevrange zrangebyscore zrevrangebyscore zcard zscore json.get";
const COUNTS: &str = "incr incrby incrbyfloat decr decrby zincrby pfadd setbit bitfield json.numincrby";
const APPENDS: &str = "append setrange xadd geoadd linsert lset lpushx rpushx json.arrappend";
const TAKES: &str = "getdel lpop rpop blpop brpop lmove blmove rpoplpush brpoplpush lrem ltrim spop srem smove \
                     zpopmin zpopmax bzpopmin bzpopmax zrem zremrangebyscore zremrangebyrank";

/// `words` are a command's name and its arguments. A command that is not known has no effect.
pub fn accesses(words: Words<'_>) -> Vec<Access<'_>> {
    let Some((name, arguments)) = words.split_first() else { return Vec::new() };
    let name = String::from_utf8_lossy(name).to_ascii_lowercase();
    let set = |key, value, ttl, is_only_if_absent| Access::Set { key, value, ttl, is_only_if_absent };
    let is_in = |names: &str| names.split(' ').any(|own| own == name);
    let access = match (name.as_str(), arguments) {
        ("flushdb" | "flushall", _) => Access::Flush,
        ("get", [key]) => Access::Read { key, field: None },
        ("mget" | "exists", keys) => {
            return keys.iter().map(|key| Access::Read { key, field: None }).collect();
        }
        ("del" | "unlink", keys) => {
            return keys.iter().map(|key| Access::Delete { key, field: None }).collect();
        }
        ("hget" | "hmget" | "hexists", [key, fields @ ..]) => {
            return fields.iter().map(|field| Access::Read { key, field: Some(field) }).collect();
        }
        ("hdel", [key, fields @ ..]) => {
            return fields.iter().map(|field| Access::Delete { key, field: Some(field) }).collect();
        }
        ("mset" | "msetnx", pairs) => {
            return pairs
                .chunks_exact(2)
                .map(|pair| set(&pair[0], &pair[1], None, name == "msetnx"))
                .collect();
        }
        ("set", [key, value, options @ ..]) => {
            let place_of = |option: &[u8]| options.iter().position(|own| own.eq_ignore_ascii_case(option));
            let after = |option, unit| duration(options.get(place_of(option)? + 1)?, unit);
            set(key, value, after(b"ex", SECOND).or(after(b"px", MILLISECOND)), place_of(b"nx").is_some())
        }
        ("setex", [key, ttl, value]) => set(key, value, duration(ttl, SECOND), false),
        ("psetex", [key, ttl, value]) => set(key, value, duration(ttl, MILLISECOND), false),
        ("setnx" | "getset", [key, value]) => set(key, value, None, name == "setnx"),
        ("json.set", [key, _, value, ..]) => set(key, value, None, false),
        ("rename", [_, key]) => set(key, b"", None, false),
        ("hset" | "hmset" | "hsetnx", [key, pairs @ ..]) => {
            Access::SetFields { key, pairs, is_only_if_absent: name == "hsetnx" }
        }
        ("rpush" | "lpush" | "sadd" | "zadd", [key, members @ ..]) => Access::Add { key, members },
        ("hincrby" | "hincrbyfloat", [key, field, ..]) => {
            Access::Modify { key, field: Some(field), how: Modification::Count }
        }
        ("expire", [key, ttl, ..]) if let Some(ttl) = duration(ttl, SECOND) => Access::Expire { key, ttl },
        ("pexpire", [key, ttl, ..]) if let Some(ttl) = duration(ttl, MILLISECOND) => {
            Access::Expire { key, ttl }
        }
        ("publish" | "spublish", [channel, message]) => Access::Publish { channel, message },
        (_, [key, ..]) if is_in(READS) => Access::Read { key, field: None },
        (_, [key, ..]) if is_in(COUNTS) => Access::Modify { key, field: None, how: Modification::Count },
        (_, [key, ..]) if is_in(APPENDS) => Access::Modify { key, field: None, how: Modification::Append },
        (_, [key, ..]) if is_in(TAKES) => Access::Modify { key, field: None, how: Modification::Take },
        _ => return Vec::new(),
    };
    vec![access]
}

fn duration(count: &[u8], unit: Micros) -> Option<Micros> {
    Some(str::from_utf8(count).ok()?.parse::<i64>().ok()?.saturating_mul(unit))
}
