//! Finds out how the source and the listed replicas identify themselves to readers.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::time::sleep;
use unstale_client::tracked::SERVER_SQL;

use crate::change::Row;
use crate::mysql::{Error, Reconnecting, Session};
use crate::pipeline::Pipeline;
use crate::pipeline::visible::ReadServers;

const INTERVAL: Duration = Duration::from_secs(1);

/// Keeps an identity in `servers` for the source, and then for each replica.
pub(super) async fn keep(pipeline: &Pipeline, servers: &RefCell<Vec<String>>) -> Infallible {
    let places = 0..=pipeline.config.mysql.replicas.len();
    select_all(places.map(|place| Box::pin(follow(pipeline, servers, place)))).await.0
}

async fn follow(pipeline: &Pipeline, servers: &RefCell<Vec<String>>, place: usize) -> Infallible {
    let source = &pipeline.config.mysql;
    let server = place.checked_sub(1).map_or(source, |replica| &source.replicas[replica]);
    let (mysql, read_servers) = (Reconnecting::new(server), ReadServers::new(&pipeline.config));
    let update = async || {
        let identity = identity_of(&mysql).await?;
        // No second delete has waited for a replica that is new, so it may lack changes whose stamps are done.
        if place > 0 && servers.borrow()[place] != identity {
            servers.borrow_mut()[place].clear();
            read_servers.catch_up(std::slice::from_ref(&mysql)).await?;
            if identity_of(&mysql).await? != identity {
                return Ok(());
            }
        }
        servers.borrow_mut()[place] = identity;
        Ok::<_, Error>(())
    };
    loop {
        // A server that is down holds up the barrier, which has its own fault.
        if let Err(error) = update().await {
            tracing::debug!(%server, %error, "can't be identified");
        }
        sleep(INTERVAL).await;
    }
}

async fn identity_of(mysql: &Reconnecting) -> Result<String, Error> {
    let mut identity = String::new();
    let note =
        |row: &Row| identity = String::from_utf8_lossy(row.get(0).known().unwrap_or_default()).into_owned();
    mysql.with(async |session: &mut Session| session.select(SERVER_SQL, note).await).await?;
    Ok(identity)
}
