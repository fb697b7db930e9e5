//! XA transactions that are prepared. Their rows are in the log, and may be committed much later.

use std::collections::BTreeMap;

use super::work::{ResumePoint, Work, WorkQueue};
use crate::change::{Additions, Xid};

/// The work that a prepared XA transaction will cause if it commits.
pub struct Transaction {
    pub resume_point: ResumePoint,
    pub work: WorkQueue,
    pub additions: Additions,
}

impl Transaction {
    fn size(&self) -> usize {
        self.work.size() + self.additions.size()
    }
}

/// Keeps the work of prepared XA transactions until they commit or roll back.
#[derive(Default)]
pub struct Prepared {
    transactions: BTreeMap<Xid, Transaction>,
    /// The bytes that all the transactions take together.
    size: usize,
}

impl Prepared {
    pub fn len(&self) -> usize {
        self.transactions.len()
    }

    /// Adds work to a transaction. If all of them then take more than `limit` bytes, the largest trades its
    /// keys for sweeps and its items for a rebuild of the Bloom filters.
    pub fn add(
        &mut self,
        xid: Xid,
        resume_point: &ResumePoint,
        work: impl Iterator<Item = Work>,
        additions: Additions,
        limit: usize,
    ) {
        let new = || Transaction {
            resume_point: resume_point.clone(),
            work: WorkQueue::default(),
            additions: Additions::default(),
        };
        let transaction = self.transactions.entry(xid).or_insert_with(new);
        self.size -= transaction.size();
        transaction.work.extend(work);
        transaction.additions.merge(additions);
        self.size += transaction.size();
        if self.size > limit
            && let Some(largest) = self.transactions.values_mut().max_by_key(|transaction| transaction.size())
        {
            self.size -= largest.size();
            largest.work.collapse();
            largest.additions.collapse();
            self.size += largest.size();
        }
    }

    pub fn remove(&mut self, xid: &Xid) -> Option<Transaction> {
        let transaction = self.transactions.remove(xid)?;
        self.size -= transaction.size();
        Some(transaction)
    }

    pub fn resume_points(&self) -> impl Iterator<Item = &ResumePoint> {
        self.transactions.values().map(|transaction| &transaction.resume_point)
    }
}
