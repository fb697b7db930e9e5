//! Sorts what can go wrong with MySQL by what the caller should do about it.

use crate::config::Problems;

/// Why a call to MySQL failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    /// The server is working, but it refuses or fails this statement.
    #[error("{0}")]
    Failed(String),
    /// The account or its grants are wrong.
    #[error("{message}; {fix}")]
    Denied { message: String, fix: &'static str },
    /// The server is set up in a way that breaks a guarantee.
    #[error(transparent)]
    Misconfigured(#[from] Problems),
    /// The log can't be read from where it was asked for.
    #[error("{0}")]
    LostLog(String),
    /// The client library could not parse an event, or the connection broke within one.
    #[error("{0}")]
    Garbled(String),
}

const LOGIN_ERRORS: [u16; 7] = [1044, 1045, 1049, 1698, 1862, 3118, 3159];
const GRANT_ERRORS: [u16; 3] = [1142, 1143, 1227];
/// Too many connections, a shutdown, a killed or idle connection.
const CONNECTION_ENDING: [u16; 6] = [1040, 1053, 1203, 1317, 1927, 4031];
const LOG_UNREADABLE: u16 = 1236;

pub(super) const GRANT_FIX: &str =
    "GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO this account";

const NAME_FIX: &str = "use a host name that it has, or, if the authority in `ca_file` signs only for this \
                        server, add ?verify_identity=false to the URL";

impl From<mysql_async::Error> for Error {
    fn from(error: mysql_async::Error) -> Self {
        use mysql_async::{Error as Client, IoError};
        use std::io::ErrorKind::{InvalidData, Other, UnexpectedEof};
        match error {
            Client::Server(error) if LOGIN_ERRORS.contains(&error.code) => Self::Denied {
                message: error.message,
                fix: "check the account and the password under [mysql], and `cert_file` if it needs one",
            },
            Client::Server(error) if GRANT_ERRORS.contains(&error.code) => {
                Self::Denied { message: error.message, fix: GRANT_FIX }
            }
            Client::Server(error) if error.code == LOG_UNREADABLE => Self::LostLog(error.message),
            Client::Server(error) if CONNECTION_ENDING.contains(&error.code) => {
                Self::Unavailable(error.to_string())
            }
            Client::Server(error) => Self::Failed(error.to_string()),
            Client::Io(error) if error.to_string().contains("certificate not valid for name") => {
                Self::Unavailable(format!("{error}; {NAME_FIX}"))
            }
            Client::Io(IoError::Io(error)) => match (error.kind(), error.to_string()) {
                (InvalidData | Other | UnexpectedEof, text) if text != "connection closed" => {
                    Self::Garbled(text)
                }
                (_, text) => Self::Unavailable(text),
            },
            other => Self::Unavailable(other.to_string()),
        }
    }
}

impl From<tokio::time::error::Elapsed> for Error {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Unavailable("no answer in time".into())
    }
}
