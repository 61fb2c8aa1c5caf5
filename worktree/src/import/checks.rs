//! What must be asked of the real repository before a seat's work is applied to it.

use super::cover;
use super::landing::{Facts, short};
use super::notes::Clash;
use super::work::Work;
use crate::git::{Git, path_of, split_at};
use crate::git_files::read;
use crate::index::{self, Staged};
use crate::private::Checkout;
use crate::state::{Head, State, is_well_formed};
use crate::unfinished::Unfinished;
use anyhow::Result;
use policy::GitDirs;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Finds a file that the seat could not write, and that its HEAD has changed all the same.
pub fn outside_the_grant(checkout: &Checkout, work: &Work) -> Result<Option<Clash>> {
    let (old, new) = (work.first.commit(), work.seat.commit());
    if old == new || checkout.can_write_all() {
        return Ok(None);
    }
    let changed = cover::changed_files(&checkout.git, old, new)?;
    Ok(changed.into_keys().find(|path| !checkout.can_write(path)).map(Clash::NotGranted))
}

/// Finds what no checkout can be left at.
pub fn unusable(Work { first, seat, .. }: &Work, facts: &Facts) -> Option<Clash> {
    // Git would apply them later, to any file at all.
    let is_new_patch = |(path, bytes): (&PathBuf, _)| {
        Unfinished::is_patch(path) && first.unfinished.0.get(path) != Some(bytes)
    };
    match seat.commit() {
        Some(id) if facts.not_commits.contains(id) => Some(Clash::NoBranch),
        _ => seat.unfinished.0.iter().any(is_new_patch).then_some(Clash::Patches),
    }
}

pub fn facts(git: &Git, work: &Work) -> Result<Facts> {
    let (Work { first, seat, .. }, mut facts) = (work, Facts::default());
    let changed = seat.refs.iter().filter(|(name, id)| first.refs.get(*name) != Some(id));
    let logged = work.logs.values().flatten().flat_map(|entry| entry.ids());
    let stashed = seat.stashes.iter().map(|stash| &stash.id);
    let ids: BTreeSet<_> = changed
        .clone()
        .map(|(_, id)| id)
        .chain(seat.commit())
        .chain(logged)
        .chain(stashed)
        .collect();
    let new = changed
        .map(|(name, _)| name)
        .filter(|name| is_well_formed(name) && !first.refs.contains_key(*name));
    let names: Vec<_> = new.map(|name| short(name)).collect();
    let asked: String = ids.iter().copied().chain(&names).map(|line| format!("{line}\n")).collect();
    let answers = git.fed(&["cat-file", "--batch-check=%(objecttype)"], asked.as_bytes(), None)?;
    let answers = String::from_utf8(answers)?;
    let mut answers = answers.lines();
    for (id, kind) in ids.into_iter().zip(answers.by_ref()) {
        facts.not_commits.extend((kind != "commit").then(|| id.clone()));
    }
    for (name, kind) in names.into_iter().zip(answers) {
        facts.taken.extend((!kind.ends_with(" missing")).then_some(name));
    }
    if seat.branch().is_some_and(|branch| Some(&branch) != first.branch().as_ref()) {
        // Each worktree is a line "worktree PATH", and then lines such as "branch NAME".
        let (listed, mut is_ours) = (git.output(&["worktree", "list", "--porcelain"])?, false);
        for (key, value) in listed.split(|byte| *byte == b'\n').map(|line| split_at(line, b' ')) {
            is_ours = if key == b"worktree" { path_of(value) == &*git.top } else { is_ours };
            facts.elsewhere.extend((key == b"branch" && !is_ours).then(|| path_of(value).into()));
        }
    }
    Ok(facts)
}

/// What the person did meanwhile that the seat's work cannot be laid over. `head` is where that
/// would leave HEAD. What is already as the seat left it is no obstacle.
pub fn meanwhile(
    checkout: &Checkout,
    place: &Path,
    dirs: &GitDirs,
    work: &Work,
    now: &State,
    head: &Head,
    resumed: bool,
) -> Result<Option<Clash>> {
    let Work { first, seat, staged, .. } = work;
    let (under_way, branch) = (now.unfinished.under_way(), first.branch().unwrap_or_default());
    let is_moved =
        [first, seat].iter().all(|state| state.refs.get(&branch) != now.refs.get(&branch));
    // An interrupted attempt may have written only some of those files.
    if !resumed
        && under_way != first.unfinished.under_way()
        && under_way != seat.unfinished.under_way()
    {
        return Ok(Some(Clash::UnderWay));
    } else if now.head != first.head && now.head != *head {
        return Ok(Some(Clash::Switched));
    } else if is_moved && work.moves_head() {
        return Ok(Some(Clash::Moved));
    } else if staged.is_empty() || read(&dirs.own, "index") == read(place, "index") {
        return Ok(None);
    }
    let (git, before) = (&checkout.git, place.join("index"));
    let theirs =
        index::differences(&git.fed(&index::LIST, b"", Some(&before))?, &git.output(&index::LIST)?);
    let overlaps = |(path, [before, after]): &(&PathBuf, &[Staged; 2])| {
        let is_there = |ours: &Staged| !ours.stages.is_empty() && !after.stages.is_empty();
        let above = path.ancestors().skip(1).filter_map(|above| staged.get(above));
        let beneath =
            staged.range((*path).clone()..).take_while(|(ours, _)| ours.starts_with(path));
        let mut nested =
            above.chain(beneath.filter(|(ours, _)| ours != path).map(|(_, ours)| ours));
        before.stages != after.stages
            && (staged.get(*path).is_some_and(|ours| ours.stages != after.stages)
                || nested.any(is_there))
    };
    Ok(theirs.iter().find(overlaps).map(|(path, _)| Clash::Staged(path.clone())))
}
