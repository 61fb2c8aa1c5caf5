//! Which layers hold which promise for one launch.

use crate::fault_injection::without;
use crate::{Exec, Layer, Plan, Promise, Tier};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// What keeps a program within its memory and process limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limiter {
    Cgroup,
    Watchdog,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enforcement {
    pub tier: Tier,
    /// Why a tier that comes first was not used.
    #[serde(default)]
    pub passed_over: Option<String>,
    /// The Landlock ABI in use.
    pub landlock: Option<u32>,
    /// Absent when the launch set no limit.
    pub limiter: Option<Limiter>,
    pub layers: BTreeMap<Promise, Vec<Layer>>,
}

impl Enforcement {
    /// Sorts the layers that the program's process reported by the promises that each can hold.
    pub(crate) fn layers(plan: &Plan, reported: &[Layer]) -> BTreeMap<Promise, Vec<Layer>> {
        use Layer::*;
        let tier = plan.layout.tier;
        let [approval, files, network, secrets, left]: [&[Layer]; 5] = match tier {
            Tier::Namespaces => [
                &[Gateway, Mounts, Landlock, NetNamespace, PidNamespace, Seccomp],
                &[Mounts, Landlock],
                &[NetNamespace, Seccomp, Gateway],
                &[CleanStart, Mounts, Landlock, PidNamespace],
                &[PidNamespace, Mounts, CleanStart],
            ],
            Tier::Landlock => [
                &[Gateway, Landlock, Listener, Seccomp],
                &[Landlock, Listener],
                &[Landlock, Listener, Seccomp, Gateway],
                &[CleanStart, Landlock],
                &[Watcher, Landlock, CleanStart],
            ],
            Tier::Seatbelt => [
                &[Gateway, Seatbelt],
                &[Seatbelt],
                &[Seatbelt, Gateway],
                &[CleanStart, Seatbelt],
                &[Watcher, Seatbelt, CleanStart],
            ],
        };
        let files = match plan.exec {
            Exec::Any => (Promise::WorktreeOnly, files),
            _ if tier == Tier::Seatbelt => (Promise::NoShell, files),
            _ => (Promise::NoShell, &*[&[Seccomp], files].concat()),
        };
        let in_use = |layer: &Layer| match layer {
            // These two are the caller's doing.
            Gateway => plan.has_gateway && !without(Gateway),
            CleanStart => !without(CleanStart),
            _ => reported.contains(layer),
        };
        let layers = [
            (Promise::NoApproval, approval),
            files,
            (Promise::Network, network),
            (Promise::NoSecrets, secrets),
            (Promise::NothingLeft, left),
        ];
        layers.map(|(promise, all)| (promise, all.iter().copied().filter(in_use).collect())).into()
    }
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
display_as_serialized!(Promise, Layer, Limiter, Tier);
