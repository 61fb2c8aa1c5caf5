//! Spreads a sandbox's set-up over two cores. Threads that wake one another tend to queue on one
//! while another idles. Where a move fails, the set-up is only slower.

use crate::Error;
use crate::error::Step;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Gives `init` this thread's core, which is about to wait for it.
pub fn lend_core(init: Pid) {
    let mut ours = CpuSet::new();
    Some(sched_getcpu()).filter(|core| *core < CpuSet::MAX_CPU).inspect(|core| ours.set(*core));
    let _ = sched_getaffinity(None).and_then(|_| sched_setaffinity(Some(init), &ours));
}

/// The cores that the caller may use.
#[derive(Clone, Copy)]
pub struct Cores(Option<CpuSet>);

impl Cores {
    pub fn allowed() -> Self {
        Self(sched_getaffinity(None).ok())
    }

    /// Keeps `init` off this thread's core.
    pub fn send_away(self, init: Pid) {
        if let Some(mut others) = self.0 {
            others.unset(sched_getcpu());
            let _ = sched_setaffinity(Some(init), &others);
        }
    }

    /// Gives init all of them back, for its program to inherit.
    pub fn restore(self) -> Result<(), Error> {
        // A host that refuses this call has refused the moves too.
        let narrowed = self.0.filter(|all| sched_getaffinity(None).is_ok_and(|now| now != *all));
        narrowed.map_or(Ok(()), |all| sched_setaffinity(None, &all)).step("take back every core")
    }
}
