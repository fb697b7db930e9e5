//! Keeps the key index during a term, and deletes keys with it.

mod find;
mod upkeep;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tokio::sync::Notify;

pub(super) use self::find::find_and_delete;
pub(super) use self::upkeep::keep;
use super::Pipeline;
use crate::redis::{KeyIndex, Notification, Tracking, is_own};
use crate::rules::{GroupId, KeyLayout, LayoutId};

/// The most groups that are remembered for a later catch-up.
const MAX_REMEMBERED: usize = 200_000;

/// The key index with its tracking connections, shared by the task that keeps it and the deletes that use it.
#[derive(Default)]
pub(super) struct LiveIndex {
    state: RefCell<State>,
    /// Tells the upkeep that a delete has found the index out of date.
    upkeep_needed: Notify,
    /// Groups that were deleted without the index, and whose other spellings are deleted once it is back.
    /// They outlast terms and reloads, since it may take a reload to give the index more memory.
    missed: Rc<RefCell<Groups>>,
}

#[derive(Default)]
struct State {
    keys: KeyIndex,
    /// `None` while changes to keys may go unreported.
    tracking: Option<Rc<Tracking>>,
    outlook: Outlook,
    /// Whether the Redis user may run `TYPE`. A sweep can do without.
    may_ask_types: bool,
    /// In a Cluster, the groups that were deleted in this period and the one before it. A primary that has
    /// just joined may have had keys of theirs before it was noticed.
    recent: [Groups; 2],
}

/// What to expect of the layouts that the index does not have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Outlook {
    /// A build is under way. It ends no later than a scan would, so deletes wait for it.
    #[default]
    Soon,
    /// Redis is in trouble, and the index is built when that ends.
    Interrupted,
    /// It takes a change by the user, which the text names.
    Unavailable(String),
}

/// A bounded set of groups.
#[derive(Default)]
struct Groups {
    by_layout: HashMap<LayoutId, HashSet<GroupId>>,
    count: usize,
}

impl Groups {
    fn insert(&mut self, layout: LayoutId, group: GroupId) {
        if self.count < MAX_REMEMBERED {
            self.count += usize::from(self.by_layout.entry(layout).or_default().insert(group));
        }
    }

    fn take(&mut self, layout: LayoutId) -> HashSet<GroupId> {
        let groups = self.by_layout.remove(&layout).unwrap_or_default();
        self.count -= groups.len();
        groups
    }
}

impl State {
    fn apply(&mut self, notification: Notification, pipeline: &Pipeline) {
        match notification {
            Notification::Keys(keys) => {
                for key in keys.iter().filter(|key| may_delete(pipeline, key)) {
                    self.keys.notified(key);
                }
            }
            Notification::Flushed => self.keys.flushed(),
            Notification::Disconnected => self.tracking = None,
        }
    }

    fn is_tracked_by(&self, tracking: &Rc<Tracking>) -> bool {
        self.tracking.as_ref().is_some_and(|current| Rc::ptr_eq(current, tracking))
    }
}

impl LiveIndex {
    /// For the pipeline that takes this one's place in a reload.
    pub fn successor(&self) -> Self {
        Self { missed: self.missed.clone(), ..Self::default() }
    }

    fn remember_missed(&self, layout: LayoutId, group: GroupId) {
        let mut missed = self.missed.borrow_mut();
        let had_room = missed.count < MAX_REMEMBERED;
        missed.insert(layout, group);
        if had_room && missed.count == MAX_REMEMBERED {
            tracing::warn!(
                "too many rows have changed without the key index to catch up on their other spellings; run `unstale sweep` once it is back"
            );
        }
    }

    /// Takes in every change that Redis has made so far. Returns whether that worked, so that the index's
    /// tables lack no key.
    async fn catch_up(&self, pipeline: &Pipeline) -> bool {
        let Some(tracking) = self.state.borrow().tracking.clone() else { return false };
        let has_caught_up = tracking.catch_up().await.is_ok()
            && pipeline
                .redis
                .redis
                .map()
                .await
                .is_ok_and(|map| tracking.covers(map.nodes.iter().map(|node| &node.address)));
        let mut state = self.state.borrow_mut();
        while state.is_tracked_by(&tracking)
            && let Some(notification) = tracking.try_next()
        {
            state.apply(notification, pipeline);
        }
        let is_current = has_caught_up && state.is_tracked_by(&tracking);
        if !is_current {
            state.tracking.take_if(|current| Rc::ptr_eq(current, &tracking));
            self.upkeep_needed.notify_one();
        }
        is_current
    }
}

/// Like a sweep, the index leaves the daemon's own keys alone, and those that `except` names.
fn may_delete(pipeline: &Pipeline, key: &[u8]) -> bool {
    !is_own(&pipeline.config.name, key) && !pipeline.redis.is_excepted(key)
}

/// What the daemon can't do without the index, for a message that goes on to say why it has none.
pub fn what_is_lost(layouts: impl IntoIterator<Item = Rc<KeyLayout>>) -> String {
    let (mut has_holes, mut has_spellings) = (false, false);
    for layout in layouts {
        has_holes |= layout.has_holes();
        has_spellings |= layout.has_spellings();
    }
    let losses = [
        (has_holes, "each change to a pattern scans Redis"),
        (has_spellings, "keys in a mixed spelling, such as `user:Bob` for the row `bob`, stay stale"),
    ];
    Vec::from_iter(losses.into_iter().filter_map(|(is_lost, loss)| is_lost.then_some(loss))).join(", and ")
}

/// The cause and the fix, for a server that refuses to track keys.
pub fn explain_refusal(why: &str) -> String {
    format!(
        "Redis refuses what the key index needs ({why}); allow +client|tracking +exists +ping with ACL SETUSER, \
         or set match = \"exact\" on rules whose readers use only the stored spelling"
    )
}
