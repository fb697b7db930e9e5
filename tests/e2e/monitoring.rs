//! Metrics, `status`, and the files in deploy/.

use regex::Regex;
use serde_json::{Value, json};
use xtask::process::{Process, Signal, free_port, output};
use xtask::{install, project_root};

use crate::support::*;

const DASHBOARD: &str = include_str!("../../deploy/dashboard.json");
const ALERTS: &str = include_str!("../../deploy/alerts.yml");
const FILTER: &str = "[[bloom]]\nname = \"ids\"\ntable = \"c.t\"\nitem = \"{id}\"\n";

fn rule(table: &str, key: &str) -> String {
    format!("[[rule]]\ntable = '{table}'\nkeys = [{key}]\n")
}

/// Waits until the report has this value at this place.
fn status_with(daemon: &Daemon, place: &str, value: Value) -> Result<Value> {
    let mut status = Value::Null;
    wait_for(&format!("the status to have {value} at {place}"), || {
        status = serde_json::from_str(&daemon.run("status --json")?)?;
        Ok(status.pointer(place) == Some(&value))
    })?;
    Ok(status)
}

#[test]
fn metrics_and_status_tell_what_was_done() -> Result<()> {
    let mut world = World::new()?;
    world.tell("ACL SETUSER daemon on >secret +@all -@dangerous ~unstale:* ~t:? ~u:* ~h ~tag:* ~page:*")?;
    let keys = ["'u:{id}'", "{ hash = 'h', field = '{id}' }", "{ tag = 'tag:{id}' }"];
    let rules = keys.map(|key| rule("c.t", key)).concat();
    let idle = rule("c.idle", "'u:idle:{id}'").repeat(996);
    let late = rule("c.t", "'u:late:{id}'").repeat(2);
    world.sql.run("CREATE TABLE idle LIKE t")?;
    let mut daemon = world.daemon(&format!("{}{rules}{idle}{late}{FILTER}", config("1h")))?;
    daemon.environment.push(("UNSTALE_REDIS__URL", world.redis.url().replace("//", "//daemon:secret@")));
    assert!(daemon.run("status")?.contains("no daemon is running, and Redis has no mark"));
    daemon.run("adopt")?;
    daemon.start()?;
    let by_rule = |daemon: &Daemon, rule: &str| -> Result<_> {
        let of = |family| daemon.metric(&format!("rule_{family}_total{{rule=\"{rule}\""));
        Ok((of("deletes")?, of("deletes_found")?))
    };

    // The commit is at least a second old when the daemon first sees it.
    world.put(&["t:1", "u:1", "u:2", "u:late:3", "page:a", "page:b", "page:c", "page:d"])?;
    world.tell("HSET h 1 x 2 x 3 x")?;
    world.tell("SADD tag:2 page:a page:b page:c page:d")?;
    daemon.process().signal(Signal::STOP)?;
    let before = std::time::Instant::now();
    world.sql.run("INSERT INTO t (id) VALUES (1), (2), (3), (4), (5); DO SLEEP(1)")?;
    daemon.process().signal(Signal::CONT)?;
    daemon.run("sync")?;
    let at_most =
        before.elapsed().as_secs_f64() + if world.mysql.flavor == Flavor::Mariadb { 1.0 } else { 0.0 };
    for (rule, counts) in [("1", (5.0, 1.0)), ("2", (5.0, 2.0)), ("3", (5.0, 3.0)), ("4", (5.0, 4.0))] {
        assert_eq!(by_rule(&daemon, rule)?, counts, "rule {rule}");
    }
    assert_eq!([by_rule(&daemon, "1000")?, by_rule(&daemon, "other")?], [(0.0, 0.0), (10.0, 1.0)]);
    assert_eq!((daemon.metric("deletes_total")?, daemon.metric("deletes_found_total")?), (30.0, 11.0));
    let timed = |series| daemon.metric(&format!("commit_to_delete_seconds_{series}"));
    assert_eq!(
        (timed("count")?, timed("bucket{le=\"1.0\"}")?, timed("bucket{le=\"+Inf\"}")?),
        (30.0, 0.0, 30.0)
    );
    assert!((1.0..at_most).contains(&(timed("sum")? / 30.0)), "{} of {at_most}", timed("sum")? / 30.0);
    let status = status_with(&daemon, "/queue/keys", json!(30))?;
    assert!((1.0..600.0).contains(&daemon.metric("oldest_hold_seconds")?));
    assert!(status["resumes_from"]["offset"].as_u64() < status["position"]["offset"].as_u64(), "{status}");
    assert_eq!((&status["running"], &status["filters"][0]["name"]), (&json!(true), &json!("ids")));

    // A refused key counts for its rule once it has landed.
    world.put(&["t:6", "t:10"])?;
    world.sql.run("INSERT INTO t (id) VALUES (10), (6)")?;
    status_with(&daemon, "/refused_keys", json!(1))?;
    assert_eq!(by_rule(&daemon, "1")?, (6.0, 2.0));
    let text = daemon.run("status")?;
    assert!(text.contains("refused   1 key\n") && text.contains("deletes: Redis refuses \"t:10\""), "{text}");
    world.tell("ACL SETUSER daemon ~*")?;
    daemon.run("sync")?;
    assert_eq!(by_rule(&daemon, "1")?, (7.0, 3.0));

    world.put(&["u:idle:1"])?;
    world.sql.run("TRUNCATE idle")?;
    status_with(&daemon, "/sweeps/0/deleted", json!(1))?;
    // Writes of the mark for barriers leave the summary as it is.
    for _ in 0..5 {
        daemon.run("sync")?;
        let text = daemon.run("status")?;
        assert!(text.contains("TRUNCATE on c.idle (996 rules): 1 key removed"), "{text}");
    }

    daemon.kill();
    let status = status_with(&daemon, "/running", json!(false))?;
    assert!(status["leader"].is_null() && status["queue"].is_null(), "{status}");
    assert!(status["lag_seconds"].as_f64() > Some(1.0), "{status}");
    assert!(daemon.run("status")?.contains("no daemon is running; the last one fell silent"));
    Ok(())
}

#[test]
fn the_alerts_and_the_dashboard_work_with_prometheus() -> Result<()> {
    let prometheus = install::prometheus()?;
    let deploy = project_root().join("deploy");
    let promtool = |args: &[&str]| output(prometheus.command("promtool").current_dir(&deploy).args(args));
    promtool(&["check", "rules", "alerts.yml"])?;
    promtool(&["test", "rules", "alerts.test.yml"])?;

    // Its name needs escaping in a label.
    let mut world = World::new()?;
    world.sql.run("CREATE TABLE `a\"b` LIKE t")?;
    let daemon = world.running(&format!("{}{}{FILTER}", config("50ms"), rule("c.a\"b", "'u:{id}'")))?;
    let (folder, address) = (tempfile::tempdir()?, format!("127.0.0.1:{}", free_port()?));
    let target = json!({ "targets": [format!("127.0.0.1:{}", daemon.http_port)] });
    let settings = json!({
        "global": { "scrape_interval": "1s" },
        "rule_files": [deploy.join("alerts.yml")],
        "scrape_configs": [{ "job_name": "shop", "static_configs": [target] }],
    });
    std::fs::write(folder.path().join("prometheus.yml"), settings.to_string())?;
    let mut command = prometheus.command("prometheus");
    command.current_dir(&folder).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let mut server =
        Process::spawn(command.args(["--web.listen-address", &address]), &folder.path().join("log"))?;
    let has_answer = |query: &str| -> Result<bool> {
        let answer = promtool(&["query", "instant", &format!("http://{address}"), query])?;
        Ok(answer.contains("=>") && !answer.contains("NaN"))
    };
    server.wait_until("the daemon is scraped", || has_answer("up == 1").unwrap_or(false))?;

    world.put(&["t:1"])?;
    world.sql.run("INSERT INTO t (id) VALUES (1); TRUNCATE `a\"b`")?;
    let names = Regex::new(r"unstale_\w+")?;
    for name in names.find_iter(DASHBOARD).chain(names.find_iter(ALERTS)).map(|name| name.as_str()) {
        assert!(has_answer(name)?, "there is no metric {name}");
    }
    let dashboard: Value = serde_json::from_str(DASHBOARD)?;
    for target in
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query =
            target["expr"].as_str().unwrap().replace("$job", "shop").replace("$__rate_interval", "5m");
        let query = query.replace("$source", ".*").replace("$cache", ".*");
        wait_for(&format!("an answer to {query}"), || has_answer(&query))?;
    }
    Ok(())
}

#[test]
fn the_unit_is_sound_with_systemd() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (unit, text) = (folder.path().join("unstale.service"), include_str!("../../deploy/unstale.service"));
    // With the lines for credentials, and a binary that is there.
    let text = Regex::new(r"(?m)^#(\w)")?.replace_all(text, "$1");
    std::fs::write(&unit, text.replace("/usr/local/bin/unstale", env!("CARGO_BIN_EXE_unstale")))?;
    let analyze = || install::systemd().map(|systemd| systemd.command("systemd-analyze"));
    output(analyze()?.args(["verify", "--recursive-errors=no"]).arg(&unit))?;
    output(analyze()?.args(["security", "--offline=true", "--threshold=15"]).arg(&unit)).map(drop)
}
