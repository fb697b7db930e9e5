//! The ways to log in to Kafka that this build of librdkafka has.

use std::collections::BTreeMap;

const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// Refuses a login that can never succeed. librdkafka accepts its settings, and then fails to make a client, or
/// waits for a token without end.
pub(super) fn check(settings: &BTreeMap<String, String>) -> Result<(), String> {
    let setting = |name: &str| settings.get(name).map(String::as_str);
    if !setting("security.protocol").is_some_and(|protocol| protocol.to_lowercase().starts_with("sasl")) {
        return Ok(());
    }
    let unsupported = match setting("sasl.mechanism").or(setting("sasl.mechanisms")) {
        Some(mechanism) if MECHANISMS.contains(&mechanism) => return Ok(()),
        // librdkafka makes such tokens itself.
        Some("OAUTHBEARER") if setting("enable.sasl.oauthbearer.unsecure.jwt") == Some("true") => {
            return Ok(());
        }
        Some(mechanism) => format!("the login {mechanism:?} is not supported"),
        None => "`sasl.mechanism` is missing, and its default, GSSAPI, is not supported".to_owned(),
    };
    Err(format!(
        "{unsupported}; set `sasl.mechanism` to one of {}, log in with a client certificate, \
         or remove [kafka] to use the embedded queue",
        MECHANISMS.join(", ")
    ))
}
