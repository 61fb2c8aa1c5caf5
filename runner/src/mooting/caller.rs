//! The process that started a shim. Nothing in Mooting's environment names its board.

use crate::mooting_board::Board;
use anyhow::{Context, Result};
use rustix::process::{Pid, getppid};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct Caller {
    pid: Pid,
    words: Vec<PathBuf>,
}

impl Caller {
    pub fn parent() -> Self {
        let pid = getppid().unwrap_or(Pid::INIT);
        let (words, _) = sandbox::inspect::started_with(pid).unwrap_or_default();
        Self { pid, words: words.into_iter().map(Into::into).collect() }
    }

    /// Whether it is Python, running the `mooting` script or module.
    pub fn runs_mooting(&self) -> bool {
        let mut words = self
            .words
            .iter()
            .map(|word| word.file_name().unwrap_or_default().to_string_lossy().to_lowercase());
        words.next().is_some_and(|name| name.starts_with("python"))
            && words
                .find(|word| !word.starts_with('-') && word != "utf8")
                .is_some_and(|word| word.split('.').next() == Some("mooting"))
    }

    /// The Mooting boards that it has open. A database in use has its log beside it.
    pub fn boards(&self) -> Vec<Board> {
        let databases = sandbox::inspect::open_files(self.pid).into_iter().filter_map(|log| {
            Some(PathBuf::from(OsStr::from_bytes(
                log.as_os_str().as_bytes().strip_suffix(b"-wal")?,
            )))
        });
        databases
            .collect::<std::collections::BTreeSet<_>>()
            .iter()
            .filter_map(|path| Board::open(path).ok())
            .collect()
    }

    pub fn directory(&self) -> Result<PathBuf> {
        sandbox::inspect::directory(self.pid).context("Mooting has gone")
    }

    /// Its interpreter as it was named, since a virtual environment is known only by that path.
    pub fn python(&self) -> Result<PathBuf> {
        let name: &Path = self.words.first().context("Mooting has gone")?;
        // A Mac's framework Python replaces that path with its own. The script still has it.
        let script = self.words.get(1).filter(|_| name.iter().any(|part| part == "Python.app"));
        let script = script.and_then(|script| fs::read_to_string(script).ok()).unwrap_or_default();
        let name =
            script.lines().next().and_then(|line| line.strip_prefix("#!")).map_or(name, Path::new);
        which::which_in(name, std::env::var_os("PATH"), self.directory()?)
            .with_context(|| format!("cannot find Mooting's {name:?}"))
    }
}
