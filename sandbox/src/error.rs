//! Why a program was not started.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path:?} cannot be granted: it would expose {what}. Name a directory apart from it")]
    Concealed { path: PathBuf, what: String },
    #[error("{0:?} cannot be granted: the sandbox supplies its own. Name a narrower path")]
    Reserved(PathBuf),
    #[error("{0} is a directory or an open-ended socket. Use a file, a pipe or a terminal")]
    Stream(&'static str),
    #[error(
        "{tree:?} cannot be written in the landlock tier, which cannot shield {inside:?} within \
         it. Grant directories beside that path, or work there with --dir"
    )]
    Unshielded { tree: PathBuf, inside: PathBuf },
    /// Why each tier failed, and what would mend it.
    #[error("this host cannot contain a seat, so nothing was started.\n{0}")]
    NoTier(String),
    /// Why one tier failed.
    #[error("cannot {step}: {cause}")]
    Host { step: String, cause: io::Error, obstacle: Obstacle },
    #[error("cannot {step}: {cause}. Nothing was started; mend that and try again")]
    Step { step: String, cause: io::Error },
    #[error("cannot stay with the program: {0}")]
    Watch(#[from] io::Error),
    #[error("cannot run {program:?}: {cause}")]
    Exec { program: PathBuf, cause: io::Error },
    /// One of the above, met inside the sandbox and passed out as text.
    #[error("{message}")]
    Inside { message: String, status: u8, obstacle: Obstacle },
}

/// What a host refused, where that picks the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Obstacle {
    Namespaces,
    Proc,
    Ptrace,
    Other,
}

impl Error {
    pub(crate) fn obstacle(&self) -> Obstacle {
        match self {
            Self::Host { obstacle, .. } | Self::Inside { obstacle, .. } => *obstacle,
            _ => Obstacle::Other,
        }
    }

    /// The exit status that `env` would give.
    pub fn status(&self) -> u8 {
        match self {
            Self::Exec { cause, .. } if cause.kind() == io::ErrorKind::NotFound => 127,
            Self::Exec { .. } => 126,
            Self::Inside { status, .. } => *status,
            _ => 125,
        }
    }
}

/// Names the step that a system call belonged to.
pub(crate) trait Step<T>: Sized {
    fn step(self, step: impl ToString) -> Result<T, Error>;
    /// For a step of opening a sandbox, whose failure rules out its tier.
    fn host_step(self, step: &str) -> Result<T, Error> {
        self.refused_as(Obstacle::Other, step)
    }
    fn refused_as(self, obstacle: Obstacle, step: &str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: impl ToString) -> Result<T, Error> {
        self.map_err(|cause| Error::Step { step: step.to_string(), cause: cause.into() })
    }

    fn refused_as(self, obstacle: Obstacle, step: &str) -> Result<T, Error> {
        self.map_err(|cause| Error::Host { step: step.into(), cause: cause.into(), obstacle })
    }
}
