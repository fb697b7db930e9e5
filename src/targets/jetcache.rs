//! `{ jetcache = "product:{id}", name = "product:", channel = "shop" }`: an entry of a two-level JetCache.
//!
//! One script deletes the keys and sends JetCache's own broadcast. So no application can refill its local
//! copy from the stale key, and no crash leaves a key deleted but unannounced, where a sweep can't find it.

use unstale_client::deployment::{script, slot_of};

use super::publish::{announce, publish};
use super::redisson::kryo;
use super::{Kind, Need, SweepPass, SweptKey, Visitor};
use crate::change::{Keys, KindDescription, OptionDescription, Round, TargetKind};
use crate::redis::{Cache, Deleted, Error, KEYS_PER_COMMAND, KeyType};
use crate::rules::Target;
use crate::rules::java::{Class, Object, Stream, parse_number};

const NAME: OptionDescription = OptionDescription {
    setting: "name",
    choices: &[],
    required: Some("name = \"...\", with the `name` of the cache in @Cached or QuickConfig"),
};
const CHANNEL: OptionDescription = OptionDescription {
    setting: "channel",
    choices: &[],
    required: Some("channel = \"...\", with the application's `broadcastChannel`"),
};
const AREA: OptionDescription = OptionDescription { setting: "area", choices: &[], required: None };
const CLIENT: OptionDescription = OptionDescription {
    setting: "client",
    choices: &["jedis", "lettuce", "springdata", "redisson"],
    required: None,
};

/// Some proxies accept a key only as `KEYS` and a number.
const DELETE_AND_PUBLISH: &str = "\
    local found = 0 \
    for i = 1, #KEYS do KEYS[1] = KEYS[i] found = found + redis.call('UNLINK', KEYS[1]) end \
    redis.call('PUBLISH', ARGV[1], ARGV[2]) \
    return found";

/// Tells JetCache that Java's serialization follows. It reads that under its `java` and `kryo` decoders.
const JAVA_ENCODING: [u8; 4] = [0x4A, 0x95, 0x3A, 0x80];
const TYPE_REMOVE_ALL: i32 = 4;
const CACHE_MESSAGE: Class = Class {
    name: "com.alicp.jetcache.support.CacheMessage",
    serial_version: -462475561129953207,
    fields: &[
        ("I", "type"),
        ("Ljava/lang/String;", "area"),
        ("Ljava/lang/String;", "cacheName"),
        ("[Ljava/lang/Object;", "keys"),
        ("Ljava/lang/String;", "sourceId"),
    ],
    parent: None,
};

/// The kind of target that deletes a key of JetCache's, and has applications drop their local copies of it.
pub struct JetCache;

impl Kind for JetCache {
    const KIND: TargetKind = TargetKind::new(&KindDescription {
        name: "jetcache",
        code: 7,
        pattern_setting: Some("jetcache_pattern"),
        part: None,
        options: &[NAME, CHANNEL, AREA, CLIENT],
        follows_encoding: false,
        names_key: true,
        lists_keys: false,
        only_announces: false,
        sweeps_by_reading_rows: false,
    });
    /// A local copy can outlive its key.
    const KEY_TYPE: Option<KeyType> = None;
    const CLEARS_LOCAL_COPIES: bool = true;
    const TRIAL_COMMANDS: &[&str] = &["TYPE KEY", "PUBLISH KEY nothing"];

    async fn delete(kind: TargetKind, cache: &Cache, keys: &Keys, _: Round) -> Result<Deleted, Error> {
        // The keys of one script must share a slot.
        let is_cluster = cache.redis.map().await?.is_cluster();
        let keys = Vec::from_iter(keys.with_templates());
        let groups = keys.chunk_by(|a, b| a.0 == b.0 && (!is_cluster || slot_of(a.1) == slot_of(b.1)));
        let groups = Vec::from_iter(groups.flat_map(|group| group.chunks(KEYS_PER_COMMAND)));
        let commands = groups.iter().map(|group| {
            let keys = Vec::from_iter(group.iter().map(|(_, key)| *key));
            script(DELETE_AND_PUBLISH, &keys).arg(channel(kind)).arg(broadcast(kind, &keys)).take()
        });
        let mut deleted = Deleted::default();
        for (group, reply) in groups.iter().zip(cache.send_all(commands).await?) {
            match reply {
                Ok(found) => deleted.count(group[0].0, group.len(), found),
                Err(why) => group.iter().for_each(|&entry| deleted.refuse(entry, entry.1, &why)),
            }
        }
        Ok(deleted)
    }

    /// JetCache has no broadcast that clears a cache, so each key that the sweep found is announced.
    async fn sweep(kind: TargetKind, pass: &mut SweepPass<'_>, keys: Vec<SweptKey<'_>>) -> Result<(), Error> {
        // Keys must stay while the channel is refused, or the next pass could not find them.
        if !announce(pass, channel(kind), publish(channel(kind), &broadcast(kind, &[]))).await? {
            return Ok(());
        }
        let keys = Vec::from_iter(keys.into_iter().map(|swept| swept.key));
        let types = pass.cache.types(&keys).await?;
        let entries = keys.into_iter().zip(types).filter(|(_, key_type)| may_be_entry(key_type.as_deref()));
        pass.delete(kind, &Vec::from_iter(entries.map(|(key, _)| key))).await
    }

    async fn list(
        _: TargetKind,
        cache: &Cache,
        key: &[u8],
        _: Option<&[u8]>,
        visit: Visitor<'_>,
    ) -> Result<(), Error> {
        if cache.is_of_type(key, KeyType::String).await? {
            visit(key);
        }
        Ok(())
    }

    fn validate(Target { kind, key, .. }: &Target) -> Result<(), String> {
        let name = kind.option(&NAME).unwrap_or_default();
        if key.literals().any(|text| text.contains(name)) {
            return Ok(());
        }
        Err(format!(
            "{key} lacks the cache's name {name:?}; write the whole key as Redis has it, as in {:?}",
            format!("{name}{{id}}")
        ))
    }

    fn oddity(Target { kind, key, .. }: &Target) -> Option<String> {
        let name = kind.option(&NAME)?;
        let rest = key.literals().find_map(|text| Some(text.rsplit_once(name)?.1))?;
        let separator = rest.chars().next().filter(|c| ":._-".contains(*c))?;
        Some(format!(
            "in {key}, a `{separator}` follows the cache's name; if the application's `name` ends in it, write \
             name = \"{name}{separator}\", or its local copies will stay stale"
        ))
    }

    fn needs(target: &Target) -> Vec<Need> {
        vec![Need::Channel(channel(target.kind).into()), Need::Subscriber(channel(target.kind).into())]
    }

    /// A refresh has a lock and a timestamp.
    fn owners_of_side_key(key: &[u8]) -> Vec<&[u8]> {
        [b"_#RL#", b"_#TS#"].into_iter().filter_map(|suffix| key.strip_suffix(suffix)).collect()
    }
}

/// JetCache writes only strings. The type is `None` if Redis would not tell.
fn may_be_entry(key_type: Option<&str>) -> bool {
    matches!(key_type, None | Some("string" | "none"))
}

fn channel(kind: TargetKind) -> &'static [u8] {
    kind.option(&CHANNEL).unwrap_or_default().as_bytes()
}

/// The message that removes the local copies of these Redis keys.
fn broadcast(kind: TargetKind, keys: &[&[u8]]) -> Vec<u8> {
    let name = kind.option(&NAME).unwrap_or_default().as_bytes();
    let mut stream = Stream::default();
    stream
        .begin(&CACHE_MESSAGE)
        .int(TYPE_REMOVE_ALL)
        .string(kind.option(&AREA).unwrap_or("default").as_bytes())
        .string(name)
        .array(&Vec::from_iter(keys.iter().flat_map(|key| local_keys(key, name))))
        .string(b"unstale");
    let message = [&JAVA_ENCODING[..], &stream.0].concat();
    // Over Redisson, a message also passes through Redisson's own codec.
    if kind.option(&CLIENT) == Some("redisson") { kryo::byte_array(&message) } else { message }
}

/// What the local cache may call a Redis key: the text after the cache's name. The name may also occur in
/// the `keyPrefix` before it, so the first few places count.
fn local_keys<'a>(key: &'a [u8], name: &[u8]) -> impl Iterator<Item = Object<'a>> {
    const MAX_PLACES: usize = 8;
    let after_name = (0..key.len()).filter_map(move |at| key[at..].strip_prefix(name)).take(MAX_PLACES);
    after_name.flat_map(|text| {
        // With no `keyConvertor`, the local key is the number itself, and Redis's has its class in front.
        let long = text.strip_prefix(b"Long").and_then(parse_number).map(Object::Long);
        let integer = text.strip_prefix(b"Integer").and_then(parse_number).map(Object::Integer);
        // If only the remote cache has a convertor, a number is in Redis's key as its digits.
        Object::all_printing_as(text).chain(long).chain(integer)
    })
}
