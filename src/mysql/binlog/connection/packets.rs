//! The protocol's framing. A message is sent as packets of up to 16 MiB, and a shorter one ends it.

use std::io::ErrorKind;
use std::ops::Range;

use mysql_async::{ServerError, SslOpts};
use mysql_common::proto::MySerialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::socket::Socket;
use super::{io_error, tls};
use crate::mysql::Error;

const BUFFER_BYTES: usize = 128 << 10;
const FULL_PACKET: usize = 0xff_ffff;
/// The limit on a whole reply. Only events are longer, and they are read in pieces.
const MAX_REPLY_BYTES: usize = 1 << 20;

/// Sends messages, and receives them whole or in pieces.
pub struct Packets {
    socket: Box<dyn Socket>,
    buffer: Box<[u8]>,
    unread: Range<usize>,
    left_in_packet: usize,
    /// Whether the current packet is the last of its message.
    is_last_packet: bool,
    next_sequence: u8,
}

/// What comes next in the current message.
pub enum Chunk {
    /// At least one byte, which `Packets::bytes` gives.
    Bytes,
    End,
    NotYetRead,
}

impl Packets {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        Self {
            socket,
            buffer: vec![0; BUFFER_BYTES].into(),
            unread: 0..0,
            left_in_packet: 0,
            is_last_packet: false,
            next_sequence: 0,
        }
    }

    /// Starts TLS. Bytes that came before it are dropped, since anyone could have sent them.
    pub async fn encrypt(self, host: &str, options: &SslOpts) -> Result<Self, Error> {
        Ok(Self { socket: tls::encrypt(self.socket, host, options).await?, unread: 0..0, ..self })
    }

    #[inline]
    pub fn piece(&mut self) -> Chunk {
        while self.left_in_packet == 0 {
            if self.take_end() {
                return Chunk::End;
            }
            let [low, middle, high, sequence, ..] = self.buffer[self.unread.clone()] else {
                return Chunk::NotYetRead;
            };
            self.unread.start += 4;
            self.left_in_packet = u32::from_le_bytes([low, middle, high, 0]) as usize;
            self.is_last_packet = self.left_in_packet < FULL_PACKET;
            self.next_sequence = sequence.wrapping_add(1);
        }
        if self.unread.is_empty() { Chunk::NotYetRead } else { Chunk::Bytes }
    }

    /// Returns true, once, when all of a message has been consumed.
    #[inline]
    pub fn take_end(&mut self) -> bool {
        self.left_in_packet == 0 && std::mem::take(&mut self.is_last_packet)
    }

    /// Between messages, offers the next to `take` if all of it has been read. It is consumed if that accepts it.
    #[inline]
    pub fn offer_whole(&mut self, take: impl FnOnce(&[u8]) -> Option<()>) -> Option<()> {
        if self.left_in_packet > 0 || self.is_last_packet {
            return None;
        }
        let (&[low, middle, high, sequence], rest) = self.buffer[self.unread.clone()].split_first_chunk()?;
        let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
        take(rest.get(..length)?)?;
        self.unread.start += 4 + length;
        self.next_sequence = sequence.wrapping_add(1);
        Some(())
    }

    /// What has been read of the current packet, and not yet consumed.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.unread.start..][..self.left_in_packet.min(self.unread.len())]
    }

    #[inline]
    pub fn consume(&mut self, length: usize) {
        self.unread.start += length;
        self.left_in_packet -= length;
    }

    /// Moves those bytes to the end of a message that is not an event.
    pub fn append_to(&mut self, message: &mut Vec<u8>) -> Result<(), Error> {
        if message.len() > MAX_REPLY_BYTES {
            return Err(Error::Unavailable("the server's answer is too long".into()));
        }
        message.extend_from_slice(self.bytes());
        self.consume(self.bytes().len());
        Ok(())
    }

    /// Reads more from the socket, after `Chunk::NotYetRead`. Nothing is lost if it is cancelled.
    pub async fn read_more(&mut self) -> Result<(), Error> {
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        let length = match self.socket.read(&mut self.buffer[self.unread.end..]).await {
            // The server closes a connection without ending TLS first.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => 0,
            result => result.map_err(io_error)?,
        };
        self.unread.end += length;
        match length {
            0 if self.left_in_packet > 0 => Err(Error::Garbled("connection closed within a packet".into())),
            0 => Err(Error::Unavailable("connection closed".into())),
            _ => Ok(()),
        }
    }

    /// The next message, unless it is the server's error.
    pub async fn receive(&mut self) -> Result<Vec<u8>, Error> {
        let mut message = Vec::new();
        loop {
            match self.piece() {
                Chunk::Bytes => self.append_to(&mut message)?,
                Chunk::End => return checked(message),
                Chunk::NotYetRead => self.read_more().await?,
            }
        }
    }

    pub async fn send_command(&mut self, message: &[u8]) -> Result<(), Error> {
        self.next_sequence = 0;
        self.send(message).await
    }

    pub async fn send(&mut self, message: &[u8]) -> Result<(), Error> {
        let mut framed = Vec::new();
        for start in (0..=message.len()).step_by(FULL_PACKET) {
            let packet = &message[start..message.len().min(start + FULL_PACKET)];
            framed.extend_from_slice(&packet.len().to_le_bytes()[..3]);
            framed.push(self.next_sequence);
            framed.extend_from_slice(packet);
            self.next_sequence = self.next_sequence.wrapping_add(1);
        }
        self.socket.write_all(&framed).await.map_err(io_error)?;
        self.socket.flush().await.map_err(io_error)
    }
}

pub fn serialized(message: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.serialize(&mut bytes);
    bytes
}

/// The message, unless it is the server's error.
pub fn checked(message: Vec<u8>) -> Result<Vec<u8>, Error> {
    let [0xff, low, high, ref rest @ ..] = message[..] else { return Ok(message) };
    // An error in place of the greeting has no SQLSTATE.
    let with_state = rest.strip_prefix(b"#").and_then(|rest| rest.split_at_checked(5));
    let (state, text) = with_state.unwrap_or((b"HY000", rest));
    let error = ServerError {
        code: u16::from_le_bytes([low, high]),
        message: String::from_utf8_lossy(text).into_owned(),
        state: String::from_utf8_lossy(state).into_owned(),
    };
    Err(mysql_async::Error::Server(error).into())
}
