//! Fills a new set of shards from the table, while the old ones serve and writes go on.
//!
//! New items from the log are collected first. The scan starts once all that was logged earlier can be
//! read. So each row is seen by the scan, or comes from the log, or both.

use std::rc::Rc;

use tokio::sync::MutexGuard;
use unstale_client::bloom::Layout;

use super::grants::hidden_tables;
use super::{BloomContext, BloomFilter, Error};
use crate::change::Row;
use crate::mysql::{Session, wait_until_surely_visible};
use crate::pipeline::schema::{Catalog, Table};
use crate::rules::{Bloom, Rules};

/// Room for this many times the items that there are. It then grows by a third before a rebuild.
const HEADROOM: f64 = 1.35;
const MIN_CAPACITY: u64 = 2000;
/// Hashes that are gathered for one merge into the shards: 16 MiB.
const GATHERED: usize = 1 << 20;

/// Sealed shards that lack no item, for as long as `writing` is held.
pub struct Built<'f> {
    pub layout: Layout,
    pub writing: MutexGuard<'f, ()>,
    /// At least the number of items.
    pub rows: u64,
}

fn layout_for(items: u64, bloom: &Bloom) -> Layout {
    let capacity = MIN_CAPACITY.max((items as f64 * HEADROOM) as u64);
    Layout::sized_for(capacity, bloom.false_positive_rate, bloom.spelling(), fastrand::u64(..))
}

fn total_bits(layout: Layout) -> f64 {
    f64::from(layout.shards) * f64::from(layout.bits)
}

/// The number of distinct items that set this share of the bits.
pub fn estimate_items(layout: Layout, fill: f64) -> f64 {
    -total_bits(layout) / f64::from(layout.hashes) * (1.0 - fill).max(1e-9).ln()
}

pub fn is_oversized(layout: Layout, items: u64, bloom: &Bloom) -> bool {
    total_bits(layout) > 1.1 * total_bits(layout_for(items, bloom))
}

struct Build<'b> {
    context: &'b BloomContext<'b>,
    filter: &'b BloomFilter<'b>,
    tables: &'b [Rc<Table>],
    gathered: Vec<u128>,
    written: u64,
    known_items: Option<u64>,
}

/// `known_items` is the number to size it for, if an earlier build found that out.
pub async fn run<'f>(
    context: &BloomContext<'_>,
    filter: &'f BloomFilter<'_>,
    known_items: Option<u64>,
) -> Result<Built<'f>, Error> {
    let bloom = filter.bloom;
    filter.shards(context, layout_for(0, bloom)).probe().await?;
    filter.arrivals.replace(Some(Vec::new()));
    let mut session = Session::open(&context.config.mysql).await?;
    if let Some(why) = hidden_tables(&mut session, bloom).await? {
        return Err(Error::Misconfigured(why));
    }
    wait_until_surely_visible(&mut session).await?;
    let only_this = Rules { blooms: vec![bloom.clone()], ..Rules::default() };
    let catalog = Catalog::read(session, Rc::new(only_this), Rc::default()).await?;
    let tables: Vec<_> = catalog.mapped().cloned().collect();
    if let Some(mismatch) = catalog.fault_report() {
        return Err(Error::Misconfigured(mismatch));
    }
    let mut session = catalog.into_session();
    let mut expected_rows = 0;
    for table in &tables {
        expected_rows += session.guess_rows(table).await?;
    }
    filter.state.borrow_mut().expected_rows = expected_rows;

    let mut build = Build { context, filter, tables: &tables, gathered: Vec::new(), written: 0, known_items };
    let mut buffer = Vec::new();
    for table in &tables {
        let unknown = || {
            Error::Misconfigured(format!(
                "{} can't be worked out for a row of {:?}; change the template",
                bloom.item,
                table.name().to_string()
            ))
        };
        let each = async |row: &Row| {
            table.rules.blooms[0].hash(row, &mut buffer, &mut build.gathered).ok_or_else(unknown)?;
            filter.state.borrow_mut().rows += 1;
            let arrived = filter.arrivals.borrow().as_ref().ok_or(Error::Overtaken)?.len();
            if build.gathered.len() + arrived >= GATHERED {
                Box::pin(build.write(false)).await?;
            }
            Ok::<_, Error>(())
        };
        session.scan(table, &table.rules.wanted, each).await?;
    }
    let layout = build.write(true).await?;
    if !filter.shards(context, layout).seal().await? {
        return Err(Error::Evicted);
    }
    let writing = filter.writing.lock().await;
    build.write(true).await?;
    Ok(Built { layout, writing, rows: build.written })
}

impl Build<'_> {
    /// Writes what has been gathered and what has arrived. The first write makes the shards.
    async fn write(&mut self, is_scan_over: bool) -> Result<Layout, Error> {
        let mut hashes = std::mem::take(&mut self.gathered);
        hashes.extend(std::mem::take(self.filter.arrivals.borrow_mut().as_mut().ok_or(Error::Overtaken)?));
        let sort = tokio::task::spawn_blocking(move || {
            hashes.sort_unstable();
            hashes.dedup();
            hashes
        });
        self.gathered = sort.await.expect("sorting does not panic");
        let layout = match self.filter.next.get() {
            Some(layout) => layout,
            None => self.create_shards(is_scan_over).await?,
        };
        let shards = self.filter.shards(self.context, layout);
        if !shards.add(&self.gathered).await? {
            return Err(Error::Evicted);
        }
        self.written += self.gathered.len() as u64;
        self.gathered.clear();
        Ok(layout)
    }

    async fn create_shards(&mut self, is_scan_over: bool) -> Result<Layout, Error> {
        let distinct = self.gathered.len() as u64;
        let items = match self.known_items {
            _ if is_scan_over => distinct,
            Some(items) => items.max(distinct),
            // Take the rest of the rows to be like those so far. If they are not, the next build knows.
            None => {
                let (mut session, mut rows) = (Session::open(&self.context.config.mysql).await?, 0);
                for table in self.tables {
                    rows += session.count_rows(table).await?;
                }
                let mut state = self.filter.state.borrow_mut();
                state.expected_rows = rows;
                distinct.max((rows as f64 * (distinct as f64 / state.rows as f64).min(1.0)) as u64)
            }
        };
        let layout = layout_for(items, self.filter.bloom);
        self.filter.next.set(Some(layout));
        self.filter.shards(self.context, layout).create().await?;
        Ok(layout)
    }
}
