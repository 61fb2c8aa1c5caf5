//! The keeper's side of the gateway's process.

use crate::Services;
use crate::serve::{Withheld, serve};
use anyhow::{Context, Result, anyhow};
use rustix::process::{Signal, kill_process, kill_process_group};
use sandbox::process::{Fork, keep_only};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

pub struct Gateway(Fork);

impl Gateway {
    pub fn start(listeners: &[TcpListener], services: Services) -> std::io::Result<Self> {
        let serving = Fork::start(|mut link| {
            let _span = tracing::info_span!("gateway").entered();
            let own: Vec<_> = listeners.iter().map(AsFd::as_fd).chain([link.as_fd()]).collect();
            let report = keep_only(&own)
                .map_err(Into::into)
                .and_then(|()| serve(listeners, services, &link));
            let report = report.map_err(|error| format!("{error:#}"));
            u8::from(link.write_all(policy::text::json_text(&report).as_bytes()).is_err())
        });
        serving.map(Self)
    }

    /// A descriptor that becomes readable if the gateway ends.
    pub fn lifeline(&self) -> std::io::Result<OwnedFd> {
        self.0.link.try_clone().map(Into::into)
    }

    /// Ends the gateway, and returns what it refused.
    pub fn finish(mut self) -> Result<Withheld> {
        let mut report = Vec::new();
        // It may be waiting for a board's server that never answers.
        self.0.link.set_read_timeout(Some(Duration::from_secs(5)))?;
        let heard = self
            .0
            .link
            .shutdown(Shutdown::Write)
            .and_then(|()| self.0.link.read_to_end(&mut report));
        // Its group holds a board's server too. It has no group if it ended at once.
        let _ =
            kill_process_group(self.0.pid, Signal::KILL).or(kill_process(self.0.pid, Signal::KILL));
        self.0.reap();
        let report: Result<Withheld, String> = heard
            .ok()
            .and_then(|_| serde_json::from_slice(&report).ok())
            .context("the turn's gateway was killed or stopped answering, so the turn was ended. Run it again")?;
        report.map_err(|cause| anyhow!("the gateway failed: {cause}"))
    }
}
