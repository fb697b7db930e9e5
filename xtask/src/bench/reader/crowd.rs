//! Many misses on one key at once, from several processes.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use unstale_client::{Cache, Redis};

use crate::bench::{Bench, verdict};

const PROCESSES: usize = 4;
const MISSES_EACH: usize = 250;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let mut members = Vec::new();
    for _ in 0..PROCESSES {
        let mut command = Command::new(std::env::current_exe()?);
        let mut child = command
            .args(["crowd", &bench.redis.url()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(child.stdout.take().context("it has no output")?).lines();
        lines.next();
        members.push((child, lines));
    }
    members.iter_mut().for_each(|(child, _)| drop(child.stdin.take()));
    let mut loads = 0;
    for (mut child, mut lines) in members {
        loads += lines.next().context("a process gave no count")??.parse::<u64>()?;
        ensure!(child.wait()?.success(), "a process failed");
    }
    let misses = PROCESSES * MISSES_EACH;
    println!(
        "\n{misses} misses on one key, over {PROCESSES} processes: {loads} load; target 1: {}",
        verdict(loads == 1)
    );
    Ok(())
}

/// One of the processes. It starts when its input ends, and prints its loads.
pub fn take_part(url: &str) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let cache = Cache::new(&Redis::open(url)?);
        println!("ready");
        std::io::stdin().read_to_end(&mut Vec::new())?;
        let load = async || {
            tokio::time::sleep(Duration::from_millis(200)).await;
            anyhow::Ok(Some("value"))
        };
        try_join_all((0..MISSES_EACH).map(|_| cache.get("crowded", load))).await?;
        println!("{}", cache.stats().loads);
        Ok(())
    })
}
