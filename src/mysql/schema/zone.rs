//! The time zone in which the server prints a TIMESTAMP. Its name does not settle that (`SYSTEM`,
//! `CST`), so the offsets themselves are asked for.

use super::numbers;
use crate::change::Zone;
use crate::mysql::{Error, Session};

const DAY: i64 = Zone::DAY;
const LAST_DAY: i64 = Zone::LAST_DAY;

fn offset_at(moment: &str) -> String {
    format!("TIMESTAMPDIFF(SECOND, '1970-01-01 00:00:00', FROM_UNIXTIME({moment})) - ({moment})")
}

impl Zone {
    pub async fn read(session: &mut Session) -> Result<Self, Error> {
        session.run("SET time_zone = @@GLOBAL.time_zone").await?;
        let sql = format!(
            "SELECT {} FROM {} WHERE n <= {LAST_DAY} ORDER BY n",
            offset_at(&format!("n * {DAY}")),
            numbers()
        );
        let daily: Vec<i64> = session.rows(&sql).await?;

        // Each change lies after `before` and at or before `at`. Halve all those spans together.
        let changed = daily.windows(2).zip(0..).filter(|(pair, _)| pair[0] != pair[1]);
        let mut changes: Vec<_> = changed.map(|(pair, day)| (day * DAY, (day + 1) * DAY, pair[1])).collect();
        while changes.iter().any(|(before, at, _)| at - before > 1) {
            let probe = |(index, (before, at, _)): (usize, &(i64, i64, i64))| {
                format!("SELECT {index}, {}", offset_at(&before.midpoint(*at).to_string()))
            };
            let sql =
                changes.iter().enumerate().map(probe).collect::<Vec<_>>().join(" UNION ALL ") + " ORDER BY 1";
            let found: Vec<(usize, i64)> = session.rows(&sql).await?;
            for ((before, at, offset), (_, found)) in changes.iter_mut().zip(found) {
                let middle = before.midpoint(*at);
                if found == *offset {
                    *at = middle;
                } else {
                    *before = middle;
                }
            }
        }
        let first = daily.first().map(|offset| (0, *offset));
        Ok(Self(first.into_iter().chain(changes.into_iter().map(|(_, at, offset)| (at, offset))).collect()))
    }
}
