//! [`Policy`] → [`Plan`] → a contained process.
//!
//! A [`Site`] is a sandbox that this host could open, and a policy lists what a program is given
//! there. Turning that into a plan is pure, and [`Site::launch`] applies a plan or fails before the
//! program starts. This crate knows nothing of seats or boards.

mod channel;
mod disk;
pub mod egress;
mod enforcement;
mod error;
mod ground;
mod init;
pub mod knockout;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
mod meter;
mod plan;
mod policy;
pub mod process;
mod program;
mod resolve;
pub mod scratch;
pub mod seatbelt;
mod site;
#[allow(unsafe_code)]
mod sys;

#[cfg(target_os = "linux")]
use linux as os;
#[cfg(target_os = "macos")]
use macos as os;

pub use enforcement::{Enforcement, Layer, Limiter, Promise};
pub use error::Error;
pub use ground::{Ground, Tier};
#[cfg(target_os = "linux")]
pub use linux::apparmor_profile;
pub use plan::Plan;
pub use policy::{Access, Concealment, Entry, Exec, Hidden, Limit, Limits, Policy, Source};
pub use program::{own_program, run_main};
pub use resolve::{Resolved, resolve};
pub use site::{Contained, Event, Opening, Site, Stream};
pub use sys::{is_in_use, peek_descriptor, type_into_terminal};

/// Adds the system to `policy`, whose `exec` must be set: programs appear only under `Exec::Any`.
pub fn show_system(
    policy: &mut Policy,
    #[allow(unused, reason = "macOS keeps its own")] user: &str,
) {
    if !policy.ground.tier.has_mounts() {
        // Git stops at a file of its own that it can see and not read.
        ["GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM"]
            .iter()
            .for_each(|name| policy.set_env(name, "1"));
    }
    #[cfg(target_os = "linux")]
    if policy.ground.tier != Tier::Seatbelt {
        return linux::show_system(policy, user);
    }
    seatbelt::show_system(policy)
}

/// A plan in the kernel's own terms: sections, each with a title and lines.
pub fn describe(plan: &Plan) -> Vec<(String, Vec<String>)> {
    #[cfg(target_os = "linux")]
    if plan.ground.tier != Tier::Seatbelt {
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
    if plan.ground.tier != Tier::Seatbelt {
        let trees = linux::kernel_rules(plan, false, "self").into_iter().map(|(tree, _)| tree);
        return trees.filter(|tree| tree.parent().is_some()).any(|tree| path.starts_with(tree));
    }
    seatbelt::DEVICES.iter().any(|device| path == std::path::Path::new(device))
}

/// 128 random bits as hexadecimal text.
pub fn random_token() -> String {
    hex::encode(sys::random::<16>())
}
