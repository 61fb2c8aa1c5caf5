//! The process that started a shim. Nothing in Mooting's environment names its board.

use super::board::Board;
use anyhow::{Context, Result};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct Caller {
    proc: PathBuf,
    words: Vec<PathBuf>,
}

impl Caller {
    pub fn parent() -> Self {
        let proc = PathBuf::from(format!("/proc/{}", std::os::unix::process::parent_id()));
        let line = fs::read(proc.join("cmdline")).unwrap_or_default();
        Self {
            words: line
                .split(|byte| *byte == 0)
                .map(|word| OsStr::from_bytes(word).into())
                .collect(),
            proc,
        }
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
        let open = self
            .proc
            .join("fd")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|fd| fs::read_link(fd.path()).ok());
        let databases = open.filter_map(|log| {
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
        fs::read_link(self.proc.join("cwd")).context("Mooting has gone")
    }

    /// Its interpreter as it was named, since a virtual environment is known only by that path.
    pub fn python(&self) -> Result<PathBuf> {
        let name: &Path = self.words.first().context("Mooting has gone")?;
        which::which_in(name, std::env::var_os("PATH"), self.directory()?)
            .with_context(|| format!("cannot find Mooting's {name:?}"))
    }
}
