//! Spreads a sandbox's set-up over two cores. Threads that wake one another tend to queue on one
//! while another idles. Where a move fails, the set-up is only slower.

use crate::Error;
use crate::error::Step;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The cores that the caller may use, and the one that it is on.
#[derive(Clone, Copy)]
pub struct Cores(Option<(CpuSet, usize)>);

impl Cores {
    pub fn allowed() -> Self {
        Self(sched_getaffinity(None).ok().map(|all| (all, sched_getcpu())))
    }

    /// Keeps `init` off the caller's core.
    pub fn send_away(self, init: Pid) {
        if let Some((mut others, callers)) = self.0 {
            others.unset(callers);
            let _ = sched_setaffinity(Some(init), &others);
        }
    }

    /// Moves this thread to the caller's core, which is free once the plan has been sent.
    pub fn follow_caller(self) {
        if let Some((_, callers)) = self.0 {
            let mut only = CpuSet::new();
            only.set(callers);
            let _ = sched_setaffinity(None, &only);
        }
    }

    /// Gives init all of them back, for its program to inherit.
    pub fn restore(self) -> Result<(), Error> {
        // A host that refuses this call has refused the moves too.
        let narrowed =
            self.0.filter(|(all, _)| sched_getaffinity(None).is_ok_and(|now| now != *all));
        narrowed
            .map_or(Ok(()), |(all, _)| sched_setaffinity(None, &all))
            .step("take back every core")
    }
}
