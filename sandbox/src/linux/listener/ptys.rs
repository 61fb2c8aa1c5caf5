//! Opens the other end of a pty that the program has made. The host's are in the same directory, so no
//! rule of Landlock's can allow that.

use super::call::{Answer, Call};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use std::os::fd::AsFd;

/// The number of the pty whose master the caller has as `fd`.
fn number_of(call: &Call, fd: &str) -> Option<u32> {
    let info = std::fs::read_to_string(call.own("fdinfo").join(fd)).ok()?;
    info.lines().find_map(|line| line.strip_prefix("tty-index:")?.trim().parse().ok())
}

/// For `TIOCGPTPEER`.
pub fn open_peer(call: &Call, master: i32, flags: i32) -> Result<Answer, Errno> {
    let master = master.to_string();
    let number = number_of(call, &master).ok_or(Errno::NOTTY)?;
    let kept = OFlags::from_bits_retain(flags as u32) & (OFlags::RWMODE | OFlags::NONBLOCK);
    let peer = fs::open(
        format!("/dev/pts/{number}"),
        kept | OFlags::NOCTTY | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    // The master could have closed, and the host have taken its number. No number is given out again
    // while either end is open, so the second look is sure.
    (number_of(call, &master) == Some(number)).then_some(()).ok_or(Errno::IO)?;
    call.give(peer.as_fd(), None, flags).map(Answer::Value)
}

/// For `/dev/pts/NUMBER`, which the caller may open if it has the master.
pub fn open_by_name(call: &Call, number: u32, flags: i32) -> Result<Answer, Errno> {
    let fds = call.own("fd").read_dir().into_iter().flatten().flatten();
    let mut fds = fds.filter_map(|fd| fd.file_name().into_string().ok());
    let master = fds.find(|fd| number_of(call, fd) == Some(number)).and_then(|fd| fd.parse().ok());
    master.map_or(Ok(Answer::Proceed), |master| open_peer(call, master, flags))
}
