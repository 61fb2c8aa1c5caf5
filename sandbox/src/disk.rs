//! How much of the host's disks a sandbox has taken.
//!
//! An ordinary user can set no quota. A file system's free space is cheap to read but does not say
//! who took it, so it only decides when the sandbox's own trees are worth walking.

use crate::{Access, Limit, Plan, Source};
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};
use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt as _;

/// The least that a file counts for. ext4 has one inode for each this many bytes.
const FILE_BYTES: u64 = 16 << 10;
/// Each level holds a descriptor.
const MAX_DEPTH: usize = 200;

type Walk = Box<dyn Iterator<Item = Result<walkdir::DirEntry, walkdir::Error>> + Send>;

/// One file system on which the sandbox can write.
pub struct Disk {
    trees: Vec<PathBuf>,
    limit: u64,
    /// Seconds and nanoseconds of the epoch.
    since: (i64, i64),
    free_at_start: [u64; 2],
    free: [u64; 2],
    /// What anyone has written since the last walk began, and what that walk has counted.
    written: u64,
    counted: u64,
    walk: Option<Walk>,
}

impl Disk {
    /// Those of a plan that has a disk limit.
    pub fn all(plan: &Plan) -> Vec<Self> {
        let Some(limit) = plan.limits.disk else { return Vec::new() };
        let writable = plan.view.values().filter(|entry| entry.access == Access::Write);
        let trees = writable.filter_map(|entry| match &entry.source {
            Source::Host(real) => Some(real.clone()),
            Source::Overlay { layer, .. } => Some(layer.join("upper")),
            _ => None,
        });
        let private = (!plan.layout.tier.has_mounts()).then(|| plan.layout.private.clone());
        let mut by_device = BTreeMap::<u64, Vec<PathBuf>>::new();
        for tree in trees.chain(private) {
            let known = by_device.entry(tree.metadata().map_or(0, |it| it.dev())).or_default();
            known.retain(|other| !other.starts_with(&tree));
            if !known.iter().any(|other| tree.starts_with(other)) {
                known.push(tree);
            }
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let since = (now.as_secs() as i64, now.subsec_nanos().into());
        let watch = |trees: Vec<PathBuf>| {
            let free = free_space(&trees[0]).unwrap_or_default();
            let (written, counted, walk) = (0, 0, None);
            Self { trees, limit, since, free_at_start: free, free, written, counted, walk }
        };
        by_device.into_values().map(watch).collect()
    }

    /// The limit that is passed, and where. A walk goes on `until` then, and on from there next time.
    pub fn read(&mut self, until: Instant) -> Option<(Limit, PathBuf)> {
        let free = free_space(&self.trees[0]).unwrap_or(self.free);
        // A file that is open and has no name takes space that no walk finds.
        if free.iter().zip(self.free_at_start).any(|(now, at_start)| *now < at_start / 20) {
            return Some((Limit::FreeSpace, self.trees[0].clone()));
        }
        let [bytes, files] = [0, 1].map(|at| self.free[at].saturating_sub(free[at]));
        (self.free, self.written) = (free, self.written + bytes.max(files));

        // A tenth of what was free is left for others.
        let most =
            Some(self.free_at_start[0] / 10 * 9).filter(|most| (1..self.limit).contains(most));
        let room = most.unwrap_or(self.limit);
        if self.walk.is_none() && self.written >= room.saturating_sub(self.counted).max(room / 32) {
            let walk = |tree| WalkDir::new(tree).max_depth(MAX_DEPTH);
            self.walk = Some(Box::new(self.trees.clone().into_iter().flat_map(walk)));
            (self.written, self.counted) = (0, 0);
        }
        while Instant::now() < until {
            let Some(entry) = self.walk.as_mut()?.next() else {
                self.walk = None;
                break;
            };
            match self.weigh(entry) {
                Ok(bytes) => self.counted += bytes,
                Err(closed) => return Some((Limit::Unmeasured, closed)),
            }
            if self.counted >= room {
                let limit = most.map_or(Limit::Disk, |_| Limit::FreeSpace);
                return Some((limit, self.trees[0].clone()));
            }
        }
        None
    }

    /// What an entry counts for, or else a directory in which the sandbox could hide anything.
    fn weigh(&self, entry: Result<walkdir::DirEntry, walkdir::Error>) -> Result<u64, PathBuf> {
        // No program can set this time back.
        let is_new = |seconds, nanoseconds| (seconds, nanoseconds) >= self.since;
        let error = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            Ok((found, _)) if !is_new(found.ctime(), found.ctime_nsec()) => return Ok(0),
            Ok((found, entry)) if found.is_dir() && entry.depth() == MAX_DEPTH => {
                return Err(entry.into_path());
            }
            Ok((found, _)) => {
                let names = if found.is_dir() { 1 } else { found.nlink().max(1) };
                return Ok((found.blocks() * 512 / names).max(FILE_BYTES));
            }
            Err(error) => error,
        };
        let is_gone = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory);
        let path = error.path().filter(|_| !error.io_error().is_some_and(|it| is_gone(it.kind())));
        let mut above = path.into_iter().flat_map(Path::ancestors);
        match above.find_map(|path| Some((path, path.symlink_metadata().ok()?))) {
            Some((path, found))
                if is_new(found.ctime(), found.ctime_nsec())
                    && found.uid() == rustix::process::geteuid().as_raw() =>
            {
                Err(path.into())
            }
            _ => Ok(0),
        }
    }
}

/// Bytes, and the bytes that the free inodes stand for. Either is 0 where it is not reported.
fn free_space(tree: &Path) -> Option<[u64; 2]> {
    let fs = rustix::fs::statvfs(tree).ok()?;
    Some([fs.f_bavail.saturating_mul(fs.f_frsize), fs.f_favail.saturating_mul(FILE_BYTES)])
}
