//! A config that the servers' state refuses may fit later, as when a rule arrives before its table.

use std::time::Duration;

use crate::config::Problems;
use crate::telemetry::Status;

const FIRST_PAUSE: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_secs(160);

/// The refusals of one config so far.
#[derive(Default)]
pub struct Refusals {
    last_reason: Option<String>,
    pause: Duration,
}

impl Refusals {
    /// Shows the problems for these pairs, and logs them if they are news. Returns how long to wait before the
    /// config is checked again.
    pub fn report<'a>(
        &mut self,
        problems: &Problems,
        statuses: impl IntoIterator<Item = &'a Status>,
    ) -> Duration {
        let reason = Some(problems.to_string());
        statuses.into_iter().for_each(|status| status.reloaded(reason.clone()));
        for problem in problems.0.iter().filter(|_| reason != self.last_reason) {
            tracing::error!(place = problem.place, why = problem.message, "not reloaded; the old rules hold");
        }
        self.last_reason = reason;
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, MAX_PAUSE);
        self.pause
    }
}
