//! glibc keeps what has been freed, in a heap for each thread. After a burst, or many replaced Kafka
//! clients, that is most of the process.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(5);

pub async fn keep_returning() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        // SAFETY: it has no precondition, and touches only memory that is free.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        unsafe {
            libc::malloc_trim(0);
        }
    }
}
