//! From bytes to events, in pieces of any size, holding as little as it can. It does no I/O.

mod large_rows;
mod payload;

use crc32fast::Hasher;
use large_rows::LargeRows;
use payload::Payload;

use super::event::{Condition, Event, Header, Kind};
use crate::mysql::Error;

/// An event's body of this size is held only if it is needed. One call decompresses no more than this.
pub const STEP_BYTES: usize = 128 << 10;
const CHECKSUM_BYTES: usize = 4;

/// Puts events together from a stream of bytes, and checks their checksums.
///
/// Besides each event of the stream, it gives a preview before a large row event, and the events of a
/// compressed transaction before the event that holds them.
#[derive(Default)]
pub struct Decoder {
    /// Whether events end in a checksum, as the last format description says.
    has_checksums: bool,
    /// Whether the stream is the content of a compressed transaction.
    is_nested: bool,
    /// The bytes so far of a header or a checksum that is incomplete.
    partial: Vec<u8>,
    incoming: Option<Incoming>,
    /// The decompressor of the last compressed transaction, kept because a new one is slow to set up.
    spare_payload: Option<Box<Payload>>,
}

/// An event whose header has come.
struct Incoming {
    header: Header,
    body: Body,
    left_in_body: usize,
    /// The checksum so far, if it is to be checked.
    checksum: Option<Hasher>,
}

/// What is done with the bytes between an event's header and its checksum.
enum Body {
    Kept(Vec<u8>),
    Discarded,
    LargeRows(Box<LargeRows>),
    Payload(Box<Payload>),
}

impl Decoder {
    /// Takes bytes from the front of the input, up to the end of one event. It may take only some, so
    /// call it again while there is input or `has_output` holds.
    pub fn decode(&mut self, input: &mut &[u8]) -> Result<Option<Event>, Error> {
        let incoming = match &mut self.incoming {
            Some(incoming) => incoming,
            None => {
                let Some(header) = gather(&mut self.partial, input) else { return Ok(None) };
                let incoming = self.begin(&header)?;
                self.incoming.insert(incoming)
            }
        };
        if !incoming.has_whole_body() {
            let early = incoming.read_body(input);
            if early.is_some() || !incoming.has_whole_body() {
                return Ok(early);
            }
        }
        let mut is_intact = true;
        if self.has_checksums {
            let Some(expected) = gather(&mut self.partial, input) else { return Ok(None) };
            is_intact = incoming.checksum.take().is_none_or(|sum| sum.finalize().to_le_bytes() == expected);
        }
        Ok(self.incoming.take().map(|incoming| self.finish(incoming, is_intact)))
    }

    /// The usual case: the bytes are exactly one small, intact event of a transaction. If so, it is put into `event`.
    #[inline]
    pub fn decode_whole(&self, mut bytes: &[u8], event: &mut Event) -> Option<()> {
        use Kind::{Commit, MariadbGtid, MysqlGtid, Query, Rows, TableMap};
        let header = Header::parse(bytes.first_chunk().filter(|_| self.is_between_events())?);
        let is_usual = matches!(
            Kind::of(header.code, 0),
            MysqlGtid | MariadbGtid | Query { .. } | TableMap | Rows(_) | Commit
        );
        if !is_usual || bytes.len() != header.size as usize || bytes.len() >= STEP_BYTES {
            return None;
        }
        if self.has_checksums {
            let (checked, checksum) = bytes.split_last_chunk()?;
            bytes = (crc32fast::hash(checked).to_le_bytes() == *checksum).then_some(checked)?;
        }
        event.replace(header, bytes.get(Header::LEN..)?);
        Some(())
    }

    /// Whether `decode` has work to do on input that it has already taken.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.incoming.as_ref().is_some_and(|incoming| {
            incoming.body.has_output() || incoming.left_in_body == 0 && !self.has_checksums
        })
    }

    #[inline]
    pub fn is_between_events(&self) -> bool {
        self.incoming.is_none() && self.partial.is_empty()
    }

    /// Called after a preview, drops the rows of the announced event as they arrive.
    pub fn discard_rows(&mut self) {
        match self.incoming.as_mut().map(|incoming| &mut incoming.body) {
            Some(Body::LargeRows(rows)) => rows.discard(),
            Some(Body::Payload(payload)) => payload.discard_rows(),
            _ => {}
        }
    }

    fn begin(&mut self, bytes: &[u8; Header::LEN]) -> Result<Incoming, Error> {
        let garbled = |what: &str| Error::Garbled(format!("an event {what}"));
        let header = Header::parse(bytes);
        let kind = Kind::of(header.code, header.flags);
        // Its own last bytes say whether it and the events after it have checksums.
        self.has_checksums &= kind != Kind::FormatDescription;
        let framing = Header::LEN + if self.has_checksums { CHECKSUM_BYTES } else { 0 };
        let length = (header.size as usize)
            .checked_sub(framing)
            .ok_or_else(|| garbled("is shorter than its header"))?;
        let body = match kind {
            Kind::Payload | Kind::FormatDescription if self.is_nested => {
                return Err(garbled("can't be part of a compressed transaction"));
            }
            Kind::Payload => Body::Payload(self.spare_payload.take().unwrap_or_default()),
            Kind::Rows(format) if length >= STEP_BYTES => {
                Body::LargeRows(Box::new(LargeRows::new(format, length)))
            }
            Kind::Inert | Kind::Load | Kind::Unknown if length >= STEP_BYTES => Body::Discarded,
            _ => {
                let mut data = Vec::new();
                data.try_reserve_exact(length).map_err(|_| garbled("is too large for the memory"))?;
                Body::Kept(data)
            }
        };
        // The server makes these up, and does not always give them the file's kind of checksum.
        let is_checked = self.has_checksums && !matches!(kind, Kind::Heartbeat | Kind::Rotate);
        let mut checksum = is_checked.then(Hasher::new);
        if let Some(checksum) = &mut checksum {
            checksum.update(bytes);
        }
        Ok(Incoming { header, body, left_in_body: length, checksum })
    }

    fn finish(&mut self, Incoming { header, body, .. }: Incoming, is_intact: bool) -> Event {
        let mut event = Event::new(header, Vec::new());
        match body {
            Body::Kept(data) => event = Event::new(header, data),
            Body::Discarded => {}
            Body::LargeRows(rows) => event = rows.into_event(header),
            Body::Payload(payload) => {
                if !payload.is_complete() {
                    event.condition = Condition::Undecodable;
                }
                self.spare_payload = payload.recycle();
            }
        }
        if !is_intact {
            event.condition = Condition::FailedChecksum;
        }
        if Kind::of(header.code, 0) == Kind::FormatDescription {
            let algorithm = event.data().iter().nth_back(CHECKSUM_BYTES);
            self.has_checksums = algorithm.is_some_and(|&algorithm| algorithm != 0);
        }
        event
    }
}

impl Incoming {
    fn has_whole_body(&self) -> bool {
        self.left_in_body == 0 && !self.body.has_output()
    }

    /// Returns a preview, or an event out of a compressed transaction, if one is ready.
    fn read_body(&mut self, input: &mut &[u8]) -> Option<Event> {
        let offered = &input[..input.len().min(self.left_in_body)];
        let mut rest = offered;
        let early = match &mut self.body {
            Body::Kept(data) => {
                data.extend_from_slice(std::mem::take(&mut rest));
                None
            }
            Body::Discarded => {
                rest = &[];
                None
            }
            Body::LargeRows(rows) => rows.read(&mut rest, self.header),
            Body::Payload(payload) => payload.read(&mut rest),
        };
        let taken = take_up_to(input, offered.len() - rest.len());
        self.left_in_body -= taken.len();
        if let Some(checksum) = &mut self.checksum {
            checksum.update(taken);
        }
        early
    }
}

impl Body {
    fn has_output(&self) -> bool {
        match self {
            Self::Kept(_) | Self::Discarded => false,
            Self::LargeRows(rows) => rows.has_output(),
            Self::Payload(payload) => payload.has_output(),
        }
    }
}

/// The next `N` bytes, once all have come. Until then they are kept in `partial`.
fn gather<const N: usize>(partial: &mut Vec<u8>, input: &mut &[u8]) -> Option<[u8; N]> {
    if partial.is_empty()
        && let Some((whole, rest)) = input.split_first_chunk()
    {
        *input = rest;
        return Some(*whole);
    }
    partial.extend_from_slice(take_up_to(input, N - partial.len()));
    let whole = partial.as_slice().try_into().ok()?;
    partial.clear();
    Some(whole)
}

fn take_up_to<'a>(input: &mut &'a [u8], length: usize) -> &'a [u8] {
    let taken;
    (taken, *input) = input.split_at(length.min(input.len()));
    taken
}

#[cfg(test)]
mod tests;
