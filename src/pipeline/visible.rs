//! The moment from which every reader can see what has been committed.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::config::PipelineConfig;
use crate::mysql::{Committed, Error, Reconnecting, wait_until_surely_visible, wait_until_visible};

const POLL: Duration = Duration::from_millis(20);
/// While a replica lags, the primary is asked this often whether it is still the same.
const RECHECK: Duration = Duration::from_secs(1);

/// The tailed server, and the replicas that readers use.
pub struct ReadServers {
    primary: Reconnecting,
    pub replicas: Vec<Reconnecting>,
    /// Stamps have no delay that would cover a wait which gave up early.
    has_stamps: bool,
}

impl ReadServers {
    pub fn new(config: &PipelineConfig) -> Self {
        Self {
            primary: Reconnecting::new(&config.mysql),
            replicas: config.mysql.replicas.iter().map(Reconnecting::new).collect(),
            has_stamps: config.readers.is_some(),
        }
    }

    /// Waits for the tailed server. Returns what the replicas must apply, if any are listed.
    pub async fn wait_for_primary(&self) -> Result<Option<Committed>, Error> {
        let wait = async |session: &mut _| {
            match self.has_stamps {
                true => wait_until_surely_visible(session).await?,
                false => wait_until_visible(session).await?,
            }
            if self.replicas.is_empty() { Ok(None) } else { session.committed().await.map(Some) }
        };
        self.primary.with(wait).await
    }

    /// Waits until readers of the tailed server, and of these replicas, can see all that it has logged.
    pub async fn catch_up(&self, replicas: &[Reconnecting]) -> Result<(), Error> {
        let Some(mut committed) = self.wait_for_primary().await? else { return Ok(()) };
        for replica in replicas {
            self.wait_for_replica(replica, &mut committed).await?;
        }
        Ok(())
    }

    /// After a failover, it waits for what the new primary has instead.
    pub async fn wait_for_replica(
        &self,
        replica: &Reconnecting,
        committed: &mut Committed,
    ) -> Result<(), Error> {
        let mut checked = Instant::now();
        loop {
            let applied = replica.with(async |session| session.has_applied(committed).await).await;
            if matches!(applied, Ok(true)) {
                return Ok(());
            }
            if applied.is_err() || checked.elapsed() > RECHECK {
                checked = Instant::now();
                if let Ok(Some(now)) = self.wait_for_primary().await
                    && !committed.leads_to(&now)
                {
                    *committed = now;
                }
            }
            applied?;
            sleep(POLL).await;
        }
    }
}
