//! The `namespaces` tier: init is the first process of new namespaces, with a root of its own.

use super::landlock::Rules;
use super::root::Root;
use super::served::Sockets;
use super::steps::{become_program, drop_privileges, map_user, reap_all, signal_every_process};
use super::{limits, seccomp};
use crate::channel::{Channel, LaunchRequest};
use crate::error::Step;
use crate::fault_injection::without;
use crate::init::{self, Confined, Jail};
use crate::{Error, Layer, Obstacle, sys};
use rustix::process::{self, DumpableBehavior, Pid, Signal};
use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::time::Duration;
use std::{fs, io, mem, thread};

struct Namespaces {
    root: Root,
    rules: Rules,
    cookie: [u64; 2],
    /// Those that are in place so far.
    layers: Vec<Layer>,
    sockets: Option<Sockets>,
    /// On which the caller asks for more sockets.
    requests: Option<Channel>,
}

pub fn start_init(channel: &Channel) -> Result<Pid, Error> {
    let identity = (process::geteuid().as_raw(), process::getegid().as_raw());
    let init = || init::run(channel, || Namespaces::open(identity));
    let start = || match super::remedy::is_set("user.max_net_namespaces", "0") {
        // Init makes that one later, when it is too late to try another tier.
        true => Err(rustix::io::Errno::NOSPC.into()),
        false => sys::fork_into_namespaces(!without(Layer::PidNamespace), init),
    };
    patiently(start).refused_as(Obstacle::Namespaces, "create namespaces")
}

/// The kernel frees namespaces late, so a burst of launches can run out of them for a moment.
fn patiently<T>(create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let mut pauses = [5, 20, 100, 400].into_iter();
    loop {
        match (create(), pauses.next()) {
            (Err(error), Some(pause))
                if error.raw_os_error() == Some(libc::ENOSPC)
                    && super::remedy::switched_off().is_none() =>
            {
                thread::sleep(Duration::from_millis(pause));
            }
            (result, _) => return result,
        }
    }
}

impl Namespaces {
    fn open(identity: (u32, u32)) -> Result<Self, Error> {
        // When init dies the kernel kills the namespace. If the caller died before this line, the
        // first message to it fails.
        process::set_parent_process_death_signal(Some(Signal::KILL))
            .host_step("tie init to its caller")?;
        map_user(identity).host_step("map the user into the namespace")?;
        // Init is a copy of its caller, with that process's secrets in memory.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .host_step("close init's memory")?;
        let layers = Vec::from_iter(process::getpid().is_init().then_some(Layer::PidNamespace));
        let (root, rules) = (Root::new()?, Rules::default());
        Ok(Self { root, rules, cookie: [0; 2], layers, sockets: None, requests: None })
    }
}

impl Jail for Namespaces {
    fn prepare(&mut self) -> Result<(), Error> {
        leave_the_host(&mut self.layers)?;
        self.sockets = Some(Sockets::open()?);
        self.rules = Rules::for_files()?;
        self.root.add_kernel_files()
    }

    /// Returns `/proc`, then the network's descriptors. The program inherits from init
    /// all that these steps put in place.
    fn build(&mut self, request: &LaunchRequest) -> Result<Vec<OwnedFd>, Error> {
        // The cgroup's path leads nowhere once the root has changed.
        limits::join(request)?;
        sys::unshare(libc::CLONE_NEWCGROUP).step("create a cgroup namespace")?;
        self.root.mount_root(request, &mut self.rules)?;
        self.layers.extend((!without(Layer::Mounts)).then_some(Layer::Mounts));
        let proc = fs::File::open("/proc").step("open /proc")?;
        let sockets = self.sockets.take().expect("`prepare` has opened them");
        let (requests, network) = sockets.listen(&request.plan)?;
        self.requests = Some(requests);
        let handed = [proc.into()].into_iter().chain(network).collect();
        // Every step above needs a capability, or a call that the filter refuses.
        drop_privileges().step("drop capabilities")?;
        (self.cookie, _) = seccomp::enforce(&request.plan, &mut self.layers)?;
        Ok(handed)
    }

    fn enter(&mut self, request: &LaunchRequest, confined: Confined) -> Result<Infallible, Error> {
        let (rules, layers) = (mem::take(&mut self.rules), mem::take(&mut self.layers));
        become_program(&request.plan, rules, self.cookie, layers, confined)
    }

    fn socket_requests(&mut self) -> Option<Channel> {
        self.requests.take()
    }

    fn signal_all(&self, signal: Signal) {
        // From a pid namespace's init it reaches all the rest of that namespace, and no more.
        if process::getpid().is_init() {
            signal_every_process(signal);
        }
    }

    fn sweep(&self) -> u32 {
        self.signal_all(Signal::KILL);
        if process::getpid().is_init() { reap_all() } else { 0 }
    }
}

/// Gives init its own IPC and host name, and its own network.
fn leave_the_host(layers: &mut Vec<Layer>) -> Result<(), Error> {
    let network = if without(Layer::NetNamespace) { 0 } else { libc::CLONE_NEWNET };
    patiently(|| sys::unshare(libc::CLONE_NEWIPC | libc::CLONE_NEWUTS | network)).step(
        "create the IPC, UTS and network namespaces (see the sysctls user.max_*_namespaces)",
    )?;
    layers.extend((network != 0).then_some(Layer::NetNamespace));
    rustix::system::sethostname(b"seat").step("name the sandbox")
}
