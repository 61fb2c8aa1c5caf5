//! Removes a task's worktree and branch, and keeps the commits that only their logs have.

use crate::git::Git;
use crate::import::apply::{DROPPED, record};
use crate::project::Project;
use crate::task::{branch, remove, task_path};
use anyhow::{Result, ensure};
use std::fs;
use std::path::PathBuf;

const MAX_DISCARDED: &str = "--max-count=200";

/// A file that is there from the first step of a removal to its last.
fn mark(project: &Project, id: i64) -> PathBuf {
    task_path(project, id).with_extension("removing")
}

/// Whether a removal was cut short, so that git may have the worktree's entry or the branch still.
pub fn is_half_removed(project: &Project, id: i64) -> bool {
    mark(project, id).exists()
}

fn marked(project: &Project, id: i64, removal: impl FnOnce() -> Result<()>) -> Result<()> {
    // A disk that is too full for the mark must not stop what would free it.
    let made = fs::write(mark(project, id), "");
    removal()?;
    Ok(made.map_or(Ok(()), |()| fs::remove_file(mark(project, id)))?)
}

/// Removes the worktree. The branch stays.
pub fn remove_task(project: &Project, id: i64) -> Result<()> {
    marked(project, id, || remove_worktree(project, id))
}

fn remove_worktree(project: &Project, id: i64) -> Result<()> {
    let (git, worktree) = (Git::new(project, &project.checkout, &[])?, task_path(project, id));
    // Either may have no log, and a worktree may be damaged.
    let log_of = |git: &Git, name: &str| git.output(&["rev-list", "--walk-reflogs", name, "--"]);
    let (branch, inside) = (branch(id), git.at(&worktree));
    let logs =
        [log_of(&git, &branch), log_of(&inside, "HEAD"), inside.output(&["rev-parse", "HEAD"])];
    let logged = Vec::from_iter(logs.into_iter().flatten().flatten());
    let discarded =
        git.fed(&["rev-list", MAX_DISCARDED, "--stdin", "--not", "--branches"], &logged, None)?;
    let why = format!("discarded on {branch}");
    String::from_utf8_lossy(&discarded)
        .lines()
        .try_for_each(|id| record(&git, DROPPED, id, &why))?;
    remove(project, &worktree)
}

/// Removes the branch too. It fails, and removes nothing, if that has moved from the `tip` that was merged.
pub fn put_away(project: &Project, id: i64, tip: &str) -> Result<()> {
    let (git, branch) = (Git::new(project, &project.checkout, &[])?, branch(id));
    let now = git.object(&format!("refs/heads/{branch}"));
    ensure!(now.as_ref().is_none_or(|now| now == tip), "{branch} has moved");
    marked(project, id, || {
        remove_worktree(project, id)?;
        now.map(|_| git.output(&["branch", "--quiet", "-D", &branch])).transpose().map(drop)
    })
}
