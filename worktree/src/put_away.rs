//! Removes a task's worktree and branch once its work is merged.

use crate::git::Git;
use crate::import::apply::{DROPPED, record};
use crate::project::Project;
use crate::task::{branch, remove_task, task_path};
use anyhow::{Result, ensure};

const MAX_DISCARDED: &str = "--max-count=200";

/// Fails if either has moved on from the `tip` that was merged. Commits that only their logs have are kept.
pub fn put_away(project: &Project, id: i64, tip: &str) -> Result<()> {
    let (git, worktree) = (Git::new(project, &project.checkout, &[])?, task_path(project, id));
    let (branch, has_worktree) = (branch(id), worktree.exists());
    let inside = if has_worktree { git.at(&worktree) } else { git.clone() };
    let now = git.object(&format!("refs/heads/{branch}"));
    ensure!(now.as_ref().is_none_or(|now| now == tip), "{branch} has moved");
    ensure!(
        !has_worktree || inside.object("HEAD").as_deref() == Some(tip),
        "its worktree has another commit checked out"
    );
    let logs = Vec::from_iter([&*branch].into_iter().chain(has_worktree.then_some("HEAD")));
    let logged = inside.output(&[&["rev-list", "--walk-reflogs"], &logs[..], &["--"]].concat());
    let asked = [logged.unwrap_or_default(), format!("^{tip}\n^HEAD\n").into()].concat();
    let discarded = git.fed(&["rev-list", MAX_DISCARDED, "--stdin"], &asked, None)?;
    let why = format!("discarded on {branch}");
    String::from_utf8_lossy(&discarded)
        .lines()
        .try_for_each(|id| record(&git, DROPPED, id, &why))?;
    remove_task(project, id)?;
    now.map(|_| git.output(&["branch", "--quiet", "-D", &branch])).transpose().map(drop)
}
