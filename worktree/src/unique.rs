//! What only a task's worktree has, and so keeps it from being removed.

use crate::git::{Git, fields, path_of};
use crate::project::Project;
use crate::task::task_path;
use crate::warm::Record;
use anyhow::{Result, ensure};
use policy::GitDirs;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use walkdir::os::unix::MetadataExt;

const MADE_AGAIN: [&str; 2] = ["node_modules", "__pycache__"];
const MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
const STATUS: [&str; 7] = [
    "status",
    "--porcelain",
    "-z",
    "--no-renames",
    "--untracked-files=normal",
    "--ignored",
    "--ignore-submodules=dirty",
];

fn files_in(top: &Path) -> impl Iterator<Item = walkdir::DirEntry> {
    let entries = walkdir::WalkDir::new(top).follow_root_links(false).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file() || entry.file_type().is_symlink())
}

/// Uncommitted files, and ignored ones that the task wrote and that no tool makes again. It fails for a commit
/// that only the worktree has.
pub fn unique_files(project: &Project, id: i64) -> Result<Vec<PathBuf>> {
    let git = Git::new(project, &task_path(project, id), &[])?;
    if !git.top.exists() {
        return Ok(Vec::new());
    }
    let on_no_branch = git.text(&["rev-list", "--max-count=1", "HEAD", "--not", "--branches"])?;
    ensure!(
        on_no_branch.is_empty(),
        "its worktree has the commit {on_no_branch:.12}, which is on no branch"
    );
    let record = GitDirs::of(&git.top).and_then(|dirs| Record::of(project, &dirs));
    let is_cache = |path: &Path| {
        let is_marked = |top: &Path| MARKS.iter().any(|mark| top.join(path).join(mark).exists());
        path.iter().any(|name| MADE_AGAIN.iter().any(|made| name == *made))
            || is_marked(&git.top)
            || is_marked(&project.checkout)
    };
    let is_the_checkouts = |file: walkdir::DirEntry| {
        record.as_ref().zip(file.metadata().ok()).is_some_and(|(record, found)| {
            let changed = Duration::new(found.ctime() as u64, found.ctime_nsec() as u32);
            let inside = file.path().strip_prefix(&*git.top).unwrap_or(file.path());
            UNIX_EPOCH + changed <= record.began
                && record.copied.iter().any(|it| inside.starts_with(&**it))
        })
    };
    let mut unique = Vec::new();
    for tree in record.as_ref().map_or(vec![Path::new("")], |it| it.trees(&git.top).collect()) {
        let status = git.at(&git.top.join(tree)).output(&STATUS)?;
        for (state, path) in fields(&status).filter_map(|entry| entry.split_at_checked(3)) {
            let path = tree.join(path_of(path));
            let is_spare =
                || is_cache(&path) || files_in(&git.top.join(&path)).all(is_the_checkouts);
            unique.extend((!state.starts_with(b"!!") || !is_spare()).then_some(path));
        }
    }
    if let Some(record) = &record {
        let overlaid = record.overlaid.iter().enumerate().filter(|(_, path)| !is_cache(path));
        let written = overlaid.map(|(number, _)| record.layer(number).join("upper"));
        unique.extend(written.filter(|upper| files_in(upper).next().is_some()));
    }
    Ok(unique)
}
