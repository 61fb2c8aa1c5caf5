//! `undo`.

use super::here::Here;
use crate::show;
use anyhow::Result;
use policy::text::{counted, listed};
use worktree::undo::Undone;

pub fn undo(Here { host, project, json }: &Here) -> Result<u8> {
    let undone = worktree::undo::undo(&host.places, project)?;
    show::report(
        *json,
        &undone,
        |Undone { run, redone, files, branch, commit, not_restored, stays, copies }| {
            let (did, again) = if *redone {
                ("Brought back", "undo it again")
            } else {
                ("Undid", "bring it back")
            };
            let on = branch.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
            let at = commit.as_ref().map(|id| format!(" at {id:.7}")).unwrap_or_default();
            let files = counted(files.len(), "file");
            show::out(format_args!(
                "{did} the run {run}: {files}, and HEAD is{on}{at}. To {again}: seatbox undo"
            ));
            if let Some(copies) = copies {
                show::note(format_args!(
                    "what it replaced or removed is in {}",
                    policy::shell_word(copies)
                ));
            }
            if !stays.is_empty() {
                let names = listed(stays.iter().map(|path| &**path));
                show::note(format_args!(
                    "These stay, since each is a repository, or was ignored before or after the run: {names}"
                ));
            }
            if !not_restored.is_empty() {
                let names = listed(not_restored.iter().map(|path| &**path));
                show::note(format_args!(
                    "These were uncommitted, and too large or too many to copy, so they could not be put back: {names}"
                ));
            }
        },
    );
    Ok(u8::from(!undone.not_restored.is_empty()))
}
