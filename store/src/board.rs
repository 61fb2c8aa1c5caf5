//! Opening a board, and its transactions.

use crate::Error;
use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior};
use std::path::{Path, PathBuf};
use std::time::Duration;

const FORMAT: u32 = 1;
/// "seat", so that some other program's database is not taken for a board.
const APPLICATION: u32 = 0x7365_6174;
const BUSY_WAIT: Duration = Duration::from_secs(30);

/// An open board. Close it before a fork: SQLite's locks belong to one process.
pub struct Board {
    pub(crate) db: Connection,
    pub(crate) path: PathBuf,
}

impl Board {
    /// Makes a board at `path` unless there is one, and says whether it did.
    pub fn create(path: &Path) -> Result<bool, Error> {
        if path.exists() {
            return Self::open(path).map(|_| false);
        }
        // It is made aside and linked into place, so no other process meets half a board.
        let draft = path.with_extension(format!("new-{}", std::process::id()));
        let schema = format!(
            "PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT};
             BEGIN; {} COMMIT; PRAGMA journal_mode = WAL;",
            include_str!("schema.sql")
        );
        let written = Connection::open(&draft).and_then(|db| db.execute_batch(&schema));
        let linked =
            written.map_err(std::io::Error::other).and_then(|()| std::fs::hard_link(&draft, path));
        let _ = std::fs::remove_file(&draft);
        match linked {
            Ok(()) => Ok(true),
            Err(_) if path.exists() => Ok(false),
            Err(cause) => Err(Error::Unusable { path: path.into(), cause: cause.to_string() }),
        }
    }

    pub fn open(path: &Path) -> Result<Self, Error> {
        if !path.exists() {
            return Err(Error::Missing);
        }
        let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE);
        let board = Self { db: db.map_err(|cause| explain(path, &cause))?, path: path.into() };
        board.checked(board.db.busy_timeout(BUSY_WAIT))?;
        let pragma =
            |name| board.checked(board.db.pragma_query_value(None, name, |row| row.get(0)));
        match (pragma("application_id")?, pragma("user_version")?) {
            (APPLICATION, FORMAT) => Ok(board),
            (APPLICATION, found) if found > FORMAT => {
                Err(Error::Newer { path: path.into(), found })
            }
            _ => Err(board.damaged("it is not a seatbox board")),
        }
    }

    /// Runs `work` as the only writer, and keeps all that it wrote or none.
    pub(crate) fn write<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let transaction =
            self.checked(Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate))?;
        let result = work()?;
        self.checked(transaction.commit())?;
        Ok(result)
    }

    pub(crate) fn checked<T>(&self, result: rusqlite::Result<T>) -> Result<T, Error> {
        result.map_err(|cause| explain(&self.path, &cause))
    }

    pub(crate) fn damaged(&self, cause: impl ToString) -> Error {
        Error::Damaged { path: self.path.clone(), cause: cause.to_string() }
    }
}

fn explain(path: &Path, error: &rusqlite::Error) -> Error {
    use ErrorCode::{
        CannotOpen, DatabaseBusy, DiskFull, PermissionDenied, ReadOnly, SystemIoFailure,
    };
    let (path, cause) = (path.into(), error.to_string());
    match error.sqlite_error_code() {
        Some(
            CannotOpen | DatabaseBusy | DiskFull | PermissionDenied | ReadOnly | SystemIoFailure,
        ) => Error::Unusable { path, cause },
        _ => Error::Damaged { path, cause },
    }
}

/// Refuses text that is blank, or longer than `limit` bytes.
pub(crate) fn check_text(what: &'static str, text: &str, limit: usize) -> Result<(), Error> {
    match text.len() {
        _ if text.trim().is_empty() => Err(Error::Empty(what)),
        length if length > limit => Err(Error::TooLong(what, limit)),
        _ => Ok(()),
    }
}
