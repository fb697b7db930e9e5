//! What the daemon reports of all of its pairs together.

use std::fmt::Write;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Role, Shared, Status};
use crate::config::PairName;

/// The status of each pair of the running config. Clones share their list.
#[derive(Clone, Default)]
pub struct Statuses(Shared<Vec<(PairName, Arc<Status>)>>);

impl Statuses {
    pub fn replace(&self, pairs: Vec<(PairName, Arc<Status>)>) {
        *self.0.lock() = pairs;
    }

    /// Those whose labels have the values that a URL's query gives, as in `source=orders-0&cache=eu`.
    pub fn chosen_by(&self, query: &str) -> Self {
        let wanted = Vec::from_iter(url::form_urlencoded::parse(query.as_bytes()));
        let fits =
            |(label, name): &(&str, &str)| wanted.iter().all(|(key, value)| key != label || value == name);
        let chosen = Self::default();
        chosen.replace(self.all().into_iter().filter(|(name, _)| name.labels().iter().all(fits)).collect());
        chosen
    }

    fn all(&self) -> Vec<(PairName, Arc<Status>)> {
        self.0.lock().clone()
    }

    /// Whether this instance can take another's place: some pair has started, and so has each that another serves.
    pub fn has_started(&self) -> bool {
        let all = self.all();
        all.iter().any(|(_, status)| status.health.role() != Role::Starting)
            && !all.iter().any(|(_, status)| status.health.needs_other_instance())
    }

    /// Whether every pair is ready, and the text that says why.
    pub fn report(&self) -> (bool, String) {
        let mut reports = Vec::from_iter(self.all().into_iter().map(|(name, it)| (name, it.health.report())));
        match &reports[..] {
            [] => return (false, "not ready: no pair has this source and cache\n".into()),
            [(name, report)] if !name.is_shown() => return report.clone(),
            _ => {}
        }
        reports.sort_by_key(|(_, (is_ready, _))| *is_ready);
        let ready = reports.iter().filter(|(_, (is_ready, _))| *is_ready).count();
        let is_ready = ready == reports.len();
        let verdict = if is_ready { "ready" } else { "not ready" };
        let mut text = format!("{verdict}: {ready} of {} pairs are ready\n", reports.len());
        for (name, (_, report)) in &reports {
            text.extend(report.lines().map(|line| format!("{name}: {line}\n")));
        }
        (is_ready, text)
    }

    /// All metrics, in the OpenMetrics text format, in which each family may come only once.
    pub fn render_metrics(&self) -> String {
        let mut families = Vec::<(String, String)>::new();
        for (name, status) in self.all() {
            let text = status.metrics.render(&status.health);
            if !name.is_shown() {
                return text;
            }
            let labels = name.labels().map(|(label, name)| format!("{label}=\"{name}\"")).join(",");
            let text = format!("\n{}", text.trim_end_matches("# EOF\n"));
            for family in text.split("\n# HELP ").skip(1) {
                let (comments, samples): (Vec<_>, Vec<_>) =
                    family.lines().skip(1).partition(|line| line.starts_with('#'));
                let head = format!(
                    "# HELP {}\n{}\n",
                    family.lines().next().unwrap_or_default(),
                    comments.join("\n")
                );
                let place = families.iter().position(|(known, _)| *known == head).unwrap_or_else(|| {
                    families.push((head, String::new()));
                    families.len() - 1
                });
                samples.into_iter().for_each(|sample| add_sample(&mut families[place].1, sample, &labels));
            }
        }
        String::from_iter(families.into_iter().flat_map(<[String; 2]>::from)) + "# EOF\n"
    }

    /// All that the page shows: the figures of the first pair that `query` chooses, or else of the first of all.
    /// Unless there is a single `[mysql]` with a single `[redis]`, `pairs` has a line for each pair.
    pub fn for_page(&self, query: &str, search: &str, most_rules: usize) -> Option<Value> {
        let all = self.all();
        let (shown, status) = self.chosen_by(query).all().first().or(all.first())?.clone();
        let line = |(name, status): &(PairName, Arc<Status>)| {
            let [(_, source), (_, cache)] = name.labels();
            let faults = status.health.faults().into_iter().map(|(part, _)| part.name());
            json!({
                "source": source, "cache": cache, "shown": *name == shown,
                "role": status.health.role(), "ready": status.health.report().0,
                "faults": Vec::from_iter(faults), "lag_seconds": status.metrics.lag_seconds(),
                "has_old_config": status.has_reload_problem(),
            })
        };
        let mut page = status.for_page(search, most_rules);
        if shown.is_shown() {
            page["pairs"] = all.iter().map(line).collect();
        }
        Some(page)
    }
}

/// The labels go last. A sample is a name, perhaps labels in braces, a space and a number.
fn add_sample(text: &mut String, sample: &str, labels: &str) {
    let Some((series, value)) = sample.rsplit_once(' ') else { return };
    let _ = match series.strip_suffix('}') {
        Some(open) => writeln!(text, "{open},{labels}}} {value}"),
        None => writeln!(text, "{series}{{{labels}}} {value}"),
    };
}
