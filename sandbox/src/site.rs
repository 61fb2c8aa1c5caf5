//! A sandbox as its caller sees it, in any tier. [`init`](crate::init) is the other side.

use crate::channel::{Channel, Order, Report};
use crate::error::Step;
use crate::meter::Meter;
use crate::{Enforcement, Error, Ground, Limit, Plan, Tier, os, process, scratch, seatbelt};
use rustix::fs::{FileType, fstat};
use rustix::net::{AddressFamily, SocketType, getpeername, getsockname, sockopt};
use rustix::process::{Pid, Signal, kill_process};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// One of the program's standard streams.
#[derive(Clone, Copy)]
pub enum Stream<'a> {
    Fd(BorrowedFd<'a>),
    /// A pty of the sandbox's own, set up like this terminal, which itself stays outside.
    Terminal(BorrowedFd<'a>),
}

pub enum Event {
    /// The program suspended itself, and everything in the sandbox is stopped.
    Stopped,
    /// The program ended, and nothing in the sandbox runs any more.
    Ended(ExitStatus),
}

/// A sandbox that is open, and waits for its plan.
pub struct Site {
    pub ground: Ground,
    init: Pid,
    channel: Channel,
    /// On the host's loopback, in a tier that shares it.
    gateway: Option<TcpListener>,
    passed_over: Option<String>,
}

/// A running sandbox. Dropping it, or the death of this process, kills all that is in it.
pub struct Contained {
    /// Absent once the sandbox is known to be empty.
    init: Option<Pid>,
    channel: Channel,
    meter: Meter,
    /// One for each of the plan's ports.
    pub listeners: Vec<TcpListener>,
    /// The master side of the private pty.
    pub terminal: Option<OwnedFd>,
    /// The private HOME, which outlasts the program. All that is in it is hostile.
    pub home: OwnedFd,
    pub enforcement: Enforcement,
}

/// A sandbox whose first tier is being tried, while its caller does other work.
pub struct Opening {
    tiers: Vec<Tier>,
    first: Result<Site, Error>,
}

impl Opening {
    /// Tries the `asked` tier, or else each in turn. The caller must have one thread.
    pub fn start(asked: Option<Tier>) -> Self {
        let asked = asked.or(crate::knockout::stand_in_mac().map(|_| Tier::Seatbelt));
        let tiers = asked.map_or(os::TIERS.into(), |tier| vec![tier]);
        Self { first: Site::attempt(tiers[0]), tiers }
    }

    /// The first tier that works here.
    pub fn finish(self) -> Result<Site, Error> {
        let later = self.tiers[1..].iter().map(|tier| Site::attempt(*tier));
        let mut failures = Vec::new();
        for (tier, site) in self.tiers.iter().zip([self.first].into_iter().chain(later)) {
            match site.and_then(Site::confirm) {
                Ok(site) => {
                    return Ok(Site { passed_over: failures.pop().map(|(_, why)| why), ..site });
                }
                Err(error) => failures.push((*tier, error.to_string())),
            }
        }
        let explain = |(tier, why): &(Tier, String)| {
            format!("The {tier} tier: {why}.\n{}", os::remedy(*tier, why))
        };
        Err(Error::NoTier(failures.iter().map(explain).collect::<Vec<_>>().join("\n")))
    }
}

impl Site {
    /// An [`Opening`], for a caller that has nothing else to do.
    pub fn open(asked: Option<Tier>) -> Result<Self, Error> {
        Opening::start(asked).finish()
    }

    fn attempt(tier: Tier) -> Result<Self, Error> {
        let (mut ground, mut gateway) = (Ground { tier, ..Ground::default() }, None);
        if !tier.has_mounts() {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
            let address = listener.and_then(|listener| gateway.insert(listener).local_addr());
            ground.gateway = address.host_step("listen on loopback")?.port();
            ground.private = scratch::base()?.join(&crate::random_token()[..10]);
        }
        let (channel, theirs) = Channel::pair().host_step("make the sandbox's channel")?;
        let start = if tier == Tier::Seatbelt { seatbelt::start_init } else { os::start_init };
        let init = start(&ground, &theirs)?;
        Ok(Self { ground, init, channel, gateway, passed_over: None })
    }

    fn confirm(self) -> Result<Self, Error> {
        match self.channel.receive() {
            Ok(Some((Report::Opened, _))) => Ok(self),
            other => {
                drop(self.channel);
                process::reap(self.init);
                Err(failure(other))
            }
        }
    }

    /// Starts the program of a plan that was made for this site's ground.
    pub fn launch(self, plan: &Plan, streams: [Stream; 3]) -> Result<Contained, Error> {
        let Self { ground, init, channel, gateway, passed_over } = self;
        assert_eq!(plan.ground.private, ground.private);
        let terminals = streams.map(|stream| matches!(stream, Stream::Terminal(_)));
        let streams = streams.map(|(Stream::Fd(fd) | Stream::Terminal(fd))| fd);
        if let Some(at) = streams.iter().position(|fd| !leads_nowhere_else(*fd)) {
            return Err(Error::Stream(["stdin", "stdout", "stderr"][at]));
        }
        let mut meter = Meter::new(plan, init);
        // If init has failed meanwhile, its report says why.
        let _ = channel.send(&Order { plan, terminals, cgroup: meter.gauge.cgroup() }, &streams);
        let mut handed = match channel.receive() {
            Ok(Some((Report::Ready, fds))) if !fds.is_empty() => fds.into_iter(),
            other => return Err(failure(other)),
        };
        let home = handed.next().expect("there is a first");
        let terminal = terminals.contains(&true).then(|| handed.next()).flatten();
        if ground.tier.has_mounts() {
            meter.gauge.look_through(handed.next());
        }
        let gateway = gateway.filter(|_| plan.has_gateway);
        let listeners = gateway.into_iter().chain(handed.map(TcpListener::from)).collect();
        let landlock = os::landlock_abi().filter(|_| ground.tier != Tier::Seatbelt);
        let layers = match channel.receive() {
            Ok(Some((Report::Confined(layers), _))) => layers,
            other => return Err(failure(other)),
        };
        let enforcement = Enforcement {
            tier: ground.tier,
            passed_over,
            landlock,
            limiter: meter.limiter(),
            layers: Enforcement::layers(plan, &layers),
        };
        Ok(Contained { init: Some(init), channel, meter, listeners, terminal, home, enforcement })
    }
}

/// A directory, or a socket that can be pointed elsewhere, would be a way out.
fn leads_nowhere_else(fd: BorrowedFd) -> bool {
    match fstat(fd).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
        Ok(FileType::Socket) => {
            getsockname(fd).is_ok_and(|name| name.address_family() == AddressFamily::UNIX)
                && sockopt::socket_type(fd).is_ok_and(|kind| kind != SocketType::DGRAM)
                && getpeername(fd).is_ok()
        }
        kind => kind.is_ok_and(|kind| kind != FileType::Directory),
    }
}

fn failure(received: io::Result<Option<(Report, Vec<OwnedFd>)>>) -> Error {
    let cause = match received {
        Ok(Some((Report::Failed { message, status }, _))) => {
            return Error::Inside { message, status };
        }
        Ok(_) => io::Error::other("it ended early"),
        Err(cause) => cause,
    };
    Error::Step { step: "hear from the sandbox's first process".into(), cause }
}

impl Contained {
    /// Waits for the next event. The sandbox's descriptor is readable when there is one.
    pub fn event(&mut self) -> Result<Event, Error> {
        match self.channel.receive() {
            Ok(Some((Report::Stopped, _))) => Ok(Event::Stopped),
            Ok(Some((Report::Ended { status, others }, _))) => {
                // Init has emptied the sandbox, so there is no need to wait for its teardown.
                self.init = None;
                self.meter.saw_processes(u64::from(others) + 1);
                Ok(Event::Ended(ExitStatus::from_raw(status)))
            }
            Ok(None) if self.enforcement.tier.has_mounts() => Ok(Event::Ended(self.kill())),
            other => {
                self.kill();
                Err(failure(other))
            }
        }
    }

    /// Signals the program's process group. `STOP`, `CONT` and `KILL` reach the whole sandbox.
    pub fn signal(&self, signal: Signal) {
        // If init is gone, there is nothing more to be done.
        let _ = self.channel.send(&signal.as_raw(), &[]);
    }

    /// Kills all that is in the sandbox, and returns when it is gone.
    pub fn kill(&mut self) -> ExitStatus {
        match self.init.take() {
            // Init dies last in its pid namespace.
            Some(init) if self.enforcement.tier.has_mounts() => {
                let _ = kill_process(init, Signal::KILL);
                process::reap(init);
            }
            Some(_) => {
                self.signal(Signal::KILL);
                let goes_on = |report| !matches!(report, Report::Ended { .. });
                while self.channel.receive().ok().flatten().is_some_and(|(it, _)| goes_on(it)) {}
            }
            None => {}
        }
        ExitStatus::from_raw(libc::SIGKILL)
    }

    /// The limit that the sandbox has passed, if any. Call it often; it paces its own sampling.
    pub fn exceeded(&mut self) -> Option<Limit> {
        self.meter.exceeded(self.home.as_fd(), self.init.is_none())
    }

    /// Where, if that limit concerns a disk.
    pub fn exceeded_at(&self) -> &std::path::Path {
        &self.meter.place
    }
}

impl AsFd for Contained {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Contained {
    fn drop(&mut self) {
        self.kill();
    }
}
