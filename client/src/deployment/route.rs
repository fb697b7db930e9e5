//! Sends each command to the node that has its key, and follows it if its slot is on the move.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use redis::{Arg, Cmd, Pipeline, RedisResult, Value};

use super::{Address, Redis};

const MAX_REDIRECTS: usize = 4;

/// A command's key is its first argument, or a script's first key.
fn key_of(command: &Cmd) -> &[u8] {
    let mut words = command.args_iter().map(|word| if let Arg::Simple(bytes) = word { bytes } else { &[] });
    let skipped = if words.next() == Some(b"EVAL") { 2 } else { 0 };
    words.nth(skipped).unwrap_or_default()
}

/// `EVAL`, which unlike `EVALSHA` needs nothing of a node that has just taken over.
pub fn script(source: &str, keys: &[impl AsRef<[u8]>]) -> Cmd {
    keys.iter().map(AsRef::as_ref).fold(redis::cmd("EVAL").arg(source).arg(keys.len()), Cmd::arg).take()
}

/// A command's number, and whether it needs `ASKING` before it.
type Errand = (usize, bool);

impl Redis {
    /// One result for each command. A command's keys must share a slot. In a Cluster, a node that
    /// fails fails only its own commands.
    pub async fn route(&self, db: u32, commands: Vec<Cmd>) -> RedisResult<Vec<RedisResult<Value>>> {
        let map = self.map().await?;
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        if !map.is_cluster() {
            let mut pipeline = Pipeline::with_capacity(commands.len());
            commands.into_iter().fold(&mut pipeline, Pipeline::add_command);
            let replies = self.send(&mut self.link(&map.nodes[0].address, db).await?, &pipeline).await?;
            return Ok(replies.into_iter().map(Value::extract_error).collect());
        }

        let mut by_node = vec![Vec::new(); map.nodes.len()];
        commands
            .iter()
            .enumerate()
            .for_each(|(number, command)| by_node[map.owner_of(key_of(command))].push((number, false)));
        let mut errands: BTreeMap<_, _> =
            map.nodes.iter().map(|node| node.address.clone()).zip(by_node).collect();
        let mut results = vec![Ok(Value::Nil); commands.len()];
        for _ in 0..=MAX_REDIRECTS {
            let trips = Vec::from_iter(
                std::mem::take(&mut errands).into_iter().filter(|(_, errands)| !errands.is_empty()),
            );
            let replies = join_all(
                trips.iter().map(|(address, errands)| self.run_errands(address, db, errands, &commands)),
            )
            .await;
            for ((address, done), replies) in trips.iter().zip(replies) {
                for (&(number, _), result) in done.iter().zip(replies) {
                    if let Err(error) = &result
                        && let Some(to) =
                            error.redirect_node().and_then(|(to, _)| Address::parse(to, address))
                    {
                        errands.entry(to).or_default().push((number, error.code() == Some("ASK")));
                    }
                    results[number] = result;
                }
            }
        }
        Ok(results)
    }

    async fn run_errands(
        &self,
        address: &Address,
        db: u32,
        errands: &[Errand],
        commands: &[Cmd],
    ) -> Vec<RedisResult<Value>> {
        let mut pipeline = Pipeline::with_capacity(errands.len());
        for &(number, is_asking) in errands {
            if is_asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(commands[number].clone());
        }
        match async { self.send(&mut self.link(address, db).await?, &pipeline).await }.await {
            Ok(replies) => {
                let mut replies = replies.into_iter();
                errands
                    .iter()
                    .map(|&(_, is_asking)| {
                        replies.nth(is_asking.into()).unwrap_or(Value::Nil).extract_error()
                    })
                    .collect()
            }
            Err(error) => vec![Err(error); errands.len()],
        }
    }
}
