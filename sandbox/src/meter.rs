//! Notices when a sandbox passes one of its limits.

use crate::disk::Disk;
use crate::{Limit, Limiter, Limits, Plan, os};
use rustix::process::Pid;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// The longest that one sample of a disk takes, and the shortest pause between two.
const DISK_SAMPLE: Duration = Duration::from_millis(20);
/// Between two samples of memory and processes.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Meter {
    limits: Limits,
    pub gauge: os::Gauge,
    disks: Vec<Disk>,
    next_sample: Instant,
    next_disk_sample: Instant,
    /// The path that a disk limit concerns.
    pub place: PathBuf,
    passed: Option<Limit>,
}

impl Meter {
    pub fn new(plan: &Plan, init: Pid) -> Self {
        let (gauge, disks) = (os::Gauge::new(plan, init), Disk::all(plan));
        let (limits, now, place) = (plan.limits, Instant::now(), PathBuf::new());
        Self { limits, gauge, disks, next_sample: now, next_disk_sample: now, place, passed: None }
    }

    pub fn limiter(&self) -> Option<Limiter> {
        let limiter = self.gauge.cgroup().map_or(Limiter::Watchdog, |_| Limiter::Cgroup);
        (self.limits != Limits::default()).then_some(limiter)
    }

    pub fn saw_processes(&mut self, count: u64) {
        if self.limits.processes.is_some_and(|limit| count > limit) {
            self.passed.get_or_insert(Limit::Processes);
        }
    }

    pub fn exceeded(&mut self, scratch: BorrowedFd, ended: bool) -> Option<Limit> {
        let started = Instant::now();
        let is_due = ended || started >= self.next_sample;
        if self.limits.bind_processes() && self.passed.is_none() && is_due {
            self.passed = self.gauge.read(self.limits, scratch);
            // Sampling takes a twentieth of one core, but a slow sample buys the seat little time.
            self.next_sample = Instant::now() + (started.elapsed() * 19).min(LONGEST_PAUSE);
        }
        if self.passed.is_none() && (ended || started >= self.next_disk_sample) {
            let read = |disk: &mut Disk| disk.read(Instant::now() + DISK_SAMPLE);
            if let Some((limit, place)) = self.disks.iter_mut().find_map(read) {
                (self.passed, self.place) = (Some(limit), place);
            }
            self.next_disk_sample = Instant::now() + DISK_SAMPLE;
        }
        self.passed
    }
}
