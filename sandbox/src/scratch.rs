//! Private files on the host's disk, for the tiers that have no file system of their own.

use crate::error::Step;
use crate::{Error, Layout, Plan, Source};
use rustix::process::geteuid;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A directory that is younger may not have been locked yet.
const SETTLED: Duration = Duration::from_secs(60);

/// A directory with a longer path is moved up, so that every path in it can be opened.
const MAX_PATH_BYTES: usize = 700;

/// Where this user's private files may be, best first. They are outside HOME because tools stop at
/// a settings file above their directory that they can see and not read.
pub fn bases() -> [PathBuf; 2] {
    let name = format!("seatbox-{}", geteuid().as_raw());
    [PathBuf::from("/var/tmp"), std::env::temp_dir()].map(|temp| temp.join(&name))
}

/// The first of [`bases`] that is, or can be made, a directory of this user's alone.
pub fn base() -> Result<PathBuf, Error> {
    let claim = |base: &PathBuf| {
        // If it is not there afterwards, the next line says so.
        let _ = DirBuilder::new().mode(0o700).create(base);
        let found = base.symlink_metadata()?;
        if !found.is_dir() || found.uid() != geteuid().as_raw() {
            return Err(io::Error::other("it is someone else's"));
        } else if found.mode() & 0o777 != 0o700 {
            fs::set_permissions(base, fs::Permissions::from_mode(0o700))?;
        }
        base.canonicalize()
    };
    let [first, second] = bases();
    let step = format!("make {first:?} or {second:?} (set TMPDIR to a place that you can write)");
    claim(&first).or_else(|_| claim(&second)).host_step(&step)
}

/// A sandbox's private directory, which init holds locked and removes.
pub(crate) struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn make(Layout { private: path, .. }: &Layout) -> Result<Self, Error> {
        let lock = fs::create_dir(path).and_then(|()| File::open(path));
        let lock = lock.and_then(|lock| lock.lock().map(|()| lock));
        Ok(Self { _lock: lock.host_step(&format!("make {path:?}"))?, path: path.clone() })
    }

    /// Makes the plan's private entries. A link stands for what a mount would show.
    pub fn fill(&self, plan: &Plan) -> Result<(), Error> {
        for entry in plan.beneath(&self.path) {
            // A node beneath a link would be made in the tree that it leads to.
            let above = entry.path.parent().and_then(|parent| plan.entry_over(parent));
            if above.is_some_and(|above| matches!(above.source, Source::Host(_) | Source::Link(_)))
            {
                return Err(Error::Reserved(entry.path.clone()));
            }
            let made = fs::create_dir_all(entry.path.with_file_name("")).and_then(|()| {
                match &entry.source {
                    // Git does not take a link for a `HEAD`.
                    Source::Host(file) if file.is_file() => fs::copy(file, &entry.path).map(drop),
                    Source::Host(target) | Source::Link(target) => symlink(target, &entry.path),
                    Source::Text(bytes) => fs::write(&entry.path, bytes),
                    Source::Empty => fs::create_dir(&entry.path),
                    Source::Home | Source::Overlay { .. } => Err(io::ErrorKind::Unsupported.into()),
                }
            });
            made.step(format_args!("make {:?} ({})", entry.path, entry.origin))?;
        }
        Ok(())
    }
}

impl Drop for Scratch {
    /// Also removes what a crash of the machine has left. What resists is tried again next time.
    fn drop(&mut self) {
        let _ = remove_tree(&self.path);
        for other in self.path.with_file_name("").read_dir().into_iter().flatten().flatten() {
            let changed = other.metadata().and_then(|found| found.modified());
            let stale = other.file_name().len() == self.path.file_name().unwrap_or_default().len()
                && changed.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > SETTLED))
                && File::open(other.path()).is_ok_and(|lock| lock.try_lock().is_ok());
            let _ = stale.then(|| remove_tree(&other.path()));
        }
    }
}

/// Removes a tree that a program wrote, whatever modes it left.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(_) => {
            make_plain(path);
            fs::remove_dir_all(path)
        }
        removed => removed,
    }
}

/// Makes a tree that no program can write any more into plain directories and files that open. A FIFO
/// would stall git. What still cannot be opened is reported by the step that needs it.
pub fn make_plain(top: &Path) {
    let mut pending = vec![top.to_owned()];
    while let Some(directory) = pending.pop() {
        let Some(found) = directory.symlink_metadata().ok().filter(|found| found.is_dir()) else {
            continue;
        };
        let mode = found.permissions().mode();
        if mode & 0o700 != 0o700 {
            let _ = fs::set_permissions(&directory, fs::Permissions::from_mode(mode | 0o700));
        }
        for entry in directory.read_dir().into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => pending.push(within_reach(top, entry.path())),
                Ok(kind) if kind.is_file() => {
                    let is_closed = entry.metadata().is_ok_and(|found| found.mode() & 0o400 == 0);
                    let _ = is_closed.then(|| {
                        fs::set_permissions(entry.path(), fs::Permissions::from_mode(0o600))
                    });
                }
                _ => _ = fs::remove_file(entry.path()),
            }
        }
    }
}

/// Moves `directory` up to `top` if it lies too deep, and returns where it is.
fn within_reach(top: &Path, directory: PathBuf) -> PathBuf {
    if directory.as_os_str().len() <= MAX_PATH_BYTES.max(top.as_os_str().len() + 256) {
        return directory;
    }
    let nearer = top.join(crate::random_token());
    // Only a directory that can be written can be given another parent.
    let moved = fs::set_permissions(&directory, fs::Permissions::from_mode(0o700))
        .and_then(|()| fs::rename(&directory, &nearer));
    moved.map_or(directory, |()| nearer)
}

/// The bytes that a tree takes, as far as it can be read.
pub fn bytes_in(top: &Path) -> u64 {
    use walkdir::os::unix::MetadataExt;
    let found = walkdir::WalkDir::new(top).into_iter().flatten().flat_map(|entry| entry.metadata());
    found.map(|found| found.blocks() * 512).sum()
}
