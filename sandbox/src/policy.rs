//! What a contained program is given. Anything that is not listed is withheld.

use crate::raw_paths::{path, paths};
use crate::{Layout, Resolved};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::net::{SocketAddr, SocketAddrV4};
use std::path::{Path, PathBuf};

/// The variables through which common tools are told of a CA file.
pub const CA_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "CODEX_CA_CERTIFICATE",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    Read,
    /// Read, and map as code.
    Run,
    /// Read and write. It holds code only under [`Exec::Any`].
    Write,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// A file or tree of the host, named by its real path.
    Host(#[serde(with = "path")] PathBuf),
    /// A symbolic link with this text.
    Link(#[serde(with = "path")] PathBuf),
    /// A private file with these contents.
    Text(Vec<u8>),
    /// A private directory that starts empty.
    Empty,
    /// The private HOME, at a second path. It needs mounts.
    Home,
    /// A directory of the host, copy on write. It needs mounts, and [`can_overlay`](crate::can_overlay).
    Overlay {
        /// It is never written.
        #[serde(with = "path")]
        lower: PathBuf,
        /// Holds the directories `upper`, for what is written, and `work`, for the kernel.
        #[serde(with = "path")]
        layer: PathBuf,
    },
}

/// One thing that the program sees at `path`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(with = "path")]
    pub path: PathBuf,
    pub source: Source,
    pub access: Access,
    pub origin: Origin,
}

/// Why an entry is there. Its text is for a reviewer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// It is the directory that the program works in.
    Directory,
    /// A person granted it with this flag.
    Flag(String),
    /// It covers this, which is the host's.
    Hides(String),
    Other(String),
}

impl From<&str> for Origin {
    fn from(text: &str) -> Self {
        Self::Other(text.into())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Directory => f.write_str("the directory"),
            Self::Hides(what) => write!(f, "hides {what}"),
            Self::Flag(text) | Self::Other(text) => f.write_str(text),
        }
    }
}

impl Entry {
    /// Whether this only covers something of the host's.
    pub fn hides(&self) -> bool {
        matches!(self.origin, Origin::Hides(_)) && !matches!(self.source, Source::Text(_))
    }

    /// Whether this shows the host's own `path`, and no stand-in.
    pub fn in_place(&self) -> bool {
        matches!(&self.source, Source::Host(real) if *real == self.path)
    }

    /// Whether this shows files of the host's, wherever they are.
    pub fn is_the_hosts(&self) -> bool {
        matches!(self.source, Source::Host(_) | Source::Overlay { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concealment {
    /// Covered where a wider grant would show it. A grant may name it, or anything in it.
    Unlisted,
    /// As `Unlisted`, but a grant may name only its parts.
    Whole,
    /// No grant may name it or anything in it, but for [`Policy::exempt`].
    Sealed,
}

/// A real path of the host that grants do not show.
#[derive(Clone, Debug)]
pub struct Hidden {
    pub path: PathBuf,
    pub is_dir: bool,
    pub concealment: Concealment,
    pub what: String,
}

/// Which programs may start after the first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exec {
    #[default]
    Nothing,
    /// The first again, and these. All must be linked statically, since a loader runs anything.
    Listed(#[serde(with = "paths")] Vec<PathBuf>),
    /// Whatever is in view. Such a program also keeps Unix sockets, ptys and debuggers.
    Any,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Bytes, private files included.
    pub memory: Option<u64>,
    /// Processes and threads at one time.
    pub processes: Option<u64>,
    /// Bytes in the files that have changed, on each of the host's file systems.
    pub disk: Option<u64>,
}

impl Limits {
    /// Whether a cgroup, or else a census of processes, has anything to hold.
    pub(crate) fn bind_processes(&self) -> bool {
        self.memory.is_some() || self.processes.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Memory,
    Processes,
    Disk,
    /// Under a disk limit, a file system has come close to full.
    FreeSpace,
    /// Under a disk limit, much has been written and a directory cannot be measured.
    Unmeasured,
}

/// A tree that the program sees at another path, in the place of all that was there. It needs mounts.
#[derive(Clone)]
pub struct Move {
    pub from: PathBuf,
    pub to: PathBuf,
    /// Granted paths beneath `to` that stay in view. The tree must have something there to mount on.
    pub kept: Vec<PathBuf>,
}

#[derive(Clone, Default)]
pub struct Policy {
    pub layout: Layout,
    pub program: PathBuf,
    /// The whole of `argv`, its first word included.
    pub argv: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    /// Who asked for each variable, for a reviewer.
    pub env_origins: BTreeMap<OsString, String>,
    pub cwd: PathBuf,
    pub entries: Vec<Entry>,
    pub hidden: Vec<Hidden>,
    /// Trees inside sealed paths that may be granted after all.
    pub exempt: Vec<PathBuf>,
    /// Paths that stay as they are, with the links to them, even under a writable grant.
    pub frozen: Vec<(Resolved, Origin)>,
    /// It is made last, so all else in the policy names the tree's real path.
    pub moved: Option<Move>,
    /// What `$HOME` is, if not the layout's. It must lead to a [`Source::Home`].
    pub home: Option<PathBuf>,
    pub exec: Exec,
    /// Whether the caller will serve the layout's gateway port.
    pub has_gateway: bool,
    /// Granted ports of the host's loopback. With a network namespace the caller forwards them.
    pub loopback: Vec<SocketAddr>,
    /// More addresses that the caller serves inside a network namespace.
    pub forwarded: Vec<SocketAddrV4>,
    /// Where there is none, each other connection is asked of the gateway, with this `Proxy-Authorization`.
    pub gateway_login: Option<String>,
    /// Ports of the host's loopback that the program may serve. Only a Mac needs telling.
    pub published: Vec<u16>,
    /// The domains of a Mac's preferences that the program may read.
    pub preferences: Vec<String>,
    pub limits: Limits,
}

impl Policy {
    pub fn new(layout: &Layout, exec: Exec) -> Self {
        Self { layout: layout.clone(), exec, ..Self::default() }
    }

    /// Shows a path of the host where it really is, with the links that lead there.
    pub fn show(&mut self, found: &Resolved, access: Access, origin: impl Into<Origin>) {
        let origin = origin.into();
        for (at, target) in &found.links {
            self.put(at, Source::Link(target.clone()), Access::Read, origin.clone());
        }
        self.put(&found.real, Source::Host(found.real.clone()), access, origin);
    }

    /// Shows `path` if the host has it.
    pub fn show_if_present(&mut self, path: impl AsRef<Path>, access: Access, origin: &str) {
        if path.as_ref().exists()
            && let Ok(found) = crate::resolve(path)
        {
            self.show(&found, access, origin);
        }
    }

    pub fn put(
        &mut self,
        path: impl Into<PathBuf>,
        source: Source,
        access: Access,
        origin: impl Into<Origin>,
    ) {
        self.entries.push(Entry { path: path.into(), source, access, origin: origin.into() });
    }

    pub fn hide(&mut self, path: PathBuf, is_dir: bool, concealment: Concealment, what: &str) {
        self.hidden.push(Hidden { path, is_dir, concealment, what: what.into() });
    }

    pub fn set_env(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    /// Gives `origin` to the variables that have been set since the last call.
    pub fn attribute_env(&mut self, origin: &str) {
        for name in self.env.keys() {
            self.env_origins.entry(name.clone()).or_insert_with(|| origin.into());
        }
    }

    /// Whether a writable grant takes in this real path of the host.
    pub fn can_write(&self, path: &Path) -> bool {
        self.entries.iter().any(|entry| {
            entry.access == Access::Write
                && matches!(&entry.source, Source::Host(real) if path.starts_with(real))
        })
    }
}

/// Leaves out the environment and generated files, which can hold a login.
impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let paths: Vec<_> = self.entries.iter().map(|entry| (&entry.path, entry.access)).collect();
        write!(f, "Policy {{ entries: {paths:?}, hidden: {:?}, .. }}", self.hidden)
    }
}
