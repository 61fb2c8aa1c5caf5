//! `gc`: removes what is no longer needed, and never work that exists nowhere else.

use super::here::Here;
use crate::show;
use anyhow::{Context, Result};
use policy::text;
use serde::Serialize;
use store::State;

#[derive(Default, Serialize)]
struct Swept {
    removed: Vec<String>,
    kept: Vec<String>,
}

pub fn gc(Here { host, project, json }: &Here, all: bool) -> Result<()> {
    let mut swept = Swept::default();
    // `run` keeps a cache for a repository that has no board.
    let board = project.board_path().exists().then(|| project.board()).transpose()?;
    for task in
        board.iter().map(|board| board.proposals(u32::MAX)).next().transpose()?.unwrap_or_default()
    {
        let (id, path) = (task.id, worktree::task_path(project, task.id));
        if !matches!(task.state, State::Accepted | State::Declined) || !path.exists() {
            continue;
        }
        // The journal keeps a runner out, should the task be queued again meanwhile.
        let journal = worktree::Journal::for_task(&host.places, project, id)?;
        match worktree::unique_files(project, id) {
            Ok(files) if !all && !files.is_empty() => swept.kept.push(format!(
                "the worktree of task {id}, which has the only copy of {}. It is {}, and --all removes it",
                text::listed(files),
                policy::shell_word(&path)
            )),
            Err(error) if !all => swept.kept.push(format!("the worktree of task {id}: {error:#}")),
            _ => {
                worktree::remove_task(project, id)?;
                swept.removed.push(format!("the worktree of task {id}"));
            }
        }
        journal.close(Default::default());
    }
    let caches = [
        (project.state.join("cache"), "the package caches"),
        (host.places.unpacked.clone(), "the CLIs' unpacked code"),
        (host.places.state.join("listings"), "an earlier release's listings of directories"),
        (host.places.state.join("refused"), "an earlier release's lists of refusals"),
        (worktree::before::place(project), "uncommitted files as they were before recent runs"),
    ];
    for (path, what) in caches.into_iter().filter(|(path, _)| all && path.exists()) {
        sandbox::scratch::remove_tree(&path).with_context(|| format!("cannot remove {path:?}"))?;
        swept.removed.push(what.into());
    }
    // One that outlasted a thousand later turns was passed over then.
    for number in
        store::TurnLog::numbers(&host.places.state).into_iter().skip(store::KEPT_LOGS as usize)
    {
        store::TurnLog::forget(&host.places.state, number);
    }
    let has_entries =
        |path: &std::path::Path| path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    let before = worktree::before::place(project);
    if has_entries(&before) {
        swept.kept.push(format!(
            "uncommitted files as they were before recent runs, in {}. --all removes them",
            before.display()
        ));
    }
    let aside = host.places.state.join("kept");
    if has_entries(&aside) {
        swept
            .kept
            .push(format!("work that was not imported, in {}. Remove it by hand", aside.display()));
    }
    show::report(*json, &swept, |Swept { removed, kept }| {
        removed.iter().for_each(|what| show::out(format_args!("removed {what}")));
        kept.iter().for_each(|what| show::out(format_args!("kept {what}")));
    });
    Ok(())
}
