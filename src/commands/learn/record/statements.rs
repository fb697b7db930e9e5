//! Keeps the statements of the general log that can explain the sampled events. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;

use super::clock::{Clock, MILLISECOND, Markers, Micros, SECOND};
use super::event::{Action, Connection, Event, FLUSH_TIME};
use super::tables::Tables;
use crate::change::TableName;
use crate::mysql::LogRow;
use crate::sql::{self, Fingerprint, Lexer, Literal, Mentions, Mode, SlotKind, Token};

const MAX_BYTES: usize = 48 << 20;
const MAX_FORMS: usize = 20_000;
const MAX_STATEMENT_BYTES: usize = 1 << 20;
/// A table's writes are remembered to within this time at first.
const WRITE_RESOLUTION: Micros = 10 * MILLISECOND;
const MAX_WRITE_TIMES: usize = 4096;
/// Every time zone is a multiple of this away from every other.
const ZONE_STEP: Micros = 15 * 60 * SECOND;

/// A place in [`Statements::forms`].
pub type FormId = usize;

/// What the statements that differ only in their literals have in common.
pub struct Form {
    pub fingerprint: Fingerprint,
    /// Its default database, or all that it could be. Shards are named by their pattern.
    pub databases: BTreeSet<String>,
    /// The tables and views that it reads, or the table that it writes. Shards are named by their pattern.
    pub tables: BTreeSet<TableName>,
    pub is_write: bool,
    /// How often it ran near any sampled event.
    pub runs: usize,
}

/// One statement that the application ran.
pub struct Statement {
    pub time: Micros,
    pub connection: Connection,
    pub form: FormId,
    /// A place in [`Statements::databases`]: the very database that it ran in, if that is known.
    pub database: Option<usize>,
    pub literals: Vec<Literal>,
}

/// The writes to one table during the whole recording.
#[derive(Default)]
pub struct TableWrites {
    pub count: u64,
    /// Periods that include each write, in order.
    periods: Vec<RangeInclusive<Micros>>,
    /// How often periods have been merged, to stay within memory.
    merges: u32,
}

impl TableWrites {
    pub fn any_within(&self, period: &RangeInclusive<Micros>) -> bool {
        let next = self.periods.partition_point(|own| own.end() < period.start());
        self.periods.get(next).is_some_and(|own| own.start() <= period.end())
    }

    fn add(&mut self, time: Micros) {
        self.count += 1;
        extend_periods(&mut self.periods, time..=time, WRITE_RESOLUTION << self.merges);
        if self.periods.len() > MAX_WRITE_TIMES {
            self.merges += 1;
            for period in std::mem::take(&mut self.periods) {
                extend_periods(&mut self.periods, period, WRITE_RESOLUTION << self.merges);
            }
        }
    }
}

/// Adds a period that starts no earlier than the others, and merges it with the last if the gap is small.
fn extend_periods(periods: &mut Vec<RangeInclusive<Micros>>, next: RangeInclusive<Micros>, max_gap: Micros) {
    match periods.last_mut() {
        Some(last) if next.start() - last.end() <= max_gap => {
            *last = *last.start()..=*last.end().max(next.end())
        }
        _ => periods.push(next),
    }
}

/// What is kept of the general log.
#[derive(Default)]
pub struct Statements {
    pub forms: Vec<Form>,
    pub databases: Vec<String>,
    pub all: Vec<Statement>,
    pub writes: BTreeMap<TableName, TableWrites>,
    /// All `SELECT`s of the recording, whether they are kept or not.
    pub select_count: u64,
    /// The stored procedures that were called. The log does not show what they read.
    pub procedures: BTreeSet<String>,
    /// If the limits on memory were reached, the time from which statements are missing.
    pub incomplete_from: Option<Micros>,
    form_ids: HashMap<(Fingerprint, Option<String>), Option<FormId>>,
    bytes: usize,
}

impl Statements {
    pub fn selects_between(&self, start: Micros, end: Micros) -> impl DoubleEndedIterator<Item = &Statement> {
        let place_of = |time| self.all.partition_point(|statement| statement.time < time);
        self.all[place_of(start)..place_of(end)]
            .iter()
            .filter(|statement| !self.forms[statement.form].is_write)
    }
}

/// Reads the log of one server into [`Statements`], row by row.
pub struct LogReader<'a> {
    statements: &'a mut Statements,
    tables: &'a Tables,
    markers: &'a Markers,
    /// Tells this server's connections from those of others.
    server: u64,
    wanted: Vec<RangeInclusive<Micros>>,
    clock: Clock,
    /// The server's time of the last row, in the time zone of the markers.
    last_time: Option<i64>,
    current_databases: HashMap<u64, String>,
    /// From the first marker that the log has to the last.
    pub span: Option<RangeInclusive<Micros>>,
}

impl<'a> LogReader<'a> {
    /// `current_databases` has those of the connections that were open when the recording began.
    pub fn new(
        statements: &'a mut Statements,
        (tables, markers): (&'a Tables, &'a Markers),
        (server, current_databases): (u64, HashMap<u64, String>),
        events: &[Event],
    ) -> Self {
        let explained =
            events.iter().filter(|event| matches!(event.action, Action::Write(_) | Action::Delete));
        let mut contexts = Vec::from_iter(explained.map(|event| {
            event.context_start()..=event.time + FLUSH_TIME * i64::from(event.write().is_none())
        }));
        contexts.sort_by_key(|context| *context.start());
        let mut wanted = Vec::new();
        contexts.into_iter().for_each(|context| extend_periods(&mut wanted, context, 0));
        let (clock, last_time, span) = Default::default();
        Self { statements, tables, markers, server, wanted, clock, last_time, current_databases, span }
    }

    pub fn read(&mut self, row: LogRow) {
        let marker = row.argument.strip_prefix(b"DO 0 /* ").and_then(|rest| rest.strip_suffix(b" */"));
        if let Some(sent_at) = marker.and_then(|text| self.markers.sent_at(text)) {
            self.clock.note_marker(sent_at, row.time);
            self.last_time = Some(row.time);
            self.span = Some(self.span.as_ref().map_or(sent_at, |span| *span.start())..=sent_at);
            return;
        }
        // Markers come every second, so a row that is hours from the last one is only in another time zone.
        let Some(last_time) = self.last_time else { return };
        let zone = (row.time - last_time + ZONE_STEP / 2).div_euclid(ZONE_STEP) * ZONE_STEP;
        let Some(time) = self.clock.convert(row.time - zone) else { return };
        let text = || String::from_utf8_lossy(row.argument);
        match row.command {
            b"Quit" => drop(self.current_databases.remove(&row.connection)),
            b"Init DB" => drop(self.current_databases.insert(row.connection, text().into())),
            // Such as `app@localhost on shop using TCP/IP`.
            b"Connect" | b"Change user" => {
                let text = text();
                let database = text.split_once(" on ").and_then(|(_, rest)| rest.rsplit_once(" using "));
                match database.filter(|(database, _)| !database.is_empty()) {
                    Some((database, _)) => self.current_databases.insert(row.connection, database.into()),
                    None => self.current_databases.remove(&row.connection),
                };
            }
            _ => self.read_statement(time, row.connection, row.argument),
        }
    }

    fn read_statement(&mut self, time: Micros, connection: u64, sql: &[u8]) {
        const ENOUGH_FOR_A_TABLE: usize = 4096;
        let start = String::from_utf8_lossy(&sql[..sql.len().min(ENOUGH_FOR_A_TABLE)]);
        let mut lexer = Lexer::new(&start, Mode::default());
        let Some(verb) = lexer.find(|token| *token != Token::Symbol('(')) else { return };
        let is_write = verb.is_any("insert replace update delete");
        if verb.is("use") {
            self.current_databases.extend(lexer.name().map(|database| (connection, database)));
        } else if verb.is("call") && self.statements.procedures.len() < MAX_FORMS {
            self.statements.procedures.extend(lexer.table("").map(|name| name.table));
        } else if is_write {
            for table in self.written_tables(&start, self.current_databases.get(&connection)) {
                self.statements.writes.entry(table).or_default().add(time);
            }
        } else if verb.is_any("select with") {
            self.statements.select_count += 1;
        }
        let next = self.wanted.partition_point(|period| *period.end() < time);
        let is_wanted = self.wanted.get(next).is_some_and(|period| period.contains(&time));
        if is_wanted && (is_write || verb.is_any("select with")) && sql.len() <= MAX_STATEMENT_BYTES {
            // Only the table of an INSERT matters, and its rows can be many.
            let head = start.split('(').next().unwrap_or_default().as_bytes();
            let sql = if verb.is_any("insert replace") { head } else { sql };
            self.keep(time, connection, sql, is_write);
        }
    }

    fn keep(&mut self, time: Micros, connection: u64, sql: &[u8], is_write: bool) {
        if self.statements.bytes > MAX_BYTES || self.statements.form_ids.len() > MAX_FORMS {
            self.statements.incomplete_from =
                Some(self.statements.incomplete_from.map_or(time, |from| from.min(time)));
            return;
        }
        let (fingerprint, literals) = Fingerprint::of(sql, |name| self.tables.shard_pattern(name));
        let database = self.current_databases.get(&connection);
        let identity = (fingerprint, database.map(|name| self.tables.general_name(name)));
        let form = match self.statements.form_ids.get(&identity) {
            Some(&known) => known,
            None => {
                let form = self.new_form(&identity.0, &literals, database, is_write);
                let id = form.is_some().then_some(self.statements.forms.len());
                self.statements.bytes += 2 * sql.len();
                self.statements.forms.extend(form);
                self.statements.form_ids.insert(identity, id);
                id
            }
        };
        let Some(form) = form else { return };
        let Statements { forms, databases, all, bytes, .. } = &mut *self.statements;
        let database = database.map(|name| {
            databases.iter().position(|known| known == name).unwrap_or_else(|| {
                databases.push(name.clone());
                databases.len() - 1
            })
        });
        forms[form].runs += 1;
        *bytes +=
            size_of::<Statement>() + literals.iter().map(|literal| 64 + literal.bytes.len()).sum::<usize>();
        all.push(Statement { time, connection: self.server << 48 | connection, form, database, literals });
    }

    /// `None` if the statement has nothing to do with the application's tables.
    fn new_form(
        &self,
        fingerprint: &Fingerprint,
        literals: &[Literal],
        database: Option<&String>,
        is_write: bool,
    ) -> Option<Form> {
        let sql = fingerprint.fill(|slot| match fingerprint.slots[slot].kind {
            SlotKind::Shard(_) => {
                let name =
                    literals.iter().find(|literal| literal.slot == slot).map(|literal| &literal.bytes[..]);
                sql::quote(&String::from_utf8_lossy(name.unwrap_or_default()))
            }
            _ => fingerprint.slots[slot].with_values(&["0".into()]),
        });
        let mut mentions = Mentions::default();
        mentions.add(&sql, Some(""));
        let unqualified =
            mentions.names.iter().filter(|name| name.db.is_empty()).map(|name| name.table.as_str());
        let databases = match database {
            Some(known) => BTreeSet::from([known.clone()]),
            None => self
                .tables
                .databases_with(unqualified.filter(|name| self.tables.is_table(&name.to_lowercase()))),
        };
        let tables = if is_write {
            self.written_tables(&sql, database)
        } else {
            let qualified = mentions.names.iter().flat_map(|name| {
                let in_default =
                    databases.iter().filter(|_| name.db.is_empty()).map(|db| TableName::new(db, &name.table));
                in_default.chain([name.clone()])
            });
            qualified.filter(|name| self.tables.has(name)).map(|name| self.general(&name)).collect()
        };
        let databases = databases.iter().map(|name| self.tables.general_name(name)).collect();
        (!tables.is_empty()).then(|| Form {
            fingerprint: fingerprint.clone(),
            databases,
            tables,
            is_write,
            runs: 0,
        })
    }

    /// The first table that the statement names, in each database that it could be in.
    fn written_tables(&self, sql: &str, database: Option<&String>) -> BTreeSet<TableName> {
        let mut lexer = Lexer::new(sql, Mode::default());
        let mut names =
            std::iter::from_fn(|| lexer.peek().map(|_| lexer.table(database.map_or("", String::as_str))));
        let Some(name) =
            names.find_map(|name| name.filter(|name| self.tables.is_table(&name.table.to_lowercase())))
        else {
            return BTreeSet::new();
        };
        let databases =
            if name.db.is_empty() { self.tables.databases_with([&*name.table]) } else { [name.db].into() };
        let names = databases.into_iter().map(|db| TableName::new(db, &name.table));
        names.filter(|name| self.tables.has(name)).map(|name| self.general(&name)).collect()
    }

    fn general(&self, name: &TableName) -> TableName {
        TableName::new(self.tables.general_name(&name.db), self.tables.general_name(&name.table))
    }
}
