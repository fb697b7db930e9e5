//! `learn` watches a real WordPress, and an oracle judges the rules that it writes by the site's answers.

mod oracle;
mod site;

use anyhow::ensure;
use xtask::shop::Learning;

use self::oracle::judge;
use self::site::{CLIENTS, Site};
use crate::support::*;

const CHANGES: &str = include_str!("../../applications/wordpress/changes.sql");

/// The config that `learn` writes after the traffic of concurrent clients.
fn learn(world: &mut World, site: &Site) -> Result<String> {
    world.sql.run("SET GLOBAL log_output = 'TABLE', GLOBAL general_log = ON")?;
    let daemon = world.daemon("")?;
    let mut learning = Learning::start(&daemon, "--config config.toml -o learned.toml")?;
    site.request_all("traffic", CLIENTS)?;
    let (status, log) = learning.finish()?;
    ensure!(status.success(), "`learn` failed:\n{log}");
    world.sql.run("SET GLOBAL general_log = OFF")?;
    learning.file("learned.toml")
}

#[test]
fn learned_rules_keep_answers_fresh_with_wordpress() -> Result<()> {
    let mut world = World::new()?;
    let site = Site::start(&mut world)?;
    let config = learn(&mut world, &site)?;

    let changes = Vec::from_iter(CHANGES.lines().filter(|line| line.ends_with(';')));
    let verdict = judge(&mut world, &site, &config, &changes)?;
    let fresh = changes.len() - verdict.stale.len();
    let report = format!("{config}\n{verdict:#?}\n{fresh} of {} changes came out fresh", changes.len());
    println!("{report}");
    assert!(verdict.lost.is_empty(), "keys that are not copies were deleted");
    assert!(fresh * 100 >= changes.len() * 95, "too many changes left stale answers");
    Ok(())
}

#[test]
fn the_oracle_finds_a_missing_rule_and_a_lost_key_with_wordpress() -> Result<()> {
    let mut world = World::new()?;
    let site = Site::start(&mut world)?;
    let config = r#"
        [[rule]]
        table = "wordpress.wp_usermeta"
        keys = ["wp:user_meta:{user_id}", "wp:rate_limit:{user_id}"]
    "#;
    let no_rule = "UPDATE wp_termmeta SET meta_value = 'green' WHERE term_id = 3";
    let has_rule = "UPDATE wp_usermeta SET meta_value = 'Leeds' WHERE user_id = 2 AND meta_key = 'city'";

    let verdict = judge(&mut world, &site, config, &[no_rule, has_rule])?;
    assert_eq!(verdict.stale, [(no_rule, vec!["category_meta/3".to_owned()])]);
    assert_eq!(verdict.lost, [(has_rule, vec!["wp:rate_limit:2".to_owned()])]);
    Ok(())
}
