//! Keeps Bloom filters in step with their tables, for one term.
//!
//! Readers trust only the layout that the mark names. So a filter is withdrawn by leaving it out of
//! the mark, and no barrier passes in a mark that names a filter which lacks an item.

mod build;
mod discard;
mod filter;
pub mod grants;
mod state;
pub(super) mod upkeep;

use std::collections::HashMap;

pub use discard::discard;
pub use filter::{BloomFilter, Error};
pub use state::{BloomState, request_rebuild, state_field};
use tokio::sync::{Mutex, Notify, watch};
use unstale_client::bloom::{key_prefix, parse_shard_key};

use crate::change::{Additions, Keys};
use crate::config::PipelineConfig;
use crate::redis::{self, Cache, Scan};

/// What the filters of a term share.
pub struct BloomContext<'a> {
    config: &'a PipelineConfig,
    cache: &'a Cache,
    /// One filter is built at a time, which bounds the memory and the load on MySQL.
    building: Mutex<()>,
    /// Asks for the mark to be written soon.
    write_mark_soon: &'a Notify,
    marks_written: watch::Sender<u64>,
}

impl BloomContext<'_> {
    /// Returns once the mark shows the current state. That takes two writes, as one may already be under way.
    async fn wait_for_mark(&self) {
        let mut written = self.marks_written.subscribe();
        for _ in 0..2 {
            self.write_mark_soon.notify_one();
            let _ = written.changed().await;
        }
    }
}

/// All the Bloom filters of the config, for one leader's term.
pub struct BloomFilters<'a> {
    context: BloomContext<'a>,
    filters: Vec<BloomFilter<'a>>,
    had_filters: bool,
}

impl<'a> BloomFilters<'a> {
    /// Goes on with those of the mark's filters that the config still has.
    pub fn resume(
        config: &'a PipelineConfig,
        cache: &'a Cache,
        write_mark_soon: &'a Notify,
        marked: &HashMap<String, String>,
    ) -> Self {
        let filters = config.rules.blooms.iter().map(|bloom| BloomFilter::resume(bloom, marked)).collect();
        let context = BloomContext {
            config,
            cache,
            building: Mutex::new(()),
            write_mark_soon,
            marks_written: watch::Sender::new(0),
        };
        Self { context, filters, had_filters: !marked.is_empty() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &BloomFilter<'a>> {
        self.filters.iter()
    }

    /// Returns once the items are in their filters, or those filters are withdrawn.
    pub async fn feed(&self, additions: &mut Additions) -> Result<(), redis::Error> {
        while let Some(mut entry) = additions.0.first_entry() {
            self.filters[*entry.key()].add(&self.context, entry.get_mut()).await?;
            entry.remove();
        }
        Ok(())
    }

    /// Waits until the filter is due to be inspected, and rebuilds it if necessary.
    pub async fn maintain(&self, filter: &BloomFilter<'a>) -> Result<(), Error> {
        filter.maintain(&self.context).await
    }

    /// The fields for the mark that is about to be written.
    pub fn fields(&self) -> HashMap<String, String> {
        self.filters.iter().flat_map(BloomFilter::fields).collect()
    }

    pub fn mark_was_written(&self) {
        self.context.marks_written.send_modify(|count| *count += 1);
    }

    /// Takes note of a message on the barrier's channel.
    pub fn hear(&self, message: &[u8]) {
        if let Some((name, number)) = state::parse_request(message) {
            self.filters
                .iter()
                .filter(|filter| filter.name() == name)
                .for_each(|filter| filter.request(number));
        }
    }

    /// Removes shards that earlier terms left behind: half built, replaced, or no longer configured.
    pub async fn remove_orphans(&self) -> Result<(), redis::Error> {
        if self.filters.is_empty() && !self.had_filters {
            return Ok(());
        }
        self.context.wait_for_mark().await;
        let name = &self.context.config.name;
        let is_orphan = |key: &Vec<u8>| {
            parse_shard_key(name, key)
                .is_some_and(|generation| !self.iter().any(|filter| filter.uses(generation)))
        };
        let (cache, mut scan) = (self.context.cache, Scan::new(key_prefix(name).as_bytes()));
        while let Some(keys) = scan.next(cache).await? {
            cache.unlink(&Keys::from_iter(keys.into_iter().filter(is_orphan))).await?;
        }
        Ok(())
    }
}
