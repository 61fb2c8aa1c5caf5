//! Adds worktrees to git's list and removes them, one at a time: git trips over an entry that is half
//! written or half removed.

use crate::git::{Git, Running};
use anyhow::{Context, Result};
use policy::private_directory;
use sandbox::scratch::remove_tree;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// The place of one worktree. While this lives, no other of the project's is added or removed.
pub(crate) struct Registration {
    git: Git,
    path: PathBuf,
    lock: File,
}

impl Registration {
    pub fn lock(git: &Git, path: &Path) -> Result<Self> {
        private_directory(path.parent().unwrap_or(path))?;
        let name = path.with_file_name("lock");
        let lock = File::options().read(true).append(true).create(true).open(&name);
        let lock = lock.with_context(|| format!("cannot write {name:?}"))?;
        lock.lock()?;
        Ok(Self { git: git.clone(), path: path.into(), lock })
    }

    /// Makes the worktree anew, with no files in it. `at` is a branch, or `--detach` and a commit.
    pub fn add(&self, at: &[&str]) -> Result<()> {
        self.discard()?;
        self.run(&["worktree", "add", "--quiet", "--no-checkout"], at)
    }

    pub fn discard(&self) -> Result<()> {
        let path = &self.path;
        // Neither the mark nor git's entry is there before a task's first turn.
        let _ = fs::remove_file(path.with_extension("ready"));
        remove_tree(path).with_context(|| format!("cannot remove {path:?}"))?;
        let _ = self.run(&["worktree", "remove", "--force", "--force"], &[]);
        Ok(())
    }

    /// Git goes on if seatbox is killed. It has the lock as its input, so whoever clears up waits for it.
    fn run(&self, before: &[&str], after: &[&str]) -> Result<()> {
        let mut command = self.git.command(before);
        command.arg(&self.path).args(after).stdin(self.lock.try_clone()?);
        Running::start(&mut command)?.finish().map(drop)
    }
}
