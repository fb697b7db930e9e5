//! Binds drafted rules to the tables, as the daemon would.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

use crate::change::RuleId;
use crate::config::{PipelineConfig, RulePlaces, read_written_rule};
use crate::mysql::{Error, Session};
use crate::pipeline::schema::Catalog;
use crate::rules::{Bindings, Derivation, Owner, Rules};

/// Rules with their tables.
pub struct Trial {
    /// The config, with only these rules.
    pub config: PipelineConfig,
    pub catalog: Catalog,
    pub bindings: Rc<Bindings>,
}

impl Trial {
    pub async fn of_config(config: &PipelineConfig) -> Result<Self, Error> {
        let (session, bindings) = (Session::open(&config.mysql).await?, Rc::<Bindings>::default());
        let catalog = Catalog::read(session, config.rules.clone(), bindings.clone()).await?;
        Ok(Self { config: config.clone(), catalog, bindings })
    }

    /// Binds the rules, which are JSON with the config's names. Also returns the id of each that the daemon accepts.
    pub async fn of_drafts(
        config: &PipelineConfig,
        drafts: &[Value],
    ) -> Result<(Self, Vec<Option<RuleId>>), Error> {
        let (mut rules, mut places) = (Rules::default(), BTreeMap::new());
        let mut ids = Vec::from_iter(drafts.iter().map(|draft| {
            let rule = read_written_rule(&draft.to_string())?;
            let (id, place) = (rules.rules.len(), format!("learned rule {}", rules.rules.len()));
            places.insert(
                Owner::Rule(id),
                RulePlaces { targets: vec![place.clone(); rule.targets.len()], table: place },
            );
            rules.rules.push(rule);
            Some(id)
        }));
        let trial =
            Self::of_config(&PipelineConfig { rules: Rc::new(rules), places, ..config.clone() }).await?;
        let mismatches = trial.catalog.tables().flat_map(|table| &table.rules.mismatches);
        let unfit = Vec::from_iter(mismatches.filter_map(|mismatch| mismatch.owner.rule()));
        ids.iter_mut()
            .for_each(|id| *id = id.filter(|&id| trial.derivation(id).is_some() && !unfit.contains(&id)));
        Ok((trial, ids))
    }

    /// What is derived from the rule's `query`.
    pub fn derivation(&self, rule: RuleId) -> Option<&Derivation> {
        let queries = self.catalog.derived_queries();
        let first = queries.partition_point(|query| query.rule < rule);
        queries.get(first).filter(|query| query.rule == rule && query.target.is_none())?.derivation()
    }
}
