//! Finds what depends on the time zone in which MySQL prints a TIMESTAMP.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::change::{BloomId, TemplateId};
use crate::config::PipelineConfig;
use crate::mysql::{Error, Session};
use crate::pipeline::schema::Catalog;
use crate::rules::Owner;

/// The templates and filters whose keys, items or values may differ in another time zone.
#[derive(Default)]
pub struct ZonedTemplates {
    pub templates: BTreeSet<TemplateId>,
    pub filters: BTreeSet<BloomId>,
}

pub async fn dependents(config: &PipelineConfig) -> Result<ZonedTemplates, Error> {
    let catalog =
        Catalog::read(Session::open(&config.mysql).await?, config.rules.clone(), Rc::default()).await?;
    let mut zoned = ZonedTemplates::default();
    for table in catalog.mapped() {
        let is_timestamp =
            |column: &str| table.place_of(column).is_some_and(|place| table.is_timestamp(place));
        // A query's result may show or compare a TIMESTAMP in any way.
        for (id, derived) in table.rules.derived() {
            let mut read =
                table.columns.iter().filter(|column| !derived.rule.ignore_columns.contains(&column.name));
            if read.any(|column| column.is_timestamp) {
                zoned.templates.extend(derived.targets.iter().map(|&target| TemplateId { rule: id, target }));
            }
        }
        for owner in table.rules.owners() {
            match owner {
                Owner::Bloom(id) => zoned
                    .filters
                    .extend(config.rules.blooms[id].item.columns().any(is_timestamp).then_some(id)),
                Owner::Rule(id) => {
                    let rule = &config.rules.rules[id];
                    let is_conditional = rule.when.iter().any(|condition| is_timestamp(&condition.column));
                    // The types of what a query returns don't tell how it was worked out.
                    let is_from_lookup =
                        |column: &str| rule.lookup.is_some() && table.place_of(column).is_none();
                    for (index, target) in rule.targets.iter().enumerate() {
                        let mut columns = target.templates().into_iter().flat_map(|(_, part)| part.columns());
                        if is_conditional
                            || target.has_value()
                            || columns.any(|column| is_timestamp(column) || is_from_lookup(column))
                        {
                            zoned.templates.insert(TemplateId { rule: id, target: index });
                        }
                    }
                }
            }
        }
    }
    Ok(zoned)
}
