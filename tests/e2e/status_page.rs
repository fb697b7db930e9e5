//! The status page, as an operator sees it in a browser. The cases share one browser and one set of servers.

use std::path::Path;

use redis::TypedCommands;
use serde_json::{Value, json};
use xtask::daemon::server_lists;
use xtask::process::free_port;

use crate::support::*;

/// More than have counts of their own.
const IDLE_RULES: usize = 1010;

struct Scene {
    browser: Browser,
    daemon: Daemon,
    world: World,
}

fn rule(table: &str, keys: &str) -> String {
    format!("[[rule]]\ntable = '{table}'\nkeys = [{keys}]\n")
}

fn page_config() -> String {
    let long = "long".repeat(100);
    let rules = [
        rule("c.names", "'<u>name:{name}'"),
        rule("c.many", "'typo:{id}', { stream = 'news', item = '{id}' }"),
        rule("c.shard_*", "'shard:{id}'") + "name = 'shards'\n",
        rule("c.names", &format!("'{long}:a:{{v}}', '{long}:b:{{v}}'")),
    ];
    let idle =
        String::from_iter((0..IDLE_RULES).map(|number| rule("c.idle", &format!("'idle{number}:{{id}}'"))));
    let rest = "[sweep]\nkeys_per_second = 50\n[[bloom]]\nname = 'ids'\ntable = 'c.t'\nitem = '{id}'\n";
    format!("{}{}{idle}{rest}", config("50ms"), rules.concat())
}

#[test]
fn the_page_shows_what_is_true_now_with_chromium() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run("CREATE TABLE names (name VARCHAR(400), v INT)")?;
    for table in ["many", "idle", "shard_1", "shard_2"] {
        world.sql.run(&format!("CREATE TABLE {table} LIKE t"))?;
    }
    let mut scene = Scene { browser: Browser::start()?, daemon: world.running(&page_config())?, world };
    scene.browser.open(scene.daemon.http_port)?;
    for case in [
        keys_are_text_and_long_ones_stay_apart,
        every_rule_can_be_reached,
        a_refused_reload_shows,
        a_standby_points_to_the_leader,
        pairs_are_listed_and_lead_to_their_figures,
        a_silent_daemon_leaves_only_figures_marked_as_old,
        lag_and_a_running_sweep_show,
        each_truncate_has_its_own_line,
        a_mysql_outage_keeps_its_reason_and_outdates_the_figures,
        a_selection_freezes_nothing,
    ] {
        case(&mut scene)?;
        figures_stay_in_view_at_any_width(&scene.browser)?;
        let text = scene.browser.text("body")?;
        for unwanted in ["NaN", "undefined", "null", "demo-password", "no mark", "hold"] {
            assert!(!text.contains(unwanted), "{unwanted} is in {text}");
        }
        assert_eq!(scene.browser.console()?, [] as [Value; 0]);
    }
    Ok(())
}

fn keys_are_text_and_long_ones_stay_apart(Scene { browser, world, .. }: &mut Scene) -> Result<()> {
    let long = "茶".repeat(100);
    world.sql.run(&format!(
        "INSERT INTO names VALUES ('<img src=x onerror=alert(1)>', 0), ('{long}one', 0), ('{long}two', 0)"
    ))?;
    browser.wait_for_text("#keys", r"<u>name:<img src=x onerror=alert\(1\)> 1")?;
    for end in ["one", "two"] {
        browser.wait_for_text("#keys", &format!("<u>name:茶+… 111 bytes left out …茶+{end} 1"))?;
    }
    assert_eq!(browser.evaluate("document.querySelectorAll('img, u').length")?, 0);
    browser.wait_for_text("#state .good", "^leader, ready$")?;
    browser.wait_for_text("#servers", &format!("MySQL at 127.0.0.1:{} healthy", world.mysql.port))?;
    browser.wait_for_text("#filters .good", "ready").map(drop)
}

fn every_rule_can_be_reached(Scene { browser, world, .. }: &mut Scene) -> Result<()> {
    let rows = Vec::from_iter((0..100).map(|id| format!("({id})")));
    world.sql.run(&format!("INSERT INTO many (id) VALUES {}", rows.join(",")))?;
    let rules = browser
        .wait_for_text("#rules", r"typo:\{id\} never finds a key 100 0 stream news item \{id\} 100 –")?;
    assert!(!rules.contains("idle299:"), "{rules}");

    for (search, shown) in [
        ("IDLE299: c.idle", r"Found Rule 305 · c.idle idle299:\{id\} 0 0$"),
        ("idle1009", r"Found Rule 1015 · c.idle idle1009:\{id\} – –$"),
        ("longlong", r"… \(\w{8}\) 3 0 (long)+… \(\w{8}\) 3 0$"),
        ("shards", r"Found Rule shards · c.shard_\* shard:\{id\} 0 0$"),
        ("a&b=%", "^No rule matches the search.$"),
    ] {
        browser.type_into("#search", search)?;
        browser.wait_for_text("#rules", shown)?;
    }
    browser.type_into("#search", "")?;
    browser.wait_for_text("#rules-note", "^1,015 rules, 50 shown$")?;
    browser.click("#more-rules")?;
    browser.wait_for_text("#rules-note", "^1,015 rules, 200 shown$").map(drop)
}

fn figures_stay_in_view_at_any_width(browser: &Browser) -> Result<()> {
    let too_wide = "[document.documentElement, ...document.querySelectorAll('.card, .scrolls')]
        .filter(it => it.scrollWidth > it.clientWidth).map(it => it.innerText.slice(0, 80))";
    for width in [390, 1280] {
        browser.resize(width)?;
        assert_eq!((browser.evaluate("innerWidth")?, browser.evaluate(too_wide)?), (json!(width), json!([])));
    }
    Ok(())
}

fn a_refused_reload_shows(Scene { browser, daemon, .. }: &mut Scene) -> Result<()> {
    daemon.reload(&(page_config() + &rule("c.missing", "'missing:{id}'")), "not reloaded")?;
    browser.wait_for_text("#notices", "The config was not reloaded.*c.missing")?;
    browser.wait_for_text("#state .wait", "ready with the old config")?;
    wait_for("status to show it", || {
        Ok(daemon.run("status")?.contains("reload    the old config still applies"))
    })?;
    daemon.reload(&page_config(), "reloaded")?;
    browser.wait_for_text("#notices", "^$").map(drop)
}

fn a_standby_points_to_the_leader(Scene { browser, daemon, world }: &mut Scene) -> Result<()> {
    let mut standby = world.daemon(&page_config())?;
    standby.start()?;
    browser.open(standby.http_port)?;
    let status: Value = serde_json::from_str(&daemon.run("status --json")?)?;
    let [leader, host] = ["leader", "host"].map(|field| status[field].as_str().unwrap());
    browser.wait_for_text("#notices", &format!("The leader is {leader} on {host}"))?;
    assert_eq!(browser.text("#charts, #figures, #sweeps, #keys, #filters")?, "");
    browser.wait_for_text("#rules", r"typo:\{id\} – –")?;
    browser.click("#notices a")?;
    browser.wait_for_text("#state", "^leader, ready$").map(drop)
}

fn pairs_are_listed_and_lead_to_their_figures(Scene { browser, daemon, world }: &mut Scene) -> Result<()> {
    let caches = [world.redis.url(), format!("redis://127.0.0.1:{}", free_port()?)];
    let config = server_lists(&[world.mysql.url()], &caches) + &rule("c.idle", "'paired:{id}'");
    let mut paired = Daemon::with_own_servers(Path::new(env!("CARGO_BIN_EXE_unstale")), &config)?;
    paired.launch()?;
    paired.wait_for_readyz(503, "1 of 2")?;
    browser.open(paired.http_port)?;
    browser.wait_for_text("#pairs", "^s0 → c0 leader s0 → c1 fault: Redis$")?;
    browser.wait_for_text("#name", "^unstale, s0 → c0$")?;
    browser.click("#pairs > :last-child")?;
    browser.wait_for_text("#name", "^unstale, s0 → c1$")?;
    browser.wait_for_text("#servers", "fault .*Connection refused")?;
    browser.open(daemon.http_port)?;
    browser.wait_for_text("#state", "^leader").map(drop)
}

fn a_silent_daemon_leaves_only_figures_marked_as_old(
    Scene { browser, daemon, .. }: &mut Scene,
) -> Result<()> {
    daemon.stop()?;
    browser.wait_for_text("#notices", "The daemon does not answer The figures below are old: from")?;
    browser.wait_for_text("#servers .badge", "^unknown unknown$")?;
    browser.wait_for_text(".outdated", "Lag behind MySQL").map(drop)
}

fn truncate_with_keys(world: &mut World, count: usize) -> Result<()> {
    world.put(&Vec::from_iter((0..count).map(|id| format!("shard:{id}"))))?;
    world.sql.run("TRUNCATE shard_2")
}

/// The daemon starts as if it had been away for ten minutes, and catches up only when its sweep ends.
fn lag_and_a_running_sweep_show(Scene { browser, daemon, world }: &mut Scene) -> Result<()> {
    let mut checkpoint = world.checkpoint()?;
    checkpoint["applied_ms"] = json!(checkpoint["applied_ms"].as_u64().unwrap() - 600_000);
    world.cache.hset(MARK, "checkpoint", checkpoint.to_string())?;
    truncate_with_keys(world, 5000)?;
    daemon.start()?;
    browser.wait_for_text("#state .bad", r"^leader, 1\d min behind$")?;
    browser.wait_for_text(
        "#notices",
        r"The lag is 1\d min, and the alert level is 30 s.* A sweep is still running",
    )?;
    browser.wait_for_text("#sweeps", r"TRUNCATE c.shard_2 \(“shards”\) [1-9]\d* running$")?;
    // Filters wait for no sweep.
    browser.wait_for_text("#filters .good", "ready")?;
    let status = daemon.run("status")?;
    assert!(
        status.contains("past the alert level of 30s")
            && status.contains("TRUNCATE on c.shard_2 (\"shards\"): "),
        "{status}"
    );
    assert!(include_str!("../../deploy/alerts.yml").contains("unstale_lag_seconds > 30\n"));

    world.cache.del(Vec::from_iter((0..5000).map(|id| format!("shard:{id}"))))?;
    // It would go on at its pace through the keys that it has found.
    daemon.stop()?;
    daemon.start()?;
    browser.wait_for_text("#state .good", "^leader, ready$")?;
    world.settle()
}

fn each_truncate_has_its_own_line(Scene { browser, world, .. }: &mut Scene) -> Result<()> {
    for keys in [3, 2] {
        truncate_with_keys(world, keys)?;
        world.settle()?;
    }
    browser
        .wait_for_text(
            "#sweeps",
            r"When TRUNCATE c.shard_2 \(“shards”\) 2 \d+ s ago TRUNCATE c.shard_2 \(“shards”\) 3 \d+ s ago",
        )
        .map(drop)
}

fn a_mysql_outage_keeps_its_reason_and_outdates_the_figures(scene: &mut Scene) -> Result<()> {
    let Scene { browser, daemon, world } = scene;
    let mut writer = world.mysql.root()?;
    let write = "INSERT INTO c.t (id) VALUES (1) ON DUPLICATE KEY UPDATE v = v + 1";
    let writes = std::thread::spawn(move || (0..1_000_000).try_for_each(|_| writer.run(write)));
    browser.wait_for_text("#charts > :last-child .value", r"^[\d.]+ m?s$")?;
    world.mysql.kill();
    assert!(writes.join().unwrap().is_err());
    // By then, second deletes have waited long enough to count as stuck.
    wait_for("the outage to last", || Ok(daemon.metric("lag_seconds")? > 7.5))?;
    browser.wait_for_text("#charts > :last-child .value", r"^– was [\d.]+ m?s, \d+ s ago$")?;
    browser.wait_for_text("#filters", "ids only answers “maybe” – – –")?;
    let status = daemon.run("status")?;
    assert!(status.contains("ids: answers `maybe` until"), "{status}");
    for text in [browser.text("#servers")?, status] {
        assert!(text.contains("Connection refused") && !text.contains("replica"), "{text}");
    }
    Ok(())
}

fn a_selection_freezes_nothing(Scene { browser, world, .. }: &mut Scene) -> Result<()> {
    let address = format!("Redis at {}", world.redis.address());
    browser.evaluate(
        "(place => getSelection().setBaseAndExtent(place, 0, place, place.length))
        (document.querySelector('#servers > :last-child h2').firstChild)",
    )?;
    world.redis.kill();
    browser.wait_for_text("#servers", &format!("{address} fault .*Connection refused"))?;
    assert_eq!(browser.evaluate("getSelection().toString()")?, address);
    Ok(())
}
