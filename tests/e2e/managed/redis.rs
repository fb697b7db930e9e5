use std::net::TcpStream;

use xtask::install;
use xtask::process::{Process, free_port};
use xtask::servers::{Certificates, Proxy};

use super::sharding_proxy::{self, AcrossSlots};
use crate::refusals::expect_refusal;
use crate::support::*;

const SHARDED: &str = "leads to several shards through a proxy";

#[test]
fn shards_behind_one_address_are_refused_and_later_a_fault() -> Result<()> {
    let (mut world, other) = (World::new()?, Redis::start(&[])?);
    let shards = vec![world.redis.port, other.port];
    let mut daemon = world.daemon(RULE)?;
    for across_slots in [
        AcrossSlots::Refuse("CROSSSLOT Keys in request don't hash to the same slot"),
        AcrossSlots::Refuse("ERR eval/evalsha command keys must be in same slot"),
        AcrossSlots::FollowFirstKey,
    ] {
        daemon.environment.push(("UNSTALE_REDIS__URL", sharding_proxy::start(shards.clone(), across_slots)?));
        expect_refusal(&daemon, &[SHARDED, "not sharded"])?;
        assert_eq!(outcome(&daemon, "adopt")?.0, 78);
    }

    // Where scripts can't ask for INFO, only the mark tells the shards apart. A daemon with a mark goes on.
    for shard in [&world.redis, &other] {
        shard.ask::<()>("ACL SETUSER default -info")?;
    }
    daemon.run("adopt")?;
    daemon.launch()?;
    daemon.wait_for_readyz(503, SHARDED)?;
    for shard in [&world.redis, &other] {
        shard.ask::<()>("SET t:1 cached")?;
    }
    world.change(1)?;
    wait_for("a delete", || Ok(world.redis.ask::<u8>("EXISTS t:1")? + other.ask::<u8>("EXISTS t:1")? == 1))?;
    daemon.stop()?;

    // A proxy with one server behind it hides nothing.
    let url = sharding_proxy::start(vec![other.port], AcrossSlots::FollowFirstKey)?;
    daemon.environment.push(("UNSTALE_REDIS__URL", url));
    daemon.run("check").map(drop)
}

#[test]
fn an_unsupported_proxy_is_named_with_twemproxy() -> Result<()> {
    let (world, folder, port) = (World::new()?, tempfile::tempdir()?, free_port()?);
    let pool = format!(
        "pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  servers:\n    - {}:1\n",
        world.redis.address()
    );
    std::fs::write(folder.path().join("pool.yml"), pool)?;
    let mut command = install::twemproxy()?.command("nutcracker");
    command.current_dir(&folder).args([
        "-c",
        "pool.yml",
        "-o",
        "log",
        "-a",
        "127.0.0.1",
        "-s",
        &free_port()?.to_string(),
    ]);
    let mut twemproxy = Process::spawn(&mut command, &folder.path().join("log"))?;
    twemproxy.wait_until("Twemproxy listens", || TcpStream::connect(("127.0.0.1", port)).is_ok())?;
    let mut daemon = world.daemon(RULE)?;
    daemon.environment.push(("UNSTALE_REDIS__URL", format!("redis://127.0.0.1:{port}")));
    expect_refusal(&daemon, &["Twemproxy", "not supported"])?;

    // A load balancer with no server behind it hangs up too, but that may pass.
    let balancer = Proxy::start(world.redis.port)?;
    balancer.lead_to(None);
    daemon.environment.push(("UNSTALE_REDIS__URL", format!("redis://127.0.0.1:{}", balancer.port)));
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 1 && !text.contains("Twemproxy"), "{text}");
    Ok(())
}

/// As on Azure. The second node has an IP address of its own, to which the host name does not lead.
#[test]
fn a_cluster_that_announces_ip_addresses_and_certifies_only_its_name() -> Result<()> {
    let (mut world, certificates) = (World::new()?, Certificates::for_name("DNS:localhost")?);
    let (tls_ports, mut nodes) = ([free_port()?, free_port()?], Vec::new());
    for (tls_port, ip, slots) in
        [(tls_ports[0], "127.0.0.1", 8192..16384), (tls_ports[1], "127.0.0.2", 0..8192)]
    {
        let options = certificates.redis_options(&tls_port.to_string());
        let cluster = format!(
            "--cluster-enabled yes --tls-cluster yes --tls-auth-clients no --bind 127.0.0.1 127.0.0.2 --cluster-announce-ip {ip}"
        );
        let node =
            Redis::start(&Vec::from_iter(options.iter().map(String::as_str).chain(cluster.split(' '))))?;
        redis::cmd("CLUSTER").arg("ADDSLOTS").arg(Vec::from_iter(slots)).exec(&mut node.connect()?)?;
        nodes.push(node);
    }
    nodes[0].ask::<()>(&format!("CLUSTER MEET 127.0.0.2 {}", tls_ports[1]))?;
    for node in &nodes {
        wait_for("the Cluster", || Ok(node.ask::<String>("CLUSTER INFO")?.contains("cluster_state:ok")))?;
    }

    let rule = "[[rule]]\ntable = 'c.t'\nkeys = ['t:{id}', { pattern = 'list:{id}:*' }]";
    let mut daemon = world.daemon(&format!("redis.ca_file = '{}'\n{rule}", certificates.file("ca")))?;
    daemon.environment.push(("UNSTALE_REDIS__URL", format!("rediss://127.0.0.1:{}", tls_ports[0])));
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 1 && text.contains("certificate not valid for name"), "{text}");

    daemon.environment.push(("UNSTALE_REDIS__URL", format!("rediss://localhost:{}", tls_ports[0])));
    daemon.run("adopt")?;
    daemon.start()?;
    let owner = |key: &str| &nodes[usize::from(unstale_client::deployment::slot_of(key.as_bytes()) < 8192)];
    let keys = Vec::from_iter((1..=4).flat_map(|id| [format!("t:{id}"), format!("list:{id}:a")]));
    assert!(nodes.iter().all(|node| keys.iter().any(|key| owner(key).port == node.port)));
    keys.iter().try_for_each(|key| owner(key).ask::<()>(&format!("SET {key} cached")))?;
    (1..=4).try_for_each(|id| world.change(id))?;
    daemon.run("sync")?;
    for key in &keys {
        assert!(!owner(key).ask::<bool>(&format!("EXISTS {key}"))?, "{key}");
    }
    wait_for("the subscription for barriers", || {
        let channels = nodes.iter().map(|node| node.ask::<Vec<String>>("PUBSUB CHANNELS"));
        Ok(channels.collect::<Result<Vec<_>>>()?.concat().contains(&"unstale:barrier".into()))
    })?;
    assert!(!daemon.log().contains("\"fault\""), "{}", daemon.log());
    Ok(())
}
