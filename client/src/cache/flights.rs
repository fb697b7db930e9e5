//! Single-flight: tasks that want the same answer take turns, and the first leaves it for the rest.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use tokio::sync::OwnedMutexGuard;

type Slot<T> = Arc<tokio::sync::Mutex<Option<T>>>;

/// Each key's slot, with the number of tasks that use it.
type Slots<K, T> = HashMap<K, (Slot<T>, usize)>;

/// The answers that tasks of this process are working out or waiting for, by key.
pub struct Flights<K, T>(Arc<Mutex<Slots<K, T>>>);

impl<K, T> Default for Flights<K, T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

/// Counts a task as a user of a slot. The slot is removed with its last user.
struct SlotUser<K: Eq + Hash, T> {
    flights: Flights<K, T>,
    key: K,
}

/// Exclusive access to a key's answer, until it is dropped.
pub struct Turn<K: Eq + Hash, T> {
    /// `None` unless an earlier task has left an answer.
    pub answer: OwnedMutexGuard<Option<T>>,
    _user: SlotUser<K, T>,
}

impl<K: Clone + Eq + Hash, T> Flights<K, T> {
    /// Waits until no other task has the turn for this key.
    pub async fn turn(&self, key: K) -> Turn<K, T> {
        let slot = {
            let mut flights = self.0.lock().expect("no holder panics");
            let (slot, users) = flights.entry(key.clone()).or_default();
            *users += 1;
            slot.clone()
        };
        let user = SlotUser { flights: Self(self.0.clone()), key };
        Turn { answer: slot.lock_owned().await, _user: user }
    }
}

impl<K: Eq + Hash, T> Drop for SlotUser<K, T> {
    fn drop(&mut self) {
        let mut flights = self.flights.0.lock().expect("no holder panics");
        if let Some((_, users)) = flights.get_mut(&self.key) {
            *users -= 1;
            if *users == 0 {
                flights.remove(&self.key);
            }
        }
    }
}
