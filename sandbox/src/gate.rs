//! Holds a connection back until the caller knows whether the far end will take it.
//!
//! The kernel completes a connection before its listener hears of it, so a port that is closed at
//! the far end would look open. A guarded listener therefore drops each first packet (SYN), while a
//! raw socket gets a copy. The caller dials. Then it sends that packet again with a mark that the
//! listener lets in, or answers it with a reset. No promise rests on this.

use rustix::net::RecvFlags;
use socket2::{Domain, Protocol, Socket, Type};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd};

/// Goes in the urgent pointer, which means nothing in a first packet.
const MARK: u16 = 0x5ea7;
/// The length of an IPv4 header with no options, and of a TCP one.
const HEADER: usize = 20;
/// Places in a TCP header.
#[cfg(target_os = "linux")]
const FLAGS: usize = 13;
const CHECKSUM: usize = 16;
const URGENT: usize = 18;
#[cfg(target_os = "linux")]
const SYN: u8 = 2;
const RST: u8 = 4;
const ACK: u8 = 16;

pub struct Gate(pub(crate) Socket);

/// The first packet of a connection.
pub struct Knock {
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
    packet: Vec<u8>,
}

impl Gate {
    /// Takes a capability. Until a listener is guarded it is at an address that no packet goes to.
    #[cfg_attr(target_os = "macos", allow(dead_code))]
    pub(crate) fn new() -> io::Result<Self> {
        let raw = Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::TCP))?;
        raw.bind(&SocketAddrV4::new(Ipv4Addr::new(127, 255, 255, 254), 0).into())?;
        Ok(Self(raw))
    }

    pub(crate) fn guard(&self, listener: &Socket) -> io::Result<()> {
        sort_packets(listener, 0, false)?;
        sort_packets(&self.0, HEADER, true)?;
        self.0.set_header_included_v4(true)?;
        self.0.bind(&SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0).into())
    }

    /// The next first packet in the sandbox, to any address. It does not wait.
    pub fn next(&self) -> io::Result<Option<Knock>> {
        let mut packet = [0; 2 * HEADER + 40];
        let (length, _) = rustix::net::recv(&self.0, &mut packet[..], RecvFlags::DONTWAIT)?;
        Ok(Knock::parse(&packet[..length]))
    }

    /// Lets the connection reach its listener, or refuses it as a closed port would.
    pub fn answer(&self, knock: &Knock, admit: bool) -> io::Result<()> {
        let (packet, to) =
            if admit { (knock.marked(), knock.to) } else { (knock.reset(), knock.from) };
        self.0.send_to(&with_checksum(packet), &to.into()).map(drop)
    }
}

/// Has `socket` take either the unmarked first packets alone, or all others. `tcp` is where it finds
/// the TCP header.
#[cfg(target_os = "linux")]
fn sort_packets(socket: &Socket, tcp: usize, takes_knocks: bool) -> io::Result<()> {
    use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
    let step = |code: u32, yes, no, value| socket2::SockFilter::new(code as u16, yes, no, value);
    let verdict = |takes| step(BPF_RET, 0, 0, if takes { u32::MAX } else { 0 });
    socket.attach_filter(&[
        step(BPF_LD | BPF_B | BPF_ABS, 0, 0, (tcp + FLAGS) as u32),
        step(BPF_ALU | BPF_AND, 0, 0, (SYN | ACK).into()),
        step(BPF_JMP | BPF_JEQ, 0, 3, SYN.into()),
        step(BPF_LD | BPF_H | BPF_ABS, 0, 0, (tcp + URGENT) as u32),
        step(BPF_JMP | BPF_JEQ, 1, 0, MARK.into()),
        verdict(takes_knocks),
        verdict(!takes_knocks),
    ])
}

#[cfg(target_os = "macos")]
fn sort_packets(_: &Socket, _: usize, _: bool) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

impl Knock {
    fn parse(packet: &[u8]) -> Option<Self> {
        let head = packet.first_chunk::<{ 2 * HEADER }>()?;
        let at = |host: usize, port: usize| {
            let host = [head[host], head[host + 1], head[host + 2], head[host + 3]];
            SocketAddrV4::new(host.into(), u16::from_be_bytes([head[port], head[port + 1]]))
        };
        let has_no_options = head[0] == 0x45;
        has_no_options.then(|| Self { from: at(12, 20), to: at(16, 22), packet: packet.into() })
    }

    fn marked(&self) -> Vec<u8> {
        let mut packet = self.packet.clone();
        packet[HEADER + URGENT..][..2].copy_from_slice(&MARK.to_be_bytes());
        packet
    }

    fn reset(&self) -> Vec<u8> {
        let Self { from, to, packet } = self;
        let sequence = u32::from_be_bytes([packet[24], packet[25], packet[26], packet[27]]);
        // The kernel fills in the length and checksum of the IP header.
        [
            &packet[..12],
            &to.ip().octets(),
            &from.ip().octets(),
            &to.port().to_be_bytes(),
            &from.port().to_be_bytes(),
            &[0; 4],
            &sequence.wrapping_add(1).to_be_bytes(),
            &[(HEADER as u8 / 4) << 4, RST | ACK, 0, 0, 0, 0, 0, 0],
        ]
        .concat()
    }
}

/// Sets TCP's checksum, which covers both addresses, the protocol, the length and the segment.
fn with_checksum(mut packet: Vec<u8>) -> Vec<u8> {
    packet[HEADER + CHECKSUM..][..2].fill(0);
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let words: u32 = packet[12..].chunks(2).map(word).sum();
    let sum = words + libc::IPPROTO_TCP as u32 + (packet.len() - HEADER) as u32;
    let folded = (sum % 0xffff) as u16;
    packet[HEADER + CHECKSUM..][..2].copy_from_slice(&(!folded).to_be_bytes());
    packet
}

impl AsFd for Gate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
