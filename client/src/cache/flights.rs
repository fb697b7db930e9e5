//! Lets the tasks of one process share an answer: they take turns, and the first leaves it for the rest.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use tokio::sync::OwnedMutexGuard;

type Slot<T> = Arc<tokio::sync::Mutex<Option<T>>>;

/// Each slot, with the number of its seats.
type Slots<K, T> = HashMap<K, (Slot<T>, usize)>;

pub struct Flights<K, T>(Arc<Mutex<Slots<K, T>>>);

impl<K, T> Default for Flights<K, T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

/// The answer is forgotten with the last seat.
struct Seat<K: Eq + Hash, T> {
    flights: Flights<K, T>,
    key: K,
}

pub struct Turn<K: Eq + Hash, T> {
    pub answer: OwnedMutexGuard<Option<T>>,
    _seat: Seat<K, T>,
}

impl<K: Clone + Eq + Hash, T> Flights<K, T> {
    pub async fn turn(&self, key: K) -> Turn<K, T> {
        let slot = {
            let mut flights = self.0.lock().expect("no holder panics");
            let (slot, seats) = flights.entry(key.clone()).or_default();
            *seats += 1;
            slot.clone()
        };
        let seat = Seat { flights: Self(self.0.clone()), key };
        Turn { answer: slot.lock_owned().await, _seat: seat }
    }
}

impl<K: Eq + Hash, T> Drop for Seat<K, T> {
    fn drop(&mut self) {
        let mut flights = self.flights.0.lock().expect("no holder panics");
        if let Some((_, seats)) = flights.get_mut(&self.key) {
            *seats -= 1;
            if *seats == 0 {
                flights.remove(&self.key);
            }
        }
    }
}
