//! `MONITOR`: every command that one server runs, as it runs it.

use futures_util::{Stream, StreamExt};
use unstale_client::deployment::Address;

use super::{Cache, Error};

/// A command as `MONITOR` reports it. It does not report replies.
#[derive(Debug, PartialEq)]
pub struct Monitored {
    /// Microseconds since the Unix epoch, by the server's clock.
    pub time: i64,
    pub db: u32,
    /// The address of the connection that sent it. `None` if a script ran it.
    pub client: Option<String>,
    /// The command's name, then its arguments.
    pub words: Vec<Vec<u8>>,
}

impl Monitored {
    /// Reads a line such as `1339518083.107412 [0 127.0.0.1:60866] "GET" "a\x00"`.
    pub fn parse(line: &str) -> Option<Self> {
        let (time, rest) = line.split_once(" [")?;
        let (seconds, micros) = time.split_once('.')?;
        let (origin, words) = rest.split_once("] \"")?;
        let (db, client) = origin.split_once(' ')?;
        Some(Self {
            time: i64::from(seconds.parse::<u32>().ok()?) * 1_000_000
                + i64::from(micros.parse::<u32>().ok()?),
            db: db.parse().ok()?,
            client: (client != "lua").then(|| client.to_owned()),
            words: unquote(words.as_bytes())?,
        })
    }
}

/// The first word's opening quote has been taken.
fn unquote(mut rest: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (mut words, mut word) = (Vec::new(), Vec::new());
    loop {
        let (plain, special) = rest.split_at(rest.iter().position(|&byte| byte == b'"' || byte == b'\\')?);
        word.extend_from_slice(plain);
        let (byte, length) = match *special {
            [b'"'] => return Some(words.into_iter().chain([word]).collect()),
            [b'"', b' ', b'"', ..] => {
                words.push(std::mem::take(&mut word));
                rest = &special[3..];
                continue;
            }
            [b'\\', b'x', high, low, ..] => {
                ((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8, 4)
            }
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'a', ..] => (0x07, 2),
            [b'\\', b'b', ..] => (0x08, 2),
            [b'\\', other, ..] => (other, 2),
            _ => return None,
        };
        word.push(byte);
        rest = &special[length..];
    }
}

impl Cache {
    /// The commands of one server, until the connection is lost.
    pub async fn monitor(&self, address: &Address) -> Result<impl Stream<Item = Monitored> + use<>, Error> {
        let lines = self.redis.monitor(address).await?.into_on_message::<String>();
        Ok(lines.filter_map(|line| std::future::ready(Monitored::parse(&line))))
    }

    /// Has the server's monitors report a `PING` with this text.
    pub async fn ping_with(&self, address: &Address, text: &str) -> Result<(), Error> {
        let mut link = self.redis.link(address, self.db).await?;
        Ok(self.redis.ask(&mut link, redis::cmd("PING").arg(text).take()).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_the_bytes_that_were_sent() {
        let line = r#"1339518083.007412 [2 [::1]:608] "SET" "a\"\\ \xac\n" """#;
        let words = vec![b"SET".to_vec(), b"a\"\\ \xac\n".to_vec(), Vec::new()];
        let expected =
            Monitored { time: 1_339_518_083_007_412, db: 2, client: Some("[::1]:608".into()), words };
        assert_eq!(Monitored::parse(line), Some(expected));
        assert!(
            (0..line.len() - 3)
                .all(|end| Monitored::parse(&line[..end]).is_none_or(|cut| cut.words.len() < 3))
        );
    }
}
