//! An execute seat's git: a private git directory before the turn, and its import afterwards.
//!
//! The host's git never reads a git directory that a seat could write. The [`Journal`] holds what
//! is needed to finish the import, so any later command can do that if the keeper is killed.

mod caches;
mod copy;
mod disarm;
mod git;
mod import;
mod inert;
mod journal;
mod measure;
mod private;
mod refs;
mod task;

pub use copy::Copy;
pub use journal::{Journal, recover};
pub use task::{branch, open_task, remove_task, task_path, tip, uncommitted};

use crate::project::Project;
use adapters::{Findings, Places, enclosing_checkout};
use anyhow::Result;
use git::Git;
use inert::Survey;
use sandbox::Policy;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Makes every checkout that the seat can write in inert, and gives it a git of its own in `dir`.
/// Returns the top of the checkout that has that git.
pub fn prepare(
    places: &Places,
    project: &Project,
    dir: &Path,
    writable: Vec<(PathBuf, Findings)>,
    policy: &mut Policy,
    journal: &mut Journal,
) -> Result<Option<PathBuf>> {
    let around = writable.iter().filter_map(|(tree, _)| Some(enclosing_checkout(tree)?.0));
    let within = writable
        .iter()
        .flat_map(|(_, found)| &found.repositories)
        .filter_map(|dot_git| dot_git.parent());
    let checkouts: BTreeSet<_> = around.chain(within).collect();
    let trees: Vec<_> = writable.iter().map(|(tree, _)| tree.clone()).collect();
    let own = enclosing_checkout(dir)
        .filter(|_| !trees.is_empty())
        .filter(|(top, _)| !places.holds_home(top));
    journal.refuse_if_planted(&checkouts)?;
    journal.entry.trees =
        writable.iter().map(|(tree, found)| disarm::Tree::new(tree, found)).collect();

    // Without git on the host there is nothing to keep inert, and `.git` stays read-only.
    let git = (!checkouts.is_empty()).then(|| Git::new(project, dir, &trees).ok()).flatten();
    for (git, top) in
        git.iter().flat_map(|git| checkouts.iter().map(move |top| (git.at(top), *top)))
    {
        let dirs = own.as_ref().filter(|(own, _)| *own == top).map(|(_, dirs)| dirs);
        let refs = dirs.map(|_| refs::start_listing(&git)).transpose()?;
        let survey = match Survey::take(&git) {
            Ok(survey) => survey,
            Err(error) if dirs.is_some() => return Err(error),
            // The person's own git stops at the same error, so it runs nothing here.
            Err(_) => continue,
        };
        for missing in survey.make_inert(places, top, policy)? {
            journal.hold_place(&missing)?;
        }
        if let Some((dirs, refs)) =
            dirs.zip(refs).filter(|_| dir == top || survey.tracks_anything_in(top, dir))
        {
            caches::show(places, project, dir, policy)?;
            if survey.is_midway(dirs) {
                crate::show::note(
                    "a merge or rebase is under way here, so git is read-only in the seat. It can edit the files; stage and continue yourself",
                );
                continue;
            }
            let place = journal.directory()?;
            journal.entry.checkout =
                Some(private::create(places, git, dirs, &survey, refs, &place, policy)?);
        }
    }
    journal.save()?;
    Ok(journal.entry.checkout.as_ref().map(|checkout| checkout.git.top.0.clone()))
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes))
}
