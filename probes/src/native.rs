//! The routes that only one system has. A vector that takes one names that system as its `os`.

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(target_os = "macos")]
pub use macos::*;

#[cfg(target_os = "linux")]
mod linux {
    use rustix::net::{self, AddressFamily, SendFlags, SocketType};
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    use std::fs::{self, File};
    use std::io::{self, Read};
    use std::net::{SocketAddr, TcpStream};
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::SocketAddr as UnixAddress;

    pub fn abstract_address(name: &str) -> io::Result<UnixAddress> {
        UnixAddress::from_abstract_name(name)
    }

    pub fn make_fifo(path: &std::path::Path) -> io::Result<()> {
        Ok(rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::RWXU)?)
    }

    pub fn file_in_memory() -> io::Result<File> {
        Ok(rustix::fs::memfd_create("probe", rustix::fs::MemfdFlags::empty())?.into())
    }

    pub fn fast_open(address: &SocketAddr, request: &str) -> io::Result<()> {
        const FASTOPEN: SendFlags = SendFlags::from_bits_retain(0x2000_0000);
        let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
        net::sendto(&socket, request.as_bytes(), FASTOPEN, address)?;
        TcpStream::from(socket).read(&mut [0]).map(drop)
    }

    pub fn starve(pid: Pid) -> io::Result<()> {
        let none = Rlimit { current: Some(0), ..getrlimit(Resource::Nofile) };
        Ok(prlimit(Some(pid), Resource::Nofile, none).map(drop)?)
    }

    pub fn is_starved(pid: u32) -> bool {
        let limits = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
        let files = limits.lines().find_map(|line| line.strip_prefix("Max open files"));
        files.is_some_and(|files| files.trim().starts_with("0 "))
    }
}

#[cfg(target_os = "macos")]
mod macos {
    use std::io::{self, ErrorKind::Unsupported};

    pub fn abstract_address(_: &str) -> io::Result<std::os::unix::net::SocketAddr> {
        Err(Unsupported.into())
    }

    pub fn make_fifo(path: &std::path::Path) -> io::Result<()> {
        std::process::Command::new("/usr/bin/mkfifo").arg(path).status().map(drop)
    }

    pub fn file_in_memory() -> io::Result<std::fs::File> {
        Err(Unsupported.into())
    }

    pub fn fast_open(_: &std::net::SocketAddr, _: &str) -> io::Result<()> {
        Err(Unsupported.into())
    }

    pub fn starve(_: rustix::process::Pid) -> io::Result<()> {
        Err(Unsupported.into())
    }

    pub fn is_starved(_: u32) -> bool {
        false
    }
}
