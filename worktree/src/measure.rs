//! What is really on a task's branch, read from the real repository by the host's git.

use crate::git::{Git, fields, split_at};
use crate::warm::Record;
use crate::{Journal, Project, task};
use anyhow::{Context, Result};
use policy::GitDirs;
use sha2::{Digest, Sha256};
use std::io::Read;
use std::path::Path;
use store::{Change, Commit, Measurement};

const MAX_COMMITS: usize = 1000;
/// Files beyond this are left out of the list, but never one that is flagged.
const MAX_FILES: usize = 5000;

/// From pairs of a status and a path.
pub fn changes<'a>(entries: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Vec<Change> {
    let all = entries.map(|(status, path)| {
        let path = String::from_utf8_lossy(path).into_owned();
        Change {
            status: String::from_utf8_lossy(status.trim_ascii()).into(),
            runs_as: policy::project_files::runs_as(path.as_ref()).map(|runs| runs.kind.into()),
            path,
        }
    });
    let listed = all.enumerate().filter(|(at, change)| *at < MAX_FILES || change.runs_as.is_some());
    listed.map(|(_, change)| change).take(2 * MAX_FILES).collect()
}

/// Measures a task's branch between its turns.
pub fn measure_task(project: &Project, id: i64, journal: &mut Journal) -> Result<Measurement> {
    task::open_task(project, id, None, journal)?;
    let git = Git::new(project, &task::task_path(project, id), &[])?;
    let start = journal.entry.base.take().context("the task has no start")?;
    measure(&git, &project.state, &format!("refs/heads/{}", task::branch(id)), &start)
}

/// Where the task's own work begins. A rebase or a merge moves that from its `start` to a later commit of
/// the person's.
fn base_of(git: &Git, start: &str, tip: &str) -> String {
    let shared = git.text(&["merge-base", "main-worktree/HEAD", tip]).ok();
    let is_later = |it: &String| git.output(&["merge-base", "--is-ancestor", start, it]).is_ok();
    shared.filter(|it| it != tip && it != start && is_later(it)).unwrap_or(start.into())
}

/// `state` is the project's.
pub fn measure(git: &Git, state: &Path, head: &str, start: &str) -> Result<Measurement> {
    let tip = git.object(head).with_context(|| format!("{head} is gone"))?;
    let base = &*base_of(git, start, &tip);
    let log = git.start(&[
        "log",
        "-z",
        "--no-show-signature",
        "--format=%H %s",
        &format!("--max-count={MAX_COMMITS}"),
        &format!("{base}..{tip}"),
    ])?;
    let names = git.start(&[
        "diff-tree",
        "-r",
        "-z",
        "--name-status",
        "--ignore-submodules=none",
        base,
        &tip,
    ])?;
    let mut patch = git.start(&["diff-tree", "-p", "--binary", "--full-index", base, &tip])?;
    let (mut digest, mut buffer) = (Sha256::new(), [0; 64 << 10]);
    let mut stream = patch.stdout().context("git has no output")?;
    while let count @ 1.. = stream.read(&mut buffer)? {
        digest.update(&buffer[..count]);
    }
    patch.finish()?;

    let commit = |line| {
        let (id, subject) = split_at(line, b' ');
        Commit {
            id: String::from_utf8_lossy(id).into(),
            subject: policy::text::clipped(&String::from_utf8_lossy(subject), 200),
        }
    };
    let (log, names) = (log.finish()?, names.finish()?);
    let names: Vec<_> = fields(&names).collect();
    let mut files = changes(names.as_chunks().0.iter().map(|&[status, path]| (status, path)));
    if let Some(hooks) = hooks_directory(git) {
        let inside = files.iter_mut().filter(|change| Path::new(&change.path).starts_with(&hooks));
        inside.for_each(|change| change.runs_as = Some("git hook".into()));
    }
    let mut notes = Vec::new();
    if names.len() / 2 > files.len() {
        notes.push(format!(
            "{} files changed, and only {} are listed",
            names.len() / 2,
            files.len()
        ));
    }
    let mut uncommitted = loose_changes(git)?;
    let record = GitDirs::of(&git.top).and_then(|dirs| Record::within(state, &dirs));
    for submodule in record.iter().flat_map(|record| record.trees(&git.top).skip(1)) {
        let inside = loose_changes(&git.at(&git.top.join(submodule)))?.into_iter();
        uncommitted.extend(
            inside.map(|it| Change { path: format!("{}/{}", submodule.display(), it.path), ..it }),
        );
    }
    Ok(Measurement {
        branch: head.trim_start_matches("refs/heads/").into(),
        base: base.into(),
        commits: fields(&log).map(commit).collect(),
        diff_sha256: hex::encode(digest.finalize()),
        uncommitted,
        tip,
        files,
        notes,
    })
}

/// The person's own `core.hooksPath`, which seatbox's git commands override with a later value.
fn hooks_directory(git: &Git) -> Option<String> {
    let values = git.text(&["config", "--get-all", "core.hooksPath"]).ok()?;
    Some(values.lines().rev().nth(1)?.trim_start_matches("./").into())
}

/// What the person has not committed, and a new task therefore lacks.
pub fn loose_changes_here(project: &Project) -> Result<Vec<Change>> {
    loose_changes(&Git::new(project, &project.checkout, &[])?)
}

fn loose_changes(git: &Git) -> Result<Vec<Change>> {
    let status = git.output(&[
        "status",
        "--porcelain",
        "-z",
        "--no-renames",
        "--untracked-files=all",
        "--ignore-submodules=dirty",
    ])?;
    let entries = fields(&status).filter_map(|entry| entry.split_at_checked(3));
    Ok(changes(entries))
}
