use std::io::Write;

fn main() {
    let code = unstale::cli::main();
    let _ = std::io::stdout().flush();
    // Kafka's threads may still be at work, and the exit handlers of C libraries would free what they use.
    // SAFETY: it has no precondition.
    unsafe { libc::_exit(code.into()) }
}
