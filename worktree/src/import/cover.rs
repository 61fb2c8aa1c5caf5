//! Keeps the seat's versions of held files out of the real HEAD and index too. From there a
//! `git stash` or `git checkout .` would put them in place.

use super::notes::Clash;
use super::work::{Work, empty_tree};
use super::{Imported, apply};
use crate::git::Git;
use crate::held::{Guard, History};
use crate::index::{Blob, Staged, raw_changes};
use crate::private::Checkout;
use crate::reflog::Entry;
use crate::state::Head;
use anyhow::Result;
use policy::project_files::{leads_to_held, runs_as};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const SUBJECT: &str = "Hold back files that run unasked";
const BODY: &str = "An agent changed them. `seatbox take` shows its changes, applies them and removes this commit.";

/// What each of two commits has, of the files in which they differ.
pub fn changed_files(
    git: &Git,
    old: Option<&String>,
    new: Option<&String>,
) -> Result<BTreeMap<PathBuf, [Option<Blob>; 2]>> {
    let empty = empty_tree(old.or(new).map_or(0, String::len));
    let [old, new] = [old, new].map(|commit| commit.map_or(empty, |id| id));
    let listed = git.output(&[
        "diff-tree",
        "-r",
        "-z",
        "--no-renames",
        "--ignore-submodules=none",
        old,
        new,
    ])?;
    Ok(raw_changes(&listed).collect())
}

/// Takes the seat's versions out of `work`: out of the index, and out of HEAD by one more commit.
pub fn hold_back(
    checkout: &Checkout,
    place: &Path,
    guard: &Guard,
    work: &mut Work,
    imported: &mut Imported,
) -> Result<Option<Clash>> {
    let git = &checkout.git;
    let history = History::new(checkout, place, guard, &work.first);
    let mut written = history.written(&work.commits())?;
    let (old, new) = (work.first.commit(), work.seat.commit().cloned());
    let mut in_head =
        if old == new.as_ref() { BTreeMap::new() } else { changed_files(git, old, new.as_ref())? };

    // A link such as `.github` makes what it leads to a held file.
    let staged = work.staged.iter().map(|(path, staged)| (path, staged.stages.values().next()));
    let versions = written.iter().map(|(path, blob)| (path, blob.as_ref())).chain(staged);
    let versions = versions.chain(in_head.iter().map(|(path, [_, blob])| (path, blob.as_ref())));
    let is_a_way = |(path, blob): &(&PathBuf, Option<&Blob>)| {
        blob.is_some_and(|blob| blob.mode == "120000") && leads_to_held(path)
    };
    let links: BTreeSet<_> = versions.filter(is_a_way).map(|(path, _)| path.clone()).collect();
    // What this seat could not write, a later one can.
    let is_held = |path: &Path| {
        guard.holds(&git.top.join(path))
            || links.contains(path)
            || (!checkout.can_write(path) && runs_as(path).is_some_and(|runs| runs.held))
    };
    let flagged = written
        .iter()
        .map(|(path, _)| path)
        .filter(|path| !is_held(path) && runs_as(path).is_some());
    imported.flagged.extend(flagged.cloned());
    written.retain(|(path, _)| is_held(path));
    in_head.retain(|path, _| is_held(path));
    let staged = work.staged.keys().filter(|path| is_held(path));
    let paths: BTreeSet<_> =
        written.iter().map(|(path, _)| path).chain(in_head.keys()).chain(staged).cloned().collect();
    if paths.is_empty() {
        return Ok(None);
    }
    let known = history.known(&paths)?;
    let is_known = |path: &PathBuf, blob: &Blob| known.contains(&(path.clone(), blob.clone()));
    written.retain(|(path, blob)| blob.as_ref().is_none_or(|blob| !is_known(path, blob)));
    imported.flagged.extend(written.iter().map(|(path, _)| path.clone()));
    guard
        .store()?
        .distrust(written.iter().filter_map(|(path, blob)| Some((path.clone(), blob.clone()?))))?;

    // A file that is gone is the seat's doing unless it is gone from a commit that it found.
    let (covered, found): (BTreeMap<_, _>, BTreeMap<_, _>) =
        in_head.into_iter().partition(|(path, [_, blob])| match blob {
            Some(blob) => !is_known(path, blob),
            None => written.contains(&(path.clone(), None)),
        });
    work.staged.retain(|path, Staged { stages, .. }| {
        let is_gone_from_head = found.get(path).is_some_and(|[_, blob]| blob.is_none())
            || git.top.join(path).symlink_metadata().is_err();
        !is_held(path)
            || (stages.values().all(|blob| is_known(path, blob))
                && (!stages.is_empty() || is_gone_from_head))
    });
    work.intended.retain(|path| !is_held(path));
    let risky = written.iter().map(|(path, _)| path).chain(covered.keys()).next();
    if let Some(path) = risky.filter(|_| !work.seat.unfinished.under_way().is_empty()) {
        return Ok(Some(Clash::Held(path.clone())));
    }
    let Some(tip) = new.filter(|_| !covered.is_empty()) else { return Ok(None) };

    // A second attempt must arrive at the same commit.
    let saved = place.join("cover");
    let cover = match fs::read_to_string(&saved) {
        Ok(id) if id.len() == tip.len() => id,
        _ => {
            let earlier = covered
                .iter()
                .map(|(path, [blob, _])| (path.clone(), Staged::of(blob.clone())))
                .collect();
            apply::commit_on(
                git,
                Some(&tip),
                &earlier,
                &format!("{SUBJECT}\n\n{BODY}"),
                place,
                tip.len(),
            )?
        }
    };
    fs::write(saved, &cover)?;
    guard.store()?.note_cover(&cover)?;
    match &mut work.seat.head {
        Head::On(name) => drop(work.seat.refs.insert(name.clone(), cover.clone())),
        Head::Detached(id) => id.clone_from(&cover),
    }
    for name in work.seat.branch().into_iter().chain(["HEAD".into()]) {
        work.logs.entry(name).or_default().push(Entry::by_seatbox(
            &tip,
            &cover,
            &format!("commit: {SUBJECT}"),
        ));
    }
    imported.flagged.extend(covered.into_keys());
    imported.covered = true;
    Ok(None)
}
