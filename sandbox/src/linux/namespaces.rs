//! The `namespaces` tier: init is the first process of new namespaces, with a root of its own.

use super::landlock::Rules;
use super::root::Root;
use super::{become_program, drop_privileges, limits, reap_all, signal_every_process};
use crate::channel::{Channel, Order};
use crate::error::Step;
use crate::init::{self, Jail};
use crate::knockout::without;
use crate::{Error, Layer, sys};
use rustix::net;
use rustix::process::{self, DumpableBehavior, Pid, Signal};
use std::convert::Infallible;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;
use std::{fs, io, mem};

struct Namespaces {
    root: Root,
    rules: Rules,
}

pub fn start_init(channel: &Channel) -> Result<Pid, Error> {
    let own_pids = if without(Layer::PidNamespace) { 0 } else { libc::CLONE_NEWPID };
    let namespaces = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | own_pids;
    let identity = (process::geteuid().as_raw(), process::getegid().as_raw());
    let start = || sys::fork_into(namespaces, || init::run(channel, || Namespaces::open(identity)));
    let init = patiently(start).host_step("create namespaces")?;
    super::send_to_another_core(init);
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
                std::thread::sleep(Duration::from_millis(pause));
            }
            (result, _) => return result,
        }
    }
}

impl Namespaces {
    fn open((uid, gid): (u32, u32)) -> Result<Self, Error> {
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
        Ok(Self { root: Root::new()?, rules: Rules::default() })
    }
}

impl Jail for Namespaces {
    fn prepare(&mut self) -> Result<(), Error> {
        // These are slow to make, and the caller need not wait for them.
        let network = if without(Layer::NetNamespace) { 0 } else { libc::CLONE_NEWNET };
        patiently(|| sys::unshare(network | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS)).step(
            "create the network, IPC and UTS namespaces (see the sysctls user.max_*_namespaces)",
        )?;
        rustix::system::sethostname(b"seat").step("name the sandbox")?;
        if network != 0 {
            let any = net::socket(net::AddressFamily::INET, net::SocketType::DGRAM, None);
            sys::raise_loopback(any.step("open a socket")?.as_fd()).step("bring up loopback")?;
        }
        self.rules = Rules::for_files()?;
        self.root.add_kernel_files(&mut self.rules)
    }

    /// Returns `/proc`, then a listener for each of the plan's ports.
    fn furnish(&mut self, order: &Order) -> Result<Vec<OwnedFd>, Error> {
        limits::join(order)?;
        sys::unshare(libc::CLONE_NEWCGROUP).step("create a cgroup namespace")?;
        let listeners = order.plan.ports().into_iter().map(listen);
        let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
        self.root.furnish(order, &mut self.rules)?;
        let proc = fs::File::open("/proc").step("open /proc")?;
        drop_privileges().step("drop capabilities")?;
        Ok([proc.into()].into_iter().chain(listeners).collect())
    }

    fn enter(&mut self, order: &Order) -> Result<Infallible, Error> {
        become_program(&order.plan, mem::take(&mut self.rules), |_| Ok(()))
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

fn listen(port: u16) -> Result<OwnedFd, Error> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    // On the host's network, sandboxes take turns at a port.
    while without(Layer::NetNamespace) && bind().is_err() {
        std::thread::yield_now();
    }
    bind().map(OwnedFd::from).step(format_args!("listen on port {port}"))
}
