//! The two Linux tiers, and the steps that they share.

mod census;
mod cores;
mod describe;
mod filter;
mod inspect;
mod kernel_files;
mod landlock;
mod limits;
mod listener;
mod namespaces;
mod remedy;
mod root;
mod scoped;
mod seccomp;
mod system;

pub use describe::describe;
pub use inspect::{directory, members, open_files, started_with};
pub use kernel_files::rules as kernel_rules;
pub use landlock::abi as landlock_abi;
pub use limits::Gauge;
pub use remedy::{apparmor_profile, remedy};
pub use system::show_system;

use crate::channel::Channel;
use crate::error::Step;
use crate::init::Confined;
use crate::{Error, Ground, Layer, Plan, Tier, sys};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use std::convert::Infallible;
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;

/// In the order in which they are tried.
pub const TIERS: &[Tier] = &[Tier::Namespaces, Tier::Landlock];

pub fn start_init(ground: &Ground, channel: &Channel) -> Result<Pid, Error> {
    let cores = cores::Cores::allowed();
    match ground.tier.has_mounts() {
        true => namespaces::start_init(channel, cores),
        false => scoped::start_init(ground, channel, cores),
    }
}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(Pid::INIT))?)
}

/// With `no_new_privs` no exec gives a capability back, even to root.
fn drop_privileges() -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(thread::set_capabilities(None, sets)?)
}

/// Puts the rules on this process, which has its filter and `layers`, and becomes the program.
fn become_program(
    plan: &Plan,
    mut rules: landlock::Rules,
    cookie: [u64; 2],
    mut layers: Vec<Layer>,
    confined: Confined,
) -> Result<Infallible, Error> {
    let text = |bytes: Vec<u8>| CString::new(bytes).step("pass text that holds a NUL byte");
    let program = text(plan.program.as_os_str().as_bytes().into())?;
    let argv = plan.argv.iter().map(|word| text(word.as_bytes().into()));
    let env = plan
        .env
        .iter()
        .map(|(name, value)| text([name.as_bytes(), b"=", value.as_bytes()].concat()));
    let (argv, env) = (argv.collect::<Result<Vec<_>, _>>()?, env.collect::<Result<Vec<_>, _>>()?);

    rules.allow_reopening_streams()?;
    layers.extend(rules.enforce().step("enforce the Landlock rules")?.then_some(Layer::Landlock));
    confined(layers)?;
    Err(Error::Exec {
        cause: sys::exec(&program, &argv, &env, cookie),
        program: plan.program.clone(),
    })
}

/// `kill(-1)`. Only for an init that has shown that it reaches nothing outside its sandbox.
fn signal_every_process(signal: Signal) {
    let _ = process::kill_process_group(Pid::INIT, signal);
}

/// Reaps until no descendant is left, and counts them.
fn reap_all() -> u32 {
    let any_kind = WaitOptions::from_bits_retain(libc::__WALL as u32);
    std::iter::from_fn(|| retry_on_intr(|| process::wait(any_kind)).ok()).count() as u32
}
