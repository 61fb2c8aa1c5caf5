//! Holds back a seat's changes to the files that the person's own tools run unasked.
//!
//! The seat works on stand-ins for those that exist: mounted over them, or in its private copy.
//! When the turn ends, what differs there and what the seat added elsewhere goes to the [`Store`].
//! A version that the repository already had is then put in place, and the rest wait for `take`.

mod history;
mod protect;
mod store;
mod version;

pub use history::{History, raw_changes};
pub use protect::HELD;
pub use store::{Change, Store};
pub use version::{Kind, Version, unlock};

use super::git::{fields, joined, path_of};
use super::import::Imported;
use super::index::Blob;
use super::private::Checkout;
use crate::show;
use adapters::{Findings, Found, OsText, project_files};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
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

/// Where the seat's view of `real` is: at `inside`, in the directory `top`.
struct View<'a> {
    top: &'a Path,
    inside: &'a Path,
    real: &'a Path,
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
        let may_be_a_link =
            || project_files::leads_to_held(path) && !path.is_file() && !path.is_dir();
        !self.granted.iter().any(|granted| path.starts_with(&**granted))
            && (self.is_in_a_root(path)
                || inside.is_some_and(|inside| is_listed(inside) || may_be_a_link()))
    }

    fn is_in_a_root(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(&*root.path))
    }

    /// Keeps how the seat's `view` differs from what was there, and returns the paths that differ.
    fn keep(
        &self,
        View { top, inside, real }: View,
        notes: &mut Vec<String>,
    ) -> Result<Vec<PathBuf>> {
        let is_root = self.roots.iter().any(|root| *root.path == *real);
        let before = self.before.iter().filter(|(path, _)| is_root && path.starts_with(real));
        let mut before: BTreeMap<_, _> =
            before.map(|(path, version)| (path.0.clone(), version)).collect();
        let (top, mut store, mut kept) = (version::open(top)?, None, Vec::new());
        let mut add = |path: PathBuf,
                       before: Option<&Version>,
                       after: Option<(Version, Vec<u8>)>|
         -> Result<()> {
            let (after, contents) = after.unzip();
            if before != after.as_ref() {
                let store = match &mut store {
                    Some(store) => store,
                    None => store.insert(self.store()?),
                };
                let change = Change {
                    path: OsText(path.clone()),
                    turn: self.turn.clone(),
                    before: before.cloned(),
                    after,
                };
                store.add(change, &contents.unwrap_or_default())?;
                kept.push(path);
            }
            Ok(())
        };
        let mut too_large = Vec::new();
        version::walk(&top, inside, |at, is_dir| {
            let path: PathBuf =
                real.join(at.strip_prefix(inside).unwrap_or(at)).components().collect();
            let is_anothers = !is_root && self.is_in_a_root(&path);
            let is_packages = is_dir && path.ends_with("node_modules");
            if is_anothers
                || is_packages
                || self.skipped.contains(&OsText(path.clone()))
                || !(is_dir || self.holds(&path) || path == real)
            {
                return Ok(false);
            }
            version::unlock(&top, at)?;
            match Version::read(&top, at) {
                Err(error) if error.kind() == ErrorKind::FileTooLarge => too_large.push(path),
                Ok(None) => {}
                after => add(path.clone(), before.remove(&path), after?)
                    .map_err(std::io::Error::other)?,
            }
            Ok(true)
        })
        .with_context(|| format!("cannot hold back {real:?}"))?;
        before.into_iter().try_for_each(|(path, version)| add(path, Some(version), None))?;
        store.map(|store| store.save()).transpose()?;
        if !too_large.is_empty() {
            let limit = version::MAX_BYTES >> 20;
            notes.push(format!(
                "The agent's {} is over {limit} MiB, and was not kept",
                show::listed(&too_large)
            ));
        }
        Ok([kept, too_large].concat())
    }

    /// Keeps what changed in the stand-ins that were mounted.
    pub fn collect_stand_ins(&self, notes: &mut Vec<String>) -> Result<()> {
        for (real, stand_in) in
            self.roots.iter().filter_map(|root| Some((&root.path, root.stand_in.as_ref()?)))
        {
            let (top, name) =
                stand_in.parent().zip(stand_in.file_name()).context("a stand-in has no name")?;
            self.keep(View { top, inside: name.as_ref(), real }, notes)?;
        }
        Ok(())
    }

    /// The places in `found` that are held back and were not protected.
    fn new_roots<'a>(
        &'a self,
        found: impl Iterator<Item = &'a Path>,
    ) -> impl Iterator<Item = &'a Path> {
        let absent = self.roots.iter().filter(|root| root.inode.is_none()).map(|root| &*root.path);
        let is_new = |path: &&Path| {
            !self.is_in_a_root(path)
                && !self.granted.iter().chain(&self.skipped).any(|it| path.starts_with(&**it))
        };
        found.filter(is_new).chain(absent).filter(|path| self.tree_of(path).is_some())
    }

    /// Keeps what changed in the private `copy` of `real`, in which the scan has `found` these.
    /// Returns the places that must stay behind.
    pub fn collect_copy(
        &self,
        real: &Path,
        copy: &Path,
        found: &Findings,
        notes: &mut Vec<String>,
    ) -> Result<Vec<PathBuf>> {
        let found: Vec<_> = found
            .of(Found::Held)
            .filter_map(|path| Some(real.join(path.strip_prefix(copy).ok()?)))
            .collect();
        let known = self.roots.iter().filter(|root| root.inode.is_some()).map(|root| &*root.path);
        let roots: Vec<_> = known
            .chain(self.new_roots(found.iter().map(PathBuf::as_path)))
            .map(PathBuf::from)
            .collect();
        for (path, inside) in
            roots.iter().filter_map(|path| Some((path, path.strip_prefix(real).ok()?)))
        {
            self.keep(View { top: copy, inside, real: path }, notes)?;
        }
        Ok(roots)
    }

    /// Whether `path`, which is of this `kind` in the copy, must not come back. `roots` are from
    /// [`Guard::collect_copy`].
    pub fn stays_behind(
        &self,
        path: &Path,
        kind: Option<rustix::fs::FileType>,
        roots: &[PathBuf],
    ) -> bool {
        let is_granted =
            |granted: &OsText| granted.starts_with(path) || path.starts_with(&**granted);
        // The scan does not see into a directory that the seat has closed, so the list counts too.
        let inside = self.tree_of(path).and_then(|tree| path.strip_prefix(tree).ok());
        let is_listed = inside.and_then(project_files::runs_as).is_some_and(|runs| runs.held);
        let is_a_way =
            kind == Some(rustix::fs::FileType::Symlink) && project_files::leads_to_held(path);
        let leads_to_a_grant =
            self.granted.iter().any(is_granted) && kind != Some(rustix::fs::FileType::Symlink);
        (is_listed || is_a_way || roots.iter().any(|root| path.starts_with(root)))
            && !leads_to_a_grant
    }

    /// Moves what the seat added to the real `tree`, in which the scan has `found` these.
    pub fn collect_in_place(
        &self,
        tree: &Path,
        found: &Findings,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        for real in self.new_roots(found.of(Found::Held).map(PathBuf::as_path)) {
            let Ok(inside) = real.strip_prefix(tree) else { continue };
            let handle = version::open(tree)?;
            for path in self.keep(View { top: tree, inside, real }, notes)? {
                let path = Path::new(".").join(path.strip_prefix(tree)?);
                let removed = version::unlock(&handle, path.parent().unwrap_or(&path))
                    .and_then(|()| handle.remove_file(&path));
                removed.with_context(|| {
                    format!("cannot hold back {:?}. Remove it", tree.join(&path))
                })?;
                // A directory that still holds something stays.
                let emptied = path
                    .ancestors()
                    .skip(1)
                    .take_while(|above| above.starts_with(Path::new(".").join(inside)));
                let _ = emptied.into_iter().try_for_each(|above| handle.remove_dir(above));
            }
        }
        Ok(())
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
            (!flagged.is_empty()).then(|| format!("Review before you build, install or check out: {}.", listed(&flagged))),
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
