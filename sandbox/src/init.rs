//! The first process of a sandbox, in any tier. It builds the sandbox, starts the program, reaps,
//! and kills what is left when the program or the caller has gone.

use crate::channel::{Channel, Order, Report};
use crate::error::Step;
use crate::process::{Signals, connect, poll, release_streams, step_aside};
use crate::{Error, Layer, Plan, sys};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::{pty, termios};
use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

/// Waits for the caller, who is still making the plan when init starts.
pub type Awaited<'a> = Box<dyn FnOnce() -> Result<&'a Order, Error> + Send + 'a>;

/// Tells the caller which layers are on the program's process.
pub type Confined<'a> = &'a dyn Fn(Vec<Layer>) -> Result<(), Error>;

/// A tier's part in init.
pub trait Jail {
    /// Makes the plan's view. Returns the tier's own descriptors for the caller.
    fn furnish(&mut self, order: Awaited) -> Result<Vec<OwnedFd>, Error>;

    /// In the program's process, with its streams in place: confines it and becomes the program.
    /// That process may share init's memory, and has descriptors of its own.
    fn enter(&mut self, order: &Order, confined: Confined) -> Result<Infallible, Error>;

    /// In init, once that process exists.
    fn attend(&mut self, _plan: &Plan, _program: Pid) -> Result<(), Error> {
        Ok(())
    }

    /// Signals every process in the sandbox but init.
    fn signal_all(&self, signal: Signal);

    /// Kills every one of them, and counts them.
    fn sweep(&self) -> u32;
}

/// The whole life of init, in a fresh fork. `open` fails if the host lacks what its tier needs.
pub fn run<J: Jail>(channel: &Channel, open: impl FnOnce() -> Result<J, Error>) -> u8 {
    sys::close_all_but(&[0, 1, 2, channel.as_fd().as_raw_fd()]);
    let mut jail = match open() {
        Ok(jail) => jail,
        Err(error) => return report(channel, &error),
    };
    if let Err(error) = serve(&mut jail, channel) {
        jail.sweep();
        return report(channel, &error);
    }
    step_aside();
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
    let _ =
        channel.send(&Report::Failed { message: error.to_string(), status: error.status() }, &[]);
    error.status()
}

fn serve(jail: &mut impl Jail, channel: &Channel) -> Result<(), Error> {
    channel.send(&Report::Opened, &[]).step("reach the caller")?;
    detach().step("leave the caller's session")?;
    let signals = Signals::catch(&[Signal::CHILD]).step("watch for children")?;
    let delivery = OnceLock::new();
    let own = jail.furnish(Box::new(|| {
        let received = channel.receive::<Order>().and_then(|it| Ok(it.ok_or(Errno::PIPE)?));
        let received = received.step("receive the plan")?;
        Ok(&delivery.get_or_init(|| received).0)
    }))?;
    let (order, streams) = delivery.into_inner().expect("every tier waits for its plan");
    let (plan, interactive) = (&order.plan, order.terminals.contains(&true));
    let program = {
        process::chdir(&plan.cwd).step(format_args!("enter {:?}", plan.cwd))?;
        let home = File::open(plan.ground.home()).step("open the private HOME")?;
        let model = order.terminals.iter().position(|is| *is).map(|at| streams[at].as_fd());
        let (master, slave) =
            model.map(open_terminal).transpose().step("make a private pty")?.unzip();
        let handed = [home.as_fd()].into_iter().chain(master.iter().chain(&own).map(AsFd::as_fd));
        channel.send(&Report::Ready, &Vec::from_iter(handed)).step("hand over the listeners")?;

        let stream =
            |at: usize| slave.as_ref().filter(|_| order.terminals[at]).unwrap_or(&streams[at]);
        let confined =
            |layers| channel.send(&Report::Confined(layers), &[]).step("reach the caller");
        let program = sys::spawn(|| {
            let Err(error) = begin([0, 1, 2].map(|at| stream(at).as_fd()), slave.as_ref())
                .and_then(|()| jail.enter(&order, &confined));
            report(channel, &error)
        });
        // The streams must close when the program closes them.
        drop((streams, own));
        program.step("start the program")?
    };
    jail.attend(plan, program)?;
    let status =
        supervise(jail, program, &signals, channel, interactive).step("watch the program")?;
    channel.send(&Report::Ended { status, others: jail.sweep() }, &[]).step("reach the caller")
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
        Signals::ignore(Signal::TTOU);
        termios::tcsetpgrp(terminal, process::getpid()).step("take the private pty")?;
    }
    sys::restore_signals();
    // A core dump could be handed to a program on the host.
    let no_core = process::Rlimit { current: Some(0), maximum: Some(0) };
    process::setrlimit(process::Resource::Core, no_core).step("turn off core dumps")
}

/// Returns the program's wait status when it has ended, or as if killed when the caller has gone.
fn supervise(
    jail: &impl Jail,
    program: Pid,
    signals: &Signals,
    channel: &Channel,
    interactive: bool,
) -> io::Result<i32> {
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
        let mut ready = [PollFd::new(channel, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        poll(&mut ready, None)?;
        if ready[0].revents().is_empty() {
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
