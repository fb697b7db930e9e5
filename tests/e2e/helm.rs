//! The Helm chart, as far as it can be tried without Kubernetes.

use std::path::Path;
use std::process::Command;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use xtask::process::output;
use xtask::{install, project_root};

use crate::support::*;

/// Runs `helm ARGS` on the chart, with these values.
fn helm(args: &str, values: &Value) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, values.to_string())?;
    let mut helm = install::helm()?.command("helm");
    // Helm talks to no cluster here, whichever the user has.
    helm.env("KUBECONFIG", "/dev/null").current_dir(project_root());
    output(helm.args(args.split(' ')).args(["deploy/helm/unstale", "--values"]).arg(file.path()))
}

fn parse_yaml(text: &str) -> Result<Vec<Value>> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, text)?;
    let lines = output(install::helm()?.command("yq").args(["-p=yaml", "-o=json", "-I=0"]).arg(file.path()))?;
    lines.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

/// Lints and renders the chart. Returns its objects by their kinds.
fn render(values: &Value) -> Result<Value> {
    helm("lint --strict", values)?;
    let objects = parse_yaml(&helm("template shop", values)?)?;
    Ok(objects.into_iter().filter_map(|object| Some((object["kind"].as_str()?.to_owned(), object))).collect())
}

/// Runs `check --offline` in a folder like the one that the pod mounts.
fn check_config(objects: &Value) -> Result<String> {
    let folder = tempfile::tempdir()?;
    for kind in ["ConfigMap", "Secret"] {
        for (name, text) in objects[kind]["data"].as_object().into_iter().flatten() {
            let text = text.as_str().context("a file is not text")?;
            let bytes = if kind == "Secret" { BASE64_STANDARD.decode(text)? } else { text.into() };
            std::fs::write(folder.path().join(name), bytes)?;
        }
    }
    output(
        Command::new(Path::new(env!("CARGO_BIN_EXE_unstale")))
            .current_dir(&folder)
            .args(["check", "--offline"]),
    )
}

/// The values in `docs/kubernetes.md`.
fn documented_values() -> Result<Value> {
    let block =
        include_str!("../../docs/kubernetes.md").split("```yaml").nth(1).context("there is no example")?;
    Ok(parse_yaml(block.split("```").next().unwrap_or_default())?.remove(0))
}

#[test]
fn the_default_values_give_two_pods_without_root_with_helm() -> Result<()> {
    let objects = render(&json!({}))?;
    check_config(&objects)?;
    let deployment = &objects["Deployment"]["spec"];
    let pod = &deployment["template"]["spec"];
    assert_eq!(deployment["replicas"], 2);
    assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
    assert_eq!(pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
    assert_eq!(pod["containers"][0]["image"], concat!("unstale:", env!("CARGO_PKG_VERSION")));
    assert!(objects["PodMonitor"].is_null(), "it needs an operator");

    assert!(helm("template shop", &json!({ "replicaCount": 3 })).is_err());
    assert!(check_config(&render(&json!({ "config": "[[rule]]\ntabel = 'c.t'" }))?).is_err());
    Ok(())
}

#[test]
fn the_documented_values_give_secrets_and_monitoring_with_helm() -> Result<()> {
    let mut values = documented_values()?;
    values["secretFiles"] = json!({ "mysql-password": "hunter2", "redis-password": "007" });
    values["files"] = json!({ "orders.rules.toml": "[[rule]]\ntabel = 'c.t'" });
    assert!(
        check_config(&render(&values)?).is_err_and(|error| error.to_string().contains("orders.rules.toml:2"))
    );
    values["files"]["orders.rules.toml"] = RULE.into();
    let objects = render(&values)?;
    check_config(&objects)?;
    assert!(!objects.to_string().contains("hunter2"));
    assert_eq!(objects["ConfigMap"]["data"]["config.toml"], values["config"]);

    let pod = &objects["Deployment"]["spec"]["template"];
    let sources =
        pod["spec"]["volumes"][0]["projected"]["sources"].as_array().context("nothing is mounted")?;
    for secret in [&objects["Secret"]["metadata"]["name"], &values["existingSecrets"][0]] {
        assert!(sources.contains(&json!({ "secret": { "name": secret } })), "{secret}");
    }
    let monitor = &objects["PodMonitor"]["spec"];
    assert_eq!(monitor["selector"]["matchLabels"], pod["metadata"]["labels"]);
    assert_eq!(monitor["podMetricsEndpoints"][0]["port"], pod["spec"]["containers"][0]["ports"][0]["name"]);
    assert_eq!(objects["PrometheusRule"]["spec"], parse_yaml(include_str!("../../deploy/alerts.yml"))?[0]);

    values["config"] = config("1s").into();
    assert_eq!(render(&values)?["Deployment"], objects["Deployment"], "a new config restarts no pod");
    Ok(())
}

#[test]
fn the_probes_pass_a_standby_with_a_new_rule_but_not_one_without_mysql_with_helm() -> Result<()> {
    let objects = render(&json!({}))?;
    let container = &objects["Deployment"]["spec"]["template"]["spec"]["containers"][0];
    let passes = |daemon: &Daemon, probe: &str| {
        let path = container[probe]["httpGet"]["path"].as_str().expect("the probe has a path");
        daemon.get(path).is_ok_and(|(code, _)| code == 200)
    };
    let world = World::new()?;
    let mut old = world.running(RULE)?;

    let mut cut_off = world.daemon(RULE)?;
    cut_off.environment.push(("UNSTALE_MYSQL__URL", Mysql::url_at(xtask::process::free_port()?)));
    cut_off.launch()?;
    cut_off.wait_for_readyz(503, "mysql:")?;
    assert!(passes(&cut_off, "livenessProbe") && !passes(&cut_off, "readinessProbe"));

    let mut new = world.daemon(&format!("{RULE}[[rule]]\ntable = 'c.t'\nkeys = ['new:{{id}}']"))?;
    new.launch()?;
    new.wait_for_readyz(503, "standby")?;
    assert!(passes(&new, "readinessProbe") && passes(&old, "readinessProbe"));
    old.stop()?;
    new.wait_for_readyz(200, "leader")
}
