//! The keys whose values are being loaded. Whatever else touches one of them overtakes its load.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::{Rc, Weak};

use super::Cache;
use crate::change::{Keys, Op, Stale};

/// The loads of values that are in progress.
#[derive(Default)]
pub(super) struct Loads(RefCell<Vec<Weak<Watch>>>);

/// The keys of one load from MySQL. It notices those that change or are deleted meanwhile, since the loaded
/// values may then be too old to store.
pub struct Watch {
    db: u32,
    current: RefCell<HashSet<Vec<u8>>>,
}

impl Watch {
    pub fn is_overtaken(&self, key: &[u8]) -> bool {
        !self.current.borrow().contains(key)
    }
}

impl Loads {
    fn each(&self, db: u32, call: impl Fn(&mut HashSet<Vec<u8>>)) {
        let watches = self.0.borrow();
        let watches = watches.iter().filter_map(Weak::upgrade).filter(|watch| watch.db == db);
        watches.for_each(|watch| call(&mut watch.current.borrow_mut()));
    }

    pub fn overtake<'a>(&self, db: u32, keys: impl Iterator<Item = &'a [u8]> + Clone) {
        self.each(db, |current| keys.clone().for_each(|key| _ = current.remove(key)));
    }
}

impl Cache {
    pub fn watch<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Rc<Watch> {
        let watch = Rc::new(Watch { db: self.db, current: RefCell::new(keys.map(<[u8]>::to_vec).collect()) });
        let mut watches = self.loads.0.borrow_mut();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Rc::downgrade(&watch));
        watch
    }

    /// Marks the loads in progress as too old for the keys of changes that have just been read.
    pub fn overtake_loads(&self, stale: &Stale) {
        for job in stale.jobs.iter().filter(|job| matches!(job.route.op, Op::Refresh { .. })) {
            self.loads.overtake(job.route.db, job.keys.iter().map(|entry| Keys::split_pair(entry).0));
        }
    }

    /// Marks the loads in progress as too old for keys that a sweep covers, since the sweep can't find a
    /// key that is yet to be written.
    pub fn overtake_loads_of(&self, is_swept: impl Fn(&[u8]) -> bool) {
        self.loads.each(self.db, |current| current.retain(|key| !is_swept(key)));
    }
}
