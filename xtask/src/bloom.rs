//! The reader library's filter for blocking code, and a prober that races it with inserts.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Runtime;
use unstale_client::bloom::{Answer, Filter};

use crate::cache::Cache;
use crate::servers::Sql;

/// Longer than the default, so that a busy machine is not taken for a daemon that is behind.
const PATIENCE: Duration = Duration::from_secs(5);

/// A blocking client for one Bloom filter.
pub struct Asker {
    pub filter: Filter,
    pub runtime: Runtime,
}

impl Asker {
    /// `urls` are separated by spaces.
    pub fn new(urls: &str, filter: &str) -> Result<Self> {
        let Cache { redis, runtime } = Cache::new(urls)?;
        Ok(Self {
            filter: runtime.block_on(async { Filter::with_patience(&redis, "unstale", filter, PATIENCE) }),
            runtime,
        })
    }

    /// How many of the items are called absent.
    pub fn absent(&self, items: impl IntoIterator<Item = impl ToString>) -> usize {
        let answers =
            self.runtime.block_on(self.filter.ask_all(items.into_iter().map(|item| item.to_string())));
        answers.into_iter().filter(|answer| *answer == Answer::Absent).count()
    }

    /// Whether the filter is answering `absent`, tested with negative ids, which no row has.
    pub fn is_serving(&self) -> bool {
        self.absent(-100..0) > 90
    }
}

/// The result of [`probe`].
#[derive(Debug, Default)]
pub struct Probed {
    pub inserted: u64,
    /// How often the filter called a committed row absent, which must never happen.
    pub false_absents: usize,
    /// Rounds in which ids that do not exist were called absent.
    pub served: u64,
    /// Rounds in which none of them was.
    pub unserved: u64,
}

/// Inserts ids from `first` on until `stop` is set. As soon as each is committed, it asks the filter about
/// that id and some earlier ones.
pub fn probe(
    connect: impl Fn() -> Result<Sql>,
    table: &str,
    asker: &Asker,
    first: u64,
    stop: &AtomicBool,
) -> Probed {
    const MAX_INSERTS: u64 = 100_000;
    let mut probed = Probed::default();
    let mut connection = None;
    let mut committed = Vec::new();
    for id in (first..first + MAX_INSERTS).take_while(|_| !stop.load(Ordering::Relaxed)) {
        // A connection is dropped after a failure, and opened again for the next id.
        connection = connection.or_else(|| connect().ok()).and_then(|mut sql: Sql| {
            sql.run(&format!("INSERT INTO {table} (id) VALUES ({id})")).is_ok().then_some(sql)
        });
        if connection.is_some() {
            committed.push(id);
            probed.inserted += 1;
            probed.false_absents += asker.absent(
                std::iter::repeat_with(|| fastrand::choice(&committed)).take(20).flatten().chain([&id]),
            );
            if asker.absent(-10..0) > 0 {
                probed.served += 1;
            } else {
                probed.unserved += 1;
            }
        }
        std::thread::sleep(Duration::from_millis(if connection.is_some() { 2 } else { 100 }));
    }
    probed
}
