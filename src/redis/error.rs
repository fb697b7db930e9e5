use redis::{ErrorKind, RedisError};
use unstale_client::deployment::is_passing;

/// A failure to talk to Redis, classified by what the caller should do about it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Trying again, on a new connection, may help.
    #[error("{0}")]
    Unavailable(String),
    #[error(
        "the user or the password is wrong or missing; check them under [redis], and for Sentinels `sentinel_password`"
    )]
    Login,
    /// The server is not one that can be used. The text has the fix.
    #[error("{0}")]
    Misconfigured(String),
    /// The server is healthy, but refuses this command.
    #[error("{0}")]
    Refused(String),
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        let text = error.to_string();
        // A script's error may wrap that of the command which failed.
        let is_about_server = |code: &str| is_passing(code) || ["MOVED", "ASK", "TRYAGAIN"].contains(&code);
        let is_unavailable = error.code().is_none_or(is_about_server)
            || text.split(' ').filter_map(|word| word.strip_prefix('-')).any(is_about_server);
        match (error.kind(), error.code()) {
            (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => Self::Login,
            _ if text.contains("NOAUTH") || text.contains("Authentication required") => Self::Login,
            (ErrorKind::InvalidClientConfig, _) => {
                Self::Misconfigured(text.replace(" - InvalidClientConfig", ""))
            }
            _ if text.contains("read only replica") => {
                Self::Unavailable("it is a read-only replica; the address must lead to the primary".into())
            }
            _ if is_unavailable || text.contains("max number of clients") => Self::Unavailable(text),
            _ => Self::Refused(text),
        }
    }
}

impl From<tokio::time::error::Elapsed> for Error {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Unavailable("no answer in time".into())
    }
}
