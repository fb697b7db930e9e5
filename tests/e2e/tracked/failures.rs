//! A daemon that dies, and a Redis that loses keys or goes back in time.

use redis::Cmd;
use xtask::mark;

use super::*;

const BY_ID: &str = "SELECT v FROM t WHERE id = ?";

impl Stage {
    /// Waits until a successor would have nothing to replay.
    fn settle(&mut self) -> Result<()> {
        let mut redis = self.deployment.nodes[0].connect()?;
        wait_for("the checkpoint to reach the log's end", || {
            mark::is_at_log_end(&mark::checkpoint(&mut redis)?, &mut self.sql)
        })
    }

    fn fill_rows(&self) -> Result<()> {
        (1..=2).try_for_each(|id| self.fill(&format!("row:{id}"), BY_ID, &[id.into()]))
    }

    /// For the rows 1 and 2, whether the entry was kept. Each is checked against MySQL.
    fn kept_rows(&self) -> Result<[bool; 2]> {
        self.register("SELECT 1", &[])?;
        Ok([1, 2].map(|id| self.check(&format!("row:{id}"), BY_ID, &[id.into()])))
    }
}

#[test]
fn a_successor_keeps_the_entries_that_it_can_vouch_for() -> Result<()> {
    let mut stage = Stage::new(Topology::Single, "")?;
    stage.fill_rows()?;
    stage.settle()?;
    stage.daemon.kill();
    stage.change(1)?;
    stage.wait_until_distrusted()?;
    assert!(!stage.get_from(&stage.cache, "row:1", BY_ID, &[1.into()]).is_hit);
    stage.daemon.start()?;
    assert_eq!(stage.kept_rows()?, [false, true], "after kill -9");

    stage.settle()?;
    for config in [&format!("{RULE}{READERS}"), READERS] {
        stage.daemon.reload(config, "\"reloaded\"")?;
        assert_eq!(stage.kept_rows()?, [true, true], "after a reload");
        stage.settle()?;
    }
    stage.change(1)?;
    assert_eq!(stage.kept_rows()?, [false, true], "after reloads");

    let mut while_stopped = |what: &str, trouble: &dyn Fn(&mut Stage) -> Result<()>| {
        stage.fill_rows()?;
        stage.daemon.stop()?;
        stage.change(1)?;
        trouble(&mut stage)?;
        stage.daemon.start()?;
        assert_eq!(stage.kept_rows()?, [false, false], "{what}");
        anyhow::Ok(())
    };
    while_stopped("an ALTER", &|stage| {
        stage.sql.run("ALTER TABLE t MODIFY v BIGINT NOT NULL DEFAULT 0 FIRST")
    })?;
    while_stopped("a lost register", &|stage| stage.redis.one(Cmd::unlink("unstale:{readers}")))?;
    while_stopped("a lost mark", &|stage| stage.redis.one(Cmd::unlink(MARK)))?;
    while_stopped("a term without [readers]", &|stage| {
        stage.daemon.write_config(&config("1ms"))?;
        stage.daemon.start()?;
        stage.settle()?;
        stage.daemon.stop()?;
        stage.daemon.write_config(READERS)
    })
}

#[test]
fn losing_any_key_or_going_back_in_time_costs_only_misses() -> Result<()> {
    let mut stage = Stage::new(Topology::Single, "")?;
    for pattern in ["unstale:{?}0:1", "unstale:{?}", "unstale:~*", "unstale:{readers}", "*"] {
        stage.fill_rows()?;
        let keys = stage.keys(pattern)?;
        assert!(!keys.is_empty(), "{pattern}");
        stage.redis.one::<()>(Cmd::unlink(keys))?;
        stage.change(1)?;
        assert!(!stage.kept_rows()?[0], "{pattern}");
    }

    stage.fill_rows()?;
    stage.settle()?;
    stage.deployment.nodes[0].ask::<()>("SAVE")?;
    stage.change(1)?;
    stage.kept_rows()?;
    stage.deployment.nodes[0].restart()?;
    wait_for("a new term", || Ok(stage.daemon.log().contains("starting over")))?;
    wait_for("the reader to reconnect", || Ok(stage.synced().is_ok()))?;
    assert_eq!(stage.kept_rows()?, [false, true], "after a rollback");
    Ok(())
}

#[test]
fn a_load_between_the_first_delete_and_the_commit_is_voided() -> Result<()> {
    let mysql = Mysql::start(Flavor::mysql(), &["--plugin-load-add=semisync_source.so"])?;
    let mut stage = Stage::on(mysql, Topology::Single, "")?;
    stage.fill_rows()?;
    stage.cache = stage.cache_with(&stage.deployment.urls(), Options { max_lag: PATIENCE, ..options() })?;
    // With no replica to answer, semi-sync holds a logged commit back.
    stage
        .sql
        .run("SET GLOBAL rpl_semi_sync_source_timeout = 600000, GLOBAL rpl_semi_sync_source_enabled = 1")?;
    let mut writer = stage.mysql.root()?;
    let commit = std::thread::spawn(move || writer.run("INSERT INTO c.t (id) VALUES (1)"));
    let get = |stage: &Stage| stage.get_from(&stage.cache, "row:1", BY_ID, &[1.into()]);
    wait_for("the first delete", || Ok(!get(&stage).is_hit))?;
    assert_eq!(get(&stage), Got { rows: "[]".into(), is_hit: true });
    stage.sql.run("SET GLOBAL rpl_semi_sync_source_enabled = 0")?;
    commit.join().unwrap()?;
    assert_eq!(stage.kept_rows()?, [false, true]);
    Ok(())
}

#[test]
fn a_listed_replica_may_be_read_and_its_lag_counts() -> Result<()> {
    let (primary, replica) =
        (Mysql::start(Flavor::mysql(), Mysql::GTIDS)?, Mysql::start(Flavor::mysql(), Mysql::GTIDS)?);
    replica.follow(&primary)?;
    let mut stage =
        Stage::on(primary, Topology::Single, &format!("[mysql]\nreplicas = [\"{}\"]\n", replica.url()))?;
    let mut at_replica = replica.root()?;
    stage.server = Server::new(at_replica.value::<(String, Value)>(SERVER_SQL)?.0, Some("c".into()));
    stage.pool = pool(&replica);
    stage.fill_rows()?;
    at_replica.run("STOP REPLICA")?;
    stage.change(1)?;
    stage.wait_until_distrusted()?;
    at_replica.run("START REPLICA")?;
    assert_eq!(stage.kept_rows()?, [false, true]);
    Ok(())
}

#[test]
fn a_transaction_that_was_prepared_before_the_query_was_registered_voids_it() -> Result<()> {
    let stage = Stage::new(Topology::Single, "")?;
    let mut writer = stage.mysql.root()?;
    writer.run("XA START 'x'; INSERT INTO c.t (id) VALUES (1); XA END 'x'; XA PREPARE 'x'")?;
    stage.fill_rows()?;
    writer.run("XA COMMIT 'x'")?;
    assert!(!stage.kept_rows()?[0]);
    Ok(())
}

#[test]
fn the_commands_and_the_documented_rights_cover_tracked_reads() -> Result<()> {
    let mut stage = Stage::new(Topology::Single, "")?;
    stage.daemon.stop()?;
    let node = &stage.deployment.nodes[0];
    let (operations, manual) =
        (include_str!("../../../docs/operations.md"), include_str!("../../../docs/tracked-reads.md"));
    let acls = |page: &'static str| page.lines().filter(|line| line.starts_with("ACL SETUSER"));
    for acl in acls(operations).take(1).chain(acls(manual)) {
        node.ask::<()>(&acl.replace("~product:*", "~row:* ~registered:*"))?;
    }
    stage
        .daemon
        .environment
        .push(("UNSTALE_REDIS__URL", format!("redis://unstale:password@{}", node.address())));
    stage.cache = stage.cache_with(&format!("redis://app:password@{}", node.address()), options())?;
    stage.daemon.start()?;
    stage.fill_rows()?;
    wait_for("the summary", || Ok(stage.daemon.run("status")?.contains("queries followed: 2")))?;

    stage.sql.run("SET sql_log_bin = 0; INSERT INTO t (id) VALUES (1); SET sql_log_bin = 1")?;
    stage.daemon.run("sweep")?;
    assert_eq!(stage.kept_rows()?, [false, false]);

    stage.daemon.write_config("[readers]\ndatabases = [\"c\", \"cc\"]")?;
    let (code, text) = outcome(&stage.daemon, "check --strict")?;
    assert!(
        code == 0 && text.matches("the database `").count() == 1 && text.contains("`cc` has no table"),
        "{text}"
    );
    Ok(())
}

#[test]
fn a_full_register_forgets_queries_and_voids_their_entries() -> Result<()> {
    let mut stage = Stage::new(Topology::Single, "")?;
    stage.fill_rows()?;
    // As if no reader had used the query for long.
    stage.redis.all::<()>(stage.keys("unstale:{?}")?.iter().map(|token| Cmd::expire(token, 50)))?;
    let asked = "unstale:{readers}:asked";
    for batch in 0..9 {
        let texts = (0..250).map(|n| (format!("{batch}-{n}"), format!("c\0SELECT {n} + {batch}")));
        stage.redis.one::<()>(Cmd::hset_multiple(asked, &Vec::from_iter(texts)))?;
        stage.redis.one::<()>(Cmd::publish("unstale:asked", ""))?;
        wait_for("answers", || Ok(!stage.redis.one::<bool>(Cmd::exists(asked))?))?;
    }
    assert_eq!(stage.daemon.metric("tracked_queries")?, 2000.0);
    assert!(stage.redis.one::<usize>(Cmd::hlen("unstale:{readers}"))? < 4010);
    stage.change(1)?;
    assert_eq!(stage.kept_rows()?, [false, false]);
    stage.fill_rows()
}
