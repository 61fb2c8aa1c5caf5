//! A host like a default Docker container, whose seccomp filter refuses namespaces.

use std::cell::Cell;

thread_local!(static ENTERED: Cell<bool> = const { Cell::new(false) });

/// `tests/isolate` may want every test of a run in one.
pub fn enter_if_asked() {
    #[cfg(target_os = "linux")]
    std::env::var_os("SEATBOX_TEST_CONTAINER").into_iter().for_each(|_| enter());
}

/// Whether this test's seats do without namespaces, as they also do on a Mac.
pub fn has_no_mounts() -> bool {
    ENTERED.get() || cfg!(target_os = "macos")
}

/// Puts the filter on this test's thread, and so on all that it starts from now on.
#[cfg(target_os = "linux")]
pub fn enter() {
    use libc::*;
    use seccompiler::SeccompCmpOp::MaskedEq;
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
    };
    if ENTERED.replace(true) {
        return;
    }
    let flags =
        [CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWIPC, CLONE_NEWUTS];
    let namespace = |flag: i32| {
        let has =
            SeccompCondition::new(0, SeccompCmpArgLen::Dword, MaskedEq(flag as u64), flag as u64);
        SeccompRule::new(vec![has.unwrap()]).unwrap()
    };
    let refused = [
        SYS_unshare,
        SYS_setns,
        SYS_mount,
        SYS_fsopen,
        SYS_open_tree,
        SYS_pivot_root,
        SYS_pidfd_getfd,
        SYS_kcmp,
        SYS_process_madvise,
        SYS_bpf,
    ];
    let refused = refused
        .map(|call| (call, vec![]))
        .into_iter()
        .chain([(SYS_clone, flags.map(namespace).into())]);
    for (rules, errno) in [(refused.collect(), EPERM), ([(SYS_clone3, vec![])].into(), ENOSYS)] {
        let (refusal, cpu) =
            (SeccompAction::Errno(errno as u32), std::env::consts::ARCH.try_into().unwrap());
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, cpu).unwrap();
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
    }
}
