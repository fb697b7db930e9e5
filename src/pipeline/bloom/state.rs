//! What the mark says of a filter beside its layout, and how a rebuild is asked for.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use unstale_client::mark;

use crate::redis::{Cache, Error};
use crate::rules::Bloom;

/// The progress of a Bloom filter's builds, as the mark records it in JSON. A stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BloomState {
    /// The table and the item that the filter is of.
    pub definition: String,
    /// Items that have left the table since the filter was built.
    pub removed: u64,
    /// Builds are numbered from 1 within a term: the last to begin, and the last to succeed.
    pub begun: u64,
    pub built: u64,
    /// The rows that the last build has read, and about how many it expects.
    pub rows: u64,
    pub expected_rows: u64,
    /// Why the last build failed, if it did.
    pub failure: Option<String>,
}

impl BloomState {
    /// What the mark's fields say of this filter, unless they are of another definition.
    pub fn recorded_for(bloom: &Bloom, fields: &HashMap<String, String>) -> Option<Self> {
        let state: Self = serde_json::from_str(fields.get(&state_field(&bloom.name))?).ok()?;
        (state.definition == bloom.definition()).then_some(state)
    }
}

pub fn state_field(filter: &str) -> String {
    format!("bloom_state:{filter}")
}

/// Asks the leader to begin the build of this number. Asking twice causes no second one.
pub async fn request_rebuild(cache: &Cache, name: &str, filter: &str, number: u64) -> Result<(), Error> {
    cache.publish(&mark::barrier_channel(name), &format!("rebuild {filter} {number}")).await
}

pub(super) fn parse_request(message: &[u8]) -> Option<(&str, u64)> {
    let (filter, number) = str::from_utf8(message).ok()?.strip_prefix("rebuild ")?.split_once(' ')?;
    Some((filter, number.parse().ok()?))
}
