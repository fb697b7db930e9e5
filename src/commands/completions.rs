use clap::CommandFactory;

/// The options of `unstale completions`.
#[derive(clap::Args)]
pub struct Options {
    /// The shell to complete commands in
    shell: clap_complete::Shell,
}

pub fn run(options: Options) {
    // The generator panics if it can't write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut super::Command::command(), "unstale", &mut script);
    super::terminal::print(script);
}
