//! Puts in place the held versions that the repository already had.

use super::store::{Change, Store};
use super::{Guard, History, Kind};
use crate::git::{fields, joined, path_of};
use crate::index::{Blob, Staged};
use crate::private::Checkout;
use crate::version::Version;
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

impl Guard {
    /// Puts in place the versions that the repository already had, as after a `git switch`.
    pub fn release(
        &self,
        checkout: &Checkout,
        place: &Path,
        staged: &BTreeMap<PathBuf, Staged>,
    ) -> Result<()> {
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
                    None => staged.get(&path).is_some_and(|staged| staged.stages.is_empty()),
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
        let stale: Vec<_> =
            pinned.filter(|path| staged.contains_key(*path) && !paths.contains(*path)).collect();
        if !stale.is_empty() {
            let edited =
                git.fed(&["ls-files", "--modified", "-z"], b"", Some(&place.join("index")))?;
            let stale =
                stale.into_iter().filter(|path| !fields(&edited).any(|one| path_of(one) == *path));
            let (gone, changed): (Vec<_>, Vec<_>) =
                stale.partition(|path| staged[*path].stages.is_empty());
            gone.into_iter().try_for_each(|path| std::fs::remove_file(git.top.join(path)))?;
            let changed = changed.into_iter().filter(|path| staged[*path].stages.contains_key(&0));
            git.fed(&["checkout-index", "--force", "-z", "--stdin"], &joined(changed), None)?;
        }
        Ok(())
    }
}

/// How git would store `version` at `path`.
fn blob_of(checkout: &Checkout, store: &Store, path: &Path, version: &Version) -> Result<Blob> {
    let mut command = checkout.git.command(&["hash-object"]);
    match version.kind {
        Kind::Link => command.arg("--no-filters"),
        _ => command.arg("--path").arg(path),
    };
    let id = crate::git::Running::start(command.arg("--").arg(store.file(version)))?.finish()?;
    Ok(Blob { mode: version.git_mode().into(), id: String::from_utf8(id)?.trim().into() })
}
