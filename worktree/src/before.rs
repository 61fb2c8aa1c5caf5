//! Copies of the person's uncommitted files, taken before their own run.
//!
//! A seat can reset, clean or overwrite those, and git has no other copy. The copies are plain files
//! in seatbox's state, where no later seat can read them.

use crate::git::Running;
use crate::inert::Survey;
use crate::private::Checkout;
use crate::project::Project;
use crate::undo::{Dirty, InIndex, Listing, Look, Looker, pairs};
use anyhow::{Context, Result};
use policy::{OsText, private_directory};
use sandbox::scratch::remove_tree;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

const MAX_FILE: u64 = 16 << 20;
/// Of files that git does not track, only so many are copied.
const MAX_UNTRACKED: (usize, u64) = (2000, 64 << 20);
const RUNS_KEPT: usize = 20;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Before {
    pub(crate) directory: OsText,
    /// Each uncommitted path that has a copy.
    saved: BTreeSet<OsText>,
    /// The project's.
    pub(crate) state: OsText,
    /// What the person calls the run.
    pub(crate) run: String,
    pub(crate) began: Option<std::time::SystemTime>,
    pub(crate) listing: Option<Listing>,
    /// Each path whose file was not as the index has it.
    #[serde(with = "pairs")]
    pub(crate) looks: BTreeMap<OsText, Option<Look>>,
}

/// Holds a directory for each run that changed an uncommitted file.
pub fn place(project: &Project) -> PathBuf {
    project.state.join("before")
}

/// A name for one more such directory.
pub(crate) fn new_directory(project: &Project) -> PathBuf {
    let now = humantime::format_rfc3339_millis(std::time::SystemTime::now());
    place(project).join(format!("{now}-{}", &sandbox::random_token()[..4]).replace(':', "."))
}

/// Copies the file or link at `path` beneath `from` to the same path beneath `to`.
pub(crate) fn copy(from: &Path, to: &Path, path: &Path) -> Result<()> {
    let (from, to) = (from.join(path), to.join(path));
    private_directory(&to.with_file_name(""))?;
    let copied = match fs::read_link(&from) {
        Ok(target) => std::os::unix::fs::symlink(target, &to),
        Err(_) => fs::copy(&from, &to).map(drop),
    };
    copied.with_context(|| format!("cannot copy {from:?} to {to:?}"))
}

impl Before {
    /// `status` is from [`Listing::start`].
    pub(crate) fn save(
        project: &Project,
        checkout: &Checkout,
        survey: &Survey,
        status: Running,
        run: &str,
    ) -> Result<Self> {
        let (top, directory) = (&checkout.git.top, new_directory(project));
        let mut listing = Listing::finish(status)
            .context("cannot find what is uncommitted, to keep it safe from the seat")?;
        listing.ignored.extend(
            survey.tracked().filter(|it| it.is_submodule()).map(|it| OsText::from(it.path())),
        );
        // Git does not say whether these have been edited.
        for entry in survey
            .tracked()
            .filter(|it| it.is_overlooked() && !(checkout.sparse && it.is_skipped()))
        {
            let (blob, is_edited) = (entry.staged().map(|(_, blob)| blob), true);
            let dirty = Dirty { in_head: blob.clone(), staged: InIndex::of(blob), is_edited };
            listing.dirty.entry(entry.path().into()).or_insert(dirty).is_edited = true;
        }
        let (mut before, mut looker, mut untracked) = (Self::default(), Looker::new(top), (0, 0));
        for (path, dirty) in listing.dirty.iter().filter(|(path, _)| checkout.can_write(path)) {
            let look = looker.at(path);
            let bytes = look.as_ref().map(Look::bytes).filter(|bytes| *bytes <= MAX_FILE);
            before.looks.extend(dirty.is_edited.then(|| (path.clone(), look)));
            let Some(bytes) = bytes else { continue };
            if dirty.in_head.is_none() && dirty.staged.staged.stages.is_empty() {
                if untracked.0 >= MAX_UNTRACKED.0 || untracked.1 + bytes > MAX_UNTRACKED.1 {
                    continue;
                }
                untracked = (untracked.0 + 1, untracked.1 + bytes);
            }
            let kind = |error: &anyhow::Error| {
                error.downcast_ref::<std::io::Error>().map(std::io::Error::kind)
            };
            match copy(top, &directory, path) {
                // The seat cannot read it either, or it has just gone.
                Err(error)
                    if matches!(
                        kind(&error),
                        Some(ErrorKind::PermissionDenied | ErrorKind::NotFound)
                    ) => {}
                copied => _ = before.saved.insert(copied.map(|()| path.clone())?),
            }
        }
        let (directory, state) = (OsText(directory), OsText(project.state.clone()));
        Ok(Self {
            directory,
            state,
            run: run.into(),
            began: Some(std::time::SystemTime::now()),
            listing: Some(listing),
            ..before
        })
    }

    pub(crate) fn has_a_copy(&self, path: &OsText) -> bool {
        self.saved.contains(path)
    }

    /// What the file at `path` in the checkout held, if it was uncommitted.
    pub fn contents(&self, path: &Path) -> Option<Vec<u8>> {
        let copy = Some(self.directory.join(path))
            .filter(|it| self.saved.contains(&path.into()) && !it.is_symlink());
        fs::read(copy?).ok()
    }

    /// Removes the copies of files that are still as they were, and those of old runs. What cannot
    /// be removed only takes space.
    pub fn prune(&self, top: &Path) {
        let (mut copies, files) = (Looker::new(&self.directory), Looker::new(top));
        // This is the test by which an undo knows that it needs no copy.
        let is_spare = |path: &&OsText| {
            files.is_still(
                path,
                self.looks.get(path).cloned().unwrap_or_else(|| copies.at(path)).as_ref(),
            )
        };
        for path in self.saved.iter().filter(is_spare) {
            let copy = self.directory.join(&**path);
            let emptied =
                copy.ancestors().skip(1).take_while(|above| above.starts_with(&*self.directory));
            let _ = fs::remove_file(&copy)
                .and_then(|()| emptied.into_iter().try_for_each(fs::remove_dir));
        }
        let runs = self.directory.with_file_name("").read_dir().into_iter().flatten().flatten();
        let runs: BTreeSet<_> = runs.map(|entry| entry.path()).collect();
        runs.iter().rev().skip(RUNS_KEPT).for_each(|old| drop(remove_tree(old)));
    }
}
