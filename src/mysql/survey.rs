//! Questions that commands put to the server: its indexes, a few rows, how long it keeps its log.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::schema::ColumnType;
use super::{Error, Session, TableSchema};
use crate::change::{Row, TableName, Value};
use crate::sql::{literal, quote, quote_table};

const TABLES_PER_STATEMENT: usize = 64;
/// How many characters of a long value [`Projection::Short`] reads.
const SHORT_LENGTH: usize = 16 << 10;

/// An index of whole or leading parts of columns, which finds rows without a scan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableIndex {
    pub columns: Vec<String>,
    pub is_unique: bool,
    pub is_primary: bool,
}

/// Which rows [`Session::fetch`] reads. Columns are given by their places in the table.
pub struct Wanted<'a> {
    /// The columns by which rows are chosen.
    pub by: &'a [usize],
    /// Values for those columns, a list for each row. With no list, any rows will do.
    pub values: &'a [Vec<Vec<u8>>],
    pub part: Projection,
    /// The most rows to read from each table.
    pub limit: usize,
}

/// What is read of each row. The rest is unknown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Projection {
    Whole,
    /// Every value that has a text, and only the start of a long one.
    Short,
    /// Only the columns in [`Wanted::by`], without duplicates.
    Distinct,
}

/// How long the server keeps its binary log.
pub enum Retention {
    Forever,
    For(Duration),
    /// RDS removes a log as soon as it can, until it is told otherwise.
    RdsDefault,
}

impl Session {
    pub async fn indexes(&mut self) -> Result<HashMap<TableName, Vec<TableIndex>>, Error> {
        let sql = "SELECT TABLE_SCHEMA, TABLE_NAME, INDEX_NAME, NON_UNIQUE, COLUMN_NAME \
                   FROM information_schema.STATISTICS WHERE INDEX_TYPE IN ('BTREE', 'HASH') ORDER BY SEQ_IN_INDEX";
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (db, table, index, is_plain, column) in
            self.rows::<(String, String, String, bool, Option<String>)>(sql).await?
        {
            by_name
                .entry((TableName::new(db, table), index != "PRIMARY", is_plain, index))
                .or_default()
                .push(column);
        }
        let mut indexes = HashMap::<_, Vec<_>>::new();
        for ((table, is_secondary, is_plain, _), columns) in by_name {
            // An expression has no column.
            let Some(columns) = columns.into_iter().collect() else { continue };
            indexes.entry(table).or_default().push(TableIndex {
                columns,
                is_unique: !is_plain,
                is_primary: !is_secondary,
            });
        }
        Ok(indexes)
    }

    /// Reads from tables that have the same columns. Each row has a slot for each of those.
    pub async fn fetch<T: AsRef<TableSchema>>(
        &mut self,
        tables: &[&T],
        wanted: &Wanted<'_>,
    ) -> Result<Vec<Row>, Error> {
        let Some(first) = tables.first().map(|table| table.as_ref()) else { return Ok(Vec::new()) };
        let columns = &first.columns;
        let is_read = |place: &usize| match wanted.part {
            Projection::Whole => true,
            Projection::Short => first.types[*place] != ColumnType::Other,
            Projection::Distinct => wanted.by.contains(place),
        };
        let places = Vec::from_iter((0..columns.len()).filter(is_read));
        let selected = Vec::from_iter(places.iter().map(|&place| match quote(&columns[place].name) {
            name if wanted.part == Projection::Short
                && matches!(first.types[place], ColumnType::Varying | ColumnType::Json) =>
            {
                format!("LEFT({name}, {SHORT_LENGTH})")
            }
            name => name,
        }));
        let list = |items: Vec<String>| format!("({})", items.join(","));
        let literals = |values: &Vec<Vec<u8>>| {
            let values = wanted.by.iter().zip(values);
            list(values.map(|(&place, value)| literal(Value::Known(value), &columns[place].kind)).collect())
        };
        let condition = match wanted.values {
            [] => "TRUE".to_owned(),
            values => format!(
                "{} IN {}",
                list(wanted.by.iter().map(|&place| quote(&columns[place].name)).collect()),
                list(values.iter().map(literals).collect())
            ),
        };
        let (verb, limit) =
            (if wanted.part == Projection::Distinct { "SELECT DISTINCT" } else { "SELECT" }, wanted.limit);
        let select = |table: &&T| {
            format!(
                "({verb} {} FROM {} WHERE {condition} LIMIT {limit})",
                selected.join(", "),
                quote_table(table.as_ref().name())
            )
        };
        let mut rows = Vec::new();
        for tables in tables.chunks(TABLES_PER_STATEMENT) {
            let sql = Vec::from_iter(tables.iter().map(select)).join(" UNION ALL ");
            self.limit_time(super::select::TIME_LIMIT).await?;
            self.each_row(&sql, |found, _| {
                let mut row = Row::default();
                row.reset(columns.len());
                places.iter().enumerate().for_each(|(slot, &place)| row.set(place, found.get(slot)));
                rows.push(row);
            })
            .await?;
        }
        Ok(rows)
    }

    pub async fn retention(&mut self) -> Result<Retention, Error> {
        let seconds = |text: &str, unit: f64| {
            Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok().filter(|time| !time.is_zero())
        };
        let of_rds = "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'";
        if let Some(hours) = self.rows::<Option<String>>(of_rds).await.unwrap_or_default().pop() {
            return Ok(hours
                .and_then(|hours| seconds(&hours, 3600.0))
                .map_or(Retention::RdsDefault, Retention::For));
        }
        let sql = "SHOW GLOBAL VARIABLES WHERE Variable_name IN \
                   ('binlog_expire_logs_seconds', 'expire_logs_days', 'binlog_expire_logs_auto_purge')";
        let variables: HashMap<String, String> = self.rows(sql).await?.into_iter().collect();
        let value = |name: &str| variables.get(name).map_or("", String::as_str);
        let time = seconds(value("binlog_expire_logs_seconds"), 1.0)
            .or(seconds(value("expire_logs_days"), 86_400.0));
        Ok(time
            .filter(|_| value("binlog_expire_logs_auto_purge") != "OFF")
            .map_or(Retention::Forever, Retention::For))
    }

    pub async fn has_log_file(&mut self, name: &str) -> Result<bool, Error> {
        let files: Vec<mysql_async::Row> = self.rows("SHOW BINARY LOGS").await?;
        Ok(files.iter().any(|file| super::session::text(file, 0) == name))
    }
}
