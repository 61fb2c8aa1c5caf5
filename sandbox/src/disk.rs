//! How much of the host's disks a sandbox has taken.
//!
//! An ordinary user can set no quota. A file system's free space is cheap to read but does not say
//! who took it, so it only decides when the sandbox's own trees are worth walking.

use crate::{Access, Limit, Plan, Source};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The least that a file counts for. ext4 has one inode for each this many bytes.
const FILE_BYTES: u64 = 16 << 10;

/// One file system on which the sandbox can write.
pub struct Disk {
    trees: Vec<PathBuf>,
    limit: u64,
    /// Seconds and nanoseconds of the epoch.
    since: (i64, i64),
    free_at_start: [u64; 2],
    free: [u64; 2],
    /// How much more anyone must write before the sandbox could have passed its limit.
    until_walk: u64,
}

impl Disk {
    /// Those of a plan that has a disk limit.
    pub fn all(plan: &Plan) -> Vec<Self> {
        let Some(limit) = plan.limits.disk else { return Vec::new() };
        let writable = plan.view.values().filter(|entry| entry.access == Access::Write);
        let trees = writable.filter_map(|entry| match &entry.source {
            Source::Host(real) => Some(real.as_path()),
            _ => None,
        });
        let private = (!plan.ground.tier.has_mounts()).then_some(plan.ground.private.as_path());
        let mut by_device = BTreeMap::<u64, Vec<PathBuf>>::new();
        for tree in trees.chain(private) {
            // The private directory may not have been made yet.
            let device = tree.ancestors().find_map(|above| above.metadata().ok());
            let known = by_device.entry(device.map_or(0, |found| found.dev())).or_default();
            known.retain(|other| !other.starts_with(tree));
            if !known.iter().any(|other| tree.starts_with(other)) {
                known.push(tree.into());
            }
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let since = (now.as_secs() as i64, now.subsec_nanos().into());
        let watch = |trees: Vec<PathBuf>| {
            let free = free_space(&trees[0]);
            let disk = Self { trees, limit, since, free_at_start: free, free, until_walk: 0 };
            Self { until_walk: disk.room(), ..disk }
        };
        by_device.into_values().map(watch).collect()
    }

    /// A tenth of what was free is left for others.
    fn room(&self) -> u64 {
        let most = Some(self.free_at_start[0] / 10 * 9).filter(|most| *most > 0);
        most.map_or(self.limit, |most| most.min(self.limit))
    }

    pub fn read(&mut self) -> Option<Limit> {
        let free = free_space(&self.trees[0]);
        // A file that is open and has no name takes space that no walk finds.
        if free.iter().zip(self.free_at_start).any(|(now, at_start)| *now < at_start / 20) {
            return Some(Limit::FreeSpace);
        }
        let taken = [0, 1].map(|at| self.free[at].saturating_sub(free[at]));
        (self.free, self.until_walk) =
            (free, self.until_walk.saturating_sub(taken[0].max(taken[1])));
        if self.until_walk > 0 {
            return None;
        }
        let room = self.room();
        self.until_walk = room.saturating_sub(self.held(room));
        match self.until_walk {
            0 if room == self.limit => return Some(Limit::Disk),
            0 => return Some(Limit::FreeSpace),
            _ => self.until_walk = self.until_walk.max(room / 32),
        }
        None
    }

    /// The size of the files that have changed since the start, counted as far as `enough`.
    fn held(&self, enough: u64) -> u64 {
        let (mut pending, mut bytes) = (self.trees.clone(), 0u64);
        let is_gone = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        };
        while let Some(path) = pending.pop().filter(|_| bytes < enough) {
            let found = match path.symlink_metadata() {
                Ok(found) => found,
                Err(error) if is_gone(&error) => continue,
                // Too deep to reach, or closed. Anything could be in there.
                Err(_) => return enough,
            };
            // No program can set this time back.
            let changed = (found.ctime(), found.ctime_nsec()) >= self.since;
            let names = if found.is_dir() { 1 } else { found.nlink().max(1) };
            bytes += if changed { (found.blocks() * 512 / names).max(FILE_BYTES) } else { 0 };
            match found.is_dir().then(|| path.read_dir()) {
                Some(Ok(entries)) => pending.extend(entries.flatten().map(|entry| entry.path())),
                Some(Err(error)) if changed && !is_gone(&error) => return enough,
                _ => {}
            }
        }
        bytes
    }
}

/// Bytes, and the bytes that the free inodes stand for. Either is 0 where it is not reported.
fn free_space(tree: &Path) -> [u64; 2] {
    let found = tree.ancestors().find_map(|above| rustix::fs::statvfs(above).ok());
    found.map_or([0; 2], |fs| {
        [fs.f_bavail.saturating_mul(fs.f_frsize), fs.f_favail.saturating_mul(FILE_BYTES)]
    })
}
