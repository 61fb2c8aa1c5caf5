//! Removes a task's worktree and branch, and keeps the commits that only their logs have.

use crate::git::Git;
use crate::import::apply::{DROPPED, record};
use crate::project::Project;
use crate::task::{branch, remove, task_path};
use anyhow::{Result, ensure};

const MAX_DISCARDED: &str = "--max-count=200";

/// Removes the worktree. The branch stays.
pub fn remove_task(project: &Project, id: i64) -> Result<()> {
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
    remove_task(project, id)?;
    now.map(|_| git.output(&["branch", "--quiet", "-D", &branch])).transpose().map(drop)
}
