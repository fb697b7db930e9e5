//! The body of MySQL's compressed transaction: some fields, and then its events in one zstd stream.

use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, ResetDirective};

use super::{Decoder, STEP_BYTES, take_up_to};
use crate::mysql::binlog::cursor::Cursor;
use crate::mysql::binlog::event::Event;

/// Today's fields take under 40 bytes.
const MAX_FIELDS_BYTES: usize = 1024;

/// Gives the events of a compressed transaction while its bytes arrive.
pub struct Payload {
    stage: Stage,
    zstd: DCtx<'static>,
    /// What was last decompressed, and how much of it the decoder has taken.
    plain: Vec<u8>,
    plain_taken: usize,
    plain_total: usize,
    events: Decoder,
}

enum Stage {
    Fields(Vec<u8>),
    Events(Fields),
    Failed,
}

#[derive(Clone, Copy)]
struct Fields {
    is_compressed: bool,
    plain_length: Option<usize>,
}

impl Default for Payload {
    fn default() -> Self {
        Self::with_buffers(DCtx::create(), Vec::with_capacity(STEP_BYTES))
    }
}

impl Payload {
    fn with_buffers(zstd: DCtx<'static>, plain: Vec<u8>) -> Self {
        let events = Decoder { is_nested: true, ..Decoder::default() };
        Self { stage: Stage::Fields(Vec::new()), zstd, plain, plain_taken: 0, plain_total: 0, events }
    }

    /// Makes it ready for another transaction, unless this one was large: zstd would keep its window,
    /// which has up to 128 MiB.
    pub fn recycle(mut self: Box<Self>) -> Option<Box<Self>> {
        if self.plain_total > STEP_BYTES {
            return None;
        }
        self.zstd.reset(ResetDirective::SessionOnly).ok()?;
        self.plain.clear();
        *self = Self::with_buffers(self.zstd, self.plain);
        Some(self)
    }

    /// Takes some of the input. Returns the next event if that completes one.
    pub fn read(&mut self, input: &mut &[u8]) -> Option<Event> {
        if let Stage::Fields(_) = self.stage {
            self.read_fields(input);
        }
        match self.stage {
            Stage::Fields(_) => {}
            Stage::Events(fields) => match self.read_event(input, fields) {
                Some(event) => return event,
                None => self.stage = Stage::Failed,
            },
            Stage::Failed => *input = &[],
        }
        None
    }

    pub fn has_output(&self) -> bool {
        // A full buffer means that zstd may hold more.
        let may_have_more = self.has_plain_left() || self.plain.len() == self.plain.capacity();
        matches!(self.stage, Stage::Events(_)) && may_have_more
    }

    pub fn discard_rows(&mut self) {
        self.events.discard_rows();
    }

    /// Whether all of the transaction's events have been given.
    pub fn is_complete(&self) -> bool {
        let Stage::Events(fields) = self.stage else { return false };
        self.events.is_between_events() && fields.plain_length.is_none_or(|length| length == self.plain_total)
    }

    fn has_plain_left(&self) -> bool {
        self.plain_taken < self.plain.len() || self.events.has_output()
    }

    fn read_fields(&mut self, input: &mut &[u8]) {
        while let Stage::Fields(bytes) = &mut self.stage
            && let Some(&byte) = input.split_off_first()
        {
            bytes.push(byte);
            if usize::from(byte) == Fields::END
                && let Some(fields) = Fields::parse(bytes)
            {
                self.stage = Stage::Events(fields);
            } else if bytes.len() > MAX_FIELDS_BYTES {
                self.stage = Stage::Failed;
            }
        }
    }

    /// `None` if the stream is damaged.
    fn read_event(&mut self, input: &mut &[u8], fields: Fields) -> Option<Option<Event>> {
        if !self.has_plain_left() {
            self.refill(input, fields)?;
        }
        let mut rest = &self.plain[self.plain_taken..];
        let mut event = self.events.decode(&mut rest).ok()?;
        self.plain_taken = self.plain.len() - rest.len();
        if let Some(event) = &mut event {
            event.is_nested = true;
        }
        Some(event)
    }

    fn refill(&mut self, input: &mut &[u8], fields: Fields) -> Option<()> {
        self.plain.clear();
        self.plain_taken = 0;
        if fields.is_compressed {
            let mut source = InBuffer::around(input);
            self.zstd.decompress_stream(&mut OutBuffer::around(&mut self.plain), &mut source).ok()?;
            let taken = source.pos();
            take_up_to(input, taken);
        } else {
            self.plain.extend_from_slice(take_up_to(input, STEP_BYTES));
        }
        self.plain_total += self.plain.len();
        Some(())
    }
}

impl Fields {
    const END: usize = 0;
    const ALGORITHM: usize = 2;
    const PLAIN_LENGTH: usize = 3;
    const ZSTD: usize = 0;
    const NO_COMPRESSION: usize = 255;

    /// Each field is a tag, a length and a value. `None` if they are cut short, or the algorithm is unknown.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut bytes = Cursor(bytes);
        let (mut algorithm, mut plain_length) = (None, None);
        loop {
            match bytes.packed()? {
                Self::END => break,
                Self::ALGORITHM => algorithm = Cursor(bytes.counted()?).packed(),
                Self::PLAIN_LENGTH => plain_length = Cursor(bytes.counted()?).packed(),
                _ => _ = bytes.counted()?,
            }
        }
        match algorithm? {
            Self::ZSTD => Some(Self { is_compressed: true, plain_length: Some(plain_length?) }),
            Self::NO_COMPRESSION => Some(Self { is_compressed: false, plain_length: None }),
            _ => None,
        }
    }
}
