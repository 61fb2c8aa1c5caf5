//! The project's `unsafe` code: calls for which no safe binding exists. Only init's calls of
//! `close_all_but` and `spawn` are elsewhere.

mod call;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(target_os = "macos")]
pub use macos::*;

use call::{checked, exit};
use rustix::io::Errno;
use rustix::process::{Pid, Signal};
use signal_hook::SigId;
use std::ffi::c_long;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};
use std::{io, ptr};

/// The signal handlers that write to this process's descriptors, which a fork does not keep.
static HANDLERS: Mutex<Vec<SigId>> = Mutex::new(Vec::new());

/// Has the signal's number written to `writer`, which must not block, each time that it arrives.
pub fn write_on_signal(signal: Signal, writer: Arc<UnixStream>) -> io::Result<()> {
    // A full socket already holds thousands of signals that wait to be read.
    let write = move || _ = rustix::io::write(&writer, &[signal.as_raw() as u8]);
    // SAFETY: the handler makes one `write`, which is safe in a signal handler.
    let handler = unsafe { signal_hook::low_level::register(signal.as_raw(), write) }?;
    HANDLERS.lock().unwrap_or_else(PoisonError::into_inner).push(handler);
    Ok(())
}

/// Runs `child` in a copy of this process. Refuses if the process has a second thread.
pub fn fork(child: impl FnOnce() -> u8) -> io::Result<Pid> {
    // SAFETY: `split` calls this with one thread, so no lock is held in the child's copy of memory.
    split(|| unsafe { libc::fork() }.into(), child)
}

/// [`fork`], with the child inside new user and mount namespaces, and perhaps a pid namespace.
#[cfg(target_os = "linux")]
pub fn fork_into_namespaces(own_pids: bool, child: impl FnOnce() -> u8) -> io::Result<Pid> {
    let pids = if own_pids { libc::CLONE_NEWPID } else { 0 };
    let flags = c_long::from(libc::CLONE_NEWUSER | libc::CLONE_NEWNS | pids | libc::SIGCHLD);
    // SAFETY: without a new stack or CLONE_VM this is `fork`, which `split` makes sound.
    split(|| unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) }, child)
}

fn await_one_thread() -> io::Result<()> {
    // The kernel counts a thread for a moment after it has been joined.
    let started = std::time::Instant::now();
    while !has_one_thread()? {
        if started.elapsed().as_secs() >= 2 {
            return Err(io::Error::other(
                "this process has threads. Call sandbox::serve_if_helper first in main",
            ));
        }
        std::thread::sleep(std::time::Duration::from_micros(100));
    }
    Ok(())
}

fn split(copy: impl FnOnce() -> c_long, child: impl FnOnce() -> u8) -> io::Result<Pid> {
    await_one_thread()?;
    if let Some(pid) = Pid::from_raw(checked(copy())? as i32) {
        return Ok(pid);
    }
    for handler in HANDLERS.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
        signal_hook::low_level::unregister(handler);
    }
    exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(125))
}

/// In a fork, turns every descriptor but those in `keep` into `/dev/null`. Closing them would let a
/// value that still owns one reach whatever file next got its number.
pub(crate) fn blank_all_but(keep: &[RawFd]) -> io::Result<()> {
    await_one_thread()?;
    let null = std::fs::File::open("/dev/null")?;
    let listing =
        std::fs::read_dir(if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" })?;
    let open: Vec<RawFd> =
        listing.filter_map(|name| name.ok()?.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| !keep.contains(fd) && *fd != null.as_raw_fd()) {
        // SAFETY: the calls take only numbers, and each number stays open for its owner. One that is
        // past the limit on open files cannot be replaced, but it was inherited and so has no owner.
        unsafe {
            match libc::dup2(null.as_raw_fd(), fd) {
                -1 if Errno::from_io_error(&io::Error::last_os_error()) == Some(Errno::BADF) => {
                    checked(libc::close(fd))
                }
                replaced => {
                    checked(replaced).and(checked(libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC)))
                }
            }?;
        }
    }
    Ok(())
}

/// Whether another process has `file` locked or, where the kernel tells its owner, open for writing.
pub fn is_in_use(file: BorrowedFd) -> bool {
    use rustix::process::{Flock, FlockType, fcntl_getlk};
    #[cfg(target_os = "linux")]
    {
        const F_SETSIG: libc::c_int = 10;
        let ask = |request, value: libc::c_int| {
            // SAFETY: these requests take a number and touch no memory.
            checked(unsafe { libc::fcntl(file.as_raw_fd(), request, value) })
        };
        // A read lease is refused while anyone can write. Whoever opens the file while it is held
        // has this process signalled, so the signal is one that does nothing.
        let leased = ask(F_SETSIG, libc::SIGURG)
            .and_then(|_| ask(libc::F_SETLEASE, libc::F_RDLCK))
            .and_then(|_| ask(libc::F_SETLEASE, libc::F_UNLCK));
        // NFS refuses in the same way whenever the server has not delegated the file.
        let is_nfs = || {
            rustix::fs::fstatfs(file).is_ok_and(|disk| disk.f_type == rustix::fs::NFS_SUPER_MAGIC)
        };
        if leased.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) && !is_nfs() {
            return true;
        }
    }
    fcntl_getlk(file, &Flock::from(FlockType::WriteLock)).is_ok_and(|holder| holder.is_some())
}

/// Changes what `signal` does if there is a `new` action, and returns the one before.
fn swap_action(signal: Signal, new: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: zeroes are a valid `sigaction`. The callers pass one that runs no code, or the one
    // that this function returned.
    unsafe {
        let mut old = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), new.map_or(ptr::null(), ptr::from_ref), &raw mut old);
        old
    }
}

/// Has `signal` ignored or do what it does by default, and returns its action before.
fn set_disposition(signal: Signal, ignored: bool) -> libc::sigaction {
    let sa_sigaction = if ignored { libc::SIG_IGN } else { libc::SIG_DFL };
    swap_action(signal, Some(&libc::sigaction { sa_sigaction, ..swap_action(signal, None) }))
}

pub fn is_ignored(signal: Signal) -> bool {
    swap_action(signal, None).sa_sigaction == libc::SIG_IGN
}

pub fn ignore_signal(signal: Signal) {
    set_disposition(signal, true);
}

/// Stops this process as Ctrl-Z would, although that signal is caught, and returns once resumed.
pub fn suspend() {
    let caught = set_disposition(Signal::TSTP, false);
    // If the signal cannot be raised, this process only goes on at once.
    let _ = signal_hook::low_level::raise(libc::SIGTSTP);
    swap_action(Signal::TSTP, Some(&caught));
}

/// Undoes what this process ignores, since that would outlast an exec.
pub fn restore_signals() {
    set_disposition(Signal::PIPE, false);
    set_disposition(Signal::TTOU, false);
}

/// Keeps name look-ups to glibc's built-in sources: a static program cannot load another's. Fails
/// if this process has a second thread.
pub fn use_builtin_resolver() -> io::Result<()> {
    await_one_thread()?;
    #[cfg(target_env = "gnu")]
    {
        use std::ffi::c_char;
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const c_char,
                sources: *const c_char,
            ) -> libc::c_int;
        }
        // SAFETY: both strings are static, and there is no other thread to be in a look-up.
        checked(unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) })?;
    }
    Ok(())
}

/// Pushes `text` into a terminal's input. Probes use it to show that a seat cannot.
pub fn type_into_terminal(terminal: BorrowedFd, text: &[u8]) -> io::Result<()> {
    text.iter().try_for_each(|byte| {
        // SAFETY: TIOCSTI reads the one byte that it is pointed at.
        checked(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSTI, ptr::from_ref(byte)) })
            .map(drop)
    })
}

/// The start of whatever file is open as `fd`. Probes use it to show that a seat inherits none.
pub fn peek_descriptor(fd: RawFd) -> io::Result<String> {
    let mut bytes = [0u8; 256];
    // SAFETY: the kernel writes at most the buffer's length, and `pread` moves no file's offset.
    let count =
        checked(unsafe { libc::pread(fd, bytes.as_mut_ptr().cast(), bytes.len(), 0) } as c_long)?;
    Ok(String::from_utf8_lossy(&bytes[..count as usize]).into())
}
