//! What matters in each directory of a tree, kept between scans.
//!
//! Listing is most of a scan's cost. Adding, removing or renaming an entry sets its directory's
//! change time, which no program can set back. So a directory with the same identity and change
//! time has the same entries.

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// Changes with what a [`Listing`] holds.
const FORMAT: u32 = 1;
/// A smaller tree is listed as fast as its file is read.
const LEAST_ENTRIES: usize = 1000;
/// Seconds. Two changes that are closer may get the same time.
const SETTLED: i64 = 2;
const UNUSED: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Kind {
    Directory,
    Repository,
    Board,
    Endpoint,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Listing {
    /// Of every kind.
    pub entries: usize,
    /// Whether git would take the directory for a bare repository.
    pub bare: bool,
    pub names: Vec<(Vec<u8>, Kind)>,
}

impl Listing {
    fn read(directory: OwnedFd) -> io::Result<Self> {
        let (mut listing, mut directory) = (Self::default(), Dir::new(directory)?);
        let (mut head, mut store) = (false, 0);
        while let Some(entry) = directory.next().transpose()? {
            let name = entry.file_name().to_bytes();
            let kind = match entry.file_type() {
                _ if matches!(name, b"." | b"..") => continue,
                FileType::Unknown => fs::statat(directory.fd()?, name, AtFlags::SYMLINK_NOFOLLOW)
                    .map_or(FileType::Unknown, |found| FileType::from_raw_mode(found.st_mode)),
                kind => kind,
            };
            // A Mac's disk, like some others, ignores letter case.
            let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
            let kind = match kind {
                _ if is(".git") => Some(Kind::Repository),
                _ if is(".mooting") => Some(Kind::Board),
                FileType::Socket | FileType::Fifo => Some(Kind::Endpoint),
                kind => {
                    head |= is("HEAD");
                    store +=
                        usize::from(is("objects") || is("refs")) + 2 * usize::from(is("commondir"));
                    kind.is_dir().then_some(Kind::Directory)
                }
            };
            listing.entries += 1;
            listing.names.extend(kind.map(|kind| (name.into(), kind)));
        }
        Ok(Self { bare: head && store >= 2, ..listing })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Stamp {
    device: u64,
    inode: u64,
    changed: (i64, i64),
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    fn new(found: Stat) -> Self {
        let changed = (found.st_ctime as i64, found.st_ctime_nsec as i64);
        Self { device: found.st_dev as u64, inode: found.st_ino, changed }
    }
}

type Table = BTreeMap<Stamp, Listing>;

/// The listings of one scan of one tree.
pub struct Listings {
    file: PathBuf,
    earlier: Table,
    kept: Table,
    device: Option<u64>,
    has_news: bool,
    /// In seconds of the epoch.
    started: i64,
}

impl Listings {
    /// Takes up what the last scan of `top` left in `place`, which no seat may reach.
    pub fn load(place: &Path, top: &Path) -> Self {
        let name = Sha256::digest(top.as_os_str().as_encoded_bytes());
        let file = place.join(hex::encode(&name[..8]));
        let decode = |bytes: Vec<u8>| postcard::from_bytes(bytes.strip_prefix(&*header()?)?).ok();
        let earlier = std::fs::read(&file).ok().and_then(decode).unwrap_or_default();
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
        Self { file, earlier, kept: Table::new(), device: None, has_news: false, started }
    }

    pub fn list(&mut self, directory: &Path) -> io::Result<Listing> {
        // One handle gives both stamp and entries, so a swap cannot pair one's with another's.
        let directory = fs::open(directory, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let stamp = Stamp::new(fs::fstat(&directory)?);
        let earlier = self.earlier.remove(&stamp);
        let is_news = earlier.is_none();
        let listing = earlier.map_or_else(|| Listing::read(directory), Ok)?;
        // The first directory is the top, whose file system is the only one that is checked.
        let device = *self.device.get_or_insert(stamp.device);
        if stamp.device == device && stamp.changed.0 < self.started - SETTLED {
            self.kept.insert(stamp, listing.clone());
            self.has_news |= is_news;
        }
        Ok(listing)
    }

    /// If this fails, the next scan is only slower.
    pub fn save(self, top: &Path) -> Option<()> {
        let entries: usize = self.kept.values().map(|listing| listing.entries).sum();
        if !self.has_news || entries < LEAST_ENTRIES || !keeps_change_times(top) {
            return None;
        }
        let place = self.file.parent()?;
        DirBuilder::new().recursive(true).mode(0o700).create(place).ok()?;
        for other in place.read_dir().ok()?.flatten() {
            let age = other.metadata().and_then(|it| it.modified()).map(|at| at.elapsed());
            let _ = matches!(age, Ok(Ok(age)) if age > UNUSED)
                .then(|| std::fs::remove_file(other.path()));
        }
        let draft = place.join(sandbox::random_token());
        let written = std::fs::write(&draft, postcard::to_extend(&self.kept, header()?).ok()?);
        let placed = written.and_then(|()| std::fs::rename(&draft, &self.file));
        placed.or_else(|_| std::fs::remove_file(&draft)).ok()
    }
}

/// Ties a file to this boot, so that no crash has torn it and no device has been renumbered.
fn header() -> Option<Vec<u8>> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{FORMAT} {boot}").into())
}

/// A network, layered or user-space file system may report a time that is out of date.
fn keeps_change_times(top: &Path) -> bool {
    const EXT4_XFS_BTRFS_TMPFS: [u32; 4] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994];
    fs::statfs(top).is_ok_and(|found| EXT4_XFS_BTRFS_TMPFS.contains(&(found.f_type as u32)))
}
