//! Tells a replica whose replication has stopped from one that has been promoted and keeps its channels.

use crate::change::{Gtids, LogPoint};
use crate::mysql::{Error, Probe, Session, Stall};

/// Changes when the server commits a transaction of its own.
#[derive(PartialEq)]
enum OwnWrites {
    Gtids(Gtids),
    /// Without GTIDs, the log's end will do, once nothing is being applied.
    LogEnd(LogPoint),
}

/// What has been seen of one server.
#[derive(Default)]
pub struct Promotion {
    was_read_only: bool,
    /// As of when replication last ran, or was first seen stopped.
    own_writes: Option<OwnWrites>,
    is_promoted: bool,
}

impl Promotion {
    /// The probe's stall, unless the server has become a primary: its `read_only` was turned off, or it has
    /// taken a write. `was_replica` if its replication has been seen running.
    pub async fn stall(
        &mut self,
        session: &mut Session,
        probe: &Probe,
        was_replica: bool,
    ) -> Result<Option<Stall>, Error> {
        let replication = &probe.replication;
        let stall = match replication.stall {
            Some(stall @ (Stall::Stopped | Stall::Disconnected)) if !replication.is_read_only => stall,
            stall => {
                let is_writable_replica = replication.applies_others_writes && !replication.is_read_only;
                let own_writes = if is_writable_replica { session.own_transactions().await? } else { None };
                *self = Self {
                    was_read_only: replication.is_read_only,
                    own_writes: own_writes.map(OwnWrites::Gtids),
                    is_promoted: false,
                };
                return Ok(stall);
            }
        };

        self.is_promoted |= self.was_read_only || stall == Stall::Stopped && !was_replica;
        if !self.is_promoted {
            let log_end = (stall == Stall::Stopped).then(|| OwnWrites::LogEnd(probe.end.point()));
            let now = session.own_transactions().await?.map(OwnWrites::Gtids).or(log_end);
            self.is_promoted = self.own_writes.is_some() && now.is_some() && self.own_writes != now;
            self.own_writes = now;
        }
        Ok((!self.is_promoted).then_some(stall))
    }
}
