//! An event, and its kinds by the codes of MySQL and (from 160 on) MariaDB.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use mysql_async::binlog::BinlogVersion;
use mysql_async::binlog::events::{FormatDescriptionEvent, GtidEvent};
use mysql_common::binlog::{BinlogCtx, BinlogEvent};
use mysql_common::io::ParseBuf;

use super::cursor::Cursor;
use crate::change::{ChangeKind, Origin, Xid};

/// The server says that a reader which does not know the event may pass over it.
const IGNORABLE_FLAG: u16 = 0x80;

/// What every event starts with.
#[derive(Clone, Copy, Default)]
pub struct Header {
    pub timestamp: u32,
    /// The event's type. See [`Kind::of`].
    pub code: u8,
    pub server_id: u32,
    /// With the header and any checksum.
    pub size: u32,
    /// Where the event ends in its file.
    pub log_pos: u32,
    pub flags: u16,
}

impl Header {
    pub const LEN: usize = 19;

    #[inline]
    pub fn parse(bytes: &[u8; Self::LEN]) -> Self {
        let word = |at: usize| u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
        let flags = u16::from_le_bytes([bytes[17], bytes[18]]);
        Self {
            timestamp: word(0),
            code: bytes[4],
            server_id: word(5),
            size: word(9),
            log_pos: word(13),
            flags,
        }
    }
}

/// One event of the log, without its checksum.
#[derive(Default)]
pub struct Event {
    pub header: Header,
    data: Vec<u8>,
    pub condition: Condition,
    /// Whether it comes out of a compressed transaction. It then has no position of its own, and the
    /// checksum that covers it has yet to be checked.
    pub is_nested: bool,
}

/// How far an event can be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    #[default]
    Sound,
    /// Only the table's id, of a large row event that comes next. Its rows can still be discarded.
    Preview,
    FailedChecksum,
    /// A compressed transaction, not all of whose events could be given.
    Undecodable,
}

impl Event {
    pub fn new(header: Header, data: Vec<u8>) -> Self {
        Self { header, data, condition: Condition::Sound, is_nested: false }
    }

    /// Makes it a sound event of the stream itself, in the memory that it has.
    #[inline]
    pub(super) fn replace(&mut self, header: Header, data: &[u8]) {
        (self.header, self.condition, self.is_nested) = (header, Condition::Sound, false);
        self.data.clear();
        self.data.extend_from_slice(data);
    }

    /// The event's body.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Parses it as one of the client library's types.
    pub fn read_event<'a, T: BinlogEvent<'a>>(&'a self) -> io::Result<T> {
        /// The fixed parts of the events that are parsed have had one length since MySQL 5.0.
        static FORMAT: LazyLock<FormatDescriptionEvent> =
            LazyLock::new(|| FormatDescriptionEvent::new(BinlogVersion::Version4));
        let size = Header::LEN + self.data.len();
        ParseBuf(&self.data).parse(BinlogCtx::new(size, &FORMAT, self.header.code))
    }
}

/// The type of an event, as far as reading the log depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Rotate,
    FormatDescription,
    Heartbeat,
    MysqlGtid,
    MariadbGtid,
    Commit,
    XaPrepare,
    /// A compressed transaction. It comes after the events that it holds, and has no data.
    Payload,
    Query {
        compressed: bool,
    },
    /// `LOAD DATA` logged as a statement.
    Load,
    TableMap,
    Rows(RowsFormat),
    /// Changes no row.
    Inert,
    /// Includes the server's own notice that events are missing.
    Unknown,
}

/// What a row event does, and which variant of the encoding it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowsFormat {
    pub kind: ChangeKind,
    pub has_extra_data: bool,
    pub compressed: bool,
    /// An update in which JSON columns may hold differences instead of values.
    pub partial: bool,
}

impl RowsFormat {
    /// Reads what comes before the rows. Returns the number of columns, and which of them each row's
    /// first image has, and an update's second.
    #[inline]
    pub fn read_columns<'a>(self, data: &mut Cursor<'a>) -> Option<(usize, [&'a [u8]; 2])> {
        data.take(8)?;
        if self.has_extra_data {
            let length = data.number(2)?.checked_sub(2)?;
            data.take(length as usize)?;
        }
        let count = data.packed()?;
        let first = data.take(count.div_ceil(8))?;
        let second = if self.kind == ChangeKind::Update { data.take(first.len())? } else { &[] };
        Some((count, [first, second]))
    }

    /// The header of such an event once its rows have been inflated.
    pub fn without_compression(self, header: Header) -> Header {
        let first = if self.has_extra_data { 30 } else { 23 };
        let code = match self.kind {
            ChangeKind::Insert => first,
            ChangeKind::Update => first + 1,
            ChangeKind::Delete => first + 2,
        };
        Header { code, ..header }
    }
}

impl Kind {
    #[inline]
    pub fn of(code: u8, flags: u16) -> Self {
        let rows = |first: u8, has_extra_data, compressed| {
            let kind =
                [ChangeKind::Insert, ChangeKind::Update, ChangeKind::Delete][usize::from(code - first)];
            Self::Rows(RowsFormat { kind, has_extra_data, compressed, partial: false })
        };
        match code {
            2 => Self::Query { compressed: false },
            4 => Self::Rotate,
            15 => Self::FormatDescription,
            16 => Self::Commit,
            18 => Self::Load,
            19 => Self::TableMap,
            23..=25 => rows(23, false, false),
            27 | 41 => Self::Heartbeat,
            30..=32 => rows(30, true, false),
            33 | 34 | 42 => Self::MysqlGtid,
            38 => Self::XaPrepare,
            39 => Self::Rows(RowsFormat {
                kind: ChangeKind::Update,
                has_extra_data: true,
                compressed: false,
                partial: true,
            }),
            40 => Self::Payload,
            162 => Self::MariadbGtid,
            165 => Self::Query { compressed: true },
            166..=168 => rows(166, false, true),
            169..=171 => rows(169, true, true),
            // Stop; a statement's variables and files; the text of a row change; GTID lists;
            // group replication's notes; MariaDB's checkpoints and its start of encryption.
            3 | 5 | 9 | 11 | 13 | 14 | 17 | 28 | 29 | 35..=37 | 160 | 161 | 163 | 164 => Self::Inert,
            _ if flags & IGNORABLE_FLAG != 0 => Self::Inert,
            _ => Self::Unknown,
        }
    }
}

/// The id in MySQL's GTID event. `None` if the transaction has none.
pub fn mysql_gtid(event: &Event) -> Option<(Origin, u64)> {
    match event.header.code {
        33 => {
            let mut data = Cursor(event.data().get(1..)?);
            Some((
                Origin::Mysql { uuid: data.take(16)?.try_into().ok()?, tag: String::new() },
                data.number(8)?,
            ))
        }
        42 => {
            let gtid: GtidEvent = event.read_event().ok()?;
            Some((
                Origin::Mysql { uuid: gtid.sid(), tag: gtid.tag().map_or("", |tag| tag.as_str()).into() },
                gtid.gno(),
            ))
        }
        _ => None,
    }
}

/// When the transaction that a GTID event begins was committed on this server, since 1970. MariaDB
/// gives only the second in which its last statement began.
pub fn commit_time(event: &Event) -> Duration {
    /// The time comes after the flags, the id and the logical clock. Its top bit is a flag.
    const COMMIT_TIME_AT: usize = 42;
    let micros = match event.header.code {
        33 | 34 => event.data().get(COMMIT_TIME_AT..).and_then(|data| Cursor(data).number(7)),
        42 => event.read_event::<GtidEvent>().ok().map(|gtid| gtid.immediate_commit_timestamp()),
        _ => None,
    };
    let seconds = Duration::from_secs(event.header.timestamp.into());
    micros.map_or(seconds, |micros| Duration::from_micros(micros & !(1 << 55)))
}

/// MariaDB's GTID event, which also stands for `BEGIN` and `XA START`.
pub struct MariadbGtid {
    /// One statement follows, and no commit.
    pub standalone: bool,
    pub domain: u32,
    pub number: u64,
    pub starts_xa: Option<Xid>,
}

impl MariadbGtid {
    pub fn parse(data: &[u8]) -> Option<Self> {
        const STANDALONE: u8 = 1;
        const HAS_COMMIT_ID: u8 = 2;
        const PREPARED_XA: u8 = 64;
        let mut data = Cursor(data);
        let (number, domain) = (data.number(8)?, data.number(4)? as u32);
        let flags = data.byte()?;
        let mut starts_xa = None;
        if flags & PREPARED_XA != 0 {
            data.take(if flags & HAS_COMMIT_ID != 0 { 8 } else { 0 })?;
            let (format, global, branch) = (data.number(4)?, data.byte()?, data.byte()?);
            let (global, branch) =
                (hex::encode(data.take(global.into())?), hex::encode(data.take(branch.into())?));
            starts_xa = Some(format!("x'{global}',x'{branch}',{format}").into_bytes());
        }
        Some(Self { standalone: flags & STANDALONE != 0, domain, number, starts_xa })
    }
}
