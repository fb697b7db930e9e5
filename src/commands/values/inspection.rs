//! One audit of all the keys in Redis that have a `value`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::num::NonZeroUsize;
use std::rc::Rc;

use super::{Paced, Tables};
use crate::change::{Keys, Route};
use crate::pipeline::Error;
use crate::pipeline::schema::Table;
use crate::pipeline::value::{AuditFindings, Auditor, Finders};
use crate::redis::Scan;
use crate::rules::Bindings;

/// Keys are checked this many at a time. Those that don't name their rows cost a scan of the table.
const NAMED_PER_TURN: usize = 2000;
const UNNAMED_PER_TURN: usize = 500_000;

/// Scans Redis for keys that have a `value`, and has them audited in batches.
pub struct Inspection<'a> {
    auditor: Auditor<'a>,
    tables: &'a Tables,
    paced: Paced,
    progress: &'a dyn Fn(&AuditFindings),
    /// Entries of keys that name their rows, waiting to be checked.
    named: BTreeMap<Route, Keys>,
    /// Other keys, waiting for a scan of their table to find their rows.
    unnamed: HashMap<(u32, Vec<u8>), Route>,
    findings: AuditFindings,
}

impl<'a> Inspection<'a> {
    pub fn new(
        auditor: Auditor<'a>,
        tables: &'a Tables,
        paced: Paced,
        progress: &'a dyn Fn(&AuditFindings),
    ) -> Self {
        let (named, unnamed, findings) = Default::default();
        Self { auditor, tables, paced, progress, named, unnamed, findings }
    }

    /// `all` has every rule. With a `sample`, only that many keys are checked, drawn at random.
    pub async fn run(mut self, all: &Bindings, sample: Option<NonZeroUsize>) -> Result<AuditFindings, Error> {
        let (cache, mut drawn, mut seen) = (self.auditor.servers.cache, Vec::new(), 0);
        for (db, finders) in
            Finders::of(self.tables.chosen.iter().flat_map(|table| table.rules.values()), all)?
        {
            let mut scan = Scan::new(finders.common_prefix());
            while let Some(keys) = scan.next(&cache.db(db)).await? {
                for found in keys.into_iter().filter_map(|key| Some((finders.find(&key)?, key))) {
                    seen += 1;
                    match sample {
                        None => self.add(found).await?,
                        Some(size) if drawn.len() < size.get() => drawn.push(found),
                        // Reservoir sampling: every key seen so far is equally likely to be kept.
                        Some(_) => {
                            if let Some(place) = drawn.get_mut(fastrand::usize(..seen)) {
                                *place = found;
                            }
                        }
                    }
                }
            }
        }
        for found in drawn {
            self.add(found).await?;
        }
        self.check_unnamed().await?;
        for (route, entries) in std::mem::take(&mut self.named) {
            self.check(route, &entries).await?;
        }
        Ok(self.findings)
    }

    async fn add(&mut self, ((route, entry), key): ((Route, Option<Vec<u8>>), Vec<u8>)) -> Result<(), Error> {
        let Some(entry) = entry else {
            self.unnamed.insert((route.db, key), route);
            return if self.unnamed.len() < UNNAMED_PER_TURN { Ok(()) } else { self.check_unnamed().await };
        };
        let entries = self.named.entry(route).or_default();
        entries.push(&entry);
        if entries.len() == NAMED_PER_TURN {
            let entries = std::mem::take(entries);
            self.check(route, &entries).await?;
        }
        Ok(())
    }

    async fn check_unnamed(&mut self) -> Result<(), Error> {
        let (mut unnamed, tables) = (std::mem::take(&mut self.unnamed), self.tables);
        if unnamed.is_empty() {
            return Ok(());
        }
        let routes = BTreeSet::from_iter(unnamed.values().copied());
        let check = async |route: Route, entries: &Keys, _| {
            let is_wanted =
                |entry: &&[u8]| unnamed.remove(&(route.db, Keys::split_pair(entry).0.to_vec())).is_some();
            self.check(route, &entries.iter().filter(is_wanted).collect()).await
        };
        let has_unnamed = |table: &&Rc<Table>| {
            table.rules.values().any(|value| routes.contains(&value.route) || value.finder().is_none())
        };
        tables.scan(tables.chosen.iter().filter(has_unnamed), check).await?;
        // The keys that are left belong to no row.
        for ((_, key), route) in unnamed {
            self.named.entry(route).or_default().push_pair(&key, b"");
        }
        Ok(())
    }

    async fn check(&mut self, route: Route, entries: &Keys) -> Result<(), Error> {
        for batch in Vec::from_iter(entries.iter()).chunks(self.paced.batch()) {
            self.paced.wait(batch.len()).await;
            self.auditor.check(route, batch, &mut self.findings).await?;
            (self.progress)(&self.findings);
        }
        Ok(())
    }
}
