//! The filter `tz:Europe/Berlin`.

use std::rc::Rc;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{Offset, TimeZone};

use super::suggest;
use crate::change::{Column, Zone};

/// The length of `2026-03-09 14:05:00`. A fraction may follow, which is the same in every zone.
const WHOLE_SECONDS: usize = 19;

/// Prints a TIMESTAMP in a given time zone, rather than in the server's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct InTimeZone {
    wanted: TimeZone,
    /// The zone that values come in. Set once the filter is fitted to a column.
    of_server: Option<Rc<Zone>>,
}

impl FromStr for InTimeZone {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        const FORMS: &str = "`tz:UTC`, `tz:Europe/Berlin` or `tz:+08:00`";
        let name = name.trim();
        if name.is_empty() {
            return Err(format!("`tz` needs a time zone, as in {FORMS}"));
        }
        let wanted = match name.starts_with(['+', '-']) {
            true => DateTimeParser::new().parse_time_zone(name),
            false => TimeZone::get(name),
        };
        let wanted = wanted.ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
            let known = Vec::from_iter(jiff::tz::db().available().map(|name| name.to_string()));
            let fix = match known.is_empty() {
                true => "this machine has no time zone database, so install the package tzdata".to_owned(),
                false => suggest(name, known),
            };
            format!("unknown time zone `{}` (write one like {FORMS}); {fix}", name.escape_debug())
        })?;
        Ok(Self { wanted, of_server: None })
    }
}

impl InTimeZone {
    /// `None` unless the column is a TIMESTAMP.
    pub fn fit(&self, column: &Column) -> Option<Self> {
        column.is_timestamp.then(|| Self { wanted: self.wanted.clone(), of_server: column.zone.clone() })
    }

    /// Each time that the printed value can stand for. There are two if it is in the hour that the server's
    /// clock repeats, and none if it is no time, as a zero date is not.
    pub fn readings(&self, printed: &[u8]) -> Option<Vec<Vec<u8>>> {
        let (whole, fraction) = printed.split_at_checked(WHOLE_SECONDS)?;
        let local = Offset::UTC.to_timestamp(DateTimeParser::new().parse_datetime(whole).ok()?).ok()?;
        let print = |moment| {
            let time = self.wanted.to_datetime(Timestamp::from_second(moment).ok()?);
            Some([time.strftime("%F %T").to_string().as_bytes(), fraction].concat())
        };
        self.of_server.as_ref()?.moments(local.as_second()).map(print).collect()
    }
}
