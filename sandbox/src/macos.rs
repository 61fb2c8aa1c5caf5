//! What the portable code asks of macOS. The tier itself is in [`seatbelt`](crate::seatbelt).

use crate::channel::Channel;
use crate::error::Step;
use crate::{Error, Layout, Limit, Limits, Plan, Tier, sys};
use rustix::process::{Pid, getsid};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

pub const TIERS: &[Tier] = &[Tier::Seatbelt];

pub fn start_init(_: &Layout, _: &Channel) -> Result<Pid, Error> {
    Err(io::ErrorKind::Unsupported).host_step("use it on macOS")
}

pub fn remedy(tier: Tier, _: crate::Obstacle) -> String {
    match tier {
        Tier::Seatbelt => "  It comes with macOS, and does not work inside another sandbox.".into(),
        _ => "  It is for Linux. Use --tier auto".into(),
    }
}

/// A Mac's sandbox can only be entered by starting a program, so this does nothing there.
pub fn confine_to_the_network() -> io::Result<Vec<crate::Layer>> {
    Ok(Vec::new())
}

pub fn can_overlay(_: &std::path::Path) -> bool {
    false
}

pub fn try_overlay(_: &std::path::Path, _: &std::path::Path) -> bool {
    false
}

pub fn step_to_namespaces() -> Option<String> {
    None
}

pub fn show_user(_: &mut crate::Policy, _: &str) {}

pub fn landlock_abi() -> Option<u32> {
    None
}

/// launchd adopts them all, which is why [`members`] has to ask the sandbox.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// The processes in init's session, and those that have left it. Only a process under this
/// sandbox's profile may read its HOME and not the directory around that.
pub fn members(init: Pid, layout: &Layout) -> Vec<Pid> {
    let is_inside = |pid| {
        sys::may_read(pid, &layout.private) == Some(false)
            && sys::may_read(pid, &layout.home()) == Some(true)
    };
    let all = sys::all_processes().into_iter();
    all.filter(|pid| *pid != init && (getsid(Some(*pid)) == Ok(init) || is_inside(*pid))).collect()
}

pub struct Gauge {
    init: Pid,
    layout: Layout,
}

impl Gauge {
    pub fn new(plan: &Plan, init: Pid) -> Self {
        Self { init, layout: plan.layout.clone() }
    }

    pub fn cgroup(&self) -> Option<OsString> {
        None
    }

    pub fn look_through(&mut self, _: Option<OwnedFd>) {}

    pub fn read(&mut self, limits: Limits, _: BorrowedFd) -> Option<Limit> {
        let each = members(self.init, &self.layout).into_iter().filter_map(sys::usage);
        let (threads, bytes) = each.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        let processes = limits.processes.filter(|limit| threads > *limit).map(|_| Limit::Processes);
        processes.or(limits.memory.filter(|limit| bytes >= *limit).map(|_| Limit::Memory))
    }
}

/// A process's arguments, and then its environment.
pub fn started_with(pid: Pid) -> io::Result<(Vec<OsString>, Vec<OsString>)> {
    // The number of arguments, the program's path, padding, and then the strings.
    let bytes = sys::start_of(pid)?;
    let (count, rest) = bytes.split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
    let strings = rest.split(|byte| *byte == 0).skip(1).skip_while(|word| word.is_empty());
    let mut strings = strings.map(|word| OsStr::from_bytes(word).to_owned());
    let arguments = strings.by_ref().take(u32::from_ne_bytes(*count) as usize).collect();
    Ok((arguments, strings.take_while(|word| !word.is_empty()).collect()))
}

/// The paths of the descriptors that `which` picks, in lsof's terms.
fn listed(pid: Pid, which: &str) -> io::Result<Vec<PathBuf>> {
    let mut lsof = Command::new("/usr/sbin/lsof");
    lsof.args(["-nP", "-a", "-F0n", "-d", which, "-p", &pid.as_raw_pid().to_string()]);
    // Without a locale it would spell other bytes than ASCII's as escapes.
    let printed =
        lsof.env_clear().env("LC_ALL", "en_US.UTF-8").stdin(Stdio::null()).output()?.stdout;
    let names = printed.split(|byte| *byte == 0).filter_map(|field| field.strip_prefix(b"n"));
    Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
}

pub fn open_files(pid: Pid) -> Vec<PathBuf> {
    listed(pid, "0-9999").unwrap_or_default()
}

pub fn directory(pid: Pid) -> io::Result<PathBuf> {
    Ok(listed(pid, "cwd")?.pop().ok_or(io::ErrorKind::NotFound)?)
}
