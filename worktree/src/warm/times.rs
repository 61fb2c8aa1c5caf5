//! File times, by which build tools tell what is fresh.
//!
//! A file that is the same as the checkout's has that one's time, so the checkout's build counts. Any
//! other must be newer than all that the person has built, or their build would pass for the task's.

use super::submodules::Tree;
use crate::copy::node::{self, Stamp, open_directory};
use crate::index;
use anyhow::Result;
use cap_std::fs::Dir;
use policy::{GitDirs, in_parallel};
use rustix::fs::{AtFlags, FileType, Timespec, Timestamps, utimensat};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

/// Tracked files, by their directories from the top.
pub type Files = Vec<(PathBuf, Vec<PathBuf>)>;

pub fn by_directory(paths: impl Iterator<Item = PathBuf>) -> Files {
    let mut files = BTreeMap::<PathBuf, Vec<PathBuf>>::new();
    for path in paths {
        let names = files.entry(path.parent().unwrap_or(&path).into()).or_default();
        names.extend(path.file_name().map(PathBuf::from));
    }
    files.into_iter().collect()
}

/// Opens a directory in `top`. No link can lead out of that.
fn open(top: &Dir, inside: &Path) -> io::Result<OwnedFd> {
    open_directory(top.open_dir(Path::new(".").join(inside))?, ".")
}

fn tops(checkout: &Path, worktree: &Path) -> io::Result<[Dir; 2]> {
    let open = |top| Dir::open_ambient_dir(top, cap_std::ambient_authority());
    Ok([open(checkout)?, open(worktree)?])
}

fn set_time(directory: &OwnedFd, name: &OsStr, (tv_sec, tv_nsec): (i64, i64)) -> io::Result<()> {
    let time = Timespec { tv_sec, tv_nsec: tv_nsec as _ };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(utimensat(directory, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Makes a file that differs from the checkout's, `theirs`, the newer one.
fn make_newer(
    directory: &OwnedFd,
    name: &OsStr,
    ours: &Stamp,
    theirs: Option<Stamp>,
) -> io::Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let seconds = now.as_secs() as i64;
    // Python knows a file by its size and the second that it was written in.
    let is_alike = theirs.is_some_and(|it| (it.size(), it.modified().0) == (ours.size(), seconds));
    set_time(
        directory,
        name,
        if is_alike { (seconds + 1, 0) } else { (seconds, now.subsec_nanos().into()) },
    )
}

/// Sets the times in a worktree that has just got the checkout's ignored files. Unless it `is_unbuilt`,
/// it has a build of its own that no file may get older than.
pub fn keep(checkout: &Path, worktree: &Path, trees: &[Tree], is_unbuilt: bool) -> Result<()> {
    let mut directories = BTreeSet::new();
    for Tree { path: tree, listing } in trees {
        let [theirs, ours] = &tops(&checkout.join(tree), &worktree.join(tree))?;
        let tracked = index::entries(listing).filter(|it| !it.is_submodule() && !it.is_skipped());
        let files = by_directory(tracked.map(|entry| entry.path().into()));
        let stamps = in_parallel(&files, |(directory, names)| {
            let (from, Ok(to)) = (open(theirs, directory).ok(), open(ours, directory)) else {
                return Vec::new();
            };
            let from = from.as_ref();
            in_parallel(names, |name| {
                let stamps = keep_one(from, &to, name.as_os_str(), is_unbuilt);
                stamps.map(|stamps| stamps.map(|stamps| (directory.join(name), stamps)))
            })
        });
        let stamps = stamps.into_iter().flatten().filter_map(io::Result::transpose);
        restamp(&worktree.join(tree), listing, &stamps.collect::<io::Result<_>>()?)?;
        directories.extend(files.iter().flat_map(|(it, _)| it.ancestors()).map(|it| tree.join(it)));
    }
    // A build script can ask to run again when a directory changes.
    let [theirs, ours] = &tops(checkout, worktree)?;
    in_parallel(&Vec::from_iter(directories.iter().filter(|_| is_unbuilt)), |directory| {
        let (from, to) = (open(theirs, directory)?, open(ours, directory)?);
        let is_the_same =
            BTreeSet::from_iter(node::names(&from)?) == BTreeSet::from_iter(node::names(&to)?);
        is_the_same.then(|| set_time(&to, ".".as_ref(), Stamp::of(&from)?.modified())).transpose()
    });
    Ok(())
}

/// Returns the worktree's file as it was and as it is now, if it is there.
fn keep_one(
    from: Option<&OwnedFd>,
    to: &OwnedFd,
    name: &OsStr,
    may_age: bool,
) -> io::Result<Option<[Stamp; 2]>> {
    let Some(ours) = Stamp::at(to, name)? else { return Ok(None) };
    let theirs = from.and_then(|from| Stamp::at(from, name).ok().flatten());
    let is_the_same = |(from, theirs): &(&OwnedFd, Stamp)| {
        // What cannot be read counts as different.
        node::is_alike((from, name), theirs, (to, name), &ours).unwrap_or(false)
    };
    match from
        .zip(theirs)
        .filter(|_| may_age && ours.kind() != FileType::Directory)
        .filter(is_the_same)
    {
        Some((_, theirs)) => set_time(to, name, theirs.modified())?,
        None => make_newer(to, name, &ours, theirs)?,
    }
    Ok(Stamp::at(to, name)?.map(|now| [ours, now]))
}

/// Has the index know the new times. Else git would read every file again.
fn restamp(top: &Path, listing: &[u8], stamps: &HashMap<PathBuf, [Stamp; 2]>) -> Result<()> {
    let first = index::entries(listing).find_map(|entry| entry.staged());
    let Some((dirs, (_, blob))) = GitDirs::of(top).zip(first) else { return Ok(()) };
    let update = |path: &Path, stat| match stamps.get(path) {
        Some([before, now]) if before.as_recorded(stat) == stat => now.as_recorded(stat),
        _ => stat,
    };
    let (file, draft) = (dirs.own.join("index"), dirs.own.join("seatbox-index"));
    if let Some(index) = index::restamp(fs::read(&file)?, blob.id.len() / 2, update) {
        fs::write(&draft, index).and_then(|()| fs::rename(draft, file))?;
    }
    Ok(())
}

/// Makes each of `files` that is not a twin of the checkout's the newer one.
pub fn renew(checkout: &Path, worktree: &Path, files: &Files) -> Result<()> {
    let [theirs, ours] = &tops(checkout, worktree)?;
    // The seat may remove or close any of them meanwhile, and then has nothing stale there.
    in_parallel(files, |(directory, names)| {
        let (from, to) = (open(theirs, directory).ok(), open(ours, directory).ok()?);
        for name in names.iter().map(|name| name.as_os_str()) {
            let theirs = from.as_ref().and_then(|from| Stamp::at(from, name).ok().flatten());
            let differs = |ours: &Stamp| theirs.is_none_or(|theirs| !theirs.is_the_twin_of(ours));
            let ours = Stamp::at(&to, name).ok().flatten().filter(differs);
            let _ = ours.map(|ours| make_newer(&to, name, &ours, theirs));
        }
        Some(())
    });
    Ok(())
}
