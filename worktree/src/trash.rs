//! Moves a worktree away before it is removed, so that an interruption leaves it whole or gone. A large one is
//! removed after the command has returned, since that takes as long as checking it out.

use crate::project::Project;
use policy::{GitDirs, private_directory};
use sandbox::scratch::remove_tree;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

const TRASH: &str = "trash";
/// An index of this size lists about 5,000 files.
const LARGE_INDEX: u64 = 512 << 10;

/// Moves `worktree` out of the way, and removes it or starts its removal.
pub(crate) fn throw_away(project: &Project, worktree: &Path) -> io::Result<()> {
    let index = GitDirs::of(worktree).and_then(|dirs| dirs.own.join("index").metadata().ok());
    let is_small = index.is_none_or(|index| index.len() < LARGE_INDEX);
    let trash = project.state.join(TRASH);
    private_directory(&trash).map_err(io::Error::other)?;
    let place = trash.join(sandbox::random_token());
    fs::rename(worktree, &place)?;
    // A checkout that has outlived its keeper may still be writing there.
    if is_small && remove_tree(&place).is_ok() { Ok(()) } else { empty(project) }
}

/// Starts the removal, also of what an interrupted one has left.
pub fn empty(project: &Project) -> io::Result<()> {
    let entries = project.state.join(TRASH).read_dir().into_iter().flatten().flatten();
    let trees = Vec::from_iter(entries.map(|entry| entry.path()));
    if trees.is_empty() {
        return Ok(());
    }
    let mut remove = Command::new(sandbox::own_program()?);
    remove.arg("__remove").args(trees).current_dir("/").process_group(0);
    remove.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
}
