//! The handshake, with each way to authenticate that the client library has.

use mysql_async::Opts;
use mysql_common::constants::CapabilityFlags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, HandshakePacket, HandshakeResponse, SslRequest};

use super::io_error;
use super::packets::{Packets, serialized};
use crate::mysql::Error;

const CAPABILITIES: CapabilityFlags = CapabilityFlags::CLIENT_PROTOCOL_41
    .union(CapabilityFlags::CLIENT_LONG_PASSWORD)
    .union(CapabilityFlags::CLIENT_TRANSACTIONS)
    .union(CapabilityFlags::CLIENT_SECURE_CONNECTION)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH)
    .union(CapabilityFlags::CLIENT_CONNECT_WITH_DB);
const MAX_MESSAGE_BYTES: u32 = 1 << 30;
/// The size of the nonce of `mysql_native_password` and `caching_sha2_password`. A zero follows it.
const SHORT_NONCE_BYTES: usize = 20;

// The first byte of the server's messages.
const OK: u8 = 0;
const MORE_DATA: u8 = 1;
const SWITCH_PLUGIN: u8 = 0xfe;

// The messages of `caching_sha2_password`.
const ASK_FOR_PUBLIC_KEY: u8 = 2;
const FOUND_IN_CACHE: u8 = 3;
const PASSWORD_NEEDED: u8 = 4;

pub async fn log_in(mut packets: Packets, options: &Opts, database: &str) -> Result<Packets, Error> {
    let greeting = packets.receive().await?;
    let greeting: HandshakePacket = ParseBuf(&greeting).parse(()).map_err(io_error)?;
    // The server asks for any other plugin with a switch request.
    let plugin = match greeting.auth_plugin() {
        Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
        _ => AuthPlugin::MysqlNativePassword,
    };
    let mut exchange = Exchange::new(options, plugin, &greeting.nonce())?;

    let tls = options.ssl_opts().filter(|_| options.socket().is_none());
    let mut capabilities = CAPABILITIES & greeting.capabilities();
    capabilities.set(CapabilityFlags::CLIENT_SSL, tls.is_some());
    let response = HandshakeResponse::new(
        Some(exchange.proof()),
        greeting.server_version_parsed().unwrap_or_default(),
        options.user().map(str::as_bytes),
        Some(database.as_bytes()),
        Some(exchange.plugin.clone()),
        capabilities,
        None,
        MAX_MESSAGE_BYTES,
    );
    if let Some(tls) = tls {
        if !greeting.capabilities().contains(CapabilityFlags::CLIENT_SSL) {
            return Err(Error::Unavailable("TLS is required, and the server does not offer it".into()));
        }
        let request = SslRequest::new(response.capabilities(), MAX_MESSAGE_BYTES, response.collation());
        packets.send(&serialized(&request)).await?;
        packets = packets.encrypt(options.ip_or_hostname(), tls).await?;
    }
    packets.send(&serialized(&response)).await?;

    loop {
        let answer = match &packets.receive().await?[..] {
            [OK, ..] => return Ok(packets),
            [MORE_DATA, FOUND_IN_CACHE] => continue,
            [SWITCH_PLUGIN, request @ ..] => exchange.switch(request)?,
            challenge => exchange.answer(challenge).ok_or_else(unexpected_message)?,
        };
        packets.send(&answer).await?;
    }
}

/// The client's side of one authentication plugin.
struct Exchange<'a> {
    options: &'a Opts,
    plugin: AuthPlugin<'static>,
    nonce: Vec<u8>,
}

impl<'a> Exchange<'a> {
    fn new(options: &'a Opts, plugin: AuthPlugin, data: &[u8]) -> Result<Self, Error> {
        let nonce = match plugin {
            AuthPlugin::MysqlNativePassword | AuthPlugin::CachingSha2Password => {
                data.get(..SHORT_NONCE_BYTES).ok_or_else(unexpected_message)?
            }
            // Their nonces are random bytes, so a last zero is part of them.
            AuthPlugin::Ed25519 | AuthPlugin::MariadbParsec { .. } => data,
            AuthPlugin::MysqlClearPassword if options.enable_cleartext_plugin() => data,
            _ => {
                return Err(Error::Unavailable(format!(
                    "the server asks for the authentication plugin {:?}, which is not supported or not enabled",
                    String::from_utf8_lossy(plugin.as_bytes())
                )));
            }
        };
        Ok(Self { options, nonce: nonce.to_vec(), plugin: plugin.into_owned() })
    }

    /// What shows the plugin that we know the password. It is empty if there is none.
    fn proof(&self) -> Vec<u8> {
        let proof = self.plugin.gen_data(self.options.pass(), &self.nonce);
        proof.as_ref().map(serialized).unwrap_or_default()
    }

    /// Changes to the plugin that the server names. Returns that plugin's first message.
    fn switch(&mut self, request: &[u8]) -> Result<Vec<u8>, Error> {
        let name_end = request.iter().position(|&byte| byte == 0).ok_or_else(unexpected_message)?;
        *self =
            Self::new(self.options, AuthPlugin::from_bytes(&request[..name_end]), &request[name_end + 1..])?;
        Ok(match self.plugin {
            // An empty message asks for the salt.
            AuthPlugin::MariadbParsec { .. } => Vec::new(),
            _ => self.proof(),
        })
    }

    /// `None` if the plugin has no such challenge.
    fn answer(&mut self, challenge: &[u8]) -> Option<Vec<u8>> {
        let password = || [self.options.pass().unwrap_or_default().as_bytes(), &[0]].concat();
        let is_private = self.options.ssl_opts().is_some() || self.options.socket().is_some();
        match (&self.plugin, challenge) {
            (AuthPlugin::CachingSha2Password, [MORE_DATA, PASSWORD_NEEDED]) => {
                Some(if is_private { password() } else { vec![ASK_FOR_PUBLIC_KEY] })
            }
            (AuthPlugin::CachingSha2Password, [MORE_DATA, public_key @ ..]) => {
                let masks = self.nonce.iter().cycle();
                let masked = Vec::from_iter(password().iter().zip(masks).map(|(byte, mask)| byte ^ mask));
                // The library panics on a key that it can't parse.
                std::panic::catch_unwind(|| mysql_common::crypto::encrypt(&masked, public_key)).ok()
            }
            // The first servers that had this plugin sent the salt bare.
            (AuthPlugin::MariadbParsec { .. }, [MORE_DATA, salt @ ..] | salt) => {
                self.plugin.read_add_data(salt)?;
                Some(self.proof())
            }
            _ => None,
        }
    }
}

fn unexpected_message() -> Error {
    Error::Unavailable("the server sent an unexpected message during the login".into())
}
