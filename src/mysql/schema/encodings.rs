//! The character sets and the time zone that decoding needs, each read from the server on first use.

use std::collections::HashMap;
use std::rc::Rc;

use super::{Charset, ColumnType, TableSchema, ValueFormat};
use crate::change::{Column, Zone};
use crate::mysql::{Error, Session};

/// A cache of one server's character sets and time zone.
#[derive(Default)]
pub struct Encodings {
    charsets: HashMap<String, Rc<Charset>>,
    /// For each collation's id, the name of its character set.
    collations: HashMap<u16, String>,
    zone: Option<Rc<Zone>>,
}

impl Encodings {
    /// All that is needed to print the values of a column.
    pub(in crate::mysql) async fn value_format(
        &mut self,
        session: &mut Session,
        table: &TableSchema,
        place: usize,
    ) -> Result<ValueFormat, Error> {
        let declared = table.types[place].clone();
        let is_text = matches!(declared, ColumnType::Char | ColumnType::Varying);
        let charset = self.charset(session, if is_text { table.charset(place) } else { "binary" }).await?;
        if declared == ColumnType::Timestamp {
            self.read_zone(session).await?;
        }
        Ok(ValueFormat { declared, charset, zone: self.zone.clone() })
    }

    /// Reads the server's time zone, unless that is done.
    pub async fn read_zone(&mut self, session: &mut Session) -> Result<(), Error> {
        if self.zone.is_none() {
            session.revive().await?;
            self.zone = Some(Rc::new(Zone::read(session).await?));
        }
        Ok(())
    }

    /// Tells the TIMESTAMP columns which zone they are printed in, if that has been read.
    pub fn add_zone(&self, columns: &mut [Column]) {
        for column in columns.iter_mut().filter(|column| column.is_timestamp) {
            column.zone.clone_from(&self.zone);
        }
    }

    pub(in crate::mysql) async fn charset_of_collation(
        &mut self,
        session: &mut Session,
        id: u16,
    ) -> Result<Option<Rc<Charset>>, Error> {
        if self.collations.is_empty() {
            let sql = "SELECT ID, CHARACTER_SET_NAME FROM information_schema.COLLATIONS WHERE ID IS NOT NULL";
            session.revive().await?;
            self.collations = session.rows(sql).await?.into_iter().collect();
        }
        match self.collations.get(&id).cloned() {
            Some(name) => self.charset(session, &name).await.map(Some),
            None => Ok(None),
        }
    }

    async fn charset(&mut self, session: &mut Session, name: &str) -> Result<Rc<Charset>, Error> {
        if !self.charsets.contains_key(name) {
            session.revive().await?;
            let charset = Charset::read(session, name).await?;
            self.charsets.insert(name.to_owned(), Rc::new(charset));
        }
        Ok(self.charsets[name].clone())
    }
}
