//! Parses single values. An error has the cause and the fix.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::time::Duration;

use crate::rules::suggest;

const MAX_DELAY: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) fn parse_name(text: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if (1..=100).contains(&text.len()) && text.chars().all(allowed) {
        Ok(text.to_owned())
    } else {
        Err("`name` goes into Redis keys and Kafka topics; use up to 100 letters, digits, `.`, `_` and `-`"
            .into())
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text.trim())
        .map_err(|_| format!("{text:?} is not a length of time; write it like \"2s\" or \"500ms\""))
}

pub(super) fn parse_delay(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        delay if delay > MAX_DELAY => Err(format!("a delay of {text:?} is past the limit; use 24h at most")),
        delay => Ok(Duration::from_millis(delay.as_micros().div_ceil(1000) as u64)),
    }
}

pub(super) fn parse_rate(text: &str) -> Result<NonZeroU32, String> {
    text.parse().map_err(|_| "`keys_per_second` must be a whole number above 0, such as 5000".into())
}

pub(super) fn parse_memory(text: &str) -> Result<usize, String> {
    let bytes = parse_size::parse_size(text).ok().and_then(|bytes| usize::try_from(bytes).ok());
    bytes.ok_or_else(|| format!("{text:?} is not an amount of memory; write it like \"256MiB\""))
}

pub(super) fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let address = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    address
        .ok_or_else(|| format!("{text:?} is not an address to listen on; write it like \"127.0.0.1:9464\""))
}

pub(super) fn parse_level(text: &str) -> Result<tracing::Level, String> {
    use tracing::Level;
    choose(
        text,
        &[("error", Level::ERROR), ("warn", Level::WARN), ("info", Level::INFO), ("debug", Level::DEBUG)],
    )
}

pub(super) fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        format!("unknown value {text:?}; {}", suggest(text, choices.iter().map(|(name, _)| name)))
    })
}
