//! Questions about the keys and the server, none of which changes anything. No command that the daemon can
//! do without is required: where one is refused, the answer is `None`.

use std::collections::{BTreeSet, HashMap};

use redis::{Cmd, FromRedisValue};

use super::{Cache, Error, Scan};

const COMMANDS_PER_TRIP: usize = 1000;
const PEEKED_FIELDS: usize = 250;

/// The keys that a scan of one database finds first, which is as good as at random.
pub struct Sample {
    pub keys: Vec<Vec<u8>>,
    /// How many the database has, as far as is known.
    pub total: u64,
    pub is_whole: bool,
}

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

/// How a Redis server frees memory when it is full.
pub struct Eviction {
    pub policy: String,
    /// Whether `maxmemory` is set.
    pub has_limit: bool,
}

impl Cache {
    pub async fn sample(&self, most: usize) -> Result<Sample, Error> {
        let (mut scan, mut keys) = (Scan::new(b""), BTreeSet::new());
        while keys.len() <= most
            && let Some(page) = scan.next(self).await?
        {
            keys.extend(page);
        }
        let (found, is_whole) = (keys.len() as u64, keys.len() <= most);
        let total = if is_whole { found } else { self.size().await?.unwrap_or(found) };
        Ok(Sample { keys: Vec::from_iter(keys), total, is_whole })
    }

    /// The fields of a section of `INFO`, for each primary that shows them.
    async fn info(&self, section: &str) -> Result<Vec<HashMap<String, String>>, Error> {
        let mut all = Vec::new();
        for node in &self.redis.map().await?.nodes {
            let ask = async {
                let mut link = self.redis.link(&node.address, self.db).await?;
                self.redis.ask::<String>(&mut link, redis::cmd("INFO").arg(section).take()).await
            };
            let Ok(text) = ask.await else { continue };
            let fields = text.lines().filter_map(|line| line.split_once(':'));
            all.push(fields.map(|(name, value)| (name.into(), value.into())).collect());
        }
        Ok(all)
    }

    /// The number of keys in each database that has any.
    pub async fn sizes(&self) -> Result<HashMap<u32, u64>, Error> {
        let size = |(name, value): (String, String)| {
            let keys = value.strip_prefix("keys=")?.split(',').next()?.parse::<u64>().ok()?;
            Some((name.strip_prefix("db")?.parse::<u32>().ok()?, keys))
        };
        let mut sizes = HashMap::new();
        for (db, keys) in self.info("keyspace").await?.into_iter().flatten().filter_map(size) {
            *sizes.entry(db).or_default() += keys;
        }
        Ok(sizes)
    }

    pub async fn size(&self) -> Result<Option<u64>, Error> {
        Ok(self.sizes().await?.remove(&self.db))
    }

    /// That of the primary which evicts most freely. It needs no `CONFIG`, which hosted forms block.
    pub async fn eviction(&self) -> Result<Option<Eviction>, Error> {
        let of_node = |mut fields: HashMap<String, String>| {
            let has_limit = fields.get("maxmemory").is_some_and(|bytes| bytes != "0");
            Some(Eviction { policy: fields.remove("maxmemory_policy")?, has_limit })
        };
        let all = self.info("memory").await?.into_iter().filter_map(of_node);
        Ok(all.max_by_key(|node| (node.policy.starts_with("allkeys"), node.has_limit)))
    }

    async fn ask_each<T: FromRedisValue>(
        &self,
        keys: &[impl AsRef<[u8]>],
        command: impl Fn(&[u8]) -> Cmd,
    ) -> Result<Vec<Option<T>>, Error> {
        let mut answers = Vec::new();
        for keys in keys.chunks(COMMANDS_PER_TRIP) {
            let replies = self.send_all::<Option<T>>(keys.iter().map(|key| command(key.as_ref()))).await?;
            answers.extend(replies.into_iter().map(|reply| reply.ok().flatten()));
        }
        Ok(answers)
    }

    /// `none` for a key that is not there.
    pub async fn types(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<String>>, Error> {
        self.ask_each(keys, |key| redis::cmd("TYPE").arg(key).take()).await
    }

    pub async fn count_without_ttl(&self, keys: &[Vec<u8>]) -> Result<usize, Error> {
        let ttls = self.ask_each::<i64>(keys, |key| redis::cmd("TTL").arg(key).take()).await?;
        Ok(ttls.into_iter().filter(|ttl| *ttl == Some(-1)).count())
    }

    /// In a Cluster, `MEMORY` is routed by its second word at first, and then redirected.
    pub async fn bytes_of(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<u64>>, Error> {
        self.ask_each(keys, |key| redis::cmd("MEMORY").arg("USAGE").arg(key).take()).await
    }

    /// The start of each string. `None` for a key of another type.
    pub async fn peek(&self, keys: &[impl AsRef<[u8]>], bytes: usize) -> Result<Vec<Option<Vec<u8>>>, Error> {
        self.ask_each(keys, |key| redis::cmd("GETRANGE").arg(key).arg(0).arg(bytes - 1).take()).await
    }

    pub async fn peek_field(&self, hash: &[u8], field: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        Ok(self
            .ask_each(&[hash], |hash| redis::cmd("HGET").arg(hash).arg(field).take())
            .await?
            .pop()
            .flatten())
    }

    /// The fields of a hash with their values: all of a small one, and some of a large one.
    pub async fn peek_hash(&self, hash: &[u8]) -> Result<Option<Fields>, Error> {
        let command =
            |hash: &[u8]| redis::cmd("HSCAN").arg(hash).arg(0).arg("COUNT").arg(PEEKED_FIELDS).take();
        let page: Option<(u64, Fields)> = self.ask_each(&[hash], command).await?.pop().flatten();
        Ok(page.map(|(_, fields)| fields))
    }
}
