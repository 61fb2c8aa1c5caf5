//! One call of the program's, and what the listener can do in its place.

use super::request::{Change, Target};
use crate::sys;
use rustix::fs::{self, AtFlags, CWD, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;
use rustix::process::Pid;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub struct Listener {
    pub fd: OwnedFd,
    /// The real paths that the program can write.
    pub writable: Vec<PathBuf>,
}

/// One call, and the thread that waits for its answer.
#[derive(Clone)]
pub struct Call {
    pub listener: Arc<Listener>,
    pub id: u64,
    pub thread: Pid,
}

pub enum Answer {
    Value(i64),
    /// The kernel may make the call itself, because Landlock judges all that it could turn into.
    Proceed,
}

impl Call {
    pub fn answer(&self, answer: Result<Answer, Errno>) {
        let (val, error, flags) = match answer {
            Ok(Answer::Value(value)) => (value, 0, 0),
            Ok(Answer::Proceed) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(error) => (0, -error.raw_os_error(), 0),
        };
        let answer = libc::seccomp_notif_resp { id: self.id, val, error, flags };
        sys::answer_call(self.listener.fd.as_fd(), answer);
    }

    /// Gives the program `fd`, as its lowest free descriptor or `in_place_of` one.
    pub fn give(&self, fd: BorrowedFd, in_place_of: Option<i32>, flags: i32) -> Result<i64, Errno> {
        let gift = libc::seccomp_notif_addfd {
            id: self.id,
            flags: in_place_of.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: fd.as_raw_fd() as u32,
            newfd: in_place_of.unwrap_or(0) as u32,
            newfd_flags: (flags & libc::O_CLOEXEC) as u32,
        };
        sys::give_descriptor(self.listener.fd.as_fd(), gift).map_err(errno)
    }

    pub fn own(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new("/proc").join(self.thread.to_string()).join(name)
    }

    /// Whether `id` is the calling thread's or its process's, neither of which can be reused meanwhile.
    pub fn is_own_id(&self, id: i32) -> bool {
        let status = std::fs::read_to_string(self.own("status")).unwrap_or_default();
        let process =
            status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
        id == self.thread.as_raw_pid() || process == Some(id)
    }

    /// A handle on the target's file, if that lies in a tree that the program can write. It is the
    /// handle that is checked and then used, so how the path led there does not matter.
    pub fn open_writable(&self, Target { from, path, follow }: &Target) -> Result<OwnedFd, Errno> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let start = if *from == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{from}") };
        let path = match (path.strip_prefix("/proc/self"), path.strip_prefix("/dev/fd")) {
            (Ok(rest), _) => self.own(rest),
            (_, Ok(number)) => self.own("fd").join(number),
            _ if path.as_os_str().is_empty() => self.own(&start),
            _ => path.clone(),
        };
        let start = path.is_relative().then(|| fs::open(self.own(start), flags, Mode::empty()));
        let start = start.transpose().map_err(|_| Errno::BADF)?;
        let own = path.starts_with(self.own(""));
        let is_closed = |error| error == Errno::NOENT && path == self.own(format!("fd/{from}"));
        let node = fs::openat2(
            start.as_ref().map_or(CWD, AsFd::as_fd),
            &path,
            if *follow || own { flags } else { flags | OFlags::NOFOLLOW },
            Mode::empty(),
            // Any other way into `/proc/self` would lead to init's own descriptors.
            if own { ResolveFlags::empty() } else { ResolveFlags::NO_MAGICLINKS },
        )
        .map_err(|error| if is_closed(error) { Errno::BADF } else { error })?;
        let real = std::fs::read_link(handle(&node)).map_err(errno)?;
        match self.listener.writable.iter().any(|tree| real.starts_with(tree)) {
            true => Ok(node),
            false => Err(Errno::PERM),
        }
    }

    pub fn change(&self, target: &Target, change: Change) -> Result<Answer, Errno> {
        let node = self.open_writable(target)?;
        let given = |id: u32| Some(id).filter(|id| *id != u32::MAX);
        match change {
            Change::Mode(mode) => fs::chmod(handle(&node), Mode::from_bits_retain(mode & 0o7777)),
            Change::Owner(user, group) => {
                let (user, group) =
                    (given(user).map(Uid::from_raw), given(group).map(Gid::from_raw));
                fs::chownat(&node, "", user, group, AtFlags::EMPTY_PATH)
            }
            Change::Times(times) => fs::utimensat(&node, "", &times, AtFlags::EMPTY_PATH),
        }
        .map(|()| Answer::Value(0))
    }
}

/// A path that leads to exactly the file that `node` holds.
pub fn handle(node: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", node.as_raw_fd())
}

pub fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
