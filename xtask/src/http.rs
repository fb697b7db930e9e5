//! Plain HTTP requests to a port on loopback.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result};

/// Returns the status code and the body.
pub fn get(port: u16, path: &str) -> Result<(u16, String)> {
    request(port, "GET", path)
}

/// The same with any method, and no body.
pub fn request(port: u16, method: &str, path: &str) -> Result<(u16, String)> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(crate::PATIENCE))?;
    stream.write_all(format!("{method} {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("the answer has no body")?;
    Ok((head.split(' ').nth(1).context("the answer has no status")?.parse()?, body.to_owned()))
}
