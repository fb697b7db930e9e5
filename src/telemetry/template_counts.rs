//! First deletes, by rule and by template.

use std::cmp::Reverse;
use std::collections::HashSet;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use super::Shared;
use super::metrics::add;
use super::summary::{TemplateLine, clip};
use crate::change::{COUNTED_RULES, COUNTED_TARGETS, CountedTemplate, RuleId, TargetKind};
use crate::rules::{Rule, Rules, Target};

/// Fewer deletes than this may all miss merely because their rows are seldom read.
const MANY_DELETES: u64 = 100;
/// Names what lies beyond the limits of counting.
const OTHER: &str = "other";

type ByRule = Family<[(&'static str, String); 2], Counter>;
type ByTemplate = Family<[(&'static str, String); 3], Counter>;

/// How a rule is named in the metrics and on the page.
#[derive(PartialEq)]
struct RuleName {
    /// Its name, or else its number in the config, counting from 1.
    rule: String,
    table: String,
    templates: Vec<TemplateName>,
}

#[derive(PartialEq, Eq, Hash)]
struct TemplateName {
    db: u32,
    text: String,
    /// False for a target that removes nothing, such as a stream.
    can_find: bool,
}

struct Counters {
    deletes: Counter,
    found: Counter,
}

/// The counters of one rule.
struct Row {
    name: RuleName,
    total: Counters,
    /// In the order of the name's templates.
    templates: Vec<Counters>,
}

/// Counts the first deletes of each rule and each of its templates, and how many of them found their key.
pub struct TemplateCounts {
    rule_deletes: ByRule,
    rule_found: ByRule,
    template_deletes: ByTemplate,
    template_found: ByTemplate,
    /// Indexed by [`CountedTemplate::rule`].
    rows: Shared<Vec<Row>>,
    /// The rules past the limit of counting, which a search can still find.
    uncounted: Shared<Vec<RuleName>>,
}

impl TemplateCounts {
    pub fn new(registry: &mut Registry) -> Self {
        let r = registry;
        Self {
            rule_deletes: add(r, "rule_deletes", "Keys of this rule whose first delete has landed"),
            rule_found: add(r, "rule_deletes_found", "First deletes of this rule that found their key"),
            template_deletes: add(r, "template_deletes", "First deletes of this template that have landed"),
            template_found: add(
                r,
                "template_deletes_found",
                "Keys that first deletes of this template found",
            ),
            rows: Shared::default(),
            uncounted: Shared::default(),
        }
    }

    /// Sets the rules to count. If they have changed, a number may now mean another rule, so all counts start
    /// again.
    pub fn describe(&self, rules: &Rules) {
        let mut names = Vec::from_iter(rules.iter().map(RuleName::of));
        let uncounted = names.split_off(names.len().min(COUNTED_RULES));
        names.extend((!uncounted.is_empty()).then(RuleName::other));
        *self.uncounted.lock() = uncounted;
        let mut rows = self.rows.lock();
        if rows.iter().map(|row| &row.name).eq(&names) {
            return;
        }
        [&self.rule_deletes, &self.rule_found].into_iter().for_each(Family::clear);
        [&self.template_deletes, &self.template_found].into_iter().for_each(Family::clear);
        *rows = names.into_iter().map(|name| self.register(name)).collect();
    }

    fn register(&self, name: RuleName) -> Row {
        let (rule, table) = (label("rule", &name.rule), label("table", &name.table));
        let register_template = |template: &TemplateName| {
            let labels = [rule.clone(), table.clone(), label("template", &template.text)];
            let found = template.can_find.then(|| self.template_found.get_or_create_owned(&labels));
            Counters {
                deletes: self.template_deletes.get_or_create_owned(&labels),
                found: found.unwrap_or_default(),
            }
        };
        let templates = name.templates.iter().map(register_template).collect();
        let labels = [rule, table];
        let [deletes, found] =
            [&self.rule_deletes, &self.rule_found].map(|by| by.get_or_create_owned(&labels));
        Row { name, total: Counters { deletes, found }, templates }
    }

    /// Adds to the counts. Each item is a template, its deletes, and how many keys those found.
    pub fn count(&self, counts: &[(CountedTemplate, u64, u64)]) {
        let rows = self.rows.lock();
        for &(template, deletes, found) in counts {
            if let Some(row) = rows.get(template.rule()) {
                row.total.add(deletes, found);
                row.count_template(template, deletes, found);
            }
        }
    }

    /// The same for what the counts of rules leave out, though it shows whether a template fits any key.
    pub fn count_for_templates_only(&self, counts: impl IntoIterator<Item = (CountedTemplate, u64, u64)>) {
        let rows = self.rows.lock();
        for (template, deletes, found) in counts {
            if let Some(row) = rows.get(template.rule()) {
                row.count_template(template, deletes, found);
            }
        }
    }

    /// The `most` templates that have had deletes, those that find nothing first, and the number of the rest.
    pub fn notable_templates(&self, most: usize) -> (Vec<TemplateLine>, usize) {
        let rows = self.rows.lock();
        let finding = finding_templates(&rows);
        let mut used = Vec::from_iter(rows.iter().flat_map(Row::templates));
        used.retain(|template| template.deletes > 0);
        used.sort_by_cached_key(|it| Reverse((it.never_finds(&finding), it.found == 0, it.deletes)));
        let lines = used.iter().take(most).map(|template| template.line(&finding));
        (lines.collect(), used.len().saturating_sub(most))
    }

    /// As JSON for the page, `most` of the rules that have every word of `text`, and how many do. Those with a
    /// template that never finds a key come first, and then the busiest.
    pub fn search(&self, text: &str, most: usize) -> (Vec<Value>, usize) {
        let (rows, uncounted, text) = (self.rows.lock(), self.uncounted.lock(), text.to_lowercase());
        let finding = finding_templates(&rows);
        let mut sorted =
            Vec::from_iter(rows.iter().take(COUNTED_RULES).filter(|row| row.name.has_words(&text)));
        let uncounted = Vec::from_iter(uncounted.iter().filter(|name| name.has_words(&text)));
        sorted.sort_by_cached_key(|row| {
            Reverse((row.templates().any(|template| template.never_finds(&finding)), row.total.deletes.get()))
        });
        let show = |row: &Row| {
            json!({
                "rule": row.name.rule, "table": row.name.table,
                "deletes": row.total.deletes.get(), "found": row.total.found.get(),
                "templates": Vec::from_iter(row.templates().map(|template| template.line(&finding))),
            })
        };
        let show_uncounted = |name: &RuleName| {
            let templates = Vec::from_iter(name.templates.iter().map(|it| json!({ "template": it.text })));
            json!({ "rule": name.rule, "table": name.table, "templates": templates })
        };
        let count = sorted.len() + uncounted.len();
        let shown = sorted.into_iter().map(show).chain(uncounted.into_iter().map(show_uncounted));
        (shown.take(most).collect(), count)
    }
}

impl Counters {
    fn add(&self, deletes: u64, found: u64) {
        self.deletes.inc_by(deletes);
        self.found.inc_by(found);
    }
}

impl Row {
    fn count_template(&self, template: CountedTemplate, deletes: u64, found: u64) {
        if let Some(counters) = self.templates.get(template.target()) {
            counters.add(deletes, found);
        }
    }

    fn templates(&self) -> impl Iterator<Item = Reading<'_>> {
        self.name.templates.iter().zip(&self.templates).map(|(name, counters)| Reading {
            rule: &self.name,
            name,
            deletes: counters.deletes.get(),
            found: counters.found.get(),
        })
    }
}

/// One template's counts at one moment.
struct Reading<'a> {
    rule: &'a RuleName,
    name: &'a TemplateName,
    deletes: u64,
    found: u64,
}

impl Reading<'_> {
    fn never_finds(&self, finding: &HashSet<&TemplateName>) -> bool {
        self.name.can_find && self.deletes >= MANY_DELETES && !finding.contains(self.name)
    }

    fn line(&self, finding: &HashSet<&TemplateName>) -> TemplateLine {
        TemplateLine {
            rule: self.rule.rule.clone(),
            table: self.rule.table.clone(),
            template: self.name.text.clone(),
            deletes: self.deletes,
            found: self.name.can_find.then_some(self.found),
            never_finds: self.never_finds(finding),
        }
    }
}

/// The templates that have found a key under any rule. Where two rules give one key, only one can find it.
fn finding_templates(rows: &[Row]) -> HashSet<&TemplateName> {
    rows.iter().flat_map(Row::templates).filter(|template| template.found > 0).map(|it| it.name).collect()
}

impl RuleName {
    fn of((id, rule): (RuleId, &Rule)) -> Self {
        let db = rule.route.db;
        let name = |target: &Target| TemplateName {
            db,
            text: shorten(unquoted(target)),
            can_find: !target.kind.only_announces,
        };
        let mut templates = Vec::from_iter(rule.targets.iter().take(COUNTED_TARGETS).map(name));
        templates.extend((rule.targets.len() > COUNTED_TARGETS).then(|| TemplateName::other(db)));
        let label = rule.name.clone().unwrap_or_else(|| (rule.position.unwrap_or(id) + 1).to_string());
        Self { rule: label, table: clip(&rule.table.to_string()), templates }
    }

    /// Stands for all the rules past the limit of counting.
    fn other() -> Self {
        Self { rule: OTHER.into(), table: OTHER.into(), templates: vec![TemplateName::other(0)] }
    }

    /// `words` are in lower case, with spaces between them.
    fn has_words(&self, words: &str) -> bool {
        let templates = self.templates.iter().map(|template| &template.text);
        let texts = [&self.rule, &self.table].into_iter().chain(templates);
        words.split_whitespace().all(|word| texts.clone().any(|text| text.to_lowercase().contains(word)))
    }
}

impl TemplateName {
    fn other(db: u32) -> Self {
        Self { db, text: OTHER.into(), can_find: true }
    }
}

/// A checksum keeps long templates that begin alike from sharing their counters.
fn shorten(template: String) -> String {
    match clip(&template) {
        clipped if clipped == template => template,
        clipped => format!("{clipped} ({:08x})", crc32fast::hash(template.as_bytes())),
    }
}

/// Such as `product:{id}`, or `hash prices field {id}`.
fn unquoted(target: &Target) -> String {
    if target.kind == TargetKind::KEY {
        return target.key.text().into();
    }
    let templates = target.templates().into_iter();
    Vec::from_iter(templates.flat_map(|(setting, template)| [setting, template.text()])).join(" ")
}

/// The encoder escapes nothing.
fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n"))
}
