//! A Bloom filter that never says `absent` of a row that was committed before the question.
//!
//! ```no_run
//! # async fn example() -> redis::RedisResult<()> {
//! use unstale_client::bloom::{Answer, Filter};
//!
//! let redis = unstale_client::Redis::open("redis://cache:6379")?;
//! let products = Filter::new(&redis, "unstale", "products");
//! if products.ask("42").await == Answer::Absent {
//!     // There is no such product, and MySQL need not be asked.
//! }
//! # Ok(())
//! # }
//! ```

mod filter;
mod layout;
mod parts;
mod prober;

pub use filter::{Answer, Filter};
pub use layout::{BORN_BIT, Layout, READY_BIT, Spelling, key_prefix, parse_shard_key};
pub use prober::Doubt;
