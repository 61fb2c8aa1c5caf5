//! Checks a worktree's submodules out, as linked worktrees of those that the checkout has.

use crate::layers::is_plain;
use crate::{Git, index, task};
use anyhow::Result;
use policy::{GitDirs, OsText, shell_word};
use std::path::{Path, PathBuf};

/// The worktree, or a submodule in it.
pub struct Tree {
    /// From the worktree's top.
    pub path: PathBuf,
    /// Its index, as [`index::LIST`] gives that.
    pub listing: Vec<u8>,
}

/// `git` is the checkout's. Returns the worktree's own tree first.
pub fn check_out(git: &Git, worktree: &Path, notes: &mut Vec<String>) -> Result<Vec<Tree>> {
    let (mut trees, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(path) = pending.pop() {
        let listing = git.at(&worktree.join(&path)).output(&index::LIST)?;
        for entry in index::entries(&listing).filter(|entry| entry.is_submodule()) {
            let inside = path.join(entry.path());
            let (source, place) = (git.at(&git.top.join(&inside)), worktree.join(&inside));
            let has_it = GitDirs::of(&source.top).is_some_and(|dirs| dirs.belongs_to(&source.top));
            let Some((_, commit)) = entry.staged().filter(|_| has_it && is_plain(&place)) else {
                continue;
            };
            if source.object(&format!("{}^{{commit}}", commit.id)).is_none() {
                let inside = shell_word(&inside);
                notes.push(format!("The task lacks the submodule {inside}, whose commit the checkout does not have. Run `git submodule update` before the next task"));
                continue;
            }
            if !place.join(".git").exists() {
                // The second `--force` takes over the entry of a removed worktree at that path.
                let add = [
                    "worktree",
                    "add",
                    "--quiet",
                    "--force",
                    "--force",
                    "--no-checkout",
                    "--detach",
                ];
                source
                    .output(&[&add.map(Path::new)[..], &[&place, commit.id.as_ref()]].concat())?;
            }
            if GitDirs::of(&place).is_some_and(|dirs| !dirs.own.join("index").exists()) {
                task::write_files(&git.at(&place))?;
            }
            pending.push(inside);
        }
        trees.push(Tree { path, listing });
    }
    Ok(trees)
}

/// After the repository has moved. If this fails, git in the seat says which submodule is lost.
pub fn relink(git: &Git, worktree: &Path, submodules: &[OsText]) {
    for inside in submodules {
        let (source, place) = (git.at(&git.top.join(&**inside)), worktree.join(&**inside));
        let has_it = GitDirs::of(&source.top).is_some_and(|dirs| dirs.belongs_to(&source.top));
        if has_it && is_plain(&place) && GitDirs::of(&place).is_none() {
            let _ = source.output(&["worktree".as_ref(), "repair".as_ref(), &*place]);
        }
    }
}
