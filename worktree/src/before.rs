//! Copies of the person's uncommitted files, taken before their own run.
//!
//! A seat can reset, clean or overwrite those, and git has no other copy. The copies are plain files
//! in seatbox's state, where no later seat can read them.

use crate::git::{Running, fields, path_of};
use crate::held::{Kind, Version};
use crate::private::Checkout;
use crate::project::Project;
use anyhow::{Context, Result};
use policy::{OsText, private_directory};
use sandbox::scratch::remove_tree;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const MAX_FILE: u64 = 16 << 20;
/// Of files that git does not track, only so many are copied.
const MAX_UNTRACKED: (usize, u64) = (2000, 64 << 20);
const RUNS_KEPT: usize = 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Before {
    directory: OsText,
    /// Each uncommitted path that has a copy.
    saved: BTreeSet<OsText>,
}

/// Holds a directory for each run that changed an uncommitted file.
pub fn place(project: &Project) -> PathBuf {
    project.state.join("before")
}

impl Before {
    /// `status` is from `Git::start_status`.
    pub fn save(project: &Project, checkout: &Checkout, status: Running) -> Result<Option<Self>> {
        let now = humantime::format_rfc3339_millis(std::time::SystemTime::now());
        let directory = place(project)
            .join(format!("{now}-{}", &sandbox::random_token()[..4]).replace(':', "."));
        let status = status
            .finish()
            .context("cannot find what is uncommitted, to keep it safe from the seat")?;
        let (mut saved, mut untracked) = (BTreeSet::new(), (0, 0));
        for (state, path) in fields(&status).filter_map(|entry| entry.split_at_checked(3)) {
            let (path, real) = (path_of(path), checkout.git.top.join(path_of(path)));
            let found = real
                .symlink_metadata()
                .ok()
                .filter(|found| found.is_file() && found.len() <= MAX_FILE);
            let Some(found) = found.filter(|_| checkout.can_write(path)) else { continue };
            if state.starts_with(b"??") {
                if untracked.0 >= MAX_UNTRACKED.0 || untracked.1 + found.len() > MAX_UNTRACKED.1 {
                    continue;
                }
                untracked = (untracked.0 + 1, untracked.1 + found.len());
            }
            let copy = directory.join(path);
            private_directory(copy.parent().unwrap_or(&copy))?;
            match fs::copy(&real, copy) {
                // The seat cannot read it either, or it has just gone.
                Err(error)
                    if matches!(
                        error.kind(),
                        std::io::ErrorKind::PermissionDenied | std::io::ErrorKind::NotFound
                    ) => {}
                copied => {
                    _ = saved.insert(copied.map(|_| path.into()).with_context(|| {
                        format!("cannot keep a copy of {real:?} in {directory:?}")
                    })?)
                }
            }
        }
        Ok((!saved.is_empty()).then_some(Self { directory: OsText(directory), saved }))
    }

    /// What the file at `path` in the checkout held, if it was uncommitted.
    pub fn contents(&self, path: &Path) -> Option<Vec<u8>> {
        fs::read(self.directory.join(path)).ok().filter(|_| self.saved.contains(&path.into()))
    }

    /// Removes the copies of files that are still as they were, and those of old runs. What cannot
    /// be removed only takes space.
    pub fn prune(&self, top: &Path) {
        let contents = |path: &Path| {
            Version::at(path)
                .ok()
                .flatten()
                .filter(|(it, _)| it.kind != Kind::Link)
                .map(|(it, _)| it.sha256)
        };
        for path in self.saved.iter().filter(|path| {
            contents(&top.join(&***path)) == contents(&self.directory.join(&***path))
        }) {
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
