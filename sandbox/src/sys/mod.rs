//! Every `unsafe` block of the project: calls for which no safe binding exists.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(target_os = "macos")]
pub use macos::*;

use std::ffi::{c_int, c_long};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering};

pub use rustix::process::Pid;

fn checked(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Runs `child` in a copy of this process. Refuses if the process has a second thread.
pub fn fork(child: impl FnOnce() -> u8) -> io::Result<Pid> {
    // SAFETY: `split` calls this with one thread, so no lock is held in the child's copy of memory.
    split(|| unsafe { libc::fork() }.into(), child)
}

fn split(copy: impl FnOnce() -> c_long, child: impl FnOnce() -> u8) -> io::Result<Pid> {
    // The kernel counts a thread for a moment after it has been joined.
    let started = std::time::Instant::now();
    while !has_one_thread()? {
        if started.elapsed().as_secs() >= 2 {
            return Err(io::Error::other("a process with threads cannot fork safely"));
        }
        std::thread::sleep(std::time::Duration::from_micros(100));
    }
    let pid = checked(copy())?;
    if let Some(pid) = Pid::from_raw(pid as i32) {
        return Ok(pid);
    }
    SIGNAL_PIPE.store(-1, Ordering::Relaxed);
    exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(125))
}

/// Leaves without running the handlers or flushing the buffers that a fork copied.
pub fn exit(status: u8) -> ! {
    // SAFETY: `_exit` takes no pointer and does not return.
    unsafe { libc::_exit(status.into()) }
}

/// Straight from the kernel, with no state or descriptor that a fork could share or close.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // SAFETY: the call writes `N` bytes to a buffer of that length.
    checked(unsafe { libc::getentropy(bytes.as_mut_ptr().cast(), N) })
        .expect("the kernel gives random bytes");
    bytes
}

/// Whether another process has `file` locked or, where the kernel tells its owner, open for writing.
pub fn is_in_use(file: BorrowedFd) -> bool {
    use rustix::process::{Flock, FlockType, fcntl_getlk};
    #[cfg(target_os = "linux")]
    {
        const F_SETSIG: c_int = 10;
        let ask = |request, value: c_int| {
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

static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note_signal(signal: c_int) {
    let byte = signal as u8;
    // SAFETY: `write` is async-signal-safe, the byte outlives it, and errno is put back for the
    // code that was interrupted. Writing to -1 does nothing.
    unsafe {
        let errno = *errno_location();
        libc::write(SIGNAL_PIPE.load(Ordering::Relaxed), (&raw const byte).cast(), 1);
        *errno_location() = errno;
    }
}

/// Has each of `signals` write its number to `pipe`, which must stay open for good. One that was
/// ignored, as under `nohup`, stays ignored. In a fork they do nothing until it calls this too.
pub fn route_signals(signals: &[c_int], pipe: RawFd) {
    SIGNAL_PIPE.store(pipe, Ordering::Relaxed);
    for &signal in signals {
        // SAFETY: `note_signal` has a handler's signature and is async-signal-safe.
        let before = unsafe { libc::signal(signal, note_signal as *const () as usize) };
        if before == libc::SIG_IGN && signal != libc::SIGCHLD {
            ignore_signal(signal);
        }
    }
}

/// Stops this process as Ctrl-Z would, although that signal is caught, and returns once resumed.
pub fn suspend() {
    // SAFETY: the handler that is put back is the one that was there.
    unsafe {
        let handler = libc::signal(libc::SIGTSTP, libc::SIG_DFL);
        libc::raise(libc::SIGTSTP);
        libc::signal(libc::SIGTSTP, handler);
    }
}

pub fn ignore_signal(signal: c_int) {
    // SAFETY: this installs no code.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// Undoes what this process ignores, since that would outlast an exec.
pub fn restore_signals() {
    for signal in [libc::SIGPIPE, libc::SIGTTOU] {
        // SAFETY: this installs no code.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Keeps name look-ups to glibc's built-in sources: a static program cannot load another's.
pub fn use_builtin_resolver() {
    #[cfg(target_env = "gnu")]
    {
        use std::ffi::c_char;
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        // SAFETY: both strings are static, and no look-up runs before the proxy exists.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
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

/// Defines the entry point of a `#![no_main]` program, which calls `$main`. Rust's own parses
/// `/proc/self/maps` to word a stack overflow, and that is a tenth of a static program's start.
#[macro_export]
macro_rules! entry_point {
    ($main:path) => {
        // SAFETY: with `no_main` nothing else has this name.
        #[unsafe(export_name = "main")]
        extern "C" fn entry_point() -> std::ffi::c_int {
            $crate::run_main($main).into()
        }
    };
}
