use super::*;

const GOOD: &str = r#"
[mysql]
url = "mysql://u:hunter2@db"
[redis]
url = "redis://cache/3"
[[rule]]
table = "shop.products"
keys = ["product:{id}"]
"#;

fn load_with(text: &str, variables: &[(&str, &str)]) -> Result<PipelineConfig, Problems> {
    let mut root = document::parse("c.toml", text)?;
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    overlay(&mut root, Environment::default().source(Some(variables)))?;
    Config::check(&root, Path::new(""))?.into_whole().map(|config| config.pairs[0].pipeline_config())
}

fn problems(text: &str) -> String {
    load_with(text, &[]).err().expect("the config is bad").to_string()
}

#[test]
fn ten_lines_are_enough() {
    let config = load_with(GOOD, &[]).unwrap();
    assert_eq!(config.name, "unstale");
    assert_eq!(config.rules.rules[0].route, Route { db: 3, delay: Duration::from_secs(2), op: Op::UNLINK });
    assert_eq!(config.mysql.to_string(), "MySQL at db:3306");
    assert!(config.kafka.is_none());
}

#[test]
fn a_name_that_starts_like_a_query_is_no_lookup() {
    let config = load_with(&GOOD.replace("shop.products", "withdrawals.open"), &[]).unwrap();
    assert_eq!(config.rules.rules[0].targets.len(), 1);
}

#[test]
fn every_problem_is_reported_with_its_place_and_fix() {
    let text = format!(
        "{GOOD}dealy = \"1s\"\n[[rule]]\ntable = \"products\"\nkeys = [\n  \"p:{{id|lowr}}\",\n]\n[delete]\ndelay = 2\n"
    );
    let report = problems(&text);
    for expected in [
        "c.toml:9:1: unknown setting `dealy`; did you mean `delay`?",
        "c.toml:11:1: \"products\" does not name a database and a table",
        "c.toml:13:3: in \"p:{id|lowr}\": unknown filter `lowr`; did you mean `lower`?",
        "c.toml:16:1: \"2\" is not a length of time",
    ] {
        assert!(report.contains(expected), "{expected} is not in:\n{report}");
    }
}

#[test]
fn no_problem_shows_a_password() {
    for (good, bad) in [
        ("hunter2@db\"", "hunter2@db"),
        ("u:hunter2@db", "u:12/hunter2@db"),
        ("u:hunter2@db", "u:#hunter2@db"),
        ("u:hunter2@db", "u@db?password=hunter2"),
        ("mysql://", "postgres://"),
        ("[mysql]\nurl", "mysql"),
        ("[redis]", "password = [\"hunter2\"]\n[redis]"),
        ("[redis]", "password = hunter2\n[redis]"),
        ("redis://cache/3", "redis://:hunter2@cache/x"),
        ("[redis]", "[kafka]\nbrokers = \"k\"\n\"sasl.pasword\" = \"hunter2\"\n[redis]"),
        ("[redis]", "[kafka]\nbrokers = \"u:hunter2@k\"\n[redis]"),
    ] {
        let report = problems(&GOOD.replace(good, bad));
        assert!(report.starts_with("c.toml:") && !report.contains("hunter2"), "{bad}: {report}");
    }
}

#[test]
fn the_environment_wins_and_its_text_stays_text() {
    let text = format!("{GOOD}[kafka]\nbrokers = [\"a:1\", \"b:2\"]\nsasl.password = \"old\"\n");
    let variables = [
        ("UNSTALE_MYSQL__PASSWORD", "007"),
        ("UNSTALE_KAFKA__SASL__PASSWORD", "new"),
        ("UNSTALE_PORT", "tcp://x"),
    ];
    let config = load_with(&text, &variables).unwrap();
    assert_eq!(config.mysql.options.pass(), Some("007"));
    let kafka = config.kafka.unwrap();
    assert_eq!(kafka.settings["sasl.password"], "new");
    assert_eq!(kafka.to_string(), "Kafka at a:1,b:2");

    let report = load_with(GOOD, &[("UNSTALE_MYSQL__PASWORD", "x")]).err().unwrap().to_string();
    assert_eq!(report, "UNSTALE_MYSQL__PASWORD: unknown setting `pasword`; did you mean `password`?");
}

#[test]
fn a_rewritten_config_keeps_all_but_its_secrets() {
    let text = GOOD.replace("redis://cache/3", "redis://:hunter2@a/3 unix:///r?pass=hunter2&db=3").replace(
        "[redis]",
        "replicas = [\"mysql://r:hunter2@r\"]\n# password = \"hunter2\"\n[kafka]\nbrokers = \"k\"\n\
         sasl.username = \"007\"\nsasl.password = \"hunter2\"\n[redis]\npassword = \"hunter2\"",
    );
    let Rewritten { text, omitted } = rewrite::rewrite(&document::parse("c.toml", &text).unwrap());
    assert!(!text.contains("hunter2"), "{text}");
    assert_eq!(
        omitted,
        ["MYSQL", "REDIS", "KAFKA__SASL"].map(|section| format!("UNSTALE_{section}__PASSWORD"))
    );
    let config = load_with(&text, &[]).unwrap();
    assert_eq!((config.redis.options.seeds.len(), config.redis.db(), config.mysql.replicas.len()), (2, 3, 1));
    assert_eq!(config.kafka.unwrap().settings["sasl.username"], "007");
    assert_eq!(config.rules.rules[0].targets[0].key.text(), "product:{id}");
}

#[test]
fn kafka_settings_that_would_lose_deletes_are_refused() {
    assert!(
        problems(&format!("{GOOD}[kafka]\nbrokers = \"k\"\nacks = 0\n")).contains("`acks` must stay \"all\"")
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let windows = GOOD.replace('\n', "\r\n");
    let utf16 = [0xFEFF].into_iter().chain(windows.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let gbk_comment = [b"# \xbb\xba\xb4\xe6", GOOD.as_bytes()].concat();
    for bytes in [format!("\u{feff}{windows}").into_bytes(), utf16, gbk_comment] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let config = Config::load(file.path()).unwrap().pairs[0].pipeline_config();
        assert_eq!(config.rules.rules[0].targets[0].key.to_string(), "\"product:{id}\"");
    }
}

#[test]
fn except_is_read_at_the_top_and_rewritten_there() {
    let text = format!("except = [\"product:*:lock\", \"007\"]\n{GOOD}");
    let rewritten = rewrite::rewrite(&document::parse("c.toml", &text).unwrap()).text;
    let config = load_with(&rewritten, &[]).unwrap();
    assert_eq!(config.except, ["product:*:lock", "007"]);
    assert!(config.redis.except.matches(b"product:1:lock") && !config.redis.except.matches(b"product:1"));
}

#[test]
fn a_misplaced_or_too_wide_except_is_refused() {
    for section in ["", "[delete]\n", "[kafka]\nbrokers = \"k\"\n"] {
        let report = problems(&format!("{GOOD}{section}except = [\"s:*\"]\n"));
        assert!(report.contains("move the line above the first [section]"), "{report}");
    }
    for glob in ["*", "product:*", "pro*", "product:?*", "*:*"] {
        let report = problems(&format!("except = [{glob:?}]\n{GOOD}"));
        assert!(report.starts_with("c.toml:1:11") && report.contains("every key of"), "{report}");
    }
    assert!(problems(&format!("except = [\"\"]\n{GOOD}")).contains("is empty"));
    assert!(load_with(GOOD, &[("UNSTALE_EXCEPT", "s:*")]).is_err());
    assert!(load_with(&format!("except = [\"product:??\", \"product:1*\"]\n{GOOD}"), &[]).is_ok());
}

#[test]
fn a_jetcache_name_without_its_separator_is_odd() {
    let warnings = |name: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let target = format!("{{ jetcache = 'product:{{id}}', name = '{name}', channel = 'c' }}");
        std::fs::write(&file, format!("[[rule]]\ntable = 'c.t'\nkeys = [{target}]")).unwrap();
        Config::load_offline(file.path()).unwrap().config.pairs[0].pipeline_config().oddities().to_string()
    };
    assert!(warnings("product").contains("name = \"product:\""));
    assert_eq!(warnings("product:"), "");
}
