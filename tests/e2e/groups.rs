//! Servers that replicate as a group: Galera and Group Replication.

use xtask::bloom::Asker;
use xtask::install;
use xtask::process::free_port;
use xtask::servers::Proxy;

use crate::support::*;

/// Restarts the server as a Galera node that listens on `port`. With no `donor`, it begins a cluster.
fn join_galera(node: &mut Mysql, port: u16, donor: Option<u16>) -> Result<()> {
    let donor = donor.map(|port| format!("127.0.0.1:{port}")).unwrap_or_default();
    let addresses =
        format!("gmcast.listen_addr=tcp://127.0.0.1:{port};ist.recv_addr=127.0.0.1:{}", free_port()?);
    node.options.extend([
        "--wsrep-on=ON".into(),
        format!("--wsrep-provider={}", install::galera()?.display()),
        format!("--wsrep-cluster-address=gcomm://{donor}"),
        format!("--wsrep-node-address=127.0.0.1:{port}"),
        format!("--wsrep-provider-options={addresses};gcache.size=8M"),
    ]);
    node.restart()?;
    wait_for("the node to join", || Ok(status(node, "wsrep_ready")? == "ON"))
}

fn status(node: &Mysql, name: &str) -> Result<String> {
    Ok(node.root()?.value::<(String, String)>(&format!("SHOW STATUS LIKE '{name}'"))?.1)
}

#[test]
fn a_move_to_a_node_with_its_own_gtids_sweeps_on_mariadb_with_galera() -> Result<()> {
    let start = || World::on(Flavor::Mariadb, &["--log-slave-updates=ON"]);
    let (mut world, mut other, port) = (start()?, start()?, free_port()?);
    // From now on, the first node's number for a transaction is higher than the second's.
    world.sql.run("CREATE TABLE own (id INT PRIMARY KEY); INSERT INTO own VALUES (1); DROP TABLE own")?;
    join_galera(&mut world.mysql, port, None)?;
    // Both have the same rows, so the second is told that it needs no snapshot.
    let (uuid, seqno) =
        (status(&world.mysql, "wsrep_cluster_state_uuid")?, status(&world.mysql, "wsrep_last_committed")?);
    let state = format!("version: 2.1\nuuid: {uuid}\nseqno: {seqno}\n");
    std::fs::write(other.sql.value::<String>("SELECT CONCAT(@@datadir, 'grastate.dat')")?, state)?;
    other.mysql.options.push(format!("--wsrep-start-position={uuid}:{seqno}"));
    join_galera(&mut other.mysql, free_port()?, Some(port))?;
    world.sql = world.mysql.root()?;
    world.sql.run("USE c")?;
    let address = Proxy::start(world.mysql.port)?;
    let daemon = world.running_at(address.port, &config("50ms"))?;
    world.change(1)?;
    world.settle()?;

    world.put(&["t:2"])?;
    address.lead_to(None);
    (2..9).try_for_each(|id| world.change(id))?;
    other.mysql.root()?.run("SET wsrep_sync_wait = 1; SELECT * FROM c.t")?;
    address.lead_to(Some(other.mysql.port));
    daemon.run("sync")?;
    assert!(world.cached(&["t:2"])?.is_empty(), "{}", daemon.log());
    assert!(daemon.log().contains("wsrep_gtid_mode is off"), "{}", daemon.log());
    Ok(())
}

#[test]
fn filters_need_a_group_with_a_single_primary_on_mysql() -> Result<()> {
    let mut world = World::on(Flavor::mysql(), &[Mysql::GTIDS, &["--report-host=127.0.0.1"]].concat())?;
    world.sql.run(&format!(
        "INSTALL PLUGIN group_replication SONAME 'group_replication.so'; \
         SET GLOBAL group_replication_group_name = UUID(), GLOBAL group_replication_bootstrap_group = ON, \
         GLOBAL group_replication_local_address = '127.0.0.1:{}', \
         GLOBAL group_replication_ip_allowlist = '127.0.0.1'; START GROUP_REPLICATION",
        free_port()?
    ))?;
    let mut daemon =
        world.running(&format!("{RULE}[[bloom]]\nname = \"f\"\ntable = \"c.t\"\nitem = \"{{id}}\""))?;
    let asker = Asker::new(&world.redis.url(), "f")?;
    wait_for("the filter to serve", || Ok(asker.is_serving()))?;

    world.sql.run("SELECT group_replication_switch_to_multi_primary_mode()")?;
    assert_eq!(asker.absent([1]), 0);
    daemon.wait_for_readyz(503, "one of several primaries")?;
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 78 && text.contains("one of several primaries"), "{text}");

    world.sql.run("STOP GROUP_REPLICATION")?;
    daemon.wait_for_readyz(503, "cut off from its group")
}
