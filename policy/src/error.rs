use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{file}: {problem}")]
    File { file: String, problem: String },
    #[error(
        "there is no adapter {name:?}. Use one of {known}, or add profiles/{name}.toml to the config directory"
    )]
    NoAdapter { name: String, known: String },
    #[error("{0:?} is not on PATH. {remedy}", remedy = match .0.to_string_lossy().contains(' ') {
        true => "Give a program's arguments apart from its name, with no quotes around both",
        false => "Install it, or add its directory to PATH",
    })]
    NotFound(PathBuf),
    #[error("cannot run {0:?}: {1}")]
    NotRunnable(PathBuf, String),
    #[error("cannot use {path:?}: {cause}. Check the path and its permissions")]
    Path { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// The exit status that `env` would give.
    pub fn status(&self) -> u8 {
        match self {
            Self::NotFound(_) => 127,
            Self::NotRunnable(..) => 126,
            _ => 125,
        }
    }

    pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Path { path: path.into(), cause }
    }
}
