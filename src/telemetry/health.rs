//! The daemon's role and its faults. A fault is logged once when it starts and once when it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::MutexGuard;

use super::Shared;

/// Where this process stands in the election of a leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Starting,
    Standby,
    Leader,
}

/// A server or a function of the daemon whose health is reported separately. Users see it as `part`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Mysql,
    Redis,
    Kafka,
    /// Redis refuses some deletes.
    Deletes,
    /// A rule is not being applied, or is not enough to keep its keys fresh.
    Rules,
    /// The Bloom filters.
    Filters,
    /// The register of tracked reads.
    Readers,
}

impl Component {
    pub const ALL: [Self; 7] =
        [Self::Mysql, Self::Redis, Self::Kafka, Self::Deletes, Self::Rules, Self::Filters, Self::Readers];

    /// The name in logs, metrics and `/readyz`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mysql => "mysql",
            Self::Redis => "redis",
            Self::Kafka => "kafka",
            Self::Deletes => "deletes",
            Self::Rules => "rules",
            Self::Filters => "filters",
            Self::Readers => "readers",
        }
    }
}

#[derive(Default)]
struct State {
    role: Role,
    /// Whether no other instance was found at work when this one last looked, as it does while it starts.
    is_served_by_nobody: bool,
    /// Components that are still being prepared.
    awaited: BTreeSet<Component>,
    /// For each faulty component, the reason that each raised [`Fault`] gives, by its number.
    faults: BTreeMap<Component, BTreeMap<u64, String>>,
    faults_raised: u64,
}

/// The daemon's role and current faults, from which its readiness follows. Clones share their state.
#[derive(Clone, Default)]
pub struct Health(Shared<State>);

impl Health {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn role(&self) -> Role {
        self.state().role
    }

    pub fn set_role(&self, role: Role) {
        let mut state = self.state();
        state.role = role;
        state.is_served_by_nobody &= role == Role::Starting;
    }

    pub fn set_served_by_nobody(&self, is_served_by_nobody: bool) {
        self.state().is_served_by_nobody = is_served_by_nobody;
    }

    /// Whether stopping the other instances could leave this pair worse off.
    pub(super) fn needs_other_instance(&self) -> bool {
        let state = self.state();
        state.role == Role::Starting && !state.is_served_by_nobody
    }

    /// Sets whether a component is still being prepared. That keeps the daemon from being ready, but is not a
    /// fault.
    pub fn awaits(&self, part: Component, awaits: bool) {
        let awaited = &mut self.state().awaited;
        if awaits {
            awaited.insert(part);
        } else {
            awaited.remove(&part);
        }
    }

    /// The components that are still being prepared.
    pub fn awaited(&self) -> Vec<Component> {
        self.state().awaited.iter().copied().collect()
    }

    pub fn is_faulty(&self, part: Component) -> bool {
        self.state().faults.contains_key(&part)
    }

    /// Each faulty component, with its reasons.
    pub fn faults(&self) -> Vec<(Component, String)> {
        self.state().faults.iter().map(|(part, reasons)| (*part, distinct(reasons).join(". "))).collect()
    }

    /// A handle with which one task can report a fault of this component. It starts out cleared.
    pub fn fault(&self, part: Component) -> Fault {
        Fault { health: self.clone(), part, number: None }
    }

    /// Whether the daemon is ready, and the text that says why.
    pub fn report(&self) -> (bool, String) {
        let state = self.state();
        let ready = state.role != Role::Starting && state.awaited.is_empty() && state.faults.is_empty();
        let role = format!("{:?}", state.role).to_lowercase();
        let mut text = format!("{}: {role}\n", if ready { "ready" } else { "not ready" });
        for (part, reasons) in &state.faults {
            for why in distinct(reasons) {
                text += &format!("{}: {}\n", part.name(), why.replace('\n', " "));
            }
        }
        let awaited = state.awaited.iter().filter(|part| !state.faults.contains_key(part));
        text.extend(awaited.map(|part| format!("{}: being prepared\n", part.name())));
        (ready, text)
    }
}

/// The first few different reasons. When a server is down, many tasks report the same one.
fn distinct(reasons: &BTreeMap<u64, String>) -> Vec<&str> {
    const MAX_SHOWN: usize = 3;
    let mut seen = BTreeSet::new();
    reasons.values().map(String::as_str).filter(|why| seen.insert(*why)).take(MAX_SHOWN).collect()
}

/// One task's report on a component, which is faulty while any such report is raised.
///
/// Get one from [`Health::fault`], [`Self::raise`] it on a failure and [`Self::clear`] it on success.
/// Dropping it withdraws the report without logging a recovery.
pub struct Fault {
    health: Health,
    part: Component,
    /// Identifies the report while it is raised.
    number: Option<u64>,
}

impl Fault {
    /// Reports the fault, or updates its reason.
    pub fn raise(&mut self, why: impl ToString) {
        let mut state = self.health.state();
        let why = why.to_string();
        // An unavailable server fails many tasks at once, so only the first is logged. Each rule fails for a
        // reason of its own.
        if !state.faults.contains_key(&self.part) || self.part == Component::Rules && self.number.is_none() {
            tracing::warn!(part = self.part.name(), why, "fault");
        }
        let number = *self.number.get_or_insert_with(|| {
            state.faults_raised += 1;
            state.faults_raised
        });
        state.faults.entry(self.part).or_default().insert(number, why);
    }

    /// Withdraws the report, and logs the recovery if no other task reports a fault of the component.
    pub fn clear(&mut self) {
        if self.release() {
            tracing::info!(part = self.part.name(), "recovered");
        }
    }

    pub fn is_raised(&self) -> bool {
        self.number.is_some()
    }

    /// Whether another task reports a fault of the same component.
    pub fn is_raised_by_another(&self) -> bool {
        self.health.state().faults.get(&self.part).map_or(0, BTreeMap::len) > usize::from(self.is_raised())
    }

    /// Raises it if there is a reason, and otherwise clears it.
    pub fn set(&mut self, why: Option<impl ToString>) {
        match why {
            Some(why) => self.raise(why),
            None => self.clear(),
        }
    }

    /// Withdraws the report. Returns true if it was raised and was the component's last.
    fn release(&mut self) -> bool {
        let Some(number) = self.number.take() else { return false };
        let mut state = self.health.state();
        state.faults.entry(self.part).or_default().remove(&number);
        state.faults.retain(|_, reasons| !reasons.is_empty());
        !state.faults.contains_key(&self.part)
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        self.release();
    }
}
