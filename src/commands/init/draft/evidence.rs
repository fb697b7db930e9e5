//! Reads the values and the rows that a proof needs.

use std::collections::HashMap;

use anyhow::Context;

use super::Drafter;
use super::compare::Sample;
use super::key_sample::KeySample;
use super::proof::{Proof, Unproven, prove};
use super::schema::KeyKind;
use super::verify::Verified;
use crate::change::Row;
use crate::commands::cached_value::CachedValue;
use crate::mysql::{self, Projection, Wanted};

const VALUES_COMPARED: usize = 10;
/// Rows that are read for a key that stands for several.
const ROWS_PER_KEY: usize = 500;
const CONTROL_ROWS: usize = 200;

/// The values of one family that have been read so far, by key. `None` for one that can't be read.
pub type Values<'a> = HashMap<&'a str, Option<CachedValue>>;

impl Drafter<'_> {
    /// Reads some of the keys' values and rows, and compares them. The outer error is a server's.
    pub(super) async fn gather_proof<'f>(
        &mut self,
        key_sample: &KeySample,
        verified: &Verified<'f>,
        values: &mut Values<'f>,
    ) -> anyhow::Result<Result<Proof, Unproven>> {
        let step = verified.matches.len().div_ceil(VALUES_COMPARED).max(1);
        let chosen = Vec::from_iter(verified.matches.iter().step_by(step));
        for (key, _) in &chosen {
            if !values.contains_key(key) {
                let value =
                    key_sample.value(self.cache, key).await.with_context(|| self.config.redis.to_string())?;
                values.insert(key, value);
            }
        }

        let (index, mut samples) = (verified.candidate.key, Vec::new());
        for (key, row) in chosen {
            let Some(value) = &values[key] else { continue };
            let has_whole_row = index.kind != KeyKind::Indexed && !verified.candidate.is_digest;
            let rows = if has_whole_row || value.as_number().is_some() && index.kind == KeyKind::Indexed {
                vec![row.clone()]
            } else {
                let by =
                    index.columns.iter().map(|&place| row.get(place).known().unwrap_or_default().to_vec());
                self.read_rows(verified, &[by.collect()], ROWS_PER_KEY).await?
            };
            samples.push(Sample { key, value, rows });
        }
        // Most candidates fail against the other keys' rows, which saves reading more.
        if let Err(reason) = prove(verified, &samples, &[]) {
            return Ok(Err(reason));
        }
        Ok(prove(verified, &samples, &self.read_rows(verified, &[], CONTROL_ROWS).await?))
    }

    /// The rows with these values in the candidate's key, or with no values, any rows.
    async fn read_rows(
        &mut self,
        verified: &Verified<'_>,
        values: &[Vec<Vec<u8>>],
        limit: usize,
    ) -> anyhow::Result<Vec<Row>> {
        let tables = Vec::from_iter(verified.candidate.entity.tables.iter().map(|table| &**table));
        let limit = limit.div_ceil(if values.is_empty() { tables.len() } else { 1 });
        let wanted = Wanted { by: &verified.candidate.key.columns, values, part: Projection::Short, limit };
        match self.session.fetch(&tables, &wanted).await {
            // A table with columns that this account can't read gives no proof.
            Err(mysql::Error::Failed(_) | mysql::Error::Denied { .. }) => Ok(Vec::new()),
            rows => rows.with_context(|| self.config.mysql.to_string()),
        }
    }
}
