//! The way of a read: the local copy, Redis, the filter, a lease, and then a load or a wait for one.

use std::time::Duration;

use futures_util::future::join_all;

use super::entry::Token;
use super::fallback::Admission;
use super::lease::{Claim, Lease};
use super::store::Unusable;
use super::{Cache, Entry, Error, Found, Key};
use crate::bloom::Answer;

/// How long before it returned a commit may have been logged, and so had its first delete.
const COMMIT_WINDOW: Duration = Duration::from_secs(10);

/// Loads that keep failing, hanging or being overtaken must not keep a caller for ever.
const MAX_WAITS: usize = 3;

/// How far the read of one key has got.
pub(super) enum Step {
    Done(Found),
    Missing,
    Leased(Lease),
    Waiting(Token),
    /// To be loaded without a lease.
    Unusable,
}

impl Cache {
    pub(super) async fn look(&self, key: &Key<'_>) -> Step {
        let (shared, stats) = (&self.shared, &self.shared.stats);
        if self.synced_at.is_none() {
            if let Some(found) = shared.store.local_copy(&key.name) {
                stats.local_hits.add(1);
                return Step::Done(found);
            }
            match shared.store.read(&key.name).await {
                Ok(Some(entry)) if entry.time_left().is_zero() => return Step::Missing,
                Ok(Some(Entry { found: Some(found), .. })) => {
                    stats.hits.add(1);
                    return Step::Done(found);
                }
                Ok(Some(entry)) => return entry.lease.map_or(Step::Missing, Step::Waiting),
                Ok(None) => {}
                Err(Unusable) => return Step::Unusable,
            }
        }
        match &key.guard {
            Some((filter, item)) if Box::pin(filter.ask(item)).await == Answer::Absent => {
                stats.filtered.add(1);
                Step::Done(None)
            }
            _ => Step::Missing,
        }
    }

    /// `load` gets some places in `keys`, and returns what it found for each. No lease is held during a
    /// wait, so batches can't block each other.
    pub(super) async fn finish<E, F: Future<Output = Result<Vec<Found>, E>>>(
        &self,
        keys: &[Key<'_>],
        mut steps: Vec<Step>,
        mut load: impl FnMut(Vec<usize>) -> F,
    ) -> Result<Vec<Found>, Error<E>> {
        let mut waits = 0;
        while steps.iter().any(|step| matches!(step, Step::Missing | Step::Waiting(_))) {
            steps = join_all(keys.iter().zip(steps).map(|(key, step)| self.claim(key, step))).await;
            self.load_leased(keys, &mut steps, &mut load).await?;
            waits += 1;
            let is_patient = waits <= MAX_WAITS;
            steps =
                join_all(keys.iter().zip(steps).map(|(key, step)| self.wait(key, step, is_patient))).await;
        }
        self.load_unleased(keys, &mut steps, &mut load).await?;
        Ok(steps.into_iter().map(|step| if let Step::Done(found) = step { found } else { None }).collect())
    }

    async fn claim(&self, key: &Key<'_>, step: Step) -> Step {
        let Step::Missing = step else { return step };
        // A reader may have loaded between a commit's first delete and the moment when it became visible.
        let doubted = self.synced_at.map(|at| at.elapsed()).map(|age| age..age + COMMIT_WINDOW);
        match self.shared.leases.claim(&key.name, doubted).await {
            Ok(Claim::Found(found)) => {
                self.shared.stats.hits.add(1);
                Step::Done(found)
            }
            Ok(Claim::Won(lease)) => Step::Leased(lease),
            Ok(Claim::Taken(token)) => Step::Waiting(token),
            Err(Unusable) => Step::Unusable,
        }
    }

    async fn wait(&self, key: &Key<'_>, step: Step, is_patient: bool) -> Step {
        let Step::Waiting(token) = step else { return step };
        if !is_patient {
            return Step::Unusable;
        }
        match self.shared.leases.wait(&key.name, token).await {
            Ok(Some(found)) => {
                self.shared.stats.shared.add(1);
                Step::Done(found)
            }
            Ok(None) => Step::Missing,
            Err(Unusable) => Step::Unusable,
        }
    }

    async fn load_leased<E, F: Future<Output = Result<Vec<Found>, E>>>(
        &self,
        keys: &[Key<'_>],
        steps: &mut [Step],
        load: &mut impl FnMut(Vec<usize>) -> F,
    ) -> Result<(), Error<E>> {
        let places = places_of(steps, |step| matches!(step, Step::Leased(_)));
        if places.is_empty() {
            return Ok(());
        }
        self.shared.stats.loads.add(places.len());
        let found = match load(places.clone()).await {
            Ok(found) => found,
            // A refresh that fails leaves a value that is still good.
            Err(error) => {
                for place in places {
                    let Step::Leased(Lease { old: Some(old), .. }) = &steps[place] else {
                        return Err(Error::Load(error));
                    };
                    steps[place] = Step::Done(old.clone());
                }
                return Ok(());
            }
        };
        let mut fills = Vec::new();
        for (place, found) in places.into_iter().zip(&found) {
            if let Step::Leased(lease) = std::mem::replace(&mut steps[place], Step::Done(found.clone())) {
                fills.push(lease.fill(&keys[place], found));
            }
        }
        self.shared
            .stats
            .refused_fills
            .add(join_all(fills).await.into_iter().filter(|filled| !filled).count());
        Ok(())
    }

    async fn load_unleased<E, F: Future<Output = Result<Vec<Found>, E>>>(
        &self,
        keys: &[Key<'_>],
        steps: &mut [Step],
        load: &mut impl FnMut(Vec<usize>) -> F,
    ) -> Result<(), Error<E>> {
        let (places, stats) = (places_of(steps, |step| matches!(step, Step::Unusable)), &self.shared.stats);
        let only_key = match places[..] {
            [] => return Ok(()),
            [place] => Some(&*keys[place].name),
            _ => None,
        };
        let found = match self.shared.fallback.admit(only_key).await {
            Admission::Shared(found) => {
                stats.shared.add(1);
                vec![found]
            }
            Admission::Load(permit) => {
                stats.loads.add(places.len());
                stats.fallbacks.add(places.len());
                load(places.clone()).await.inspect(|found| permit.share(found)).map_err(Error::Load)?
            }
            Admission::Overloaded => {
                stats.overloads.add(places.len());
                return Err(Error::Overloaded);
            }
        };
        places.into_iter().zip(found).for_each(|(place, found)| steps[place] = Step::Done(found));
        Ok(())
    }
}

fn places_of(steps: &[Step], chosen: impl Fn(&Step) -> bool) -> Vec<usize> {
    (0..steps.len()).filter(|&place| chosen(&steps[place])).collect()
}
