//! The least that a feature must ask of the servers, by a program that knows the rows beforehand.

use std::time::Instant;

use anyhow::Result;
use redis::{Cmd, Pipeline};

use super::{Feature, key};
use crate::bench::Bench;

const BATCH: usize = 1000;

pub fn seconds(bench: &Bench, feature: Feature, rows: u64) -> Result<f64> {
    let (mut redis, mut sql, ids) = (bench.redis.connect()?, bench.mysql.root()?, Vec::from_iter(0..rows));
    let (started, mut cursor) = (Instant::now(), Some(0));
    for ids in ids.chunks(BATCH) {
        let each = |command: fn(u64) -> Cmd| {
            ids.iter().map(|&id| command(id)).fold(&mut redis::pipe(), Pipeline::add_command).clone()
        };
        let select = || {
            format!(
                "SELECT id, c0 FROM bench.t WHERE id IN ({})",
                Vec::from_iter(ids.iter().map(u64::to_string)).join(",")
            )
        };
        let stale: Vec<String> = match feature {
            Feature::HashFields => Cmd::hdel("prices", ids).exec(&mut redis).map(|()| Vec::new())?,
            Feature::Tags => {
                each(|id| Cmd::smembers(format!("tag:{id}"))).query::<Vec<Vec<String>>>(&mut redis)?.concat()
            }
            Feature::Streams => {
                let add = |id| {
                    redis::cmd("XADD").arg(&["changed", "MAXLEN", "~", "10000", "*", "item"]).arg(id).take()
                };
                each(add).exec(&mut redis).map(|()| Vec::new())?
            }
            Feature::Patterns => {
                let Some(at) = cursor else { break };
                let (next, keys) = redis::cmd("SCAN")
                    .arg(at)
                    .arg(&["MATCH", "product:*", "COUNT"])
                    .arg(BATCH)
                    .query(&mut redis)?;
                cursor = Some(next).filter(|next| *next != 0_u64);
                keys
            }
            Feature::Lookups => {
                sql.rows::<(u64, String)>(&select())?.into_iter().map(|(id, _)| key(id)).collect()
            }
            Feature::Values | Feature::Warm => {
                let rows =
                    sql.rows::<(u64, String)>(&select())?.into_iter().map(|(id, value)| (key(id), value));
                Cmd::mset(&Vec::from_iter(rows)).exec(&mut redis).map(|()| Vec::new())?
            }
            _ => ids.iter().copied().map(key).collect(),
        };
        if !stale.is_empty() {
            Cmd::unlink(stale).exec(&mut redis)?;
        }
    }
    Ok(started.elapsed().as_secs_f64())
}
