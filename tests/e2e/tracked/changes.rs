//! Which changes void an entry, and which leave it.

use std::time::Instant;

use super::*;

const SCHEMA: &str = "
    CREATE TABLE brands (id INT PRIMARY KEY, name VARCHAR(40), rank_ INT DEFAULT 0);
    CREATE TABLE products (id INT PRIMARY KEY, brand INT, category INT, status ENUM('draft', 'live') DEFAULT 'live',
        price DECIMAL(6, 2) DEFAULT 1, views INT DEFAULT 0, KEY (category),
        FOREIGN KEY (brand) REFERENCES brands (id) ON DELETE CASCADE);
    CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(80) COLLATE utf8mb4_unicode_ci, uid BINARY(4), born DATE,
        code VARCHAR(9) COLLATE utf8mb4_danish_ci) CHARSET utf8mb4;
    GRANT SHOW VIEW ON *.* TO unstale;
    CREATE VIEW names AS SELECT id, name FROM brands;
    INSERT INTO brands (id, name) VALUES (1, 'a'), (2, 'b'), (3, 'c');
    INSERT INTO products (id, brand, category) VALUES (1, 1, 10), (2, 2, 20), (3, 3, 30), (4, 2, 20);
    INSERT INTO users (id, email) VALUES (1, 'one'), (2, 'two')";

const PAGE: &str = "SELECT p.id, b.name FROM products p JOIN brands b ON b.id = p.brand
                    WHERE p.category = ? AND p.status = 'live' ORDER BY 1 LIMIT 0, 20";

/// A query and its parameters, a change that must leave its entry, and one that alters its result.
fn cases() -> Vec<(&'static str, Vec<Value>, &'static str, &'static str)> {
    let by_email = "SELECT id FROM users WHERE email = ?";
    let optional = "SELECT id, price FROM products WHERE (? IS NULL OR category = ?)";
    vec![
        (
            optional,
            vec![10.into(), 10.into()],
            "UPDATE products SET price = 7 WHERE id = 3",
            "UPDATE products SET price = 7 WHERE id = 1",
        ),
        (
            optional,
            vec![Value::NULL, Value::NULL],
            "CREATE DATABASE d; DROP DATABASE d",
            "UPDATE products SET price = 8 WHERE id = 3",
        ),
        (
            "SELECT price FROM products WHERE id = ?",
            vec![1.into()],
            "UPDATE products SET views = 1; UPDATE products SET price = 2 WHERE id = 2",
            "UPDATE products SET price = 3",
        ),
        (
            "/* it's ? */ SELECT price, 'a?''' FROM products WHERE id=1 -- ?\n AND price < 9.5",
            vec![],
            "UPDATE products SET price = 4 WHERE id = 2",
            "UPDATE products SET price = 4 WHERE id = 1",
        ),
        (
            "SELECT CAST(price AS DECIMAL(5, 1)) FROM products WHERE id IN (?, 2,?) AND category <> ?",
            vec![1.into(), 9.into(), 0.into()],
            "UPDATE products SET price = 5 WHERE id = 3",
            "INSERT INTO products (id, category) VALUES (9, 90)",
        ),
        (
            "SELECT price FROM products WHERE id IN (1, 1 + 1, 4)",
            vec![],
            "DO 1",
            "UPDATE products SET price = 6 WHERE id = 2",
        ),
        (
            "WITH some AS (SELECT id, name FROM brands WHERE id IN (1, 2)) SELECT a.name, b.name FROM some a, some b",
            vec![],
            "UPDATE brands SET name = 'x' WHERE id = 3",
            "UPDATE brands SET name = 'x' WHERE id = 2",
        ),
        (
            PAGE,
            vec![20.into()],
            "UPDATE brands SET name = 'y' WHERE id = 1",
            "UPDATE brands SET name = 'y' WHERE id = 2",
        ),
        (
            PAGE,
            vec![20.into()],
            "INSERT INTO products (id, brand, category, status) VALUES (5, 1, 20, 'draft')",
            "UPDATE products SET status = 'live' WHERE id = 5",
        ),
        (
            "SELECT id FROM products WHERE status = ?",
            vec![1.into()],
            "DO 1",
            "UPDATE products SET status = 'draft' WHERE id = 5",
        ),
        (
            "SELECT id FROM products WHERE id = ?",
            vec!["07".into()],
            "DO 1",
            "INSERT INTO products (id) VALUES (7)",
        ),
        (
            "SELECT COUNT(*) FROM products WHERE price > ?",
            vec![5.into()],
            "UPDATE products SET views = 2",
            "UPDATE products SET price = 1",
        ),
        (
            by_email,
            vec!["Jose.Long@Example.COM ".into()],
            "UPDATE users SET email = 'other' WHERE id = 2",
            "UPDATE users SET email = 'josé.long@example.com' WHERE id = 1",
        ),
        (
            by_email,
            vec!["STRAßE".into()],
            "UPDATE users SET born = '2000-01-01'",
            "UPDATE users SET email = 'strasse' WHERE id = 1",
        ),
        (
            "SELECT id FROM users WHERE code = ?",
            vec!["aa".into()],
            "DO 1",
            "UPDATE users SET code = 'å' WHERE id = 1",
        ),
        (
            "SELECT id FROM users WHERE uid = ?",
            vec![b"\xFF\x01\0\0".into()],
            "UPDATE users SET uid = 0xFF02 WHERE id = 2",
            "UPDATE users SET uid = 0xFF01 WHERE id = 1",
        ),
        (
            "SELECT id FROM users WHERE born = ?",
            vec!["2001-02-03".into()],
            "UPDATE users SET born = '2001-02-04' WHERE id = 2",
            "UPDATE users SET born = '2001-02-03' WHERE id = 1",
        ),
        (
            "SELECT id FROM products WHERE brand = ?",
            vec![3.into()],
            "DELETE FROM brands WHERE id = 1",
            "DELETE FROM brands WHERE id = 3",
        ),
        (
            "SELECT name FROM names WHERE id = ?",
            vec![2.into()],
            "UPDATE brands SET rank_ = 1",
            "CREATE OR REPLACE VIEW names AS SELECT id, rank_ AS name FROM brands",
        ),
        (
            "SELECT name FROM names WHERE id = ?",
            vec![2.into()],
            "UPDATE brands SET name = 'z'",
            "UPDATE brands SET rank_ = 2",
        ),
        ("SELECT id FROM products WHERE id = ?", vec![2.into()], "DO 1", "DELETE FROM brands WHERE id = 2"),
        (
            "SELECT * FROM users WHERE id = ?",
            vec![1.into()],
            "ALTER TABLE brands ADD x INT",
            "ALTER TABLE users ADD age INT FIRST",
        ),
        (
            "SELECT * FROM users WHERE id = ?",
            vec![1.into()],
            "UPDATE users SET age = 1 WHERE id = 2",
            "UPDATE users SET age = 2",
        ),
        (
            "SELECT id FROM users WHERE id = ?",
            vec![1.into()],
            "TRUNCATE t",
            "SET binlog_format = STATEMENT; DELETE FROM users WHERE id = 1; SET binlog_format = ROW",
        ),
        (
            "SELECT id FROM users WHERE id = ?",
            vec![2.into()],
            "CREATE TABLE IF NOT EXISTS users (id INT)",
            "TRUNCATE users",
        ),
    ]
}

fn each_change_voids_just_its_entries(stage: &mut Stage) -> Result<()> {
    stage.sql.run(SCHEMA)?;
    for (number, (sql, values, harmless, harmful)) in cases().into_iter().enumerate() {
        let key = format!("case:{number}");
        stage.fill(&key, sql, &values)?;
        stage.sql.run(harmless)?;
        assert!(stage.check(&key, sql, &values), "{harmless} voids {sql}");
        let before = stage.runtime.block_on(rows(&stage.pool, sql, &values));
        stage.sql.run(harmful)?;
        assert_ne!(stage.runtime.block_on(rows(&stage.pool, sql, &values)), before, "{harmful}");
        assert!(!stage.check(&key, sql, &values));
    }
    assert_eq!(stage.daemon.metric("swept_keys_total")?, 0.0);
    Ok(())
}

#[test]
fn a_change_voids_the_entries_that_read_its_rows_and_no_others() -> Result<()> {
    each_change_voids_just_its_entries(&mut Stage::new(Topology::Single, "")?)
}

#[test]
fn the_same_holds_on_mariadb() -> Result<()> {
    each_change_voids_just_its_entries(&mut Stage::on(
        Mysql::start(Flavor::Mariadb, &[])?,
        Topology::Single,
        "",
    )?)
}

#[test]
fn what_cannot_be_accounted_for_is_not_cached() -> Result<()> {
    let mut stage = Stage::new(Topology::Single, "")?;
    stage.sql.run("CREATE FUNCTION f() RETURNS INT READS SQL DATA RETURN (SELECT MAX(v) FROM t)")?;
    let long = format!("SELECT {}1", "v + ".repeat(20_000));
    let (own, other) = (stage.server.clone(), Server::new("elsewhere 3306 1".into(), Some("c".into())));
    let cases = [
        (&own, "SELECT f()", "unsupported"),
        (&own, "DELETE FROM t", "unsupported"),
        (&own, "SELECT 'open", "unsupported"),
        (&own, "SELECT * FROM mysql.user", "unknown_database"),
        (&own, "SELECT v FROM t WHERE id = ?", "parameters"),
        (&own, &long, "too_large"),
        (&other, "SELECT v FROM t", "unknown_server"),
    ];
    for (server, sql, reason) in cases {
        let before = stage.cache.uncached().remove(reason);
        wait_for(reason, || {
            let load = |reads: Reads| async move {
                reads.select(server, sql, &[]).await;
                Ok::<_, Infallible>(Some("value"))
            };
            stage.runtime.block_on(stage.cache.get_tracked("key", load))?;
            assert_eq!(stage.keys("key")?.len(), 0, "{sql}");
            Ok(stage.cache.uncached().remove(reason) > before)
        })?;
    }
    assert!(stage.daemon.metric("refused_queries_total{reason=\"unsupported\"}")? >= 3.0);

    // A literal stays where a parameter would not parse. The futures can move between threads.
    stage.sql.run("CREATE TABLE docs (body JSON)")?;
    let (cache, sql) =
        (stage.cache.clone(), r"SELECT body->>'$.a' FROM docs WHERE body LIKE 'a\\%' ESCAPE '\\'");
    wait_for("a nested load to be cached", || {
        let (cache, server) = (cache.clone(), own.clone());
        let inner = move |reads: Reads| async move {
            reads.select(&server, sql, &[]).await;
            Ok::<_, Infallible>(Some("value"))
        };
        let outer = move |reads: Reads| async move { reads.get("inner", inner).await };
        stage
            .runtime
            .block_on(stage.runtime.spawn(async move { cache.get_tracked("outer", outer).await }))??;
        Ok(!stage.keys("outer")?.is_empty())
    })?;

    // A snapshot that lacks a change must not be cached under a stamp that was made after the change.
    let sql = "SELECT v FROM t WHERE id = ?";
    stage.register(sql, &[1.into()])?;
    let is_cached_from = |stage: &Stage, snapshot| {
        let load = |reads: Reads| async move {
            reads.select_in_snapshot(&stage.server, sql, &[1.into()], snapshot).await;
            Ok::<_, Infallible>(Some("value"))
        };
        stage.runtime.block_on(stage.synced()?.get_tracked("key", load))?;
        anyhow::Ok(!stage.keys("key")?.is_empty())
    };
    let snapshot = Instant::now();
    stage.change(1)?;
    assert!(!is_cached_from(&stage, snapshot)? && !is_cached_from(&stage, snapshot)?);
    wait_for("a later snapshot to be cached", || is_cached_from(&stage, Instant::now()))
}

#[test]
fn a_hot_entry_is_served_from_memory_and_a_borrowed_connection_works() -> Result<()> {
    let (mut stage, sql) = (Stage::new(Topology::Single, "")?, "SELECT v FROM t WHERE id = ?");
    stage.fill("hot", sql, &[1.into()])?;
    wait_for("the key to be hot", || {
        (0..200).for_each(|_| drop(stage.get_from(&stage.cache, "hot", sql, &[1.into()])));
        Ok(stage.cache.stats().local_hits > 100)
    })?;
    stage.change(1)?;
    stage.check("other", sql, &[1.into()]);
    let mut reads = 0;
    wait_for("the copy to be dropped", || {
        reads += 1;
        Ok(stage.get_from(&stage.cache, "hot", sql, &[1.into()]).rows.contains('0'))
    })?;
    assert!(reads < 10, "the copy only expired");

    let client = redis::Client::open(stage.deployment.urls())?;
    stage.cache = stage.runtime.block_on(async {
        anyhow::Ok(Cache::on_connection(client.get_multiplexed_async_connection().await?, options()))
    })?;
    assert!(stage.check("hot", sql, &[1.into()]));
    stage.change(1)?;
    assert_eq!([(); 2].map(|()| stage.check("hot", sql, &[1.into()])), [false, true]);
    let plain = |cache: &Cache, value| {
        stage.runtime.block_on(cache.get("plain", || async move { Ok::<_, Infallible>(Some(value)) }))
    };
    let found = [plain(&stage.cache, "a")?, plain(&stage.cache, "b")?, plain(&stage.synced()?, "c")?];
    assert_eq!(found.map(Option::unwrap), ["a", "a", "c"]);
    Ok(())
}
