//! The two Linux tiers.

mod census;
mod confine;
mod describe;
mod filter;
mod inspect;
mod kernel_files;
mod landlock;
mod limits;
mod listener;
mod mounts;
mod namespaces;
mod overlay;
mod remedy;
mod root;
mod scoped;
mod seccomp;
mod served;
mod steps;
mod system;

pub use confine::confine_to_the_network;
pub use describe::describe;
pub use inspect::{directory, members, open_files, started_with};
pub use kernel_files::rules as kernel_rules;
pub use landlock::abi as landlock_abi;
pub use limits::Gauge;
pub use overlay::{can_overlay, try_overlay};
pub use remedy::{apparmor_profile, remedy, step_to_namespaces};
pub use steps::adopt_orphans;
pub use system::{show_system, show_user};

use crate::channel::Channel;
use crate::{Error, Layout, Tier};
use rustix::process::Pid;

/// In the order in which they are tried.
pub const TIERS: &[Tier] = &[Tier::Namespaces, Tier::Landlock];

pub fn start_init(layout: &Layout, channel: &Channel) -> Result<Pid, Error> {
    match layout.tier.has_mounts() {
        true => namespaces::start_init(channel),
        false => scoped::start_init(layout, channel),
    }
}
