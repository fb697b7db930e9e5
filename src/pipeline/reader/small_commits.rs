//! The events of ordinary small commits, which never have to wait for anything.
//!
//! They are dealt with in a plain loop, because making a future for each would take longer than its work.

use super::rows::BATCH_BYTES;
use super::{BULK_BYTES, BYTES_PER_TURN, Reader};
use crate::mysql::{Error, Event, LogItem, RawRows};

/// A row event of this size can't make a batch much too large.
const FEW_ROWS_BYTES: usize = 1024;

impl Reader {
    /// Like [`Self::next`], but first deals with as many events of small commits as have arrived.
    pub(super) async fn next_after_small_commits(&mut self) -> Result<(), Error> {
        let mut event = Event::default();
        match self.follow_small_commits(&mut event)? {
            Some(item) => self.deal_with(&event, item).await,
            None if self.stale.size() >= BATCH_BYTES => {
                self.flush().await;
                Ok(())
            }
            None => self.next().await,
        }
    }

    /// If it stops at an event that it can't deal with, that is in `event`, and what it means is returned.
    fn follow_small_commits(&mut self, event: &mut Event) -> Result<Option<LogItem>, Error> {
        if self.xa.is_some() || self.is_bulk || self.retry_at.is_some() {
            return Ok(None);
        }
        while self.bytes_read <= BYTES_PER_TURN
            && self.transaction_bytes <= BULK_BYTES
            && self.log.take_whole(event)
        {
            let item = self.decode(event)?;
            if !self.follow_if_plain(event, &item) {
                return Ok(Some(item));
            }
            if self.log.ends_transaction(event) {
                self.reach_edge();
            } else if matches!(item, LogItem::Rows { .. }) && self.stale.size() >= BATCH_BYTES {
                break;
            }
        }
        Ok(None)
    }

    /// Returns whether it has dealt with the event. If not, it may have added some of its keys, which does no harm.
    #[inline(always)]
    fn follow_if_plain(&mut self, event: &Event, item: &LogItem) -> bool {
        match *item {
            LogItem::Begin { committed, xa: None } => {
                self.begin_transaction(committed);
                true
            }
            LogItem::TableMap { table_id } => self.knows_table_map(table_id, event.data()),
            LogItem::Rows { table_id, format }
                if event.data().len() <= FEW_ROWS_BYTES && !format.compressed =>
            {
                self.apply_few_rows(table_id, RawRows::new(event, format)).is_some()
            }
            LogItem::End { .. } | LogItem::Nothing => true,
            _ => false,
        }
    }
}
