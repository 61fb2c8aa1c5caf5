//! The system calls that a contained program is refused.

use super::filter::Verdict::{self, Allow, Refuse};
use super::filter::{self, Rule, Test};
use crate::{Exec, sys};
use libc::*;

const DENIED: Verdict = Refuse(EPERM);
const SYS_OPEN_TREE_ATTR: c_long = 467;
const SYS_FCHMODAT2: c_long = 452;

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

pub fn enforce(exec: &Exec, cookie: [u64; 2], as_root: bool) -> std::io::Result<()> {
    if crate::knockout::without(crate::Layer::Seccomp) {
        return Ok(());
    }
    sys::install_filter(&filter::compile(rules(exec, cookie, as_root)))
}

pub fn rules(exec: &Exec, cookie: [u64; 2], as_root: bool) -> Vec<Rule> {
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
    let typing = [TIOCSTI, TIOCLINUX].map(|request| (vec![is(1, request as i32)], DENIED));
    rules.push(rule(SYS_ioctl, typing, Allow));
    rules.extend(sockets(*exec == Exec::Any));
    if *exec != Exec::Any {
        rules.extend(INJECTION.iter().map(|call| rule(*call, [], DENIED)));
    }
    if *exec == Exec::Nothing {
        let words = cookie.iter().flat_map(|half| [*half as u32, (half >> 32) as u32]);
        let tests = words.zip(6..).map(|(value, word)| Test { word, mask: u32::MAX, value });
        rules.push(rule(SYS_execve, [(tests.collect(), Allow)], DENIED));
    }
    if as_root {
        rules.extend(no_setuid_files());
    }
    rules
}

/// TCP and UDP for all. Unix sockets, and the list of interfaces, only for everyday work.
fn sockets(everyday: bool) -> [Rule; 2] {
    let kind = |kind| bits(1, 0xf, kind);
    let mut single = Vec::new();
    // A datagram pair can send to any socket by name, which a connected pair cannot.
    let mut pair = vec![
        (vec![is(0, AF_UNIX), kind(SOCK_STREAM)], Allow),
        (vec![is(0, AF_UNIX), kind(SOCK_SEQPACKET)], Allow),
    ];
    if everyday {
        pair.push((vec![is(0, AF_UNIX)], Allow));
        single.push((vec![is(0, AF_UNIX)], Allow));
        single.push((vec![is(0, AF_NETLINK), is(2, NETLINK_ROUTE)], Allow));
    }
    for family in [AF_INET, AF_INET6] {
        for (style, protocol) in [(SOCK_STREAM, IPPROTO_TCP), (SOCK_DGRAM, IPPROTO_UDP)] {
            single
                .extend([0, protocol].map(|p| (vec![is(0, family), kind(style), is(2, p)], Allow)));
        }
    }
    [rule(SYS_socket, single, Refuse(EAFNOSUPPORT)), rule(SYS_socketpair, pair, DENIED)]
}

/// Root needs no capability to leave a setuid-root program in a tree that it can write.
fn no_setuid_files() -> Vec<Rule> {
    let plain = |mode| (vec![bits(mode, S_ISUID as i32, 0)], Allow);
    let opens = |flags| (vec![bits(flags, O_CREAT | (O_TMPFILE & !O_DIRECTORY), 0)], Allow);
    let mut rules = vec![
        rule(SYS_fchmod, [plain(1)], DENIED),
        rule(SYS_fchmodat, [plain(2)], DENIED),
        rule(SYS_FCHMODAT2, [plain(2)], DENIED),
        rule(SYS_mknodat, [plain(2)], DENIED),
        rule(SYS_openat, [opens(2), plain(3)], DENIED),
        rule(SYS_openat2, [], Refuse(ENOSYS)),
    ];
    #[cfg(target_arch = "x86_64")]
    {
        rules.extend([SYS_chmod, SYS_creat, SYS_mknod].map(|call| rule(call, [plain(1)], DENIED)));
        rules.push(rule(SYS_open, [opens(1), plain(2)], DENIED));
    }
    rules
}

fn rule(call: c_long, cases: impl Into<Vec<(Vec<Test>, Verdict)>>, otherwise: Verdict) -> Rule {
    Rule { call: call as u32, cases: cases.into(), otherwise }
}

/// Tests the low half of an argument, which is all that the kernel reads of these.
fn bits(argument: u32, mask: i32, value: i32) -> Test {
    Test { word: 2 * argument, mask: mask as u32, value: value as u32 }
}

fn is(argument: u32, value: i32) -> Test {
    bits(argument, -1, value)
}
