//! The other sources of a cache. Keys that fit one source's template may well be copies of theirs.

use std::rc::Rc;

use futures_util::future::join_all;

use crate::config::{Pair, PipelineConfig};
use crate::mysql::{Error, Reconnecting, Session};
use crate::pipeline::schema::Catalog;
use crate::pipeline::sweep::{KeyTypes, Sought, sought_by, sweeps_by_db};
use crate::rules::Bindings;

/// Another source of the same cache, with its rules bound to its tables.
pub(super) struct Neighbour {
    pub config: PipelineConfig,
    pub bindings: Rc<Bindings>,
    pub mysql: Reconnecting,
    pub key_types: KeyTypes,
}

impl Neighbour {
    /// Those that answer, and the names of the sources that don't.
    pub async fn all_of(pair: &Pair) -> (Vec<Self>, Vec<String>) {
        let read = async |pair: Pair| Self::read(&pair).await.map_err(|_| pair.name().source);
        let (mut answering, mut away) = (Vec::new(), Vec::new());
        for result in join_all(pair.neighbours().map(read)).await {
            match result {
                Ok(neighbour) => answering.push(neighbour),
                Err(name) => away.extend(name),
            }
        }
        (answering, away)
    }

    async fn read(pair: &Pair) -> Result<Self, Error> {
        let (config, bindings) = (pair.pipeline_config(), Rc::<Bindings>::default());
        Catalog::read_unlocked(Session::open(&config.mysql).await?, config.rules.clone(), bindings.clone())
            .await?;
        let (mysql, key_types) = (Reconnecting::new(&config.mysql), KeyTypes::new(&config, bindings.clone()));
        Ok(Self { config, bindings, mysql, key_types })
    }

    /// All that its rules can name in this Redis database.
    pub fn sought(&self, db: u32) -> impl Iterator<Item = Sought> {
        let sweep = sweeps_by_db(self.config.rules.everything()).remove(&db);
        sweep.into_iter().flat_map(|sweep| sought_by(&sweep, &self.bindings).into_keys())
    }
}
