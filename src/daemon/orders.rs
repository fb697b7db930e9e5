//! What signals ask for: SIGTERM and Ctrl-C a stop, SIGHUP a reload.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::catch_up::CatchUp;
use super::{Daemon, judge};
use crate::config::{self, Config, Problems};
use crate::http::Status;
use crate::jobs::check;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub enum Order {
    Stop,
    /// Its config has been checked against the servers.
    Reload(Rc<Daemon>),
}

pub struct Orders(mpsc::Receiver<Order>);

impl Orders {
    pub async fn next(&mut self) -> Order {
        self.0.recv().await.unwrap_or(Order::Stop)
    }
}

struct Reloader {
    path: PathBuf,
    id: String,
    status: Arc<Status>,
    catch_up: Rc<CatchUp>,
    /// These are fixed at the start.
    fixed: (config::Http, config::Log),
}

pub fn listen(daemon: &Daemon, path: PathBuf) -> std::io::Result<Orders> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (hang_up, (sender, orders)) = (signal(SignalKind::hangup())?, mpsc::channel(1));
    let Daemon { id, status, catch_up, config, .. } = daemon;
    let fixed = (config.http.clone(), config.log.clone());
    let reloader =
        Reloader { path, id: id.clone(), status: status.clone(), catch_up: catch_up.clone(), fixed };
    // The stop is the sender's end.
    spawn_local(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = reloader.serve(hang_up, sender) => {}
        }
    });
    Ok(Orders(orders))
}

impl Reloader {
    async fn serve(&self, mut hang_up: Signal, orders: mpsc::Sender<Order>) {
        let mut is_wanted = false;
        while is_wanted || hang_up.recv().await.is_some() {
            let prepared = tokio::select! {
                prepared = self.prepare() => Some(prepared),
                // The file may be another by now.
                _ = hang_up.recv() => None,
            };
            is_wanted = prepared.is_none();
            self.status.metrics.reloaded(matches!(prepared, Some(Err(_))));
            match prepared {
                Some(Ok(daemon)) => drop(orders.send(Order::Reload(daemon)).await),
                Some(Err(problems)) => problems.0.iter().for_each(|problem| {
                    tracing::error!(
                        place = problem.place,
                        why = problem.message,
                        "not reloaded; the old rules hold"
                    )
                }),
                None => {}
            }
        }
    }

    /// Waits for servers that are away.
    async fn prepare(&self) -> Result<Rc<Daemon>, Problems> {
        let next = Daemon::new(
            Config::load(&self.path)?,
            self.id.clone(),
            self.status.clone(),
            self.catch_up.clone(),
        )?;
        let Daemon { config, bindings, redis, .. } = &*next;
        let inspect = async || {
            let (mut findings, of_redis) =
                tokio::try_join!(check::mysql(config, bindings), check::redis(config, redis))?;
            findings.merge(of_redis);
            if findings.problems.0.is_empty() {
                findings.merge(check::mark::other_shapes_of_new_templates(config, redis, bindings).await?);
            }
            Ok::<_, check::Away>(findings)
        };
        for tries in 0.. {
            match inspect().await {
                Ok(findings) => {
                    judge(findings)?;
                    break;
                }
                Err(away) if tries == 0 => {
                    tracing::warn!(why = %away, "the reload waits; the old rules hold")
                }
                Err(_) => self.status.metrics.reloaded(true),
            }
            sleep(RETRY_PAUSE).await;
        }
        next.sweeper.key_types.sample_rows().await;
        if (config.http.listen, &config.log) != (self.fixed.0.listen, &self.fixed.1) {
            tracing::warn!("changes under [http] and [log] take effect at the next start");
        }
        Ok(next)
    }
}
