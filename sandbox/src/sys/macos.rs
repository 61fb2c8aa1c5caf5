//! The calls that only macOS has.

use super::call::checked;
use rustix::process::Pid;
use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{io, mem, ptr};

unsafe extern "C" {
    static SANDBOX_CHECK_NO_REPORT: c_int;
    fn sandbox_check(pid: c_int, operation: *const c_char, filter: c_int, ...) -> c_int;
}

fn threads(pid: Pid) -> Option<u64> {
    let size = mem::size_of::<libc::proc_taskinfo>() as c_int;
    // SAFETY: zeroes are a valid `proc_taskinfo`, and the kernel writes at most its size.
    unsafe {
        let mut task: libc::proc_taskinfo = mem::zeroed();
        let (pid, buffer) = (pid.as_raw_pid(), (&raw mut task).cast());
        (libc::proc_pidinfo(pid, libc::PROC_PIDTASKINFO, 0, buffer, size) == size)
            .then_some(task.pti_threadnum as u64)
    }
}

pub fn has_one_thread() -> io::Result<bool> {
    Ok(threads(rustix::process::getpid()).ok_or_else(io::Error::last_os_error)? == 1)
}

/// A process's threads, and the bytes of memory that are its alone.
pub fn usage(pid: Pid) -> Option<(u64, u64)> {
    // SAFETY: zeroes are a valid `rusage_info_v0`, and with this flavour the kernel writes just one.
    let bytes = unsafe {
        let mut usage: libc::rusage_info_v0 = mem::zeroed();
        let failed =
            libc::proc_pid_rusage(pid.as_raw_pid(), libc::RUSAGE_INFO_V0, (&raw mut usage).cast());
        (failed == 0).then_some(usage.ri_phys_footprint)
    };
    threads(pid).zip(bytes)
}

pub fn all_processes() -> Vec<Pid> {
    // The kernel hands out no higher number.
    let mut pids = vec![0; 100_000];
    // SAFETY: the kernel writes at most the buffer's size in bytes.
    let count = unsafe {
        libc::proc_listallpids(pids.as_mut_ptr().cast(), mem::size_of_val(&pids[..]) as c_int)
    };
    pids.into_iter().take(count.max(0) as usize).filter_map(Pid::from_raw).collect()
}

/// What a process's sandbox would say to reading `path`.
pub fn may_read(pid: Pid, path: &Path) -> Option<bool> {
    const BY_PATH: c_int = 1;
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    // SAFETY: the static is a constant of the system's, and this filter takes one string.
    let answer = unsafe {
        sandbox_check(
            pid.as_raw_pid(),
            c"file-read-data".as_ptr(),
            BY_PATH | SANDBOX_CHECK_NO_REPORT,
            path.as_ptr(),
        )
    };
    matches!(answer, 0 | 1).then_some(answer == 0)
}

/// The strings that a process was started with, as the kernel keeps them.
pub fn start_of(pid: Pid) -> io::Result<Vec<u8>> {
    let (mut name, mut bytes) =
        ([libc::CTL_KERN, libc::KERN_PROCARGS2, pid.as_raw_pid()], vec![0; 1 << 20]);
    let mut length = bytes.len();
    // SAFETY: the kernel reads three numbers, writes at most `length` bytes, and says how many.
    checked(unsafe {
        libc::sysctl(
            name.as_mut_ptr(),
            3,
            bytes.as_mut_ptr().cast(),
            &mut length,
            ptr::null_mut(),
            0,
        )
    })?;
    bytes.truncate(length);
    Ok(bytes)
}
