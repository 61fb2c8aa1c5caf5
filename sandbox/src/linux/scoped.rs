//! The `landlock` tier, which needs no namespace.
//!
//! Init is the watcher and the listener. It enters a Landlock domain that scopes signals and
//! sockets, and the program enters a second one inside that. So init can reach all of the program's
//! processes and nothing else, and they cannot reach init.

use super::landlock::{self, Rules};
use super::steps::{become_program, drop_privileges, reap_all, signal_every_process};
use super::{kernel_files, limits, listener, seccomp};
use crate::channel::{Channel, LaunchRequest};
use crate::error::Step;
use crate::fault_injection::without;
use crate::init::{self, Confined, Jail};
use crate::scratch::Scratch;
use crate::{Entry, Error, Layer, Layout, Plan, sys};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Pid, Signal};
use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::{fs, io, mem};

/// The first that scopes signals.
const NEEDED_ABI: u32 = 6;

struct Scoped {
    scratch: Scratch,
    rules: Rules,
    /// The way by which the filter's listener comes from the program's process to init.
    handover: Option<(Channel, Channel)>,
    /// The rule for a process's directory in `/proc` lasts only while that is held.
    _program: Option<OwnedFd>,
    made: Option<std::sync::Arc<listener::Made>>,
}

pub fn start_init(layout: &Layout, channel: &Channel) -> Result<Pid, Error> {
    let abi = sys::landlock_abi();
    if abi < NEEDED_ABI {
        let has = if abi == 0 { "no Landlock".into() } else { format!("ABI {abi}") };
        let cause = io::Error::other(format!("this kernel has {has}"));
        return Err(cause).host_step(&format!("use Landlock ABI {NEEDED_ABI}"));
    }
    if fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope[..] >= b"2"[..]) {
        let cause = io::Error::other("kernel.yama.ptrace_scope is above 1");
        return Err(cause)
            .refused_as(crate::Obstacle::Ptrace, "read the arguments of a seat's calls");
    }
    sys::fork(|| init::run(channel, || Scoped::open(layout))).host_step("start the watcher")
}

impl Scoped {
    fn open(layout: &Layout) -> Result<Self, Error> {
        // `pkill -9 seatbox` must leave the watcher to do its work.
        rustix::thread::set_name(c"seat-watcher")
            // Init is a copy of its caller, with that process's secrets in memory.
            .and(process::set_dumpable_behavior(DumpableBehavior::NotDumpable))
            .map_err(io::Error::from)
            .and(super::steps::adopt_orphans())
            .host_step("become the watcher")?;
        let scratch = Scratch::make(layout)?;
        drop_privileges().host_step("drop capabilities")?;

        let reaches_caller = || process::getppid().map(process::test_kill_process);
        let before = reaches_caller();
        landlock::enter_scope().host_step("enter a Landlock domain")?;
        if (before, reaches_caller()) != (Some(Ok(())), Some(Err(Errno::PERM))) {
            return Err(io::Error::other("one still reaches outside")).host_step("scope signals");
        }
        Ok(Self { scratch, rules: Rules::default(), handover: None, _program: None, made: None })
    }

    /// Grants the tree at `real`. Landlock cannot take a path back from a tree, so on the way to
    /// one that the plan replaces, each other name is granted alone.
    fn grant(&mut self, plan: &Plan, entry: &Entry, real: &Path) -> io::Result<()> {
        let node = open(real)?;
        if !entry.in_place() || plan.beneath(real).all(Entry::in_place) {
            return self.rules.allow(node.as_fd(), plan, entry).map_err(io::Error::other);
        }
        self.rules.allow_listing(node.as_fd()).map_err(io::Error::other)?;
        for child in real.read_dir()? {
            let (kind, path) = child.and_then(|child| Ok((child.file_type()?, child.path())))?;
            if (kind.is_dir() || kind.is_file()) && plan.view.get(&path).is_none_or(Entry::in_place)
            {
                // What has gone meanwhile, or cannot be entered, stays out of reach.
                let _ = self.grant(plan, entry, &path);
            }
        }
        Ok(())
    }
}

fn open(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

impl Jail for Scoped {
    fn build(&mut self, request: &LaunchRequest) -> Result<Vec<OwnedFd>, Error> {
        self.handover = Some(Channel::pair().step("make the listener's channel")?);
        self.rules = Rules::for_files_and_tcp()?;

        let plan = &request.plan;
        if let Some((tree, inside)) = plan.shielded().next() {
            return Err(Error::Unshielded { tree: tree.into(), inside: inside.into() });
        }
        self.scratch.fill(plan)?;
        for (entry, real) in plan.view.values().filter_map(|one| Some((one, plan.real_path(one)?)))
        {
            self.grant(plan, entry, real)
                .step(format_args!("grant {real:?} ({})", entry.origin))?;
        }
        Ok(Vec::new())
    }

    fn enter(&mut self, request: &LaunchRequest, confined: Confined) -> Result<Infallible, Error> {
        // The watcher stays outside the limits, which could otherwise be its end.
        limits::join(request)?;
        let plan = &request.plan;
        process::set_parent_process_death_signal(Some(Signal::KILL)).step("tie it to init")?;
        for (path, rights) in kernel_files::rules(plan, false, &process::getpid().to_string()) {
            // A container may lack one, and then the program does without it.
            if let Ok(node) = open(&path) {
                self.rules.add(node.as_fd(), rights)?;
            }
        }
        let (_, to_init) = self.handover.as_ref().expect("`build` has made it");
        let mut layers = Vec::from_iter((!without(Layer::Watcher)).then_some(Layer::Watcher));
        let (cookie, listener) = seccomp::enforce(plan, &mut layers)?;
        layers.extend((listener.is_some() && !without(Layer::Listener)).then_some(Layer::Listener));
        let sent = listener.map(|fd| to_init.send(&(), &[fd.as_fd()]));
        sent.transpose().step("hand the filter's listener to init")?;
        become_program(plan, mem::take(&mut self.rules), cookie, layers, confined)
    }

    fn attend(&mut self, plan: &Plan, program: Pid) -> Result<(), Error> {
        self._program = open(format!("/proc/{program}").as_ref()).ok();
        let (from_program, theirs) = self.handover.take().expect("`build` has made it");
        drop(theirs);
        // Nothing comes if that process failed first, and then it has reported why.
        let received = from_program.receive::<()>().step("receive the filter's listener")?;
        let listener = received.and_then(|(_, mut fds)| fds.pop());
        self.made =
            listener.map(|fd| listener::start(fd, plan)).transpose().step("start the listener")?;
        Ok(())
    }

    fn lacked_udp(&self) -> bool {
        self.made.as_ref().is_some_and(|made| made.sockets.lacked_udp())
    }

    fn signal_all(&self, signal: Signal) {
        // `open` has shown that signals stop at the domain's edge.
        if !without(Layer::Watcher) {
            signal_every_process(signal);
        }
    }

    fn sweep(&self) -> u32 {
        self.signal_all(Signal::KILL);
        let others = if without(Layer::Watcher) { 0 } else { reap_all() };
        self.made.iter().for_each(|made| made.memory.remove_segments());
        others
    }
}
