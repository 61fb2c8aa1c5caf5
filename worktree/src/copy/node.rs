//! What each file of a copy was when it was made, and the steps that both directions share.

use crate::index::Stat;
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, SeekFrom, Timespec, Timestamps};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

/// Each level holds two descriptors open.
pub const MAX_DEPTH: usize = 300;
/// A smaller file is not worth asking about holes.
const SPARSE_FROM: i64 = 64 << 10;

#[derive(Default, Serialize, Deserialize)]
pub struct Node {
    /// Whether the seat's changes to it count.
    pub writable: bool,
    /// Whether it must stay the directory or link that it is.
    pub pinned: bool,
    /// Absent for a stand-in.
    pub real: Option<Stamp>,
    /// Absent for what is hidden.
    pub copy: Option<Stamp>,
    pub children: BTreeMap<Vec<u8>, Node>,
}

impl Node {
    pub fn holds_writable(&self) -> bool {
        self.writable || self.children.values().any(Self::holds_writable)
    }

    /// What stands for each `.git` at or beneath this.
    pub fn stand_ins(&self) -> Vec<Stamp> {
        let own = self.children.get(&b".git"[..]).and_then(|dot_git| dot_git.copy);
        let directories = self.children.values().filter(|node| !node.children.is_empty());
        own.into_iter().chain(directories.flat_map(Self::stand_ins)).collect()
    }
}

/// Changes whenever a file does.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    mode: u32,
    owner: (u32, u32),
    inode: u64,
    size: i64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    fn new(found: fs::Stat) -> Self {
        Self {
            mode: found.st_mode as u32,
            owner: (found.st_uid, found.st_gid),
            inode: found.st_ino,
            size: found.st_size,
            modified: (found.st_mtime as i64, found.st_mtime_nsec as i64),
            changed: (found.st_ctime as i64, found.st_ctime_nsec as i64),
        }
    }

    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(Self::new(fs::fstat(file)?))
    }

    /// Follows no link.
    pub fn at(directory: &OwnedFd, name: &OsStr) -> io::Result<Option<Self>> {
        match fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            found => Ok(Some(Self::new(found?))),
        }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }

    pub fn is_dir(&self) -> bool {
        self.kind() == FileType::Directory
    }

    /// Without setuid and setgid on a file.
    pub fn permissions(&self) -> Mode {
        Mode::from_bits_truncate((self.mode & if self.is_dir() { 0o3777 } else { 0o777 }) as _)
    }

    /// Whether only root's capabilities, which a seat does not have, would let it be read.
    pub fn is_closed_to_a_seat(&self) -> bool {
        let shift = match self.owner {
            (0, _) => 6,
            (_, 0) => 3,
            _ => 0,
        };
        rustix::process::geteuid().is_root() && self.mode >> shift & 0o4 == 0
    }

    /// Only root can, and for anyone else the file is theirs already.
    pub fn give_owner_to(&self, directory: &OwnedFd, name: &OsStr) {
        if self.owner != (0, 0) && rustix::process::geteuid().is_root() {
            let (user, group) = (fs::Uid::from_raw(self.owner.0), fs::Gid::from_raw(self.owner.1));
            let _ =
                fs::chownat(directory, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW);
        }
    }

    /// Whether this is still `earlier`, but for its change time, which any of its names can alter.
    pub fn looks_like(&self, earlier: &Self) -> bool {
        Self { changed: earlier.changed, ..*self } == *earlier
    }

    pub fn inode(&self) -> u64 {
        self.inode
    }

    pub fn size(&self) -> u64 {
        self.size as u64
    }

    pub fn modified(&self) -> (i64, i64) {
        self.modified
    }

    /// Whether it was last changed so long before `time` that a later change must show.
    pub fn was_settled_at(&self, time: Duration) -> bool {
        // Some file systems count whole seconds, or pairs of them.
        let tick = Duration::from_millis(if self.changed.1 == 0 { 2000 } else { 20 });
        Duration::new(self.changed.0 as u64, self.changed.1 as u32) + tick < time
    }

    /// Whether its time was set to an earlier one, which any write would then replace.
    pub fn has_a_set_time(&self) -> bool {
        self.modified < self.changed
    }

    /// Whether it has the size and time of `other`, as a copy has.
    pub fn is_the_twin_of(&self, other: &Self) -> bool {
        (self.size, self.modified) == (other.size, other.modified)
    }

    /// What git's index is to record for it, in an entry that has `recorded` now.
    pub fn as_recorded(&self, recorded: Stat) -> Stat {
        let ((changed, changed_part), (modified, modified_part)) = (self.changed, self.modified);
        let [device, mode] = [recorded[4], recorded[6]].map(i64::from);
        let (inode, user, group) = (self.inode as i64, self.owner.0.into(), self.owner.1.into());
        [
            changed,
            changed_part,
            modified,
            modified_part,
            device,
            inode,
            mode,
            user,
            group,
            self.size,
        ]
        .map(|it| it as u32)
    }

    pub fn is_the_file_of(&self, other: &Self) -> bool {
        self.inode == other.inode
    }

    pub fn times(&self) -> Timestamps {
        let time = Timespec { tv_sec: self.modified.0, tv_nsec: self.modified.1 as _ };
        Timestamps { last_access: time, last_modification: time }
    }
}

pub fn open_directory(parent: impl AsFd, name: impl AsRef<OsStr>) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(fs::openat(parent, name.as_ref(), flags, Mode::empty())?)
}

pub fn names(directory: &OwnedFd) -> io::Result<Vec<Vec<u8>>> {
    let names = Dir::read_from(directory)?.map(|entry| Ok(entry?.file_name().to_bytes().to_vec()));
    names.filter(|name| !matches!(name.as_deref(), Ok(b"." | b".."))).collect()
}

pub fn name_of(bytes: &[u8]) -> &OsStr {
    OsStr::from_bytes(bytes)
}

/// A name in a directory that is open.
pub type At<'a> = (&'a OwnedFd, &'a OsStr);

pub fn open_file(at: At) -> io::Result<File> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(fs::openat(at.0, at.1, flags, Mode::empty())?.into())
}

fn create_file(at: At) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(at.0, at.1, flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// The contents of the file that `stamp` describes, if it is text of at most 1 MiB.
pub fn small_text(at: At, stamp: &Stamp) -> io::Result<Option<Vec<u8>>> {
    const MOST: u64 = 1 << 20;
    let mut bytes = Vec::new();
    let is_small = stamp.kind() == FileType::RegularFile && stamp.size() <= MOST;
    is_small.then(|| open_file(at)?.take(MOST).read_to_end(&mut bytes)).transpose()?;
    Ok((is_small && !bytes.contains(&0)).then_some(bytes))
}

pub fn write_new(at: At, bytes: &[u8], mode: Mode) -> io::Result<()> {
    let mut file = create_file(at)?;
    io::Write::write_all(&mut file, bytes)?;
    Ok(fs::fchmod(file, mode)?)
}

/// Whether two files, or two links, have the same contents.
pub fn is_alike(first: At, one: &Stamp, second: At, other: &Stamp) -> io::Result<bool> {
    let target = |at: At| fs::readlinkat(at.0, at.1, Vec::new());
    match (one.kind(), one.size()) == (other.kind(), other.size()) {
        true if one.kind() == FileType::Symlink => Ok(target(first)? == target(second)?),
        true if one.kind() == FileType::RegularFile => has_same_contents(first, second, one.size()),
        _ => Ok(false),
    }
}

fn has_same_contents(first: At, second: At, size: u64) -> io::Result<bool> {
    const PART: u64 = 256 << 10;
    let room = || Vec::with_capacity(PART.min(size + 1) as usize);
    let (mut files, mut parts) = ([open_file(first)?, open_file(second)?], [room(), room()]);
    loop {
        for (file, part) in files.iter_mut().zip(&mut parts) {
            part.clear();
            file.take(PART).read_to_end(part)?;
        }
        if parts[0] != parts[1] || parts[0].len() < PART as usize {
            return Ok(parts[0] == parts[1]);
        }
    }
}

/// Makes a new file or link like the one that `stamp` describes, with its mode and time.
pub fn duplicate(from: At, to: At, stamp: &Stamp) -> io::Result<()> {
    if stamp.kind() == FileType::Symlink {
        fs::symlinkat(fs::readlinkat(from.0, from.1, Vec::new())?, to.0, to.1)?;
        return Ok(fs::utimensat(to.0, to.1, &stamp.times(), AtFlags::SYMLINK_NOFOLLOW)?);
    }
    let mut source = open_file(from)?;
    #[cfg(target_os = "macos")]
    if fs::fclonefileat(&source, to.0, to.1, fs::CloneFlags::NOOWNERCOPY).is_ok() {
        return Ok(fs::chmodat(to.0, to.1, stamp.permissions(), AtFlags::empty())?);
    }
    // On Linux these share the file's blocks, where the file system can.
    let mut copy = create_file(to)?;
    match stamp.size < SPARSE_FROM {
        true => drop(io::copy(&mut source, &mut copy)?),
        false => copy_around_holes(&source, &mut copy)?,
    }
    fs::fchmod(&copy, stamp.permissions())?;
    Ok(fs::futimens(&copy, &stamp.times())?)
}

/// A file that is mostly holes could fill the disk if they were written out.
fn copy_around_holes(source: &File, copy: &mut File) -> io::Result<()> {
    let mut end = 0;
    loop {
        let start = match fs::seek(source, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return copy.set_len(source.metadata()?.len()),
            start => start?,
        };
        end = fs::seek(source, SeekFrom::Hole(start))?;
        fs::seek(source, SeekFrom::Start(start)).and(fs::seek(&copy, SeekFrom::Start(start)))?;
        io::copy(&mut source.take(end - start), copy)?;
    }
}
