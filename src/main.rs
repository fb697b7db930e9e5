use std::io::Write;

/// MySQL's client reuses up to 128 buffers in turn, and each keeps up to 4 MiB of the largest packet that it
/// has carried. Large values of queries would fill them all. Only the environment changes that.
const SPARE_BUFFERS: [(&str, &str); 2] =
    [("MYSQL_ASYNC_BUFFER_POOL_CAP", "4"), ("MYSQL_ASYNC_BUFFER_SIZE_CAP", "524288")];

fn main() {
    for (name, value) in SPARE_BUFFERS {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var(name, value) }
    }
    let code = unstale::commands::main();
    let _ = std::io::stdout().flush();
    // Kafka's threads may still be at work, and the exit handlers of C libraries would free what they use.
    // SAFETY: it has no precondition.
    unsafe { libc::_exit(code.into()) }
}
