//! Changes the real git directory. Each step can be repeated after a crash.
//!
//! The index is locked throughout, as git itself would, so the person's git cannot act on a branch
//! that has moved and an index that has not.

use crate::git::{Git, fields, joined, object_id, path_of};
use crate::index::{self, Staged};
use crate::private::copy_with_time;
use crate::state::{self, Head, Refs, STASH, Stash};
use crate::unfinished::{DIRECTORIES, Unfinished};
use anyhow::Result;
use policy::GitDirs;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

/// An editor's `git status` holds the lock for less than this.
const PATIENCE: Duration = Duration::from_secs(2);
/// Its log keeps what would otherwise be unreachable. No listing of refs shows it.
pub const DROPPED: &str = "SEATBOX_HEAD";

/// The lock on the real index, and the index that is to replace it.
pub struct IndexLock {
    lock: PathBuf,
    draft: PathBuf,
    /// Exists while the checkout is being changed.
    begun: PathBuf,
    /// Once a ref has moved, the lock stays until the index has followed, even across a failure.
    binding: bool,
}

impl IndexLock {
    /// `place` is the turn's, and marks the lock so that a later attempt knows it for its own. Fails
    /// with the lock file that is in the way.
    pub fn take(dirs: &GitDirs, place: &Path) -> io::Result<Result<Self, PathBuf>> {
        let (lock, head_lock) = (dirs.own.join("index.lock"), dirs.own.join("HEAD.lock"));
        let mark = [b"seatbox ", place.as_os_str().as_encoded_bytes()].concat();
        let deadline = Instant::now() + PATIENCE;
        let is_ours = || fs::read(&lock).is_ok_and(|found| found == mark);
        let was_ours = is_ours();
        while !is_ours() {
            let obstacle = [&head_lock, &lock].into_iter().find(|file| file.exists());
            match obstacle {
                Some(file) if Instant::now() > deadline => return Ok(Err(file.clone())),
                Some(_) => thread::sleep(Duration::from_millis(10)),
                None => {
                    let mut draft = tempfile::NamedTempFile::new_in(&dirs.own)?;
                    draft.write_all(&mark)?;
                    let taken = draft.persist_noclobber(&lock).err();
                    taken
                        .filter(|it| it.error.kind() != ErrorKind::AlreadyExists)
                        .map_or(Ok(()), |it| Err(it.error))?;
                }
            }
        }
        let begun = place.join("applying");
        Ok(Ok(Self {
            lock,
            draft: dirs.own.join("index.seatbox"),
            binding: was_ours && begun.exists(),
            begun,
        }))
    }

    /// From here on the lock outlasts a failure, until it is [released](Self::release).
    pub fn bind(&mut self) -> io::Result<()> {
        fs::write(&self.begun, "").map(|()| self.binding = true)
    }

    pub fn release(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.binding) { fs::remove_file(&self.begun) } else { Ok(()) }
    }

    /// Whether an earlier attempt was interrupted while it changed the checkout.
    pub fn is_resumed(&self) -> bool {
        self.binding
    }

    /// Makes the draft: the real index with `wanted` in it. `intended` are only to be added later.
    pub fn draft(
        &self,
        git: &Git,
        wanted: &BTreeMap<PathBuf, Staged>,
        intended: &[PathBuf],
        digits: usize,
    ) -> Result<()> {
        self.discard_draft();
        copy_with_time(&self.lock.with_extension(""), &self.draft)?;
        let run = |arguments: &[&str], input: Vec<u8>| match input.is_empty() {
            true => Ok(()),
            false => git.fed(arguments, &input, Some(&self.draft)).map(drop),
        };
        run(
            &["update-index", "--add", "--replace", "-z", "--index-info"],
            index::updates(wanted.iter(), digits),
        )?;
        let skipped =
            wanted.iter().filter(|(_, staged)| staged.skipped && staged.stages.contains_key(&0));
        run(
            &["update-index", "--skip-worktree", "-z", "--stdin"],
            joined(skipped.map(|(path, _)| path)),
        )?;
        run(&["add", "-N", "-f", "--pathspec-from-file=-", "--pathspec-file-nul"], joined(intended))
    }

    pub fn install(&self) -> io::Result<()> {
        fs::rename(&self.draft, self.lock.with_extension(""))
    }

    fn discard_draft(&self) {
        // They are there only after a failure.
        [self.draft.clone(), self.draft.with_added_extension("lock")]
            .iter()
            .for_each(|it| drop(fs::remove_file(it)));
    }
}

impl Drop for IndexLock {
    fn drop(&mut self) {
        self.discard_draft();
        if !self.binding {
            // If it stays, git itself names it and says what to do.
            let _ = fs::remove_file(&self.lock);
        }
    }
}

/// Makes all of `changes` or none, provided that each ref is still as in `now`.
pub fn move_refs(
    git: &Git,
    changes: &BTreeMap<OsString, Option<String>>,
    now: &Refs,
    reason: &str,
) -> Result<()> {
    let mut commands = Vec::new();
    for (name, id) in changes {
        let (verb, ids) = match (now.get(name), id) {
            (was, id) if was == id.as_ref() => continue,
            (Some(was), Some(id)) => ("update ", format!(" {id} {was}\n")),
            (None, Some(id)) => ("create ", format!(" {id}\n")),
            (was, None) => ("delete ", format!(" {}\n", was.cloned().unwrap_or_default())),
        };
        commands.extend([verb.as_bytes(), name.as_encoded_bytes(), ids.as_bytes()].concat());
    }
    match commands.is_empty() {
        true => Ok(()),
        false => git
            .fed(&["update-ref", "--no-deref", "-m", reason, "--stdin"], &commands, None)
            .map(drop),
    }
}

/// The refs among `unfinished`.
pub fn working_refs(unfinished: &Unfinished) -> Refs {
    let refs = unfinished.0.iter().filter(|(path, _)| Unfinished::is_ref(path));
    refs.filter_map(|(path, text)| Some((path.into(), object_id(text)?.into()))).collect()
}

pub fn set_head(git: &Git, head: &Head, reason: &str) -> Result<()> {
    match head {
        Head::On(name) => git.output::<&OsStr>(&[
            "symbolic-ref".as_ref(),
            "-m".as_ref(),
            reason.as_ref(),
            "HEAD".as_ref(),
            name,
        ]),
        Head::Detached(id) => git.output(&["update-ref", "--no-deref", "-m", reason, "HEAD", id]),
    }
    .map(drop)
}

/// Makes the files that differ between `first` and `last` as they are in `last`.
pub fn set_unfinished(git_dir: &Path, first: &Unfinished, last: &Unfinished) -> io::Result<()> {
    let gone = |result: io::Result<()>| {
        result
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    };
    for directory in DIRECTORIES {
        let has = |all: &Unfinished| all.0.keys().any(|path| path.starts_with(directory));
        if has(first) && !has(last) {
            gone(fs::remove_dir_all(git_dir.join(directory)))?;
        }
    }
    for path in first.0.keys().chain(last.0.keys()).filter(|path| !Unfinished::is_ref(path)) {
        match last.0.get(path) {
            same if same == first.0.get(path) => {}
            Some(bytes) => crate::git_files::write(&git_dir.join(path), bytes)?,
            None => gone(fs::remove_file(git_dir.join(path)))?,
        }
    }
    Ok(())
}

/// Adds `id` to the log of `name`.
pub fn record(git: &Git, name: &str, id: &str, message: &str) -> Result<()> {
    let message = if message.trim().is_empty() { "a stash" } else { message };
    git.output(&["update-ref", "--create-reflog", "-m", message, name, id]).map(drop)
}

/// Takes `dropped` off the list of stashes, which is `now`, and puts `added` on it.
pub fn set_stashes(git: &Git, now: &[Stash], dropped: &[&Stash], added: &[&Stash]) -> Result<()> {
    let mut left = now.len();
    for stash in dropped.iter().filter(|stash| now.contains(stash)) {
        record(git, DROPPED, &stash.id, &format!("dropped stash: {}", stash.message))?;
        // The person may have stashed since, which changes every number.
        let current = state::stashes_of(git)?;
        if let Some(at) = current.iter().position(|one| one == *stash) {
            git.output(&["stash", "drop", "--quiet", &format!("stash@{{{at}}}")])?;
            left = current.len() - 1;
        }
    }
    let now = if left == 0 || dropped.is_empty() {
        now[..left].to_vec()
    } else {
        state::stashes_of(git)?
    };
    let mut fresh = added.iter().rev().filter(|stash| !now.contains(stash));
    fresh.try_for_each(|stash| record(git, STASH, &stash.id, &stash.message))
}

/// Undoes in the files a switch to `tip` that cannot be applied. Only a file among `paths` that is
/// just as `tip` has it is put back as the real index has it, so nothing unique is touched.
pub fn undo_switch(
    git: &Git,
    tip: &str,
    paths: &BTreeMap<PathBuf, bool>,
    place: &Path,
) -> Result<()> {
    let scratch = tempfile::tempdir_in(place)?;
    let index = scratch.path().join("index");
    git.fed(
        &["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "read-tree", tip],
        b"",
        Some(&index),
    )?;
    let (edited, listing) =
        (git.fed(&["ls-files", "--modified", "-z"], b"", Some(&index))?, git.output(&index::LIST)?);
    let edited: BTreeSet<_> = fields(&edited).map(path_of).collect();
    let tracked: BTreeSet<_> = index::entries(&listing)
        .filter(|it| !it.is_in_conflict() && !it.is_skipped())
        .map(|it| it.path())
        .collect();
    let is_as_switched = |(path, exists): &(&PathBuf, &bool)| match exists {
        true => !edited.contains(path.as_path()),
        false => git.top.join(path).symlink_metadata().is_err(),
    };
    let (back, extra): (Vec<_>, Vec<_>) =
        paths.iter().filter(is_as_switched).partition(|(path, _)| tracked.contains(path.as_path()));
    let top = cap_std::fs::Dir::open_ambient_dir(&*git.top, cap_std::ambient_authority())?;
    // One that stays only shows as untracked.
    extra
        .into_iter()
        .filter(|(_, exists)| **exists)
        .for_each(|(path, _)| drop(top.remove_file(path)));
    git.fed(
        &["checkout-index", "--force", "-z", "--stdin"],
        &joined(back.into_iter().map(|(path, _)| path)),
        None,
    )
    .map(drop)
}

/// A commit with `changes` made to the tree of `parent`.
pub fn commit_on(
    git: &Git,
    parent: Option<&String>,
    changes: &BTreeMap<PathBuf, Staged>,
    message: &str,
    place: &Path,
    digits: usize,
) -> Result<String> {
    let scratch = tempfile::tempdir_in(place)?;
    let index = scratch.path().join("index");
    let run = |arguments: &[&str], input: &[u8]| {
        let plain = ["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false"];
        git.fed(&[&plain, arguments].concat(), input, Some(&index))
    };
    run(&["read-tree", parent.map_or("--empty", |parent| parent)], b"")?;
    run(
        &["update-index", "--add", "--replace", "-z", "--index-info"],
        &index::updates(changes.iter(), digits),
    )?;
    let tree = String::from_utf8(run(&["write-tree", "--missing-ok"], b"")?)?;
    commit(git, tree.trim(), parent, message)
}

pub fn commit<'a>(
    git: &Git,
    tree: &str,
    parents: impl IntoIterator<Item = &'a String>,
    message: &str,
) -> Result<String> {
    let parents: String = parents.into_iter().map(|parent| format!("parent {parent}\n")).collect();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let who = format!("seatbox <seat@seatbox.invalid> {now} +0000");
    let text = format!("tree {tree}\n{parents}author {who}\ncommitter {who}\n\n{message}\n");
    let id = git.fed(&["hash-object", "-w", "-t", "commit", "--stdin"], text.as_bytes(), None)?;
    Ok(String::from_utf8(id)?.trim().into())
}
