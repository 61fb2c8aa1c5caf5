//! The program's sockets. They reach the gateway, granted loopback ports and its own servers.
//! Any other connection is asked of the gateway, as a client that knew of the proxy would ask.
//!
//! Containers refuse `pidfd_getfd`, so each socket is made here and a copy is kept. The copy goes at
//! the first bind or connect, since it would keep the socket open after the program's `close`.

use super::call::{Answer, Call, errno, handle, lock};
use super::request::{Address, Target};
use super::tcp::{self, LISTEN, SYN_SENT};
use crate::{Plan, sys};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, OFlags, fcntl_setfl, fstat, stat};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use rustix::process::Pid;
use std::collections::VecDeque;
use std::fs;
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

/// Past these, the oldest is forgotten.
const MAX_COPIES: usize = 3000;
const MAX_SERVERS: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Sockets {
    granted: Vec<SocketAddr>,
    /// Its port and login.
    gateway: Option<(u16, String)>,
    /// By inode.
    copies: Mutex<VecDeque<(u64, OwnedFd)>>,
    servers: Mutex<VecDeque<Server>>,
    /// The threads that asked for UDP, and have not gone on with TCP as a name lookup does.
    without_udp: Mutex<VecDeque<Pid>>,
}

/// A TCP socket that was bound for the program.
#[derive(Clone, Copy)]
struct Server {
    inode: u64,
    address: SocketAddr,
    takes_ipv4: bool,
}

fn remember<T>(list: &Mutex<VecDeque<T>>, item: T, most: usize) {
    let mut list = lock(list);
    list.push_front(item);
    list.truncate(most);
}

/// A TCP socket is tied to `lo`, so even a `listen` with no `bind` opens no port to the network.
fn new_socket(family: AddressFamily, kind: i32) -> Result<OwnedFd, Errno> {
    let flags = SocketFlags::from_bits_retain((kind & !0xf) as u32) | SocketFlags::CLOEXEC;
    let socket = net::socket_with(family, SocketType::from_raw(kind as u32 & 0xf), flags, None)?;
    if family != AddressFamily::UNIX {
        sys::pin_to_loopback(socket.as_fd()).map_err(errno)?;
    }
    Ok(socket)
}

fn inode_of(call: &Call, fd: i32) -> Result<u64, Errno> {
    let found = stat(call.own(format!("fd/{fd}"))).map_err(|_| Errno::BADF)?;
    let is_socket = FileType::from_raw_mode(found.st_mode) == FileType::Socket;
    is_socket.then_some(found.st_ino).ok_or(Errno::NOTSOCK)
}

impl Sockets {
    pub fn new(plan: &Plan) -> Self {
        let gateway = plan.has_gateway.then_some((Ipv4Addr::LOCALHOST, plan.layout.gateway).into());
        let granted = plan.loopback.iter().copied().chain(gateway).collect();
        let gateway = plan.gateway_login.clone().map(|login| (plan.layout.gateway, login));
        let (copies, servers, without_udp) = Default::default();
        Self { granted, gateway, copies, servers, without_udp }
    }

    pub fn lacked_udp(&self) -> bool {
        !lock(&self.without_udp).is_empty()
    }

    /// The filter has already refused all but TCP, UDP and connected Unix sockets.
    pub(super) fn create(&self, call: &Call, family: i32, kind: i32) -> Result<Answer, Errno> {
        // A datagram names its target as it is sent, and so could reach any server of the host's.
        if kind & 0xf == libc::SOCK_DGRAM {
            remember(&self.without_udp, call.thread, MAX_SERVERS);
            return Err(Errno::AFNOSUPPORT);
        }
        lock(&self.without_udp).retain(|thread| *thread != call.thread);
        let socket = new_socket(AddressFamily::from_raw(family as u16), kind)?;
        let number = call.give(socket.as_fd(), None, kind)?;
        remember(&self.copies, (fstat(&socket)?.st_ino, socket), MAX_COPIES);
        Ok(Answer::Value(number))
    }

    fn take_copy(&self, wanted: u64) -> Option<(u64, OwnedFd)> {
        let mut copies = lock(&self.copies);
        let at = copies.iter().position(|(inode, _)| *inode == wanted);
        at.and_then(|at| copies.remove(at))
    }

    pub(super) fn bind(&self, call: &Call, fd: i32, address: Address) -> Result<Answer, Errno> {
        let copy = self.take_copy(inode_of(call, fd)?);
        let (Some((inode, socket)), Address::Inet(address)) = (copy, address) else {
            // Landlock refuses every TCP bind, and a socket's file outside the writable trees.
            return Ok(Answer::Proceed);
        };
        let host = address.ip().to_canonical();
        let bound = match host.is_loopback() || host.is_unspecified() {
            true => net::bind(&socket, &address),
            false => Err(Errno::ADDRNOTAVAIL),
        };
        if let Err(error) = bound {
            // A program may try the next port on the same socket.
            remember(&self.copies, (inode, socket), MAX_COPIES);
            return Err(error);
        }
        let address = SocketAddr::try_from(net::getsockname(&socket)?)?;
        let takes_ipv4 = !sockopt::ipv6_v6only(&socket).unwrap_or(false);
        remember(&self.servers, Server { inode, address, takes_ipv4 }, MAX_SERVERS);
        Ok(Answer::Value(0))
    }

    pub(super) fn connect(&self, call: &Call, fd: i32, address: Address) -> Result<Answer, Errno> {
        let inode = inode_of(call, fd)?;
        let copy = self.take_copy(inode);
        let unix = |address: &SocketAddrUnix| match &copy {
            Some((_, socket)) => net::connect(socket, address),
            None => replace(call, fd, AddressFamily::UNIX, |socket| net::connect(socket, address)),
        };
        let connected = match address {
            Address::Inet(address) if copy.is_none() => self
                .refuse_if_dialled(inode, address)
                .and_then(|()| self.connect_tcp(call, fd, None, address)),
            Address::Inet(address) => self.connect_tcp(call, fd, copy.as_ref(), address),
            // Init's own domain keeps this from any socket that was made outside it.
            Address::Abstract(name) => {
                SocketAddrUnix::new_abstract_name(&name).and_then(|at| unix(&at))
            }
            Address::Path(path) => call
                .open_writable(&Target { from: libc::AT_FDCWD, path, follow: true })
                .and_then(|node| unix(&SocketAddrUnix::new(handle(&node))?)),
            Address::Other => Err(Errno::AFNOSUPPORT),
        };
        if let (Err(error), Some(copy)) = (connected, copy)
            && error != Errno::INPROGRESS
        {
            remember(&self.copies, copy, MAX_COPIES);
        }
        connected.map(|()| Answer::Value(0))
    }

    /// Perl calls `connect` again to learn how a connection went. Only a dead one is replaced.
    fn refuse_if_dialled(&self, wanted: u64, address: SocketAddr) -> Result<(), Errno> {
        // The table is slow to read, and a socket that is only bound is not in it.
        if lock(&self.servers).iter().any(|one| one.inode == wanted) {
            return Ok(());
        }
        match tcp::table(address.is_ipv4()).find(|it| it.inode == wanted).map(|it| it.state) {
            Some(SYN_SENT) => Err(Errno::ALREADY),
            Some(_) => Err(Errno::ISCONN),
            None => Ok(()),
        }
    }

    fn connect_tcp(
        &self,
        call: &Call,
        fd: i32,
        copy: Option<&(u64, OwnedFd)>,
        address: SocketAddr,
    ) -> Result<(), Errno> {
        let host = match address.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            host => host,
        };
        let target = SocketAddr::new(host, address.port());
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let connect = |socket: &OwnedFd| dial_to_the_end(socket, address);
        match (self.granted.contains(&target), copy) {
            (true, Some((_, socket))) => dial(socket, address, Duration::ZERO),
            (true, None) => replace(call, fd, family, connect),
            (false, _) => {
                // The server could close, and the host take its port, between a check and the
                // connection. So the program gets the socket only if its server is there afterwards.
                let servers = Vec::from_iter(lock(&self.servers).iter().copied());
                let server = servers
                    .iter()
                    .find(|one| host.is_loopback() && one.takes(target) && one.is_listening());
                let Some(server) = server else {
                    let ask = |socket: &OwnedFd| self.ask_gateway(socket, family, target);
                    return replace(call, fd, family, ask);
                };
                replace(call, fd, family, |socket| {
                    connect(socket)?;
                    // A server for one client may have stopped listening already.
                    let is_its_own =
                        server.is_listening() || tcp::leads_to_no_stranger(socket) == Some(true);
                    is_its_own.then_some(()).ok_or(Errno::CONNREFUSED)
                })
            }
        }
    }

    /// Makes `socket` a tunnel to `target`, if the gateway opens one.
    fn ask_gateway(
        &self,
        socket: &OwnedFd,
        family: AddressFamily,
        target: SocketAddr,
    ) -> Result<(), Errno> {
        let refusal =
            if target.ip().is_loopback() { Errno::CONNREFUSED } else { Errno::NETUNREACH };
        let (port, login) = self.gateway.as_ref().ok_or(refusal)?;
        let host = match family {
            AddressFamily::INET => IpAddr::V4(Ipv4Addr::LOCALHOST),
            _ => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
        };
        dial_to_the_end(socket, (host, *port).into())?;
        let mut link = TcpStream::from(socket.try_clone().map_err(errno)?);
        link.set_nonblocking(false).and(link.set_read_timeout(Some(PATIENCE))).map_err(errno)?;
        let ask = format!(
            "CONNECT {target} HTTP/1.1\r\nproxy-authorization: {login}\r\nvia: init\r\n\r\n"
        );
        link.write_all(ask.as_bytes()).map_err(errno)?;
        // What follows the head is the program's, so no more is read.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            link.read_exact(&mut byte).map_err(|_| Errno::TIMEDOUT)?;
            head.extend(byte);
        }
        link.set_read_timeout(None).map_err(errno)?;
        match head.get(9..12) {
            Some(b"200") => Ok(()),
            Some(b"403") => Err(refusal),
            _ => Err(Errno::CONNREFUSED),
        }
    }
}

/// A new socket is handed over only once it is connected.
fn dial_to_the_end(socket: &OwnedFd, address: SocketAddr) -> Result<(), Errno> {
    match dial(socket, address, PATIENCE) {
        Err(Errno::INPROGRESS) => Err(Errno::TIMEDOUT),
        outcome => outcome,
    }
}

/// Connects. If the socket does not block, waits `patience` for the outcome.
fn dial(socket: &OwnedFd, address: SocketAddr, patience: Duration) -> Result<(), Errno> {
    match net::connect(socket, &address) {
        Err(Errno::INPROGRESS) => {
            let mut ready = [PollFd::new(socket, PollFlags::OUT)];
            crate::process::poll(&mut ready, Some(patience)).map_err(errno)?;
            if ready[0].revents().is_empty() {
                Err(Errno::INPROGRESS)
            } else {
                sockopt::socket_error(socket)?
            }
        }
        connected => connected,
    }
}

/// Puts a new socket, once it is connected, in the place of the program's `fd`.
fn replace(
    call: &Call,
    fd: i32,
    family: AddressFamily,
    connect: impl Fn(&OwnedFd) -> Result<(), Errno>,
) -> Result<(), Errno> {
    let info = fs::read_to_string(call.own(format!("fdinfo/{fd}"))).map_err(|_| Errno::BADF)?;
    let flags = info.lines().find_map(|line| line.strip_prefix("flags:"));
    let flags = flags.and_then(|flags| i32::from_str_radix(flags.trim(), 8).ok()).unwrap_or(0);
    let socket = new_socket(family, libc::SOCK_STREAM | libc::SOCK_NONBLOCK)?;
    // The old socket's options cannot be read, and this is the one whose lack would be felt.
    let _ = sockopt::set_tcp_nodelay(&socket, true);
    connect(&socket)?;
    fcntl_setfl(&socket, OFlags::from_bits_retain(flags as u32) & OFlags::NONBLOCK)?;
    call.give(socket.as_fd(), Some(fd), flags)?;
    // TCP never tells a caller that does not block that it is connected already.
    let is_pending = flags & libc::O_NONBLOCK != 0 && family != AddressFamily::UNIX;
    if is_pending { Err(Errno::INPROGRESS) } else { Ok(()) }
}

impl Server {
    /// While it listens, the kernel lets no other socket have an address that it takes.
    fn takes(&self, target: SocketAddr) -> bool {
        let host = self.address.ip().to_canonical();
        let family = if target.is_ipv4() { self.takes_ipv4 } else { host.is_ipv6() };
        self.address.port() == target.port()
            && (host == target.ip() || (host.is_unspecified() && family))
    }

    fn is_listening(&self) -> bool {
        let mut listening = tcp::table(self.address.is_ipv4()).take_while(|it| it.state == LISTEN);
        listening.any(|it| it.inode == self.inode)
    }
}
