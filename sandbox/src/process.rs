//! Forks and signals for a process that has one thread, and what another process was started with.

pub use crate::os::{directory, open_files, started_with};
use crate::sys;
pub use crate::sys::suspend;
use rustix::event::{PollFd, Timespec};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, setrlimit, waitpid};
use rustix::stdio;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// A copy of this process, and one end of the socket that joins the two.
pub struct Fork {
    pub pid: Pid,
    pub link: UnixStream,
}

impl Fork {
    /// Runs `child` in a new process, which holds only the standard streams, its end of the link
    /// and `keep`. Fails if this process has a second thread.
    pub fn start(keep: &[RawFd], child: impl FnOnce(UnixStream) -> u8) -> io::Result<Self> {
        let (link, theirs) = UnixStream::pair()?;
        let pid = sys::fork(|| {
            sys::close_all_but(&[keep, &[0, 1, 2, theirs.as_raw_fd()]].concat());
            child(theirs)
        });
        Ok(Self { pid: pid?, link })
    }

    pub fn reap(self) {
        reap(self.pid);
    }
}

pub(crate) fn reap(pid: Pid) {
    // This fails only if SIGCHLD is ignored, and then the kernel has reaped the child.
    let _ = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
}

/// Signals as a stream to poll. In a fork the caught signals do nothing.
pub struct Signals {
    reader: UnixStream,
}

impl Signals {
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        let numbers: Vec<_> = signals.iter().map(|signal| signal.as_raw()).collect();
        sys::route_signals(&numbers, writer.into_raw_fd());
        Ok(Self { reader })
    }

    pub fn ignore(signal: Signal) {
        sys::ignore_signal(signal.as_raw());
    }

    /// The signals that have arrived since the last call.
    pub fn take(&self) -> Vec<Signal> {
        let mut numbers = [0; 64];
        let count = (&self.reader).read(&mut numbers).unwrap_or(0);
        numbers[..count].iter().filter_map(|n| Signal::from_named_raw((*n).into())).collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

/// Waits until a descriptor is ready, a signal arrives or `timeout` passes.
pub fn poll(fds: &mut [PollFd], timeout: Option<Duration>) -> io::Result<()> {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match rustix::event::poll(fds, timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Lets this process open as many files as it may. Failing that, it only serves fewer at once.
pub fn allow_all_files() {
    let most = getrlimit(Resource::Nofile).maximum;
    // A Mac refuses "unlimited" here.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most.or(Some(10_240)), maximum: most });
}

/// For a process with nothing left to do but exit, which must not hold up one that it has woken.
/// Nobody should wait for that exit.
pub fn step_aside() {
    let _ = release_streams();
    let _ = rustix::process::setpriority_process(None, 19);
    std::thread::yield_now();
}

pub(crate) fn release_streams() -> io::Result<()> {
    Ok(connect([std::fs::File::open("/dev/null")?.as_fd(); 3])?)
}

pub(crate) fn connect([input, output, errors]: [BorrowedFd; 3]) -> rustix::io::Result<()> {
    stdio::dup2_stdin(input).and(stdio::dup2_stdout(output)).and(stdio::dup2_stderr(errors))
}
