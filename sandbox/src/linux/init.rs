//! The first process in the sandbox. It builds the sandbox, starts the program and reaps.

use super::channel::{Channel, Message};
use super::landlock::{self, Rules};
use super::limits::{self, Meter};
use super::{Stream, root, seccomp};
use crate::error::Step;
use crate::knockout::without;
use crate::process::{Signals, poll};
use crate::{Error, HOME, Layer, Plan, sys};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use rustix::{net, pty, stdio, termios};
use std::convert::Infallible;
use std::ffi::CString;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

/// What init needs from outside the namespaces.
pub struct Setup<'a> {
    pub plan: &'a Plan,
    streams: [Stream<'a>; 3],
    pub landlock: Option<u32>,
    cgroup: Option<PathBuf>,
    uid: u32,
    gid: u32,
}

impl<'a> Setup<'a> {
    pub fn new(plan: &'a Plan, streams: [Stream<'a>; 3], meter: &Meter) -> Self {
        let (uid, gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
        Self { plan, streams, landlock: landlock::abi(), cgroup: meter.cgroup(), uid, gid }
    }

    pub fn terminal(&self) -> Option<BorrowedFd<'a>> {
        self.streams.iter().find_map(|stream| match stream {
            Stream::Terminal(fd) => Some(*fd),
            Stream::Fd(_) => None,
        })
    }

    /// Root keeps the owner's rights to much of the host even with no capability.
    pub fn is_root(&self) -> bool {
        self.uid == 0
    }
}

pub fn run(setup: &Setup, channel: &Channel) -> u8 {
    let outcome = start(setup, channel).and_then(|(program, signals)| {
        supervise(program, &signals, channel, setup.terminal().is_some()).step("watch the program")
    });
    outcome.map_or_else(|error| report(channel, &error), |()| 0)
}

fn report(channel: &Channel, error: &Error) -> u8 {
    // If the caller is gone there is nobody to tell.
    let _ = channel.send(&Message::Failed { message: error.to_string(), status: error.status() });
    error.status()
}

fn start(setup: &Setup, channel: &Channel) -> Result<(Pid, Signals), Error> {
    let plan = setup.plan;
    // When init dies the kernel kills the namespace. If the caller died before this line, sending
    // `Ready` fails below.
    process::set_parent_process_death_signal(Some(Signal::KILL)).step("tie init to its caller")?;
    map_identity(setup).host_step("map the user into the namespace")?;
    // Init is a copy of its caller, with that process's secrets in memory.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("close init's memory")?;
    if let Some(cgroup) = &setup.cgroup {
        fs::write(cgroup.join("cgroup.procs"), "0").step(format_args!("join {cgroup:?}"))?;
    }
    sys::unshare_cgroup().host_step("create a cgroup namespace")?;
    // A new session has no way back to the person's terminal.
    process::setsid().step("leave the caller's session")?;
    rustix::system::sethostname(b"seat").host_step("use the namespace's capabilities")?;
    let listeners = listen(&plan.ports)?;

    let mut rules = Rules::new(setup.landlock)?;
    limits::cap_processes(plan.limits, setup.is_root())?;
    root::build(setup, &mut rules)?;
    process::chdir(&plan.cwd).step(format_args!("enter {:?}", plan.cwd))?;

    let directory =
        |path: &str| fs::File::open(path).map(OwnedFd::from).step(format_args!("open {path}"));
    let mut handed = vec![directory(HOME)?, directory("/proc")?];
    let terminal = setup.terminal().map(open_terminal).transpose().step("make a private pty")?;
    let (master, slave) = terminal.unzip();
    connect_streams(setup, slave.as_ref(), &mut rules)?;
    handed.extend(master.into_iter().chain(listeners));

    drop_privileges().step("drop capabilities")?;
    channel.send(&Message::Ready(handed)).step("hand over the listeners")?;
    let signals = Signals::catch(&[Signal::CHILD]).step("watch for children")?;
    let ruleset = rules.finish();
    let keep =
        [Some(channel.as_fd()), ruleset.as_ref().map(AsFd::as_fd), slave.as_ref().map(AsFd::as_fd)];
    let keep: Vec<_> = keep.iter().flatten().map(AsRawFd::as_raw_fd).collect();
    let program = sys::fork(0, &keep, move || {
        let Err(error) = become_program(setup, ruleset, slave);
        report(channel, &error)
    });
    let program = program.step("start the program")?;
    // The streams must close when the program closes them, and the caller's must not be held.
    sys::close_all_but(&[channel.as_fd().as_raw_fd(), signals.as_fd().as_raw_fd(), signals.writer]);
    Ok((program, signals))
}

fn map_identity(setup: &Setup) -> io::Result<()> {
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{0} {0} 1", setup.uid))?;
    fs::write("/proc/self/gid_map", format!("{0} {0} 1", setup.gid))
}

fn listen(ports: &[u16]) -> Result<Vec<OwnedFd>, Error> {
    let any = net::socket(net::AddressFamily::INET, net::SocketType::DGRAM, None);
    if !without(Layer::NetNamespace) {
        sys::raise_loopback(any.step("open a socket")?.as_fd()).host_step("bring up loopback")?;
    }
    let bind = |port: &u16| {
        let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, *port));
        // On the host's network, sandboxes take turns at a port.
        while without(Layer::NetNamespace) && bind().is_err() {
            std::thread::yield_now();
        }
        let listener = bind();
        listener.map(OwnedFd::from).step(format_args!("listen on port {port}"))
    };
    ports.iter().map(bind).collect()
}

/// Makes the session's terminal, with the modes and size of `model`. Returns master and slave.
fn open_terminal(model: BorrowedFd) -> io::Result<(OwnedFd, OwnedFd)> {
    let master = rustix::fs::open(
        "/dev/ptmx",
        OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    pty::unlockpt(&master)?;
    let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
    let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
    termios::tcsetattr(&slave, termios::OptionalActions::Now, &termios::tcgetattr(model)?)?;
    termios::tcsetwinsize(&slave, termios::tcgetwinsize(model)?)?;
    process::ioctl_tiocsctty(&slave)?;
    Ok((master, slave))
}

fn connect_streams(setup: &Setup, slave: Option<&OwnedFd>, rules: &mut Rules) -> Result<(), Error> {
    // Copies first, because a stream may be one of the descriptors that is about to be replaced.
    let copy = |stream: &Stream| match (stream, slave) {
        (Stream::Fd(fd), _) => fd.try_clone_to_owned(),
        (Stream::Terminal(_), Some(slave)) => slave.try_clone(),
        (Stream::Terminal(_), None) => unreachable!("a terminal stream makes a pty"),
    };
    let copies = setup.streams.iter().map(copy).collect::<io::Result<Vec<_>>>();
    let copies = copies.step("copy the standard streams")?;
    copies.iter().try_for_each(|stream| rules.allow_reopening(stream.as_fd()))?;
    stdio::dup2_stdin(&copies[0])
        .and_then(|()| stdio::dup2_stdout(&copies[1]))
        .and_then(|()| stdio::dup2_stderr(&copies[2]))
        .step("connect the standard streams")
}

fn drop_privileges() -> io::Result<()> {
    use thread::CapabilitiesSecureBits as Bits;
    // With these, no exec gives a capability back, even to root.
    thread::set_capabilities_secure_bits(Bits::NO_ROOT | Bits::NO_ROOT_LOCKED)?;
    thread::set_no_new_privs(true)?;
    for bit in 0..64 {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit))
        {
            Err(rustix::io::Errno::INVAL) => break,
            dropped => dropped?,
        }
    }
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(thread::set_capabilities(None, sets)?)
}

fn become_program(
    setup: &Setup,
    ruleset: Option<OwnedFd>,
    terminal: Option<OwnedFd>,
) -> Result<Infallible, Error> {
    let plan = setup.plan;
    // A group of its own under init can be suspended, where a session leader's could not.
    process::setpgid(None, None).step("make a process group")?;
    if let Some(terminal) = terminal {
        Signals::ignore(Signal::TTOU);
        termios::tcsetpgrp(terminal, process::getpid()).step("take the private pty")?;
    }
    sys::restore_signals();
    // A core dump could be handed to a program on the host.
    let no_core = process::Rlimit { current: Some(0), maximum: Some(0) };
    process::setrlimit(process::Resource::Core, no_core).step("turn off core dumps")?;

    let text = |bytes: Vec<u8>| CString::new(bytes).step("pass text that holds a NUL byte");
    let program = text(plan.program.as_os_str().as_bytes().into())?;
    let argv = plan.argv.iter().map(|word| text(word.as_bytes().into()));
    let env = plan
        .env
        .iter()
        .map(|(name, value)| text([name.as_bytes(), b"=", value.as_bytes()].concat()));
    let (argv, env) = (argv.collect::<Result<Vec<_>, _>>()?, env.collect::<Result<Vec<_>, _>>()?);

    // Only this process ever knows the cookie, and the exec wipes its memory.
    let cookie = [(); 2].map(|()| u64::from_ne_bytes(sys::random()));
    if let Some(ruleset) = ruleset {
        sys::enforce_landlock(ruleset.as_fd()).step("enforce the Landlock rules")?;
    }
    seccomp::enforce(&plan.exec, cookie, setup.is_root()).host_step("install a seccomp filter")?;
    Err(Error::Exec {
        cause: sys::exec(&program, &argv, &env, cookie),
        program: plan.program.clone(),
    })
}

fn supervise(
    program: Pid,
    signals: &Signals,
    channel: &Channel,
    interactive: bool,
) -> io::Result<()> {
    loop {
        signals.take();
        while let Some((pid, status)) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)?
        {
            if pid == program && !status.stopped() {
                return channel.send(&Message::Ended { status: status.as_raw(), others: sweep() });
            } else if pid == program && interactive {
                signal_all(Signal::STOP);
                channel.send(&Message::Stopped)?;
            }
        }
        let mut ready = [PollFd::new(channel, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        poll(&mut ready, None)?;
        if ready[0].revents().is_empty() {
            continue;
        }
        let Message::Signal(number) = channel.receive()? else { return Ok(()) };
        match Signal::from_named_raw(number) {
            Some(signal @ (Signal::STOP | Signal::CONT)) => signal_all(signal),
            // The program may not have made its group yet, or may have left it.
            Some(signal) if process::getpgid(Some(program)) == Ok(program) => {
                process::kill_process_group(program, signal)?;
            }
            Some(signal) => process::kill_process(program, signal)?,
            None => {}
        }
    }
}

/// `kill(-1)`: from a pid namespace's init it reaches all the rest of that namespace, and no more.
fn signal_all(signal: Signal) {
    if process::getpid().is_init() {
        let _ = process::kill_process_group(Pid::INIT, signal);
    }
}

/// Kills and reaps every other process, and counts them.
fn sweep() -> u32 {
    signal_all(Signal::KILL);
    let any_kind = WaitOptions::from_bits_retain(libc::__WALL as u32);
    std::iter::from_fn(|| retry_on_intr(|| process::wait(any_kind)).ok()).count() as u32
}
