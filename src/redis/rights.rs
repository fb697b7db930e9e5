//! Finds out what this user may do, without doing it. Redis checks rights before it reads a command's
//! arguments, so each trial is one that changes nothing, or one that is sure to be rejected after that.

use super::{Cache, Error, probe_key};

/// A part of the daemon's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Mark,
    Hashes,
    Tags,
    Streams,
    Values,
    Filters,
    Cluster,
    Identity,
    Barriers,
}

impl Need {
    /// `KEY` stands for a key of the daemon's own that never exists.
    fn trials(self) -> &'static [&'static str] {
        match self {
            Self::Mark => &["HMGET KEY f", "HDEL KEY f", "HSET KEY f v unpaired"],
            Self::Hashes => &["TYPE KEY", "HSCAN KEY 0"],
            Self::Tags => &["TYPE KEY", "SSCAN KEY 0", "SREM KEY m"],
            Self::Streams => &["XADD KEY NOMKSTREAM * f v"],
            Self::Values => &["SET KEY v XX", "GET KEY"],
            Self::Filters => &[
                "SET KEY v XX",
                "GETBIT KEY 0",
                "SETBIT KEY -1 1",
                "BITOP NEITHER KEY KEY",
                "BITCOUNT KEY",
                "BITFIELD KEY GET u1 0",
                "BITFIELD_RO KEY GET u1 0",
            ],
            Self::Cluster => &["CLUSTER NODES"],
            Self::Identity => &["INFO server"],
            Self::Barriers => &["PING", "PUBLISH KEY nothing"],
        }
    }
}

fn is_forbidden<T>(reply: &Result<T, String>) -> bool {
    let signs = ["NOPERM", "NoPerm", "no permissions", "unknown command"];
    reply.as_ref().is_err_and(|why| signs.iter().any(|sign| why.contains(sign)))
}

impl Cache {
    /// The commands for this work that are refused or renamed, as an ACL names them.
    pub async fn missing_commands(&self, name: &str, need: Need) -> Result<Vec<String>, Error> {
        let key = probe_key(name);
        let command = |trial: &&str| {
            let words = trial.split(' ').map(|word| if word == "KEY" { &key } else { word });
            redis::Cmd::new().arg(Vec::from_iter(words)).take()
        };
        let replies = self.send_all::<redis::Value>(need.trials().iter().map(command)).await?;
        let refused = need.trials().iter().zip(replies).filter(|(_, reply)| is_forbidden(reply));
        let mut missing = Vec::from_iter(refused.map(|(trial, _)| match trial.split_once(' ') {
            Some(("CLUSTER", part)) => format!("+cluster|{part}").to_lowercase(),
            first => format!("+{}", first.map_or(*trial, |(command, _)| command)).to_lowercase(),
        }));
        if need == Need::Barriers && !self.may_subscribe(name).await? {
            missing.extend(["+subscribe".into(), format!("&{name}:*")]);
        }
        Ok(missing)
    }

    async fn may_subscribe(&self, name: &str) -> Result<bool, Error> {
        let (channel, is_subscribed) =
            (unstale_client::mark::barrier_channel(name), tokio::sync::Notify::new());
        tokio::select! {
            ended = self.listen(&channel, |_| is_subscribed.notify_one()) => match ended {
                Err(away @ Error::Unavailable(_)) => Err(away),
                _ => Ok(false),
            },
            () = is_subscribed.notified() => Ok(true),
        }
    }

    /// For each key, whether the user's key patterns keep it from being deleted.
    pub async fn are_off_limits(&self, keys: &[Vec<u8>]) -> Result<Vec<bool>, Error> {
        // The keys that a script declares are checked, though it touches none.
        let trial = |key| redis::cmd("EVAL").arg("return 1").arg(1).arg(key).take();
        let mut verdicts = Vec::from_iter(
            self.send_all::<redis::Value>(keys.iter().map(trial)).await?.iter().map(is_forbidden),
        );
        // That takes the right to read too. For one who may only write, try a longer key that nobody has.
        let unique = format!(":{:032x}", fastrand::u128(..));
        for (key, verdict) in keys.iter().zip(&mut verdicts).filter(|(_, is_refused)| **is_refused) {
            let unlink = redis::cmd("UNLINK").arg([key, unique.as_bytes()].concat()).take();
            *verdict = self.send_all::<u64>([unlink]).await?.iter().any(is_forbidden);
        }
        Ok(verdicts)
    }
}
