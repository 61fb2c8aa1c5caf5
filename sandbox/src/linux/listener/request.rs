//! Reads a handed-over call. This is the only code that parses a program's memory.

use rustix::fs::{Timespec, Timestamps};
use rustix::io::Errno;
use std::ffi::{OsStr, c_long};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const PATH_MAX: usize = libc::PATH_MAX as usize;
pub const SYS_FCHMODAT2: c_long = 452;

/// The calls that the filter hands over, whatever their arguments.
#[rustfmt::skip]
pub const CALLS: &[c_long] = &[
    libc::SYS_bind, libc::SYS_connect, libc::SYS_fchmod, libc::SYS_fchmodat, SYS_FCHMODAT2,
    libc::SYS_fchown, libc::SYS_fchownat, libc::SYS_utimensat,
    #[cfg(target_arch = "x86_64")] libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")] libc::SYS_chown,
    #[cfg(target_arch = "x86_64")] libc::SYS_lchown,
];

/// The calls that change a process which their first argument names.
#[rustfmt::skip]
pub const ADJUSTING: [c_long; 5] = [
    libc::SYS_sched_setaffinity, libc::SYS_sched_setattr, libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler, libc::SYS_prlimit64,
];

#[derive(Debug)]
pub enum Request {
    Socket {
        family: i32,
        kind: i32,
    },
    Bind(i32, Address),
    Connect(i32, Address),
    Change(Target, Change),
    /// With its flags and mode.
    Open(PathBuf, i32, u32),
    Link(PathBuf, PathBuf),
    Unlink(PathBuf),
    /// The other end of this pty, with these flags.
    Peer(i32, i32),
    Segment {
        key: i32,
        bytes: u64,
        flags: i32,
    },
    /// An id, and what `shmctl` is to do with it.
    UseSegment(i32, Option<i32>),
    /// A change to the limits or scheduling of this process.
    Adjust(i32),
    /// One whose path cannot be read, which Landlock can judge alone.
    Other,
}

#[derive(Debug, PartialEq)]
pub enum Address {
    Inet(SocketAddr),
    Path(PathBuf),
    Abstract(Vec<u8>),
    Other,
}

/// A file, as the `at` calls name one. An empty path is the descriptor's own file.
#[derive(Debug)]
pub struct Target {
    pub from: i32,
    pub path: PathBuf,
    pub follow: bool,
}

#[derive(Debug)]
pub enum Change {
    Mode(u32),
    Owner(u32, u32),
    Times(Timestamps),
}

/// Gives up to this many bytes from this address: fewer where the memory ends.
pub type Memory<'a> = &'a dyn Fn(u64, usize) -> Vec<u8>;

pub fn decode(call: c_long, words: [u64; 6], memory: Memory) -> Result<Request, Errno> {
    let [a, b, c, d, e, _] = words.map(|word| word as i32);
    let descriptor = |from| match from {
        0.. => Ok(Target { from, path: PathBuf::new(), follow: true }),
        _ => Err(Errno::BADF),
    };
    let named = |from, at: usize, flags: i32| {
        let bytes = memory(words[at], PATH_MAX);
        let path = match bytes.iter().position(|byte| *byte == 0) {
            _ if flags & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 => {
                Err(Errno::INVAL)
            }
            Some(0) if flags & libc::AT_EMPTY_PATH == 0 => Err(Errno::NOENT),
            Some(end) => Ok(OsStr::from_bytes(&bytes[..end]).into()),
            None if bytes.len() == PATH_MAX => Err(Errno::NAMETOOLONG),
            None => Err(Errno::FAULT),
        };
        Ok::<_, Errno>(Target { from, path: path?, follow: flags & libc::AT_SYMLINK_NOFOLLOW == 0 })
    };
    let (mode, owner) =
        (|bits| Change::Mode(bits as u32), |u, g| Change::Owner(u as u32, g as u32));
    let path = |at| named(libc::AT_FDCWD, at, 0).ok().map(|target| target.path);
    let open = |at, flags, mode: i32| {
        path(at).map_or(Request::Other, |it| Request::Open(it, flags, mode as u32))
    };
    let link = |old, new| {
        path(old).zip(path(new)).map_or(Request::Other, |(old, new)| Request::Link(old, new))
    };
    let (target, change) = match call {
        libc::SYS_openat => return Ok(open(1, c, d)),
        libc::SYS_linkat => return Ok(link(1, 3)),
        libc::SYS_unlinkat => return Ok(path(1).map_or(Request::Other, Request::Unlink)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => return Ok(open(0, b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_link => return Ok(link(0, 1)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_unlink => return Ok(path(0).map_or(Request::Other, Request::Unlink)),
        libc::SYS_ioctl => return Ok(Request::Peer(a, c)),
        libc::SYS_shmget => return Ok(Request::Segment { key: a, bytes: words[1], flags: c }),
        libc::SYS_shmat => return Ok(Request::UseSegment(a, None)),
        libc::SYS_shmctl => return Ok(Request::UseSegment(a, Some(b & 0xff))),
        libc::SYS_setpriority | libc::SYS_ioprio_set => return Ok(Request::Adjust(b)),
        _ if ADJUSTING.contains(&call) => return Ok(Request::Adjust(a)),
        libc::SYS_socket => return Ok(Request::Socket { family: a, kind: b }),
        libc::SYS_bind => return Ok(Request::Bind(a, address(words[1], c, memory)?)),
        libc::SYS_connect => return Ok(Request::Connect(a, address(words[1], c, memory)?)),
        libc::SYS_fchmod => (descriptor(a)?, mode(b)),
        libc::SYS_fchmodat => (named(a, 1, 0)?, mode(c)),
        SYS_FCHMODAT2 => (named(a, 1, d)?, mode(c)),
        libc::SYS_fchown => (descriptor(a)?, owner(b, c)),
        libc::SYS_fchownat => (named(a, 1, e)?, owner(c, d)),
        libc::SYS_utimensat if words[1] == 0 => (descriptor(a)?, times(words[2], memory)?),
        libc::SYS_utimensat => (named(a, 1, d)?, times(words[2], memory)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (named(libc::AT_FDCWD, 0, 0)?, mode(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (named(libc::AT_FDCWD, 0, 0)?, owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (named(libc::AT_FDCWD, 0, libc::AT_SYMLINK_NOFOLLOW)?, owner(b, c)),
        _ => return Err(Errno::NOSYS),
    };
    Ok(Request::Change(target, change))
}

fn times(at: u64, memory: Memory) -> Result<Change, Errno> {
    let fields = match (at, memory(at, 32).as_chunks()) {
        (0, _) => [0, libc::UTIME_NOW, 0, libc::UTIME_NOW],
        (_, (&[a, b, c, d], _)) => [a, b, c, d].map(i64::from_ne_bytes),
        _ => return Err(Errno::FAULT),
    };
    let [last_access, last_modification] =
        [0, 2].map(|at| Timespec { tv_sec: fields[at], tv_nsec: fields[at + 1] });
    Ok(Change::Times(Timestamps { last_access, last_modification }))
}

fn address(at: u64, length: i32, memory: Memory) -> Result<Address, Errno> {
    let length = usize::try_from(length).ok().filter(|length| (2..=128).contains(length));
    let bytes = memory(at, length.ok_or(Errno::INVAL)?);
    let (family, rest) =
        bytes.split_first_chunk().filter(|_| Some(bytes.len()) == length).ok_or(Errno::FAULT)?;
    Ok(match (i32::from(u16::from_ne_bytes(*family)), rest) {
        (libc::AF_INET, &[high, low, a, b, c, d, ..]) => {
            Address::Inet((Ipv4Addr::new(a, b, c, d), u16::from_be_bytes([high, low])).into())
        }
        (libc::AF_INET6, &[high, low, _, _, _, _, ref rest @ ..]) => {
            let host = Ipv6Addr::from(*rest.first_chunk::<16>().ok_or(Errno::INVAL)?);
            Address::Inet((host, u16::from_be_bytes([high, low])).into())
        }
        (libc::AF_UNIX, [0, name @ ..]) => Address::Abstract(name.into()),
        (libc::AF_UNIX, [_, ..]) => {
            let path = rest.split(|byte| *byte == 0).next().unwrap_or_default();
            Address::Path(OsStr::from_bytes(path).into())
        }
        _ => Address::Other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    /// Memory that has `bytes` at address 8, and nothing else.
    fn only(bytes: &[u8]) -> impl Fn(u64, usize) -> Vec<u8> {
        move |at, most| {
            assert!(most <= PATH_MAX);
            let start = at.checked_sub(8).map_or(usize::MAX, |start| start as usize);
            bytes.iter().copied().skip(start).take(most).collect()
        }
    }

    fn any_word() -> impl Strategy<Value = u64> {
        prop_oneof![
            0..40u64,
            Just(8),
            Just(0x100),
            Just(0x1000),
            Just(-100i64 as u64),
            any::<u64>()
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 20_000, ..Default::default()
        })]

        #[test]
        fn any_call_with_any_memory_is_an_error_or_a_request_made_of_that_memory(
            call in prop::sample::select([CALLS, &[libc::SYS_socket, libc::SYS_openat, libc::SYS_linkat, 0]].concat()),
            words in prop::array::uniform6(any_word()),
            family in 0..12u16,
            rest in vec(prop_oneof![Just(0), Just(b'/'), any::<u8>()], 0..48),
        ) {
            let bytes = [&family.to_ne_bytes()[..], &rest].concat();
            let path = match decode(call, words, &only(&bytes)) {
                Ok(Request::Change(target, _)) => target.path,
                Ok(Request::Open(path, ..) | Request::Link(_, path)) => path,
                Ok(Request::Bind(_, Address::Path(path)) | Request::Connect(_, Address::Path(path))) => {
                    // An empty one would stand for the current directory.
                    prop_assert!(!path.as_os_str().is_empty());
                    path
                }
                _ => return Ok(()),
            };
            let path = path.as_os_str().as_bytes();
            prop_assert!(!path.contains(&0));
            prop_assert!(path.is_empty() || bytes.windows(path.len()).any(|part| part == path));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default()
        })]

        #[test]
        fn an_address_reads_as_the_kernel_lays_it_out(host: std::net::IpAddr, port: u16) {
            let (family, body) = match host {
                std::net::IpAddr::V4(host) => (libc::AF_INET, [&host.octets()[..], &[0; 8]].concat()),
                std::net::IpAddr::V6(host) => (libc::AF_INET6, [&[0; 4], &host.octets()[..], &[0; 4]].concat()),
            };
            let bytes = [&(family as u16).to_ne_bytes()[..], &port.to_be_bytes(), &body].concat();
            prop_assert_eq!(address(8, bytes.len() as i32, &only(&bytes)), Ok(Address::Inet((host, port).into())));
            prop_assert_eq!(address(9, bytes.len() as i32, &only(&bytes)), Err(Errno::FAULT));
        }
    }

    #[test]
    fn a_path_that_never_ends_is_too_long() {
        let decoded = decode(libc::SYS_fchmodat, [0, 8, 0, 0, 0, 0], &only(&[b'a'; 5000]));
        assert_eq!(decoded.unwrap_err(), Errno::NAMETOOLONG);
    }
}
