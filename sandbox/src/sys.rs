//! Every `unsafe` block of the project: calls for which no safe binding exists.

use std::ffi::{CStr, CString, c_char, c_int, c_long};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem, ptr};

pub use rustix::process::Pid;

fn checked(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Runs `child` in a copy of this process, inside the new `namespaces`, with every descriptor
/// closed but the standard three and `keep`. Refuses if the process has a second thread.
pub fn fork(namespaces: c_int, keep: &[RawFd], child: impl FnOnce() -> u8) -> io::Result<Pid> {
    // `/proc/self/task` has two links of its own and one for each thread.
    if rustix::fs::stat("/proc/self/task")?.st_nlink != 3 {
        return Err(io::Error::other("a process with threads cannot fork safely"));
    }
    // SAFETY: with one thread, no lock is held in the child's copy of memory. Without a new stack
    // or CLONE_VM, `clone` is `fork` in new namespaces.
    let pid = checked(unsafe {
        match namespaces {
            0 => libc::fork().into(),
            _ => {
                libc::syscall(libc::SYS_clone, c_long::from(namespaces | libc::SIGCHLD), 0, 0, 0, 0)
            }
        }
    })?;
    if let Some(pid) = Pid::from_raw(pid as i32) {
        return Ok(pid);
    }
    SIGNAL_PIPE.store(-1, Ordering::Relaxed);
    close_all_but(&[keep, &[0, 1, 2]].concat());
    exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(125))
}

/// For a fork, which ends in [`exit`] and so never drops the owners of what this closes.
pub fn close_all_but(keep: &[RawFd]) {
    let mut keep = keep.to_vec();
    keep.sort_unstable();
    let mut first = 0;
    for end in keep.into_iter().map(|fd| fd as u32).chain([u32::MAX]) {
        // SAFETY: the caller lists in `keep` every descriptor that it will use or drop again.
        if first < end && unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) } != 0 {
            exit(125);
        }
        first = end.saturating_add(1);
    }
}

/// Gives this process a cgroup namespace rooted where it now is.
pub fn unshare_cgroup() -> io::Result<()> {
    // SAFETY: this flag changes nothing that the process's own code relies on.
    checked(unsafe { libc::unshare(libc::CLONE_NEWCGROUP) }).map(drop)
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

static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note_signal(signal: c_int) {
    let byte = signal as u8;
    // SAFETY: `write` is async-signal-safe, the byte outlives it, and errno is put back for the
    // code that was interrupted. Writing to -1 does nothing.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(SIGNAL_PIPE.load(Ordering::Relaxed), (&raw const byte).cast(), 1);
        *libc::__errno_location() = errno;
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

/// Undoes what this process and Rust's runtime ignore, since that would outlast an exec.
pub fn restore_signals() {
    for signal in [libc::SIGPIPE, libc::SIGTTOU] {
        // SAFETY: this installs no code.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// `execve`, with `cookie` in the two arguments that the call ignores and seccomp can see.
pub fn exec(program: &CStr, argv: &[CString], env: &[CString], cookie: [u64; 2]) -> io::Error {
    let pointers = |list: &[CString]| -> Vec<*const c_char> {
        list.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect()
    };
    let (argv, env) = (pointers(argv), pointers(env));
    // SAFETY: both arrays end in null, and their strings outlive the call.
    unsafe {
        let [first, second] = cookie;
        libc::syscall(
            libc::SYS_execve,
            program.as_ptr(),
            argv.as_ptr(),
            env.as_ptr(),
            first,
            second,
        )
    };
    io::Error::last_os_error()
}

pub fn install_filter(program: &[libc::sock_filter]) -> io::Result<()> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // Without SPEC_ALLOW, kernels before 5.16 slow all of the program's work with mitigations.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel copies `len` instructions from a slice of that length.
    checked(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })
    .map(drop)
}

/// Adds `attributes` to a mount, and to those beneath it if `recursive`, and makes them private.
pub fn restrict_mount(mount: BorrowedFd, attributes: u64, recursive: bool) -> io::Result<()> {
    // The fields of `struct mount_attr`: set, clear, propagation, user namespace.
    let request: [u64; 4] = [attributes, 0, libc::MS_PRIVATE, 0];
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_raw_fd(), mem::size_of_val(&request));
    // SAFETY: the kernel reads `size` bytes of `request`, and an empty string.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &raw const request, size)
    })
    .map(drop)
}

/// Brings up `lo` in the network namespace that `socket` belongs to.
pub fn raise_loopback(socket: BorrowedFd) -> io::Result<()> {
    // SAFETY: zeroes are a valid `ifreq`, and the kernel reads no more than that one struct.
    checked(unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as c_char, b'o' as c_char]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as i16;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request)
    })
    .map(drop)
}

/// The kernel's Landlock ABI, or 0 without Landlock.
pub fn landlock_abi() -> u32 {
    const VERSION: c_int = 1;
    // SAFETY: with this flag the call takes a null pointer and only returns a number.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) };
    abi.try_into().unwrap_or(0)
}

pub fn enforce_landlock(ruleset: BorrowedFd) -> io::Result<()> {
    // SAFETY: the call takes a descriptor and flags, and no pointer.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
        .map(drop)
}

/// Keeps name look-ups to glibc's built-in sources: a static program cannot load another's.
pub fn use_builtin_resolver() {
    #[cfg(target_env = "gnu")]
    {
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
