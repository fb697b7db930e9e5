//! Redis as production has it: one server, a primary and its replica under Sentinel, or a Cluster.

use anyhow::{Context, Result};
use redis::Cmd;

use super::Redis;
use crate::process::{Signal, output};
use crate::wait_for;

/// The kinds of Redis deployment that tests can start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Topology {
    Single,
    /// A primary and its replica, watched by one Sentinel.
    Sentinel,
    /// Three primaries, each with a replica.
    Cluster,
}

/// The running servers of one [`Topology`].
pub struct Deployment {
    pub topology: Topology,
    pub nodes: Vec<Redis>,
    pub sentinel: Option<Redis>,
}

const REPLICATION: [&str; 2] = ["--repl-diskless-sync-delay", "0"];
const CLUSTER: [&str; 8] = [
    "--cluster-enabled",
    "yes",
    "--cluster-node-timeout",
    "1500",
    "--cluster-require-full-coverage",
    "no",
    "--cluster-replica-validity-factor",
    "0",
];

impl Deployment {
    pub fn start(topology: Topology) -> Result<Self> {
        let mut deployment = Self { topology, nodes: Vec::new(), sentinel: None };
        match topology {
            Topology::Single => deployment.nodes.push(Redis::start(&[])?),
            Topology::Sentinel => {
                deployment.nodes = vec![Redis::start(&REPLICATION)?, Redis::start(&REPLICATION)?];
                let primary = deployment.nodes[0].port;
                deployment.nodes[1].ask::<()>(&format!("REPLICAOF 127.0.0.1 {primary}"))?;
                deployment.wait_for_replicas()?;
                deployment.sentinel = Some(Redis::sentinel(primary)?);
            }
            Topology::Cluster => {
                deployment.nodes = (0..6)
                    .map(|_| Redis::start(&[&CLUSTER[..], &REPLICATION].concat()))
                    .collect::<Result<_>>()?;
                let addresses = deployment.nodes.iter().map(Redis::address);
                output(deployment.nodes[0].cli().args(["--cluster", "create"]).args(addresses).args([
                    "--cluster-replicas",
                    "1",
                    "--cluster-yes",
                ]))?;
            }
        }
        deployment.wait_until_whole()?;
        Ok(deployment)
    }

    /// The URLs for the daemon's config, separated by spaces.
    pub fn urls(&self) -> String {
        self.sentinel
            .as_ref()
            .map_or_else(|| Vec::from_iter(self.nodes.iter().map(Redis::url)).join(" "), Redis::url)
    }

    fn reply_contains(node: &Redis, question: &str, answer: &str) -> bool {
        node.ask::<String>(question).is_ok_and(|text| text.contains(answer))
    }

    /// The indexes in `nodes` of the current primaries.
    pub fn primaries(&self) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|&node| Self::reply_contains(&self.nodes[node], "INFO replication", "role:master"))
            .collect()
    }

    /// The index in `nodes` of this primary's replica.
    pub fn replica_of(&self, primary: usize) -> Result<usize> {
        let link = format!("master_port:{}\r", self.nodes[primary].port);
        self.nodes
            .iter()
            .position(|node| Self::reply_contains(node, "INFO replication", &link))
            .context("it has no replica")
    }

    fn wait_for_replicas(&self) -> Result<()> {
        let linked = || {
            self.nodes
                .iter()
                .filter(|node| Self::reply_contains(node, "INFO replication", "master_link_status:up"))
                .count()
        };
        wait_for("the replicas to catch up", || Ok(linked() == self.nodes.len() / 2))
    }

    /// Waits until every node is up, and could fail over.
    pub fn wait_until_whole(&self) -> Result<()> {
        self.wait_for_replicas()?;
        let agrees = |node: &Redis| {
            Self::reply_contains(node, "CLUSTER INFO", "cluster_state:ok")
                && node
                    .ask::<String>("CLUSTER NODES")
                    .is_ok_and(|text| text.matches("slave").count() == 3 && !text.contains("fail"))
        };
        wait_for("the nodes to agree", || match &self.sentinel {
            Some(sentinel) => Ok(format!("{:?}", sentinel.ask::<redis::Value>("SENTINEL REPLICAS cache")?)
                .contains("\"slave\"")),
            None => Ok(self.topology == Topology::Single || self.nodes.iter().all(agrees)),
        })
    }

    /// Cuts the primary's replica off, runs `meanwhile`, kills the primary, and has the replica take over.
    pub fn fail_over_to_lagging_replica(
        &mut self,
        primary: usize,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let replica = self.replica_of(primary)?;
        self.nodes[primary].ask::<u64>("WAIT 1 5000")?;
        // Wrong credentials keep the replica from reconnecting.
        self.nodes[replica].ask::<()>("CONFIG SET masteruser nobody")?;
        self.nodes[replica].ask::<()>("CONFIG SET masterauth nothing")?;
        self.nodes[primary].ask::<u64>("CLIENT KILL TYPE replica")?;
        meanwhile()?;
        self.nodes[primary].kill();
        for setting in ["masteruser", "masterauth"] {
            Cmd::new().arg(&["CONFIG", "SET", setting, ""]).exec(&mut self.nodes[replica].connect()?)?;
        }
        wait_for("the replica to take over", || Ok(self.primaries().contains(&replica)))
    }

    /// Moves the lowest slots of one primary of a Cluster, with their keys, to another.
    pub fn move_slots(&self, from: usize, to: usize, count: usize) -> Result<()> {
        let id = |node: usize| self.nodes[node].ask::<String>("CLUSTER MYID");
        let mut cli = self.nodes[from].cli();
        cli.args([
            "--cluster",
            "reshard",
            &self.nodes[from].address(),
            "--cluster-from",
            &id(from)?,
            "--cluster-to",
            &id(to)?,
        ]);
        output(cli.args(["--cluster-slots", &count.to_string(), "--cluster-yes"])).map(drop)
    }

    pub fn signal(&self, node: usize, signal: Signal) -> Result<()> {
        self.nodes[node].process().signal(signal)
    }
}
