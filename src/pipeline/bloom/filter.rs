//! One Bloom filter: takes new items, and notices when it needs building.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, timeout, timeout_at};
use unstale_client::bloom::Layout;
use unstale_client::mark::bloom_field;

use super::build::{self, Built};
use super::{BloomContext, BloomState, state_field};
use crate::change::Addition;
use crate::mysql;
use crate::redis::{self, Shards};
use crate::rules::Bloom;
use crate::telemetry::FilterGauges;

const INSPECT_INTERVAL: Duration = Duration::from_secs(2);
/// Items that may arrive between two writes of a build. More make it start again.
const MAX_ARRIVALS: usize = 1 << 20;
/// Fewer deleted rows than this are not worth a build, however small the table.
const MIN_REMOVED: u64 = 100;
const MAX_BUILD_PAUSE: Duration = Duration::from_secs(30);

/// Why a Bloom filter could not be built.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("MySQL: {0}")]
    Mysql(#[from] mysql::Error),
    #[error("Redis: {0}")]
    Redis(#[from] redis::Error),
    #[error("a shard was evicted while it was being built; give Redis more memory")]
    Evicted,
    #[error("{0}")]
    Misconfigured(String),
    /// Not a fault: the build starts again.
    #[error("the table changed in a way that the log does not spell out")]
    Overtaken,
}

/// The leader's view of one Bloom filter: the shards that readers use, and any build that is under way.
pub struct BloomFilter<'a> {
    pub(super) bloom: &'a Bloom,
    /// The shards that take new items, unless the filter is withdrawn.
    live: Cell<Option<Layout>>,
    /// Whether the mark is known to name `live`, or the layout before it.
    is_published: Cell<bool>,
    /// The build that is under way, once it has shards.
    pub(super) next: Cell<Option<Layout>>,
    /// Items that came during a build, and are not in its shards yet. `None` when there is no
    /// build, or when it has been overtaken.
    pub(super) arrivals: RefCell<Option<Vec<u128>>>,
    /// Held while items are written, so that none falls between the old layout and the new.
    pub(super) writing: Mutex<()>,
    /// Shards to remove once the mark no longer names them.
    retired: RefCell<Vec<Layout>>,
    pub(super) state: RefCell<BloomState>,
    /// The share of its bits that are set.
    fill: Cell<f64>,
    builds: Cell<u64>,
    requested: Cell<u64>,
    /// The number of items, if the last build found that it was sized for another.
    resize_for: Cell<Option<u64>>,
    /// No build begins before this unless it is asked for, which spares MySQL.
    pause_until: Cell<Instant>,
    pause: Cell<Duration>,
    wake: Notify,
}

impl<'a> BloomFilter<'a> {
    pub(super) fn resume(bloom: &'a Bloom, marked: &HashMap<String, String>) -> Self {
        let state = BloomState::recorded_for(bloom, marked);
        let live = marked
            .get(&bloom_field(&bloom.name))
            .filter(|_| state.is_some())
            .and_then(|text| Layout::parse(text));
        let state = BloomState {
            definition: bloom.definition(),
            removed: state.map_or(0, |state| state.removed),
            ..BloomState::default()
        };
        let wake = Notify::new();
        wake.notify_one();
        Self {
            bloom,
            live: live.into(),
            is_published: live.is_some().into(),
            next: Cell::default(),
            arrivals: RefCell::default(),
            writing: Mutex::new(()),
            retired: RefCell::default(),
            state: state.into(),
            fill: Cell::default(),
            builds: Cell::default(),
            requested: Cell::default(),
            resize_for: Cell::default(),
            pause_until: Instant::now().into(),
            pause: Cell::default(),
            wake,
        }
    }

    pub fn name(&self) -> &'a str {
        &self.bloom.name
    }

    pub(super) fn shards<'c>(&self, context: &BloomContext<'c>, layout: Layout) -> Shards<'c>
    where
        'a: 'c,
    {
        Shards { cache: context.cache, name: &context.config.name, filter: self.name(), layout }
    }

    pub(super) fn uses(&self, generation: u64) -> bool {
        let layouts = [self.live.get(), self.next.get()];
        layouts
            .iter()
            .flatten()
            .chain(self.retired.borrow().iter())
            .any(|layout| layout.generation == generation)
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = (String, String)> + use<> {
        let state = serde_json::to_string(&*self.state.borrow()).expect("it holds only text and numbers");
        let layout = self.live.get().map(|layout| (bloom_field(self.name()), layout.to_string()));
        layout.into_iter().chain([(state_field(self.name()), state)])
    }

    pub fn gauges(&self) -> FilterGauges {
        let idle = FilterGauges {
            building: self.arrivals.borrow().is_some(),
            builds: self.builds.get(),
            false_positive_rate: 1.0,
            ..FilterGauges::default()
        };
        let Some(layout) = self.live.get() else { return idle };
        let fill = self.fill.get();
        FilterGauges {
            ready: self.is_published.get(),
            bytes: u64::from(layout.shards) * layout.shard_bytes() as u64,
            fill,
            items: build::estimate_items(layout, fill),
            false_positive_rate: fill.powi(layout.hashes as i32),
            ..idle
        }
    }

    pub(super) fn request(&self, number: u64) {
        self.requested.set(number.min(self.state.borrow().begun + 1));
        self.wake.notify_one();
    }

    fn withdraw(&self, why: &str) {
        if let Some(layout) = self.live.take() {
            tracing::warn!(filter = self.name(), why, "the filter answers maybe until it is rebuilt");
            self.retired.borrow_mut().push(layout);
        }
        self.is_published.set(false);
        self.wake.notify_one();
    }

    pub(super) async fn add(
        &self,
        context: &BloomContext<'_>,
        addition: &mut Addition,
    ) -> Result<(), redis::Error> {
        let _writing = self.writing.lock().await;
        self.state.borrow_mut().removed += std::mem::take(&mut addition.removed);
        if addition.unknown {
            self.arrivals.take();
            self.withdraw("a change has items that are unknown");
            return Ok(());
        }
        let arrivals = self.arrivals.take().filter(|arrivals| arrivals.len() < MAX_ARRIVALS);
        self.arrivals.replace(arrivals.map(|mut arrivals| {
            arrivals.extend(&addition.hashes);
            arrivals
        }));
        let Some(layout) = self.live.get() else { return Ok(()) };
        addition.hashes.sort_unstable();
        match self.shards(context, layout).add(&addition.hashes).await {
            // A lost shard has no ready bit, and the others still serve.
            Ok(false) => self.wake.notify_one(),
            Ok(true) => {}
            Err(redis::Error::Refused(why)) => self.withdraw(&why),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub(super) async fn maintain(&self, context: &BloomContext<'_>) -> Result<(), Error> {
        let _ = timeout(INSPECT_INTERVAL, self.wake.notified()).await;
        self.remove_retired(context).await?;
        let Some(reason) = self.reason_to_build(context).await? else { return Ok(()) };
        while Instant::now() < self.pause_until.get() && !self.is_requested() {
            let _ = timeout_at(self.pause_until.get(), self.wake.notified()).await;
        }

        let _only_build = context.building.lock().await;
        let started = Instant::now();
        let built = self.rebuild(context, reason).await;
        self.retired.borrow_mut().extend(self.next.take());
        self.arrivals.take();
        // A build that failed after reading rows is repeated ever more slowly, to spare MySQL.
        let has_read = self.state.borrow().rows > 0;
        self.pause.set(if built.is_err() && has_read {
            MAX_BUILD_PAUSE.min(self.pause.get() * 2 + Duration::from_millis(250))
        } else {
            Duration::ZERO
        });
        self.pause_until.set(Instant::now() + self.pause.get() + MAX_BUILD_PAUSE.min(started.elapsed()));
        self.wake.notify_one();
        match built {
            Err(Error::Overtaken) => Ok(()),
            other => other.inspect_err(|error| self.state.borrow_mut().failure = Some(error.to_string())),
        }
    }

    async fn rebuild(&self, context: &BloomContext<'_>, reason: &str) -> Result<(), Error> {
        let started = Instant::now();
        let (number, removed_before) = {
            let mut state = self.state.borrow_mut();
            (state.begun, state.rows, state.failure) = (state.begun + 1, 0, None);
            (state.begun, state.removed)
        };
        let Built { layout, writing, rows } = build::run(context, self, self.resize_for.take()).await?;
        self.retired.borrow_mut().extend(self.live.replace(self.next.take()));
        self.arrivals.take();
        self.state.borrow_mut().removed -= removed_before;
        drop(writing);

        context.wait_for_mark().await;
        self.live.get().ok_or(Error::Overtaken)?;
        self.is_published.set(true);
        self.remove_retired(context).await?;
        self.inspect(context, layout).await?;
        let items = build::estimate_items(layout, self.fill.get()).min(rows as f64) as u64;
        // A filter that is nearly all ones says only that it is too small.
        let is_overfull = self.gauges().false_positive_rate > self.bloom.false_positive_rate;
        self.resize_for.set(if is_overfull {
            Some(rows)
        } else {
            build::is_oversized(layout, items, self.bloom).then_some(items)
        });
        self.state.borrow_mut().built = number;
        self.builds.set(self.builds.get() + 1);
        context.write_mark_soon.notify_one();
        tracing::info!(
            filter = self.name(),
            reason,
            items,
            bytes = self.gauges().bytes,
            seconds = started.elapsed().as_secs_f32(),
            "filter built"
        );
        Ok(())
    }

    fn is_requested(&self) -> bool {
        self.requested.get() > self.state.borrow().begun
    }

    /// Measures how full the filter is. Returns whether all of its shards are there.
    async fn inspect(&self, context: &BloomContext<'_>, layout: Layout) -> Result<bool, redis::Error> {
        match self.shards(context, layout).inspect().await {
            Ok(inspection) => {
                self.fill.set(inspection.fill);
                Ok(inspection.whole)
            }
            Err(redis::Error::Refused(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn reason_to_build(
        &self,
        context: &BloomContext<'_>,
    ) -> Result<Option<&'static str>, redis::Error> {
        let Some(layout) = self.live.get() else { return Ok(Some("missing")) };
        let whole = self.inspect(context, layout).await?;
        let (gauges, removed) = (self.gauges(), self.state.borrow().removed);
        let reasons = [
            (self.is_requested(), "requested"),
            (!whole, "damaged"),
            (gauges.false_positive_rate > self.bloom.false_positive_rate, "full"),
            (removed >= MIN_REMOVED && removed as f64 > gauges.items / 5.0, "deletes"),
            (self.resize_for.get().is_some(), "oversized"),
        ];
        Ok(reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason)))
    }

    async fn remove_retired(&self, context: &BloomContext<'_>) -> Result<(), redis::Error> {
        let count = self.retired.borrow().len();
        if count > 0 {
            context.wait_for_mark().await;
        }
        for _ in 0..count {
            let layout = self.retired.borrow()[0];
            self.shards(context, layout).remove().await?;
            self.retired.borrow_mut().remove(0);
        }
        Ok(())
    }
}
