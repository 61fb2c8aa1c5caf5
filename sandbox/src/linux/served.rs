//! Opens what the caller serves in a sandbox's own network: the resolver and the listeners.

use crate::channel::Channel;
use crate::error::Step;
use crate::fault_injection::without;
use crate::{Error, Exec, Gate, Layer, Plan, RESOLVER, network, sys};
use socket2::{Domain, Socket, Type};
use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

/// The sockets that need no plan.
pub struct Sockets {
    resolver: UdpSocket,
    gate: Option<Gate>,
    /// Init's end of the channel on which it makes more, and the caller's.
    channel: (Channel, Channel),
}

impl Sockets {
    /// Brings loopback up in a new network namespace.
    pub fn open() -> Result<Self, Error> {
        let resolver = Socket::new(Domain::IPV4, Type::DGRAM, None).step("open a socket")?;
        if !without(Layer::NetNamespace) {
            sys::raise_loopback(resolver.as_fd()).step("bring up loopback")?;
            resolver.bind(&RESOLVER.into()).step("open the resolver's port")?;
        }
        let channel = Channel::pair().step("make the channel for sockets")?;
        // Without a gate, a closed port looks like a connection that is reset.
        Ok(Self { resolver: resolver.into(), gate: Gate::new().ok(), channel })
    }

    /// Returns init's end of the channel, and the caller's descriptors: the resolver, its own end,
    /// any gate, and the listeners.
    pub fn listen(self, plan: &Plan) -> Result<(Channel, Vec<OwnedFd>), Error> {
        let gateway = SocketAddrV4::new(Ipv4Addr::LOCALHOST, plan.layout.gateway);
        let mut listeners = Vec::new();
        if plan.has_gateway {
            listeners.push(listen(gateway, None)?);
        }
        let served = plan.served();
        let mut addresses =
            BTreeSet::from_iter(served.iter().map(|at| *at.ip()).filter(|it| !it.is_loopback()));
        // Where glibc can list the addresses and finds only 127.0.0.1, it may look no name up.
        addresses.extend((plan.exec == Exec::Any).then_some(Ipv4Addr::new(127, 0, 0, 2)));
        for address in addresses.into_iter().filter(|_| !without(Layer::NetNamespace)) {
            add_to_loopback(address).step(format_args!("add the address {address}"))?;
        }
        for address in served {
            listeners.push(listen(address, self.gate.as_ref())?);
        }
        let Self { resolver, gate, channel: (ours, theirs) } = self;
        let handed = [resolver.into(), theirs.0.into()].into_iter();
        Ok((ours, handed.chain(gate.map(|gate| gate.0.into())).chain(listeners).collect()))
    }
}

fn add_to_loopback(address: Ipv4Addr) -> io::Result<()> {
    const INDEX_OF_LO: u32 = 1;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_CREATE | libc::NLM_F_ACK) as u16;
    // An `nlmsghdr`, an `ifaddrmsg` and one attribute.
    let request: [&[u8]; 9] = [
        &32u32.to_ne_bytes(),
        &libc::RTM_NEWADDR.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        &[libc::AF_INET as u8, 32, 0, libc::RT_SCOPE_HOST],
        &INDEX_OF_LO.to_ne_bytes(),
        &8u16.to_ne_bytes(),
        &libc::IFA_LOCAL.to_ne_bytes(),
        &address.octets(),
    ];
    let (mut kernel, mut answer) =
        (Socket::new(libc::AF_NETLINK.into(), Type::RAW, None)?, [0; 20]);
    kernel.write_all(&request.concat()).and_then(|()| kernel.read_exact(&mut answer))?;
    match i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}

fn listen(address: SocketAddrV4, gate: Option<&Gate>) -> Result<OwnedFd, Error> {
    let bind = || network::listen(Socket::new(Domain::IPV4, Type::STREAM, None)?, address, gate);
    // On the host's network, sandboxes take turns at a port.
    while without(Layer::NetNamespace) && bind().is_err() {
        std::thread::yield_now();
    }
    bind().map(OwnedFd::from).step(format_args!("listen on {address}"))
}
