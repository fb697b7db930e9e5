use redis::TypedCommands;

use super::*;

const SCHEMA: &str = "
    CREATE TABLE n (n INT PRIMARY KEY);
    INSERT INTO n WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 60) SELECT n FROM s;
    CREATE TABLE auth_user (id INT PRIMARY KEY, email VARCHAR(40) UNIQUE, tenant VARCHAR(9));
    INSERT INTO auth_user SELECT n, CONCAT('User', n, '@Example.org'), ELT(1 + n % 2, 'acme', 'globex') FROM n;
    CREATE TABLE products (id INT PRIMARY KEY, sku VARCHAR(9) UNIQUE, price INT, category_id INT, KEY (category_id));
    INSERT INTO products SELECT n, CONCAT('AB-', n), n, 1 + n % 30 FROM n;
    CREATE TABLE categories (id INT PRIMARY KEY) SELECT n id FROM n;
    CREATE TABLE order_lines (order_id INT, line INT, PRIMARY KEY (order_id, line)) SELECT 100 + n order_id, n % 7 line FROM n;
    CREATE TABLE order_items (id INT PRIMARY KEY, order_id INT, slug VARCHAR(20), KEY (order_id), KEY (slug))
        SELECT n id, n order_id, CONCAT('red-', n) slug FROM n;
    CREATE TABLE devices (id BINARY(16) PRIMARY KEY) SELECT UNHEX(MD5(CONCAT(n))) id FROM n;
    CREATE TABLE bills_0 (id INT PRIMARY KEY) SELECT n id FROM n WHERE n % 2 = 0;
    CREATE TABLE bills_1 (id INT PRIMARY KEY) SELECT n id FROM n WHERE n % 2 = 1;
    CREATE DATABASE site_1; CREATE TABLE site_1.pages (id INT PRIMARY KEY) SELECT n id FROM n;
    CREATE DATABASE site_2; CREATE TABLE site_2.pages (id INT PRIMARY KEY) SELECT n id FROM n;
    DROP TABLE n";

/// SQL for the keys, the table that the draft must find for them, and its template.
const CACHED: [(&str, &str, &str); 16] = [
    ("CONCAT('site_', 1 + id % 2, ':page:', id) FROM products", "site_*.pages", "{@db}:page:{id}"),
    ("CONCAT('order_item:', id) FROM order_items", "c.order_items", "order_item:{id}"),
    ("CONCAT('order:', id, ':items') FROM order_items", "c.order_items", "order:{order_id}:items"),
    ("CONCAT('app:item.', slug) FROM order_items", "c.order_items", "app:item.{slug}"),
    ("CONCAT('products::', id) FROM products", "c.products", "products::{id}"),
    ("CONCAT('shop:sku:', LOWER(sku)) FROM products", "c.products", "shop:sku:{sku|lower}"),
    ("CONCAT('{product_', id, '}') FROM products", "c.products", "{{product_{id}}}"),
    (
        "CONCAT('category:', category_id, ':products') FROM products",
        "c.products",
        "category:{category_id}:products",
    ),
    ("CONCAT('category:', id, ':page:', id % 3) FROM categories", "c.categories", "category:{id}:page:*"),
    ("CONCAT(':1:user:', id) FROM auth_user", "c.auth_user", ":1:user:{id}"),
    ("CONCAT('user:mail:', MD5(LOWER(email))) FROM auth_user", "c.auth_user", "user:mail:{email|lower|md5}"),
    ("CONCAT('t:', tenant, ':user:', id) FROM auth_user", "c.auth_user", "t:{tenant}:user:{id}"),
    (
        "CONCAT('orderLine:', line, ':', order_id) FROM order_lines",
        "c.order_lines",
        "orderLine:{line}:{order_id}",
    ),
    ("CONCAT('device:', LOWER(HEX(id))) FROM devices", "c.devices", "device:{id|hex}"),
    ("CONCAT('bill:', id) FROM products", "c.bills_*", "bill:{id}"),
    ("CONCAT('bills_', id % 2, ':', id) FROM products", "c.bills_*", "{@table}:{id}"),
];
const UNRELATED: [&str; 3] =
    ["CONCAT('session:', MD5(CONCAT(-id)))", "CONCAT('lock:product:', id)", "CONCAT('x:', id)"];

#[test]
fn a_draft_finds_the_rules_of_a_mixed_cache_and_spares_the_rest() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run(SCHEMA)?;
    let mut others = Vec::new();
    for key in UNRELATED {
        others.extend(world.sql.rows::<String>(&format!("SELECT {key} FROM products"))?);
    }
    world.put(&others)?;
    for (keys, ..) in CACHED {
        let keys: Vec<String> = world.sql.rows(&format!("SELECT {keys}"))?;
        world.put(&keys)?;
    }
    for id in 10..30 {
        others.push(format!("user:{id}:followers"));
        world.cache.sadd(format!("user:{id}:followers"), 1)?;
        world.cache.hset("prices", id, "cached")?;
        world.put(&[[&b"\xac\xed\0\x05t\0\x0aproduct:"[..], id.to_string().as_bytes()].concat()])?;
    }
    // Each of these has a row, and is no copy of it.
    for id in 10..30 {
        let strings = [
            (format!("likes:product:{id}"), (id * 7).to_string()),
            (format!("user:{id}:2fa"), "JBSWY3DP".into()),
            (format!("user:{id}:wizard"), r#"{"step":2}"#.into()),
            (format!("blacklist:user:{id}"), "true".into()),
            (format!("sms:code:User{id}@Example.org"), "x4711".into()),
        ];
        world.cache.mset(&strings)?;
        world.cache.hset("product_upvotes", id, id * 7)?;
        let stream = format!("order:{id}:order_items");
        redis::cmd("XADD").arg(&stream).arg(&["*", "a", "b"]).exec(&mut world.cache)?;
        others.extend(strings.map(|(key, _)| key).into_iter().chain([stream]));
        // The values vouch for these.
        world.cache.set(format!("product:{id}:teaser"), r#"{"categoryId":3}"#)?;
        world.cache.hset(format!("user:{id}:badge"), "email", "x")?;
    }
    others.push("product_upvotes".into());
    redis::pipe()
        .cmd("SELECT")
        .arg(2)
        .set("category/7", "cached")
        .cmd("SELECT")
        .arg(0)
        .exec(&mut world.cache)?;

    let daemon = world.daemon("")?;
    let draft = report(&daemon, "init")?;
    let text = draft["config"].as_str().unwrap_or_default();
    let sure = draft["rules"].as_array().into_iter().flatten().filter(|rule| rule["doubt"].is_null());
    let mut sure = Vec::from_iter(sure.map(|rule| format!("{} {}", rule["table"], rule["template"])));
    let more = [
        ("c.products", "prices"),
        ("c.products", "product:{id}"),
        ("c.categories", "category/{id}"),
        ("c.products", "product:{id}:teaser"),
        ("c.auth_user", "user:{id}:badge"),
    ];
    let expected = CACHED.iter().map(|&(_, table, template)| (table, template)).chain(more);
    let mut expected = Vec::from_iter(expected.map(|(table, template)| format!("{table:?} {template:?}")));
    sure.sort();
    expected.sort();
    assert_eq!(sure, expected, "{text}");
    for part in
        ["# keys = [\"lock:product:{id}\"]", "# keys = [\"x:{id}\"]", "60  session:*", "tried have a row"]
    {
        assert!(text.contains(part), "{part} is not in:\n{text}");
    }
    assert!(!text.contains("demo-password") && !text.contains("JBSWY3DP"), "{text}");

    daemon.write_config(&format!("{text}[delete]\ndelay = \"1ms\"\n"))?;
    assert_eq!(report(&daemon, "check")?["warnings"], json!([]));
    let again = report(&daemon, "init")?;
    assert!(again["rules"].as_array().into_iter().flatten().all(|rule| rule["doubt"].is_string()), "{again}");
    daemon.run("sweep")?;
    assert_eq!(world.cached(&others)?, others);
    assert_eq!(world.cache.keys("*")?.len(), others.len());

    let (code, text) = outcome(&daemon, "init -o config.toml")?;
    assert!(code == 1 && text.contains("replaces no file"), "{text}");

    for start in ["init ", "check ", "sweep ", "explain id=1 ", "status -c ", "tail --config="] {
        let (code, text) = outcome(&daemon, &format!("{start}mysql://u:hunter2@db"))?;
        assert!(code == 2 && !text.contains("hunter2"), "{text}");
    }

    // With only flags, or only a file, and the password from the environment afterwards.
    world.put(&["product:1"])?;
    let mut bare = world.daemon("")?;
    bare.environment.clear();
    let (code, text) = outcome(&bare, "init")?;
    assert!(code == 78 && text.contains("--mysql") && text.contains("UNSTALE_REDIS__URL"), "{text}");
    bare.run(&format!("init --mysql {} --redis {} -o a.toml", world.mysql.url(), world.redis.url()))?;
    bare.write_config(&format!(
        "[mysql]\nurl = {:?}\n[redis]\nurl = {:?}\n",
        world.mysql.url(),
        world.redis.url()
    ))?;
    let (code, text) = outcome(&bare, "init --config config.toml")?;
    assert!(code == 0 && text.contains("\"product:{id}\",") && !text.contains("demo-password"), "{text}");
    bare.environment.push(("UNSTALE_MYSQL__PASSWORD", "demo-password".into()));
    bare.run("check --config a.toml")?;

    bare.environment.push(("UNSTALE_REDIS__URL", world.redis.url().replace("://", "://nobody:hunter2@")));
    for command in ["status", "explain products id=1"] {
        let (code, text) = outcome(&bare, &format!("{command} --config a.toml"))?;
        assert!(code == 78 && !text.contains("hunter2"), "{text}");
    }
    Ok(())
}
