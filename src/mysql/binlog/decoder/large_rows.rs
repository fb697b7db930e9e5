//! The body of a large row event, of which at most one copy is kept in memory.

use flate2::{Decompress, FlushDecompress, Status};

use super::{Header, STEP_BYTES, take_up_to};
use crate::mysql::binlog::cursor::Cursor;
use crate::mysql::binlog::event::{Condition, Event, RowsFormat};

/// A preview has the table's id and the flags.
const PREVIEW_BYTES: usize = 8;

/// Collects a row event's body, and inflates it on the way if MariaDB compressed it.
///
/// If the rows are not wanted, can't be inflated or don't fit in memory, the event keeps only the bytes
/// of its preview. Whoever then tries to read rows from it finds that it can't, and must assume
/// that any row changed.
pub struct LargeRows {
    format: RowsFormat,
    length: usize,
    data: Vec<u8>,
    stage: Stage,
}

enum Stage {
    BeforePreview,
    /// Memory is asked for only now, when the rows have not been discarded.
    AfterPreview,
    Copying,
    Inflating {
        zlib: Decompress,
        final_length: usize,
        has_output: bool,
    },
    Inflated,
    Discarding,
}

impl LargeRows {
    pub fn new(format: RowsFormat, length: usize) -> Self {
        Self { format, length, data: Vec::new(), stage: Stage::BeforePreview }
    }

    /// Takes some of the input. Returns the preview when that is ready.
    pub fn read(&mut self, input: &mut &[u8], header: Header) -> Option<Event> {
        match self.stage {
            Stage::BeforePreview => {
                self.data.extend_from_slice(take_up_to(input, PREVIEW_BYTES - self.data.len()));
                if self.data.len() == PREVIEW_BYTES {
                    self.stage = Stage::AfterPreview;
                    let mut preview = Event::new(header, self.data.clone());
                    preview.condition = Condition::Preview;
                    return Some(preview);
                }
            }
            Stage::AfterPreview if self.format.compressed => self.find_compressed_rows(input),
            Stage::AfterPreview => self.make_room(self.length, Stage::Copying),
            Stage::Copying => self.data.extend_from_slice(std::mem::take(input)),
            Stage::Inflating { .. } => {
                if self.inflate(input).is_none() {
                    self.discard();
                }
            }
            Stage::Inflated | Stage::Discarding => *input = &[],
        }
        None
    }

    pub fn has_output(&self) -> bool {
        matches!(self.stage, Stage::Inflating { has_output: true, .. })
    }

    pub fn discard(&mut self) {
        self.data.truncate(PREVIEW_BYTES);
        self.data.shrink_to_fit();
        self.stage = Stage::Discarding;
    }

    pub fn into_event(mut self, header: Header) -> Event {
        match self.stage {
            Stage::Copying => {}
            Stage::Inflated => return Event::new(self.format.without_compression(header), self.data),
            _ => self.discard(),
        }
        Event::new(header, self.data)
    }

    fn make_room(&mut self, total: usize, next: Stage) {
        match self.data.try_reserve_exact(total - self.data.len()) {
            Ok(()) => self.stage = next,
            Err(_) => self.discard(),
        }
    }

    /// Takes bytes until the zlib stream starts.
    fn find_compressed_rows(&mut self, input: &mut &[u8]) {
        while let Some(&byte) = input.split_off_first() {
            self.data.push(byte);
            let mut head = Cursor(&self.data);
            let Some(_) = self.format.read_columns(&mut head) else { continue };
            let rows_start = self.data.len() - head.0.len();
            let Some(length) = head.inflated_length() else { continue };
            self.data.truncate(rows_start);
            let final_length = rows_start.saturating_add(length);
            let inflating = Stage::Inflating { zlib: Decompress::new(true), final_length, has_output: false };
            // With a byte to spare, zlib can always reach the end of its stream, or show that it is too long.
            self.make_room(final_length.saturating_add(1), inflating);
            return;
        }
    }

    /// `None` if the stream is damaged.
    fn inflate(&mut self, input: &mut &[u8]) -> Option<()> {
        let Stage::Inflating { zlib, final_length, has_output } = &mut self.stage else { return None };
        let (start, read_before, written_before) = (self.data.len(), zlib.total_in(), zlib.total_out());
        let room = STEP_BYTES.min(*final_length + 1 - start);
        self.data.resize(start + room, 0);
        let status = zlib.decompress(input, &mut self.data[start..], FlushDecompress::None).ok()?;
        let written = (zlib.total_out() - written_before) as usize;
        take_up_to(input, (zlib.total_in() - read_before) as usize);
        self.data.truncate(start + written);
        // zlib may hold more output, unless it has just given none.
        *has_output = written > 0;
        if status != Status::StreamEnd {
            return (self.data.len() <= *final_length).then_some(());
        }
        let has_its_length = self.data.len() == *final_length;
        self.stage = Stage::Inflated;
        has_its_length.then_some(())
    }
}
