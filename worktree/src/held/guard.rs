//! What was held back when a turn began, and what has changed since.

use super::store::{Change, Store};
use crate::version::Version;
use anyhow::Result;
use policy::{Findings, Found, OsText, project_files, text};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// What the end of a turn needs to know of its start. Every path is absolute.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Guard {
    /// The project's.
    pub(super) state: OsText,
    pub(super) root: OsText,
    pub(super) turn: String,
    pub(super) trees: Vec<OsText>,
    pub(super) roots: Vec<Root>,
    /// What the person granted by name, and so is the seat's to change.
    pub(super) granted: Vec<OsText>,
    /// What lies in a root and is hidden or read-only.
    pub(super) skipped: BTreeSet<OsText>,
    /// Each file in the roots.
    pub(super) before: Vec<(OsText, Version)>,
    pub(super) flagged: Vec<(OsText, Stamp)>,
    /// Each file that looks secret, with its stamp if it is hidden.
    pub(super) secrets: Vec<(OsText, Option<Stamp>)>,
}

/// A file or directory that is held back as a whole.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Root {
    pub(super) path: OsText,
    /// Absent for one that did not exist.
    pub(super) inode: Option<u64>,
    /// What is mounted over it.
    pub(super) stand_in: Option<OsText>,
}

/// A file's inode and change time.
pub(super) type Stamp = (u64, i64, i64);

pub(super) fn stamp(path: &Path) -> Option<Stamp> {
    path.symlink_metadata().ok().map(|found| (found.ino(), found.ctime(), found.ctime_nsec()))
}

impl Guard {
    pub fn store(&self) -> Result<Store> {
        Store::open(&self.state, &self.root)
    }

    pub(super) fn tree_of(&self, path: &Path) -> Option<&Path> {
        self.trees.iter().map(|tree| &**tree).filter(|tree| path.starts_with(tree)).max()
    }

    /// Whether the seat's changes to `path` are held back.
    pub fn holds(&self, path: &Path) -> bool {
        let inside = self.tree_of(path).and_then(|tree| path.strip_prefix(tree).ok());
        let is_listed = |inside| project_files::runs_as(inside).is_some_and(|runs| runs.held);
        !self.granted.iter().any(|granted| path.starts_with(&**granted))
            && (self.is_in_a_root(path) || inside.is_some_and(is_listed))
    }

    pub(super) fn is_in_a_root(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(&*root.path))
    }

    /// Whether `path`, which is of this `kind` in the copy, must not come back. `roots` are from
    /// [`Keeping::copy`].
    pub fn stays_behind(
        &self,
        path: &Path,
        kind: Option<rustix::fs::FileType>,
        roots: &[PathBuf],
    ) -> bool {
        let is_granted =
            |granted: &OsText| granted.starts_with(path) || path.starts_with(&**granted);
        // The scan may not have seen all of the copy, so the list counts too.
        let inside = self.tree_of(path).and_then(|tree| path.strip_prefix(tree).ok());
        let is_listed = inside.and_then(project_files::runs_as).is_some_and(|runs| runs.held);
        let is_a_way =
            kind == Some(rustix::fs::FileType::Symlink) && project_files::leads_to_held(path);
        let leads_to_a_grant =
            self.granted.iter().any(is_granted) && kind != Some(rustix::fs::FileType::Symlink);
        (is_listed || is_a_way || roots.iter().any(|root| path.starts_with(root)))
            && !leads_to_a_grant
    }

    pub(super) fn changes_of_this_turn(&self) -> Result<Vec<Change>> {
        let store = Store::exists(&self.state).then(|| self.store()).transpose()?;
        let mut changes = store.map(|store| store.newest()).unwrap_or_default();
        changes.retain(|change| change.turn == self.turn);
        Ok(changes)
    }

    /// Of the files that the scan has `found`, those that are flagged and have changed. A root that
    /// the person replaced during the turn lost its stand-in, and is among them.
    pub fn changed(&self, found: &Findings) -> Vec<PathBuf> {
        let before: BTreeMap<_, _> =
            self.flagged.iter().map(|(path, stamp)| (&path.0, *stamp)).collect();
        let flagged = found.of(Found::Flagged).filter(|path| {
            self.tree_of(path).is_some() && before.get(path).copied() != stamp(path)
        });
        let is_replaced = |root: &&Root| {
            root.stand_in.is_some()
                && stamp(&root.path).is_some_and(|now| Some(now.0) != root.inode)
        };
        flagged
            .chain(self.roots.iter().filter(is_replaced).map(|root| &root.path.0))
            .cloned()
            .collect()
    }

    /// The secret files among `found` that are new, or that have replaced a hidden one and so lost
    /// its cover.
    pub fn new_secrets<'a>(&'a self, found: &'a Findings) -> impl Iterator<Item = &'a PathBuf> {
        let known: BTreeMap<_, _> =
            self.secrets.iter().map(|(path, stamp)| (&path.0, *stamp)).collect();
        let is_replaced = |path: &Path, was: Stamp| stamp(path).is_some_and(|now| now.0 != was.0);
        let is_new = move |path: &&PathBuf| {
            known.get(path).is_none_or(|was| was.is_some_and(|was| is_replaced(path, was)))
        };
        found.of(Found::Secret).filter(|path| self.tree_of(path).is_some()).filter(is_new)
    }

    /// The line with which a run ends, if there is anything to say. Paths are given from `top`.
    pub fn summary(
        &self,
        top: &Path,
        mut flagged: BTreeSet<PathBuf>,
        covered: bool,
    ) -> Result<Option<String>> {
        let held: BTreeSet<_> =
            self.changes_of_this_turn()?.into_iter().map(|change| change.path.0).collect();
        flagged.retain(|path| !held.contains(path));
        let listed = |paths: &BTreeSet<PathBuf>| {
            text::listed(paths.iter().map(|path| path.strip_prefix(top).unwrap_or(path)))
        };
        let is_here = std::env::current_dir().is_ok_and(|here| here.starts_with(top));
        let go =
            if is_here { String::new() } else { format!("cd {} && ", policy::shell_word(top)) };
        let parts = [
            (!flagged.is_empty()).then(|| format!("Review before you build, install, or use the agent's branches and stashes: {}.", listed(&flagged))),
            covered.then(|| "One more commit keeps the agent's hooks and settings out of HEAD.".into()),
            (!held.is_empty()).then(|| {
                format!("Held back, because your own tools would run it unasked: {}. To review and apply: {go}seatbox take", listed(&held))
            }),
        ];
        Ok(Some(parts.into_iter().flatten().collect::<Vec<_>>().join(" "))
            .filter(|line| !line.is_empty()))
    }
}
