//! Opens what the caller serves in a sandbox's own network: the resolver and the listeners.

use crate::channel::Channel;
use crate::error::Step;
use crate::fault_injection::without;
use crate::{Error, Exec, Gate, Layer, Plan, RESOLVER, network, sys};
use socket2::{Domain, Socket, Type};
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
        let served = Vec::from_iter(plan.served());
        if plan.exec == Exec::Any && !without(Layer::NetNamespace) {
            // Where glibc can list the addresses and finds only 127.0.0.1, it may look no name up.
            sys::add_address(self.resolver.as_fd(), served.len(), Ipv4Addr::new(127, 0, 0, 2))
                .step("add an address")?;
        }
        for (number, same) in served.chunk_by(|a, b| a.ip() == b.ip()).enumerate() {
            let address = *same[0].ip();
            if !address.is_loopback() {
                sys::add_address(self.resolver.as_fd(), number, address)
                    .step(format_args!("stand in for {address}"))?;
            }
            for at in same {
                listeners.push(listen(*at, self.gate.as_ref())?);
            }
        }
        let Self { resolver, gate, channel: (ours, theirs) } = self;
        let handed = [resolver.into(), theirs.0.into()].into_iter();
        Ok((ours, handed.chain(gate.map(|gate| gate.0.into())).chain(listeners).collect()))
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
