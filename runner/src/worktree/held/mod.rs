//! Holds back a seat's changes to the files that the person's own tools run unasked.
//!
//! The seat works on stand-ins for those that exist: mounted over them, or in its private copy.
//! When the turn ends, what differs there and what the seat added elsewhere goes to the [`Store`].
//! A version that the repository already had is then put in place, and the rest wait for `take`.

mod history;
mod keep;
mod protect;
mod store;
mod version;

pub use history::History;
pub use keep::Keeping;
pub use protect::HELD;
pub use store::{Change, Store};
pub use version::{Kind, Version, open_unlocked, unlock};

use super::git::{fields, joined, path_of};
use super::import::Imported;
use super::index::Blob;
use super::private::Checkout;
use crate::show;
use adapters::{Findings, Found, OsText, project_files};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// What the end of a turn needs to know of its start. Every path is absolute.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Guard {
    /// The project's.
    state: OsText,
    root: OsText,
    turn: String,
    trees: Vec<OsText>,
    roots: Vec<Root>,
    /// What the person granted by name, and so is the seat's to change.
    granted: Vec<OsText>,
    /// What lies in a root and is hidden or read-only.
    skipped: BTreeSet<OsText>,
    /// Each file in the roots.
    before: Vec<(OsText, Version)>,
    flagged: Vec<(OsText, Stamp)>,
    /// Each file that looks secret, with its stamp if it is hidden.
    secrets: Vec<(OsText, Option<Stamp>)>,
}

/// A file or directory that is held back as a whole.
#[derive(Clone, Serialize, Deserialize)]
struct Root {
    path: OsText,
    /// Absent for one that did not exist.
    inode: Option<u64>,
    /// What is mounted over it.
    stand_in: Option<OsText>,
}

/// A file's inode and change time.
type Stamp = (u64, i64, i64);

fn stamp(path: &Path) -> Option<Stamp> {
    path.symlink_metadata().ok().map(|found| (found.ino(), found.ctime(), found.ctime_nsec()))
}

impl Guard {
    pub fn store(&self) -> Result<Store> {
        Store::open(&self.state, &self.root)
    }

    fn tree_of(&self, path: &Path) -> Option<&Path> {
        self.trees.iter().map(|tree| &**tree).filter(|tree| path.starts_with(tree)).max()
    }

    /// Whether the seat's changes to `path` are held back.
    pub fn holds(&self, path: &Path) -> bool {
        let inside = self.tree_of(path).and_then(|tree| path.strip_prefix(tree).ok());
        let is_listed = |inside| project_files::runs_as(inside).is_some_and(|runs| runs.held);
        !self.granted.iter().any(|granted| path.starts_with(&**granted))
            && (self.is_in_a_root(path) || inside.is_some_and(is_listed))
    }

    fn is_in_a_root(&self, path: &Path) -> bool {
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

    fn changes_of_this_turn(&self) -> Result<Vec<Change>> {
        let store = Store::exists(&self.state).then(|| self.store()).transpose()?;
        let mut changes = store.map(|store| store.newest()).unwrap_or_default();
        changes.retain(|change| change.turn == self.turn);
        Ok(changes)
    }

    /// Puts in place the versions that the repository already had, as after a `git switch`.
    pub fn release(&self, checkout: &Checkout, place: &Path, imported: &Imported) -> Result<()> {
        let (git, changes) = (&checkout.git, self.changes_of_this_turn()?);
        let inside = |change: &Change| change.path.strip_prefix(&*git.top).ok().map(PathBuf::from);
        let paths: BTreeSet<_> = changes.iter().filter_map(inside).collect();
        if !paths.is_empty() {
            let known =
                History::new(checkout, place, self, &checkout.first_state(place)?).known(&paths)?;
            let known_paths: BTreeSet<_> = known.iter().map(|(path, _)| path).collect();
            let mut store = self.store()?;
            for (change, path) in
                changes.iter().filter_map(|change| Some((change, inside(change)?)))
            {
                let is_known = match &change.after {
                    None => {
                        imported.staged.get(&path).is_some_and(|staged| staged.stages.is_empty())
                    }
                    Some(_) if !known_paths.contains(&path) => false,
                    Some(version) => {
                        known.contains(&(path.clone(), blob_of(checkout, &store, &path, version)?))
                    }
                };
                // If the person has changed it meanwhile, it stays held.
                if is_known && store.apply(change).is_ok() {
                    store
                        .list
                        .changes
                        .retain(|one| one.path != change.path || one.turn != self.turn);
                }
            }
            store.save()?;
        }

        // Git could not replace these in the seat, and changed only its index.
        let pinned = checkout.pinned.iter().map(|path| &path.0);
        let stale: Vec<_> = pinned
            .filter(|path| imported.staged.contains_key(*path) && !paths.contains(*path))
            .collect();
        if !stale.is_empty() {
            let edited =
                git.fed(&["ls-files", "--modified", "-z"], b"", Some(&place.join("index")))?;
            let stale =
                stale.into_iter().filter(|path| !fields(&edited).any(|one| path_of(one) == *path));
            let (gone, changed): (Vec<_>, Vec<_>) =
                stale.partition(|path| imported.staged[*path].stages.is_empty());
            gone.into_iter().try_for_each(|path| std::fs::remove_file(git.top.join(path)))?;
            let changed =
                changed.into_iter().filter(|path| imported.staged[*path].stages.contains_key(&0));
            git.fed(&["checkout-index", "--force", "-z", "--stdin"], &joined(changed), None)?;
        }
        Ok(())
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
            show::listed(paths.iter().map(|path| path.strip_prefix(top).unwrap_or(path)))
        };
        let is_here = std::env::current_dir().is_ok_and(|here| here.starts_with(top));
        let go =
            if is_here { String::new() } else { format!("cd {} && ", adapters::shell_word(top)) };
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

/// How git would store `version` at `path`.
fn blob_of(checkout: &Checkout, store: &Store, path: &Path, version: &Version) -> Result<Blob> {
    let mut command = checkout.git.command(&["hash-object"]);
    match version.kind {
        Kind::Link => command.arg("--no-filters"),
        _ => command.arg("--path").arg(path),
    };
    let id = super::git::Running::start(command.arg("--").arg(store.file(version)))?.finish()?;
    Ok(Blob { mode: version.git_mode().into(), id: String::from_utf8(id)?.trim().into() })
}
