//! The promises, and the layers that hold them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Promise {
    NoApproval,
    NoShell,
    WorktreeOnly,
    Network,
    NoSecrets,
    NothingLeft,
}

impl Promise {
    pub const ALL: [Self; 6] = [
        Self::NoApproval,
        Self::NoShell,
        Self::WorktreeOnly,
        Self::Network,
        Self::NoSecrets,
        Self::NothingLeft,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layer {
    Mounts,
    PidNamespace,
    NetNamespace,
    Landlock,
    Seccomp,
    /// Makes socket and metadata calls for the program, where Landlock cannot judge them.
    Listener,
    /// Ends every process of the program's, where there is no pid namespace.
    Watcher,
    Seatbelt,
    Gateway,
    /// The environment, descriptors, session and HOME are made anew.
    CleanStart,
}
