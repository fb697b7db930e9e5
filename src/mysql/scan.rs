//! Reads the wanted columns of a whole table, in short statements that hold no snapshot for long.

use mysql_async::prelude::Queryable;

use super::schema::{ColumnType, TableSchema};
use super::session::{Flavor, bytes, fill_row, in_time, text, text_named};
use super::{Error, Session};
use crate::change::Row;
use crate::sql::{quote, quote_table};

/// How many rows each statement of a scan reads.
pub const ROWS_PER_SCAN: usize = 20_000;
/// Deletes share this thread, and wait for no more rows than this.
const ROWS_PER_TURN: usize = 256;
const COUNT_SECONDS: u32 = 5;
const STATEMENT_TIMED_OUT: [u16; 2] = [3024, 1969];

/// A column of the primary key, by which a scan finds where it left off.
struct KeyColumn {
    name: String,
    /// The character set with which a hex literal of its value compares as the column does.
    introducer: String,
    is_number: bool,
}

impl KeyColumn {
    fn literal(&self, bytes: &[u8]) -> String {
        match str::from_utf8(bytes) {
            Ok(number) if self.is_number && bytes.iter().all(|byte| b"0123456789.-".contains(byte)) => {
                number.to_owned()
            }
            _ => format!("_{} x'{}'", self.introducer, hex::encode(bytes)),
        }
    }
}

impl Session {
    /// Calls `each` with the columns at the `wanted` places, for every row that stays in the table
    /// meanwhile. A table without a usable primary key is read in one statement.
    pub async fn scan<E: From<Error>>(
        &mut self,
        table: &TableSchema,
        wanted: &[usize],
        mut each: impl AsyncFnMut(&Row) -> Result<(), E>,
    ) -> Result<(), E> {
        let key = self.primary_key(table).await?;
        let mut selected = Vec::from_iter(wanted.iter().map(|&place| quote(&table.columns[place].name)));
        let slots = selected.len();
        let mut place_of = |column: &KeyColumn| {
            let expression = if column.is_number {
                column.name.clone()
            } else {
                format!("CAST({} AS BINARY)", column.name)
            };
            selected.iter().position(|known| *known == expression).unwrap_or_else(|| {
                selected.push(expression);
                selected.len() - 1
            })
        };
        let key_places: Vec<_> = key.iter().map(&mut place_of).collect();
        let select = format!("SELECT {} FROM {}", selected.join(", "), quote_table(table.name()));
        let order = key.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ");

        let (mut row, mut after) = (Row::default(), String::new());
        loop {
            let sql = if key.is_empty() {
                select.clone()
            } else {
                format!("{select} {after} ORDER BY {order} LIMIT {ROWS_PER_SCAN}")
            };
            let mut result = in_time(self.conn.query_iter(sql)).await?;
            let (mut count, mut last) = (0, None);
            while let Some(found) = in_time(result.next()).await? {
                fill_row(&mut row, &found, slots);
                each(&row).await?;
                (count, last) = (count + 1, Some(found));
                if count % ROWS_PER_TURN == 0 {
                    tokio::task::yield_now().await;
                }
            }
            let Some(last) = last.filter(|_| count == ROWS_PER_SCAN && !key.is_empty()) else {
                return Ok(());
            };
            // (a > 1 OR a = 1 AND (b > 2)): both servers read this as a range, and not (a, b) > (1, 2).
            let bounds = key.iter().zip(&key_places).map(|(column, &place)| {
                (&column.name, column.literal(bytes(&last, place).unwrap_or_default()))
            });
            let beyond = bounds.rev().fold("FALSE".to_owned(), |rest, (name, value)| {
                format!("({name} > {value} OR {name} = {value} AND {rest})")
            });
            after = format!("WHERE {beyond}");
        }
    }

    /// Empty unless the table has one that is sorted as its printed values compare.
    async fn primary_key(&mut self, table: &TableSchema) -> Result<Vec<KeyColumn>, Error> {
        let quoted = quote_table(table.name());
        let parts: Vec<mysql_async::Row> =
            self.rows(&format!("SHOW KEYS FROM {quoted} WHERE Key_name = 'PRIMARY'")).await?;
        let key_column = |part: &mysql_async::Row| {
            let is_whole_and_ascending = text(part, 5) == "A" && text(part, 7).is_empty();
            let column = table.place_of(&text(part, 4)).filter(|_| is_whole_and_ascending)?;
            let introducer = match &table.types[column] {
                ColumnType::Char | ColumnType::Varying | ColumnType::Binary(_) => table.charset(column),
                ColumnType::Integer { .. }
                | ColumnType::Decimal { .. }
                | ColumnType::Date
                | ColumnType::DateTime => "latin1",
                _ => return None,
            };
            let is_number =
                matches!(table.types[column], ColumnType::Integer { .. } | ColumnType::Decimal { .. });
            Some(KeyColumn {
                name: quote(&table.columns[column].name),
                introducer: introducer.to_owned(),
                is_number,
            })
        };
        Ok(parts.iter().map(key_column).collect::<Option<_>>().unwrap_or_default())
    }

    /// The number of rows by the server's statistics, which may be far off.
    pub async fn guess_rows(&mut self, table: &TableSchema) -> Result<u64, Error> {
        let plan: mysql_async::Row = self
            .row(&format!("EXPLAIN FORMAT=TRADITIONAL SELECT 1 FROM {}", quote_table(table.name())))
            .await?;
        Ok(text_named(&plan, "rows").parse().unwrap_or(0))
    }

    /// The number of rows, or a guess if counting them takes long.
    pub async fn count_rows(&mut self, table: &TableSchema) -> Result<u64, Error> {
        let name = quote_table(table.name());
        let sql = match self.flavor {
            Flavor::Mysql => {
                format!("SELECT /*+ MAX_EXECUTION_TIME({COUNT_SECONDS}000) */ COUNT(*) FROM {name}")
            }
            Flavor::Mariadb => {
                format!("SET STATEMENT max_statement_time = {COUNT_SECONDS} FOR SELECT COUNT(*) FROM {name}")
            }
        };
        match self.rows_unless(&sql, &STATEMENT_TIMED_OUT).await?.and_then(|mut rows| rows.pop()) {
            Some(count) => Ok(count),
            None => self.guess_rows(table).await,
        }
    }
}
