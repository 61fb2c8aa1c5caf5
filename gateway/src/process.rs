//! The keeper's side of the gateway's process.

use crate::Services;
use crate::serve::{Report, serve};
use anyhow::{Context, Result, anyhow};
use rustix::process::{Signal, kill_process, kill_process_group};
use sandbox::process::{Fork, keep_only};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;
use store::TurnLog;

/// Its descriptor becomes readable if the gateway ends.
pub struct Gateway {
    fork: Fork,
    /// On the host's loopback the port must stay taken for as long as the seat can dial it.
    _port: Option<TcpListener>,
}

impl Gateway {
    /// `log` comes with the name by which a person knows the turn.
    pub fn start(services: Services, log: Option<(&TurnLog, String)>) -> std::io::Result<Self> {
        let _port = services.listeners.first().map(TcpListener::try_clone).transpose()?;
        let fork = Fork::start(|mut link| {
            let _span = tracing::info_span!("gateway").entered();
            let log_file = log.as_ref().map(|(log, _)| log.as_fd());
            let own: Vec<_> =
                services.descriptors().chain(log_file).chain([link.as_fd()]).collect();
            let log = keep_only(&own)
                .and_then(|()| log.map(|(log, name)| Ok((log.for_a_fork()?, name))).transpose());
            let report = log.map_err(Into::into).and_then(|log| serve(services, log, &link));
            let report = report.map_err(|error| format!("{error:#}"));
            u8::from(link.write_all(policy::text::json_text(&report).as_bytes()).is_err())
        })?;
        Ok(Self { fork, _port })
    }

    /// Has it act on what a person has allowed.
    pub fn wake(&self) {
        // If it has ended, its descriptor says so.
        let _ = (&self.fork.link).write(&[0]);
    }

    /// Ends the gateway, and returns its report.
    pub fn finish(mut self) -> Result<Report> {
        let mut report = Vec::new();
        // It may be waiting for a board's server that never answers.
        self.fork.link.set_read_timeout(Some(Duration::from_secs(5)))?;
        let heard = self
            .fork
            .link
            .shutdown(Shutdown::Write)
            .and_then(|()| self.fork.link.read_to_end(&mut report));
        // Its group holds a board's server too. It has no group if it ended at once.
        let _ = kill_process_group(self.fork.pid, Signal::KILL)
            .or(kill_process(self.fork.pid, Signal::KILL));
        self.fork.reap();
        let report: Result<Report, String> = heard
            .ok()
            .and_then(|_| serde_json::from_slice(&report).ok())
            .context("the turn's gateway was killed or stopped answering, so the turn was ended. Run it again")?;
        report.map_err(|cause| anyhow!("the gateway failed: {cause}"))
    }
}

impl AsFd for Gateway {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fork.link.as_fd()
    }
}
