//! `learn` watches 16 clients that share their connections. Each change must then delete its own keys and no others.

use std::collections::BTreeSet;
use std::path::Path;

use redis::cmd;
use xtask::servers::{Deployment, Topology};
use xtask::shop::{CLIENTS, Learning, Shop};

use crate::support::*;

const PRODUCTS: u64 = 120;
/// These rows have no key in the traffic.
const UNSEEN: &str = "INSERT INTO products VALUES (500, 'Unseen', 3, 77, 'live', 1), (501, 'Other', 4, 78, 'draft', 1); \
                      INSERT INTO users VALUES ('unseen-user-id-1', 'Unseen', 'new@example.org'); \
                      INSERT INTO orders_1 VALUES (501, 'New')";
const KEYS: [&str; 14] = [
    "product:500",
    "product:501",
    "brand:3",
    "brand:4",
    "category:77:page:9",
    "category:77:page:9:lock",
    "category:78:page:1",
    "order:500",
    "order:501",
    "user:unseen-user-id-1",
    "user-by-email:new@example.org",
    "stock:500",
    "invite:500",
    "shipments",
];

fn learns_exact_rules(flavor: Flavor, topology: Topology) -> Result<()> {
    let (mysql, redis) = (Mysql::start(flavor, &[])?, Deployment::start(topology)?);
    let ports = Vec::from_iter(redis.primaries().into_iter().map(|node| redis.nodes[node].port));
    let shop = Shop::open(&mysql, &ports, PRODUCTS)?;
    let mut daemon = Daemon::new(Path::new(env!("CARGO_BIN_EXE_unstale")), "", mysql.url(), redis.urls())?;
    let mut learning = Learning::start(&daemon, "-o learned.toml")?;
    shop.run(CLIENTS, 80)?;
    let (status, log) = learning.finish()?;
    assert!(status.success() && log.contains("SET GLOBAL general_log = OFF"), "{log}");

    let config = learning.file("learned.toml")?;
    println!("{config}");
    assert!(config.contains("#   shop.visits (") && config.contains("#   invite:*: "));
    assert!(
        !config.contains("Kettle") && !config.contains("example.org") && !config.contains("demo-password")
    );
    daemon.write_config(&format!("{config}\n[delete]\ndelay = \"1h\""))?;
    shop.select(UNSEEN)?;
    daemon.run("adopt")?;
    daemon.start()?;
    for (change, expected) in [
        (
            "UPDATE products SET name = 'Renamed' WHERE id = 500",
            &["product:500", "category:77:page:9", "cards"][..],
        ),
        ("UPDATE products SET stock = 0 WHERE id = 500", &[]),
        ("UPDATE products SET category_id = 77 WHERE id = 501", &[]),
        ("UPDATE brands SET name = 'Renamed' WHERE id = 3", &["brand:3", "product:500"]),
        ("DELETE FROM orders_1 WHERE id = 501", &["order:501"]),
        (
            "UPDATE users SET name = 'Renamed' WHERE name = 'Unseen'",
            &["user:unseen-user-id-1", "user-by-email:new@example.org"],
        ),
        ("INSERT INTO visits (product_id) VALUES (500)", &[]),
    ] {
        KEYS.iter().try_for_each(|key| shop.ask::<()>(cmd("SET").arg(key).arg("cached")))?;
        shop.ask::<()>(cmd("HSET").arg("cards").arg(500).arg("cached"))?;
        shop.select(change)?;
        daemon.run("sync")?;
        let mut deleted = BTreeSet::from_iter(
            (!shop.ask::<bool>(cmd("HEXISTS").arg("cards").arg(500))?).then_some("cards"),
        );
        for key in KEYS {
            deleted.extend((!shop.ask::<bool>(cmd("EXISTS").arg(key))?).then_some(key));
        }
        assert_eq!(deleted, BTreeSet::from_iter(expected.iter().copied()), "after {change}");
    }
    Ok(())
}

#[test]
fn pooled_clients_get_exact_rules_in_a_cluster() -> Result<()> {
    learns_exact_rules(Flavor::available(), Topology::Cluster)
}

#[test]
fn pooled_clients_get_exact_rules_on_mariadb() -> Result<()> {
    learns_exact_rules(Flavor::Mariadb, Topology::Single)
}
