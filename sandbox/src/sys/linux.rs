//! The calls that only Linux has.

use super::call::{checked, exit};
use rustix::process::Pid;
use std::ffi::{CStr, CString, c_char, c_int, c_long, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{io, mem, ptr};

pub fn has_one_thread() -> io::Result<bool> {
    // With one thread this `unshare` does nothing, and with more it fails. So it does in a
    // container, where the slower way is that `task` has two links and one for each thread.
    Ok(unshare(libc::CLONE_THREAD).is_ok() || rustix::fs::stat("/proc/self/task")?.st_nlink == 3)
}

/// Moves this process into new `namespaces`.
pub fn unshare(namespaces: c_int) -> io::Result<()> {
    assert_eq!(namespaces & (libc::CLONE_FILES | libc::CLONE_VM), 0);
    // SAFETY: a namespace changes nothing that the process's own code relies on.
    checked(unsafe { libc::unshare(namespaces) }).map(drop)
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

/// With `listened`, returns the descriptor on which the calls that the filter hands over arrive.
pub fn install_filter(
    program: &[libc::sock_filter],
    listened: bool,
) -> io::Result<Option<OwnedFd>> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // Without SPEC_ALLOW, kernels before 5.16 slow all of the program's work with mitigations.
    let mut flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    if listened {
        // Once the listener has a call, a signal does not make the caller repeat it.
        flags |=
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    }
    // SAFETY: the kernel copies `len` instructions from a slice of that length. With NEW_LISTENER
    // it returns a new descriptor, which nothing else owns.
    unsafe {
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        let fd = checked(libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program))?;
        Ok(listened.then(|| OwnedFd::from_raw_fd(fd as RawFd)))
    }
}

/// Waits for the next call that the filter hands over.
pub fn next_call(listener: BorrowedFd) -> io::Result<libc::seccomp_notif> {
    // SAFETY: zeroes are a valid `seccomp_notif`, and the kernel writes that one struct.
    unsafe {
        let mut call: libc::seccomp_notif = mem::zeroed();
        checked(libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call))?;
        Ok(call)
    }
}

/// Has the listener and its callers wake each other on one core, which halves a call's cost.
pub fn wake_in_step(listener: BorrowedFd) {
    const SYNC_WAKE_UP: c_long = 1;
    // SAFETY: the argument is a number.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
}

/// Whether the caller still waits, and so whether its pid still means the same process.
pub fn is_waiting(listener: BorrowedFd, id: u64) -> bool {
    // SAFETY: the kernel reads one `u64`.
    unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0
    }
}

pub fn answer_call(listener: BorrowedFd, answer: libc::seccomp_notif_resp) {
    // SAFETY: the kernel reads that one struct. It fails only if the caller has gone.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
}

/// Gives a caller a descriptor, and returns its number there.
pub fn give_descriptor(
    listener: BorrowedFd,
    gift: libc::seccomp_notif_addfd,
) -> io::Result<c_long> {
    // SAFETY: the kernel reads that one struct.
    checked(unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const gift)
    })
}

/// Copies from another process's memory, up to the first page that is not there.
pub fn read_memory(pid: Pid, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let ours = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let theirs = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: the kernel writes at most the buffer's length, and checks the other address itself.
    let count = unsafe { libc::process_vm_readv(pid.as_raw_pid(), &ours, 1, &theirs, 1, 0) };
    checked(count as c_long).map(|count| count as usize)
}

/// Ties a socket to `lo`. Undoing that takes a capability.
pub fn pin_to_loopback(socket: BorrowedFd) -> io::Result<()> {
    let (fd, option) = (socket.as_raw_fd(), libc::SO_BINDTODEVICE);
    // SAFETY: the kernel reads two bytes of a static string.
    checked(unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, option, c"lo".as_ptr().cast(), 2) })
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
    unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as c_char, b'o' as c_char]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as i16;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request))
            .map(drop)
    }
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

/// Closes every descriptor but those in `keep`.
///
/// # Safety
///
/// No value that owns one of the others may be used or dropped afterwards.
pub unsafe fn close_all_but(keep: &[RawFd]) -> io::Result<()> {
    let mut keep: Vec<_> = keep.iter().map(|fd| *fd as u32).collect();
    keep.sort_unstable();
    let mut first = 0;
    for end in keep.into_iter().chain([u32::MAX]) {
        if first < end {
            // SAFETY: the call takes only numbers, and the caller answers for their owners.
            checked(unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) })?;
        }
        first = end.saturating_add(1);
    }
    Ok(())
}

/// Runs `child`, which is to exec, in a new process that borrows this one's memory meanwhile. A fork
/// would copy the memory and tear the copy down, which adds about 5% to a start. Returns after the exec or
/// the exit.
///
/// # Safety
///
/// This process must have one thread. `child` must use under 1 MiB of stack, which has no guard. It
/// must leave in this memory no descriptor that it has opened, since this process does not get those.
pub unsafe fn spawn<F: FnMut() -> u8>(mut child: F) -> io::Result<Pid> {
    extern "C" fn enter<F: FnMut() -> u8>(child: *mut c_void) -> c_int {
        // SAFETY: this is the pointer to `child` below, whose owner is suspended.
        exit(unsafe { (*child.cast::<F>())() })
    }
    let mut stack = Vec::<u128>::with_capacity(1 << 16);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: CLONE_VFORK suspends this thread until the child is done with the memory, so the child
    // is as a call on a 1 MiB stack that never returns. It cannot unwind past `enter`.
    let pid = checked(unsafe { libc::clone(enter::<F>, top, flags, (&raw mut child).cast()) })?;
    Ok(Pid::from_raw(pid as i32).expect("only the parent returns"))
}

/// A System V segment that only this user can reach, and that no key names.
pub fn new_segment(bytes: usize) -> io::Result<i32> {
    // SAFETY: the call takes only numbers.
    let id = unsafe { libc::shmget(libc::IPC_PRIVATE, bytes, libc::IPC_CREAT | 0o600) };
    checked(id).map(|_| id)
}

pub fn remove_segment(id: i32) -> io::Result<()> {
    // SAFETY: this command reads no buffer.
    checked(unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) }).map(drop)
}

pub fn has_segment(id: i32) -> bool {
    let mut found = std::mem::MaybeUninit::<libc::shmid_ds>::uninit();
    // SAFETY: the kernel writes one such structure, which is never read.
    unsafe { libc::shmctl(id, libc::IPC_STAT, found.as_mut_ptr()) == 0 }
}
