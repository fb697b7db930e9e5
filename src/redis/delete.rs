//! The deletes that the kinds of target are built from.

use redis::Cmd;
use unstale_client::deployment::slot_of;

use super::{Cache, Error};
use crate::change::{COUNTED_RULES, Keys, RuleId};

/// Short commands keep Redis answering others. It also takes about a tenth less time for each key than
/// in commands of a thousand.
pub const KEYS_PER_COMMAND: usize = 64;

/// An entry, with the rule that it counts for.
type CountedKey<'a> = (Option<RuleId>, &'a [u8]);

/// The result of sending one batch of entries to Redis.
#[derive(Debug, Default)]
pub struct Deleted {
    /// How many of the keys were there.
    pub found: u64,
    /// A rule, how many of its entries Redis accepted, and how many keys those found. A rule may recur.
    pub by_rule: Vec<(RuleId, u64, u64)>,
    /// The entries that Redis refused, in the order in which they were given.
    pub refused: Keys,
    /// Why the first of those was refused.
    pub refusal: Option<String>,
}

impl Deleted {
    /// Records that Redis accepted `landed` entries of a rule, and removed `found` things for them.
    pub fn count(&mut self, rule: Option<RuleId>, landed: usize, found: u64) {
        self.found += found;
        self.by_rule.extend(rule.map(|rule| (rule, landed as u64, found)));
    }

    /// Records that Redis refused an entry, which names `key`.
    pub fn refuse(&mut self, (rule, entry): CountedKey, key: &[u8], why: &str) {
        self.refused.count_for(rule).push(entry);
        self.refusal.get_or_insert_with(|| describe_refusal(key, why));
    }
}

/// Says which key Redis refused and why, in a form that is safe to log.
pub fn describe_refusal(key: &[u8], why: &str) -> String {
    format!("\"{}\": {why}", key[..key.len().min(200)].escape_ascii())
}

impl Cache {
    /// Remembers that rows have given these keys, which later tells sweeps that they are copies.
    pub fn note_keys_of_rows(&self, keys: &Keys) {
        self.recent.add(self.db, keys);
    }

    /// Deletes whole keys. One that Redis refuses does not keep the others from being deleted.
    pub async fn unlink(&self, keys: &Keys) -> Result<Deleted, Error> {
        self.loads.overtake(self.db, keys.iter());
        let mut deleted = Deleted::default();
        let (shares, commands) = Unlinks::of(keys, self.redis.map().await?.is_cluster());
        let replies = self.send_all::<u64>(commands).await?;
        let all_landed = replies.iter().all(Result::is_ok);
        for ((rule, keys), reply) in shares.into_iter().zip(replies) {
            deleted.count(rule, if all_landed { keys } else { 0 }, reply.unwrap_or(0));
        }
        // One key that is refused, or on its way to another node, fails its whole command.
        if !all_landed {
            let one_by_one = self.send_all(keys.iter().map(Cmd::unlink)).await?;
            for ((rule, key), reply) in keys.with_rules().zip(one_by_one) {
                match reply {
                    Ok(found) => deleted.count(rule, 1, found),
                    Err(why) => deleted.refuse((rule, key), key, &why),
                }
            }
        }
        Ok(deleted)
    }

    /// Sends `command(key, parts)` for entries that are pairs of a key and a part. Neighbours with the same
    /// key and rule share a command, up to `most` of them.
    pub async fn send_for_pairs(
        &self,
        entries: &Keys,
        most: usize,
        command: impl Fn(&[u8], &[&[u8]]) -> Cmd,
    ) -> Result<Deleted, Error> {
        let (entries, key) = (Vec::from_iter(entries.with_rules()), |entry| Keys::split_pair(entry).0);
        let groups = entries.chunk_by(|a, b| (a.0, key(a.1)) == (b.0, key(b.1)));
        let groups = Vec::from_iter(groups.flat_map(|group| group.chunks(most)));
        let commands = groups.iter().map(|group| {
            command(key(group[0].1), &Vec::from_iter(group.iter().map(|entry| Keys::split_pair(entry.1).1)))
        });
        let mut deleted = Deleted::default();
        for (group, reply) in groups.iter().zip(self.send_all(commands).await?) {
            match reply {
                Ok(redis::Value::Int(found)) => deleted.count(group[0].0, group.len(), found.unsigned_abs()),
                Ok(_) => deleted.count(group[0].0, group.len(), 0),
                Err(why) => group.iter().for_each(|&entry| deleted.refuse(entry, key(entry.1), &why)),
            }
        }
        Ok(deleted)
    }
}

/// Groups keys into `UNLINK` commands. Redis says only how many of a command's keys it found, so rules
/// never share a command.
struct Unlinks {
    commands: Vec<Cmd>,
    /// For each command, its rule and how many keys it has.
    shares: Vec<(Option<RuleId>, usize)>,
    /// For no rule and then for each, its latest command, counted from 1.
    latest: [u32; COUNTED_RULES + 2],
    key_bytes: usize,
}

impl Unlinks {
    fn of(keys: &Keys, is_cluster: bool) -> (Vec<(Option<RuleId>, usize)>, Vec<Cmd>) {
        let key_bytes = keys.size() / keys.len().max(1);
        let mut all = Self { commands: Vec::new(), shares: Vec::new(), latest: [0; _], key_bytes };
        if is_cluster {
            let mut entries = Vec::from_iter(keys.with_rules().map(|entry| (slot_of(entry.1), entry)));
            entries.sort_unstable_by_key(|(slot, _)| *slot);
            for slot in entries.chunk_by(|a, b| a.0 == b.0) {
                all.add(slot.iter().map(|(_, entry)| *entry), 1);
            }
        } else {
            all.add(keys.with_rules(), keys.mean_run().min(KEYS_PER_COMMAND));
        }
        (all.shares, all.commands)
    }

    /// Adds keys that share no command with earlier ones. A new command has room for `expected` keys.
    fn add<'a>(&mut self, entries: impl Iterator<Item = CountedKey<'a>>, expected: usize) {
        let earlier = self.commands.len() as u32;
        for (rule, key) in entries {
            let latest = &mut self.latest[rule.map_or(0, |rule| rule + 1)];
            if *latest <= earlier || self.shares[*latest as usize - 1].1 == KEYS_PER_COMMAND {
                self.commands.push(
                    Cmd::with_capacity(1 + expected, 8 + expected * self.key_bytes).arg("UNLINK").take(),
                );
                self.shares.push((rule, 0));
                *latest = self.commands.len() as u32;
            }
            self.commands[*latest as usize - 1].arg(key);
            self.shares[*latest as usize - 1].1 += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mingled_rules_take_a_command_each() {
        let mut keys = Keys::default();
        (0..160).for_each(|id| keys.count_for(Some(id % 2)).push(format!("{}:{id}", id % 2).as_bytes()));
        let (shares, commands) = Unlinks::of(&keys, false);
        assert_eq!(shares, [(Some(0), 64), (Some(1), 64), (Some(0), 16), (Some(1), 16)]);
        assert!(commands[3].get_packed_command().ends_with(b"1:159\r\n"));
        keys.forget_rules();
        assert_eq!(Unlinks::of(&keys, false).0, [(None, 64), (None, 64), (None, 32)]);

        let mut keys = Keys::default();
        for (rule, key) in [(0, "{a}1"), (0, "{b}1"), (1, "{a}2"), (0, "{a}3")] {
            keys.count_for(Some(rule)).push(key.as_bytes());
        }
        let mut shares = Unlinks::of(&keys, true).0;
        shares.sort();
        assert_eq!(shares, [(Some(0), 1), (Some(0), 2), (Some(1), 1)], "nor do slots share one");
    }
}
