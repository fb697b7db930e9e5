//! Clearing a backlog, beside `mysqlbinlog --raw` copying it. Both are timed from launch.

use std::time::Instant;

use anyhow::Result;
use futures_util::TryStreamExt;
use mysql_async::{BinlogStreamRequest, Conn, Opts, OptsBuilder};
use redis::TypedCommands;
use xtask::daemon::Daemon;
use xtask::mark::MARK;
use xtask::process::output;
use xtask::servers::{Kafka, Sql};
use xtask::wait_for;

use super::{Bench, RULE, quantile, verdict};

const ROUNDS: usize = 5;
/// As ratios to the time of `mysqlbinlog --raw`.
pub const EMBEDDED_TARGET: f64 = 1.0;
pub const KAFKA_TARGET: f64 = 1.5;

pub struct Backlog {
    pub name: &'static str,
    pub rows: u64,
    pub rows_per_commit: u64,
    /// Beside the id and the counter.
    columns: usize,
    /// Commits go round this many tables.
    pub tables: u64,
    config: String,
}

impl Backlog {
    pub fn new(name: &'static str, rows: f64, rows_per_commit: u64) -> Self {
        Self { name, rows: rows as u64, rows_per_commit, columns: 2, tables: 1, config: RULE.into() }
    }

    /// Makes the tables, and a procedure that updates each of their rows once.
    pub fn prepare(&self, bench: &Bench) -> Result<Sql> {
        let Self { rows, rows_per_commit, tables, .. } = self;
        let kinds = [
            ("VARCHAR(64)", "MD5(n)"),
            ("DATETIME(3)", "'2030-01-01' + INTERVAL n SECOND"),
            ("DECIMAL(12, 2)", "n / 7"),
            ("BIGINT", "n * 31"),
            ("TEXT", "SHA2(n, 256)"),
            ("DOUBLE", "n / 3"),
        ];
        let columns = kinds
            .iter()
            .cycle()
            .take(self.columns)
            .enumerate()
            .map(|(i, (kind, value))| (format!("c{i} {kind}"), *value));
        let (mut sql, share) = (bench.fresh_table(*rows, &Vec::from_iter(columns))?, rows / tables);
        sql.run("SET sql_log_bin = 0")?;
        let mut updates = String::new();
        for index in 0..*tables {
            let (table, first) = (if *tables == 1 { "t".into() } else { format!("t{index}") }, index * share);
            if *tables > 1 {
                sql.run(&format!(
                    "CREATE TABLE {table} LIKE t; INSERT INTO {table} SELECT * FROM t WHERE id >= \
                     {first} LIMIT {share}"
                ))?;
            }
            updates += &format!(
                "UPDATE {table} SET v = v + 1 WHERE id BETWEEN {first} + n AND {first} + n + {rows_per_commit} - 1;"
            );
        }
        let each = format!("WHILE n < {share} DO {updates} SET n = n + {rows_per_commit}; END WHILE;");
        sql.run(&format!(
            "CREATE PROCEDURE churn() BEGIN DECLARE n BIGINT DEFAULT 0; {each} END; SET sql_log_bin = 1"
        ))?;
        Ok(sql)
    }
}

pub fn of_rows(scale: f64) -> Vec<Backlog> {
    let wide = Backlog { columns: 18, ..Backlog::new("20 columns", 5e5 * scale, 100) };
    vec![
        Backlog::new("100-row commits", 2e6 * scale, 100),
        wide,
        Backlog::new("1-row commits", 3e5 * scale, 1),
    ]
}

pub fn of_rules(scale: f64) -> Vec<Backlog> {
    let backlog = |name, tables, config| Backlog { tables, config, ..Backlog::new(name, 1e6 * scale, 100) };
    let rule_for = |table: String| RULE.replace("bench.t", &format!("bench.{table}"));
    let filters = r#""product:{id|div:1}", "sum:{c0|trim|upper|md5}", "day:{c1|date:%Y%m%d}:{id|mod:16}""#;
    vec![
        backlog("one rule", 1, RULE.into()),
        backlog("1,000 rules", 1000, (0..1000).map(|index| rule_for(format!("t{index}"))).collect()),
        backlog("1,000 tables", 1000, rule_for("t*".into())),
        backlog("3 keys, filters", 1, RULE.replace("\"product:{id}\"", filters)),
    ]
}

pub fn run(bench: &Bench, backlogs: Vec<Backlog>) -> Result<()> {
    let kafka = Kafka::start()?;
    println!(
        "\nBacklogs of updates: median seconds of {ROUNDS} rounds, and the ratio to mysqlbinlog --raw (its range)"
    );
    println!(
        "{:<16} {:>9} {:>11}  {:<27} {:>9}  {:<27} {:<27} {:>8}  targets {EMBEDDED_TARGET:.1}x, with Kafka {KAFKA_TARGET}x",
        "",
        "rows",
        "mysqlbinlog",
        "1 in 10 cached",
        "rows/s",
        "the same with Kafka",
        "all cached",
        "peak MiB"
    );
    for backlog in backlogs {
        let (Backlog { name, rows, .. }, mut sql) = (&backlog, backlog.prepare(bench)?);
        let (rows, mut replay) = (*rows, Replay::from_here(bench, &backlog.config)?);
        sql.run("CALL churn()")?;

        let [mut floor, mut tenth, mut with_kafka, mut all] = [const { Vec::new() }; 4];
        for _ in 0..ROUNDS {
            floor.push(copy_log(bench, "binlog.000001")?);
            for (times, step, kafka) in
                [(&mut tenth, 10, None), (&mut with_kafka, 10, Some(&kafka)), (&mut all, 1, None)]
            {
                bench.cache(rows, step)?;
                times.push(replay.clear(bench, kafka)?);
            }
        }
        let median = |times: &[f64]| quantile(times, 0.5);
        let ratios =
            |times: &[f64]| Vec::from_iter(times.iter().zip(&floor).map(|(time, floor)| time / floor));
        let cell = |times: &[f64]| {
            let [low, middle, high] = [0.0, 0.5, 1.0].map(|share| quantile(&ratios(times), share));
            format!("{:.2}  {middle:.2}x ({low:.2}-{high:.2})", median(times))
        };
        let met = [(&tenth, EMBEDDED_TARGET), (&with_kafka, KAFKA_TARGET)]
            .map(|(times, target)| verdict(median(&ratios(times)) <= target));
        println!(
            "{name:<16} {rows:>9} {:>11.2}  {:<27} {:>9.0}  {:<27} {:<27} {:>8.0}  {}",
            median(&floor),
            cell(&tenth),
            rows as f64 / median(&tenth),
            cell(&with_kafka),
            cell(&all),
            replay.peak_mebibytes,
            if backlog.config == RULE { met.join(", ") } else { String::new() }
        );
    }
    Ok(())
}

/// The seconds that `mysqlbinlog --raw` takes from the start of that file to the log's end.
pub fn copy_log(bench: &Bench, file: &str) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let mut copy = bench.mysql.prefix.command("mysqlbinlog");
    copy.args([
        "--no-defaults",
        "--raw",
        "--read-from-remote-server",
        "--to-last-log",
        "--ssl-mode=DISABLED",
        "--get-server-public-key",
    ]);
    copy.args(["--host=127.0.0.1", "--user=unstale", &format!("--port={}", bench.mysql.port), file]);
    let started = Instant::now();
    output(copy.current_dir(&folder).env("MYSQL_PWD", "demo-password"))?;
    Ok(started.elapsed().as_secs_f64())
}

/// The seconds that `mysql_async` takes to hand over each event from that file on.
pub fn read_events(bench: &Bench, file: &str) -> Result<f64> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let conn =
            Conn::new(OptsBuilder::from_opts(Opts::from_url(&bench.mysql.url())?).prefer_socket(false))
                .await?;
        let request =
            BinlogStreamRequest::new(3000).with_filename(file.as_bytes()).with_pos(4).with_non_blocking();
        let started = Instant::now();
        let mut events = conn.get_binlog_stream(request).await?;
        while events.try_next().await?.is_some() {}
        Ok(started.elapsed().as_secs_f64())
    })
}

/// The seconds that Redis takes for the deletes of a backlog, sent in one piece that is made beforehand.
pub fn unlink_all(bench: &Bench, rows: u64) -> Result<f64> {
    let (mut redis, mut pipeline) = (bench.redis.connect()?, redis::pipe());
    for ids in Vec::from_iter(0..rows).chunks(1000) {
        pipeline.unlink(Vec::from_iter(ids.iter().map(|id| format!("product:{id}"))));
    }
    let (commands, started) = (pipeline.get_packed_pipeline(), Instant::now());
    redis.send_packed_command(&commands)?;
    (0..pipeline.len()).try_for_each(|_| redis.recv_response().map(drop))?;
    Ok(started.elapsed().as_secs_f64())
}

/// A daemon that can be launched from one place in the log, again and again.
pub struct Replay {
    daemon: Daemon,
    config: String,
    mark: Vec<u8>,
    pub peak_mebibytes: f64,
}

impl Replay {
    pub fn from_here(bench: &Bench, config: &str) -> Result<Self> {
        let daemon = bench.daemon(config)?;
        let mark = redis::cmd("DUMP").arg(MARK).query(&mut bench.redis.connect()?)?;
        Ok(Self { daemon, config: config.into(), mark, peak_mebibytes: 0.0 })
    }

    /// From launch until the first barrier has passed, which it does once every first delete has landed.
    pub fn clear(&mut self, bench: &Bench, kafka: Option<&Kafka>) -> Result<f64> {
        let (daemon, mut redis) = (&mut self.daemon, bench.redis.connect()?);
        daemon.write_config(&with_queue(&self.config, kafka))?;
        redis::cmd("RESTORE").arg(MARK).arg(0).arg(&self.mark).arg("REPLACE").exec(&mut redis)?;
        let started = Instant::now();
        daemon.launch()?;
        wait_for("the backlog to clear", || {
            Ok(redis.hget(MARK, "barrier_deletes")?.is_some_and(|passed| passed != "0"))
        })?;
        let seconds = started.elapsed().as_secs_f64();
        bench.expect_cleared(daemon)?;
        // It would clear the backlog without the broker, too.
        daemon.wait_for_readyz(200, "")?;
        self.peak_mebibytes = self.peak_mebibytes.max(daemon.peak_mebibytes()?);
        daemon.kill();
        Ok(seconds)
    }
}

/// The config, with its delay queue on the broker if there is one.
pub fn with_queue(config: &str, kafka: Option<&Kafka>) -> String {
    let queue = kafka.map(|kafka| format!("[kafka]\nbrokers = \"{}\"\n", kafka.brokers()));
    format!("{config}{}", queue.unwrap_or_default())
}
