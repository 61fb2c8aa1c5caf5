//! Where the person's files, and seatbox's own, are on this host.

use crate::Error;
use sandbox::{Resolved, resolve};
use std::env;
use std::path::{Path, PathBuf};

/// Real paths, with their links resolved.
#[derive(Clone, Debug)]
pub struct Places {
    pub home: PathBuf,
    /// Boards, worktrees, sessions and accounts.
    pub state: PathBuf,
    /// `config.toml`, profiles and roles, as the environment names it.
    pub config: PathBuf,
    /// The code of CLIs that unpack themselves.
    pub unpacked: PathBuf,
}

impl Places {
    pub fn from_env() -> Result<Self, Error> {
        let no_home = || Error::Refused("HOME is not set to an absolute path. Set it".into());
        let home = env::home_dir().filter(|home| home.is_absolute()).ok_or_else(no_home)?;
        let base =
            |variable, usual| absolute_variable(variable).unwrap_or_else(|| home.join(usual));
        let real = |path: &Path| resolve(path).map(|found| found.real).map_err(Error::at(path));
        let config = base("XDG_CONFIG_HOME", ".config").join("seatbox");
        Ok(Self::new(
            real(&home)?,
            real(&base("XDG_STATE_HOME", ".local/state").join("seatbox"))?,
            config,
        ))
    }

    pub fn new(home: PathBuf, state: PathBuf, config: PathBuf) -> Self {
        Self { unpacked: state.join("unpacked"), home, state, config }
    }

    /// The HOME in which a CLI keeps a second account's login.
    pub fn account_home(&self, adapter: &str, account: &str) -> PathBuf {
        self.state.join("accounts").join(adapter).join(account)
    }

    /// Holds a link to each of Mooting's boards that a shim has served.
    pub fn known_boards(&self) -> PathBuf {
        self.state.join("mooting")
    }

    /// Expands a leading `~`.
    pub fn expand(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~").map_or(path.into(), |rest| self.home.join(rest))
    }

    /// Where a profile's `path` is. One that is relative is in the `setup` directory, and `~/.config`
    /// follows `XDG_CONFIG_HOME`.
    pub fn beside(&self, setup: &Path, path: &Path) -> PathBuf {
        path.strip_prefix("~/.config")
            .map_or(setup.join(self.expand(path)), |rest| self.config.with_file_name(rest))
    }

    /// Whether `path` is HOME or holds it. Such a place is never granted without being named.
    pub fn holds_home(&self, path: &Path) -> bool {
        self.home.starts_with(path)
    }
}

pub fn absolute_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Resolves the directory that a seat is to work in.
pub fn directory(dir: &Path) -> Result<PathBuf, Error> {
    let found = resolve(dir).and_then(Resolved::existing).map_err(Error::at(dir))?;
    match found.real.is_dir() {
        true => Ok(found.real),
        false => Err(Error::Refused(format!("{dir:?} is not a directory. Name one with --dir"))),
    }
}

/// The name of the person, for the record and for the seat's `/etc/passwd`.
pub fn user_name() -> String {
    let plain = |name: &String| {
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "._-@".contains(c))
    };
    let listed = || {
        let id = rustix::process::geteuid().as_raw().to_string();
        let table = std::fs::read_to_string("/etc/passwd").ok()?;
        let line = table.lines().find(|line| line.split(':').nth(2) == Some(&id))?;
        line.split(':').next().map(String::from)
    };
    env::var("USER").ok().or_else(listed).filter(plain).unwrap_or_else(|| "user".into())
}
