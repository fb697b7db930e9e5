//! Logins against real servers, and against a scripted one for the plugins that they lack. These tests
//! call the connection directly, because in the daemon a session has always filled the server's cache
//! of passwords first.

use std::time::Duration;

use anyhow::Result;
use mysql_async::{Opts, OptsBuilder, SslOpts};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use socket2::SockRef;
use tokio::net::TcpListener;
use xtask::servers::{Certificates, Flavor, Mysql, Proxy};

use super::{Connection, Packets, socket, tls};
use crate::config::Config;
use crate::mysql::binlog::dump::{Dump, Start};
use crate::mysql::{Error, Session};

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

fn options(account: &str, port: u16, parameters: &str) -> Opts {
    Opts::from_url(&format!("mysql://{account}@127.0.0.1:{port}?{parameters}")).unwrap()
}

/// The answer to a query, on a new connection.
fn ask(options: &Opts, sql: &str) -> Result<String, Error> {
    let value = block_on(async { Connection::open(options, "information_schema").await?.value(sql).await })?;
    Ok(String::from_utf8(value).unwrap())
}

fn user(options: &Opts) -> Result<String, Error> {
    ask(options, "SELECT SUBSTRING_INDEX(CURRENT_USER(), '@', 1)")
}

#[test]
fn passwords_and_tls_on_mysql() -> Result<()> {
    let (certificates, stranger) = (Certificates::make()?, Certificates::make()?);
    let [cert, key] = certificates.mysql_options();
    let mysql = Mysql::start(Flavor::mysql(), &[&cert, &key, "--loose-mysql-native-password=ON"])?;
    let mut root = mysql.root()?;
    root.run(
        "CREATE USER plain IDENTIFIED BY 'a-password-longer-than-the-nonce', empty_one; \
         CREATE USER secured IDENTIFIED BY 'secret' REQUIRE SSL",
    )?;
    let plain = |parameters: &str| options("plain:a-password-longer-than-the-nonce", mysql.port, parameters);
    let secured = |parameters| options("secured:secret", mysql.port, parameters);
    let trusting = |certificates: &Certificates| -> Result<Opts> {
        let authority = std::fs::read(certificates.file("ca"))?;
        let tls = SslOpts::default().with_root_certs(vec![authority.into()]);
        Ok(OptsBuilder::from_opts(secured("")).ssl_opts(tls).into())
    };
    let socket = format!("socket={}", mysql.root_options().socket().unwrap());
    let on_socket = OptsBuilder::from_opts(plain(&socket)).tcp_port(0).into();
    let mut accepted = vec![
        plain(""),
        on_socket,
        options("empty_one", mysql.port, ""),
        trusting(&certificates)?,
        secured("require_ssl=true&verify_ca=false"),
    ];
    // MySQL 9 no longer has this plugin.
    if root.value::<String>("SELECT VERSION()")?.starts_with('8') {
        root.run("CREATE USER native IDENTIFIED WITH mysql_native_password BY 'secret'")?;
        accepted.push(options("native:secret", mysql.port, ""));
    }
    for options in accepted {
        // The first login finds the cache of passwords empty, and the second does not.
        root.run("FLUSH PRIVILEGES")?;
        for _ in 0..2 {
            assert_eq!(Some(&*user(&options)?), options.user());
        }
    }

    for untrusted in [trusting(&stranger)?, secured("require_ssl=true")] {
        let error = user(&untrusted).unwrap_err().to_string();
        assert!(error.contains("certificate"), "{error}");
    }
    let by_another_name = OptsBuilder::from_opts(trusting(&certificates)?).ip_or_hostname("localhost");
    let error = user(&by_another_name.into()).unwrap_err().to_string();
    assert!(error.contains("not valid for name"), "{error}");
    for denied in [secured(""), options("plain:wrong", mysql.port, "")] {
        assert!(matches!(user(&denied), Err(Error::Denied { .. })));
    }
    assert!(matches!(ask(&plain(""), "SELECT nothing"), Err(Error::Failed(_))));
    Ok(())
}

#[test]
fn passwords_on_mariadb() -> Result<()> {
    let mut mysql = Mysql::start(Flavor::Mariadb, &["--skip-ssl"])?;
    mysql.root()?.run(
        "INSTALL SONAME 'auth_ed25519'; CREATE USER native IDENTIFIED BY 'secret'; \
         CREATE USER curve IDENTIFIED VIA ed25519 USING PASSWORD('secret')",
    )?;
    for name in ["native", "curve"] {
        assert_eq!(user(&options(&format!("{name}:secret"), mysql.port, ""))?, name);
        let wrong = options(&format!("{name}:wrong"), mysql.port, "");
        assert!(matches!(user(&wrong), Err(Error::Denied { .. })));
    }
    let error = user(&options("native:secret", mysql.port, "require_ssl=true")).unwrap_err().to_string();
    assert!(error.contains("does not offer"), "{error}");
    mysql.kill();
    assert!(matches!(user(&options("native:secret", mysql.port, "")), Err(Error::Unavailable(_))));
    Ok(())
}

/// Logs in to a server that sends these messages after its greeting, each in answer to one of the
/// client's. Returns the outcome, and the client's answers to them.
fn log_in_to_script(parameters: &str, messages: &[&[u8]]) -> (Result<(), Error>, Vec<Vec<u8>>) {
    let version_and_id = b"\x0a11.8.0\0\0\0\0\0";
    let capabilities = b"\xff\xf7\x2d\0\0\x08\0\x15";
    let rest_of_nonce = b"ijklmnopqrst\0mysql_native_password\0";
    let greeting = [&version_and_id[..], b"abcdefgh\0", capabilities, &[0; 10], rest_of_nonce].concat();
    block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let options = options("someone:secret", listener.local_addr().unwrap().port(), parameters);
        let server = async {
            let mut packets = Packets::new(Box::new(listener.accept().await.unwrap().0));
            packets.send(&greeting).await.unwrap();
            packets.receive().await.unwrap();
            let mut answers = Vec::new();
            for message in messages {
                packets.send(message).await.unwrap();
                answers.extend(packets.receive().await);
            }
            answers
        };
        tokio::join!(async { Connection::open(&options, "information_schema").await.map(drop) }, server)
    })
}

const OK: &[u8] = &[0; 7];

#[test]
fn a_password_is_sent_in_clear_text_only_if_that_is_enabled() {
    let switch = b"\xfemysql_clear_password\0";
    let (outcome, answers) = log_in_to_script("enable_cleartext_plugin=true", &[switch, OK]);
    assert!(outcome.is_ok());
    assert_eq!(answers, [b"secret\0"]);

    let (outcome, answers) = log_in_to_script("", &[switch]);
    assert!(outcome.unwrap_err().to_string().contains("mysql_clear_password"));
    assert!(answers.is_empty());
}

#[test]
fn parsec_signs_both_nonces_with_the_key_of_the_password() {
    let (nonce, salt, mut seed) = (Vec::from_iter((0..32).rev()), [7; 18], [0; 32]);
    let rounds = 1024.try_into().unwrap();
    ring::pbkdf2::derive(ring::pbkdf2::PBKDF2_HMAC_SHA512, rounds, &salt, b"secret", &mut seed);
    let key = Ed25519KeyPair::from_seed_unchecked(&seed).unwrap();
    let switch = [b"\xfeparsec\0", &nonce[..]].concat();
    for prefix in [&b"\x01P\0"[..], b"P\0"] {
        let (outcome, answers) = log_in_to_script("", &[&switch, &[prefix, &salt].concat(), OK]);
        assert!(outcome.is_ok() && answers[0].is_empty());
        let (own_nonce, signature) = answers[1].split_at(32);
        let public_key = UnparsedPublicKey::new(&ED25519, key.public_key().as_ref());
        assert!(public_key.verify(&[&nonce, own_nonce].concat(), signature).is_ok());
    }
}

#[test]
fn a_login_that_makes_no_sense_is_an_error() {
    let sha2 = b"\xfecaching_sha2_password\0abcdefghijklmnopqrst\0";
    let scripts: [&[&[u8]]; 5] = [
        &[b""],
        &[b"\xfe"],
        &[b"\xfecaching_sha2_password\0"],
        &[sha2, b"\x01\x04", b"\x01not a key"],
        &[b"\xff\x10\x04Too many connections"],
    ];
    for script in scripts {
        assert!(matches!(log_in_to_script("", script).0, Err(Error::Unavailable(_))), "{script:?}");
    }
}

#[test]
fn the_socket_has_the_options_of_the_url() -> Result<()> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    let usual = block_on(socket::connect_tcp(&options("someone", port, "")))?;
    assert!(usual.nodelay()? && !SockRef::from(&usual).keepalive()?);
    let options = options("someone", port, "tcp_nodelay=false&tcp_keepalive=7000");
    let tuned = block_on(socket::connect_tcp(&options))?;
    assert!(!tuned.nodelay()? && SockRef::from(&tuned).keepalive()?);
    assert_eq!(SockRef::from(&tuned).tcp_keepalive_time()?, Duration::from_secs(7));
    Ok(())
}

#[test]
fn the_public_authorities_are_trusted_unless_they_are_turned_off() -> Result<()> {
    for (parameters, are_trusted) in
        [("require_ssl=true", true), ("require_ssl=true&built_in_roots=false", false)]
    {
        let options = options("someone", 0, parameters);
        assert_eq!(!block_on(tls::authorities(options.ssl_opts().unwrap()))?.is_empty(), are_trusted);
    }
    Ok(())
}

#[test]
fn without_a_check_of_the_name_the_authority_is_still_checked_on_mysql() -> Result<()> {
    let (server, stranger) = (Mysql::start(Flavor::mysql(), &[])?, Certificates::make()?);
    let open = |authority: String, takes_any_name| {
        let tls = SslOpts::default()
            .with_root_certs(vec![std::path::PathBuf::from(authority).into()])
            .with_danger_skip_domain_validation(takes_any_name);
        let options = OptsBuilder::from_opts(server.url().as_str()).ssl_opts(tls).into();
        block_on(Connection::open(&options, "information_schema"))
            .map(drop)
            .map_err(|error| error.to_string())
    };
    assert_eq!(open(server.data_file("ca.pem"), true), Ok(()));
    assert!(open(server.data_file("ca.pem"), false).unwrap_err().contains("not valid for name"));
    assert!(open(stranger.file("ca"), true).unwrap_err().contains("UnknownIssuer"));
    Ok(())
}

#[test]
fn a_dump_must_reach_the_server_of_its_session_on_mariadb() -> Result<()> {
    let start = || Mysql::start(Flavor::Mariadb, &["--server-id=1"]);
    let (first, second) = (start()?, start()?);
    let (address, file) = (Proxy::start(first.port)?, tempfile::NamedTempFile::new()?);
    let servers =
        format!("mysql.url = \"{}\"\nredis.url = \"redis://127.0.0.1\"", Mysql::url_at(address.port));
    std::fs::write(&file, format!("{servers}\n[[rule]]\ntable = \"c.t\"\nkeys = [\"t:{{id}}\"]"))?;
    let config = Config::load(file.path())?.pairs[0].pipeline_config().mysql;
    block_on(async {
        let (one, another) = (Session::open(&config).await?, Session::open(&config).await?);
        let start = || Start::At { file: "binlog.000001", offset: 4 };
        Dump::open(one, start()).await?.wait().await?;
        address.lead_new_connections_to(second.port);
        let refusal = Dump::open(another, start()).await.err();
        assert!(matches!(refusal, Some(Error::Unavailable(why)) if why.contains("more than one server")));
        Ok(())
    })
}
