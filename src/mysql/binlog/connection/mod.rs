//! A connection of our own to the server, for the log only.
//!
//! The client library hands over an event only when it has all of it, after copying it and, if it is a
//! compressed transaction, decompressing all of that. It also hides its socket, so that a slow event
//! looks like a dead connection.

mod login;
mod packets;
mod socket;
mod tls;

use mysql_async::Opts;
use mysql_common::constants::Command;
use mysql_common::proto::MySerialize;
use packets::serialized;
pub use packets::{Chunk, Packets, checked};

use super::cursor::Cursor;
use crate::mysql::Error;
use crate::mysql::session::unexpected;

/// A connection that has logged in, and takes commands.
pub struct Connection(Packets);

impl Connection {
    pub async fn open(options: &Opts, database: &str) -> Result<Self, Error> {
        let packets = Packets::new(socket::connect(options).await?);
        login::log_in(packets, options, database).await.map(Self)
    }

    /// Runs a statement that returns no rows.
    pub async fn run(&mut self, sql: &str) -> Result<(), Error> {
        self.0.send_command(&[&[Command::COM_QUERY as u8], sql.as_bytes()].concat()).await?;
        self.0.receive().await.map(drop)
    }

    /// Runs a query that returns one row of one column, which is not NULL.
    pub async fn value(&mut self, sql: &str) -> Result<Vec<u8>, Error> {
        self.run(sql).await?;
        let _column = self.0.receive().await?;
        let _end_of_columns = self.0.receive().await?;
        let row = self.0.receive().await?;
        let _end_of_rows = self.0.receive().await?;
        Cursor(&row).counted().map(<[u8]>::to_vec).ok_or_else(|| unexpected(sql))
    }

    /// Sends a command whose answer is only whether it worked.
    pub async fn command(&mut self, command: &impl MySerialize) -> Result<(), Error> {
        self.0.send_command(&serialized(command)).await?;
        self.0.receive().await.map(drop)
    }

    /// Sends a command whose answer has no end.
    pub async fn into_stream(mut self, command: &impl MySerialize) -> Result<Packets, Error> {
        self.0.send_command(&serialized(command)).await?;
        Ok(self.0)
    }
}

/// Classifies an I/O error in the same way as the client library's own.
fn io_error(error: std::io::Error) -> Error {
    mysql_async::Error::from(error).into()
}

#[cfg(test)]
mod tests;
