//! `learn --check`, and what `learn` says when it can't work.

use redis::cmd;
use xtask::shop::{Learning, Shop};

use crate::support::*;

const BRAND_RULE: &str = "[[rule]]\ntable = \"shop.brands\"\nkeys = [\"brand:{id}\"]\n";

/// Runs `learn` over fills of products, and over a delete of a key that the application makes itself.
fn watch(world: &mut World, shop: &Shop, config: &str, options: &str) -> Result<(Option<i32>, String)> {
    world.tell("FLUSHALL")?;
    let daemon = world.daemon(config)?;
    let mut learning = Learning::start(&daemon, options)?;
    for id in 1..=12 {
        shop.product(id)?;
    }
    for id in [3, 8] {
        shop.select(&format!("UPDATE orders_0 SET state = 'Paid' WHERE id = {id}"))?;
        shop.ask::<()>(cmd("DEL").arg(format!("product:{id}")).arg(format!("receipt:{id}")))?;
    }
    let (status, log) = learning.finish()?;
    Ok((status.code(), log + &learning.file("learned.toml").unwrap_or_default()))
}

#[test]
fn check_names_each_gap_and_passes_on_what_was_learned() -> Result<()> {
    let mut world = World::new()?;
    let shop = Shop::open(&world.mysql, &[world.redis.port], 40)?;
    let products = |settings: &str| format!("{BRAND_RULE}[[rule]]\ntable = \"shop.products\"\n{settings}");
    for (config, gaps) in [
        (
            BRAND_RULE.to_owned(),
            &["product:* is made from shop.brands, shop.orders_*, shop.products, but no rule names"][..],
        ),
        (
            products("keys = [\"product:{id}\"]\nignore_columns = [\"name\", \"stock\"]"),
            &[
                "product:* is made from shop.brands, but no rule",
                "product:* is made from shop.products.name, but no rule",
                "the application deletes receipt:* after it writes shop.orders_*",
            ],
        ),
        (products("keys = [\"product:{brand_id}\"]"), &["make the keys from shop.products.brand_id"]),
        (
            products("keys = [\"product:{id}\"]\nwhen = { status = \"live\" }"),
            &["condition on shop.products.status"],
        ),
    ] {
        let (code, said) = watch(&mut world, &shop, &config, "--check")?;
        assert!(
            code == Some(1) && gaps.iter().all(|gap| said.contains(gap)) && !said.contains("gap: brand:"),
            "{said}"
        );
    }

    let (code, said) = watch(&mut world, &shop, BRAND_RULE, "-o learned.toml")?;
    let learned = &said[said.find("# Written by").unwrap()..];
    assert!(code == Some(0) && learned.matches("\"brand:{id}\"").count() == 1, "{said}");
    let (code, said) = watch(&mut world, &shop, learned, "--check")?;
    assert!(code == Some(0) && said.contains("ok: the rules cover"), "{learned}\n{said}");
    Ok(())
}

#[test]
fn what_keeps_it_from_listening_comes_with_its_fix() -> Result<()> {
    let mut world = World::new()?;
    let mut daemon = world.daemon("")?;
    daemon.environment.push(("UNSTALE_REDIS__URL", world.add_documented_user("~*")?));
    let (code, said) = outcome(&daemon, "learn")?;
    assert_eq!(code, 78, "{said}");

    for fix in said.lines().filter_map(|line| Some(line.split_once(", run")?.1.split_once(": ")?.1)) {
        if fix.starts_with("ACL") { world.tell(fix)? } else { world.sql.run(fix)? }
    }
    let (code, said) = outcome(&daemon, "learn --check --for 100ms")?;
    assert!(
        code == 1 && said.contains("there is no traffic on") && said.contains("general_log = OFF"),
        "{said}"
    );
    Ok(())
}
