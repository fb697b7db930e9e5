//! Makes filters answer `maybe` until they are built again, from outside the daemon.
//!
//! A shard that is gone has no ready bit, so this takes effect at once, whether or not a daemon runs.

use std::time::Duration;

use tokio::time::sleep;
use unstale_client::bloom::Layout;
use unstale_client::mark::{barrier_channel, bloom_field};

use super::BloomState;
use crate::redis::{Cache, Error, MarkSnapshot, Marks, Shards};
use crate::rules::Bloom;

const POLL: Duration = Duration::from_millis(20);

/// Returns once no filter is in use whose build may have read its table before the call.
pub async fn discard(cache: &Cache, name: &str, blooms: &[&Bloom]) -> Result<(), Error> {
    if blooms.is_empty() {
        return Ok(());
    }
    let marks = Marks::new(cache, name);
    let at_call = marks.read().await?;
    let has_same_leader = |mark: &MarkSnapshot| mark.is_led() && mark.term() == at_call.term();

    // Only a write that began after the call shows every build that was under way then.
    let mut mark = at_call.clone();
    while has_same_leader(&mark) && mark.beat() < at_call.beat() + 2 {
        // Only a hint: the mark is written twice a second anyway.
        let _ = cache.publish(&barrier_channel(name), "").await;
        sleep(POLL).await;
        mark = marks.read().await?;
    }
    remove_shards(cache, name, blooms, &mark).await?;

    let state = |mark: &MarkSnapshot, bloom| {
        BloomState::recorded_for(bloom, &mark.filter_fields()).unwrap_or_default()
    };
    let is_building = |state: &BloomState| state.built < state.begun && state.failure.is_none();
    let states = blooms.iter().map(|&bloom| (bloom, state(&mark, bloom)));
    for (bloom, old) in Vec::from_iter(states.filter(|(_, state)| is_building(state))) {
        let is_old_build = |state: BloomState| state.begun == old.begun && is_building(&state);
        while has_same_leader(&mark) && is_old_build(state(&mark, bloom)) {
            sleep(POLL).await;
            mark = marks.read().await?;
        }
        // A later term numbers its builds from 1 again.
        if mark.term() != at_call.term() || state(&mark, bloom).built == old.begun {
            remove_shards(cache, name, &[bloom], &mark).await?;
        }
    }
    Ok(())
}

async fn remove_shards(
    cache: &Cache,
    name: &str,
    blooms: &[&Bloom],
    mark: &MarkSnapshot,
) -> Result<(), Error> {
    for bloom in blooms {
        for layout in mark.values_of(&bloom_field(&bloom.name)).into_iter().filter_map(Layout::parse) {
            if let Some(why) = (Shards { cache, name, filter: &bloom.name, layout }).remove().await? {
                return Err(Error::Refused(why));
            }
        }
    }
    Ok(())
}
