//! A password that is kept in a file, and may be changed while the program runs.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

/// Servers take a new password one after another, so a few earlier ones may still be in use.
const MAX_REMEMBERED: usize = 3;

/// A password that is read from a file for each new connection. The file and a server never change at the
/// same moment, so it falls back on the passwords that worked last.
pub struct PasswordFile {
    path: PathBuf,
    /// The passwords that worked, latest first. Never empty.
    accepted: Mutex<Vec<String>>,
}

impl PasswordFile {
    /// Fails if the file can't be read now.
    pub fn open(path: PathBuf) -> std::io::Result<Self> {
        let password = password_in(&std::fs::read_to_string(&path)?);
        Ok(Self { path, accepted: Mutex::new(vec![password]) })
    }

    /// The password that worked last, or else the one that the file had when it was opened.
    pub fn latest(&self) -> String {
        self.accepted()[0].clone()
    }

    /// Calls `connect` with the file's password and, while `is_refusal` holds, with the earlier ones.
    pub async fn log_in<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        connect: impl Fn(String) -> F,
        is_refusal: impl Fn(&E) -> bool,
    ) -> Result<T, E> {
        let mut password = self.read_again().unwrap_or_else(|| self.latest());
        let mut earlier = self.accepted().clone();
        earlier.retain(|other| *other != password);
        let mut earlier = earlier.into_iter();
        loop {
            match (connect(password.clone()).await, earlier.next()) {
                (Ok(connection), _) => {
                    self.remember(password);
                    return Ok(connection);
                }
                (Err(error), Some(next)) if is_refusal(&error) => password = next,
                (Err(error), _) => return Err(error),
            }
        }
    }

    /// The file's password now. `None` if it is missing or empty, or is a pipe, which can be read only once.
    fn read_again(&self) -> Option<String> {
        if !self.path.is_file() {
            return None;
        }
        let text = std::fs::read_to_string(&self.path).ok()?;
        Some(password_in(&text)).filter(|password| !password.is_empty())
    }

    fn remember(&self, password: String) {
        let mut accepted = self.accepted();
        accepted.retain(|other| *other != password);
        accepted.insert(0, password);
        accepted.truncate(MAX_REMEMBERED);
    }

    fn accepted(&self) -> MutexGuard<'_, Vec<String>> {
        self.accepted.lock().expect("no holder panics")
    }
}

/// Strips the byte-order mark and the line ending that editors add.
fn password_in(text: &str) -> String {
    text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()
}
