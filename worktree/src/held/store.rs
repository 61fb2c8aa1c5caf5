//! A project's held changes, kept until the person takes or discards them.

use crate::git::{Git, Running};
use crate::index::{Blob, raw_changes};
use crate::version::{Kind, Version};
use anyhow::{Context, Result, ensure};
use policy::{OsText, shell_word, wait_for_lock};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const LIST: &str = "list.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    /// Stored from the project's root where it lies beneath that, so that the project can move.
    pub path: OsText,
    pub turn: String,
    /// The person's version, and the seat's. Absent where there is no file.
    pub before: Option<Version>,
    pub after: Option<Version>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct List {
    /// Oldest first. A path may have several, from different turns.
    pub changes: Vec<Change>,
    /// Versions that seats have committed. Being in the repository does not make them the person's.
    pub distrusted: BTreeSet<(OsText, Blob)>,
    /// The commits that seatbox made to keep such versions out of HEAD.
    pub covers: BTreeSet<String>,
}

/// Open for one process at a time.
pub struct Store {
    directory: PathBuf,
    root: PathBuf,
    pub list: List,
    _lock: File,
}

impl Store {
    /// `state` and `root` are the project's.
    pub fn open(state: &Path, root: &Path) -> Result<Self> {
        let directory = state.join("held");
        let (_lock, file) = (wait_for_lock(&directory.join("lock"))?, directory.join(LIST));
        let mut list: List = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => List::default(),
            text => serde_json::from_slice(&text?)
                .with_context(|| format!("{file:?} is damaged. Move it away"))?,
        };
        list.changes.iter_mut().for_each(|change| change.path.0 = root.join(&*change.path));
        Ok(Self { directory, root: root.into(), list, _lock })
    }

    pub fn exists(state: &Path) -> bool {
        state.join("held").join(LIST).exists()
    }

    pub fn save(&self) -> Result<()> {
        let relative = |change: &Change| {
            let path = change.path.strip_prefix(&self.root).unwrap_or(&change.path).into();
            Change { path, ..change.clone() }
        };
        let List { changes, distrusted, covers } = &self.list;
        // Of two that are the same, the newer stays.
        let mut seen = BTreeSet::new();
        let is_new = |change: &&Change| seen.insert((change.path.clone(), change.after.clone()));
        let newest_first: Vec<_> = changes.iter().rev().filter(is_new).map(relative).collect();
        let list = List {
            changes: newest_first.into_iter().rev().collect(),
            distrusted: distrusted.clone(),
            covers: covers.clone(),
        };
        let mut draft = tempfile::NamedTempFile::new_in(&self.directory)?;
        draft.write_all(&serde_json::to_vec(&list)?)?;
        draft.as_file().sync_data()?;
        draft.persist(self.directory.join(LIST))?;
        let needed: BTreeSet<_> =
            changes.iter().flat_map(|change| &change.after).map(|it| self.file(it)).collect();
        for file in self.directory.read_dir()?.flatten().map(|entry| entry.path()) {
            // One that stays is only wasted space.
            let _ = (file.file_name().unwrap_or_default().len() == 64 && !needed.contains(&file))
                .then(|| fs::remove_file(file));
        }
        Ok(())
    }

    /// Where a version's contents are.
    pub fn file(&self, version: &Version) -> PathBuf {
        self.directory.join(&version.sha256)
    }

    pub fn add(&mut self, change: Change, contents: &[u8]) -> std::io::Result<()> {
        change.after.as_ref().map(|version| fs::write(self.file(version), contents)).transpose()?;
        self.list.changes.push(change);
        Ok(())
    }

    pub fn distrust(mut self, versions: impl Iterator<Item = (PathBuf, Blob)>) -> Result<()> {
        self.list.distrusted.extend(versions.map(|(path, blob)| (OsText(path), blob)));
        self.save()
    }

    pub fn note_cover(mut self, commit: &str) -> Result<()> {
        self.list.covers.insert(commit.into());
        self.save()
    }

    /// The newest change of each path: first those that remove a file, since they may make room.
    pub fn newest(&self) -> Vec<Change> {
        let mut changes: Vec<_> = self.list.changes.iter().rev().cloned().collect();
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        changes.dedup_by(|a, b| a.path == b.path);
        changes.sort_by_key(|change| change.after.is_some());
        changes
    }

    /// Copies of the versions that earlier runs left of the same file. They outlast `take`.
    pub fn earlier(&self, newest: &Change) -> std::io::Result<Vec<PathBuf>> {
        let others = self
            .list
            .changes
            .iter()
            .filter(|one| one.path == newest.path && one.after != newest.after);
        let copy = |version: &Version| {
            let directory = self.directory.join("earlier").join(&version.sha256[..12]);
            let copy = directory.join(newest.path.file_name().unwrap_or_default());
            fs::create_dir_all(directory)
                .and_then(|()| fs::copy(self.file(version), &copy))
                .map(|_| copy)
        };
        others.flat_map(|one| &one.after).map(copy).collect()
    }

    /// Puts the seat's version in place, unless the person has changed the file since.
    pub fn apply(&self, Change { path, before, after, .. }: &Change) -> Result<()> {
        let (now, parent) =
            (Version::at(path)?.map(|(version, _)| version), path.parent().unwrap_or(path));
        if now == *after {
            return Ok(());
        }
        let kept = after
            .as_ref()
            .map(|after| format!(" The agent's version is {}.", shell_word(&self.file(after))));
        ensure!(
            now == *before && sandbox::resolve(parent)?.real == parent,
            "{0} has changed since the run, and stays as it is.{1} Edit it by hand, and then: seatbox take --discard {0}",
            shell_word(path),
            kept.unwrap_or_default()
        );
        let Some(after) = after else {
            fs::remove_file(&**path)?;
            // As git does, it removes the directories that this leaves empty.
            let inside = parent.ancestors().take_while(|above| !self.root.starts_with(above));
            let _ = inside.into_iter().try_for_each(fs::remove_dir);
            return Ok(());
        };
        let contents = fs::read(self.file(after))?;
        fs::create_dir_all(parent)?;
        let mut builder = tempfile::Builder::new();
        if after.kind == Kind::Link {
            let target = super::super::git::path_of(&contents);
            return Ok(builder
                .make_in(parent, |draft| std::os::unix::fs::symlink(target, draft))?
                .persist(&**path)?);
        }
        let runs = if after.kind == Kind::Program { 0o111 } else { 0 };
        let mut draft =
            builder.permissions(Permissions::from_mode(0o666 | runs)).tempfile_in(parent)?;
        if let Some(old) = path.symlink_metadata().ok().filter(|found| found.is_file()) {
            let mode = old.permissions().mode() & 0o666;
            draft.as_file().set_permissions(Permissions::from_mode(mode | (mode >> 2 & runs)))?;
        }
        draft.write_all(&contents)?;
        Ok(draft.persist(&**path).map(drop)?)
    }
}

/// HEAD has moved from `cover` to the `seats` commit, and what `cover` took out of that is staged.
pub struct Uncovered {
    pub(crate) cover: String,
    pub(crate) seats: String,
    /// Each path as the two commits have it, the seat's first.
    pub(crate) covered: Vec<(PathBuf, [Option<Blob>; 2])>,
}

impl Store {
    /// Removes the commit that held files back, if it is still HEAD, has not been pushed, and all
    /// that it took out is now in the files.
    pub fn uncover(&self, git: &Git) -> Result<Option<Uncovered>> {
        let Some(cover) = git.object("HEAD").filter(|head| self.list.covers.contains(head)) else {
            return Ok(None);
        };
        let listed = git.output(&["diff-tree", "-r", "-z", "--no-renames", "HEAD~", "HEAD"])?;
        let covered: Vec<_> = raw_changes(&listed).collect();
        let paths: Vec<&Path> = covered.iter().map(|(path, _)| &**path).collect();
        let with = |arguments: &[&str]| {
            git.command(&[arguments.iter().map(Path::new).collect(), paths.clone()].concat())
        };
        // What the seat committed need not be what it left in the file, and what was shown.
        let scratch = tempfile::tempdir_in(&self.directory)?;
        let index = scratch.path().join("index");
        git.fed(&["-c", "core.splitIndex=false", "read-tree", "HEAD~"], b"", Some(&index))?;
        let differing =
            Running::start(with(&["ls-files", "--modified", "--"]).env("GIT_INDEX_FILE", index))?
                .finish()?;
        let is_left = covered.iter().any(|(path, [seats, _])| {
            seats.is_none() && git.top.join(path).symlink_metadata().is_ok()
        });
        if !differing.is_empty()
            || is_left
            || !git.output(&["branch", "--remotes", "--contains", "HEAD"])?.is_empty()
        {
            return Ok(None);
        }
        Running::start(&mut with(&["reset", "--quiet", "HEAD~", "--"]))?.finish()?;
        git.output(&["update-ref", "-m", "seatbox take", "HEAD", "HEAD~", &cover])?;
        let seats = git.object("HEAD").context("HEAD has gone")?;
        Ok(Some(Uncovered { cover, seats, covered }))
    }
}
