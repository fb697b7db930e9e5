//! One round of deletes, of any kind of target.

use std::collections::BTreeSet;

use redis::Cmd;
use unstale_client::deployment::slot_of;

use super::{Cache, Error};
use crate::change::{Keys, Op, Round};

/// Short commands keep Redis answering others, and some hosted forms limit the arguments.
const KEYS_PER_COMMAND: usize = 1000;
/// About how many entries a stream keeps.
const STREAM_LENGTH: usize = 10_000;

#[derive(Debug, Default)]
pub struct Deleted {
    /// How many of the keys were there.
    pub found: u64,
    /// In the order in which they were given.
    pub refused: Keys,
    /// Why the first of those was refused.
    pub refusal: Option<String>,
}

impl Deleted {
    pub(super) fn refuse(&mut self, entry: &[u8], key: &[u8], why: &str) {
        self.refused.push(entry);
        self.refusal.get_or_insert_with(|| explain(key, why));
    }
}

fn explain(key: &[u8], why: &str) -> String {
    format!("\"{}\": {why}", key[..key.len().min(200)].escape_ascii())
}

fn append(stream: &[u8], field: &str, value: &[u8]) -> Cmd {
    redis::cmd("XADD")
        .arg(stream)
        .arg("MAXLEN")
        .arg("~")
        .arg(STREAM_LENGTH)
        .arg("*")
        .arg(field)
        .arg(value)
        .take()
}

impl Cache {
    pub async fn delete(&self, op: Op, round: Round, entries: &Keys) -> Result<Deleted, Error> {
        match op {
            Op::Unlink => self.unlink(entries).await,
            Op::Tag => Box::pin(self.clear_tags(entries, round)).await,
            Op::HashField => {
                let hdel = |key: &[u8], fields: &[&[u8]]| redis::cmd("HDEL").arg(key).arg(fields).take();
                Box::pin(self.for_pairs(entries, KEYS_PER_COMMAND, hdel)).await
            }
            Op::Stream => {
                Box::pin(self.for_pairs(entries, 1, |stream, items| append(stream, "item", items[0]))).await
            }
            Op::Refresh { .. } => {
                let key = |entry| Keys::split_pair(entry).0;
                let deleted = Box::pin(self.unlink(&entries.iter().map(key).collect())).await?;
                let refused = BTreeSet::from_iter(deleted.refused.iter());
                let refused = entries.iter().filter(|entry| refused.contains(key(entry))).collect();
                Ok(Deleted { refused, ..deleted })
            }
            Op::Lookup(_) => Err(Error::Refused("a lookup is not a delete".into())),
        }
    }

    pub async fn unlink(&self, keys: &Keys) -> Result<Deleted, Error> {
        self.loads.overtake(self.db, keys.iter());
        let mut deleted = Deleted::default();
        let is_cluster = self.redis.map().await?.is_cluster();
        let commands =
            if is_cluster { unlinks_by_slot(keys) } else { unlinks(keys, KEYS_PER_COMMAND).collect() };
        match self.send_all::<u64>(commands).await?.into_iter().sum() {
            Ok(found) => deleted.found = found,
            // One key that is refused, or on its way to another node, fails its whole command.
            Err(_) => {
                for (key, reply) in keys.iter().zip(self.send_all::<u64>(unlinks(keys, 1)).await?) {
                    deleted.found += reply.inspect_err(|why| deleted.refuse(key, key, why)).unwrap_or(0);
                }
            }
        }
        Ok(deleted)
    }

    /// Tells a stream's readers that any item may have changed. Returns why that was refused, if it was.
    pub async fn announce_sweep(&self, stream: &[u8]) -> Result<Option<String>, Error> {
        let refusal = self.send_all::<()>([append(stream, "all", b"1")]).await?.pop().and_then(Result::err);
        Ok(refusal.filter(|why| !why.contains("WRONGTYPE")).map(|why| explain(stream, &why)))
    }

    /// Neighbours with the same key share a command, up to `most` of them.
    async fn for_pairs(
        &self,
        entries: &Keys,
        most: usize,
        command: impl Fn(&[u8], &[&[u8]]) -> Cmd,
    ) -> Result<Deleted, Error> {
        let (entries, key) = (Vec::from_iter(entries.iter()), |entry| Keys::split_pair(entry).0);
        let groups =
            Vec::from_iter(entries.chunk_by(|a, b| key(*a) == key(*b)).flat_map(|group| group.chunks(most)));
        let commands = groups.iter().map(|group| {
            command(key(group[0]), &Vec::from_iter(group.iter().map(|entry| Keys::split_pair(entry).1)))
        });
        let mut deleted = Deleted::default();
        for (group, reply) in groups.iter().zip(self.send_all(commands).await?) {
            match reply {
                Ok(redis::Value::Int(found)) => deleted.found += found.unsigned_abs(),
                Ok(_) => {}
                Err(why) => group.iter().for_each(|entry| deleted.refuse(entry, key(entry), &why)),
            }
        }
        Ok(deleted)
    }
}

fn unlinks_by_slot(keys: &Keys) -> Vec<Cmd> {
    let mut keys = Vec::from_iter(keys.iter().map(|key| (slot_of(key), key)));
    keys.sort_unstable_by_key(|(slot, _)| *slot);
    let groups = keys.chunk_by(|a, b| a.0 == b.0).flat_map(|group| group.chunks(KEYS_PER_COMMAND));
    groups
        .map(|group| group.iter().map(|(_, key)| key).fold(&mut redis::cmd("UNLINK"), Cmd::arg).take())
        .collect()
}

fn unlinks(keys: &Keys, most: usize) -> impl Iterator<Item = Cmd> {
    let (commands, mut rest) = (keys.len().div_ceil(most), keys.iter());
    (0..commands).map(move |_| {
        let mut command = Cmd::with_capacity(1 + most.min(keys.len()), keys.size() / commands + 8);
        rest.by_ref().take(most).fold(command.arg("UNLINK"), Cmd::arg);
        command
    })
}
