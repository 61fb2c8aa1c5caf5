//! Starts a plan and stays with it: its streams, its limits, and its caller's signals.

use super::terminal::{Relay, read_more};
use crate::error::Step;
use crate::process::poll;
use crate::sys::suspend;
use crate::{Contained, Error, Event, Limit, PendingSandbox, Plan, Signals, Stream};
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, ioctl_fionbio, read, write};
use rustix::process::Signal;
use rustix::stdio::{stderr, stdin, stdout};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

/// The most that is captured from a seat's stdout. Of stderr only the end is kept.
pub const MAX_OUTPUT: usize = 256 << 20;
const MAX_ERRORS: usize = 64 << 10;
const TICK: Duration = Duration::from_millis(25);
/// How long a seat has to tidy up after it is asked to end.
const GRACE: Duration = Duration::from_secs(2);

pub enum Streams<'a> {
    /// The caller's own. A terminal among them is relayed.
    Inherited,
    /// This input, with the output collected.
    Captured(&'a [u8]),
    /// The same, with stdout going to this descriptor.
    Piped(&'a [u8], BorrowedFd<'a>),
}

/// What else the caller does while the program runs.
pub trait Attendant {
    /// The descriptors that it waits for.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Is called whenever anything has happened, with whether one of those is readable, and whether a
    /// line on stderr would break into a screen that the program draws. May give a reason to end it.
    fn attend(&mut self, is_ready: bool, draws_a_screen: bool) -> io::Result<Option<Stop>>;

    /// May take what the program has printed so far out of `stdout`, which is then not kept.
    fn read_output(&mut self, _stdout: &mut Vec<u8>) {}

    /// Whether it is to be called every few milliseconds, even if nothing happens.
    fn is_restless(&self) -> bool {
        false
    }
}

#[derive(Default)]
pub struct Wiring<'a> {
    terminal: Option<Relay>,
    input: Option<(PipeWriter, &'a [u8])>,
    outputs: [(Option<PipeReader>, Vec<u8>); 2],
    /// How much of stdout the attendant has taken.
    taken: usize,
    /// Whether stdin stays open after the input.
    pub holds_input: bool,
    pub attendant: Option<&'a mut dyn Attendant>,
}

/// Why seatbox ended a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Timeout,
    Limit(Limit),
    Output,
    Interrupted,
    /// The attendant asked for it.
    Asked,
    Abandoned,
    GatewayGone,
}

pub struct Ended {
    /// As a shell gives it, but 124 after a timeout.
    pub status: u8,
    pub stop: Option<Stop>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// The process that asked for the turn. It sends its signals down the lifeline.
pub struct Caller<'a> {
    lifeline: &'a UnixStream,
    signals: Signals,
    /// Whether a signal is the program's to handle, or ends the turn.
    pub passes_signals: bool,
}

impl<'a> Caller<'a> {
    pub fn new(lifeline: &'a UnixStream) -> io::Result<Self> {
        // `URG` only wakes the attendant. The terminal is restored even when the shell has already taken it back.
        crate::sys::ignore_signal(Signal::TTOU);
        Ok(Self {
            lifeline,
            signals: Signals::catch(&[Signal::WINCH, Signal::TSTP, Signal::URG])?,
            passes_signals: false,
        })
    }
}

pub fn start<'a>(
    pending: PendingSandbox,
    plan: &Plan,
    streams: Streams<'a>,
) -> Result<(Contained, Wiring<'a>), Error> {
    let (input, sink) = match streams {
        Streams::Captured(input) => (input, None),
        Streams::Piped(input, sink) => (input, Some(sink)),
        Streams::Inherited => {
            let stream = |fd| {
                if rustix::termios::isatty(fd) { Stream::Terminal(fd) } else { Stream::Fd(fd) }
            };
            let mut seat = pending.launch(plan, [stdin(), stdout(), stderr()].map(stream))?;
            let terminal =
                seat.terminal.take().map(Relay::new).transpose().step("relay the terminal")?;
            return Ok((seat, Wiring { terminal, ..Wiring::default() }));
        }
    };
    let [(theirs, feed), (printed, out), (errors, err)] = [io::pipe()?, io::pipe()?, io::pipe()?];
    let seat = pending
        .launch(plan, [theirs.as_fd(), sink.unwrap_or(out.as_fd()), err.as_fd()].map(Stream::Fd))?;
    [feed.as_fd(), printed.as_fd(), errors.as_fd()]
        .iter()
        .try_for_each(|end| ioctl_fionbio(end, true))
        .map_err(io::Error::from)?;
    let outputs = [printed, errors].map(|pipe| (Some(pipe), Vec::new()));
    Ok((seat, Wiring { input: Some((feed, input)), outputs, ..Wiring::default() }))
}

impl Wiring<'_> {
    /// Moves what the pipes will take or give at once, and says whether any output came.
    fn pump_pipes(&mut self) -> bool {
        if let Some((feed, rest)) = &mut self.input {
            match write(feed, rest) {
                Ok(count) if count < rest.len() || self.holds_input => *rest = &rest[count..],
                Err(Errno::AGAIN | Errno::INTR) => {}
                _ => self.input = None,
            }
        }
        let mut came = false;
        for (pipe, bytes) in self.outputs.iter_mut().filter(|(pipe, _)| pipe.is_some()) {
            match pipe.as_ref().map(|pipe| read_more(pipe.as_fd(), bytes)) {
                Some(Ok(1..)) => came = true,
                Some(Err(Errno::AGAIN | Errno::INTR)) => {}
                _ => *pipe = None,
            }
        }
        let [(_, printed), (_, errors)] = &mut self.outputs;
        self.taken += printed.len();
        self.attendant.iter_mut().for_each(|attendant| attendant.read_output(printed));
        self.taken -= printed.len();
        errors.drain(..errors.len().saturating_sub(MAX_ERRORS));
        came
    }

    fn release_terminal(&mut self) {
        self.terminal.iter_mut().for_each(Relay::release);
    }

    /// Waits for anything to happen, moves the streams, and says which of `own` are readable,
    /// and last whether one of the attendant's is.
    fn wait(
        &mut self,
        own: [Option<BorrowedFd>; 3],
        patience: Option<Duration>,
    ) -> io::Result<[bool; 4]> {
        let mut wanted: Vec<_> =
            own.iter().map(|fd| fd.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))).collect();
        wanted.extend(self.terminal.as_mut().map_or([None, None, None], Relay::interests));
        wanted.push(
            self.input
                .as_ref()
                .filter(|(_, rest)| !rest.is_empty() || !self.holds_input)
                .map(|(feed, _)| PollFd::new(feed, PollFlags::OUT)),
        );
        wanted.extend(
            self.outputs
                .iter()
                .map(|(pipe, _)| pipe.as_ref().map(|pipe| PollFd::new(pipe, PollFlags::IN))),
        );
        let attendant_at = wanted.len();
        let attended = self.attendant.iter().flat_map(|attendant| attendant.descriptors());
        wanted.extend(attended.map(|fd| Some(PollFd::from_borrowed_fd(fd, PollFlags::IN))));
        let mut polled: Vec<_> = wanted.iter().flatten().cloned().collect();
        poll(&mut polled, patience)?;
        let mut results = polled.iter().map(|fd| !fd.revents().is_empty());
        let ready: Vec<_> =
            wanted.iter().map(|fd| fd.is_some() && results.next() == Some(true)).collect();
        if let Some(terminal) = &mut self.terminal {
            terminal.pump([ready[3], ready[4], ready[5]]);
        }
        self.pump_pipes();
        Ok([ready[0], ready[1], ready[2], ready[attendant_at..].contains(&true)])
    }
}

/// Returns when nothing in the sandbox runs any more.
pub fn until_end(
    seat: &mut Contained,
    mut wiring: Wiring,
    caller: Option<&Caller>,
    timeout: Option<Duration>,
) -> Result<Ended, Error> {
    let mut deadline = timeout.map(|timeout| Instant::now() + timeout);
    let mut stop = None;
    let ticking = deadline.is_some()
        || seat.enforcement.limiter.is_some()
        || wiring.terminal.is_some()
        || wiring.attendant.as_ref().is_some_and(|it| it.is_restless());
    let status = loop {
        let own = [
            Some(seat.as_fd()),
            caller.map(|c| c.lifeline.as_fd()),
            caller.map(|c| c.signals.as_fd()),
        ];
        let [event, message, signalled, is_ready] =
            wiring.wait(own, (ticking || stop.is_some()).then_some(TICK))?;
        match event.then(|| seat.event()) {
            Some(Ok(Event::Ended(status))) => break Ok(status),
            Some(Ok(Event::Stopped)) => {
                wiring.release_terminal();
                rustix::process::kill_current_process_group(Signal::TSTP)
                    .map_err(io::Error::from)?;
            }
            Some(Err(error)) => break Err(error),
            None => {}
        }
        let mut reason = seat.exceeded().map(Stop::Limit);
        reason = reason
            .or((wiring.taken + wiring.outputs[0].1.len() > MAX_OUTPUT).then_some(Stop::Output));
        reason = reason.or(deadline.filter(|at| Instant::now() >= *at).map(|_| Stop::Timeout));
        if let Some(attendant) = &mut wiring.attendant {
            let draws_a_screen = wiring.terminal.as_ref().is_some_and(Relay::is_raw);
            reason = reason.or(attendant.attend(is_ready, draws_a_screen)?);
        }
        if let Some(caller) = caller {
            let mut number = [0];
            match message.then(|| read(caller.lifeline, &mut number)) {
                Some(Ok(1)) if caller.passes_signals => Signal::from_named_raw(number[0].into())
                    .into_iter()
                    .for_each(|signal| seat.signal(signal)),
                Some(Ok(1)) => reason = Some(Stop::Interrupted),
                Some(_) => reason = Some(Stop::Abandoned),
                None => {}
            }
            if signalled {
                handle_signals(&caller.signals.take(), seat, &mut wiring);
            }
        }
        match (reason, stop) {
            (None, _) | (Some(Stop::Asked), Some(_)) => {}
            (Some(Stop::Timeout | Stop::Interrupted | Stop::Asked), None) => {
                seat.signal(Signal::TERM);
                (stop, deadline) = (reason, Some(Instant::now() + GRACE));
            }
            (reason @ Some(_), _) => {
                stop = stop.or(reason);
                break Ok(seat.kill());
            }
        }
    };
    wiring.release_terminal();
    while wiring.pump_pipes() {}
    let status = status?;
    let stop = stop.or_else(|| seat.exceeded().filter(|_| !status.success()).map(Stop::Limit));
    let status = match (stop, status.code()) {
        (Some(Stop::Timeout), _) => 124,
        (_, Some(code)) => code as u8,
        (_, None) => 128 + status.signal().unwrap_or(0) as u8,
    };
    let [(_, stdout), (_, stderr)] = wiring.outputs;
    Ok(Ended { status, stop, stdout, stderr })
}

/// Acts on the signals that the terminal sends to the keeper itself.
fn handle_signals(signals: &[Signal], seat: &Contained, wiring: &mut Wiring) {
    if signals.contains(&Signal::TSTP) {
        // A seat must not run on while its keeper, which holds it to its limits, is stopped.
        seat.signal(Signal::STOP);
        wiring.release_terminal();
        suspend();
        seat.signal(Signal::CONT);
    }
    wiring.terminal.iter().for_each(Relay::resize);
}
