//! Runs the engine against the model servers, as the pipeline would, and checks its guarantees.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::servers::{Effect, Kafka, Log, LogEntry, Logged, Redis};
use crate::change::{Batch, Cause, Keys, LogEnd, Op, Progress, Route, Stale, Step};
use crate::engine::{Action, BarrierState, Checkpoint, Engine, FindResult, Outcome, Settings, Time};

const START: Time = Duration::from_secs(1000);
/// A run that is still going at this time has failed.
const GIVE_UP: Time = Duration::from_secs(2000);

/// The conditions of one simulated run.
pub struct Plan {
    pub faults: bool,
    pub kafka: bool,
    pub memory: usize,
    pub delay: Duration,
    /// For how long writes and faults go on.
    pub busy_for: Duration,
    /// How long every commit stays hidden from readers, as on a replica that lags.
    pub lag: Duration,
}

/// The state of one leader's term, all of which a crash loses.
struct Term {
    engine: Engine,
    /// The next entry to read.
    next: Option<usize>,
    /// Actions under way, by when they end, each with when it began.
    running: BTreeMap<(Time, u64), (Time, Action)>,
    /// For each barrier, the length of the log when its number first showed in the mark.
    announced: BTreeMap<u64, usize>,
    /// The newest barriers that have been checked.
    checked: BarrierState,
}

/// One simulated run: the engine, the model servers, a clock and a seeded source of writes and faults.
pub struct World {
    plan: Plan,
    settings: Settings,
    rng: Rng,
    now: Time,
    log: Log,
    /// The log entries of XA transactions that have yet to commit.
    prepared: Vec<usize>,
    redis: Redis,
    kafka: Kafka,
    term: Term,
    reader_back_at: Time,
    kafka_back_at: Time,
    refusing_until: Time,
    index_back_at: Time,
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

impl Term {
    fn new(settings: &Settings, from: Checkpoint, now: Time) -> Self {
        let next = from.position.as_ref().map(|position| position.offset as usize);
        Self {
            engine: Engine::new(settings.clone(), from, now),
            next,
            running: BTreeMap::new(),
            announced: BTreeMap::new(),
            checked: BarrierState::default(),
        }
    }
}

impl World {
    pub fn new(plan: Plan, rng: Rng) -> Self {
        let routes = [
            Route { db: 0, delay: plan.delay, op: Op::UNLINK },
            Route { db: 1, delay: plan.delay / 2, op: Op::UNLINK },
        ];
        let settings = Settings {
            routes: routes.into_iter().enumerate().collect(),
            filters: 1,
            kafka: plan.kafka,
            memory: plan.memory,
        };
        let adopted = Checkpoint { position: Some(Log::position(0)), ..Checkpoint::default() };
        Self {
            term: Term::new(&settings, adopted.clone(), START),
            redis: Redis { history: vec![(START, Effect::Marked(adopted))] },
            plan,
            settings,
            rng,
            now: START,
            log: Log::default(),
            prepared: Vec::new(),
            kafka: Kafka::default(),
            reader_back_at: START,
            kafka_back_at: START,
            refusing_until: START,
            index_back_at: START,
        }
    }

    /// Runs until the mark says that all is done, and checks that it is.
    pub fn run(&mut self) -> Result<(), String> {
        let mut next_event = START;
        while self.now < self.quiet_at() || !self.prepared.is_empty() || !self.is_all_marked_done() {
            if self.now >= next_event && (self.now < self.quiet_at() || !self.prepared.is_empty()) {
                self.write();
                if self.plan.faults && self.now < self.quiet_at() && self.rng.u32(0..8) == 0 {
                    self.fault();
                }
                next_event = self.now + millis(self.rng.u64(1..500));
            }
            self.drive()?;
            let busy_at = self.term.running.keys().next().map(|(at, _)| *at);
            let times = [
                busy_at,
                Some(self.term.engine.wake_at(self.now)),
                Some(next_event).filter(|at| *at > self.now),
            ];
            self.now = times.into_iter().flatten().min().unwrap().max(self.now + Duration::from_micros(100));
            if self.now > GIVE_UP {
                return Err("the work never ends".into());
            }
        }
        for (key, logged) in self.log.committed() {
            let due = logged.visible_at + self.settings.routes[&logged.rule].delay;
            let removals = Vec::from_iter(self.redis.removals(key, logged));
            if removals.len() < 2 || removals.iter().all(|at| *at < due) {
                return Err(format!("key {key}, due at {due:?}, was removed only at {removals:?}"));
            }
        }
        Ok(())
    }

    /// Checks that each key was deleted exactly twice: promptly, and just after its delay.
    pub fn check_punctual(&self) -> Result<(), String> {
        for (key, logged) in self.log.committed() {
            let due = logged.visible_at + self.settings.routes[&logged.rule].delay;
            match Vec::from_iter(self.redis.removals(key, logged))[..] {
                [first, second]
                    if first < logged.at + millis(30) && second >= due && second < due + millis(500) => {}
                ref removals => {
                    return Err(format!("key {key}, due at {due:?}, was removed at {removals:?}"));
                }
            }
        }
        Ok(())
    }

    /// Checks that no second delete is put off by more than its delay, the lag and `slack` together.
    pub fn check_lateness(&self, slack: Duration) -> Result<(), String> {
        for (key, logged) in self.log.committed() {
            let delay = self.settings.routes[&logged.rule].delay;
            let due = logged.visible_at + delay;
            let second = self.redis.removals(key, logged).find(|at| *at >= due);
            if second.is_none_or(|at| at > due + delay + self.plan.lag + slack) {
                return Err(format!("key {key}, due at {due:?}, was removed at {second:?}"));
            }
        }
        Ok(())
    }

    /// When new writes and faults stop.
    fn quiet_at(&self) -> Time {
        START + self.plan.busy_for
    }

    pub fn has_swept(&self) -> bool {
        self.redis.history.iter().any(|(_, effect)| matches!(effect, Effect::Swept(..)))
    }

    fn is_all_marked_done(&self) -> bool {
        let mark = self.redis.checkpoint();
        mark.position == Some(Log::position(self.log.entries.len())) && mark.topics.is_empty()
    }

    /// Appends a random transaction to the log.
    fn write(&mut self) {
        let (index, mut rule) = (self.log.entries.len(), self.rng.usize(0..2));
        let entry = if !self.prepared.is_empty() && (self.now >= self.quiet_at() || self.rng.u32(0..4) == 0) {
            let key = self.prepared.swap_remove(self.rng.usize(0..self.prepared.len()));
            rule = self.log.entries[key].rule;
            LogEntry::XaCommit(key)
        } else if self.rng.u32(0..8) == 0 && (self.plan.faults || self.prepared.is_empty()) {
            self.prepared.push(index);
            LogEntry::Prepare
        } else {
            LogEntry::Commit
        };
        let hidden_for = if self.plan.faults && self.rng.u32(0..20) == 0 { 7000 } else { 5 };
        self.log.entries.push(Logged {
            entry,
            rule,
            at: self.now,
            visible_at: self.now + self.plan.lag + millis(self.rng.u64(0..hidden_for)),
        });
        if self.rng.bool() {
            self.term.engine.hurry_barrier();
        }
    }

    /// Injects a random fault.
    fn fault(&mut self) {
        let recovers_at = self.now + millis(self.rng.u64(0..5000));
        match self.rng.u32(0..9) {
            0 | 1 => self.restart(),
            // Redis loses its latest writes, as in a failover.
            2 => {
                self.redis.history.truncate(self.rng.usize(0..=self.redis.history.len()));
                self.restart();
            }
            3 => self.kafka_back_at = recovers_at,
            4 => self.kafka.topics.clear(),
            5 => self.refusing_until = recovers_at,
            // MySQL purges its log.
            6 => {
                self.log.first = self.log.entries.len();
                self.restart();
            }
            // The key index loses its connection, or outgrows its memory.
            7 => self.index_back_at = recovers_at,
            // Kafka is turned on or off in the config.
            _ => {
                self.settings.kafka = self.rng.bool();
                self.restart();
            }
        }
    }

    /// Crashes the leader and starts a new term. Some writes to Kafka in flight succeed, unacknowledged.
    fn restart(&mut self) {
        for (_, action) in std::mem::take(&mut self.term.running).into_values() {
            if let Action::Store { delay, records } = action
                && self.rng.bool()
            {
                self.kafka.store(delay, records);
            }
        }
        self.term = Term::new(&self.settings, self.redis.checkpoint(), self.now);
        self.reader_back_at = self.now + millis(if self.rng.bool() { 0 } else { self.rng.u64(0..4000) });
    }

    /// Completes the actions whose time has come, and reads as much of the log as the engine takes.
    fn drive(&mut self) -> Result<(), String> {
        while let Some(entry) = self.term.running.first_entry().filter(|entry| entry.key().0 <= self.now) {
            let (began, action) = entry.remove();
            let outcome = self.perform(action, began)?;
            self.term.engine.finish(outcome, self.now);
            self.start_actions();
        }
        self.start_actions();
        while self.now >= self.reader_back_at
            && self.term.engine.has_room()
            && let Some(step) = self.read()
        {
            self.term.engine.read(step);
            self.start_actions();
        }
        Ok(())
    }

    fn read(&mut self) -> Option<Step> {
        let Some(index) = self.term.next.filter(|next| *next >= self.log.first) else {
            self.term.next = Some(self.log.entries.len());
            return Some(Step::Jumped(Log::position(self.log.entries.len())));
        };
        let logged = self.log.entries.get(index)?;
        self.term.next = Some(index + 1);
        let progress = Progress { edge: Log::position(index + 1), settled: true };
        let mut stale = Stale::default();
        let op = [
            Op::UNLINK,
            Op::UNLINK,
            Op::Delete(crate::change::TargetKind::LIST),
            Op::Lookup(logged.rule),
            Op::Refresh { rule: logged.rule, target: 0 },
            Op::Groups,
            Op::Spellings,
        ][index % 7];
        stale
            .entries_of(logged.rule, Route { op, ..self.settings.routes[&logged.rule] })
            .push(&index.to_le_bytes());
        stale.additions.to(0).hashes.push(index as u128);
        let is_bulk = index % 3 == 0;
        Some(match logged.entry {
            LogEntry::Commit => Step::Changes(Batch { stale, xa: None, is_bulk, progress }),
            LogEntry::Prepare => {
                Step::Changes(Batch { stale, xa: Some(index.to_le_bytes().into()), is_bulk, progress })
            }
            LogEntry::XaCommit(key) => {
                Step::XaEnded { xid: key.to_le_bytes().into(), committed: true, progress }
            }
        })
    }

    fn start_actions(&mut self) {
        let mut actions = Vec::new();
        self.term.engine.poll(self.now, &mut actions);
        for action in actions {
            let slowest = if self.plan.faults && self.rng.u32(0..20) == 0 { 1500 } else { 5 };
            let from = match action {
                Action::AwaitVisibility { .. } => {
                    self.log.entries.iter().map(|logged| logged.visible_at).fold(self.now, Time::max)
                }
                Action::Fetch { .. } => self.now.max(self.kafka_back_at),
                _ => self.now,
            };
            self.term
                .running
                .insert((from + millis(self.rng.u64(1..slowest)), self.rng.u64(..)), (self.now, action));
        }
    }

    /// Applies an action to the model servers.
    fn perform(&mut self, action: Action, began: Time) -> Result<Outcome, String> {
        let is_refusing = self.now < self.refusing_until;
        Ok(match action {
            Action::Delete { ticket, keys, .. } | Action::Refresh { ticket, entries: keys, .. } => {
                let (refused, deleted): (Vec<_>, Vec<_>) =
                    keys.iter().partition(|key| is_refusing && key[0] % 3 != 0);
                self.redis.history.extend(
                    deleted.into_iter().map(|key| {
                        (self.now, Effect::Deleted(usize::from_le_bytes(key.try_into().unwrap())))
                    }),
                );
                Outcome::Deleted { ticket, refused: Keys::from_iter(refused) }
            }
            Action::Find { ticket, op, entries, .. } => {
                let mut result = FindResult::default();
                for entry in entries.iter() {
                    let key = usize::from_le_bytes(entry.try_into().unwrap());
                    if self.now >= self.index_back_at {
                        self.redis.history.push((self.now, Effect::Deleted(key)));
                        result.done.push(entry);
                    } else if op == Op::Groups && self.rng.bool() {
                        result.sweep.add_all(self.log.entries[key].rule, Cause::Pattern);
                    } else {
                        result.postponed.push(entry);
                        result.awaits_build = self.rng.bool();
                    }
                }
                Outcome::Found { ticket, result: result.into() }
            }
            Action::LookUp { ticket, rule, rows, .. } => {
                let mut found = Stale::default();
                found.entries_of(rule, self.settings.routes[&rule]).append(&rows);
                Outcome::LookedUp { ticket, found: vec![found] }
            }
            Action::Sweep { ticket, db, sweep, .. } => {
                let reached = sweep
                    .rules
                    .into_keys()
                    .filter(|rule| !is_refusing && self.settings.routes[rule].db == db);
                self.redis.history.extend(reached.map(|rule| (self.now, Effect::Swept(rule, began))));
                Outcome::Swept { ticket, complete: !is_refusing }
            }
            Action::Feed(mut additions) => {
                let addition = additions.to(0);
                self.redis
                    .history
                    .extend(addition.hashes.iter().map(|key| (self.now, Effect::Added(*key as usize))));
                if addition.unknown {
                    self.redis.history.push((self.now, Effect::Rebuilt));
                }
                Outcome::Fed
            }
            Action::AwaitVisibility { ticket } => Outcome::Visible { ticket },
            Action::Store { delay, records } => Outcome::Stored {
                delay,
                offsets: (self.now >= self.kafka_back_at).then(|| self.kafka.store(delay, records)),
            },
            Action::Fetch { delay, offset } => {
                Outcome::Fetched { delay, offset, fetched: self.kafka.fetch(delay, offset) }
            }
            Action::FindLogEnd => {
                let offset = self.log.entries.partition_point(|logged| logged.at <= began) as u64;
                Outcome::LogEnd {
                    end: LogEnd { server: "s".into(), file: "log.1".into(), offset },
                    is_of_primary: true,
                }
            }
            Action::Mark { barrier, checkpoint } => {
                if let Some(checkpoint) = checkpoint {
                    self.redis.history.push((self.now, Effect::Marked(checkpoint)));
                }
                self.check_barrier(barrier)?;
                Outcome::Marked
            }
        })
    }

    /// Checks that each barrier which has just passed covers every commit made before it was announced.
    fn check_barrier(&mut self, barrier: BarrierState) -> Result<(), String> {
        self.term.announced.entry(barrier.begun).or_insert(self.log.entries.len());
        let before = std::mem::replace(&mut self.term.checked, barrier);
        let covered = |number: u64, checked: u64| {
            let announced = if number == checked { 0 } else { self.term.announced[&number] };
            let commits =
                self.log.entries[..announced].iter().filter(|logged| logged.entry != LogEntry::Prepare);
            self.log.committed().take(commits.count())
        };
        if let Some((key, _)) = covered(barrier.deletes, before.deletes)
            .find(|(key, logged)| self.redis.removals(*key, logged).next().is_none())
        {
            return Err(format!("{barrier:?} passed before key {key} was removed"));
        }
        match covered(barrier.filters, before.filters)
            .find(|(key, logged)| !self.redis.filter_has(*key, logged))
        {
            Some((key, _)) => Err(format!("{barrier:?} passed before item {key} was added")),
            None => Ok(()),
        }
    }
}
