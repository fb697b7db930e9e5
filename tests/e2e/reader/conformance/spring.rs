//! The Spring Boot starter, which has only tracked reads.

use xtask::install;
use xtask::process::output;
use xtask::servers::Topology;
use xtask::spring::{self, Application};

use super::{Driver, cases, rust_driver};
use crate::support::*;
use crate::tracked::Stage;

#[test]
fn with_spring_the_starter_conforms_on_a_single_server_and_a_cluster() -> Result<()> {
    let application = Application::copy_of("tests/spring")?;
    output(application.maven()?.args(["test-compile", "dependency:copy-dependencies"]))?;
    for topology in [Topology::Single, Topology::Cluster] {
        let mut stage = Stage::new(topology, "")?;
        spring::admit(&stage.mysql)?;
        let mut java = install::java()?;
        java.current_dir(application.folder()).args(spring::LIGHT_JVM);
        java.args(["-cp", "target/test-classes:target/dependency/*", "conformance.Reader"]);
        let (mut reader, mut other) = (Driver::start(&mut java, &stage)?, rust_driver::start(&stage)?);
        cases::tracked_reads(&mut stage, &mut reader, &mut other)?;
        cases::without_a_daemon(&mut stage, [&mut reader].into_iter())?;
    }
    Ok(())
}
