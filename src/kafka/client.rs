//! librdkafka's clients, with our settings.

use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use crate::config;

pub(super) const TIME_LIMIT: Duration = Duration::from_secs(3);

/// The config's own settings override these.
const DEFAULTS: [(&str, &str); 12] = [
    ("client.id", "unstale"),
    ("linger.ms", "1"),
    ("message.timeout.ms", "3000"),
    ("reconnect.backoff.max.ms", "500"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
    ("fetch.wait.max.ms", "250"),
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.error.backoff.ms", "100"),
    ("queued.max.messages.kbytes", "2048"),
    ("fetch.max.bytes", "1048576"),
    // A damaged record could otherwise pass for one with other keys.
    ("check.crcs", "true"),
];

/// A failure to talk to Kafka, classified by whether trying again may help.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    /// The broker answered, and said no.
    #[error("{0}")]
    Refused(String),
    #[error("{0}; mend the settings under [kafka]")]
    Settings(String),
}

/// Keeps the reason for the last failure to connect, which later errors only call a time-out.
#[derive(Clone, Default)]
pub(super) struct Context(Arc<Mutex<Option<String>>>);

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.0.lock().expect("no holder panics") = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Context {}

/// Creates librdkafka's clients from the config's settings.
#[derive(Clone)]
pub(super) struct Clients {
    settings: ClientConfig,
    context: Context,
    name: String,
}

impl Clients {
    pub fn new(config: &config::Kafka, name: &str) -> Self {
        let mut settings = ClientConfig::new();
        settings.set_log_level(RDKafkaLogLevel::Emerg);
        let own = config.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in
            DEFAULTS.into_iter().chain([("group.id", name)]).chain(own).chain(config::Kafka::FIXED)
        {
            settings.set(name, value);
        }
        Self { settings, context: Context::default(), name: name.to_owned() }
    }

    pub fn topic(&self, delay: Duration) -> String {
        format!("{}.delay.{}ms", self.name, delay.as_millis())
    }

    pub fn create<T: FromClientConfigAndContext<Context> + Send + Sync>(
        &self,
    ) -> Result<InBackground<T>, Error> {
        match self.settings.create_with_context(self.context.clone()) {
            Ok(client) => Ok(InBackground(Some(Arc::new(client)))),
            // This error's own text has the setting's value, which may be a secret.
            Err(KafkaError::ClientConfig(_, _, name, _)) => {
                Err(Error::Settings(format!("`{name}` is refused")))
            }
            Err(error) => Err(Error::Settings(error.to_string())),
        }
    }

    pub fn explain(&self, error: &KafkaError) -> Error {
        let reason = self.context.0.lock().expect("no holder panics").take();
        Error::Unavailable(reason.map_or_else(|| error.to_string(), |reason| format!("{error}: {reason}")))
    }
}

/// A client whose blocking calls, and its shutdown, run off the daemon's thread.
pub(super) struct InBackground<T: Send + Sync + 'static>(Option<Arc<T>>);

impl<T: Send + Sync> InBackground<T> {
    pub fn call<R: Send + 'static, F: FnOnce(&T) -> R + Send + 'static>(
        &self,
        call: F,
    ) -> impl Future<Output = R> + use<T, R, F> {
        let client = self.0.clone().expect("present until dropped");
        let task = tokio::task::spawn_blocking(move || call(&client));
        async { task.await.expect("calls into librdkafka do not panic") }
    }
}

impl<T: Send + Sync> Deref for InBackground<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("present until dropped")
    }
}

impl<T: Send + Sync> Drop for InBackground<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        std::thread::spawn(move || drop(client));
    }
}
