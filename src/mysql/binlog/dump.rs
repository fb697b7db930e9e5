//! Asks the server for its log, as a replica does, and receives the events.

use futures_util::FutureExt;
use mysql_common::packets::binlog_request::BinlogRequest;
use mysql_common::packets::{ComRegisterSlave, Sid};
use tokio::time::timeout;

use super::connection::{Chunk, Connection, Packets, checked};
use super::decoder::Decoder;
use super::event::Event;
use crate::change::Gtids;
use crate::mysql::error::GRANT_FIX;
use crate::mysql::session::{Flavor, TIME_LIMIT};
use crate::mysql::{Error, Session};

/// The database that our dump connections select. It tells them from replicas in the process list.
pub const DUMP_DATABASE: &str = "information_schema";

/// Heartbeats come every second, so that a long silence is a dead connection.
///
/// The daemon stops reading while Redis is unavailable. By default the server would hang up after a minute of
/// that, and the transaction would have to be fetched again from its start. It still does after an hour,
/// because it can't purge a file that it is sending.
const SETTINGS: &str = "SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000, \
                        @master_binlog_checksum = 'ALL', @mariadb_slave_capability = 4, net_write_timeout = 3600";

/// A query whose answer differs between any two servers. MariaDB has no UUID, and passes over the comment.
const IDENTITY: &str =
    "SELECT HEX(CONCAT_WS(' ', @@server_id, @@hostname, @@port, @@datadir /*!50700 , @@server_uuid */))";

/// Other tasks get a turn after this many steps of the decoder that gave no event.
const STEPS_PER_TURN: usize = 8;
/// The first byte of a message that holds an event.
const EVENT_FOLLOWS: u8 = 0;

/// Where in the log a dump starts.
pub enum Start<'a> {
    At {
        file: &'a str,
        offset: u64,
    },
    /// At the first transaction that is not among these.
    After(&'a Gtids),
}

/// A connection over which the server sends its log.
pub struct Dump {
    packets: Packets,
    decoder: Decoder,
    message: Message,
    steps_in_turn: usize,
}

/// What the message that is being received holds.
enum Message {
    NotBegun,
    Event,
    /// An error, or the end of the stream.
    Other(Vec<u8>),
}

impl Dump {
    /// Connects to the session's server with the session's options, and ends the session.
    pub async fn open(mut session: Session, start: Start<'_>) -> Result<Self, Error> {
        let identity: Vec<u8> = session.row(IDENTITY).await?;
        let (options, flavor) = (session.conn.opts().clone(), session.flavor);
        drop(session);
        let mut connection = timeout(TIME_LIMIT, Connection::open(&options, DUMP_DATABASE)).await??;
        if connection.value(IDENTITY).await? != identity {
            return Err(Error::Unavailable("the address leads to more than one server".into()));
        }
        let packets = request_log(connection, flavor, start).await.map_err(|error| match error {
            Error::Denied { message, .. } => {
                Error::Denied { message: format!("the log can't be read: {message}"), fix: GRANT_FIX }
            }
            other => other,
        })?;
        Ok(Self { packets, decoder: Decoder::default(), message: Message::NotBegun, steps_in_turn: 0 })
    }

    /// The next event, if it has arrived and little work is left to do on it.
    #[inline]
    pub fn arrived(&mut self) -> Result<Option<Event>, Error> {
        loop {
            if let Some(event) = self.decode_buffered()? {
                return Ok(Some(event));
            }
            if self.is_turn_over() || !self.read_arrived()? {
                return Ok(None);
            }
        }
    }

    /// Puts the next event into `event`, if it is a usual one and has been read whole. This spares the allocation and
    /// the moves of [`Self::arrived`], which take longer than all else that such an event needs.
    #[inline]
    pub fn take_whole(&mut self, event: &mut Event) -> bool {
        // The end of a message is noticed only when the next is asked for.
        if matches!(self.message, Message::Event)
            && self.decoder.is_between_events()
            && self.packets.take_end()
        {
            self.message = Message::NotBegun;
        }
        let decode =
            |message: &[u8]| self.decoder.decode_whole(message.strip_prefix(&[EVENT_FOLLOWS])?, event);
        matches!(self.message, Message::NotBegun) && self.packets.offer_whole(decode).is_some()
    }

    /// Returns whether the socket had more.
    #[cold]
    fn read_arrived(&mut self) -> Result<bool, Error> {
        Ok(self.packets.read_more().now_or_never().transpose()?.is_some())
    }

    /// The next event, however long it takes, as long as bytes keep coming. Nothing is lost if it is
    /// cancelled.
    pub async fn wait(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.decode_buffered()? {
                return Ok(event);
            }
            if self.is_turn_over() {
                self.steps_in_turn = 0;
                tokio::task::yield_now().await;
            } else {
                self.packets.read_more().await?;
            }
        }
    }

    /// Called after a preview, drops the rows of the announced event as they arrive.
    pub fn discard_rows(&mut self) {
        self.decoder.discard_rows();
    }

    fn is_turn_over(&self) -> bool {
        self.steps_in_turn >= STEPS_PER_TURN
    }

    /// `None` if more must be read from the socket, or the turn is over.
    #[inline]
    fn decode_buffered(&mut self) -> Result<Option<Event>, Error> {
        while !self.is_turn_over() {
            let event = if self.decoder.has_output() {
                self.decoder.decode(&mut &[][..])?
            } else {
                let Some(bytes) = self.message.event_bytes(&mut self.packets, &self.decoder)? else { break };
                let mut rest = bytes;
                let event = self.decoder.decode(&mut rest)?;
                let taken = bytes.len() - rest.len();
                self.packets.consume(taken);
                event
            };
            if event.is_some() {
                return Ok(event);
            }
            self.steps_in_turn += 1;
        }
        Ok(None)
    }
}

impl Message {
    /// The next bytes that belong to an event. `None` if more must be read from the socket.
    #[inline]
    fn event_bytes<'a>(
        &mut self,
        packets: &'a mut Packets,
        decoder: &Decoder,
    ) -> Result<Option<&'a [u8]>, Error> {
        loop {
            match (packets.piece(), &mut *self) {
                (Chunk::NotYetRead, _) => return Ok(None),
                (Chunk::Bytes, Self::Event) => return Ok(Some(packets.bytes())),
                (Chunk::Bytes, Self::NotBegun) if packets.bytes()[0] == EVENT_FOLLOWS => {
                    packets.consume(1);
                    *self = Self::Event;
                }
                (Chunk::Bytes, Self::NotBegun) => *self = Self::Other(Vec::new()),
                (Chunk::Bytes, Self::Other(message)) => packets.append_to(message)?,
                (Chunk::End, Self::Event) if decoder.is_between_events() => *self = Self::NotBegun,
                (Chunk::End, Self::Event | Self::NotBegun) => {
                    return Err(Error::Garbled("an event is shorter than its header says".into()));
                }
                (Chunk::End, Self::Other(message)) => {
                    checked(std::mem::take(message))?;
                    return Err(Error::Unavailable("the server ended the stream".into()));
                }
            }
        }
    }
}

async fn request_log(mut connection: Connection, flavor: Flavor, start: Start<'_>) -> Result<Packets, Error> {
    connection.run(SETTINGS).await?;
    // Two readers with one id would disconnect each other.
    let id = fastrand::u32(1 << 24..1 << 31);
    let request = BinlogRequest::new(id);
    let request = match (start, flavor) {
        (Start::At { file, offset }, _) => request.with_filename(file.as_bytes()).with_pos(offset),
        (Start::After(gtids), Flavor::Mariadb) => {
            connection.run(&format!("SET @slave_connect_state = '{gtids}'")).await?;
            request
        }
        // Leaving a GTID out of the set is safe: the dump only starts earlier.
        (Start::After(gtids), Flavor::Mysql) => request.with_use_gtid(true).with_sids(Vec::from_iter(
            gtids.to_string().split(',').filter_map(|set| set.parse::<Sid>().ok()),
        )),
    };
    connection.command(&ComRegisterSlave::new(id)).await?;
    connection.into_stream(&request.as_cmd()).await
}
