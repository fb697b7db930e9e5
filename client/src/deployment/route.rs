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

/// What is sent to one node.
#[derive(Default)]
struct Trip {
    pipeline: Pipeline,
    /// The place of each command's result. `None` for an `ASKING`.
    numbers: Vec<Option<usize>>,
}

impl Trip {
    fn add(&mut self, number: Option<usize>, command: Cmd) {
        self.numbers.push(number);
        self.pipeline.add_command(command);
    }
}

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

        let mut results = vec![Ok(Value::Nil); commands.len()];
        let mut by_node =
            Vec::from_iter(map.nodes.iter().map(|node| (node.address.clone(), Trip::default())));
        for (number, command) in commands.into_iter().enumerate() {
            by_node[map.owner_of(key_of(&command))].1.add(Some(number), command);
        }
        let mut next = BTreeMap::from_iter(by_node.into_iter().filter(|(_, trip)| !trip.numbers.is_empty()));
        for _ in 0..=MAX_REDIRECTS {
            let trips = std::mem::take(&mut next);
            let replies =
                join_all(trips.iter().map(|(address, trip)| self.make_trip(address, db, trip))).await;
            for ((address, trip), replies) in trips.iter().zip(replies) {
                for ((&number, command), result) in
                    trip.numbers.iter().zip(trip.pipeline.cmd_iter()).zip(replies)
                {
                    let Some(number) = number else { continue };
                    if let Err(error) = &result
                        && let Some(to) =
                            error.redirect_node().and_then(|(to, _)| Address::parse(to, address))
                    {
                        let again = next.entry(to).or_default();
                        if error.code() == Some("ASK") {
                            again.add(None, redis::cmd("ASKING"));
                        }
                        again.add(Some(number), command.clone());
                    }
                    results[number] = result;
                }
            }
        }
        Ok(results)
    }

    async fn make_trip(&self, address: &Address, db: u32, trip: &Trip) -> Vec<RedisResult<Value>> {
        match async { self.send(&mut self.link(address, db).await?, &trip.pipeline).await }.await {
            Ok(replies) => replies.into_iter().map(Value::extract_error).collect(),
            Err(error) => vec![Err(error); trip.numbers.len()],
        }
    }
}
