//! The `namespaces` tier: init is the first process of new namespaces, with a root of its own.

use super::cores::Cores;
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
use rustix::thread::move_into_link_name_space;
use std::convert::Infallible;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::panic::resume_unwind;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io, mem};

struct Namespaces {
    root: Root,
    rules: Rules,
    network: Option<JoinHandle<Result<OwnedFd, Error>>>,
    cores: Cores,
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
        Ok(Self { root: Root::new()?, rules: Rules::default(), network: None, cores })
    }

    fn enter_network(&mut self) -> Result<(), Error> {
        let Some(making) = self.network.take() else { return Ok(()) };
        let network = making.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        move_into_link_name_space(network.as_fd(), None).step("enter the network namespace")
    }
}

impl Jail for Namespaces {
    fn prepare(&mut self) -> Result<(), Error> {
        // This takes as long as all the mounts, so it is made beside them.
        let start = || thread::Builder::new().spawn(make_network).step("start a thread");
        self.network = (!without(Layer::NetNamespace)).then(start).transpose()?;
        patiently(|| sys::unshare(libc::CLONE_NEWIPC | libc::CLONE_NEWUTS))
            .step("create the IPC and UTS namespaces (see the sysctls user.max_*_namespaces)")?;
        rustix::system::sethostname(b"seat").step("name the sandbox")?;
        self.rules = Rules::for_files()?;
        self.root.add_kernel_files(&mut self.rules)
    }

    /// Returns `/proc`, then a listener for each of the plan's ports.
    fn furnish(&mut self, order: &Order) -> Result<Vec<OwnedFd>, Error> {
        if order.cgroup.is_some() {
            // The other thread would count as one of the seat's.
            self.enter_network()?;
        }
        limits::join(order)?;
        sys::unshare(libc::CLONE_NEWCGROUP).step("create a cgroup namespace")?;
        self.root.furnish(order, &mut self.rules)?;
        self.enter_network()?;
        self.cores.restore()?;
        let listeners = order.plan.ports().into_iter().map(listen);
        let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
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

/// Moves this thread into a new network namespace that has only loopback, and returns that.
fn make_network() -> Result<OwnedFd, Error> {
    patiently(|| sys::unshare(libc::CLONE_NEWNET))
        .step("create a network namespace (see the sysctl user.max_net_namespaces)")?;
    let any = net::socket(net::AddressFamily::INET, net::SocketType::DGRAM, None);
    sys::raise_loopback(any.step("open a socket")?.as_fd()).step("bring up loopback")
}

fn listen(port: u16) -> Result<OwnedFd, Error> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    // On the host's network, sandboxes take turns at a port.
    while without(Layer::NetNamespace) && bind().is_err() {
        thread::yield_now();
    }
    bind().map(OwnedFd::from).step(format_args!("listen on port {port}"))
}
