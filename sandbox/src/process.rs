//! Forks, for a process that has one thread.

use crate::sys;
pub use crate::sys::use_builtin_resolver;
use rustix::event::{PollFd, Timespec};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getrlimit, setrlimit, waitpid};
use rustix::stdio;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

static TRACE_OUTPUT: OnceLock<File> = OnceLock::new();

/// A copy of stderr that forks keep when they let go of their streams. No program inherits it.
pub fn trace_output() -> io::Result<&'static File> {
    let copy = io::stderr().as_fd().try_clone_to_owned()?;
    Ok(TRACE_OUTPUT.get_or_init(|| copy.into()))
}

/// The standard streams, the trace's descriptor, and `own`.
pub(crate) fn always_kept(own: &[BorrowedFd]) -> Vec<RawFd> {
    let own = own.iter().copied().chain(TRACE_OUTPUT.get().map(AsFd::as_fd));
    [0, 1, 2].into_iter().chain(own.map(|fd| fd.as_raw_fd())).collect()
}

/// Has a fork let go of its parent's files: all but the standard streams and `own` become `/dev/null`.
pub fn keep_only(own: &[BorrowedFd]) -> io::Result<()> {
    sys::blank_all_but(&always_kept(own))
}

/// A copy of this process, and one end of the socket that joins the two.
pub struct Fork {
    pub pid: Pid,
    pub link: UnixStream,
}

impl Fork {
    /// Runs `child`, with the other end, in a new process. Fails if this one has a second thread.
    pub fn start(child: impl FnOnce(UnixStream) -> u8) -> io::Result<Self> {
        let (link, theirs) = UnixStream::pair()?;
        let mut link = Some(link);
        let pid = sys::fork(|| {
            link = None;
            child(theirs)
        })?;
        Ok(Self { pid, link: link.expect("only the child lets go of it") })
    }

    pub fn reap(self) {
        reap(self.pid);
    }
}

pub(crate) fn reap(pid: Pid) {
    // This fails only if SIGCHLD is ignored, and then the kernel has reaped the child.
    let _ = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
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

/// Puts `/dev/null` in place of the standard streams, so that nobody waits for this process to close them.
pub fn release_streams() -> io::Result<()> {
    Ok(connect([std::fs::File::open("/dev/null")?.as_fd(); 3])?)
}

pub(crate) fn connect([input, output, errors]: [BorrowedFd; 3]) -> rustix::io::Result<()> {
    stdio::dup2_stdin(input).and(stdio::dup2_stdout(output)).and(stdio::dup2_stderr(errors))
}

/// This program's real path. A Mac reports the link that it was started by, such as a shim.
pub fn own_program() -> io::Result<PathBuf> {
    let reported = std::env::current_exe()?;
    if cfg!(target_os = "macos") { reported.canonicalize() } else { Ok(reported) }
}
