//! The connection over which events come, and where in the log each one ends.

use std::sync::Arc;

use mysql_async::binlog::events::FormatDescriptionEvent;

use super::dump::{Dump, Start};
use super::event::{Event, Kind};
use super::locate::locate;
use crate::change::{Gtids, LogEnd, LogFile, Position};
use crate::config;
use crate::mysql::identity::share_server_id;
use crate::mysql::visibility::becomes_visible_soon;
use crate::mysql::{Error, Session, identity_fits, may_have_moved};

/// Where a file's events start.
pub(super) const FIRST_OFFSET: u64 = 4;
/// Set on events that the server makes up for the stream.
const ARTIFICIAL_FLAG: u16 = 0x20;

/// The log's events from some position on.
pub struct Stream {
    events: Dump,
    /// Where the last event ended.
    pub at: Position,
    next_file: Option<String>,
}

/// The end of the log, as a place to resume from. Getting it proves that the log can be read.
pub async fn current_position(config: &config::Mysql) -> Result<Position, Error> {
    let (mut session, for_stream) = tokio::try_join!(Session::open(config), Session::open(config))?;
    let end = Stream::from_end(for_stream).await?.at;
    Ok(Position { gtids: gtids_so_far(&mut session).await?.map(Arc::new), ..end })
}

/// The GTIDs of at least the transactions that are in the log now, unless one is slow to commit.
pub async fn gtids_so_far(session: &mut Session) -> Result<Option<Gtids>, Error> {
    if session.gtids().await?.is_some() {
        becomes_visible_soon(session).await?;
    }
    session.gtids().await
}

/// When the server started, if it began the log's last file then and has logged no row up to `end`.
pub async fn rowless_since_start(session: Session, end: &LogEnd) -> Result<Option<u32>, Error> {
    let mut events = Dump::open(session, Start::At { file: &end.file, offset: FIRST_OFFSET }).await?;
    let mut started = None;
    loop {
        let event = events.wait().await?;
        match Kind::of(event.header.code, 0) {
            Kind::FormatDescription => {
                let description =
                    event.read_event::<FormatDescriptionEvent>().map_err(mysql_async::Error::from)?;
                // Only the file that a start begins has this time.
                match description.create_timestamp() {
                    0 => return Ok(None),
                    time => started = Some(time),
                }
            }
            Kind::TableMap | Kind::Payload => return Ok(None),
            _ => {}
        }
        if u64::from(event.header.log_pos) >= end.offset {
            return Ok(started);
        }
    }
}

impl Stream {
    pub async fn from_end(mut session: Session) -> Result<Self, Error> {
        let LogEnd { file, offset, .. } = session.log_end().await?;
        Self::open(session, file, offset).await
    }

    /// `seen` is how far the log had been read, if that is further.
    pub async fn resume(
        mut session: Session,
        from: &Position,
        seen: Option<&Position>,
    ) -> Result<Self, Error> {
        // What readers saw of lost transactions may be in the cache, and no event will take it back.
        let (server, galera_shares_gtids) = (session.server.clone(), session.galera_shares_gtids().await?);
        // Galera's nodes tend to be set up alike, and to begin their files together.
        let is_own = |position: &Position| match galera_shares_gtids {
            Some(_) => identity_fits(&position.file.server, &server),
            None => may_have_moved(&position.file.server, &server),
        };
        for known in [from].into_iter().chain(seen).filter(|known| !is_own(known)) {
            let lost = |why| {
                Error::LostLog(format!("the log was that of the server {}, and {why}", known.file.server))
            };
            if galera_shares_gtids == Some(false) {
                return Err(lost("this Galera node numbers its own GTIDs, as wsrep_gtid_mode is off"));
            }
            if galera_shares_gtids.is_none() && share_server_id(&known.file.server, &server) {
                return Err(lost("this is another with the same server_id, whose GTIDs only look alike"));
            }
            let gtids = known
                .gtids
                .as_ref()
                .ok_or_else(|| lost("there are no GTIDs to find the place in this one's"))?;
            if !session.has_all(gtids).await? {
                return Err(lost("this one lacks some of its transactions"));
            }
        }
        if let Some(gtids) = &from.gtids
            && !gtids.contains(&session.unlogged().await?)
        {
            return Err(Error::LostLog(
                "the server has transactions that its log lacks, and that have not been read".into(),
            ));
        }
        // A crash can cut off the end of this server's own log.
        if let Some(seen) = seen.filter(|seen| is_own(seen) && !seen.is_within(from)) {
            Box::pin(Self::resume(session.connect_again().await?, seen, None)).await?;
        }
        let (file, offset) = match &from.gtids {
            Some(gtids) if !is_own(from) => locate(session.connect_again().await?, gtids).await?,
            _ => (from.file.name.clone(), from.offset),
        };
        let stream = Self::open(session, file, offset).await?;
        if is_own(from) && stream.at.file.born != from.file.born {
            return Err(Error::LostLog(format!(
                "{} is not the file that it was: the log was reset",
                from.file.name
            )));
        }
        Ok(stream)
    }

    async fn open(session: Session, name: String, offset: u64) -> Result<Self, Error> {
        // The request has 32 bits for it. Reading a file again does no harm.
        let offset = if u32::try_from(offset).is_ok() { offset } else { FIRST_OFFSET };
        let server = session.server.clone();
        let mut events = Dump::open(session, Start::At { file: &name, offset }).await?;
        let born = loop {
            let header = events.wait().await?.header;
            if Kind::of(header.code, 0) == Kind::FormatDescription {
                break header.timestamp;
            }
        };
        Ok(Self {
            events,
            at: Position { file: Arc::new(LogFile { server, name, born }), offset, gtids: None },
            next_file: None,
        })
    }

    /// The next event, if it has arrived.
    #[inline]
    pub fn arrived(&mut self) -> Option<Result<Event, Error>> {
        self.events.arrived().transpose()
    }

    /// See [`Dump::take_whole`].
    #[inline]
    pub fn take_whole(&mut self, event: &mut Event) -> bool {
        self.events.take_whole(event)
    }

    /// The next event. It fails on a long silence, but not on an event that is slow to arrive.
    pub async fn wait(&mut self) -> Result<Event, Error> {
        self.events.wait().await
    }

    /// Called after a preview, drops the rows of the announced event as they arrive.
    pub fn discard_rows(&mut self) {
        self.events.discard_rows();
    }

    /// Moves past an event. A compressed transaction is passed only after the events that it holds.
    #[inline]
    pub fn pass(&mut self, event: &Event, kind: Kind) {
        let header = event.header;
        match kind {
            _ if event.is_nested => {}
            Kind::Heartbeat => {}
            // The file's own notice comes before the one that the server makes up.
            Kind::Rotate => {
                let name = event.data().get(8..).unwrap_or_default();
                self.next_file.get_or_insert_with(|| String::from_utf8_lossy(name).into_owned());
            }
            Kind::FormatDescription if let Some(name) = self.next_file.take() => {
                let file =
                    Arc::new(LogFile { server: self.at.file.server.clone(), name, born: header.timestamp });
                self.at = Position { file, offset: u64::from(header.log_pos).max(FIRST_OFFSET), gtids: None };
            }
            // MariaDB 11.4 gives no position within a transaction.
            _ if header.log_pos == 0 || header.flags & ARTIFICIAL_FLAG != 0 => {}
            // What heads a file may be sent again to a reader that resumes further on.
            Kind::FormatDescription | Kind::Inert if u64::from(header.log_pos) < self.at.offset => {}
            // Positions have 32 bits, and one transaction can take a file past that.
            _ => self.at.offset += u64::from(header.log_pos.wrapping_sub(self.at.offset as u32)),
        }
    }
}
