//! What a sandbox has of `/dev` and `/proc`, whatever its policy. The tiers apply these lists, and
//! `describe` prints them.

use super::landlock::{DEVICE, READ, WRITE};
use crate::{Exec, Plan};
use landlock::{AccessFs, BitFlags};
use std::path::PathBuf;

pub const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
pub const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
/// Files that tell of the host, and that root can read with no capability.
const ROOT_ONLY: [&str; 8] = [
    "/proc/keys",
    "/proc/kpagecgroup",
    "/proc/kpagecount",
    "/proc/kpageflags",
    "/proc/pagetypeinfo",
    "/proc/slabinfo",
    "/proc/timer_list",
    "/proc/vmallocinfo",
];
/// What runtimes read to size themselves. None tells of another process.
const MACHINE_FILES: [&str; 6] = [
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/uptime",
    "/proc/loadavg",
    "/proc/sys/vm/overcommit_memory",
];

/// The files of a new `/proc` that are covered.
pub fn covered() -> &'static [&'static str] {
    if rustix::process::geteuid().is_root() { &ROOT_ONLY } else { &[] }
}

/// Landlock's rules for these files. `process` is the program's name in `/proc`.
pub fn rules(plan: &Plan, terminal: bool, process: &str) -> Vec<(PathBuf, BitFlags<AccessFs>)> {
    let mut rules: Vec<_> = DEVICES.map(|device| (device.into(), DEVICE)).into();
    if plan.layout.tier.has_mounts() {
        let listing = AccessFs::ReadDir.into();
        let own = [("/", listing), ("/dev/shm", WRITE), ("/proc", READ)];
        rules.extend(own.map(|(path, rights)| (path.into(), rights)));
        rules.extend(has_ptys(plan, terminal).then(|| ("/dev/pts".into(), DEVICE)));
    } else if plan.exec == Exec::Any {
        // No rule can name a process that is yet to start, so a shell gets all of `/proc`. The
        // domain still closes other processes' memory, environment and descriptors.
        rules.push(("/proc".into(), READ));
        // The listener opens the other end.
        rules.extend(["/dev/ptmx", "/dev/pts/ptmx"].map(|master| (master.into(), DEVICE)));
    } else {
        rules.extend(MACHINE_FILES.map(|file| (file.into(), READ)));
        rules.push((format!("/proc/{process}").into(), READ));
    }
    rules
}

pub fn has_ptys(plan: &Plan, terminal: bool) -> bool {
    plan.exec == Exec::Any || terminal
}
