//! sysbench's write workload: two updates, a delete and an insert in each transaction.

use std::collections::HashSet;
use std::process::Command;

use anyhow::Result;
use redis::TypedCommands;
use tempfile::TempDir;
use xtask::install::{Prefix, Unavailable, debian};
use xtask::process::{Process, output};
use xtask::servers::Sql;
use xtask::wait_for;

use crate::bench::Bench;

pub const RULE: &str = "[[rule]]\ntable = \"bench.sbtest1\"\nkeys = [\"sbtest:{id}\"]\n";
const PER_SECOND: u32 = 250;
const ROWS: u64 = 20_000;

pub struct Sysbench {
    prefix: Prefix,
    folder: TempDir,
}

impl Sysbench {
    /// Installs it, and has it make its table.
    pub fn prepare(bench: &Bench) -> Result<Self> {
        let prefix =
            debian::unpack("sysbench", &["sysbench"], &[])?.ok_or(Unavailable("it needs apt-get"))?;
        let sysbench = Self { prefix, folder: tempfile::tempdir()? };
        output(sysbench.command(bench).arg("prepare"))?;
        Ok(sysbench)
    }

    fn command(&self, bench: &Bench) -> Command {
        let mut command = self.prefix.command("sysbench");
        command.current_dir(self.prefix.path.join("share/sysbench")).args([
            "./oltp_write_only.lua",
            "--mysql-host=127.0.0.1",
            &format!("--mysql-port={}", bench.mysql.port),
            "--mysql-user=peer",
            "--mysql-password=demo-password",
            "--mysql-db=bench",
            &format!("--table-size={ROWS}"),
        ]);
        command
    }

    /// Runs it for as long as `measure` takes. Then just the changed rows must have lost their keys.
    pub fn during<T>(&self, bench: &Bench, measure: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut sql = bench.mysql.root()?;
        sql.run("USE bench; SET sql_log_bin = 0; CREATE TEMPORARY TABLE earlier (PRIMARY KEY (id)) SELECT * FROM sbtest1")?;
        bench.put("sbtest", ROWS + 1, 1)?;
        let mut command = self.command(bench);
        command.args([
            &format!("--rate={PER_SECOND}"),
            "--threads=2",
            "--time=600",
            "--rand-type=uniform",
            "run",
        ]);
        let mut process = Process::spawn(&mut command, &self.folder.path().join("log"))?;
        process.wait_until("sysbench writes", || changed(&mut sql).is_ok_and(|ids| !ids.is_empty()))?;
        let measured = measure()?;
        process.wait_until("the end of the measurement", || true)?;
        drop(process);

        let (mut redis, keys) =
            (bench.redis.connect()?, Vec::from_iter((0..=ROWS).map(|id| format!("sbtest:{id}"))));
        wait_for("just the rows that sysbench changed to lose their keys", || {
            let gone = (0..).zip(redis.mget(&keys)?).filter(|(_, value)| value.is_none());
            Ok(HashSet::from_iter(gone.map(|(id, _)| id)) == changed(&mut sql)?)
        })?;
        Ok(measured)
    }
}

fn changed(sql: &mut Sql) -> Result<HashSet<u64>> {
    let ids =
        "SELECT id FROM sbtest1 now JOIN earlier USING (id) WHERE now.k != earlier.k OR now.c != earlier.c";
    Ok(HashSet::from_iter(sql.rows::<u64>(ids)?))
}
