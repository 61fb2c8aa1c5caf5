//! A sandbox as its caller sees it, in any tier. [`init`](crate::init) is the other side.

use crate::channel::{Channel, Report};
use crate::error::Step;
use crate::helper::{self, Init};
use crate::meter::Meter;
use crate::{Enforcement, Error, Gate, Layout, Limit, OwnNetwork, Plan, Tier, os, scratch};
use rustix::fs::{FileType, fstat};
use rustix::net::{AddressFamily, SocketType, getpeername, getsockname, sockopt};
use rustix::process::{Signal, kill_process};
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
pub struct PendingSandbox {
    pub layout: Layout,
    // The channel is dropped first, since init exits only then.
    channel: Channel,
    init: Init,
    /// On the host's loopback, in a tier that shares it.
    gateway: Option<TcpListener>,
    passed_over: Option<String>,
}

/// A running sandbox. The death of this process kills all that is in it. So does dropping it, which
/// also reaps init.
pub struct Contained {
    is_empty: bool,
    // The channel is dropped first, since init exits only then.
    channel: Channel,
    init: Option<Init>,
    meter: Meter,
    /// The gateway's, and one for each address that the plan has served.
    pub listeners: Vec<TcpListener>,
    /// Absent where the sandbox shares the host's.
    pub network: Option<OwnNetwork>,
    /// The master side of the private pty.
    pub terminal: Option<OwnedFd>,
    /// The private HOME, which outlasts the program. All that is in it is hostile.
    pub home: OwnedFd,
    pub enforcement: Enforcement,
    /// Whether a program asked for UDP, in a tier that has none. It is known once all have ended.
    pub lacked_udp: bool,
}

impl PendingSandbox {
    /// Opens one in the `asked` tier, or else in the first that works here. A caller that has threads
    /// must have called [`serve_if_helper`](crate::serve_if_helper).
    pub fn open(asked: Option<Tier>) -> Result<Self, Error> {
        let asked = asked.or(crate::fault_injection::stand_in_mac().map(|_| Tier::Seatbelt));
        let mut failures = Vec::<(Tier, Error)>::new();
        for tier in asked.map_or(os::TIERS.into(), |tier| vec![tier]) {
            match Self::attempt(tier) {
                Ok(pending) => {
                    let passed_over = failures.pop().map(|(_, why)| why.to_string());
                    return Ok(Self { passed_over, ..pending });
                }
                Err(error) => {
                    tracing::debug!(%tier, %error, "passed over a tier");
                    failures.push((tier, error));
                }
            }
        }
        let explain = |(tier, why): &(Tier, Error)| {
            format!("The {tier} tier: {why}.\n{}", os::remedy(*tier, why.obstacle()))
        };
        Err(Error::NoTier(failures.iter().map(explain).collect::<Vec<_>>().join("\n")))
    }

    fn attempt(tier: Tier) -> Result<Self, Error> {
        let (mut layout, mut gateway) = (Layout { tier, ..Layout::default() }, None);
        if !tier.has_mounts() {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
            let address = listener.and_then(|listener| gateway.insert(listener).local_addr());
            layout.gateway = address.host_step("listen on loopback")?.port();
            layout.private = scratch::base()?.join(&crate::random_token()[..10]);
        }
        let (channel, theirs) = Channel::pair().host_step("make the sandbox's channel")?;
        let init = helper::start_init(&layout, theirs)?;
        let pending = Self { layout, channel, init, gateway, passed_over: None };
        match pending.channel.receive() {
            Ok(Some((Report::Opened, _))) => Ok(pending),
            other => Err(failure(other)),
        }
    }

    /// Starts the program of a plan that was made for this sandbox's layout.
    pub fn launch(self, plan: &Plan, streams: [Stream; 3]) -> Result<Contained, Error> {
        let Self { layout, channel, init, .. } = &self;
        assert_eq!(plan.layout.private, layout.private);
        let terminals = streams.map(|stream| matches!(stream, Stream::Terminal(_)));
        let streams = streams.map(|(Stream::Fd(fd) | Stream::Terminal(fd))| fd);
        if let Some(at) = streams.iter().position(|fd| !leads_nowhere_else(*fd)) {
            return Err(Error::Stream(["stdin", "stdout", "stderr"][at]));
        }
        let mut meter = Meter::new(plan, init.pid);
        // If init has failed meanwhile, its report says why.
        let _ = channel.send_request(plan, terminals, meter.gauge.cgroup(), &streams);
        let mut handed = match channel.receive() {
            Ok(Some((Report::Ready, fds))) if !fds.is_empty() => fds.into_iter(),
            other => return Err(failure(other)),
        };
        let home = handed.next().expect("there is a first");
        let terminal = terminals.contains(&true).then(|| handed.next()).flatten();
        if layout.tier.has_mounts() {
            meter.gauge.look_through(handed.next());
        }
        let network = handed.next().zip(handed.next()).map(|(resolver, init)| {
            let has_gate = handed.len() > usize::from(plan.has_gateway) + plan.served().len();
            let gate = has_gate.then(|| handed.next()).flatten().map(|raw| Gate(raw.into()));
            OwnNetwork { resolver: resolver.into(), gate, init: Channel(init.into()) }
        });
        let landlock = os::landlock_abi().filter(|_| layout.tier != Tier::Seatbelt);
        let layers = match channel.receive() {
            Ok(Some((Report::Confined(layers), _))) => layers,
            other => return Err(failure(other)),
        };
        tracing::info!(tier = %layout.tier, program = ?plan.program, ?layers, "started a program");
        let Self { layout, channel, init, gateway, passed_over } = self;
        let gateway = gateway.filter(|_| plan.has_gateway);
        let listeners = gateway.into_iter().chain(handed.map(TcpListener::from)).collect();
        let enforcement = Enforcement {
            tier: layout.tier,
            passed_over,
            landlock,
            limiter: meter.limiter(),
            layers: Enforcement::layers(plan, &layers),
        };
        Ok(Contained {
            is_empty: false,
            lacked_udp: false,
            init: Some(init),
            channel,
            meter,
            listeners,
            network,
            terminal,
            home,
            enforcement,
        })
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
        Ok(Some((Report::Failed { message, status, obstacle }, _))) => {
            return Error::Inside { message, status, obstacle };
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
            Ok(Some((Report::Ended { status, others, lacked_udp }, _))) => {
                (self.is_empty, self.lacked_udp) = (true, lacked_udp);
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
        if !std::mem::replace(&mut self.is_empty, true) {
            // Init dies last in its pid namespace. Elsewhere it is asked to kill the rest.
            let has_namespace = self.enforcement.tier.has_mounts();
            let kill =
                |init: &mut Init| has_namespace && kill_process(init.pid, Signal::KILL).is_ok();
            if self.init.take_if(kill).is_none() {
                self.signal(Signal::KILL);
                let goes_on = |report| !matches!(report, Report::Ended { .. });
                while self.channel.receive().ok().flatten().is_some_and(|(it, _)| goes_on(it)) {}
            }
        }
        ExitStatus::from_raw(libc::SIGKILL)
    }

    /// The limit that the sandbox has passed, if any. Call it often; it paces its own sampling.
    pub fn exceeded(&mut self) -> Option<Limit> {
        self.meter.exceeded(self.home.as_fd(), self.is_empty)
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
