//! Memory and process limits: a cgroup where one is delegated, else a watchdog that samples.

use super::census::{Census, sum};
use crate::channel::LaunchRequest;
use crate::error::Step;
use crate::{Error, Limit, Limits, Plan, Tier};
use rustix::fs::fstatvfs;
use rustix::process::{Pid, Resource, Rlimit, geteuid, setrlimit};
use std::ffi::OsString;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

/// Room above the process limit: one for init, and one so that passing the limit can be seen.
const SLACK: u64 = 2;
/// Room for the threads that the user starts elsewhere meanwhile.
const OTHERS: u64 = 2048;
/// A cgroup that is younger may be waiting for its first member.
const STALE: Duration = Duration::from_secs(60);

pub struct Gauge {
    cgroup: Option<PathBuf>,
    census: Option<Census>,
    /// Whether the private files are in memory.
    counts_files: bool,
}

impl Gauge {
    pub fn new(plan: &Plan, init: Pid) -> Self {
        let (limits, layout) = (plan.limits, &plan.layout);
        let (limited, counts_files) = (limits.bind_processes(), layout.tier.has_mounts());
        let cgroup =
            (limited && layout.tier != Tier::Seatbelt).then(|| make_cgroup(limits, counts_files));
        let census = (limited && !counts_files).then(|| Census::of_host(init));
        Self { cgroup: cgroup.flatten(), census: census.flatten(), counts_files }
    }

    pub fn cgroup(&self) -> Option<OsString> {
        self.cgroup.clone().map(Into::into)
    }

    /// Takes the `/proc` of the sandbox's own pid namespace.
    pub fn look_through(&mut self, proc: Option<OwnedFd>) {
        self.census = proc.map(|proc| Census::new(proc, Pid::INIT));
    }

    pub fn read(&mut self, limits: Limits, scratch: BorrowedFd) -> Option<Limit> {
        if let Some(cgroup) = &self.cgroup {
            return cgroup_events(cgroup);
        }
        let census = self.census.as_mut()?;
        let pids = census.members();
        let read = |file| Vec::from_iter(pids.iter().filter_map(|pid| census.read(*pid, file)));
        let status = read("status");
        if limits.processes.is_some_and(|limit| sum(&status, &["Threads:"]) > limit) {
            return Some(Limit::Processes);
        }
        let files = fstatvfs(scratch).ok().filter(|_| self.counts_files);
        let files = files.map_or(0, |fs| (fs.f_blocks - fs.f_bfree) * fs.f_frsize);
        let over = |kib: u64| limits.memory.is_some_and(|limit| kib * 1024 + files >= limit);
        // Resident sizes are cheap but count shared pages once for each process, so they only
        // decide whether the exact figure is worth reading.
        (over(sum(&status, &["RssAnon:", "RssShmem:", "VmSwap:"]))
            && over(sum(&read("smaps_rollup"), &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"])))
        .then_some(Limit::Memory)
    }
}

impl Drop for Gauge {
    fn drop(&mut self) {
        let Some(cgroup) = &self.cgroup else { return };
        // The kernel may still count a process that has just been reaped.
        for _ in 0..200 {
            match fs::remove_dir(cgroup) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
                _ => return,
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Makes a cgroup beside this process's own, if their parent was delegated to this user.
fn make_cgroup(limits: Limits, mounts: bool) -> Option<PathBuf> {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new(membership.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let parent = Path::new("/sys/fs/cgroup").join(own.parent().unwrap_or(own));
    // Root owns every cgroup, so for root ownership is no sign that one was delegated.
    let user = geteuid();
    let ours = parent.metadata().ok()?.uid() == user.as_raw();
    if !ours || (user.is_root() && !own.as_os_str().is_empty()) {
        return None;
    }
    let controllers = fs::read_to_string(parent.join("cgroup.subtree_control")).ok()?;
    if !controllers.contains("memory") || !controllers.contains("pids") {
        return None;
    }
    // A keeper that was killed has left its own. One that has members cannot be removed.
    for other in parent.read_dir().ok()?.flatten() {
        let age = other.metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok());
        if other.file_name().as_encoded_bytes().starts_with(b"seatbox-") && age > Some(STALE) {
            let _ = fs::remove_dir(other.path());
        }
    }
    let cgroup = parent.join(format!("seatbox-{}", crate::random_token()));
    fs::create_dir(&cgroup).ok()?;
    let set = |file: &str, value: Option<u64>| {
        value.is_none_or(|value| fs::write(cgroup.join(file), value.to_string()).is_ok())
    };
    // In a pid namespace init is a member too.
    let own = u64::from(mounts);
    if set("memory.max", limits.memory)
        && set("pids.max", limits.processes.map(|n| n.saturating_add(own)))
    {
        // This file is absent where there is no swap.
        set("memory.swap.max", limits.memory.map(|_| 0));
        return Some(cgroup);
    }
    fs::remove_dir(&cgroup).ok().and(None)
}

fn cgroup_events(cgroup: &Path) -> Option<Limit> {
    let counters =
        [("memory.events", "oom_kill", Limit::Memory), ("pids.events", "max", Limit::Processes)];
    counters.into_iter().find_map(|(file, label, limit)| {
        (sum(&[fs::read_to_string(cgroup.join(file)).ok()?], &[label]) > 0).then_some(limit)
    })
}

/// Puts this process, and those that it starts, under the kernel's part of the limits.
pub fn join(LaunchRequest { plan, cgroup, .. }: &LaunchRequest) -> Result<(), Error> {
    if let Some(cgroup) = cgroup {
        return fs::write(Path::new(cgroup).join("cgroup.procs"), "0")
            .step(format_args!("join {cgroup:?}"));
    }
    // The rest has the kernel stop a fork loop between two samples.
    let Some(mut cap) = plan.limits.processes.map(|limit| limit.saturating_add(SLACK)) else {
        return Ok(());
    };
    if !plan.layout.tier.has_mounts() {
        // Here the kernel counts all of the user's threads, so the cap can only be a coarse one.
        let load = fs::read_to_string("/proc/loadavg").step("count the host's threads")?;
        let threads = load.split(['/', ' ']).nth(4).and_then(|count| count.parse::<u64>().ok());
        cap = cap.saturating_add(threads.unwrap_or(u64::MAX)).saturating_add(OTHERS);
    }
    let as_root = geteuid().is_root();
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let version: Vec<u32> = release.split(['.', '-']).take(2).flat_map(str::parse).collect();
    // RLIMIT_NPROC does not bind root, and before 5.14 it counted the user's processes outside.
    if !as_root && version >= vec![5, 14] {
        let cap = Some(
            rustix::process::getrlimit(Resource::Nproc).maximum.map_or(cap, |max| max.min(cap)),
        );
        setrlimit(Resource::Nproc, Rlimit { current: cap, maximum: cap })
            .step("limit processes")?;
    }
    // From 6.14 this sysctl belongs to the pid namespace. Pids below 300 are not reused. Where
    // `/proc/sys` is read-only the watchdog stands alone.
    if as_root && version >= vec![6, 14] && rustix::process::getpid().is_init() {
        let _ = fs::write("/proc/sys/kernel/pid_max", cap.saturating_add(300).to_string());
    }
    Ok(())
}
