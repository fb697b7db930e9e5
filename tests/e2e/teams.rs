//! Included files, named rules, and reloads that no signal asks for.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::support::*;

fn named_rule(name: &str) -> String {
    format!("[[rule]]\nname = \"{name} pages\"\ntable = \"c.t\"\nkeys = [\"{name}:{{id}}\"]\n")
}

/// Updates the folder as Kubernetes does: each file is a link through `..data`, which is swapped.
fn mount(folder: &Path, version: &str, files: &[(&str, &str)]) -> Result<()> {
    fs::create_dir_all(folder.join(version))?;
    files.iter().try_for_each(|(name, text)| fs::write(folder.join(version).join(name), text))?;
    symlink(version, folder.join("..data_tmp"))?;
    fs::rename(folder.join("..data_tmp"), folder.join("..data"))?;
    for (name, _) in files.iter().filter(|(name, _)| !folder.join(name).exists()) {
        symlink(Path::new("..data").join(name), folder.join(name))?;
    }
    Ok(())
}

#[test]
fn a_mounted_folder_of_rules_is_followed_without_a_signal() -> Result<()> {
    let mut world = World::new()?;
    let config = "include = [\"rules.d/**/*.toml\", \"rules.d/a.toml\", \"none/*.toml\"]\n\
                  [delete]\ndelay = \"1ms\"\n[mysql]\npassword_file = \"secret\"\n";
    let mut daemon = world.daemon(config)?;
    let (folder, a) = (daemon.path("rules.d"), named_rule("a"));
    fs::write(daemon.path("secret"), url::Url::parse(&world.mysql.url())?.password().unwrap_or_default())?;
    mount(&folder, "..1", &[("a.toml", &a)])?;
    fs::write(folder.join(OsStr::from_bytes(b"caf\xe9.txt")), "a name that is not UTF-8")?;
    daemon.run("adopt")?;
    daemon.start()?;

    mount(&folder, "..2", &[("a.toml", &a), ("b.toml", &named_rule("b").replace("{id}", "{di}"))])?;
    wait_for("the refusal", || Ok(daemon.metric("reload_failed")? == 1.0))?;
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 78 && text.contains("rules.d/b.toml:4:9: rule \"b pages\": "), "{text}");

    // A new name is no new rule, and a password that the server does not have yet stops nothing.
    mount(&folder, "..3", &[("a.toml", &a.replace("a pages", "renamed")), ("b.toml", &named_rule("b"))])?;
    wait_for("the reload", || Ok(daemon.log().contains("\"reloaded\"")))?;
    daemon.run("sync")?;
    world.put(&["a:2"])?;
    fs::write(daemon.path("secret"), "next")?;
    wait_for("another reload", || Ok(daemon.log().matches("\"reloaded\"").count() == 2))?;
    world.put(&["a:1"])?;
    world.change(1)?;
    world.wait_until_gone("a:1")?;
    wait_for("the count", || Ok(daemon.metric("rule_deletes_found_total{rule=\"renamed\"")? == 1.0))?;
    assert_eq!((world.cached(&["a:2"])?.len(), daemon.metric("reload_failed")?), (1, 0.0));
    wait_for("the name in the status", || Ok(daemon.run("status")?.contains("b pages")))?;

    fs::write(daemon.path("secret"), url::Url::parse(&world.mysql.url())?.password().unwrap_or_default())?;
    assert!(daemon.run("explain t id=1")?.contains("rule \"b pages\" on c.t (rules.d/b.toml:3:1)"));
    let draft = daemon.run("init")?;
    assert!(draft.contains("include = [\"rules.d/**/*.toml\",") && !draft.contains("b pages"), "{draft}");

    for (text, why) in [
        (a.as_str(), "c.toml:2:1: the rule at rules.d/b.toml:2:1 is named \"b pages\" too"),
        ("[delete]\n", "c.toml:1:2: an included file may have only"),
    ] {
        fs::write(folder.join("c.toml"), text.replace("a pages", "b pages"))?;
        let (code, text) = outcome(&daemon, "check --offline")?;
        assert!(code == 78 && text.contains(why), "{text}");
    }
    Ok(())
}
