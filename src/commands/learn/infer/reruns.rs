//! Runs the application's queries again, since the general log has no results.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use crate::commands::learn::record::statements::{FormId, Statement, Statements};
use crate::mysql::{Error, ResultSet, Session};
use crate::sql::{Lexer, Literal, Mode, Select};

/// After this long, no more queries are run, and families are judged without their results.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const MAX_KEPT_CELLS: usize = 200_000;
/// A query with one of these takes a lock, waits, or leaves something behind.
const EFFECTS: &str = "into update share lock get_lock release_lock release_all_locks sleep benchmark nextval \
                       setval last_insert_id load_file master_pos_wait source_pos_wait";

/// A `SELECT` that a cached value was made from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Run {
    pub form: FormId,
    pub database: Option<usize>,
    pub literals: Rc<[Literal]>,
}

impl From<&Statement> for Run {
    fn from(statement: &Statement) -> Self {
        Self { form: statement.form, database: statement.database, literals: statement.literals[..].into() }
    }
}

/// Gives the results that queries have now, which are those that they had unless their rows have changed.
pub struct Reruns<'a> {
    session: Session,
    statements: &'a Statements,
    results: HashMap<Run, Option<Rc<ResultSet>>>,
    kept_cells: usize,
    is_harmless: HashMap<FormId, bool>,
    spent: Duration,
}

impl<'a> Reruns<'a> {
    pub fn new(session: Session, statements: &'a Statements) -> Self {
        let (results, kept_cells, is_harmless, spent) = Default::default();
        Self { session, statements, results, kept_cells, is_harmless, spent }
    }

    /// `None` if the query is not safe to run, or fails.
    pub async fn result(&mut self, run: &Run) -> Result<Option<Rc<ResultSet>>, Error> {
        if let Some(known) = self.results.get(run) {
            return Ok(known.clone());
        }
        let form = &self.statements.forms[run.form];
        let sql = form.fingerprint.restore(&run.literals);
        let is_harmless = *self.is_harmless.entry(run.form).or_insert_with(|| {
            sql.parse::<Select>().is_ok()
                && !Lexer::new(&sql, Mode::default()).any(|token| token.is_any(EFFECTS))
        });
        if !is_harmless || self.spent > TIME_LIMIT {
            return Ok(None);
        }
        let database = run.database.map(|place| &self.statements.databases[place]).or(form.databases.first());
        let started = Instant::now();
        let result = self.session.rerun(database.map(String::as_str), &sql).await?.map(Rc::new);
        self.spent += started.elapsed();
        if self.kept_cells > MAX_KEPT_CELLS {
            (self.results, self.kept_cells) = Default::default();
        }
        self.kept_cells += result.as_ref().map_or(1, |set| (set.rows.len() + 1) * set.columns.len());
        self.results.insert(run.clone(), result.clone());
        Ok(result)
    }
}
