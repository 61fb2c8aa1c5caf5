//! Which layers hold which promise for one launch.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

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
    Gateway,
    /// The environment, descriptors, session and HOME are made anew.
    CleanStart,
}

/// What keeps a program within its memory and process limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limiter {
    Cgroup,
    Watchdog,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enforcement {
    pub tier: String,
    /// The Landlock ABI in use.
    pub landlock: Option<u32>,
    /// Absent when the launch set no limit.
    pub limiter: Option<Limiter>,
    pub layers: BTreeMap<Promise, Vec<Layer>>,
}

macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_serialized!(Promise, Layer, Limiter, crate::egress::Network);
