//! A commit is logged before readers can see it: by a moment, or under semi-sync by seconds.

use std::collections::HashSet;
use std::time::Duration;

use super::session::{Flavor, unexpected};
use super::{Error, Session};
use crate::change::LogPoint;

/// Statements that have been logged and have not ended. A transaction is `AUTOMATIC` until it is
/// logged, and the commit of a detached XA transaction shows only as a statement.
const COMMITTING: &str = "\
    SELECT THREAD_ID, EVENT_ID FROM performance_schema.events_transactions_current \
    WHERE STATE = 'ACTIVE' AND GTID <> 'AUTOMATIC' AND NOT XA_STATE <=> 'PREPARED' \
    UNION ALL SELECT THREAD_ID, EVENT_ID FROM performance_schema.events_statements_current \
    WHERE EVENT_NAME = 'statement/sql/xa_commit' AND END_EVENT_ID IS NULL";

/// A session that set `gtid_next` itself looks logged from its start. While it rests, it is not.
const IDLE: &str = "\
    SELECT THREAD_ID, PROCESSLIST_ID FROM performance_schema.threads \
    WHERE PROCESSLIST_ID IS NOT NULL AND (PROCESSLIST_COMMAND = 'Sleep' OR PROCESSLIST_STATE = 'User sleep')";

const COUNTS: &str = "SHOW GLOBAL STATUS WHERE Variable_name IN \
    ('Ongoing_anonymous_transaction_count', 'Rpl_semi_sync_source_wait_sessions', 'Rpl_semi_sync_master_wait_sessions')";
const BLIND_LIMIT: Duration = Duration::from_millis(200);

const HIDDEN: [u16; 3] = [1044, 1142, 1146];

/// Returns once every commit that was in the log at the call can be read.
pub async fn wait_until_visible(session: &mut Session) -> Result<(), Error> {
    wait_within(session, BLIND_LIMIT).await
}

/// The same, but it also waits for as long as it takes where commits can only be counted.
pub async fn wait_until_surely_visible(session: &mut Session) -> Result<(), Error> {
    wait_within(session, Duration::MAX).await
}

async fn wait_within(session: &mut Session, blind_limit: Duration) -> Result<(), Error> {
    let mut pause = Duration::from_millis(1);
    let mut wait = async || {
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(50));
    };
    if session.flavor == Flavor::Mariadb {
        let end = session.log_end().await?.point();
        // A log that was reset in the meantime may never get back to `end`.
        while snapshot_point(session).await? < end && session.log_end().await?.point() >= end {
            wait().await;
        }
    } else if is_blind(session).await? {
        // A moment with no commit under way may never come on a busy server.
        let started = tokio::time::Instant::now();
        loop {
            let counts: Vec<(String, u64)> = session.rows(COUNTS).await?;
            let is_held_back =
                counts.iter().any(|(name, count)| name.ends_with("wait_sessions") && *count > 0);
            if counts.iter().all(|(_, count)| *count == 0) || !is_held_back && started.elapsed() > blind_limit
            {
                break;
            }
            wait().await;
        }
    } else {
        let mut awaited = committing(session).await?;
        while !awaited.is_empty() {
            wait().await;
            let still = committing(session).await?;
            awaited.retain(|commit| still.contains(commit));
            if !awaited.is_empty() {
                let idle = session.rows_unless::<(u64, u64)>(IDLE, &HIDDEN).await?.unwrap_or_default();
                let idle: HashSet<_> = idle
                    .into_iter()
                    .flat_map(|(thread, connection)| [Owner::Thread(thread), Owner::Connection(connection)])
                    .collect();
                awaited.retain(|(owner, _)| !idle.contains(owner));
            }
        }
    }
    Ok(())
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Owner {
    Connection(u64),
    Thread(u64),
}

/// The commits that may be under way, each as its owner and a number of its own.
async fn committing(session: &mut Session) -> Result<HashSet<(Owner, u64)>, Error> {
    let sql = "SELECT @@GLOBAL.gtid_mode, @@GLOBAL.gtid_owned";
    let (mode, owned): (String, String) = session.row(sql).await?;
    let mut commits = parse_owned(&owned).ok_or_else(|| unexpected(sql))?;
    if mode != "ON" {
        let statements = session.rows_unless::<(u64, u64)>(COMMITTING, &HIDDEN).await?.unwrap_or_default();
        commits.extend(statements.into_iter().map(|(thread, event)| (Owner::Thread(thread), event)));
    }
    Ok(commits)
}

/// Reads `uuid:5#12:6#13uuid:tag:1#14`: nothing stands between a connection's id and the next UUID.
fn parse_owned(text: &str) -> Option<HashSet<(Owner, u64)>> {
    const FIRST_GROUP_OF_UUID: usize = 8;
    let commit = |(number, rest): (&str, &str)| {
        let end = rest.find('-').map_or(Some(rest.len()), |dash| dash.checked_sub(FIRST_GROUP_OF_UUID))?;
        Some((Owner::Connection(rest.get(..end)?.parse().ok()?), number.parse().ok()?))
    };
    text.split(':').filter_map(|part| part.split_once('#')).map(commit).collect()
}

/// Up to where MariaDB's log is visible.
async fn snapshot_point(session: &mut Session) -> Result<LogPoint, Error> {
    let status: Vec<(String, String)> = session.rows("SHOW STATUS LIKE 'Binlog\\_snapshot\\_%'").await?;
    let value =
        |suffix| status.iter().find(|(name, _)| name.ends_with(suffix)).map_or("", |(_, value)| value);
    Ok(LogPoint::new(value("file"), value("position").parse().unwrap_or(0)))
}

/// Whether neither GTIDs nor `performance_schema` name the commits that are under way on MySQL.
pub(super) async fn is_blind(session: &mut Session) -> Result<bool, Error> {
    if let Some(is_blind) = session.is_blind {
        return Ok(is_blind);
    }
    let sql = "SELECT 1 FROM performance_schema.setup_instruments i, performance_schema.setup_consumers c \
               WHERE i.NAME = 'transaction' AND i.ENABLED = 'YES' AND c.NAME = 'events_transactions_current' AND c.ENABLED = 'YES'";
    let is_blind = session.gtids().await?.is_none()
        && session.rows_unless::<u8>(sql, &HIDDEN).await?.is_none_or(|rows| rows.is_empty());
    Ok(*session.is_blind.insert(is_blind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_origins_owners_are_read() {
        let printed = "0a2b3c4d-0000-0000-0000-000000000001:7#11:8#7\
                       0a2b3c4d-0000-0000-0000-000000000001:job:2#9\
                       11111111-1111-1111-1111-111111111111:1#8\
                       ffffffff-1111-1111-1111-111111111111:_a9:3#10";
        let commits = [(11, 7), (7, 8), (9, 2), (8, 1), (10, 3)];
        let commits = commits.map(|(connection, number)| (Owner::Connection(connection), number));
        assert_eq!(parse_owned(printed), Some(commits.into()));
        assert_eq!(parse_owned(""), Some(HashSet::new()));
    }

    #[test]
    fn an_owner_that_cannot_be_read_is_not_passed_over() {
        for entry in ["7#", "7#x", "#11", "7#11-"] {
            assert_eq!(parse_owned(&format!("0a2b3c4d-0000-0000-0000-000000000001:6#10:{entry}")), None);
        }
    }
}
