//! Adds a seat's reflogs and stashes to the real repository, and keeps what they would drop.

use super::apply;
use super::landing::{Landing, starts};
use super::work::Work;
use crate::git::Git;
use crate::reflog;
use crate::state::State;
use anyhow::Result;
use policy::GitDirs;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// `has_head` says that the real HEAD is as the seat left it.
pub fn add(
    git: &Git,
    place: &Path,
    dirs: &GitDirs,
    work: &Work,
    now: &State,
    landing: &Landing,
    has_head: bool,
) -> Result<()> {
    let Work { first, seat, logs, .. } = work;
    let mut unlogged: BTreeSet<&String> = BTreeSet::new();
    // A second attempt must not add them again.
    let logged = place.join("logged");
    for (name, entries) in logs.iter().filter(|_| !logged.exists()) {
        let landed = landing.diverted.get(name).map_or(name, |diverted| &diverted.to);
        let is_in_place =
            landing.changes.contains_key(landed) || now.refs.get(name) == seat.refs.get(name);
        // Git has no command that adds to a log which is not a plain file.
        match (starts(name, "refs/"), dirs.common.join("reftable").exists()) {
            (false, false) if has_head => reflog::splice(&dirs.own, name.as_ref(), entries)?,
            (true, false) if is_in_place => reflog::splice(&dirs.common, landed.as_ref(), entries)?,
            _ => unlogged.extend(entries.iter().flat_map(reflog::Entry::ids)),
        }
    }
    unlogged.retain(|id| ![first.commit(), seat.commit()].contains(&Some(id)));
    let autostashes = seat.unfinished.autostashes().filter(|_| !has_head);
    let unlogged: Vec<String> =
        unlogged.into_iter().cloned().chain(autostashes.map(Into::into)).collect();
    if let Some(tree) = unlogged.first().and_then(|id| git.object(&format!("{id}^{{tree}}"))) {
        let message = "The parents of this commit are all that an agent had checked out";
        apply::record(
            git,
            apply::DROPPED,
            &apply::commit(git, &tree, &unlogged, message)?,
            message,
        )?;
    }
    fs::write(logged, "")?;
    // Those that are at the bottom of both lists, in the same order, stay where they are.
    let mut rest = first.stashes.iter().rev();
    let stay = seat.stashes.iter().rev().take_while(|stash| rest.any(|one| one == *stash)).count();
    let (added, staying) = seat.stashes.split_at(seat.stashes.len() - stay);
    let dropped: Vec<_> = first.stashes.iter().filter(|stash| !staying.contains(stash)).collect();
    apply::set_stashes(git, &now.stashes, &dropped, &Vec::from_iter(added))
}
