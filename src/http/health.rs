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
pub enum Part {
    Mysql,
    Redis,
    Kafka,
    /// Redis refuses some deletes.
    Deletes,
    /// A rule no longer fits its table.
    Rules,
    Filters,
}

impl Part {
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
    awaited: BTreeSet<Part>,
    /// How many tasks are held up by each part, and the latest reason.
    faults: BTreeMap<Part, (usize, String)>,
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
    pub fn awaits(&self, part: Part, awaits: bool) {
        let awaited = &mut self.state().awaited;
        if awaits {
            awaited.insert(part)
        } else {
            awaited.remove(&part)
        };
    }

    pub fn is_faulty(&self, part: Part) -> bool {
        self.state().faults.contains_key(&part)
    }

    /// Each part that is at fault, with the latest reason.
    pub fn faults(&self) -> Vec<(Part, String)> {
        self.state().faults.iter().map(|(part, (_, why))| (*part, why.clone())).collect()
    }

    /// A fault that has not been raised yet.
    pub fn fault(&self, part: Part) -> Fault {
        Fault { health: self.clone(), part, raised: false }
    }

    /// Whether the daemon is ready, and the text that says why.
    pub fn report(&self) -> (bool, String) {
        let state = self.state();
        let ready = state.role != Role::Starting && state.awaited.is_empty() && state.faults.is_empty();
        let role = format!("{:?}", state.role).to_lowercase();
        let mut text = format!("{}: {role}\n", if ready { "ready" } else { "not ready" });
        text.extend(
            state
                .faults
                .iter()
                .map(|(part, (_, why))| format!("{}: {}\n", part.name(), why.replace('\n', " "))),
        );
        let awaited = state.awaited.iter().filter(|part| !state.faults.contains_key(part));
        text.extend(awaited.map(|part| format!("{}: being prepared\n", part.name())));
        (ready, text)
    }
}

/// One task's view of a part. The part is faulty while any such view is raised.
pub struct Fault {
    health: Health,
    part: Part,
    raised: bool,
}

impl Fault {
    pub fn raise(&mut self, why: impl ToString) {
        let mut state = self.health.state();
        let (holders, reason) = state.faults.entry(self.part).or_default();
        *reason = why.to_string();
        if *holders == 0 {
            tracing::warn!(part = self.part.name(), why = reason.as_str(), "fault");
        }
        *holders += usize::from(!std::mem::replace(&mut self.raised, true));
    }

    pub fn clear(&mut self) {
        if self.release() {
            tracing::info!(part = self.part.name(), "recovered");
        }
    }

    /// Returns whether this was the last view to be raised.
    fn release(&mut self) -> bool {
        if !std::mem::take(&mut self.raised) {
            return false;
        }
        let mut state = self.health.state();
        state.faults.entry(self.part).and_modify(|(holders, _)| *holders -= 1);
        state.faults.retain(|_, (holders, _)| *holders > 0);
        !state.faults.contains_key(&self.part)
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        self.release();
    }
}
