//! Runs `value` queries. A statement for each key is slow, so keys share one where that changes no value.

use std::time::{Duration, Instant};

use mysql_async::consts::{ColumnFlags, ColumnType as Wire};
use mysql_async::prelude::Queryable;
use mysql_async::{QueryResult, TextProtocol};

use super::join::{Joined, LISTS_PER_STATEMENT};
use super::session::{bytes, in_time, is_integer};
use super::{Error, Session};
use crate::change::Row;
use crate::sql::Query;

const MAX_VALUE_BYTES: usize = 16 << 20;
/// Past either of these, further values are left for the next call.
const MAX_CALL_BYTES: usize = 4 << 20;
const MAX_CALL_TIME: Duration = Duration::from_millis(50);
/// A value that reaches this length in a shared statement is cut off, and loaded again alone.
const SHARED_LENGTH: usize = 32 << 10;

/// A value, or `None` for no row or NULL, or why the query fails for this key.
pub type Loaded = Result<Option<Vec<u8>>, String>;

/// The results of one call so far.
#[derive(Default)]
struct Results {
    all: Vec<Loaded>,
    bytes: usize,
    /// Whether a subquery would give them as the query itself does.
    are_text: bool,
}

impl Results {
    fn push(&mut self, loaded: Loaded) {
        self.bytes += loaded.iter().flatten().map(Vec::len).sum::<usize>();
        self.all.push(loaded);
    }

    /// Whether the latest value suggests that the next ones will fit in a shared statement.
    fn can_share(&self) -> bool {
        let is_short = |value: &Vec<u8>| value.len() < SHARED_LENGTH;
        self.are_text && matches!(self.all.last(), Some(Ok(value)) if value.iter().all(is_short))
    }
}

impl Session {
    /// Runs the query with each list of literals. Gives one result for each, or for the first few if
    /// they are large or slow: at least one.
    pub async fn load_values(
        &mut self,
        query: &Query,
        literals: &[Vec<String>],
        limit: Duration,
    ) -> Result<Vec<Loaded>, Error> {
        self.limit_time(limit).await?;
        let (mut results, started) = (Results::default(), Instant::now());
        // The first goes alone, and shows the type of the values, and how large and slow they are.
        let mut batch_size = 1;
        while let Some(literals) = literals[results.all.len()..].chunks(batch_size).next() {
            let (mut done, batch_started) = (0, Instant::now());
            if results.can_share() && literals.len() > 1 {
                done = self.load_together(query, literals, &mut results).await?;
            }
            match literals[done..].chunks(LISTS_PER_STATEMENT).next() {
                Some(rest) => self.load_apart(query, rest, &mut results).await?,
                None => self.note_batch(query, done, batch_started.elapsed()),
            }
            // The time of one round trip may all be the network's.
            if results.bytes > MAX_CALL_BYTES || batch_size > 1 && started.elapsed() > MAX_CALL_TIME {
                break;
            }
            batch_size = if results.can_share() { self.batch_size(query) } else { LISTS_PER_STATEMENT };
        }
        Ok(results.all)
    }

    /// Runs each query as it was written, up to the first that fails.
    async fn load_apart(
        &mut self,
        query: &Query,
        literals: &[Vec<String>],
        results: &mut Results,
    ) -> Result<(), Error> {
        let statements = Vec::from_iter(literals.iter().map(|list| query.fill(|index| list[index].clone())));
        let read = async {
            let mut answers = in_time(self.conn.query_iter(statements.join(";"))).await?;
            results.are_text = matches!(answers.columns_ref(), [column] if survives_as_text(column));
            for _ in literals {
                results.push(read_value(&mut answers).await?);
                if results.bytes > MAX_CALL_BYTES {
                    break;
                }
            }
            match in_time(answers.drop_result()).await {
                // The failure belongs to a key that is left for the next call.
                Err(Error::Failed(_)) => Ok(()),
                other => other,
            }
        };
        match read.await {
            Err(Error::Failed(why)) => results.push(Err(why)),
            other => other?,
        }
        Ok(())
    }

    /// Runs the queries as subqueries of one statement. Returns how many it has loaded: those before the
    /// first long value, or none if the query fails for one of them.
    async fn load_together(
        &mut self,
        query: &Query,
        literals: &[Vec<String>],
        results: &mut Results,
    ) -> Result<usize, Error> {
        let pair = |number: &str, query: String| format!("{number}, LEFT(({query}), {SHARED_LENGTH})");
        let sql = match self.join(query, literals).await? {
            Some(Joined { lists, subquery }) => {
                format!("SELECT {} FROM {lists}", pair(Joined::NUMBER, subquery))
            }
            None => {
                let pairs = literals
                    .iter()
                    .enumerate()
                    .map(|(number, list)| pair(&number.to_string(), query.fill(|index| list[index].clone())));
                format!("SELECT {}", Vec::from_iter(pairs).join(", "))
            }
        };
        let mut values = vec![None; literals.len()];
        let keep = |row: &Row, width: usize| {
            for column in (0..width).step_by(2) {
                let value = row.get(column + 1).known();
                if let Some(place) = row.number(column).and_then(|number| values.get_mut(number))
                    && value.is_none_or(|value| value.len() < SHARED_LENGTH)
                {
                    *place = Some(value.map(<[u8]>::to_vec));
                }
            }
        };
        match self.each_row(&sql, keep).await {
            Ok(()) => {}
            Err(Error::Failed(_) | Error::Denied { .. }) => return Ok(0),
            Err(error) => return Err(error),
        }
        let before = results.all.len();
        values.into_iter().map_while(|value| value).for_each(|value| results.push(Ok(value)));
        Ok(results.all.len() - before)
    }
}

/// The result of the next statement.
async fn read_value(answers: &mut QueryResult<'_, '_, TextProtocol>) -> Result<Loaded, Error> {
    let (mut loaded, mut rows) = (Ok(None), 0);
    while let Some(row) = in_time(answers.next()).await? {
        rows += 1;
        loaded = match bytes(&row, 0) {
            _ if rows > 1 => Err("it returns more than one row; aggregate them into one".into()),
            Some(value) if value.len() > MAX_VALUE_BYTES => Err("it returns more than 16 MiB".into()),
            value => Ok(value.map(<[u8]>::to_vec)),
        };
    }
    Ok(loaded)
}

/// Whether a subquery's result of this type, turned into text, is what the server would have sent.
fn survives_as_text(column: &mysql_async::Column) -> bool {
    let odd = ColumnFlags::ZEROFILL_FLAG | ColumnFlags::ENUM_FLAG | ColumnFlags::SET_FLAG;
    let is_text = matches!(
        column.column_type(),
        Wire::MYSQL_TYPE_JSON
            | Wire::MYSQL_TYPE_STRING
            | Wire::MYSQL_TYPE_VAR_STRING
            | Wire::MYSQL_TYPE_TINY_BLOB
            | Wire::MYSQL_TYPE_BLOB
            | Wire::MYSQL_TYPE_MEDIUM_BLOB
            | Wire::MYSQL_TYPE_LONG_BLOB
    );
    (is_text || is_integer(column)) && !column.flags().intersects(odd)
}
