//! What a keeper does while its seat runs: it starts the gateway, and stands between that and the person.

use super::activity::Activity;
use super::renewal::Renewer;
use anyhow::Result;
use gateway::{Gateway, Report, Services};
use policy::{shell_word, text};
use rustix::termios::isatty;
use sandbox::process::Fork;
use sandbox::watch::{self, Stop};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use store::{Step, TurnLog};

#[derive(Default)]
pub struct Attendant<'a> {
    /// Until the gateway has them. Most programs that are run by hand never connect, so their gateway
    /// starts at the first connection. Starting it at once would add 70% to a start.
    pub services: Option<Services>,
    pub renewer: Option<Renewer>,
    /// With the turn's name.
    pub log: Option<&'a mut (TurnLog, String)>,
    /// Whether the person reads stderr while the turn runs.
    pub tells: bool,
    /// The hosts whose refusal is no news.
    pub unasked: Vec<String>,
    pub activity: Option<Activity<'a>>,
    pub builds: Option<worktree::warm::Watch>,
    pub stopped_by: Option<String>,
    /// Refused hosts that the person has not been told of.
    pub untold: Vec<String>,
    /// How many of those came while the program drew a screen. They wait for the closing lines.
    pub(super) behind_a_screen: usize,
    pub(super) allowed: Vec<String>,
    pub(super) gateway: Option<Gateway>,
    pub(super) renewing: Option<Fork>,
}

impl Attendant<'_> {
    pub fn start_gateway(&mut self) -> io::Result<()> {
        let Some(mut services) = self.services.take() else { return Ok(()) };
        self.renewing = self.renewer.take().map(Renewer::start).transpose()?;
        services.renewal = self.renewing.as_ref().map(|it| it.link.try_clone()).transpose()?;
        let log = self.log.as_ref().map(|(log, name)| (log, name.clone()));
        Gateway::start(services, log).map(|started| self.gateway = Some(started))
    }

    /// Ends the gateway, if there was one. What a person has allowed since no longer counts as refused.
    pub fn finish(&mut self) -> Result<Report> {
        self.services = None;
        self.read_log()?;
        let report = self.gateway.take().map(Gateway::finish).transpose();
        // A renewal is seen to its end, since a new login that is not saved is lost.
        if let Some(renewing) = self.renewing.take() {
            renewing.link.shutdown(std::net::Shutdown::Both).ok();
            renewing.reap();
        }
        let mut report = report?.unwrap_or_default();
        report.traffic.forget_refusals(&self.allowed);
        report.traffic.hosts.retain(|host| !self.is_unasked(host));
        self.untold.retain(|host| report.traffic.hosts.contains(host));
        Ok(report)
    }

    fn is_unasked(&self, endpoint: &str) -> bool {
        self.unasked.iter().any(|host| host == policy::as_granted(endpoint))
    }

    fn read_log(&mut self) -> io::Result<()> {
        for logged in self.log.as_mut().map(|(log, _)| log.news()).unwrap_or_default() {
            match logged.step {
                Step::Stopped { by } => self.stopped_by = Some(by),
                Step::Refused { host } if !self.is_unasked(&host) => self.untold.push(host),
                Step::Allowed { hosts, .. } => {
                    self.allowed.extend(hosts);
                    self.start_gateway()?;
                    self.gateway.iter().for_each(Gateway::wake);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The command that grants a refused `host`, which may have a port, to a running `turn`.
pub fn allow_command(host: &str, turn: &str) -> String {
    format!("seatbox allow {} --turn {turn}", shell_word(policy::as_granted(host).as_ref()))
}

impl watch::Attendant for Attendant<'_> {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let waiting = self.services.iter().flat_map(Services::signs_of_use);
        waiting.chain(self.gateway.as_ref().map(AsFd::as_fd)).collect()
    }

    fn read_output(&mut self, stdout: &mut Vec<u8>) {
        self.activity.iter_mut().for_each(|activity| activity.feed(stdout));
        stdout.clear();
    }

    fn is_restless(&self) -> bool {
        self.activity.is_some()
    }

    fn attend(&mut self, is_ready: bool, draws_a_screen: bool) -> io::Result<Option<Stop>> {
        match (is_ready, &self.gateway) {
            (true, Some(_)) => return Ok(Some(Stop::GatewayGone)),
            (true, None) => self.start_gateway()?,
            (false, _) => {}
        }
        self.read_log()?;
        self.builds.iter_mut().for_each(|it| it.tick());
        self.activity.iter_mut().for_each(Activity::tick);
        if draws_a_screen {
            self.behind_a_screen = self.untold.len();
        }
        if let Some((_, turn)) = self.log.as_ref().filter(|_| self.tells) {
            for host in self.untold.drain(self.behind_a_screen..) {
                let line = text::line(&format!(
                    "refused {host}. To grant it now: {}",
                    allow_command(&host, turn)
                ));
                // While a terminal is relayed it is raw. With stderr gone there is nobody to tell.
                let _ = writeln!(
                    io::stderr(),
                    "seatbox: {line}{}",
                    if isatty(io::stderr()) { "\r" } else { "" }
                );
            }
        }
        Ok(self.stopped_by.as_ref().map(|_| Stop::Asked))
    }
}
