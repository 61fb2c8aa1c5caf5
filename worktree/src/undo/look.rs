//! Enough of a file to tell later whether it has changed.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

/// So much of a checkout's changes is compared by its contents, and the rest by its time.
const HASHED_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Look {
    /// Its kind, and whether it is a program.
    mode: u32,
    bytes: u64,
    changed: (i64, i64),
    sha256: Option<String>,
}

impl Look {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn sha256(&self) -> Option<&String> {
        self.sha256.as_ref()
    }
}

/// Looks at the files and links beneath one directory.
pub struct Looker<'a> {
    top: &'a Path,
    hashed: u64,
}

/// Whether the way from `top` to `path` has a link, behind which git sees nothing.
pub fn is_behind_a_link(top: &Path, path: &Path) -> bool {
    path.ancestors()
        .skip(1)
        .any(|above| above.file_name().is_some() && top.join(above).is_symlink())
}

impl<'a> Looker<'a> {
    pub fn new(top: &'a Path) -> Self {
        Self { top, hashed: 0 }
    }

    fn stat(&self, path: &Path) -> Option<Look> {
        let found = self.top.join(path).symlink_metadata().ok();
        let found = found
            .filter(|it| (it.is_file() || it.is_symlink()) && !is_behind_a_link(self.top, path))?;
        let changed = (found.ctime(), found.ctime_nsec());
        Some(Look { mode: found.mode() & 0o170100, bytes: found.len(), changed, sha256: None })
    }

    fn hash(&self, path: &Path) -> io::Result<String> {
        let path = self.top.join(path);
        let link = fs::read_link(&path).map(|text| text.into_os_string().into_encoded_bytes());
        Ok(hex::encode(Sha256::digest(link.or_else(|_| fs::read(&path))?)))
    }

    /// `None` where there is neither a file nor a link.
    pub fn at(&mut self, path: &Path) -> Option<Look> {
        let mut look = self.stat(path)?;
        if self.hashed + look.bytes <= HASHED_BYTES {
            self.hashed += look.bytes;
            look.sha256 = self.hash(path).ok();
        }
        Some(look)
    }

    /// Whether `path` is as it `was`.
    pub fn is_still(&self, path: &Path, was: Option<&Look>) -> bool {
        match (self.stat(path), was) {
            (Some(now), Some(was)) if (now.mode, now.bytes) == (was.mode, was.bytes) => {
                match &was.sha256 {
                    Some(sha256) => self.hash(path).is_ok_and(|now| now == *sha256),
                    None => now.changed == was.changed,
                }
            }
            (now, was) => now.is_none() && was.is_none(),
        }
    }
}
