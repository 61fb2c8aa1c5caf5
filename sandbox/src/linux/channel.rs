//! Messages between a sandbox's init and its caller. The program never holds either end.

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// The most that the kernel passes in one message.
const MAX_FDS: usize = 253;

pub enum Message {
    /// HOME, `/proc`, the pty if there is one, then the listeners.
    Ready(Vec<OwnedFd>),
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
    Signal(i32),
    Closed,
}

pub struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self(ours), Self(theirs)))
    }

    pub fn send(&self, message: &Message) -> io::Result<()> {
        let mut fds = Vec::new();
        let (tag, first, second, text) = match message {
            Message::Ready(handed) => {
                fds.extend(handed.iter().map(AsFd::as_fd));
                (b'R', 0, 0, "")
            }
            Message::Failed { message, status } => (b'F', (*status).into(), 0, message.as_str()),
            Message::Stopped => (b'Z', 0, 0, ""),
            Message::Ended { status, others } => (b'E', *status, *others, ""),
            Message::Signal(number) => (b'S', *number, 0, ""),
            Message::Closed => return Ok(()),
        };
        let bytes =
            [&[tag][..], &first.to_ne_bytes(), &second.to_ne_bytes(), text.as_bytes()].concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&fds)) {
            return Err(io::Error::other("too many loopback ports were granted"));
        }
        let parts = [IoSlice::new(&bytes)];
        retry_on_intr(|| net::sendmsg(&self.0, &parts, &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    pub fn receive(&self) -> io::Result<Message> {
        let mut bytes = [0; 8192];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let length = loop {
            let mut parts = [IoSliceMut::new(&mut bytes)];
            match net::recvmsg(&self.0, &mut parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
                // A reset says that the peer left a message unread. What it sent is still queued.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                received => break received?.bytes,
            }
        };
        let &[tag, a, b, c, d, e, f, g, h, ref text @ ..] = &bytes[..length] else {
            return Ok(Message::Closed);
        };
        let (first, second) = (i32::from_ne_bytes([a, b, c, d]), u32::from_ne_bytes([e, f, g, h]));
        Ok(match tag {
            b'R' => Message::Ready(match control.drain().next() {
                Some(RecvAncillaryMessage::ScmRights(fds)) => fds.collect(),
                _ => Vec::new(),
            }),
            b'F' => Message::Failed {
                message: String::from_utf8_lossy(text).into(),
                status: first as u8,
            },
            b'Z' => Message::Stopped,
            b'E' => Message::Ended { status: first, others: second },
            _ => Message::Signal(first),
        })
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
