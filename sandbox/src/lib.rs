//! Runs a program that the operating system contains: [`Policy`] → [`Plan`] → a process.
//!
//! A [`PendingSandbox`] is one that this host could open. A policy lists what a program is given
//! there, and all else is withheld. [`Plan::new`] checks it and settles its overlaps, and
//! [`watch::start`] applies the plan or fails before the program starts. This crate knows nothing
//! of seats or boards.
//!
//! This example, `examples/threads.rs`, runs a shell in each of several threads:
//!
//! ```no_run
#![doc = include_str!("../examples/threads.rs")]
//! ```

mod channel;
mod disk;
mod enforcement;
mod error;
pub mod fault_injection;
mod gate;
mod helper;
mod init;
mod launch;
mod layer;
mod layout;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
mod meter;
mod network;
mod plan;
mod policy;
pub mod process;
mod random;
mod raw_paths;
mod resolve;
pub mod scratch;
pub mod seatbelt;
mod signals;
#[allow(unsafe_code)]
mod sys;
mod terminal;
pub mod watch;

#[cfg(target_os = "linux")]
use linux as os;
#[cfg(target_os = "macos")]
use macos as os;

pub use enforcement::{Enforcement, Limiter};
pub use error::{Error, Obstacle};
pub use gate::{Gate, Knock};
pub use helper::serve_if_helper;
pub use launch::{Contained, Event, PendingSandbox, Stream};
pub use layer::{Layer, Promise};
pub use layout::{Layout, Tier};
#[cfg(target_os = "linux")]
pub use linux::apparmor_profile;
pub use network::{OwnNetwork, RESOLVER};
pub use os::{can_overlay, confine_to_the_network, show_user, step_to_namespaces, try_overlay};
pub use plan::{Plan, PlanContents};
pub use policy::{
    Access, CA_VARIABLES, Concealment, Entry, Exec, Hidden, Limit, Limits, Move, Origin, Policy,
    Source,
};
pub use process::own_program;
pub use random::random_token;
pub use resolve::{Resolved, resolve};
pub use signals::Signals;
pub use sys::{is_in_use, peek_descriptor, type_into_terminal};

/// What another process was started with, and what it has open.
pub mod inspect {
    pub use crate::os::{directory, open_files, started_with};
}

/// Adds the system to `policy`, whose `exec` must be set: programs appear only under `Exec::Any`.
pub fn show_system(
    policy: &mut Policy,
    #[allow(unused, reason = "macOS keeps its own")] user: &str,
) {
    if !policy.layout.tier.has_mounts() {
        // Git stops at a file of its own that it can see and not read.
        ["GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM"]
            .iter()
            .for_each(|name| policy.set_env(name, "1"));
    }
    #[cfg(target_os = "linux")]
    if policy.layout.tier != Tier::Seatbelt {
        return linux::show_system(policy, user);
    }
    seatbelt::show_system(policy)
}

/// A plan in the kernel's own terms: sections, each with a title and lines.
pub fn describe(plan: &Plan) -> Vec<(String, Vec<String>)> {
    #[cfg(target_os = "linux")]
    if plan.layout.tier != Tier::Seatbelt {
        return linux::describe(plan);
    }
    seatbelt::describe(plan)
}

/// Whether a sandbox with this plan has `path` among the kernel's own files, which no entry lists.
pub fn supplies(
    #[allow(unused, reason = "a Mac's are the same in every plan")] plan: &Plan,
    path: &std::path::Path,
) -> bool {
    #[cfg(target_os = "linux")]
    if plan.layout.tier != Tier::Seatbelt {
        let trees = linux::kernel_rules(plan, false, "self").into_iter().map(|(tree, _)| tree);
        return trees.filter(|tree| tree.parent().is_some()).any(|tree| path.starts_with(tree));
    }
    seatbelt::DEVICES.iter().any(|device| path == std::path::Path::new(device))
}
