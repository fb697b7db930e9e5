//! Talks to Redis: deletes, scans, the marks and the Bloom filters' bitmaps.

mod cache;
mod delete;
mod error;
mod hidden_shards;
mod index;
mod key_type;
mod leadership;
mod loads;
mod mark;
mod monitor;
mod own;
mod recent;
mod register;
mod rights;
mod scan;
mod shards;
mod source_list;
mod survey;
mod values;

pub use cache::{Cache, CacheSettings, NODE_UNAVAILABLE};
pub use delete::{Deleted, KEYS_PER_COMMAND, describe_refusal};
pub use error::Error;
pub use index::{KeyIndex, Notification, Tracking};
pub use key_type::KeyType;
pub use leadership::{Leadership, MarkedCheckpoint, NewTerm, Written};
pub use loads::Watch;
pub use mark::{MarkSnapshot, Marks};
pub use monitor::Monitored;
pub use own::{is_own, probe_key};
pub use recent::fingerprint;
pub use register::{Claimed, Register, Registered};
pub use rights::Feature;
pub use scan::{Cursor, Scan};
pub use shards::Shards;
pub use survey::Sample;
pub use values::{StoreResult, Write};
