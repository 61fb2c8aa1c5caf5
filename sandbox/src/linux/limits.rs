//! Memory and process limits: a cgroup where one is delegated, else a watchdog that samples.

use crate::error::Step;
use crate::{Error, Limit, Limiter, Limits};
use rustix::fs::{Dir, Mode, OFlags, fstatvfs, openat};
use rustix::process::{Resource, Rlimit, geteuid, setrlimit};
use std::io::Read;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

/// Room above the process limit: one for init, and one so that passing the limit can be seen.
const SLACK: u64 = 2;

pub struct Meter {
    limits: Limits,
    cgroup: Option<PathBuf>,
    /// The sandbox's own `/proc`.
    proc: Option<OwnedFd>,
    next_sample: Instant,
    passed: Option<Limit>,
}

impl Meter {
    pub fn new(limits: Limits) -> Self {
        let cgroup = (limits != Limits::default()).then(|| make_cgroup(limits)).flatten();
        Self { limits, cgroup, proc: None, next_sample: Instant::now(), passed: None }
    }

    pub fn cgroup(&self) -> Option<PathBuf> {
        self.cgroup.clone()
    }

    pub fn limiter(&self) -> Option<Limiter> {
        let limiter = if self.cgroup.is_some() { Limiter::Cgroup } else { Limiter::Watchdog };
        (self.limits != Limits::default()).then_some(limiter)
    }

    pub fn watch(&mut self, proc: OwnedFd) {
        self.proc = Some(proc);
    }

    pub fn saw_processes(&mut self, count: u64) {
        if self.limits.processes.is_some_and(|limit| count > limit) {
            self.passed.get_or_insert(Limit::Processes);
        }
    }

    pub fn exceeded(&mut self, scratch: BorrowedFd, ended: bool) -> Option<Limit> {
        let started = Instant::now();
        if self.limiter().is_some()
            && self.passed.is_none()
            && (ended || started >= self.next_sample)
        {
            self.passed = match &self.cgroup {
                Some(cgroup) => cgroup_events(cgroup),
                None => self.sample(scratch),
            };
            // Sampling takes at most a twentieth of one core.
            self.next_sample = started + started.elapsed() * 20;
        }
        self.passed
    }

    fn sample(&self, scratch: BorrowedFd) -> Option<Limit> {
        let proc = self.proc.as_ref()?;
        let names = Dir::read_from(proc).ok()?.flatten();
        let pids = names.filter_map(|name| name.file_name().to_str().ok()?.parse::<u32>().ok());
        let pids: Vec<_> = pids.filter(|pid| *pid != 1).collect();
        let read = |file: &str| -> Vec<String> {
            let text = |pid| {
                let file = openat(proc, format!("{pid}/{file}"), OFlags::CLOEXEC, Mode::empty());
                let mut bytes = Vec::new();
                fs::File::from(file.ok()?).read_to_end(&mut bytes).ok()?;
                Some(String::from_utf8_lossy(&bytes).into_owned())
            };
            pids.iter().filter_map(text).collect()
        };
        let status = read("status");
        if self.limits.processes.is_some_and(|limit| sum(&status, &["Threads:"]) > limit) {
            return Some(Limit::Processes);
        }
        let files = fstatvfs(scratch).map_or(0, |fs| (fs.f_blocks - fs.f_bfree) * fs.f_frsize);
        let over = |kib: u64| self.limits.memory.is_some_and(|limit| kib * 1024 + files >= limit);
        // Resident sizes are cheap but count shared pages once for each process, so they only
        // decide whether the exact figure is worth reading.
        (over(sum(&status, &["RssAnon:", "RssShmem:", "VmSwap:"]))
            && over(sum(&read("smaps_rollup"), &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"])))
        .then_some(Limit::Memory)
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let Some(cgroup) = &self.cgroup else { return };
        // Init may still be tearing its namespaces down.
        for _ in 0..200 {
            match fs::remove_dir(cgroup) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
                _ => return,
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Adds up the numbers that follow `labels` at the start of lines.
fn sum(texts: &[String], labels: &[&str]) -> u64 {
    let value = |line: &str| {
        let mut words = line.split_whitespace();
        labels.contains(&words.next()?).then(|| words.next()?.parse::<u64>().ok())?
    };
    texts.iter().flat_map(|text| text.lines()).filter_map(value).sum()
}

/// Makes a cgroup beside this process's own, if their parent was delegated to this user.
fn make_cgroup(limits: Limits) -> Option<PathBuf> {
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
    let cgroup = parent.join(format!("seatbox-{}", crate::random_token()));
    fs::create_dir(&cgroup).ok()?;
    let set = |file: &str, value: Option<u64>| {
        value.is_none_or(|value| fs::write(cgroup.join(file), value.to_string()).is_ok())
    };
    if set("memory.max", limits.memory)
        && set("pids.max", limits.processes.map(|n| n.saturating_add(1)))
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

/// Has the kernel stop a fork loop between two samples. Init calls this before it pivots.
pub fn cap_processes(limits: Limits, as_root: bool) -> Result<(), Error> {
    let Some(cap) = limits.processes.map(|limit| limit.saturating_add(SLACK)) else {
        return Ok(());
    };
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
