//! The `namespaces` tier, as its caller sees it. [`init`] is the other side.

mod channel;
mod describe;
mod filter;
mod init;
mod landlock;
mod limits;
mod root;
mod seccomp;
mod system;

pub use describe::describe;
pub use root::is_supplied;
pub use system::show_system;

use crate::error::Step;
use crate::knockout::without;
use crate::{Enforcement, Error, Exec, Layer, Limit, Limiter, Plan, Promise, process, sys};
use channel::{Channel, Message};
use limits::Meter;
use rustix::fs::{FileType, fstat};
use rustix::net::{AddressFamily, SocketType, sockopt};
use rustix::process::{Pid, Signal, kill_process};
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

/// Where a contained program finds its gateway: above the ports that the kernel hands out.
pub const GATEWAY_PORT: u16 = 61928;

const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS;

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

/// Starts the plan's program. The caller must have one thread.
pub fn launch(plan: &Plan, streams: [Stream; 3]) -> Result<Contained, Error> {
    let (channel, theirs) = Channel::pair().step("make the sandbox's channel")?;
    let mut keep = vec![theirs.as_fd().as_raw_fd()];
    for (stream, name) in streams.iter().zip(["stdin", "stdout", "stderr"]) {
        let (Stream::Fd(fd) | Stream::Terminal(fd)) = *stream;
        if matches!(stream, Stream::Fd(_)) && !leads_nowhere_else(fd) {
            return Err(Error::Stream(name));
        }
        keep.push(fd.as_raw_fd());
    }
    let mut meter = Meter::new(plan.limits);
    let setup = init::Setup::new(plan, streams, &meter);
    let optional =
        [(Layer::NetNamespace, libc::CLONE_NEWNET), (Layer::PidNamespace, libc::CLONE_NEWPID)];
    let namespaces = optional
        .iter()
        .filter(|(layer, _)| without(*layer))
        .fold(NAMESPACES, |all, (_, flag)| all & !flag);
    let init = start_init(|| sys::fork(namespaces, &keep, || init::run(&setup, &theirs)))?;
    drop(theirs);

    let mut handed = match channel.receive() {
        Ok(Message::Ready(fds)) if fds.len() >= 2 => fds,
        other => {
            end(init);
            return Err(failure(other));
        }
    };
    let home = handed.remove(0);
    meter.watch(handed.remove(0));
    let terminal = setup.terminal().map(|_| handed.remove(0));
    let enforcement = enforcement(plan, setup.landlock, meter.limiter());
    let listeners = handed.into_iter().map(TcpListener::from).collect();
    Ok(Contained { init: Some(init), channel, meter, listeners, terminal, home, enforcement })
}

fn start_init(clone: impl Fn() -> std::io::Result<Pid>) -> Result<Pid, Error> {
    // The kernel frees namespaces late, so a burst of launches can run out of them for a moment.
    let mut pauses = [5, 20, 100, 400].into_iter();
    loop {
        match (clone(), pauses.next()) {
            (Err(error), Some(pause)) if error.raw_os_error() == Some(libc::ENOSPC) => {
                std::thread::sleep(Duration::from_millis(pause));
            }
            (result, _) => return result.host_step("create namespaces"),
        }
    }
}

/// A directory, or a socket that can be pointed elsewhere, would be a way out.
fn leads_nowhere_else(fd: BorrowedFd) -> bool {
    match fstat(fd).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
        Ok(FileType::Socket) => {
            sockopt::socket_domain(fd) == Ok(AddressFamily::UNIX)
                && sockopt::socket_type(fd).is_ok_and(|kind| kind != SocketType::DGRAM)
                && rustix::net::getpeername(fd).is_ok()
        }
        kind => kind.is_ok_and(|kind| kind != FileType::Directory),
    }
}

/// Init dies last in its pid namespace, so this returns only when the sandbox is empty.
fn end(init: Pid) {
    let _ = kill_process(init, Signal::KILL);
    process::reap(init);
}

fn failure(received: std::io::Result<Message>) -> Error {
    let cause = match received {
        Ok(Message::Failed { message, status }) => return Error::Inside { message, status },
        Ok(_) => std::io::Error::other("it ended early"),
        Err(cause) => cause,
    };
    Error::Step { step: "hear from the sandbox's first process".into(), cause }
}

fn enforcement(plan: &Plan, landlock: Option<u32>, limiter: Option<Limiter>) -> Enforcement {
    use Layer::*;
    let files = match plan.exec {
        Exec::Any => (Promise::WorktreeOnly, vec![Mounts, Landlock]),
        _ => (Promise::NoShell, vec![Seccomp, Landlock, Mounts]),
    };
    let layers = [
        (Promise::NoApproval, vec![Gateway, Mounts, Landlock, NetNamespace, PidNamespace, Seccomp]),
        files,
        (Promise::Network, vec![NetNamespace, Seccomp, Gateway]),
        (Promise::NoSecrets, vec![CleanStart, Mounts, Landlock, PidNamespace]),
        (Promise::NothingLeft, vec![PidNamespace, Mounts, CleanStart]),
    ];
    let in_use = |layer: &Layer| match layer {
        _ if without(*layer) => false,
        Landlock => landlock.is_some(),
        Gateway => !plan.ports.is_empty(),
        _ => true,
    };
    let layers = layers.map(|(promise, all)| (promise, all.into_iter().filter(in_use).collect()));
    Enforcement { tier: "namespaces".into(), landlock, limiter, layers: layers.into() }
}

impl Contained {
    /// Waits for the next event. The sandbox's descriptor is readable when there is one.
    pub fn event(&mut self) -> Result<Event, Error> {
        match self.channel.receive() {
            Ok(Message::Stopped) => Ok(Event::Stopped),
            Ok(Message::Ended { status, others }) => {
                // Init has emptied the sandbox, so there is no need to wait for its teardown.
                self.init = None;
                self.meter.saw_processes(u64::from(others) + 1);
                Ok(Event::Ended(ExitStatus::from_raw(status)))
            }
            Ok(Message::Closed) => Ok(Event::Ended(self.kill())),
            other => {
                self.kill();
                Err(failure(other))
            }
        }
    }

    /// Signals the program's process group. `STOP` and `CONT` reach the whole sandbox.
    pub fn signal(&self, signal: Signal) {
        // If init is gone, so is everything that could be signalled.
        let _ = self.channel.send(&Message::Signal(signal.as_raw()));
    }

    /// Kills all that is in the sandbox, and returns when it is gone.
    pub fn kill(&mut self) -> ExitStatus {
        if let Some(init) = self.init.take() {
            end(init);
        }
        ExitStatus::from_raw(libc::SIGKILL)
    }

    /// The limit that the sandbox has passed, if any. Call it often; it paces its own sampling.
    pub fn exceeded(&mut self) -> Option<Limit> {
        self.meter.exceeded(self.home.as_fd(), self.init.is_none())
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
