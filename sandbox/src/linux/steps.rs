//! The steps that both Linux tiers take.

use super::landlock;
use crate::error::Step;
use crate::init::Confined;
use crate::{Error, Layer, Plan, sys};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use std::convert::Infallible;
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;

pub fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(Pid::INIT))?)
}

/// With `no_new_privs` no exec gives a capability back, even to root.
pub fn drop_privileges() -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(thread::set_capabilities(None, sets)?)
}

/// Puts the rules on this process, which has its filter and `layers`, and becomes the program.
pub fn become_program(
    plan: &Plan,
    mut rules: landlock::Rules,
    cookie: [u64; 2],
    mut layers: Vec<Layer>,
    confined: Confined,
) -> Result<Infallible, Error> {
    let text = |bytes: Vec<u8>| CString::new(bytes).step("pass text that holds a NUL byte");
    let program =
        if plan.exec == crate::Exec::Any { plan.program_as_named() } else { &plan.program };
    let program = text(program.as_os_str().as_bytes().into())?;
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
pub fn signal_every_process(signal: Signal) {
    let _ = process::kill_process_group(Pid::INIT, signal);
}

/// Reaps until no descendant is left, and counts them.
pub fn reap_all() -> u32 {
    let any_kind = WaitOptions::from_bits_retain(libc::__WALL as u32);
    std::iter::from_fn(|| retry_on_intr(|| process::wait(any_kind)).ok()).count() as u32
}

/// Makes these the only user and group of a new user namespace.
pub fn map_user((uid, gid): (u32, u32)) -> io::Result<()> {
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    std::fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
}
