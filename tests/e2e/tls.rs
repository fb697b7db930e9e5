//! TLS from a private authority, and the least rights that the docs promise are enough.

use std::time::Duration;

use xtask::process::free_port;
use xtask::servers::Certificates;

use crate::support::*;

#[test]
fn mysql_and_redis_take_a_private_authority_and_the_documented_acl() -> Result<()> {
    let (certificates, stranger, tls_port) =
        (Certificates::make()?, Certificates::make()?, free_port()?.to_string());
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| certificates.file(name));
    let mut world =
        World::on(Flavor::available(), &certificates.mysql_options().each_ref().map(String::as_str))?;
    world.sql.run("ALTER USER unstale REQUIRE SSL")?;
    world.redis =
        Redis::start(&Vec::from_iter(certificates.redis_options(&tls_port).iter().map(String::as_str)))?;
    world.cache = world.redis.connect()?;
    world.add_documented_user("~t:*")?;

    let rules = "[[rule]]\ntable = \"c.t\"\nkeys = [\"t:{id}\", { tag = \"t:tag:{id}\" }, { hash = \"t:h\", field = \"{id}\" }, { stream = \"t:s\", item = \"{id}\" }]\n\
                 [[bloom]]\nname = \"f\"\ntable = \"c.t\"\nitem = \"{id}\"";
    let config = |ca: &str| {
        format!(
            "delete.delay = \"50ms\"\nmysql.ca_file = \"{ca}\"\n[redis]\nca_file = \"{ca}\"\ncert_file = \"{cert}\"\nkey_file = \"{key}\"\n{rules}"
        )
    };
    let mut daemon = world.daemon(&config(&stranger.file("ca")))?;
    daemon
        .environment
        .push(("UNSTALE_REDIS__URL", format!("rediss://unstale:password@127.0.0.1:{tls_port}")));
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 1 && text.matches("certificate").count() >= 2, "{text}");

    daemon.write_config(&config(&ca))?;
    daemon.start()?;
    for change in ["INSERT INTO t VALUES (1, 0)", "TRUNCATE t"] {
        world.settle()?;
        world.put(&["t:1", "t:page"])?;
        world.tell("SADD t:tag:1 t:page")?;
        world.tell("HSET t:h 1 x")?;
        world.sql.run(change)?;
        world.settle()?;
        assert!(world.cached(&["t:1", "t:page", "t:tag:1", "t:h"])?.is_empty());
    }
    daemon.run("bloom rebuild f")?;
    assert!(!daemon.log().contains("\"fault\""), "{}", daemon.log());
    Ok(())
}

#[test]
fn sasl_over_tls_on_kafka() -> Result<()> {
    let certificates = Certificates::make()?;
    let (kafka, mut world) = (Kafka::secured(&certificates, "hunter2")?, World::new()?);
    let security =
        "security.protocol = \"SASL_SSL\"\nsasl.mechanism = \"PLAIN\"\nsasl.username = \"unstale\"";
    let mut daemon =
        world.daemon(&format!("{}[kafka]\nbrokers = \"{}\"\n{security}", config("3s"), kafka.brokers()))?;
    daemon.environment.push(("UNSTALE_KAFKA__SSL__CA__LOCATION", certificates.file("ca")));
    daemon.run("adopt")?;
    daemon.environment.push(("UNSTALE_KAFKA__SASL__PASSWORD", "hunter3".into()));
    daemon.launch()?;
    daemon.wait_for_readyz(503, "uthentication")?;
    daemon.stop()?;

    // With no authority of its own, it trusts those of OpenSSL's default file, which the image provides.
    daemon.environment.retain(|(name, _)| !name.starts_with("UNSTALE_KAFKA"));
    daemon.environment.push(("SSL_CERT_FILE", certificates.file("ca")));
    daemon.environment.push(("UNSTALE_KAFKA__SASL__PASSWORD", "hunter2".into()));
    daemon.start()?;
    Watch::start(&world.redis)?.expect_both_deletes("t:1", Duration::from_secs(3), || world.change(1))?;
    world.change(2)?;
    wait_for("a record", || Ok(daemon.metric("kafka_records")? > 0.0))?;
    assert!(!daemon.log().contains("hunter"));
    Ok(())
}
