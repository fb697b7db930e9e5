//! A proxy that makes a MySQL server look like another.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread::spawn;

use xtask::process::free_port;

use crate::support::Result;

const COM_QUERY: u8 = 3;
const MAX_CONNECTIONS: usize = 1000;

/// Returns the port of a proxy that announces `version` in the handshake, as ProxySQL does, and that passes
/// each query through `rewrite`.
pub fn start(server: u16, version: &'static str, rewrite: fn(&str) -> String) -> Result<u16> {
    let port = free_port()?;
    let listener = TcpListener::bind(("127.0.0.1", port))?;
    spawn(move || {
        for client in listener.incoming().flatten().take(MAX_CONNECTIONS) {
            spawn(move || serve(client, server, version, rewrite));
        }
    });
    Ok(port)
}

fn serve(mut client: TcpStream, server: u16, version: &str, rewrite: fn(&str) -> String) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server))?;
    client.set_nodelay(true)?;
    let (number, greeting) = receive(&mut server)?;
    let version_end = greeting.iter().position(|&byte| byte == 0).expect("a zero ends the version");
    send(&mut client, number, &[&greeting[..1], version.as_bytes(), &greeting[version_end..]].concat())?;

    let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
    spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
    while let Ok((number, mut packet)) = receive(&mut client) {
        if let (0, [COM_QUERY, query @ ..]) = (number, &packet[..]) {
            packet = [&[COM_QUERY], rewrite(&String::from_utf8_lossy(query)).as_bytes()].concat();
        }
        send(&mut server, number, &packet)?;
    }
    server.shutdown(Shutdown::Both)
}

/// A packet's sequence number and its payload.
fn receive(stream: &mut TcpStream) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 4];
    stream.read_exact(&mut header)?;
    let mut payload = vec![0; u32::from_le_bytes([header[0], header[1], header[2], 0]) as usize];
    stream.read_exact(&mut payload)?;
    Ok((header[3], payload))
}

fn send(stream: &mut TcpStream, number: u8, payload: &[u8]) -> io::Result<()> {
    stream.write_all(&[&payload.len().to_le_bytes()[..3], &[number], payload].concat())
}
