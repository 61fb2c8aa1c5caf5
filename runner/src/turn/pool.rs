//! The caller's side of its keepers.

use super::{Outcome, keeper};
use crate::show;
use anyhow::{Context, Result, anyhow};
use policy::Places;
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;
use sandbox::Signals;
use sandbox::process::{Fork, poll};
use sandbox::watch::Caller;
use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

/// Keepers that run side by side, each known by a key. A signal to the caller goes to them all.
pub struct Pool<K> {
    signals: Signals,
    running: Vec<(K, Fork)>,
    interrupted: bool,
    reaps: bool,
}

impl<K> Pool<K> {
    pub fn new() -> Result<Self> {
        let signals = Signals::catch(&[Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT])?;
        Ok(Self { signals, running: Vec::new(), interrupted: false, reaps: true })
    }

    /// Starts a keeper, which does `job`, and returns its id. No board may be open.
    pub fn start(
        &mut self,
        key: K,
        job: impl FnOnce(Caller) -> Result<Outcome>,
    ) -> Result<rustix::process::Pid> {
        let fork = Fork::start(|lifeline| {
            // Each of the other keepers must see its lifeline close if the caller dies.
            self.running.clear();
            keeper::keep(job, lifeline);
            0
        });
        let fork = fork.context("cannot start a keeper")?;
        let id = fork.pid;
        self.running.push((key, fork));
        Ok(id)
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn interrupted(&self) -> bool {
        self.interrupted
    }

    /// The next turn to end, or `None` after `patience` or a signal.
    pub fn next(&mut self, patience: Option<Duration>) -> Result<Option<(K, Outcome)>> {
        let mut ready: Vec<_> =
            self.running.iter().map(|(_, fork)| PollFd::new(&fork.link, PollFlags::IN)).collect();
        ready.push(PollFd::new(&self.signals, PollFlags::IN));
        poll(&mut ready, patience)?;
        let ended = ready[..self.running.len()].iter().position(|link| !link.revents().is_empty());
        for signal in self.signals.take() {
            self.interrupted = true;
            // A keeper that has gone is noticed when its link is read.
            self.running
                .iter_mut()
                .for_each(|(_, fork)| drop(fork.link.write(&[signal.as_raw() as u8])));
        }
        let Some((key, fork)) = ended.map(|at| self.running.remove(at)) else {
            return Ok(None);
        };
        let mut report = Vec::new();
        // A reset comes after the report, if the keeper left a signal unread.
        let _ = BufReader::new(&fork.link).read_until(b'\n', &mut report);
        // The report is a keeper's last act. A caller that is about to exit does not wait while the
        // keeper reaps init and exits, which would add 6% to a start.
        if self.reaps || !report.ends_with(b"\n") {
            fork.reap();
        }
        let outcome = serde_json::from_slice(&report).unwrap_or_else(|_| {
            Places::from_env().iter().flat_map(worktree::recover).for_each(show::note);
            let killed = anyhow!("the turn's keeper was killed, and the seat with it");
            Outcome { keeper_killed: true, ..Outcome::failed(&killed) }
        });
        Ok(Some((key, outcome)))
    }
}

impl Pool<()> {
    /// Has one keeper do `job`, and waits for it. It is for a command's last step.
    pub fn alone(job: impl FnOnce(Caller) -> Result<Outcome>) -> Result<Outcome> {
        let mut pool = Self { reaps: false, ..Self::new()? };
        pool.start((), job)?;
        loop {
            if let Some((_, outcome)) = pool.next(None)? {
                return Ok(outcome);
            }
        }
    }
}
