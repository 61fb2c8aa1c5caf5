//! What matters in each directory of a tree, kept between scans.
//!
//! Listing is most of a scan's cost. Adding, removing or renaming an entry sets its directory's
//! change time, which no program can set back. So a directory with the same identity and change
//! time has the same entries. Where that may not hold, nothing is kept.

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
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
const FORMAT: u8 = 1;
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
                FileType::Unknown => {
                    match fs::statat(directory.fd()?, name, AtFlags::SYMLINK_NOFOLLOW) {
                        Err(Errno::NOENT) => continue,
                        found => FileType::from_raw_mode(found?.st_mode),
                    }
                }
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
    /// Never reused within a boot.
    mount: u64,
    /// Btrfs has one for each subvolume.
    device: (u32, u32),
    inode: u64,
    changed: (i64, u32),
}

#[cfg(target_os = "linux")]
impl Stamp {
    /// The last is the unique mount id, from Linux 6.8.
    const FIELDS: fs::StatxFlags = fs::StatxFlags::INO
        .union(fs::StatxFlags::CTIME)
        .union(fs::StatxFlags::from_bits_retain(0x4000));

    fn of(directory: &OwnedFd) -> Option<Self> {
        Self::new(fs::statx(directory, "", AtFlags::EMPTY_PATH, Self::FIELDS).ok()?)
    }

    fn new(found: fs::Statx) -> Option<Self> {
        // Giving an encrypted directory its key changes every name in it, and not its time.
        let is_plain = !found.stx_attributes.contains(fs::StatxAttributes::ENCRYPTED);
        let is_whole = fs::StatxFlags::from_bits_retain(found.stx_mask).contains(Self::FIELDS);
        (is_plain && is_whole).then_some(Self {
            mount: found.stx_mnt_id,
            device: (found.stx_dev_major, found.stx_dev_minor),
            inode: found.stx_ino,
            changed: (found.stx_ctime.tv_sec, found.stx_ctime.tv_nsec),
        })
    }
}

#[cfg(not(target_os = "linux"))]
impl Stamp {
    fn of(_: &OwnedFd) -> Option<Self> {
        None
    }
}

type Table = BTreeMap<Stamp, Listing>;

/// The listings of one scan of one tree.
pub struct Listings {
    file: PathBuf,
    earlier: Table,
    kept: Table,
    /// Whether each mount that was met keeps change times.
    mounts: BTreeMap<u64, bool>,
    has_news: bool,
    /// In seconds of the epoch.
    started: i64,
}

impl Listings {
    /// Takes up what the last scan of `top` left in `place`, which no seat may reach.
    pub fn load(place: &Path, top: &Path) -> Self {
        let name = Sha256::digest(top.as_os_str().as_encoded_bytes());
        let file = place.join(hex::encode(&name[..8]));
        let decode = |bytes: Vec<u8>| {
            let (found, table) = bytes.split_first_chunk()?;
            (*found == seal(table)?).then(|| postcard::from_bytes(table).ok())?
        };
        let earlier = std::fs::read(&file).ok().and_then(decode).unwrap_or_default();
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
        Self {
            file,
            earlier,
            kept: Table::new(),
            mounts: BTreeMap::new(),
            has_news: false,
            started,
        }
    }

    pub fn list(&mut self, directory: &Path) -> io::Result<Listing> {
        // One handle gives both stamp and entries, so a swap cannot pair one's with another's.
        let directory = fs::open(directory, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let stamp = Stamp::of(&directory).filter(|stamp| {
            stamp.changed.0 < self.started - SETTLED
                && *self.mounts.entry(stamp.mount).or_insert_with(|| keeps_change_times(&directory))
        });
        let Some(stamp) = stamp else { return Listing::read(directory) };
        let earlier = self.earlier.remove(&stamp);
        self.has_news |= earlier.is_none();
        let listing = earlier.map_or_else(|| Listing::read(directory), Ok)?;
        self.kept.insert(stamp, listing.clone());
        Ok(listing)
    }

    /// If this fails, the next scan is only slower.
    pub fn save(self) -> Option<()> {
        let entries: usize = self.kept.values().map(|listing| listing.entries).sum();
        if !self.has_news || entries < LEAST_ENTRIES {
            return None;
        }
        let place = self.file.parent()?;
        // Its parent is not made: what was not there when the policy was made is not hidden.
        let _ = DirBuilder::new().mode(0o700).create(place);
        for other in place.read_dir().ok()?.flatten() {
            let age = other.metadata().and_then(|it| it.modified()).map(|at| at.elapsed());
            let _ = matches!(age, Ok(Ok(age)) if age > UNUSED)
                .then(|| std::fs::remove_file(other.path()));
        }
        let draft = place.join(sandbox::random_token());
        let table = postcard::to_stdvec(&self.kept).ok()?;
        let written = std::fs::write(&draft, [&seal(&table)?[..], &table].concat());
        let placed = written.and_then(|()| std::fs::rename(&draft, &self.file));
        placed.or_else(|_| std::fs::remove_file(&draft)).ok()
    }
}

/// Shows that a table is whole, in this format, and from this boot.
fn seal(table: &[u8]) -> Option<[u8; 32]> {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").ok()?;
    Some(Sha256::new_with_prefix([FORMAT]).chain_update(boot).chain_update(table).finalize().into())
}

/// A network, layered or user-space file system may report a time that is out of date.
fn keeps_change_times(directory: &OwnedFd) -> bool {
    const EXT4_XFS_BTRFS_TMPFS: [i128; 4] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994];
    fs::fstatfs(directory).is_ok_and(|found| EXT4_XFS_BTRFS_TMPFS.contains(&found.f_type.into()))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn another_mount_has_another_stamp_and_an_encrypted_directory_or_an_old_kernel_has_none() {
        let stamp = |change: fn(&mut fs::Statx)| {
            let mut found = fs::statx(fs::CWD, "/usr", AtFlags::empty(), Stamp::FIELDS).unwrap();
            found.stx_mask = Stamp::FIELDS.bits();
            change(&mut found);
            Stamp::new(found)
        };
        assert!(stamp(|_| {}).unwrap() != stamp(|found| found.stx_mnt_id += 1).unwrap());
        assert!(stamp(|found| found.stx_attributes |= fs::StatxAttributes::ENCRYPTED).is_none());
        assert!(stamp(|found| found.stx_mask = fs::StatxFlags::BASIC_STATS.bits()).is_none());
    }

    #[test]
    fn only_a_settled_directory_on_a_known_file_system_is_kept() {
        let fresh = tempfile::tempdir_in("/dev/shm").unwrap();
        let is_kept = |directory: &Path, later: i64| {
            let mut listings = Listings::load(fresh.path(), directory);
            listings.started += later;
            listings.list(directory).unwrap();
            !listings.kept.is_empty()
        };
        let has_stamps = Stamp::of(&std::fs::File::open(&fresh).unwrap().into()).is_some();
        assert_eq!(is_kept(fresh.path(), 60), has_stamps);
        assert!(!is_kept(fresh.path(), -60) && !is_kept("/proc/sys".as_ref(), 60));
    }

    #[test]
    fn saving_does_not_make_the_state_directory() {
        let scratch = tempfile::tempdir().unwrap();
        let state = scratch.path().join("state");
        let save = || {
            let stamp = Stamp { mount: 0, device: (0, 0), inode: 0, changed: (0, 0) };
            let kept = [(stamp, Listing { entries: LEAST_ENTRIES, ..Listing::default() })].into();
            Listings { kept, has_news: true, ..Listings::load(&state.join("listings"), &state) }
                .save()
        };
        assert!(save().is_none() && !state.exists());
        std::fs::create_dir(&state).unwrap();
        assert!(save().is_some());
    }
}
