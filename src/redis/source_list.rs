//! The lists from which readers learn whose word they need.

use std::time::Duration;

use unstale_client::deployment::script;

use super::{Cache, Error};

impl Cache {
    /// Keeps these sources on the list at each key, and drops any that no instance renews. Call it every
    /// `interval`.
    pub async fn renew_source_lists(
        &self,
        lists: &[(String, Vec<String>)],
        interval: Duration,
    ) -> Result<(), Error> {
        let renew = |(key, sources): &(String, Vec<String>)| {
            script(include_str!("source_list.lua"), &[key]).arg(interval.as_secs()).arg(sources).take()
        };
        self.require_all::<()>(lists.iter().map(renew)).await.map(drop)
    }
}
