//! What the reader does about a logged statement, which has no rows to tell what it changed.

use super::Reader;
use crate::change::{Cause, TableName};
use crate::mysql::{Error, LoggedStatement};
use crate::pipeline::schema::Catalog;
use crate::sql::{Statement, TableChange};

impl Reader {
    pub(super) async fn logged_statement(&mut self, logged: &LoggedStatement) -> Result<(), Error> {
        let Catalog { encodings, session, .. } = &mut self.catalog;
        for statement in self.log.parse_statement(logged, encodings, session).await? {
            self.statement(statement).await?;
        }
        Ok(())
    }

    async fn statement(&mut self, statement: Statement) -> Result<(), Error> {
        self.outdate_queries_for(&statement);
        match statement {
            Statement::End => self.end_transaction(true).await,
            Statement::XaStart(xid) => self.start_xa(xid).await,
            Statement::XaEnded { xid, committed } => self.end_xa(xid, committed).await,
            Statement::Begin | Statement::Harmless => {}
            Statement::Write(Some(table)) if self.is_ignored(&table) => {}
            // Through triggers and views, it may have changed any table.
            Statement::Write(_) => self.sweep_all(Cause::Statement),
            Statement::Tables(changes) => self.change_tables(changes).await?,
            Statement::Views(names) => self.change_views(&names).await?,
            Statement::DropDatabase(db) => self.drop_database(&db).await?,
            Statement::Unknown => {
                self.sweep(|_| true, Cause::Statement);
                self.history.forget_definitions(self.log.position().point());
                self.catalog.reread_all().await?;
                self.take_new_definitions();
            }
        }
        Ok(())
    }

    fn outdate_queries_for(&mut self, statement: &Statement) {
        match statement {
            _ if self.source.bindings.followed.is_none() => {}
            // Under any name, a MERGE table may have a member that is read.
            Statement::Tables(changes)
                if changes.iter().all(|(_, change)| *change != TableChange::Merged) =>
            {
                let changed = changes.iter().filter(|(_, change)| *change != TableChange::Created);
                // In a replay, earlier rows may have cascaded by foreign keys that are gone now.
                let names = self.catalog.with_descendants(changed.map(|(name, _)| name.clone()).collect());
                self.outdate_queries(Some(&names));
            }
            Statement::Views(names) => self.outdate_queries(Some(names)),
            Statement::DropDatabase(db) if !self.catalog.is_open_to_readers(&TableName::new(db, "")) => {}
            Statement::Tables(_) | Statement::DropDatabase(_) | Statement::Unknown => {
                self.outdate_queries(None)
            }
            _ => {}
        }
    }

    fn is_ignored(&self, table: &TableName) -> bool {
        let listed = || {
            self.source
                .config
                .ignore_statements_on
                .iter()
                .any(|pattern| pattern.matches(table, self.catalog.ignores_case()))
        };
        (table.db == "mysql" || listed()) && !self.catalog.matters(table)
    }
}
