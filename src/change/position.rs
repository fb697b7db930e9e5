//! Places in the binary log.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Gtids;

/// One file of one server's log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogFile {
    pub server: String,
    #[serde(rename = "file")]
    pub name: String,
    /// When the file was begun. A reset log reuses names, and this tells them apart.
    pub born: u32,
}

/// A boundary between transactions, from which the log can be read again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    #[serde(flatten)]
    pub file: Arc<LogFile>,
    pub offset: u64,
    /// The transactions before it, if each has a GTID. They find the place in another server's log.
    pub gtids: Option<Arc<Gtids>>,
}

impl Position {
    /// Whether every transaction before this position is known to be before the other too.
    pub fn is_within(&self, other: &Self) -> bool {
        match self.gtids.as_ref().zip(other.gtids.as_ref()) {
            _ if self.file.server == other.file.server => {
                self.point() <= other.point() && self.file.born <= other.file.born
            }
            Some((ours, theirs)) => theirs.contains(ours),
            None => false,
        }
    }

    pub fn point(&self) -> LogPoint {
        LogPoint::new(&self.file.name, self.offset)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file.name, self.offset)
    }
}

/// A position reduced to numbers that can be ordered. Only points of the same server's log compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPoint {
    pub file: u64,
    pub offset: u64,
}

impl LogPoint {
    pub fn new(file_name: &str, offset: u64) -> Self {
        let number = file_name.rsplit('.').next().and_then(|n| n.parse().ok());
        Self { file: number.unwrap_or(0), offset }
    }
}

/// Where a server said that its log ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogEnd {
    pub server: String,
    pub file: String,
    pub offset: u64,
}

impl LogEnd {
    pub fn point(&self) -> LogPoint {
        LogPoint::new(&self.file, self.offset)
    }
}
