//! Shared memory of the program's own. The host's has the same names and numbers, so files in `/dev/shm`
//! are kept in a private directory, and only the System V segments that were made here can be used.

use super::call::{Answer, Call, errno, lock};
use crate::sys;
use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;

const MAX_SEGMENTS: usize = 1024;
/// In all segments, where there is no limit on memory. It is the size of `/dev/shm` with mounts.
const MAX_BYTES: u64 = 4 << 30;

pub struct Memory {
    directory: OwnedFd,
    most: u64,
    segments: Mutex<Vec<Segment>>,
}

struct Segment {
    key: i32,
    id: i32,
    bytes: u64,
    /// It still counts until its last user has detached it.
    is_removed: bool,
}

/// The name of `path` in `/dev/shm`, if it is there.
pub fn name_of(path: &Path) -> Option<&OsStr> {
    path.file_name().filter(|_| path.parent() == Some("/dev/shm".as_ref()))
}

impl Memory {
    /// `directory` is made, and is out of the program's reach.
    pub fn new(directory: &Path, limit: Option<u64>) -> std::io::Result<Self> {
        std::fs::create_dir(directory)?;
        let directory = fs::open(directory, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { directory, most: limit.unwrap_or(MAX_BYTES), segments: Mutex::default() })
    }

    pub fn open(&self, call: &Call, name: &OsStr, flags: i32, mode: u32) -> Result<Answer, Errno> {
        let allowed = OFlags::RWMODE | OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC;
        let kept = OFlags::from_bits_retain(flags as u32) & allowed;
        let mode =
            Mode::from_bits_retain(if kept.contains(OFlags::CREATE) { mode & 0o777 } else { 0 });
        let file = fs::openat2(
            &self.directory,
            name,
            kept | OFlags::CLOEXEC,
            mode,
            ResolveFlags::BENEATH,
        )?;
        call.give(file.as_fd(), None, flags).map(Answer::Value)
    }

    pub fn link(&self, old: &OsStr, new: &OsStr) -> Result<Answer, Errno> {
        fs::linkat(&self.directory, old, &self.directory, new, AtFlags::empty())
            .map(|()| Answer::Value(0))
    }

    pub fn unlink(&self, name: &OsStr) -> Result<Answer, Errno> {
        fs::unlinkat(&self.directory, name, AtFlags::empty()).map(|()| Answer::Value(0))
    }

    /// As `shmget`. The kernel is told of no key, so none leads to a segment of the host's.
    pub fn segment(&self, key: i32, bytes: u64, flags: i32) -> Result<Answer, Errno> {
        let (mut segments, creates) = (lock(&self.segments), flags & libc::IPC_CREAT != 0);
        segments.retain(|it| !it.is_removed || sys::has_segment(it.id));
        let used: u64 = segments.iter().map(|it| it.bytes).sum();
        let id = match segments
            .iter()
            .find(|it| !it.is_removed && it.key == key && key != libc::IPC_PRIVATE)
        {
            Some(_) if creates && flags & libc::IPC_EXCL != 0 => Err(Errno::EXIST),
            Some(found) if bytes > found.bytes => Err(Errno::INVAL),
            Some(found) => Ok(found.id),
            None if !creates && key != libc::IPC_PRIVATE => Err(Errno::NOENT),
            None if segments.len() >= MAX_SEGMENTS || bytes > self.most - used => Err(Errno::NOSPC),
            None => sys::new_segment(bytes as usize)
                .map_err(errno)
                .inspect(|id| segments.push(Segment { key, id: *id, bytes, is_removed: false })),
        };
        id.map(|id| Answer::Value(id.into()))
    }

    /// For `shmat`, or for `shmctl` with this `command`.
    pub fn use_segment(&self, id: i32, command: Option<i32>) -> Result<Answer, Errno> {
        let mut segments = lock(&self.segments);
        let at =
            segments.iter().position(|it| it.id == id && !it.is_removed).ok_or(Errno::INVAL)?;
        match command {
            // The others would open it to other users, or take `id` for a place in the kernel's table.
            None | Some(libc::IPC_STAT) => Ok(Answer::Proceed),
            Some(libc::IPC_RMID) => {
                segments[at].is_removed = true;
                sys::remove_segment(id).map_err(errno).map(|()| Answer::Value(0))
            }
            Some(_) => Err(Errno::PERM),
        }
    }

    /// A segment would outlast the turn.
    pub fn remove_segments(&self) {
        // One that cannot be removed has already been, by the person.
        lock(&self.segments)
            .drain(..)
            .filter(|it| !it.is_removed)
            .for_each(|it| drop(sys::remove_segment(it.id)));
    }
}
