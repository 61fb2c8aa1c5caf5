//! The end of a turn, for its files: what comes back, in which order. It can be repeated.

use crate::disarm::{Disarmed, Tree};
use crate::git::{fields, path_of};
use crate::held::Keeping;
use crate::import::{Imported, import};
use crate::journal::{Closing, Collected, Entry};
use crate::private::Checkout;
use crate::{filters, index, undo};
use anyhow::Result;
use policy::{OsText, Places, short_name, text};
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// `place` is the journal's directory, and `neighbours` gives the trees of other turns.
pub fn collect(
    places: &Places,
    entry: &Entry,
    place: &Path,
    neighbours: impl Fn() -> Vec<Tree>,
) -> Result<Collected> {
    let Entry { trees, checkout, guard, before, .. } = entry;
    let top = checkout.as_ref().map(|checkout| &checkout.git.top);
    let top = top.or(trees.first().map(|tree| &tree.path)).map_or(Path::new(""), |top| top);
    let name = format!("{}-{}", short_name(top), &sandbox::random_token()[..8]);
    let kept = places.state.join("kept").join(name);

    // This is done once. A later attempt would take the person's new files for the seat's.
    let done = place.join("files.json");
    let (mut notes, changed): (Vec<String>, Vec<OsText>) =
        match fs::read(&done).ok().and_then(|text| serde_json::from_slice(&text).ok()) {
            Some(earlier) => earlier,
            None => {
                let result = collect_files(
                    places,
                    entry,
                    place,
                    top,
                    &kept.with_extension("files"),
                    neighbours,
                )?;
                checkout.as_ref().map(|_| fs::write(done, text::json_text(&result))).transpose()?;
                result
            }
        };
    let mut changed: Vec<_> = changed.into_iter().map(|path| path.0).collect();

    tracing::info!("brought the files back");
    let (mut imported, mut summary) = (Imported::default(), String::new());
    if let Some(checkout) = checkout.as_ref().filter(|_| entry.throwaway.is_none()) {
        imported = import(checkout, guard.as_ref(), place, &kept, entry.task.is_some())?;
        tracing::info!(applied = imported.refusal.is_none(), "imported the git work");
        let applied = guard.as_ref().filter(|_| imported.refusal.is_none());
        applied.map(|guard| guard.release(checkout, place, &imported.staged)).transpose()?;
        notes.append(&mut imported.notes);
        notes.extend(filters::missing_large_files(checkout, imported.staged.keys()));
        let is_submodule = |staged: &index::Staged| {
            staged.stages.values().any(|blob| blob.mode == index::SUBMODULE)
        };
        if imported.staged.values().any(is_submodule) {
            notes.push("A seat cannot change what a submodule has checked out. To bring them in line: git submodule update".into());
        }
        refresh(checkout, &imported);
        if let Some(before) = before {
            match undo::record(checkout, place, before, &imported) {
                Ok(changed) => summary = changed.unwrap_or_default(),
                Err(error) => notes.push(format!("this run cannot be undone: {error:#}")),
            }
            before.prune(top);
        }
        changed = uncommitted(checkout, changed);
    }
    let flagged = imported.flagged.iter().map(|path| top.join(path)).chain(changed).collect();
    let held = guard.as_ref().map(|guard| guard.summary(top, flagged, imported.covered));
    let (held, Imported { refusal: problem, unsigned, .. }) =
        (held.transpose()?.flatten(), imported);
    notes.extend(held.clone());
    notes.extend(Some(unsigned.clone()).filter(|it| !it.is_empty()));
    Ok(Collected {
        notes,
        problem,
        closing: Closing { changed: before.as_ref().map(|_| summary), unsigned, held },
    })
}

/// Brings the files back and makes them harmless. Returns notes, and the flagged files that changed.
fn collect_files(
    places: &Places,
    entry: &Entry,
    place: &Path,
    top: &Path,
    kept: &Path,
    neighbours: impl Fn() -> Vec<Tree>,
) -> Result<(Vec<String>, Vec<OsText>)> {
    let Entry { trees, checkout, copy, guard, before, held, .. } = entry;
    let mut keeping = guard.as_ref().map(|guard| Keeping::new(guard, kept));
    let (mut notes, mut changed) = (Vec::new(), Vec::new());
    let base = |path: &Path| {
        let inside = path.strip_prefix(top).ok()?;
        let uncommitted = before.as_ref().and_then(|before| before.contents(inside));
        uncommitted.or_else(|| staged_contents(checkout.as_ref()?, place, inside))
    };
    let mut outcome = copy
        .as_ref()
        .map_or(Ok(()), |copy| copy.bring_back(places, keeping.as_mut(), &base, kept, &mut notes));
    // What has come back must be made harmless even if the rest has not.
    for tree in trees {
        let Disarmed { aside, found, failure } = tree
            .disarm(places)
            .unwrap_or_else(|error| Disarmed { failure: Some(error), ..Disarmed::default() });
        if !aside.is_empty() {
            let renamed = text::listed(aside);
            notes.push(format!(
                "the seat made files that git or Mooting would obey. They were renamed: {renamed}"
            ));
        }
        changed.extend(guard.iter().flat_map(|guard| guard.changed(&found)).map(OsText));
        let is_in_place = !copy.as_ref().is_some_and(|copy| copy.covers(&tree.path));
        let uncovered =
            guard.iter().filter(|_| is_in_place).flat_map(|guard| guard.new_secrets(&found));
        if let uncovered @ [_, ..] = &Vec::from_iter(uncovered)[..] {
            notes.push(format!(
                "These look secret, and were not hidden because they appeared during the run: {}",
                text::listed(uncovered)
            ));
        }
        let moved = keeping
            .as_mut()
            .filter(|_| is_in_place)
            .map_or(Ok(()), |it| it.in_place(&tree.path, &found));
        outcome = outcome.and(failure.map_or(moved, Err));
    }
    // Removing a directory would unfreeze it for another seat that is working there.
    let is_shared = |held: &&OsText| neighbours().iter().any(|tree| held.starts_with(&*tree.path));
    // One that the person has put something in stays.
    for held in held.iter().rev().filter(|held| !is_shared(held)) {
        let is_empty = held.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() == 0)
            && held.canonicalize().is_ok_and(|real| real == held.0);
        let _ = if is_empty { fs::remove_file(&**held) } else { fs::remove_dir(&**held) };
    }
    outcome?;
    keeping.as_mut().map(Keeping::stand_ins).transpose()?;
    notes.extend(keeping.into_iter().flat_map(|keeping| keeping.notes));
    Ok((notes, changed))
}

/// The file at `path` as the person's index had it before the turn.
fn staged_contents(Checkout { git, .. }: &Checkout, place: &Path, path: &Path) -> Option<Vec<u8>> {
    git.fed(
        &["cat-file", "--filters", &format!(":0:{}", path.to_str()?)],
        b"",
        Some(&place.join("index")),
    )
    .ok()
}

/// Has git note the times of the files that were staged. Until then, some commands take them for
/// changed. The person's next `git status` does the same, so a failure costs nothing.
fn refresh(Checkout { git, .. }: &Checkout, imported: &Imported) {
    const MOST_BY_NAME: usize = 50;
    let present = imported.staged.iter().filter(|(_, staged): &(_, &index::Staged)| {
        !staged.skipped && staged.stages.contains_key(&0)
    });
    let _ = match present.map(|(path, _)| path).collect::<Vec<_>>() {
        paths if paths.is_empty() => return,
        paths if paths.len() <= MOST_BY_NAME => git.fed(
            &["add", "--refresh", "--pathspec-from-file=-", "--pathspec-file-nul"],
            &super::git::joined(paths),
            None,
        ),
        _ => git.output(&["update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh"]),
    };
}

/// Those of `paths` that git does not have as they are, and does not ignore. If it cannot say, all.
fn uncommitted(Checkout { git, .. }: &Checkout, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let inside: Vec<_> =
        paths.iter().filter_map(|path| path.strip_prefix(&*git.top).ok()).collect();
    let listed = (!inside.is_empty()).then(|| git.start_status(&inside)?.finish());
    if let Some(Ok(listed)) = listed {
        let listed: BTreeSet<_> = fields(&listed)
            .filter_map(|line| Some(git.top.join(path_of(line.get(3..)?))))
            .collect();
        paths.retain(|path| {
            !path.starts_with(&*git.top)
                || path.ancestors().any(|above| listed.contains(above))
                || path.is_dir()
        });
    }
    paths
}
