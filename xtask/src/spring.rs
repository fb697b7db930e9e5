//! The Spring Boot starter, and the applications that use it as its users do.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use anyhow::Result;
use tempfile::TempDir;

use crate::process::output;
use crate::servers::{Deployment, Mysql, Topology};
use crate::{install, project_root};

/// Options for a JVM that should start quickly, and need not run fast.
pub const LIGHT_JVM: [&str; 2] = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];

/// Runs `mvn install` on the starter, with its unit tests, once for this process.
pub fn install_starter() -> Result<()> {
    static IS_INSTALLED: Mutex<bool> = Mutex::new(false);
    let mut is_installed = IS_INSTALLED.lock().expect("no holder panics");
    if !*is_installed {
        output(maven(&project_root().join("spring"))?.arg("install"))?;
        *is_installed = true;
    }
    Ok(())
}

/// `mvn` in this folder, running tests in its own JVM.
pub fn maven(folder: &Path) -> Result<Command> {
    let mut maven = install::maven()?;
    maven.current_dir(folder).env("MAVEN_OPTS", LIGHT_JVM.join(" "));
    maven.arg("-DforkCount=0");
    Ok(maven)
}

/// A copy of one of the repository's Maven projects, outside the checkout, which uses the installed starter.
pub struct Application {
    folder: TempDir,
}

impl Application {
    pub fn copy_of(project: &str) -> Result<Self> {
        install_starter()?;
        let (source, folder) = (project_root().join(project), tempfile::tempdir()?);
        output(Command::new("cp").current_dir(source).args(["-R", "pom.xml", "src"]).arg(folder.path()))?;
        Ok(Self { folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn maven(&self) -> Result<Command> {
        maven(self.folder())
    }

    pub fn package(&self) -> Result<()> {
        output(self.maven()?.arg("package")).map(drop)
    }

    /// The command that runs what [`Self::package`] has built, with these options for the JVM.
    pub fn java(&self, options: &[&str]) -> Result<Command> {
        let mut java = install::java()?;
        java.current_dir(self.folder()).args(options).args(["-jar", "target/app.jar"]);
        Ok(java)
    }
}

/// Lets `root` in over loopback, since JDBC can't use the socket. Returns the JDBC URL, with no database.
pub fn admit(mysql: &Mysql) -> Result<String> {
    mysql.root()?.run("CREATE USER IF NOT EXISTS root@'127.0.0.1'; GRANT ALL ON *.* TO root@'127.0.0.1'")?;
    Ok(format!("jdbc:mysql://127.0.0.1:{}", mysql.port))
}

/// The environment variables that point Boot's own connection factory at the deployment.
pub fn redis_variables(redis: &Deployment) -> Vec<(&'static str, String)> {
    match &redis.sentinel {
        Some(sentinel) => vec![
            ("SPRING_DATA_REDIS_SENTINEL_MASTER", "cache".into()),
            ("SPRING_DATA_REDIS_SENTINEL_NODES", sentinel.address()),
        ],
        None if redis.topology == Topology::Cluster => {
            vec![("SPRING_DATA_REDIS_CLUSTER_NODES", redis.nodes[0].address())]
        }
        None => server_variables(redis.nodes[0].port),
    }
}

/// The same, for a single server.
pub fn server_variables(port: u16) -> Vec<(&'static str, String)> {
    vec![("SPRING_DATA_REDIS_HOST", "127.0.0.1".into()), ("SPRING_DATA_REDIS_PORT", port.to_string())]
}
