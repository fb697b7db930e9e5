//! Each language's usual linters.

mod foreign;

use anyhow::{Result, ensure};
use xtask::{cargo, install, project_root};

pub fn run() -> Result<()> {
    let linters = install::linters()?;
    let web = install::web_linters()?;
    let mut tsc = web.command("node");
    tsc.arg(web.path.join("lib/node_modules/typescript/bin/tsc"));
    let commands = [
        (cargo(), "fmt --all --check"),
        (cargo(), "clippy --locked --workspace --all-targets -- --deny warnings"),
        (linters.command("shellcheck"), ".ci/run compose/stand-ins/kafka.sh compose/stand-ins/mysql.sh"),
        (web.command("biome"), "ci --error-on-warnings"),
        (tsc, "--noEmit --strict --noUncheckedIndexedAccess --checkJs --target es2023 src/http/page/page.js"),
    ];
    for (mut command, args) in commands {
        ensure!(
            command.current_dir(project_root()).args(args.split(' ')).status()?.success(),
            "{command:?} failed"
        );
    }
    foreign::run()
}
