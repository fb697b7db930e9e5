//! The same cases for every reader. `tests/readers/README.md` describes the drivers.

mod cases;
mod rust_driver;
mod spring;

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};

use xtask::process::output;
use xtask::servers::Topology;
use xtask::{install, project_root};

use crate::support::*;
use crate::tracked::Stage;

/// A reader, behind its driver. The driver ends with its input.
struct Driver {
    input: Box<dyn Write>,
    output: BufReader<Box<dyn Read>>,
    process: Option<Child>,
}

impl Driver {
    fn start(command: &mut Command, stage: &Stage) -> Result<Self> {
        let topology = if stage.deployment.topology == Topology::Cluster { "cluster" } else { "single" };
        command.args([&stage.deployment.nodes[0].url(), topology]).arg(project_root().join("client/lua"));
        command.arg(&stage.identity).arg(stage.mysql.port.to_string()).env("LC_ALL", "C.UTF-8");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        Ok(Self { input: Box::new(input), output: BufReader::new(Box::new(output)), process: Some(child) })
    }

    /// The line has ` | ` between its words.
    fn tell(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.input, "{}", line.replace(" | ", "\t"))?)
    }

    #[track_caller]
    fn expect(&mut self, expected: &str, after: &str) {
        let heard = (&mut self.output).lines().next().transpose().unwrap().unwrap_or_default();
        assert_eq!(heard, expected, "after {after:?}");
    }

    /// Each line has what to say, ` -> `, and the reply to expect.
    #[track_caller]
    fn converse(&mut self, script: &str) {
        for line in script.lines() {
            let (said, expected) = line.trim().split_once(" -> ").unwrap();
            self.tell(said).unwrap();
            self.expect(expected, said);
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.input = Box::new(std::io::sink());
        self.process.iter_mut().for_each(|process| drop(process.wait()));
    }
}

fn conform(topology: Topology) -> Result<()> {
    let (jedis, classes, root) = (install::jedis()?, tempfile::tempdir()?, project_root());
    let mut javac = jedis.javac();
    javac.args(["-Xlint:all,-classfile", "-Werror", "-sourcepath"]).arg(root.join("examples/java"));
    output(javac.arg("-d").arg(classes.path()).arg(root.join("tests/readers/Reader.java")))?;
    let mut python = install::redis_py()?.command("python");
    python
        .arg("-B")
        .arg(root.join("tests/readers/reader.py"))
        .env("PYTHONPATH", root.join("examples/python"));

    let mut stage = Stage::new(topology, &config("1h"))?;
    let mut other = rust_driver::start(&stage)?;
    let readers = [
        ("Rust", rust_driver::start(&stage)?),
        ("Java", Driver::start(jedis.java_with(classes.path()).arg("Reader"), &stage)?),
        ("Python", Driver::start(&mut python, &stage)?),
    ];
    let mut readers = Vec::from(readers);
    for (name, reader) in &mut readers {
        println!("the reader in {name}");
        cases::entries(&mut stage, reader, &mut other)?;
        cases::tracked_reads(&mut stage, reader, &mut other)?;
    }
    cases::without_a_daemon(&mut stage, readers.iter_mut().map(|(_, reader)| reader))
}

#[test]
fn rust_jedis_and_redis_py_conform_on_a_single_server() -> Result<()> {
    conform(Topology::Single)
}

#[test]
fn rust_jedis_and_redis_py_conform_on_a_cluster() -> Result<()> {
    conform(Topology::Cluster)
}
