//! `gc`: removes what is no longer needed, and never work that exists nowhere else.

use super::here::Here;
use crate::show;
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use policy::text;
use sandbox::scratch::{bytes_in, remove_tree};
use serde::Serialize;
use std::path::{Path, PathBuf};
use store::{Proposal, State};

const WORTH_NAMING: u64 = 1 << 20;

#[derive(Default, Serialize)]
struct Swept {
    removed: Vec<String>,
    kept: Vec<String>,
    /// Bytes.
    freed: u64,
}

impl Swept {
    /// Removes these `paths` if they are `due`, and says what they take either way.
    fn sweep(&mut self, what: &str, paths: &[PathBuf], is_due: bool) -> Result<()> {
        let size = paths.iter().map(|path| bytes_in(path)).sum();
        if !paths.iter().any(|path| path.exists()) {
            return Ok(());
        } else if is_due {
            for path in paths {
                remove_tree(path).with_context(|| format!("cannot remove {path:?}"))?;
            }
            self.note_removed(what, size);
        } else if size >= WORTH_NAMING {
            self.kept.push(format!("{what} ({}). --all removes that", ByteSize(size)));
        }
        Ok(())
    }

    fn note_removed(&mut self, what: &str, size: u64) {
        self.removed.push(format!("{what} ({})", ByteSize(size)));
        self.freed += size;
    }
}

/// With a `task`, removes its worktree whatever that holds, and nothing else.
pub fn gc(here: &Here, all: bool, task: Option<i64>) -> Result<()> {
    let mut swept = Swept::default();
    match task {
        Some(id) => {
            let task = here.project.board()?.task(id)?;
            ensure!(
                is_over(&task),
                "task {id} is {}. Once it has ended, merge, accept or reject it",
                task.state
            );
            sweep_task(here, &task, true, &mut swept)?
        }
        None => sweep_everything(here, all, &mut swept)?,
    }
    show::report(here.json, &swept, |Swept { removed, kept, .. }| {
        if removed.is_empty() && kept.is_empty() {
            show::note("there was nothing to remove");
        }
        removed.iter().for_each(|what| show::out(format_args!("removed {what}")));
        kept.iter().for_each(|what| show::out(format_args!("kept {what}")));
    });
    Ok(())
}

fn is_over(task: &Proposal) -> bool {
    matches!(task.state, State::Accepted | State::Declined)
}

fn sweep_task(here: &Here, task: &Proposal, all: bool, swept: &mut Swept) -> Result<()> {
    let (project, id) = (&here.project, task.id);
    let path = worktree::task_path(project, id);
    if !worktree::has_remains(project, id) {
        return Ok(());
    }
    // The journal keeps a runner out, should the task be queued again meanwhile.
    let journal = worktree::Journal::for_task(&here.host.places, project, id)?;
    match worktree::unique_files(project, id) {
        Ok(files) if !all && !files.is_empty() => swept.kept.push(format!(
            "the worktree of task {id}, which has the only copy of {}. It is {}, and --task {id} removes it",
            text::listed(files),
            policy::shell_word(&path)
        )),
        Err(error) if !all => swept.kept.push(format!("the worktree of task {id}: {error:#}")),
        _ => {
            let layers = worktree::warm::layers_of(project, &path);
            let size = layers.iter().chain([&path]).map(|path| bytes_in(path)).sum();
            let merged = task.measured.as_ref().filter(|_| task.merged.is_some());
            // A branch with work that was not merged stays.
            if merged.is_none_or(|it| worktree::put_away(project, id, &it.tip).is_err()) {
                worktree::remove_task(project, id)?;
            }
            swept.note_removed(&format!("the worktree of task {id}"), size);
        }
    }
    journal.close(Default::default());
    Ok(())
}

fn sweep_everything(here: &Here, all: bool, swept: &mut Swept) -> Result<()> {
    let Here { host, project, .. } = here;
    worktree::trash::empty(project)?;
    worktree::Preview::clear(project)?;
    // `run` keeps a cache for a repository that has no board.
    if project.board_path().exists() {
        let tasks = project.board()?.proposals(u32::MAX)?;
        tasks
            .iter()
            .filter(|it| is_over(it))
            .try_for_each(|it| sweep_task(here, it, all, swept))?;
    }
    swept.sweep(
        "the layers of worktrees that have gone",
        &worktree::warm::orphans(project),
        true,
    )?;
    let (slots, _locks): (Vec<_>, Vec<_>) = worktree::caches::idle_slots(project).unzip();
    swept.sweep("what seats have added to the package caches", &slots, all)?;
    for (copy, of) in worktree::idle_copies() {
        let is_ours = project.trees.iter().chain([&project.state]).any(|top| of.starts_with(top));
        if is_ours || !of.exists() {
            let what = format!("the private copy of {}", policy::shell_word(&of));
            swept.sweep(&what, &[copy], all || !of.exists())?;
        }
    }
    swept.sweep("an earlier release's package caches", &[project.state.join("cache")], true)?;
    let caches = [
        (host.places.unpacked.clone(), "the CLIs' unpacked code"),
        (host.places.state.join("listings"), "an earlier release's listings of directories"),
        (host.places.state.join("refused"), "an earlier release's lists of refusals"),
        (worktree::before::place(project), "uncommitted files as they were before recent runs"),
    ];
    for (path, what) in caches.into_iter().filter(|_| all) {
        swept.sweep(what, &[path], true)?;
    }
    // One that outlasted a thousand later turns was passed over then.
    for number in
        store::TurnLog::numbers(&host.places.state).into_iter().skip(store::KEPT_LOGS as usize)
    {
        store::TurnLog::forget(&host.places.state, number);
    }
    let has_entries =
        |path: &Path| path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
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
    Ok(())
}
