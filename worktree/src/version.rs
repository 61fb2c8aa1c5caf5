//! Reads the files beneath a path as versions that can be compared and kept.

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

/// No hook or settings file is near this long.
pub const MAX_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File,
    Program,
    Link,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub kind: Kind,
    pub sha256: String,
}

impl Version {
    pub fn git_mode(&self) -> &'static str {
        match self.kind {
            Kind::File => "100644",
            Kind::Program => "100755",
            Kind::Link => "120000",
        }
    }

    /// The file or link at `path`, with its contents or its text. Anything else is nothing.
    pub fn read(top: &Dir, path: &Path) -> io::Result<Option<(Self, Vec<u8>)>> {
        let found = match top.symlink_metadata(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            found => found?,
        };
        let (kind, mut bytes) = match found.permissions().mode() {
            _ if found.is_symlink() => {
                (Kind::Link, top.read_link_contents(path)?.into_os_string().into_encoded_bytes())
            }
            _ if !found.is_file() => return Ok(None),
            _ if found.len() > MAX_BYTES => return Err(ErrorKind::FileTooLarge.into()),
            mode => (if mode & 0o100 == 0 { Kind::File } else { Kind::Program }, Vec::new()),
        };
        if kind != Kind::Link {
            let mut options = OpenOptions::new();
            options.read(true).custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32);
            top.open_with(path, &options)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
        }
        Ok(Some((Self { kind, sha256: hex::encode(Sha256::digest(&bytes)) }, bytes)))
    }

    /// The same, for an absolute path.
    pub fn at(path: &Path) -> io::Result<Option<(Self, Vec<u8>)>> {
        match open(path.parent().unwrap_or(path)) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            directory => Self::read(&directory?, path.file_name().unwrap_or_default().as_ref()),
        }
    }
}

pub fn open(directory: &Path) -> io::Result<Dir> {
    Dir::open_ambient_dir(directory, cap_std::ambient_authority())
}

/// Opens the top of a tree, even if a seat has closed it.
pub fn open_unlocked(directory: &Path) -> io::Result<Dir> {
    let mode = std::os::unix::fs::PermissionsExt::mode(&directory.metadata()?.permissions());
    if mode & 0o500 != 0o500 {
        std::fs::set_permissions(
            directory,
            std::os::unix::fs::PermissionsExt::from_mode(mode | 0o700),
        )?;
    }
    open(directory)
}

/// Gives the owner back the rights to `path`, and to the way there, that a seat took away. A link
/// on the way is an error.
pub fn unlock(top: &Dir, path: &Path) -> io::Result<()> {
    let mut at = PathBuf::from(".");
    for (number, name) in [".".as_ref()].into_iter().chain(path).enumerate() {
        at.push(name);
        let (found, is_last) = (top.symlink_metadata(&at)?, number == path.iter().count());
        let needed = match (found.is_dir(), is_last) {
            (true, true) => 0o700,
            (true, false) => 0o500,
            (false, true) => 0o400,
            (false, false) => return Err(ErrorKind::NotADirectory.into()),
        };
        let mode = found.permissions().mode();
        if mode & needed != needed && !found.is_symlink() {
            top.set_permissions(&at, Permissions::from_mode(mode | needed))?;
        }
    }
    Ok(())
}

/// Calls `visit` for `start` and all beneath it, parents first, with whether it is a directory.
/// A directory is entered if `visit` returns true.
pub fn walk(
    top: &Dir,
    start: &Path,
    mut visit: impl FnMut(&Path, bool) -> io::Result<bool>,
) -> io::Result<()> {
    let mut pending: Vec<PathBuf> = vec![start.into()];
    while let Some(path) = pending.pop() {
        let is_dir = match top.symlink_metadata(&path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                continue;
            }
            found => found?.is_dir(),
        };
        if visit(&path, is_dir)? && is_dir {
            for entry in top.read_dir(&path)? {
                pending.push(path.join(entry?.file_name()));
            }
        }
    }
    Ok(())
}
