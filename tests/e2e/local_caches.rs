//! Copies inside an unchanged application that uses Redisson and JetCache, and its own Bloom filters.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use tempfile::TempDir;
use xtask::install;
use xtask::servers::{Deployment, Topology};

use crate::frameworks::{compile, recipe};
use crate::support::*;

type Product = (i64, String);

/// `tests/frameworks/LocalCaches.java`. It exits when its input is closed.
struct Application {
    process: Child,
    answers: BufReader<ChildStdout>,
    _classes: TempDir,
}

impl Application {
    fn start(urls: &str) -> Result<Self> {
        let jars = install::redisson_and_jetcache()?;
        let classes = compile(&jars, "LocalCaches")?;
        let mut java = jars.java_with(classes.path());
        java.arg("LocalCaches").args(urls.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = java.spawn()?;
        Ok(Self { answers: BufReader::new(process.stdout.take().unwrap()), process, _classes: classes })
    }

    /// The caches or filters that have the product afterwards.
    fn tell(&mut self, verb: &str, (id, name): &Product) -> Result<Vec<String>> {
        writeln!(self.process.stdin.as_ref().unwrap(), "{verb} {id} {}", hex::encode(name))?;
        let mut answer = String::new();
        anyhow::ensure!(self.answers.read_line(&mut answer)? > 0, "the application has exited");
        Ok(answer.split_whitespace().map(Into::into).collect())
    }

    /// A broadcast reaches the application a moment after it is sent.
    fn wait_until_dropped(&mut self, product: &Product) -> Result<()> {
        let mut serving = Vec::new();
        let waited = wait_for("the copies to go", || {
            serving = self.tell("get", product)?;
            Ok(serving.is_empty())
        });
        waited.map_err(|error| error.context(format!("{serving:?} serve {product:?}")))
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Ids and names at the edges of each codec's forms.
fn products() -> Vec<Product> {
    let ids = [1, -1, 64, 300, i32::MAX.into(), i32::MIN.into(), 1 << 40, i64::MAX, i64::MIN, 0];
    let long = ["a".repeat(32), "b".repeat(33), "c".repeat(63)];
    let short = ["Kettle", "", "x", "é", "Théière 茶 🫖", "q\"\\/\n\u{8}\u{1b}\0\u{7f}", "42"];
    ids.into_iter().zip(short.map(String::from).into_iter().chain(long)).collect()
}

/// The recipes, and a target for each other cache and filter of the application.
fn rules() -> String {
    let mut keys = String::from(
        r#"{ redisson_map = "{{shop}}pages", field = "{id}:page:*", codec = "kryo", type = "string" },
           { jetcache = "named:{name}", name = "named:", channel = "shop" },
           { jetcache = "item-service:itemLong{id}", name = "item", area = "other", channel = "other", client = "redisson" },
           { redisson_bloom = "absent", item = "{id}", type = "long" },"#,
    );
    for codec in ["kryo", "json", "java", "string"] {
        for (java_type, column) in [("long", "id"), ("integer", "id"), ("string", "name")] {
            keys += &format!(
                r#"{{ redisson_map = "map:{codec}:{java_type}", field = "{{{column}}}" }},
                   {{ redisson_bloom = "filter:{codec}:{java_type}", item = "{{{column}}}", codec = "{codec}", type = "{java_type}" }},"#
            );
        }
    }
    let recipes = [recipe("Redisson"), recipe("JetCache")].concat();
    format!("delete.delay = \"1h\"\n{recipes}\n[[rule]]\ntable = \"shop.products\"\nkeys = [{keys}]")
}

fn insert(world: &mut World, (id, name): &Product) -> Result<()> {
    world.sql.run(&format!("INSERT INTO shop.products VALUES ({id}, x'{}')", hex::encode(name)))
}

/// `lose_hash` deletes the map `products` from Redis, which leaves its local copies.
fn local_copies_go(
    world: &mut World,
    daemon_urls: String,
    application_urls: &str,
    lose_hash: impl Fn(&mut World) -> Result<()>,
) -> Result<()> {
    world.sql.run(
        "CREATE DATABASE shop; CREATE TABLE shop.products (id BIGINT PRIMARY KEY, name VARCHAR(70) CHARSET utf8mb4)",
    )?;
    let (mut daemon, products) = (world.daemon(&rules())?, products());
    daemon.environment.push(("UNSTALE_REDIS__URL", daemon_urls));
    daemon.run("adopt")?;
    daemon.start()?;
    let mut application = Application::start(application_urls)?;
    let caches =
        products.iter().map(|product| application.tell("put", product)).collect::<Result<Vec<_>>>()?;
    assert_eq!(caches[0].len(), 19, "{caches:?}");

    let (code, report) = outcome(&daemon, "check")?;
    assert!(code == 0 && report.contains("`{absent}:config` is not in Redis"), "{report}");
    let forecast = daemon.run("sweep --dry-run")?;
    for line in ["10  redisson_map map:kryo:string field *", "10  jetcache_pattern product:*"] {
        assert!(forecast.contains(line), "{forecast}");
    }

    for (product, caches) in products.iter().zip(&caches) {
        assert_eq!(&application.tell("get", product)?, caches, "another row took {product:?} along");
        assert_eq!(application.tell("ask", product)?, [""; 0]);
        insert(world, product)?;
        daemon.run("sync")?;
        application.wait_until_dropped(product)?;
        let filters = if i32::try_from(product.0).is_ok() { 13 } else { 9 };
        assert_eq!(application.tell("ask", product)?.len(), filters, "{product:?}");
    }

    // The rows of a statement are unknown, so it sweeps.
    for product in &products {
        application.tell("put", product)?;
    }
    lose_hash(world)?;
    let unseen = (77, "Unseen".to_owned());
    world.sql.run("SET binlog_format = STATEMENT")?;
    insert(world, &unseen)?;
    daemon.run("sync")?;
    products.iter().try_for_each(|product| application.wait_until_dropped(product))?;
    assert_eq!(application.tell("ask", &unseen)?.len(), 13);
    Ok(())
}

#[test]
fn local_copies_go_with_redisson_and_jetcache() -> Result<()> {
    let mut world = World::new()?;
    let (url, limited) = (world.redis.url(), world.add_documented_user("~* &*")?);
    local_copies_go(&mut world, limited, &url, |world| world.tell("DEL products"))?;
    for leftovers in ["redisson__*__set:*", "*absent*"] {
        assert_eq!(world.redis.ask::<Vec<String>>(&format!("KEYS {leftovers}"))?, [""; 0]);
    }
    Ok(())
}

#[test]
fn local_copies_go_in_a_cluster_with_redisson_and_jetcache() -> Result<()> {
    let (mut world, cluster) = (World::new()?, Deployment::start(Topology::Cluster)?);
    local_copies_go(&mut world, cluster.urls(), &cluster.urls(), |_| {
        let replies = cluster.nodes.iter().filter_map(|node| node.ask::<u8>("DEL products").ok());
        assert_eq!(replies.sum::<u8>(), 1);
        Ok(())
    })
}
