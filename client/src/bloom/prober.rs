//! Checks one batch of items against a Bloom filter. On each node it reads their bits, waits for a barrier,
//! and reads the unset bits again. Only a bit that is still unset proves its item absent.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::join_all;
use redis::{Cmd, Value};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::{Answer, Layout, READY_BIT};
use crate::barrier::{self, Reading};
use crate::deployment::{Address, Link, Node};
use crate::{Redis, mark};

/// Some hosted forms of Redis limit a command's arguments.
const BITS_PER_COMMAND: usize = 1200;
/// A check starts again if the filter is rebuilt meanwhile, up to this many times.
const MAX_TRIES: usize = 5;

/// Why the filter could not be consulted, so that items which may be absent were answered `Maybe`.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Doubt {
    #[error("the filter is not ready")]
    NotReady,
    #[error("the daemon is not running, or is behind")]
    NoBarrier,
    #[error("Redis does not answer in time")]
    Slow,
    #[error("Redis: {0}")]
    Redis(#[from] redis::RedisError),
}

/// What is remembered from one batch to the next.
#[derive(Default)]
struct State {
    /// The filter's layout, as a mark last named it.
    layout: Option<Layout>,
    /// Each node's term and barrier when a wait last timed out. Until they change, no batch waits again.
    stuck_at: HashMap<Address, (String, u64)>,
    /// The latest reason for an unfounded `Maybe`.
    doubt: Option<Doubt>,
}

/// Reads one Bloom filter's bits from Redis, and decides which items are absent.
pub struct Prober {
    redis: Redis,
    /// The prefix of the keys of the filter, or of one part of it.
    pub name: String,
    filter: String,
    time_limit: Duration,
    state: Mutex<State>,
}

/// The bits to read from one shard, each as the index of its item and its offset.
struct Probe {
    key: String,
    bits: Vec<(usize, u32)>,
}

impl Prober {
    pub fn new(redis: Redis, name: &str, filter: &str, time_limit: Duration) -> Self {
        Self { redis, name: name.into(), filter: filter.into(), time_limit, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn take_doubt(&self) -> Option<Doubt> {
        self.state().doubt.take()
    }

    async fn in_time<T, E: Into<Doubt>>(&self, call: impl Future<Output = Result<T, E>>) -> Result<T, Doubt> {
        timeout(self.time_limit, call)
            .await
            .inspect_err(|_| self.redis.suspect())
            .map_err(|_| Doubt::Slow)?
            .map_err(Into::into)
    }

    /// One answer for each item, in order. Any failure gives `Maybe`. `missed` is told as soon as an item may turn
    /// out to be absent.
    pub async fn answer(&self, items: &[Vec<u8>], missed: &Notify) -> Vec<Answer> {
        let mut answers = vec![Answer::Maybe; items.len()];
        if let Err(doubt) = self.find_absent(items, &mut answers, missed).await {
            self.state().doubt = Some(doubt);
        }
        answers
    }

    async fn find_absent(
        &self,
        items: &[Vec<u8>],
        answers: &mut [Answer],
        missed: &Notify,
    ) -> Result<(), Doubt> {
        let mut undecided = Vec::from_iter(0..items.len());
        for _ in 0..MAX_TRIES {
            let map = self.in_time(self.redis.map()).await?;
            let layout = self.state().layout;
            let mut by_node = BTreeMap::<_, Vec<_>>::new();
            for probe in layout.map(|layout| self.probes(layout, items, &undecided)).unwrap_or_default() {
                by_node.entry(map.owner_of(probe.key.as_bytes())).or_default().push(probe);
            }
            if layout.is_some() {
                undecided.clear();
            } else {
                // The layout is not known yet, so only the first node's mark is read.
                by_node.insert(0, Vec::new());
            }
            let results = join_all(
                by_node.iter().map(|(&node, probes)| self.ask_node(&map.nodes[node], layout, probes, missed)),
            )
            .await;
            for (probes, result) in by_node.values().zip(results) {
                match result {
                    Ok(Some(misses)) => {
                        for item in items_of(&misses) {
                            answers[item] = Answer::Absent;
                        }
                    }
                    Ok(None) => undecided.extend(items_of(probes)),
                    Err(doubt) if layout.is_none() => return Err(doubt),
                    Err(doubt) => self.state().doubt = Some(doubt),
                }
            }
            if undecided.is_empty() {
                return Ok(());
            }
            undecided.dedup();
        }
        Err(Doubt::NotReady)
    }

    /// The bits that prove their items absent. `None` if the node's mark names another layout.
    async fn ask_node(
        &self,
        node: &Node,
        layout: Option<Layout>,
        probes: &[Probe],
        missed: &Notify,
    ) -> Result<Option<Vec<Probe>>, Doubt> {
        let read =
            Reading::command(&self.name, node, mark::BARRIER_FILTERS, &mark::bloom_field(&self.filter));
        let mut link = self.in_time(self.redis.link(&node.address, self.redis.home_db())).await?;
        let Some(([start, _], misses)) =
            self.in_time(self.read_bits(&mut link, &read, layout, probes)).await?
        else {
            return Ok(None);
        };
        if misses.is_empty() {
            return Ok(Some(misses));
        }
        missed.notify_one();
        let progress = (start.term.clone(), start.passed);
        let is_stuck = self.state().stuck_at.get(&node.address) == Some(&progress);
        let time_limit = if is_stuck { Duration::ZERO } else { self.time_limit };
        let Ok(start) =
            timeout(time_limit, barrier::wait(&self.redis, node, &mut link, &self.name, &read, start)).await
        else {
            self.state().stuck_at.insert(node.address.clone(), progress);
            self.redis.suspect();
            return Err(Doubt::NoBarrier);
        };
        let start = start?;
        match self.in_time(self.read_bits(&mut link, &read, layout, &misses)).await? {
            // A rollback of Redis could have undone bits, unless the marks read before and after them both
            // show the barrier.
            Some((readings, _)) if !readings.iter().all(|reading| reading.has_passed_since(&start)) => {
                Err(Doubt::NoBarrier)
            }
            result => Ok(result.map(|(_, misses)| misses)),
        }
    }

    /// Finds an unset bit for each item that has one. Bits are never cleared, so one is enough. The mark is
    /// read before and after the bits, and the result is `None` if it names another layout.
    async fn read_bits(
        &self,
        link: &mut Link,
        read: &Cmd,
        layout: Option<Layout>,
        probes: &[Probe],
    ) -> Result<Option<([Reading; 2], Vec<Probe>)>, Doubt> {
        let mut pipeline = redis::Pipeline::with_capacity(probes.len() + 2);
        pipeline.add_command(read.clone());
        for probe in probes {
            let bits = [READY_BIT].into_iter().chain(probe.bits.iter().map(|(_, offset)| *offset));
            let command = pipeline.cmd("BITFIELD_RO").arg(&probe.key);
            for offset in bits {
                command.arg("GET").arg("u1").arg(offset);
            }
        }
        let mut replies = self.redis.send(link, pipeline.add_command(read.clone())).await?;
        let mut reading = |index| {
            redis::RedisResult::<Reading>::Ok(redis::from_redis_value(
                replies.remove(index).extract_error()?,
            )?)
        };
        let readings = [reading(0)?, reading(probes.len())?];

        let named = readings.each_ref().map(|reading| reading.extra.as_deref().and_then(Layout::parse));
        self.state().layout = named[1];
        if named[1].is_none() {
            return Err(Doubt::NotReady);
        }
        if named != [layout; 2] {
            return Ok(None);
        }
        let misses = probes.iter().zip(&replies).filter_map(|(probe, reply)| self.misses(probe, reply));
        Ok(Some((readings, misses.collect())))
    }

    fn probes(&self, layout: Layout, items: &[Vec<u8>], undecided: &[usize]) -> Vec<Probe> {
        let mut by_shard = BTreeMap::<u32, Vec<_>>::new();
        for &item in undecided {
            let hash = layout.spelling.hash(&items[item]);
            by_shard
                .entry(layout.shard_of(hash))
                .or_default()
                .extend(layout.offsets(hash).map(|offset| (item, offset)));
        }
        let probes = by_shard
            .iter()
            .flat_map(|(&shard, bits)| bits.chunks(BITS_PER_COMMAND).map(move |bits| (shard, bits)));
        probes
            .map(|(shard, bits)| Probe {
                key: layout.shard_key(&self.name, &self.filter, shard),
                bits: bits.to_vec(),
            })
            .collect()
    }

    /// The first unset bit of each item in a shard's reply. `None` if there is none or the shard is not
    /// ready.
    fn misses(&self, probe: &Probe, reply: &Value) -> Option<Probe> {
        let Some([Value::Int(1), values @ ..]) = reply.as_sequence() else {
            self.state().doubt = Some(Doubt::NotReady);
            return None;
        };
        let mut bits = Vec::from_iter(
            probe.bits.iter().zip(values).filter(|(_, value)| **value == Value::Int(0)).map(|(bit, _)| *bit),
        );
        bits.dedup_by_key(|(item, _)| *item);
        (!bits.is_empty()).then(|| Probe { key: probe.key.clone(), bits })
    }
}

fn items_of(probes: &[Probe]) -> impl Iterator<Item = usize> {
    probes.iter().flat_map(|probe| &probe.bits).map(|(item, _)| *item)
}
