//! The system calls that a contained program is refused.

use super::filter::Verdict::{self, Allow, Ask, Refuse};
use super::filter::{self, Rule, Test, bits, is, rule};
use super::listener::{self, SYS_FCHMODAT2};
use crate::error::Step;
use crate::{Error, Exec, Layer, Plan, Tier, sys};
use libc::*;
use std::io;
use std::os::fd::OwnedFd;

const DENIED: Verdict = Refuse(EPERM);
const SYS_OPEN_TREE_ATTR: c_long = 467;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_FILE_SETATTR: c_long = 469;

/// Each reaches past the sandbox, or opens a part of the kernel that no build needs.
#[rustfmt::skip]
const NEVER: &[c_long] = &[
    // Namespaces and mounts.
    SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_fsopen,
    SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_move_mount, SYS_open_tree, SYS_OPEN_TREE_ATTR,
    SYS_mount_setattr, SYS_open_by_handle_at,
    // Shared with the host whatever the namespace.
    SYS_add_key, SYS_request_key, SYS_keyctl, SYS_syslog, SYS_fanotify_init, SYS_quotactl,
    SYS_quotactl_fd,
    // Wide kernel surface.
    SYS_bpf, SYS_perf_event_open, SYS_userfaultfd,
    #[cfg(target_arch = "x86_64")] SYS_modify_ldt,
    // Already refused for want of a capability.
    SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load, SYS_reboot, SYS_acct,
    SYS_swapon, SYS_swapoff, SYS_vhangup,
];

/// Callers fall back from these when they look unimplemented. A filter cannot read `clone3`'s
/// flags, and does not see what io_uring does.
const UNIMPLEMENTED: &[c_long] =
    &[SYS_clone3, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register];

/// Ways to put code into a process, for a program that may start nothing of its choosing.
const INJECTION: &[c_long] = &[
    SYS_execveat,
    SYS_memfd_create,
    SYS_ptrace,
    SYS_process_vm_readv,
    SYS_process_vm_writev,
    SYS_pidfd_getfd,
];

/// Without namespaces these reach the host's other processes, or change a file that is not open
/// for writing. The C library no longer uses the old calls for a file's times.
#[rustfmt::skip]
const SHARED: &[c_long] = &[
    SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
    SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink, SYS_FILE_SETATTR,
    #[cfg(target_arch = "x86_64")] SYS_utime,
    #[cfg(target_arch = "x86_64")] SYS_utimes,
    #[cfg(target_arch = "x86_64")] SYS_futimesat,
];

/// Landlock does not judge these. Tools do without them where a file system has none.
#[rustfmt::skip]
const ATTRIBUTES: &[c_long] = &[
    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_SETXATTRAT,
    SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr, SYS_REMOVEXATTRAT,
];

/// The requests that do as `fallocate` does: ALLOCSP, RESVSP, their 64-bit forms, and ZERO_RANGE.
const RESERVING: [i32; 5] = [0x4030_580a, 0x4030_5824, 0x4030_5828, 0x4030_582a, 0x4030_5839];

/// Returns the cookie that opens the first exec, which is to stay in init's closed memory, and the
/// filter's listener in the tier that has one.
pub fn enforce(plan: &Plan, layers: &mut Vec<Layer>) -> Result<([u64; 2], Option<OwnedFd>), Error> {
    let cookie = [(); 2].map(|()| u64::from_ne_bytes(crate::random::bytes()));
    if crate::fault_injection::without(Layer::Seccomp) {
        return Ok((cookie, None));
    }
    let program = filter::compile(rules(plan, cookie), Allow);
    let listener = sys::install_filter(&program, plan.layout.tier == Tier::Landlock);
    let listener = listener.map_err(|cause| match cause.kind() {
        io::ErrorKind::ResourceBusy => io::Error::other(
            "another program, such as WSL or an outer sandbox, holds its one listener. Allow user \
             namespaces, or run seatbox outside that program",
        ),
        _ => cause,
    });
    let listener = listener.step("install a seccomp filter")?;
    layers.push(Layer::Seccomp);
    Ok((cookie, listener))
}

pub fn rules(plan: &Plan, cookie: [u64; 2]) -> Vec<Rule> {
    let crate::PlanContents { exec, layout, limits, .. } = &**plan;
    let shared = layout.tier == Tier::Landlock;
    let mut rules: Vec<_> = NEVER.iter().map(|call| rule(*call, [], DENIED)).collect();
    rules.extend(UNIMPLEMENTED.iter().map(|call| rule(*call, [], Refuse(ENOSYS))));
    let namespaces = CLONE_NEWUSER
        | CLONE_NEWNS
        | CLONE_NEWPID
        | CLONE_NEWNET
        | CLONE_NEWIPC
        | CLONE_NEWUTS
        | CLONE_NEWCGROUP;
    rules.push(rule(SYS_clone, [(vec![bits(0, namespaces, 0)], Allow)], DENIED));
    rules.push(ioctls(shared, limits.disk.is_some(), *exec == Exec::Any));
    rules.extend(sockets(*exec == Exec::Any, shared));
    if *exec != Exec::Any {
        rules.extend(INJECTION.iter().map(|call| rule(*call, [], DENIED)));
    }
    if *exec == Exec::Nothing {
        let words = cookie.iter().flat_map(|half| [*half as u32, (half >> 32) as u32]);
        let tests = words.zip(6..).map(|(value, word)| Test { word, mask: u32::MAX, value });
        rules.push(rule(SYS_execve, [(tests.collect(), Allow)], DENIED));
    }
    if limits.disk.is_some() {
        // One call could take a whole disk between two samples. Some file systems refuse it too.
        let frees = vec![bits(1, FALLOC_FL_PUNCH_HOLE, FALLOC_FL_PUNCH_HOLE)];
        rules.push(rule(SYS_fallocate, [(frees, Allow)], Refuse(EOPNOTSUPP)));
    }
    if rustix::process::geteuid().is_root() {
        rules.extend(no_setuid_files());
    }
    if shared {
        rules.extend(without_namespaces());
        add_ptys_and_shared_memory(&mut rules, *exec == Exec::Any);
        listener::CALLS.iter().for_each(|call| hand_over(&mut rules, *call));
    } else if *exec == Exec::Any {
        rules.extend(no_other_ids());
    }
    rules
}

/// Sends to the listener what the rules so far allow of `call`.
fn hand_over(rules: &mut Vec<Rule>, call: c_long) {
    match rules.iter_mut().find(|rule| rule.call == call as u32) {
        Some(rule) => rule.cases.iter_mut().for_each(|(_, then)| *then = Ask),
        None => rules.push(rule(call, [], Ask)),
    }
}

/// Sends to the listener the calls with which the C library makes these, and as few others as can be.
fn add_ptys_and_shared_memory(rules: &mut Vec<Rule>, everyday: bool) {
    let segments = if everyday { Ask } else { DENIED };
    rules.extend([SYS_shmget, SYS_shmat, SYS_shmctl].map(|call| rule(call, [], segments)));
    if !everyday {
        return;
    }
    #[cfg(target_arch = "x86_64")]
    let (opens, names) =
        ([(SYS_openat, 2), (SYS_open, 1)], [SYS_link, SYS_unlink].map(|it| rule(it, [], Ask)));
    #[cfg(not(target_arch = "x86_64"))]
    let (opens, names) = (
        [(SYS_openat, 2)],
        [SYS_linkat, SYS_unlinkat].map(|it| rule(it, [(vec![is(0, AT_FDCWD)], Ask)], Allow)),
    );
    rules.extend(names);
    for (call, flags) in opens {
        // What is let through must not be what the rules for root refuse.
        let ways = [bits(flags, O_CREAT, 0), bits(flags + 1, S_ISUID as i32, 0)];
        let cases = [O_NOCTTY, O_NOFOLLOW, O_EXCL].into_iter().flat_map(|mark| {
            let wanted = bits(flags, O_ACCMODE | O_TMPFILE | mark, O_RDWR | mark);
            ways.map(|way| (vec![wanted, way], Ask))
        });
        match rules.iter_mut().find(|rule| rule.call == call as u32) {
            Some(rule) => _ = rule.cases.splice(..0, cases),
            None => rules.push(rule(call, Vec::from_iter(cases), Allow)),
        }
    }
}

fn without_namespaces() -> Vec<Rule> {
    let mut rules: Vec<_> = SHARED.iter().map(|call| rule(*call, [], DENIED)).collect();
    rules.extend(ATTRIBUTES.iter().map(|call| rule(*call, [], Refuse(EOPNOTSUPP))));
    // Scoping covers signals, but not these. Each may name only its caller.
    rules.extend(listener::ADJUSTING.map(|call| rule(call, [(vec![is(0, 0)], Allow)], Ask)));
    for (call, one_process) in [(SYS_setpriority, 0), (SYS_ioprio_set, 1)] {
        rules.push(rule(
            call,
            [(vec![is(0, one_process), is(1, 0)], Allow), (vec![is(0, one_process)], Ask)],
            DENIED,
        ));
    }
    // This flag connects without `connect`.
    for (call, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
        rules.push(rule(call, [(vec![bits(flags, MSG_FASTOPEN, 0)], Allow)], Refuse(EOPNOTSUPP)));
    }
    // The first would close the caller's memory to the listener, and the second would let it share
    // a port with a server of the host's. Programs stop if either fails, so both seem to work.
    rules.push(rule(SYS_prctl, [(vec![is(0, PR_SET_DUMPABLE)], Refuse(0))], Allow));
    rules.push(rule(
        SYS_setsockopt,
        [(vec![is(1, SOL_SOCKET), is(2, SO_REUSEPORT)], Refuse(0))],
        Allow,
    ));
    rules
}

/// With no read-only mount, a file system's own requests could change a file that is only readable.
fn ioctls(shared: bool, metered: bool, everyday: bool) -> Rule {
    let mut cases: Vec<_> = [TIOCSTI, TIOCLINUX].map(|it| (vec![is(1, it as i32)], DENIED)).into();
    if metered {
        cases.extend(RESERVING.map(|it| (vec![is(1, it)], Refuse(EOPNOTSUPP))));
    }
    if shared {
        cases.push((vec![is(1, TIOCGPTPEER as i32)], if everyday { Ask } else { DENIED }));
        let (terminals, sockets) = (0x5400, 0x8900);
        cases.extend([terminals, sockets].map(|group| (vec![bits(1, 0xff00, group)], Allow)));
        cases.extend(
            [FICLONE, FICLONERANGE, FS_IOC_GETFLAGS].map(|it| (vec![is(1, it as i32)], Allow)),
        );
    }
    rule(SYS_ioctl, cases, if shared { Refuse(ENOTTY) } else { Allow })
}

/// TCP for all. Unix sockets, and the list of interfaces, only for everyday work. A datagram names
/// its target as it is sent, so there are none where the network and the files are `shared`: the
/// listener refuses UDP, and notes that it was wanted.
fn sockets(everyday: bool, shared: bool) -> [Rule; 2] {
    let kind = |kind| bits(1, 0xf, kind);
    let made = if shared { Ask } else { Allow };
    let connected = [SOCK_STREAM, SOCK_SEQPACKET].map(|style| vec![is(0, AF_UNIX), kind(style)]);
    let unix = if everyday && !shared { vec![vec![is(0, AF_UNIX)]] } else { connected.into() };
    let pair: Vec<_> = unix.iter().map(|tests| (tests.clone(), Allow)).collect();
    let mut single = Vec::new();
    if everyday {
        single.extend(unix.into_iter().map(|tests| (tests, made)));
        single.push((vec![is(0, AF_NETLINK), is(2, NETLINK_ROUTE)], Allow));
    }
    let styles = [(SOCK_STREAM, IPPROTO_TCP), (SOCK_DGRAM, IPPROTO_UDP)];
    for family in [AF_INET, AF_INET6] {
        for &(style, protocol) in &styles {
            single
                .extend([0, protocol].map(|p| (vec![is(0, family), kind(style), is(2, p)], made)));
        }
    }
    [rule(SYS_socket, single, Refuse(EAFNOSUPPORT)), rule(SYS_socketpair, pair, DENIED)]
}

/// The kernel calls an id invalid if the namespace lacks it, where programs expect to be told that they may not.
fn no_other_ids() -> Vec<Rule> {
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    // Each argument from the `first` on must be its id, or -1 for no change.
    let only = |call, first, ids: &[u32]| {
        let cases = (0..1 << ids.len()).map(|kept: usize| {
            let value = |at: usize| if kept >> at & 1 == 1 { -1 } else { ids[at] as i32 };
            (Vec::from_iter((0..ids.len()).map(|at| is(first + at as u32, value(at)))), Allow)
        });
        rule(call, Vec::from_iter(cases), DENIED)
    };
    vec![
        only(SYS_setuid, 0, &[user]),
        only(SYS_setgid, 0, &[group]),
        only(SYS_setreuid, 0, &[user; 2]),
        only(SYS_setregid, 0, &[group; 2]),
        only(SYS_setresuid, 0, &[user; 3]),
        only(SYS_setresgid, 0, &[group; 3]),
        only(SYS_fchown, 1, &[user, group]),
        only(SYS_fchownat, 2, &[user, group]),
        #[cfg(target_arch = "x86_64")]
        only(SYS_chown, 1, &[user, group]),
        #[cfg(target_arch = "x86_64")]
        only(SYS_lchown, 1, &[user, group]),
    ]
}

/// Root needs no capability to leave a setuid-root program in a tree that it can write.
fn no_setuid_files() -> Vec<Rule> {
    let plain = |mode| (vec![bits(mode, S_ISUID as i32, 0)], Allow);
    let opens = |flags| (vec![bits(flags, O_CREAT | (O_TMPFILE & !O_DIRECTORY), 0)], Allow);
    vec![
        rule(SYS_fchmod, [plain(1)], DENIED),
        rule(SYS_fchmodat, [plain(2)], DENIED),
        rule(SYS_FCHMODAT2, [plain(2)], DENIED),
        rule(SYS_mknodat, [plain(2)], DENIED),
        rule(SYS_openat, [opens(2), plain(3)], DENIED),
        rule(SYS_openat2, [], Refuse(ENOSYS)),
        #[cfg(target_arch = "x86_64")]
        rule(SYS_chmod, [plain(1)], DENIED),
        #[cfg(target_arch = "x86_64")]
        rule(SYS_creat, [plain(1)], DENIED),
        #[cfg(target_arch = "x86_64")]
        rule(SYS_mknod, [plain(1)], DENIED),
        #[cfg(target_arch = "x86_64")]
        rule(SYS_open, [opens(1), plain(2)], DENIED),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Layout, Policy};

    fn plan(tier: Tier, exec: Exec) -> Plan {
        Plan::new(Policy::new(&Layout { tier, ..Layout::default() }, exec)).unwrap()
    }

    fn verdict(plan: &Plan, call: c_long, arguments: &[u64]) -> Verdict {
        let mut words: Vec<_> =
            arguments.iter().flat_map(|it| [*it as u32, (it >> 32) as u32]).collect();
        words.resize(12, 0);
        filter::verdict_of(&rules(plan, [7 << 40, 9]), call as u32, &words).unwrap_or(Allow)
    }

    #[test]
    fn no_plan_has_two_rules_for_a_call_or_allows_a_way_out() {
        for tier in [Tier::Namespaces, Tier::Landlock] {
            for exec in [Exec::Nothing, Exec::Listed(Vec::new()), Exec::Any] {
                let plan = plan(tier, exec);
                let calls: Vec<_> = rules(&plan, [0; 2]).iter().map(|rule| rule.call).collect();
                assert_eq!(calls.len(), std::collections::BTreeSet::from_iter(&calls).len());
                for (call, arguments) in [
                    (SYS_mount, &[][..]),
                    (SYS_unshare, &[]),
                    (SYS_clone3, &[]),
                    (SYS_io_uring_setup, &[]),
                    (SYS_clone, &[CLONE_NEWUSER as u64]),
                    // The kernel ignores the high half of a request.
                    (SYS_ioctl, &[0, 1 << 32 | u64::from(TIOCSTI as u32)]),
                    (SYS_socket, &[AF_VSOCK as u64, SOCK_STREAM as u64]),
                    (SYS_socket, &[AF_INET as u64, SOCK_STREAM as u64, IPPROTO_MPTCP as u64]),
                ] {
                    assert!(matches!(verdict(&plan, call, arguments), Refuse(1..)), "{call}");
                }
                assert_eq!(verdict(&plan, SYS_clone, &[CLONE_THREAD as u64]), Allow);
            }
        }
    }

    #[test]
    fn only_the_whole_cookie_opens_the_one_exec() {
        let sealed = plan(Tier::Namespaces, Exec::Nothing);
        assert_eq!(verdict(&sealed, SYS_execve, &[0, 0, 0, 7 << 40, 9]), Allow);
        assert_eq!(verdict(&sealed, SYS_execve, &[0, 0, 0, 0, 9]), DENIED);
        assert_eq!(verdict(&sealed, SYS_execveat, &[0, 0, 0, 7 << 40, 9]), DENIED);
        assert_eq!(verdict(&plan(Tier::Namespaces, Exec::Any), SYS_execve, &[]), Allow);
    }

    #[test]
    fn on_the_hosts_network_the_listener_judges_tcp_and_udp() {
        let socket = |tier, kind: i32| {
            verdict(
                &plan(tier, Exec::Any),
                SYS_socket,
                &[AF_INET as u64, (kind | SOCK_CLOEXEC) as u64],
            )
        };
        assert_eq!(socket(Tier::Landlock, SOCK_STREAM), Ask);
        assert_eq!(socket(Tier::Landlock, SOCK_DGRAM), Ask);
        assert_eq!(socket(Tier::Namespaces, SOCK_DGRAM), Allow);
        assert_eq!(verdict(&plan(Tier::Landlock, Exec::Any), SYS_connect, &[]), Ask);
    }
}
