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

/// Whether the task has a worktree, or what a removal by hand or an interrupted one leaves: git's entry for it,
/// or the branch.
pub fn has_remains(project: &Project, id: i64) -> bool {
    let path = task_path(project, id);
    [path.with_extension("ready"), mark(project, id), path].iter().any(|it| it.exists())
}

fn marked(project: &Project, id: i64, removal: impl FnOnce() -> Result<()>) -> Result<()> {
    // A disk that is too full for the mark must not stop what would free it.
    let made = fs::write(mark(project, id), "");
    let result = removal();
    result.and(made.map_or(Ok(()), |()| Ok(fs::remove_file(mark(project, id))?)))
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
    // Git has the worktree's HEAD under this name even if the directory was deleted.
    let head = format!("worktrees/task-{id}/HEAD");
    let logs = [(&inside, "HEAD"), (&git, &head)]
        .into_iter()
        .flat_map(|(git, name)| [log_of(git, name), git.output(&["rev-parse", "--verify", name])])
        .chain([log_of(&git, &branch)]);
    let logged = Vec::from_iter(logs.flatten().flatten());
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
