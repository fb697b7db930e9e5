//! The daemon's role and its faults. A fault is logged once when it starts and once when it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::MutexGuard;

use super::Shared;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Starting,
    Standby,
    Leader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Mysql,
    Redis,
    Kafka,
    /// Redis refuses some deletes.
    Deletes,
    /// A rule is not being applied, or is not enough to keep its keys fresh.
    Rules,
    Filters,
}

impl Component {
    pub const ALL: [Self; 6] =
        [Self::Mysql, Self::Redis, Self::Kafka, Self::Deletes, Self::Rules, Self::Filters];

    pub fn name(self) -> &'static str {
        match self {
            Self::Mysql => "mysql",
            Self::Redis => "redis",
            Self::Kafka => "kafka",
            Self::Deletes => "deletes",
            Self::Rules => "rules",
            Self::Filters => "filters",
        }
    }
}

#[derive(Default)]
struct State {
    role: Role,
    awaited: BTreeSet<Component>,
    /// For each part at fault, the reason that each [`Fault`] gives, by its number.
    faults: BTreeMap<Component, BTreeMap<u64, String>>,
    faults_raised: u64,
}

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
        self.state().role = role;
    }

    /// A part that is not there yet keeps the daemon from being ready, without being a fault.
    pub fn awaits(&self, part: Component, awaits: bool) {
        let awaited = &mut self.state().awaited;
        if awaits {
            awaited.insert(part)
        } else {
            awaited.remove(&part)
        };
    }

    pub fn is_faulty(&self, part: Component) -> bool {
        self.state().faults.contains_key(&part)
    }

    /// Each part that is at fault, with its reasons.
    pub fn faults(&self) -> Vec<(Component, String)> {
        self.state().faults.iter().map(|(part, reasons)| (*part, distinct(reasons).join(". "))).collect()
    }

    /// A fault that has not been raised yet.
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
            text.extend(
                distinct(reasons).iter().map(|why| format!("{}: {}\n", part.name(), why.replace('\n', " "))),
            );
        }
        let awaited = state.awaited.iter().filter(|part| !state.faults.contains_key(part));
        text.extend(awaited.map(|part| format!("{}: being prepared\n", part.name())));
        (ready, text)
    }
}

/// The first few that differ. Many tasks may be held up by one server.
fn distinct(reasons: &BTreeMap<u64, String>) -> Vec<&str> {
    const MAX_SHOWN: usize = 3;
    let mut seen = BTreeSet::new();
    reasons.values().map(String::as_str).filter(|why| seen.insert(*why)).take(MAX_SHOWN).collect()
}

/// One task's view of a part. The part is faulty while any such view is raised.
pub struct Fault {
    health: Health,
    part: Component,
    /// Set while it is raised.
    number: Option<u64>,
}

impl Fault {
    pub fn raise(&mut self, why: impl ToString) {
        let (mut state, why) = (self.health.state(), why.to_string());
        // Rules fail for reasons of their own, while a server that is away holds up many tasks at once.
        if !state.faults.contains_key(&self.part) || self.part == Component::Rules && self.number.is_none() {
            tracing::warn!(part = self.part.name(), why, "fault");
        }
        let number = *self.number.get_or_insert_with(|| {
            state.faults_raised += 1;
            state.faults_raised
        });
        state.faults.entry(self.part).or_default().insert(number, why);
    }

    pub fn clear(&mut self) {
        if self.release() {
            tracing::info!(part = self.part.name(), "recovered");
        }
    }

    pub fn is_raised(&self) -> bool {
        self.number.is_some()
    }

    /// Raises it if there is a reason, and otherwise clears it.
    pub fn set(&mut self, why: Option<impl ToString>) {
        match why {
            Some(why) => self.raise(why),
            None => self.clear(),
        }
    }

    /// Returns whether this was the last view to be raised.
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
