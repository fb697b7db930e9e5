//! The bitmaps of one build of a Bloom filter.

use redis::{Cmd, Value};
use unstale_client::bloom::{BORN_BIT, Layout, READY_BIT};
use unstale_client::deployment::script;

use super::{Cache, Error};
use crate::change::Keys;

/// Setting one item's bits takes Redis about as long as merging this many bytes.
const BYTES_PER_ITEM: usize = 2000;
const BITS_PER_COMMAND: usize = 900;
const COMMANDS_PER_TRIP: usize = 16;
/// Items spread evenly, so a few shards tell how full all are.
const SAMPLED_SHARDS: u32 = 16;

/// Reads and writes the bitmaps of one build of a Bloom filter.
#[derive(Clone, Copy)]
pub struct Shards<'a> {
    pub cache: &'a Cache,
    /// Prefix of the daemon's own Redis keys.
    pub name: &'a str,
    pub filter: &'a str,
    pub layout: Layout,
}

/// The state of a build in Redis.
pub struct Inspection {
    /// Whether every shard is there and ready.
    pub whole: bool,
    /// The share of the bits that are set.
    pub fill: f64,
}

impl Shards<'_> {
    fn key(&self, shard: u32) -> String {
        self.layout.shard_key(self.name, self.filter, shard)
    }

    fn keys(&self) -> impl Iterator<Item = String> {
        (0..self.layout.shards).map(|shard| self.key(shard))
    }

    fn bitmap(&self, offsets: impl Iterator<Item = u32>) -> Vec<u8> {
        let mut bitmap = vec![0; self.layout.shard_bytes()];
        offsets.for_each(|offset| bitmap[offset as usize / 8] |= 0x80 >> (offset % 8));
        bitmap
    }

    pub async fn create(&self) -> Result<(), Error> {
        let empty = self.bitmap([BORN_BIT].into_iter());
        for key in self.keys() {
            self.cache.require::<()>(redis::cmd("SET").arg(key).arg(&empty).take()).await?;
        }
        Ok(())
    }

    /// Takes the hashes in order. Returns false if a shard has been lost since it was made.
    pub async fn add(&self, hashes: &[u128]) -> Result<bool, Error> {
        let (layout, mut whole, mut commands) = (self.layout, true, Vec::new());
        let offsets = |hashes| <[u128]>::iter(hashes).flat_map(move |hash| layout.offsets(*hash));
        for hashes in hashes.chunk_by(|a, b| layout.shard_of(*a) == layout.shard_of(*b)) {
            let key = self.key(layout.shard_of(hashes[0]));
            if hashes.len() > 4 && hashes.len() * BYTES_PER_ITEM > layout.shard_bytes() {
                let merge = script(include_str!("merge_shard.lua"), &[&key, &format!("{key}:merge")])
                    .arg(self.bitmap(offsets(hashes)))
                    .take();
                whole &= self.cache.require::<bool>(merge).await?;
                continue;
            }
            for hashes in hashes.chunks(BITS_PER_COMMAND / layout.hashes as usize) {
                let mut command = redis::cmd("BITFIELD");
                command.arg(&key).arg("GET").arg("u1").arg(BORN_BIT);
                commands.push(
                    offsets(hashes)
                        .fold(&mut command, |command, offset| {
                            command.arg("SET").arg("u1").arg(offset).arg("1")
                        })
                        .take(),
                );
            }
            if commands.len() >= COMMANDS_PER_TRIP {
                whole &= self.all_start_with_one(commands.drain(..)).await?;
            }
        }
        Ok(whole & self.all_start_with_one(commands).await?)
    }

    /// Lets readers use the shards. Returns false if one has been lost since it was made.
    pub async fn seal(&self) -> Result<bool, Error> {
        let sealed = self
            .cache
            .require_all(self.keys().map(|key| script(include_str!("seal_shard.lua"), &[&key])))
            .await?;
        Ok(!sealed.contains(&false))
    }

    pub async fn inspect(&self) -> Result<Inspection, Error> {
        let count = |key| redis::cmd("BITCOUNT").arg(key).arg(1).arg(-1).take();
        let counts: Vec<u64> =
            self.cache.require_all(self.keys().take(SAMPLED_SHARDS as usize).map(count)).await?;
        let fill = counts.iter().sum::<u64>() as f64 / counts.len() as f64 / f64::from(self.layout.bits);
        let ready = |key| redis::cmd("BITFIELD_RO").arg(key).arg("GET").arg("u1").arg(READY_BIT).take();
        Ok(Inspection { whole: self.all_start_with_one(self.keys().map(ready)).await?, fill })
    }

    /// Returns why Redis refused to remove a shard, if it did.
    pub async fn remove(&self) -> Result<Option<String>, Error> {
        Ok(self.cache.unlink(&Keys::from_iter(self.keys())).await?.refusal)
    }

    /// Fails as a write of a shard would if Redis is full, and leaves nothing behind.
    pub async fn probe(&self) -> Result<(), Error> {
        self.cache
            .require_all::<()>([
                redis::cmd("SET").arg(self.key(0)).arg("").take(),
                redis::cmd("UNLINK").arg(self.key(0)).take(),
            ])
            .await
            .map(drop)
    }

    async fn all_start_with_one(&self, commands: impl IntoIterator<Item = Cmd>) -> Result<bool, Error> {
        let replies: Vec<Value> = self.cache.require_all(commands).await?;
        Ok(replies.iter().all(|reply| matches!(reply.as_sequence(), Some([Value::Int(1), ..]))))
    }
}
