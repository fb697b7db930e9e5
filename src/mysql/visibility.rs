//! Waits until logged commits can be read. A commit is logged a moment before readers can see it, or
//! seconds before under semi-synchronous replication.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::session::{Flavor, unexpected};
use super::{Error, Session};
use crate::change::LogPoint;

/// Statements that have been logged and have not ended. A transaction is `AUTOMATIC` until it is
/// logged, and the commit of a detached XA transaction shows only as a statement, or one of a procedure.
const COMMITTING: &str = "\
    SELECT THREAD_ID, EVENT_ID FROM performance_schema.events_transactions_current \
    WHERE STATE = 'ACTIVE' AND GTID <> 'AUTOMATIC' AND NOT XA_STATE <=> 'PREPARED' \
    UNION ALL SELECT THREAD_ID, EVENT_ID FROM performance_schema.events_statements_current \
    WHERE END_EVENT_ID IS NULL AND (EVENT_NAME = 'statement/sql/xa_commit' \
        OR EVENT_NAME = 'statement/sp/stmt' AND UPPER(SQL_TEXT) LIKE 'XA%')";

/// Whether `COMMITTING` sees every session, as it does by default.
const IS_INSTRUMENTED: &str = "\
    SELECT (SELECT COUNT(*) FROM performance_schema.setup_consumers WHERE ENABLED = 'YES' AND NAME IN (\
        'global_instrumentation', 'thread_instrumentation', \
        'events_transactions_current', 'events_statements_current')) = 4 \
    AND (SELECT COUNT(*) FROM performance_schema.setup_instruments WHERE ENABLED = 'YES' AND NAME IN (\
        'transaction', 'statement/abstract/new_packet', 'statement/abstract/Query', \
        'statement/sql/xa_commit', 'statement/sp/stmt')) = 5 \
    AND EXISTS (SELECT 1 FROM performance_schema.setup_actors WHERE HOST = '%' AND USER = '%') \
    AND NOT EXISTS (SELECT 1 FROM performance_schema.setup_actors WHERE ENABLED = 'NO') \
    AND NOT EXISTS (SELECT 1 FROM performance_schema.threads WHERE TYPE = 'FOREGROUND' AND INSTRUMENTED = 'NO') \
    AND NOT EXISTS (SELECT 1 FROM performance_schema.global_status \
        WHERE VARIABLE_NAME = 'Performance_schema_thread_instances_lost' AND VARIABLE_VALUE <> '0')";

/// A replica's applier, or a session that set `gtid_next` itself, looks logged from its start.
/// In these states, which can last for hours, it is not.
const NOT_YET_LOGGED: &str = "\
    SELECT THREAD_ID, PROCESSLIST_ID FROM performance_schema.threads \
    WHERE PROCESSLIST_ID IS NOT NULL AND (PROCESSLIST_COMMAND = 'Sleep' \
        OR PROCESSLIST_STATE LIKE 'Applying batch of row changes%' \
        OR PROCESSLIST_STATE IN ('User sleep', 'altering table', 'copy to tmp table', \
            'Waiting for table metadata lock', 'Waiting for preceding transaction to commit', \
            'Waiting for an event from Coordinator'))";

const COUNTS: &str = "SHOW GLOBAL STATUS WHERE Variable_name IN \
    ('Ongoing_anonymous_transaction_count', 'Rpl_semi_sync_source_wait_sessions', 'Rpl_semi_sync_master_wait_sessions')";
/// How long to wait for a moment without commits, where single commits can't be tracked.
const UNTRACKED_LIMIT: Duration = Duration::from_millis(200);
const SOON: Duration = Duration::from_secs(1);

/// The error codes for when a table of `performance_schema` is missing, or hidden from this account.
pub(super) const HIDDEN: [u16; 3] = [1044, 1142, 1146];

/// Returns once every commit that was in the log at the call can be read.
pub async fn wait_until_visible(session: &mut Session) -> Result<(), Error> {
    wait_within(session, UNTRACKED_LIMIT).await
}

/// Like [`wait_until_visible`], but does not give up on a busy server whose commits can only be counted.
pub async fn wait_until_surely_visible(session: &mut Session) -> Result<(), Error> {
    wait_within(session, Duration::MAX).await
}

/// Like [`wait_until_visible`], but returns false if that takes more than a second.
pub async fn becomes_visible_soon(session: &mut Session) -> Result<bool, Error> {
    let Ok(result) = timeout(SOON, wait_until_visible(session)).await else {
        // It may have been cut off within a query.
        *session = session.connect_again().await?;
        return Ok(false);
    };
    result.map(|()| true)
}

async fn wait_within(session: &mut Session, untracked_limit: Duration) -> Result<(), Error> {
    if session.flavor == Flavor::Mariadb {
        wait_for_snapshot(session).await?;
        wait_for_semi_sync(session).await
    } else if lacks_commit_tracking(session).await? {
        wait_for_no_commits(session, untracked_limit).await
    } else {
        wait_for_owners(session).await
    }
}

/// The pause between polls. It starts short, since most commits become visible within a moment.
#[derive(Default)]
struct Backoff(Duration);

impl Backoff {
    async fn sleep(&mut self) {
        self.0 = (self.0 * 2).clamp(Duration::from_millis(1), Duration::from_millis(50));
        sleep(self.0).await;
    }
}

/// Waits until MariaDB says that its log is visible up to where it ends now.
async fn wait_for_snapshot(session: &mut Session) -> Result<(), Error> {
    let (end, mut backoff) = (session.log_end().await?.point(), Backoff::default());
    // A log that was reset in the meantime may never get back to `end`.
    while snapshot_point(session).await? < end && session.log_end().await?.point() >= end {
        backoff.sleep().await;
    }
    Ok(())
}

/// A new log file moves MariaDB's snapshot past the commits that semi-sync holds back. They go in groups,
/// of which one is held while at most one more is logged.
async fn wait_for_semi_sync(session: &mut Session) -> Result<(), Error> {
    if !session.row::<bool>("SELECT @@GLOBAL.rpl_semi_sync_master_wait_point = 'AFTER_SYNC'").await? {
        return Ok(());
    }
    let (mut first_group, mut backoff) = (None, Backoff::default());
    loop {
        let sql = "SHOW GLOBAL STATUS WHERE Variable_name IN \
                   ('Binlog_group_commits', 'Rpl_semi_sync_master_wait_sessions')";
        let counts: HashMap<String, u64> = session.rows(sql).await?.into_iter().collect();
        let count = |name| counts.get(name).copied().ok_or_else(|| unexpected(sql));
        let group = count("Binlog_group_commits")?;
        if count("Rpl_semi_sync_master_wait_sessions")? == 0 || group >= *first_group.get_or_insert(group) + 2
        {
            return Ok(());
        }
        backoff.sleep().await;
    }
}

/// Waits for a moment with no commit under way, which may never come on a busy server.
async fn wait_for_no_commits(session: &mut Session, limit: Duration) -> Result<(), Error> {
    let (started, mut backoff) = (Instant::now(), Backoff::default());
    loop {
        let counts: Vec<(String, u64)> = session.rows(COUNTS).await?;
        let is_held_back = counts.iter().any(|(name, count)| name.ends_with("wait_sessions") && *count > 0);
        if counts.iter().all(|(_, count)| *count == 0) || !is_held_back && started.elapsed() > limit {
            return Ok(());
        }
        backoff.sleep().await;
    }
}

/// Waits until each commit that may be under way now has ended, or proves not to be logged yet.
async fn wait_for_owners(session: &mut Session) -> Result<(), Error> {
    let (mut awaited, mut backoff) = (committing(session).await?, Backoff::default());
    while !awaited.is_empty() {
        backoff.sleep().await;
        let still = committing(session).await?;
        awaited.retain(|commit| still.contains(commit));
        if !awaited.is_empty() {
            let not_logged: HashSet<_> =
                (session.rows_unless(NOT_YET_LOGGED, &HIDDEN).await?.into_iter().flatten())
                    .flat_map(|(thread, connection)| [Owner::Thread(thread), Owner::Connection(connection)])
                    .collect();
            awaited.retain(|(owner, _)| !not_logged.contains(owner));
        }
    }
    Ok(())
}

/// The connection or thread that is making a commit.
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
pub(super) async fn lacks_commit_tracking(session: &mut Session) -> Result<bool, Error> {
    if let Some(lacks_commit_tracking) = session.lacks_commit_tracking {
        return Ok(lacks_commit_tracking);
    }
    let lacks_commit_tracking = session.gtids().await?.is_none()
        && session.rows_unless::<bool>(IS_INSTRUMENTED, &HIDDEN).await? != Some(vec![true]);
    Ok(*session.lacks_commit_tracking.insert(lacks_commit_tracking))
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
