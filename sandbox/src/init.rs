//! The first process of a sandbox, in any tier. It builds the sandbox, starts the program, reaps,
//! and kills what is left when the program or the caller has gone.

use crate::channel::{Channel, LaunchRequest, Report};
use crate::error::Step;
use crate::process::{always_kept, connect, poll, release_streams};
use crate::{Error, Layer, Plan, Signals, sys};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::{pty, termios};
use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// Tells the caller which layers are on the program's process.
pub type Confined<'a> = &'a dyn Fn(Vec<Layer>) -> Result<(), Error>;

/// A tier's part in init.
pub trait Jail {
    /// Builds what needs no plan, while the caller is still making that.
    fn prepare(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Makes the plan's view. Returns the tier's own descriptors for the caller.
    fn build(&mut self, request: &LaunchRequest) -> Result<Vec<OwnedFd>, Error>;

    /// In the program's process, with its streams in place: confines it and becomes the program.
    /// That process may share init's memory, and has descriptors of its own.
    fn enter(&mut self, request: &LaunchRequest, confined: Confined) -> Result<Infallible, Error>;

    /// In init, once that process exists.
    fn attend(&mut self, _plan: &Plan, _program: Pid) -> Result<(), Error> {
        Ok(())
    }

    /// The channel on which the caller asks for sockets in the sandbox's own network.
    fn socket_requests(&mut self) -> Option<Channel> {
        None
    }

    /// Whether a program asked for UDP, in a tier that has none.
    fn lacked_udp(&self) -> bool {
        false
    }

    /// Signals every process in the sandbox but init.
    fn signal_all(&self, signal: Signal);

    /// Kills every one of them, and counts them.
    fn sweep(&self) -> u32;
}

/// The whole life of init, in a fresh fork. `open` fails if the host lacks what its tier needs.
pub fn run<J: Jail>(channel: &Channel, open: impl FnOnce() -> Result<J, Error>) -> u8 {
    let _span = tracing::info_span!("init").entered();
    let keep = always_kept(&[channel.as_fd()]);
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code)]
    // SAFETY: a fork ends without dropping its parent's values, and no tier's `open` holds a descriptor.
    let closed = unsafe { sys::close_all_but(&keep) };
    #[cfg(target_os = "macos")]
    let closed = sys::blank_all_but(&keep);
    let mut jail =
        match closed.host_step("let go of the caller's descriptors").and_then(|()| open()) {
            Ok(jail) => jail,
            Err(error) => return report(channel, &error),
        };
    if let Err(error) = serve(&mut jail, channel) {
        jail.sweep();
        return report(channel, &error);
    }
    // The caller may still want the private files, which go when the jail is dropped.
    while let Ok(Some(_)) = channel.receive::<i32>() {}
    0
}

/// A new session has no way back to the person's terminal, and the caller's streams are not held.
fn detach() -> io::Result<()> {
    process::setsid()?;
    release_streams()
}

fn report(channel: &Channel, error: &Error) -> u8 {
    // If the caller is gone there is nobody to tell.
    let _ = channel.send(&Report::from(error), &[]);
    error.status()
}

/// Init's steps, in their order.
fn serve(jail: &mut impl Jail, channel: &Channel) -> Result<(), Error> {
    channel.send(&Report::Opened, &[]).step("reach the caller")?;
    detach().step("leave the caller's session")?;
    let signals = Signals::catch(&[Signal::CHILD]).step("watch for children")?;
    jail.prepare()?;
    let (request, streams) = channel.receive_request().step("receive the plan")?;
    let (plan, interactive) = (&request.plan, request.terminals.contains(&true));
    let own = jail.build(&request)?;
    tracing::debug!(entries = plan.view.len(), "built the view");
    process::chdir(&plan.cwd).step(format_args!("enter {:?}", plan.cwd))?;
    let terminal = hand_over(channel, &request, &streams, own)?;
    let program = start_program(jail, channel, &request, streams, terminal)?;
    jail.attend(plan, program)?;
    let status =
        supervise(jail, program, &signals, channel, interactive).step("watch the program")?;
    let others = jail.sweep();
    tracing::debug!(others, "emptied the sandbox");
    channel
        .send(&Report::Ended { status, others, lacked_udp: jail.lacked_udp() }, &[])
        .step("reach the caller")
}

/// Gives the caller HOME, any pty's master, and the tier's `own` descriptors. Returns the pty's slave.
fn hand_over(
    channel: &Channel,
    request: &LaunchRequest,
    streams: &[OwnedFd],
    own: Vec<OwnedFd>,
) -> Result<Option<OwnedFd>, Error> {
    let home = File::open(request.plan.layout.home()).step("open the private HOME")?;
    let model = request.terminals.iter().position(|is| *is).map(|at| streams[at].as_fd());
    let (master, slave) = model.map(open_terminal).transpose().step("make a private pty")?.unzip();
    let handed = [home.as_fd()].into_iter().chain(master.iter().chain(&own).map(AsFd::as_fd));
    channel.send(&Report::Ready, &Vec::from_iter(handed)).step("hand over the listeners")?;
    Ok(slave)
}

/// Init keeps none of the streams, so they close when the program closes them.
fn start_program(
    jail: &mut impl Jail,
    channel: &Channel,
    request: &LaunchRequest,
    streams: Vec<OwnedFd>,
    terminal: Option<OwnedFd>,
) -> Result<Pid, Error> {
    let stream =
        |at: usize| terminal.as_ref().filter(|_| request.terminals[at]).unwrap_or(&streams[at]);
    let confined = |layers| channel.send(&Report::Confined(layers), &[]).step("reach the caller");
    let become_program = || {
        let Err(error) = begin([0, 1, 2].map(|at| stream(at).as_fd()), terminal.as_ref())
            .and_then(|()| jail.enter(request, &confined));
        report(channel, &error)
    };
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code)]
    // SAFETY: init has one thread until `attend`. No tier's `enter` recurses, or stores a descriptor.
    let program = unsafe { sys::spawn(become_program) };
    #[cfg(target_os = "macos")]
    let program = sys::fork(become_program);
    program.step("start the program")
}

/// Makes the session's terminal, with the modes and size of `model`. Returns master and slave.
fn open_terminal(model: BorrowedFd) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let master = rustix::fs::open("/dev/ptmx", flags, Mode::empty())?;
    pty::grantpt(&master)?;
    pty::unlockpt(&master)?;
    let slave = rustix::fs::open(pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
    termios::tcsetattr(&slave, termios::OptionalActions::Now, &termios::tcgetattr(model)?)?;
    termios::tcsetwinsize(&slave, termios::tcgetwinsize(model)?)?;
    process::ioctl_tiocsctty(&slave)?;
    Ok((master, slave))
}

/// The first steps of the program's process. Every other descriptor closes at the exec.
fn begin(streams: [BorrowedFd; 3], terminal: Option<&OwnedFd>) -> Result<(), Error> {
    connect(streams).step("connect the standard streams")?;
    // A group of its own under init can be suspended, where a session leader's could not.
    process::setpgid(None, None).step("make a process group")?;
    if let Some(terminal) = terminal {
        crate::sys::ignore_signal(Signal::TTOU);
        termios::tcsetpgrp(terminal, process::getpid()).step("take the private pty")?;
    }
    sys::restore_signals();
    // A core dump could be handed to a program on the host.
    let no_core = process::Rlimit { current: Some(0), maximum: Some(0) };
    process::setrlimit(process::Resource::Core, no_core).step("turn off core dumps")
}

/// Returns the program's wait status when it has ended, or as if killed when the caller has gone.
fn supervise(
    jail: &mut impl Jail,
    program: Pid,
    signals: &Signals,
    channel: &Channel,
    interactive: bool,
) -> io::Result<i32> {
    let mut requests = jail.socket_requests();
    loop {
        signals.take();
        while let Some((pid, status)) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)?
        {
            if pid == program && !status.stopped() {
                return Ok(status.as_raw());
            } else if pid == program && interactive {
                jail.signal_all(Signal::STOP);
                channel.send(&Report::Stopped, &[])?;
            }
        }
        let mut ready =
            vec![PollFd::new(channel, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        ready.extend(requests.iter().map(|requests| PollFd::new(requests, PollFlags::IN)));
        poll(&mut ready, None)?;
        let [signalled, asked] =
            [0, 2].map(|at| ready.get(at).is_some_and(|it| !it.revents().is_empty()));
        requests.take_if(|requests| asked && !crate::network::make_socket(requests));
        if !signalled {
            continue;
        }
        match channel.receive()?.and_then(|(number, _)| Signal::from_named_raw(number)) {
            None | Some(Signal::KILL) => return Ok(libc::SIGKILL),
            Some(signal @ (Signal::STOP | Signal::CONT)) => jail.signal_all(signal),
            // The program may not have made its group yet, or may have left it.
            Some(signal) if process::getpgid(Some(program)) == Ok(program) => {
                process::kill_process_group(program, signal)?;
            }
            Some(signal) => process::kill_process(program, signal)?,
        }
    }
}
