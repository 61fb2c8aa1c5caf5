//! Confines a process that serves the network and has already opened all else that it needs.

use super::filter::Verdict::{Allow, Refuse};
use super::filter::{self, Rule, bits, is, rule};
use super::landlock::Rules;
use super::steps::drop_privileges;
use crate::{Layer, sys};
use landlock::AccessFs;
use libc::*;
use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

const RESOLVER_FILES: [&str; 5] =
    ["resolv.conf", "hosts", "nsswitch.conf", "host.conf", "gai.conf"];

#[rustfmt::skip]
const CALLS: &[c_long] = &[
    // Descriptors that are open, and what SQLite does with them.
    SYS_read, SYS_readv, SYS_pread64, SYS_write, SYS_writev, SYS_pwrite64, SYS_lseek, SYS_close,
    SYS_fstat, SYS_fsync, SYS_fdatasync, SYS_ftruncate,
    // Landlock judges the first.
    SYS_openat, SYS_newfstatat, SYS_statx, SYS_faccessat,
    // The network.
    SYS_connect, SYS_bind, SYS_listen, SYS_accept4, SYS_shutdown, SYS_getsockname, SYS_getpeername,
    SYS_getsockopt, SYS_setsockopt, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_recvfrom, SYS_recvmsg,
    // Waiting.
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_eventfd2, SYS_ppoll, SYS_futex, SYS_wait4,
    SYS_nanosleep, SYS_clock_nanosleep, SYS_sched_yield, SYS_restart_syscall,
    // The process's own memory, threads and signals.
    SYS_brk, SYS_munmap, SYS_mremap, SYS_madvise, SYS_set_robust_list, SYS_rseq, SYS_sigaltstack,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sched_getaffinity, SYS_exit,
    SYS_exit_group, SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_uname, SYS_getrandom,
    SYS_clock_gettime, SYS_gettimeofday,
    #[cfg(target_arch = "x86_64")] SYS_poll,
    #[cfg(target_arch = "x86_64")] SYS_epoll_wait,
    #[cfg(target_arch = "x86_64")] SYS_access,
];

/// From here on this process can use the descriptors that it has, look names up, and make TCP and
/// UDP sockets. It can start no program, signal no process and reach no Unix socket, and no process
/// of the user's can read its memory. It must have one thread. Returns the layers that were applied.
pub fn confine_to_the_network() -> io::Result<Vec<Layer>> {
    if !sys::has_one_thread()? {
        return Err(io::Error::other("its other threads would stay unconfined"));
    }
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    restrict_this_thread()
}

fn restrict_this_thread() -> io::Result<Vec<Layer>> {
    drop_privileges()?;
    let mut files = Rules::for_files().map_err(io::Error::other)?;
    for path in resolver_paths() {
        // The resolver does without a file that the host lacks.
        if let Ok(node) = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            files.add(node.as_fd(), AccessFs::ReadFile.into()).map_err(io::Error::other)?;
        }
    }
    let landlock = files.enforce()?.then_some(Layer::Landlock);
    sys::install_filter(&filter::compile(rules(), Refuse(EPERM)), false)?;
    Ok(landlock.into_iter().chain([Layer::Seccomp]).collect())
}

/// A laptop replaces `resolv.conf` when it changes networks, and a rule for the file would not follow
/// that. So its directory is readable too, except root's `/etc`, which holds the host's secrets.
fn resolver_paths() -> impl Iterator<Item = PathBuf> {
    let files = RESOLVER_FILES.map(|name| Path::new("/etc").join(name));
    let directory = files[0].canonicalize().ok().and_then(|real| Some(real.parent()?.to_owned()));
    let is_root = rustix::process::geteuid().is_root();
    let is_harmless = |at: &PathBuf| match at.strip_prefix("/run") {
        Ok(beneath) => beneath.file_name().is_some(),
        Err(_) => at == Path::new("/etc") && !is_root,
    };
    let directory = directory.filter(is_harmless);
    files.into_iter().chain(directory)
}

fn rules() -> Vec<Rule> {
    let only = |call, cases: Vec<_>| {
        rule(call, cases.into_iter().map(|tests| (tests, Allow)).collect::<Vec<_>>(), Refuse(EPERM))
    };
    let one_of = |call, argument, values: &[i32]| {
        only(call, values.iter().map(|value| vec![is(argument, *value)]).collect())
    };
    let sockets = [AF_INET, AF_INET6].into_iter().flat_map(|family| {
        [SOCK_STREAM, SOCK_DGRAM].map(|kind| vec![is(0, family), bits(1, 0xf, kind)])
    });
    // The resolver asks which addresses this host has.
    let interfaces = vec![is(0, AF_NETLINK), is(2, NETLINK_ROUTE)];
    let mut rules: Vec<_> = CALLS.iter().map(|call| rule(*call, [], Allow)).collect();
    rules.extend([
        only(SYS_socket, sockets.chain([interfaces]).collect()),
        only(SYS_clone, vec![vec![bits(0, CLONE_THREAD, CLONE_THREAD)]]),
        rule(SYS_clone3, [], Refuse(ENOSYS)),
        only(SYS_mmap, vec![vec![bits(2, PROT_EXEC, 0)]]),
        only(SYS_mprotect, vec![vec![bits(2, PROT_EXEC, 0)]]),
        one_of(SYS_prctl, 0, &[PR_SET_NAME]),
        one_of(SYS_ioctl, 1, &[FIONBIO as i32, FIONREAD as i32]),
        one_of(
            SYS_fcntl,
            1,
            &[F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC, F_GETLK, F_SETLK],
        ),
    ]);
    rules
}

#[test]
fn a_confined_process_keeps_the_network_and_nothing_else() {
    use std::os::unix::net::{UnixListener, UnixStream};
    let scratch = tempfile::tempdir().unwrap();
    let (file, socket) = (scratch.path().join("file"), scratch.path().join("socket"));
    std::fs::write(&file, "private").unwrap();
    let _unix = UnixListener::bind(&socket).unwrap();
    let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let attempts = || {
        [
            std::net::TcpStream::connect(tcp.local_addr().unwrap()).is_ok(),
            std::fs::read("/etc/hosts").is_ok(),
            std::thread::spawn(|| ()).join().is_ok(),
            std::fs::read(&file).is_ok(),
            std::fs::write(&file, "changed").is_ok(),
            UnixStream::connect(&socket).is_ok(),
            std::process::Command::new("/bin/true").status().is_ok(),
            rustix::process::test_kill_process(rustix::process::getpid()).is_ok(),
        ]
    };
    assert_eq!(attempts(), [true; 8]);
    // Each layer binds only the thread that applies it, so the test's other threads stay free.
    let confined = || restrict_this_thread().map(|_| attempts()).unwrap();
    let reached = std::thread::scope(|scope| scope.spawn(confined).join().unwrap());
    assert_eq!(reached, [true, true, true, false, false, false, false, false]);
}
