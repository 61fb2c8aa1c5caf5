//! What the kernel says of the host's TCP sockets.

use crate::linux::census::Census;
use rustix::net;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

/// TCP's states, as `/proc` numbers them.
pub const SYN_SENT: u8 = 2;
pub const LISTEN: u8 = 10;
/// Those of an end that has been closed.
const CLOSED: std::ops::RangeInclusive<u8> = 4..=6;

pub struct Row {
    /// Its own, and its peer's.
    ports: [u16; 2],
    pub state: u8,
    /// It is 0 before the connection is accepted, and after it is closed.
    pub inode: u64,
}

/// Each listening or connected socket of one family. Those that listen come first.
pub fn table(is_ipv4: bool) -> impl Iterator<Item = Row> {
    let table = if is_ipv4 { "/proc/net/tcp" } else { "/proc/net/tcp6" };
    let rows = File::open(table).into_iter().flat_map(|file| BufReader::new(file).lines());
    rows.skip(1).map_while(|row| {
        let row = row.ok()?;
        let mut columns = row.split_whitespace().skip(1);
        let mut port = || u16::from_str_radix(columns.next()?.rsplit_once(':')?.1, 16).ok();
        let ports = [port()?, port()?];
        let state = u8::from_str_radix(columns.next()?, 16).ok()?;
        Some(Row { ports, state, inode: columns.nth(5)?.parse().ok()? })
    })
}

/// Whether the seat holds the other end of `socket`, or else that was closed without a word.
pub fn leads_to_no_stranger(socket: &OwnedFd) -> Option<bool> {
    let far = SocketAddr::try_from(net::getpeername(socket).ok()??).ok()?;
    let near = SocketAddr::try_from(net::getsockname(socket).ok()?).ok()?;
    let ends = table(true).chain(table(false)).filter(|it| it.ports == [far.port(), near.port()]);
    let members = Census::of_host(rustix::process::getpid())?.members();
    let held = members.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten();
    let held = Vec::from_iter(held.flatten().flat_map(|fd| fs::read_link(fd.path())));
    let is_safe = |end: Row| match end.inode {
        0 => CLOSED.contains(&end.state) && rustix::io::ioctl_fionread(socket) == Ok(0),
        inode => held.contains(&PathBuf::from(format!("socket:[{inode}]"))),
    };
    ends.map(is_safe).reduce(|all, one| all && one)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};

    /// This process stands for the host, and its child for the seat.
    #[test]
    fn only_an_end_that_the_seat_holds_or_that_closed_in_silence_is_no_strangers() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let dial = || OwnedFd::from(TcpStream::connect(server.local_addr().unwrap()).unwrap());
        let passes = |socket: &OwnedFd| leads_to_no_stranger(socket) == Some(true);
        let socket = dial();
        assert!(!passes(&socket), "it waits to be accepted");
        let mut end = server.accept().unwrap().0;
        assert!(!passes(&socket), "the host holds it");
        end.write_all(b"x").unwrap();
        drop(end);
        assert!(!passes(&socket), "the host has spoken");

        let socket = dial();
        let end = OwnedFd::from(server.accept().unwrap().0);
        let mut seat = std::process::Command::new("sleep").arg("60").stdin(end).spawn().unwrap();
        assert!(passes(&socket));
        seat.kill().and_then(|()| seat.wait()).unwrap();
        assert!(passes(&socket));
    }
}
