//! The `namespaces` tier: init is the first process of new namespaces, with a root of its own.

use super::cores::Cores;
use super::landlock::Rules;
use super::root::Root;
use super::{become_program, drop_privileges, limits, reap_all, seccomp, signal_every_process};
use crate::channel::{Channel, Order};
use crate::error::Step;
use crate::init::{self, Awaited, Confined, Jail};
use crate::knockout::without;
use crate::{Error, Layer, Plan, sys};
use rustix::net;
use rustix::process::{self, DumpableBehavior, Pid, Signal};
use std::convert::Infallible;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::panic::resume_unwind;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, io, mem, thread};

struct Namespaces {
    root: Root,
    rules: Rules,
    cookie: [u64; 2],
    cores: Cores,
    /// Those that are in place so far.
    layers: Vec<Layer>,
}

pub fn start_init(channel: &Channel, cores: Cores) -> Result<Pid, Error> {
    let own_pids = if without(Layer::PidNamespace) { 0 } else { libc::CLONE_NEWPID };
    let namespaces = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | own_pids;
    let identity = (process::geteuid().as_raw(), process::getegid().as_raw());
    let start =
        || sys::fork_into(namespaces, || init::run(channel, || Namespaces::open(identity, cores)));
    let init = patiently(start).host_step("create namespaces")?;
    cores.send_away(init);
    // Init makes that one later, when this tier has been chosen.
    if super::remedy::is_set("user.max_net_namespaces", "0") {
        return Err(rustix::io::Errno::NOSPC).host_step("create namespaces");
    }
    Ok(init)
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
    fn open((uid, gid): (u32, u32), cores: Cores) -> Result<Self, Error> {
        // When init dies the kernel kills the namespace. If the caller died before this line, the
        // first message to it fails.
        process::set_parent_process_death_signal(Some(Signal::KILL))
            .host_step("tie init to its caller")?;
        fs::write("/proc/self/setgroups", "deny")
            .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
            .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")))
            .host_step("map the user into the namespace")?;
        // Init is a copy of its caller, with that process's secrets in memory.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .host_step("close init's memory")?;
        let layers = Vec::from_iter(process::getpid().is_init().then_some(Layer::PidNamespace));
        Ok(Self { root: Root::new()?, rules: Rules::default(), cookie: [0; 2], cores, layers })
    }
}

impl Jail for Namespaces {
    /// Returns `/proc`, then a listener for each of the plan's ports.
    fn furnish(&mut self, order: Awaited) -> Result<Vec<OwnedFd>, Error> {
        let (root, rules, cores) = (&mut self.root, &mut self.rules, self.cores);
        let layers = &mut self.layers;
        *rules = Rules::for_files()?;
        root.add_kernel_files()?;
        let (pass_on, passed) = mpsc::sync_channel(1);
        let mount = move || {
            cores.follow_caller();
            let order = order()?;
            limits::join(order)?;
            let _ = pass_on.send(order);
            root.furnish(order, rules).map(|()| order)
        };
        // The mounts take as long as all the rest, so a second thread makes them meanwhile.
        let (order, confined) = thread::scope(|scope| {
            let mounting = thread::Builder::new().spawn_scoped(scope, mount);
            let mounting = mounting.step("start a thread")?;
            // It starts on this core, and needs a moment to leave.
            thread::yield_now();
            leave_the_host(layers)?;
            let confined = passed.recv().map(|order| confine(&order.plan, cores, layers));
            let order = mounting.join().unwrap_or_else(|panic| resume_unwind(panic))?;
            confined.expect("the plan was passed on").map(|confined| (order, confined))
        })?;
        // Until the kernel has freed that thread, it counts as one of the seat's.
        while order.cgroup.is_some() && !sys::has_one_thread().step("count init's threads")? {
            thread::yield_now();
        }
        self.layers.extend((!without(Layer::Mounts)).then_some(Layer::Mounts));
        let listeners;
        (listeners, self.cookie) = confined;
        let proc = fs::File::open("/proc").step("open /proc")?;
        Ok([proc.into()].into_iter().chain(listeners).collect())
    }

    fn enter(&mut self, order: &Order, confined: Confined) -> Result<Infallible, Error> {
        let (rules, layers) = (mem::take(&mut self.rules), mem::take(&mut self.layers));
        become_program(&order.plan, rules, self.cookie, layers, confined)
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

/// Gives this thread its own IPC and host name, and a network that has only loopback.
fn leave_the_host(layers: &mut Vec<Layer>) -> Result<(), Error> {
    let network = if without(Layer::NetNamespace) { 0 } else { libc::CLONE_NEWNET };
    patiently(|| sys::unshare(libc::CLONE_NEWIPC | libc::CLONE_NEWUTS | network)).step(
        "create the IPC, UTS and network namespaces (see the sysctls user.max_*_namespaces)",
    )?;
    rustix::system::sethostname(b"seat").step("name the sandbox")?;
    if network == 0 {
        return Ok(());
    }
    layers.push(Layer::NetNamespace);
    let any = net::socket(net::AddressFamily::INET, net::SocketType::DGRAM, None);
    sys::raise_loopback(any.step("open a socket")?.as_fd()).step("bring up loopback")
}

/// Puts on this thread what its program is to inherit. Returns the listeners and the cookie.
fn confine(
    plan: &Plan,
    cores: Cores,
    layers: &mut Vec<Layer>,
) -> Result<(Vec<OwnedFd>, [u64; 2]), Error> {
    sys::unshare(libc::CLONE_NEWCGROUP).step("create a cgroup namespace")?;
    let listeners = plan.ports().into_iter().map(listen).collect::<Result<_, _>>()?;
    drop_privileges().step("drop capabilities")?;
    let (cookie, _) = seccomp::enforce(plan, layers)?;
    cores.restore().map(|()| (listeners, cookie))
}

fn listen(port: u16) -> Result<OwnedFd, Error> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    // On the host's network, sandboxes take turns at a port.
    while without(Layer::NetNamespace) && bind().is_err() {
        thread::yield_now();
    }
    bind().map(OwnedFd::from).step(format_args!("listen on port {port}"))
}
