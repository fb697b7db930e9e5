//! How to reach MySQL, Redis and Kafka. Nothing here prints a password, so nothing is `Debug`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use mysql_async::OptsBuilder;
use redis::IntoConnectionInfo;
use unstale_client::{PasswordFile, deployment};
use url::Url;

use super::document::{Content, Node, Section};
use super::mysql_tls::MysqlTls;
use super::rewrite::may_be_secret;
use super::{Problems, except, kafka_login};
use crate::redis::CacheSettings;
use crate::rules::{Except, TablePattern};

/// The `[mysql]` section: how to reach the source, or one of its replicas.
#[derive(Clone)]
pub struct Mysql {
    pub options: mysql_async::Opts,
    /// Overrides the password in `options`, which is what the file had at the start.
    pub password_file: Option<Arc<PasswordFile>>,
    /// The replicas that readers fill the cache from.
    pub replicas: Vec<Mysql>,
    pub ignore_statements_on: Vec<TablePattern>,
}

impl Mysql {
    pub(super) fn read(root: Section, folder: &Path, problems: &mut Problems) -> Option<Self> {
        let known = [
            "url",
            "password",
            "password_file",
            "ca_file",
            "cert_file",
            "key_file",
            "replicas",
            "ignore_statements_on",
        ];
        let section = root.section("mysql", &known, problems);
        let ignore_statements_on = section.values("ignore_statements_on", problems, str::parse);
        let (password, password_file) = password(section, folder, problems);
        let tls = MysqlTls::read(section, folder, problems);
        let parse = |text: &str| {
            let url = parse_url(text, &["mysql"], "mysql://user:password@host:3306")?;
            let options = mysql_async::Opts::from_url(url.as_str()).map_err(|_| {
                "the URL has a parameter that MySQL's client does not take; \
                 for TLS, write ?require_ssl=true"
            })?;
            let tls = tls.options(&url, options.ssl_opts())?;
            let names_own_tls =
                options.ssl_opts().is_some() || url.query_pairs().any(|(name, _)| name == "verify_identity");
            Ok((mysql_async::Opts::from(OptsBuilder::from_opts(options).ssl_opts(tls)), names_own_tls))
        };
        let replicas = section.values("replicas", problems, parse);
        let (options, _) = section
            .require("url", "url = \"mysql://unstale@db:3306\" under [mysql]", problems)?
            .value(problems, parse)?;
        let password = password.or(options.pass().map(str::to_owned));
        let replica = |(own, names_own_tls): (mysql_async::Opts, bool)| {
            let (user, password) = (
                own.user().or(options.user()).map(str::to_owned),
                own.pass().map(str::to_owned).or(password.clone()),
            );
            let tls = if names_own_tls { own.ssl_opts() } else { options.ssl_opts() }.cloned();
            Self {
                password_file: password_file.clone().filter(|_| own.pass().is_none()),
                options: OptsBuilder::from_opts(own).user(user).pass(password).ssl_opts(tls).into(),
                replicas: Vec::new(),
                ignore_statements_on: Vec::new(),
            }
        };
        let replicas = replicas.into_iter().map(replica).collect();
        Some(Self {
            options: OptsBuilder::from_opts(options).pass(password).into(),
            password_file,
            replicas,
            ignore_statements_on,
        })
    }
}

impl Mysql {
    /// `host:port`.
    pub fn address(&self) -> String {
        format!("{}:{}", self.options.ip_or_hostname(), self.options.tcp_port())
    }
}

impl fmt::Display for Mysql {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "MySQL at {}", self.address())
    }
}

/// The `[redis]` section: how to reach the cache.
#[derive(Clone)]
pub struct Redis {
    pub options: deployment::Options,
    pub password_file: Option<Arc<PasswordFile>>,
    /// The keys that are none of the daemon's business.
    pub except: Except,
}

impl From<&Redis> for CacheSettings {
    fn from(config: &Redis) -> Self {
        Self {
            deployment: unstale_client::Redis::with_password_file(
                config.options.clone(),
                config.password_file.clone(),
            ),
            db: config.db(),
            except: config.except.clone(),
        }
    }
}

impl Redis {
    pub(super) fn read(root: Section, folder: &Path, problems: &mut Problems) -> Option<Self> {
        let known = [
            "url",
            "password",
            "password_file",
            "sentinel_master",
            "sentinel_password",
            "ca_file",
            "cert_file",
            "key_file",
        ];
        let section = root.section("redis", &known, problems);
        let (password, password_file) = password(section, folder, problems);
        let TlsFiles { authority: root_cert, client } = TlsFiles::read(section, folder, problems);
        let client_tls =
            client.map(|(client_cert, client_key)| redis::ClientTlsConfig { client_cert, client_key });
        let certificates = (root_cert.is_some() || client_tls.is_some())
            .then_some(redis::TlsCertificates { client_tls, root_cert });

        let urls = section.require("url", "url = \"redis://cache:6379\" under [redis]", problems)?;
        let seed = |text: &str| {
            let url =
                parse_url(text, &["redis", "rediss", "redis+unix", "unix"], "redis://:password@host:6379/0")?;
            let info = url
                .into_connection_info()
                .ok()
                .filter(|info| u32::try_from(info.redis_settings().db()).is_ok());
            let info =
                info.ok_or("the URL may end only in a database's number; write it like redis://host:6379/0")?;
            let settings = password
                .iter()
                .fold(info.redis_settings().clone(), |all, password| all.set_password(password));
            let info = info.set_redis_settings(settings);
            let Some(certificates) = certificates.clone() else { return Ok(info) };
            let client = redis::Client::build_with_tls(info, certificates)
                .map_err(|_| "the certificates can't be used; they need a rediss:// URL, and files in PEM")?;
            Ok::<_, String>(client.get_connection_info().clone())
        };
        // Spaces make a list where there can be only text, as in the environment.
        let seeds = urls
            .values(problems, |text| text.split_whitespace().map(seed).collect::<Result<Vec<_>, _>>())
            .concat();
        if seeds.is_empty() && problems.0.is_empty() {
            problems.add(
                &urls.place,
                "`url` is empty; give the server's, or those of some Sentinels or Cluster nodes",
            );
        }
        let [sentinel_master, sentinel_password] = ["sentinel_master", "sentinel_password"]
            .map(|name| section.value(name, problems, |text| Ok(text.to_owned())));
        if let Some(node) = section.get("sentinel_password").filter(|_| sentinel_master.is_none()) {
            problems.add(
                &node.place,
                "`sentinel_password` needs `sentinel_master`; \
                 add the name that the Sentinels know the primary by",
            );
        }
        (!seeds.is_empty()).then_some(Self {
            options: deployment::Options { seeds, sentinel_master, sentinel_password },
            password_file,
            except: Except::default(),
        })
    }

    /// The database of the marks, and of rules that name no other.
    pub fn db(&self) -> u32 {
        self.options.seeds[0].redis_settings().db() as u32
    }

    pub fn user(&self) -> &str {
        self.options.seeds[0].redis_settings().username().unwrap_or("default")
    }
}

impl fmt::Display for Redis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Redis at {}", self.options.seeds[0].addr())
    }
}

/// The `[kafka]` section: how to reach the queue of second deletes.
#[derive(Clone)]
pub struct Kafka {
    /// The client's settings, under librdkafka's names.
    pub settings: BTreeMap<String, String>,
}

impl Kafka {
    const BROKERS: &str = "bootstrap.servers";

    /// The guarantees depend on these settings, so a config can't change them.
    pub const FIXED: [(&str, &str); 7] = [
        ("acks", "all"),
        ("enable.idempotence", "true"),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("enable.partition.eof", "false"),
        ("auto.offset.reset", "error"),
        ("allow.auto.create.topics", "false"),
    ];

    pub(super) fn read(section: &Node, problems: &mut Problems) -> Self {
        let mut kafka = Self { settings: BTreeMap::new() };
        for (name, node) in section.entries(problems) {
            kafka.add(if name == "brokers" { Self::BROKERS } else { name }, node, problems);
        }
        if kafka.settings.get(Self::BROKERS).is_none_or(|brokers| brokers.trim().is_empty()) {
            problems.add(
                &section.place,
                "`brokers` is missing; add brokers = \"kafka:9092\", \
                 or remove [kafka] to use the embedded queue",
            );
        }
        problems.accept(&section.place, kafka_login::check(&kafka.settings));
        kafka
    }

    fn add(&mut self, name: &str, node: &Node, problems: &mut Problems) {
        // Without quotes, TOML reads `sasl.username` as a table.
        if let Content::Table(entries) = &node.content {
            return entries
                .iter()
                .for_each(|(inner, node)| self.add(&format!("{name}.{inner}"), node, problems));
        }
        let value = node.values(problems, |text| Ok(text.to_owned())).join(",");
        if problems.accept(&node.place, Self::check(name, &value)).is_some() {
            self.settings.insert(name.to_owned(), value);
        }
    }

    fn check(name: &str, value: &str) -> Result<(), String> {
        let shown = name.escape_debug();
        if name == "except" {
            return Err(except::MISPLACED.into());
        }
        if let Some((_, fixed)) =
            Self::FIXED.iter().find(|(fixed_name, fixed)| *fixed_name == name && *fixed != value)
        {
            return Err(format!("`{shown}` must stay {fixed:?}, or deletes could be lost; remove it"));
        }
        if name == Self::BROKERS && value.contains('@') {
            return Err("`brokers` takes only host:port pairs; \
                 give credentials as \"sasl.username\" and \"sasl.password\""
                .into());
        }
        let secret = may_be_secret(name);
        match rdkafka::ClientConfig::new().set(name, value).create_native_config() {
            Ok(_) => Ok(()),
            Err(rdkafka::error::KafkaError::ClientConfig(_, why, ..)) if !secret || !why.contains(value) => {
                Err(format!(
                    "`{shown}` is refused: {why:?}; [kafka] takes `brokers` and librdkafka's settings"
                ))
            }
            Err(_) => Err(format!("`{shown}` is refused; [kafka] takes `brokers` and librdkafka's settings")),
        }
    }
}

impl fmt::Display for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Kafka at {}", self.settings[Self::BROKERS].escape_debug())
    }
}

fn parse_url(text: &str, schemes: &[&str], example: &str) -> Result<Url, String> {
    // A password with a bare `/`, `?` or `#` would be read as the host, and then be printed as one.
    let whole = |url: &Url| !url[url::Position::BeforePath..].contains('@');
    let reachable = |url: &Url| url.has_host() || url.scheme().ends_with("unix");
    Url::parse(text.trim())
        .ok()
        .filter(|url| schemes.contains(&url.scheme()) && whole(url) && reachable(url))
        .ok_or_else(|| {
            format!(
                "this is not a URL like {example}; \
                 if the password has / ? # or %, percent-encode it or give it as `password`"
            )
        })
}

/// The contents of a section's `ca_file`, `cert_file` and `key_file`.
pub(super) struct TlsFiles {
    pub authority: Option<Vec<u8>>,
    /// A client certificate and its key.
    pub client: Option<(Vec<u8>, Vec<u8>)>,
}

impl TlsFiles {
    pub fn read(section: Section, folder: &Path, problems: &mut Problems) -> Self {
        let [authority, certificate, key] =
            ["ca_file", "cert_file", "key_file"].map(|name| pem(section, name, folder, problems));
        if section.get("cert_file").is_some() != section.get("key_file").is_some() {
            problems.add(section.place, "`cert_file` and `key_file` go together; give both or neither");
        }
        Self { authority, client: certificate.zip(key) }
    }
}

fn pem(section: Section, name: &str, folder: &Path, problems: &mut Problems) -> Option<Vec<u8>> {
    section.value(name, problems, |path| match std::fs::read_to_string(folder.join(path)) {
        Ok(text) if text.contains("-----BEGIN ") => Ok(text.into_bytes()),
        Ok(_) => Err(format!("`{name}` is not in PEM; convert it with openssl")),
        Err(error) => Err(format!("`{name}` can't be read: {error}; check its path and permissions")),
    })
}

/// The password that is given beside the URL, if one is, and its file if it is from one. It wins over
/// the URL's own.
fn password(
    section: Section,
    folder: &Path,
    problems: &mut Problems,
) -> (Option<String>, Option<Arc<PasswordFile>>) {
    let file = section.value("password_file", problems, |path| {
        open_password_file(folder.join(path)).map_err(|error| {
            format!("`password_file` can't be read: {error}; check its path and permissions")
        })
    });
    match section.value("password", problems, |text| Ok(text.to_owned())) {
        Some(password) => (Some(password), None),
        None => (file.as_deref().map(PasswordFile::latest), file),
    }
}

/// A reload gets the running config's handle. That knows the earlier passwords, which a server may still need.
fn open_password_file(path: PathBuf) -> std::io::Result<Arc<PasswordFile>> {
    static IN_USE: Mutex<BTreeMap<PathBuf, Weak<PasswordFile>>> = Mutex::new(BTreeMap::new());
    let mut in_use = IN_USE.lock().expect("no holder panics");
    if let Some(file) = in_use.get(&path).and_then(Weak::upgrade).filter(|_| path.exists()) {
        return Ok(file);
    }
    let file = Arc::new(PasswordFile::open(path.clone())?);
    in_use.insert(path, Arc::downgrade(&file));
    Ok(file)
}
