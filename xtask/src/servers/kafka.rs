use std::net::TcpStream;
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use super::Certificates;
use crate::install::{self, Jars};
use crate::process::{Process, free_port, output};

/// One Apache Kafka node that is both broker and controller.
pub struct Kafka {
    process: Option<Process>,
    jars: Jars,
    pub port: u16,
    folder: TempDir,
}

impl Kafka {
    /// A broker with its port and its storage, not yet started.
    pub fn prepare() -> Result<Self> {
        let (port, controller, folder) = (free_port()?, free_port()?, tempfile::tempdir()?);
        let properties = format!(
            "process.roles=broker,controller
             node.id=1
             controller.quorum.voters=1@127.0.0.1:{controller}
             controller.listener.names=CONTROLLER
             listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
             log.dirs={}/data
             auto.create.topics.enable=false
             offsets.topic.num.partitions=1
             offsets.topic.replication.factor=1
             broker.heartbeat.interval.ms=500
             broker.session.timeout.ms=3000
             log.cleaner.dedupe.buffer.size=2097152",
            folder.path().display()
        );
        std::fs::write(folder.path().join("server.properties"), properties)?;
        let kafka = Self { process: None, jars: install::kafka()?, port, folder };
        kafka.format()?;
        Ok(kafka)
    }

    fn format(&self) -> Result<()> {
        let format = [
            "kafka.tools.StorageTool",
            "format",
            "--cluster-id",
            "dW5zdGFsZS10ZXN0LWtmaw",
            "--config",
            "server.properties",
        ];
        output(self.jars.java().current_dir(&self.folder).args(format)).map(drop)
    }

    /// Restarts it with none of its topics.
    pub fn wipe(&mut self) -> Result<()> {
        self.kill();
        std::fs::remove_dir_all(self.folder.path().join("data"))?;
        self.format()?;
        self.restart()
    }

    /// Starts a broker that accepts only the user `unstale`, over TLS.
    pub fn secured(certificates: &Certificates, password: &str) -> Result<Self> {
        let mut kafka = Self::prepare()?;
        let login = format!("username=\"unstale\" password=\"{password}\" user_unstale=\"{password}\"");
        let security = format!(
            "
             listener.security.protocol.map=CLIENTS:SASL_SSL,CONTROLLER:PLAINTEXT
             inter.broker.listener.name=CLIENTS
             sasl.enabled.mechanisms=PLAIN
             sasl.mechanism.inter.broker.protocol=PLAIN
             listener.name.clients.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required {login};
             ssl.keystore.type=PEM
             ssl.keystore.location={}
             ssl.truststore.type=PEM
             ssl.truststore.location={}",
            certificates.file("both"),
            certificates.file("ca")
        );
        let file = kafka.folder.path().join("server.properties");
        std::fs::write(
            &file,
            std::fs::read_to_string(&file)?.replace("=PLAINTEXT://", "=CLIENTS://") + &security,
        )?;
        kafka.restart()?;
        Ok(kafka)
    }

    pub fn start() -> Result<Self> {
        let mut kafka = Self::prepare()?;
        kafka.restart()?;
        Ok(kafka)
    }

    /// The file in which the first records of a topic's first partition are kept.
    pub fn first_segment(&self, topic: &str) -> PathBuf {
        self.folder.path().join(format!("data/{topic}-0/{:020}.log", 0))
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills it if it runs, and starts it on the same port with the same data.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let mut command = self.jars.java();
        command.current_dir(&self.folder).args(["kafka.Kafka", "server.properties"]);
        let mut process = Process::spawn(&mut command, &self.folder.path().join("server.log"))?;
        process.wait_until("Kafka listens", || TcpStream::connect(("127.0.0.1", self.port)).is_ok())?;
        self.process = Some(process);
        Ok(())
    }

    pub fn brokers(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }
}
