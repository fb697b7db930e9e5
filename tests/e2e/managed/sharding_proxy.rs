//! An imitation of the proxies that put several Redis servers behind one address.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::spawn;

use redis::{Parser, Value};
use unstale_client::deployment::slot_of;
use xtask::process::free_port;

use crate::support::Result;

const MAX_CONNECTIONS: usize = 1000;

/// What the proxy does with a script whose keys are in different slots.
#[derive(Clone, Copy)]
pub enum AcrossSlots {
    /// It answers with this error, as Redis Enterprise does.
    Refuse(&'static str),
    /// It sends the script to the first key's shard.
    FollowFirstKey,
}

/// Returns the URL of a proxy that sends each command to the shard of its first key. `shards` are ports.
pub fn start(shards: Vec<u16>, across_slots: AcrossSlots) -> Result<String> {
    let port = free_port()?;
    let listener = TcpListener::bind(("127.0.0.1", port))?;
    spawn(move || {
        for client in listener.incoming().flatten().take(MAX_CONNECTIONS) {
            let shards = shards.clone();
            spawn(move || serve(&client, &shards, across_slots));
        }
    });
    Ok(format!("redis://127.0.0.1:{port}"))
}

fn serve(mut client: &TcpStream, shards: &[u16], across_slots: AcrossSlots) -> Result<()> {
    client.set_nodelay(true)?;
    let connect = |port: &u16| redis::Client::open(format!("redis://127.0.0.1:{port}"))?.get_connection();
    let mut shards = shards.iter().map(connect).collect::<Result<Vec<_>, _>>()?;
    let (mut parser, mut reader) = (Parser::new(), BufReader::new(client));
    loop {
        let words: Vec<Vec<u8>> = redis::from_redis_value(parser.parse_value(&mut reader)?)?;
        let is_script = words[0] == b"EVAL";
        let keys = if is_script { &words[3..][..str::from_utf8(&words[2])?.parse()?] } else { &words[1..] };
        let slots = Vec::from_iter(keys.iter().map(|key| usize::from(slot_of(key))));
        let reply = match across_slots {
            AcrossSlots::Refuse(error) if is_script && slots.iter().any(|slot| *slot != slots[0]) => {
                format!("-{error}\r\n").into_bytes()
            }
            _ => {
                let shard = slots.first().map_or(0, |slot| slot % shards.len());
                shards[shard].send_packed_command(&redis::Cmd::new().arg(&words).get_packed_command())?;
                encode(&shards[shard].recv_response()?)
            }
        };
        client.write_all(&reply)?;
    }
}

fn encode(value: &Value) -> Vec<u8> {
    match value {
        Value::Nil => b"$-1\r\n".into(),
        Value::Okay => b"+OK\r\n".into(),
        Value::SimpleString(text) => format!("+{text}\r\n").into(),
        Value::Int(number) => format!(":{number}\r\n").into(),
        Value::BulkString(bytes) => [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat(),
        Value::Array(items) => {
            format!("*{}\r\n", items.len()).bytes().chain(items.iter().flat_map(encode)).collect()
        }
        Value::ServerError(error) => {
            format!("-{} {}\r\n", error.code(), error.details().unwrap_or_default()).into()
        }
        _ => b"-ERR this proxy speaks only RESP2\r\n".into(),
    }
}
