//! The network of a sandbox that has one of its own, as the caller reaches into it.
//!
//! A socket stays in the namespace where it was made, whoever holds it. So init makes sockets and
//! hands them out, and the caller listens and connects inside without entering.

use crate::channel::Channel;
use crate::gate::Gate;
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// Where a program in a sandbox looks names up.
pub const RESOLVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 53);

pub struct OwnNetwork {
    /// Bound to [`RESOLVER`].
    pub resolver: UdpSocket,
    /// Absent on a host that allows no raw socket.
    pub gate: Option<Gate>,
    pub(crate) init: Channel,
}

impl OwnNetwork {
    /// A new TCP socket inside, of the family of `address`. It does not block. Only one thread may ask.
    pub fn socket_for(&self, address: SocketAddr) -> io::Result<Socket> {
        self.init.send(&address.is_ipv6(), &[])?;
        let made = self.init.receive::<()>()?.and_then(|(_, mut fds)| fds.pop());
        let socket = Socket::from(made.ok_or(io::ErrorKind::ConnectionAborted)?);
        socket.set_nonblocking(true).map(|()| socket)
    }

    /// Listens inside, behind the gate. The owner of a namespace may bind any port there.
    pub fn listen(&self, address: SocketAddrV4) -> io::Result<TcpListener> {
        listen(self.socket_for(address.into())?, address, self.gate.as_ref())
    }

    /// Those that become readable when the program looks a name up or connects.
    pub fn signs_of_use(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.resolver.as_fd()].into_iter().chain(self.gate.as_ref().map(AsFd::as_fd))
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.signs_of_use().chain([self.init.as_fd()])
    }
}

pub(crate) fn listen(
    socket: Socket,
    address: SocketAddrV4,
    gate: Option<&Gate>,
) -> io::Result<TcpListener> {
    gate.map_or(Ok(()), |gate| gate.guard(&socket))?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024).map(|()| socket.into())
}

/// Init's side of [`OwnNetwork::socket_for`]. Returns false once the caller has let go.
pub(crate) fn make_socket(caller: &Channel) -> bool {
    let Ok(Some((is_ipv6, _))) = caller.receive::<bool>() else { return false };
    let made = Socket::new(if is_ipv6 { Domain::IPV6 } else { Domain::IPV4 }, Type::STREAM, None);
    // An answer with no descriptor tells the caller of a failure.
    let made = made.ok().map(OwnedFd::from);
    caller.send(&(), made.as_ref().map(AsFd::as_fd).as_slice()).is_ok()
}
