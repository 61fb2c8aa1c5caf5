//! Messages between a sandbox's init and its caller. The program never holds either end.

use crate::{Layer, Plan};
use rustix::io::{Errno, FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

/// The most that the kernel passes in one message.
const MAX_FDS: usize = 253;

/// The caller's first message, which comes with the three streams. Each later one is a signal.
#[derive(Serialize, Deserialize)]
pub struct Order<P = Plan> {
    pub plan: P,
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
    },
    Stopped,
    /// The program's wait status, and how many other processes outlived it.
    Ended {
        status: i32,
        others: u32,
    },
}

pub struct Channel(UnixStream);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(ours, theirs)| (Self(ours), Self(theirs)))
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
        let mut bytes = postcard::to_extend(message, vec![0; 8]).map_err(io::Error::other)?;
        let length = bytes.len() as u64 - 8;
        bytes[..8].copy_from_slice(&length.to_ne_bytes());
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::Error::other("too many loopback ports were granted"));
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

/// serde's own form of a path takes only UTF-8.
pub mod path {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use std::path::{Path, PathBuf};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        super::OsString::deserialize(from).map(PathBuf::from)
    }
}

pub mod paths {
    use serde::{Deserialize, Deserializer, Serializer};
    use std::path::PathBuf;

    pub fn serialize<'a, S: Serializer>(
        paths: impl IntoIterator<Item = &'a PathBuf>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(paths.into_iter().map(|path| path.as_os_str()))
    }

    pub fn deserialize<'de, D: Deserializer<'de>, C: FromIterator<PathBuf>>(
        from: D,
    ) -> Result<C, D::Error> {
        Ok(Vec::<super::OsString>::deserialize(from)?.into_iter().map(PathBuf::from).collect())
    }
}

pub mod view {
    use crate::Entry;
    use serde::{Deserialize, Deserializer, Serializer};

    type View = std::collections::BTreeMap<std::path::PathBuf, Entry>;

    pub fn serialize<S: Serializer>(view: &View, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(view.values())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<View, D::Error> {
        let entries = Vec::<Entry>::deserialize(from)?;
        Ok(entries.into_iter().map(|entry| (entry.path.clone(), entry)).collect())
    }
}
