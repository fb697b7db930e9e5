//! Items on their way into the Bloom filters. What arrives during one write goes into the next.

use super::Action;
use super::work::ResumePoint;
use crate::change::Additions;

/// The bytes of items that may queue before the log is paused. It is generous because a large batch is merged
/// into a filter as a bitmap, which is far quicker than bit by bit.
const MAX_QUEUED: usize = 4 << 20;

/// The queue of additions to the Bloom filters, with one write in flight at a time.
///
/// [`Self::push`] queues items, [`Self::poll`] starts a write, and [`Self::fed`] ends it.
#[derive(Default)]
pub struct Feed {
    queued: Option<(ResumePoint, Additions)>,
    in_flight: Option<ResumePoint>,
}

impl Feed {
    /// Whether the queue has room for another step of the log.
    pub fn takes_more(&self) -> bool {
        self.queued.as_ref().is_none_or(|(_, additions)| additions.size() < MAX_QUEUED)
    }

    pub fn push(&mut self, resume_point: &ResumePoint, additions: Additions) {
        if !additions.is_empty() {
            let (oldest, queued) =
                self.queued.get_or_insert_with(|| (resume_point.clone(), Additions::default()));
            oldest.absorb(resume_point);
            queued.merge(additions);
        }
    }

    pub fn poll(&mut self, actions: &mut Vec<Action>) {
        if self.in_flight.is_none()
            && let Some((resume_point, additions)) = self.queued.take()
        {
            self.in_flight = Some(resume_point);
            actions.push(Action::Feed(additions));
        }
    }

    /// Notes that the write in flight has succeeded.
    pub fn fed(&mut self) {
        self.in_flight = None;
    }

    pub fn resume_points(&self) -> impl Iterator<Item = &ResumePoint> {
        self.queued.iter().map(|(resume_point, _)| resume_point).chain(&self.in_flight)
    }
}
