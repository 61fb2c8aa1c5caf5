//! Messages between a sandbox's init and its caller. The program never holds either end.

use crate::{Layer, Plan};
use rustix::io::{Errno, FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

/// The most that the kernel passes in one message.
const MAX_FDS: usize = 253;

/// The caller's first message, which comes with the three streams. Each later one is a signal.
pub struct LaunchRequest {
    pub plan: Plan,
    /// Which streams are terminals, to be stood in for by a private pty.
    pub terminals: [bool; 3],
    pub cgroup: Option<OsString>,
}

/// What init says.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The host has all that the tier needs.
    Opened,
    /// Comes with HOME, the pty if there is one, and then the tier's own descriptors.
    Ready,
    /// From the program's own process, just before its exec: the layers that were put on it.
    Confined(Vec<Layer>),
    Failed {
        message: String,
        status: u8,
        obstacle: crate::Obstacle,
    },
    Stopped,
    /// The program's wait status, and how many other processes outlived it.
    Ended {
        status: i32,
        others: u32,
        lacked_udp: bool,
    },
}

pub struct Channel(pub UnixStream);

impl From<&crate::Error> for Report {
    fn from(error: &crate::Error) -> Self {
        Self::Failed {
            message: error.to_string(),
            status: error.status(),
            obstacle: error.obstacle(),
        }
    }
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(ours, theirs)| (Self(ours), Self(theirs)))
    }

    pub fn send_request(
        &self,
        plan: &Plan,
        terminals: [bool; 3],
        cgroup: Option<OsString>,
        streams: &[BorrowedFd],
    ) -> io::Result<()> {
        self.send(&(&plan.0, terminals, cgroup), streams)
    }

    pub fn receive_request(&self) -> io::Result<(LaunchRequest, Vec<OwnedFd>)> {
        let ((contents, terminals, cgroup), streams) = self.receive()?.ok_or(Errno::PIPE)?;
        Ok((LaunchRequest { plan: Plan(contents), terminals, cgroup }, streams))
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
        let mut bytes = vec![0; 8];
        postcard::to_extend(message, &mut bytes).map_err(io::Error::other)?;
        let length = bytes.len() as u64 - 8;
        bytes[..8].copy_from_slice(&length.to_ne_bytes());
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::Error::other("too many ports and addresses were granted"));
        }
        let parts = [IoSlice::new(&bytes)];
        let sent = retry_on_intr(|| sendmsg(&self.0, &parts, &mut control, SendFlags::empty()))?;
        (&self.0).write_all(&bytes[sent..])
    }

    /// The next message and its descriptors, or `None` once the other end has closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let mut length = [0; 8];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = loop {
            let mut parts = [IoSliceMut::new(&mut length)];
            match recvmsg(&self.0, &mut parts, &mut control, RecvFlags::WAITALL) {
                // A reset says that the peer left a message unread. What it sent is still queued.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                received => break received?.bytes,
            }
        };
        if received < length.len() {
            return Ok(None);
        }
        let fds: Vec<_> = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(fds)) => fds.collect(),
            _ => Vec::new(),
        };
        fds.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::CLOEXEC))?;
        let mut bytes = vec![0; u64::from_ne_bytes(length) as usize];
        (&self.0).read_exact(&mut bytes)?;
        Ok(Some((postcard::from_bytes(&bytes).map_err(io::Error::other)?, fds)))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
