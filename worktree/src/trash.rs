//! Removes a large worktree after the command has returned, since that takes as long as checking it out.

use crate::project::Project;
use policy::{GitDirs, private_directory};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

const TRASH: &str = "trash";
/// An index of this size lists about 5,000 files.
const LARGE_INDEX: u64 = 512 << 10;

/// What an interrupted removal leaves here goes with the next one, or with `gc`.
pub fn contents(project: &Project) -> Vec<PathBuf> {
    let entries = project.state.join(TRASH).read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

/// Moves `worktree` out of the way if it is large, and starts its removal.
pub(crate) fn throw_away(project: &Project, worktree: &Path) -> io::Result<()> {
    let index = GitDirs::of(worktree).and_then(|dirs| dirs.own.join("index").metadata().ok());
    if index.is_none_or(|index| index.len() < LARGE_INDEX) {
        return Ok(());
    }
    let trash = project.state.join(TRASH);
    private_directory(&trash).map_err(io::Error::other)?;
    fs::rename(worktree, trash.join(sandbox::random_token()))?;
    let mut remove = Command::new(sandbox::own_program()?);
    remove.arg("__remove").args(contents(project));
    remove.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    remove.current_dir("/").process_group(0).spawn().map(drop)
}
