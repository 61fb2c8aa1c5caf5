//! A task's worktree: linked to the repository, and kept in seatbox's state, outside it.

use crate::git::{Git, Running};
use crate::inert::Survey;
use crate::project::Project;
use crate::register::Registration;
use crate::{Journal, index};
use anyhow::{Context, Result, ensure};
use policy::{Places, private_directory, text};
use sandbox::scratch::remove_tree;
use std::fs;
use std::path::{Path, PathBuf};

const RESET: [&str; 4] = ["reset", "--hard", "--quiet", "--no-recurse-submodules"];

pub fn branch(id: i64) -> String {
    format!("seatbox/task-{id}")
}

pub fn task_path(project: &Project, id: i64) -> PathBuf {
    project.state.join(format!("worktrees/task-{id}"))
}

/// Makes the task's branch and worktree, or finds those of its last turn. It begins at `start`, or at HEAD.
pub fn open_task(
    project: &Project,
    id: i64,
    start: Option<&str>,
    journal: &mut Journal,
) -> Result<()> {
    let (git, path, branch) =
        (Git::new(project, &project.checkout, &[])?, task_path(project, id), branch(id));
    private_directory(path.parent().unwrap_or(&path))?;
    // The first says that the branch is ours, and where it began. The second, that checkout ended.
    let (began, ready) = (path.with_extension("base"), path.with_extension("ready"));
    let base = match fs::read_to_string(&began).ok().filter(|base| !base.is_empty()) {
        Some(base) => base,
        None => {
            ensure!(
                git.object(&format!("refs/heads/{branch}")).is_none(),
                "the branch {branch} exists, and is not this task's. Rename it with `git branch -m`"
            );
            let base = commit_named(project, start.unwrap_or("HEAD"))?;
            fs::write(&began, &base).with_context(|| format!("cannot write {began:?}"))?;
            base
        }
    };
    if !(ready.exists() && path.exists()) {
        let registration = Registration::lock(&git, &path)?;
        if git.object(&format!("refs/heads/{branch}")).is_none() {
            git.output(&["branch", "--no-track", &branch, &base])?;
        }
        registration.add(&[&branch])?;
        drop(registration);
        match git.object(&format!("refs/heads/{branch}")).filter(|tip| *tip != base) {
            Some(tip) => write_a_seats_files(&journal.places, &git, &path, [&base, &tip])?,
            None => write_files(&git.at(&path))?,
        }
        fs::write(&ready, "").with_context(|| format!("cannot write {ready:?}"))?;
    }
    let checked_out =
        git.at(&path).text(&["symbolic-ref", "--quiet", "--short", "HEAD"]).unwrap_or_default();
    ensure!(
        checked_out == branch,
        "the worktree {path:?} is no longer on {branch}. Switch it back"
    );
    journal.entry.base = Some(base);
    Ok(())
}

/// The commit that a person means by `name`.
pub fn commit_named(project: &Project, name: &str) -> Result<String> {
    let git = Git::new(project, &project.checkout, &[])?;
    git.text(&[
        "rev-parse",
        "--quiet",
        "--verify",
        "--end-of-options",
        &format!("{name}^{{commit}}"),
    ])
    .ok()
    .with_context(|| match name {
        "HEAD" => {
            "a task starts from a commit, and there is none here. Go to a git repository that has one".into()
        }
        _ => format!("{name:?} names no commit here. See `git branch --all`"),
    })
}

/// Makes a worktree at `path` with a task's `tip` and nothing else. It goes when the `journal` is closed.
pub fn open_throwaway(
    project: &Project,
    path: &Path,
    [base, tip]: [&str; 2],
    journal: &mut Journal,
) -> Result<()> {
    let git = Git::new(project, &project.checkout, &[])?;
    journal.entry.throwaway = Some([&project.root, path].map(Into::into));
    journal.save()?;
    Registration::lock(&git, path)?.add(&["--detach", tip])?;
    write_a_seats_files(&journal.places, &git, path, [base, tip])
}

/// Checks out at `path` what a seat has committed. Git's filters run outside any sandbox for that, so
/// none may be the seat's, or fetch from where the seat says.
fn write_a_seats_files(
    places: &Places,
    git: &Git,
    path: &Path,
    [base, tip]: [&str; 2],
) -> Result<()> {
    let listed = git.output(&["diff-tree", "-r", "-z", base, tip])?;
    let changed = Vec::from_iter(index::raw_changes(&listed));
    let filters = Survey::of_settings(git)?.runs(places, &git.top, false);
    let touches =
        |path: &&PathBuf| filters.iter().any(|it| path.starts_with(it) || it.starts_with(path));
    let touched = text::listed(changed.iter().map(|(path, _)| path).filter(touches));
    ensure!(
        touched.is_empty(),
        "the task's branch changes {touched}, which your git runs as a filter, so seatbox will not check it out. Read the diff"
    );
    let blobs =
        changed.iter().filter_map(|(_, [_, blob])| Some(format!("{}\n", blob.as_ref()?.id)));
    let sizes = git.fed(
        &["cat-file", "--batch-check=%(objectsize)"],
        String::from_iter(blobs).as_bytes(),
        None,
    )?;
    let sizes = String::from_utf8_lossy(&sizes)
        .lines()
        .flat_map(str::parse::<u64>)
        .fold(0, u64::saturating_add);
    let disk = rustix::fs::statvfs(path)?;
    ensure!(
        sizes < disk.f_bavail * disk.f_frsize / 2,
        "the task's files would fill over half of the free disk. Free some space"
    );
    let mut reset = git.at(path).command(&RESET);
    let offline = [("lfs.url", "file:///dev/null"), ("lfs.skipdownloaderrors", "true")];
    let first: usize =
        std::env::var("GIT_CONFIG_COUNT").ok().and_then(|it| it.parse().ok()).unwrap_or(0);
    for (number, (key, value)) in (first..).zip(offline) {
        reset
            .env(format!("GIT_CONFIG_KEY_{number}"), key)
            .env(format!("GIT_CONFIG_VALUE_{number}"), value);
    }
    Running::start(reset.env("GIT_CONFIG_COUNT", (first + offline.len()).to_string()))?
        .finish()
        .map(drop)
}

/// Checks a new worktree's files out.
pub(crate) fn write_files(git: &Git) -> Result<()> {
    git.output(&RESET).map(drop)
}

/// Where the task's branch is now, if it is still there.
pub fn tip(project: &Project, id: i64) -> Result<Option<String>> {
    Ok(Git::new(project, &project.checkout, &[])?.object(&format!("refs/heads/{}", branch(id))))
}

pub(crate) fn remove(project: &Project, path: &Path) -> Result<()> {
    let (git, path) = (Git::new(project, &project.checkout, &[])?, path.to_owned());
    let layers = crate::warm::layers_of(project, &path);
    let list = ["submodule", "foreach", "--quiet", "--recursive", "git worktree prune"];
    let has_submodules = path.join(".gitmodules").exists();
    let registration = Registration::lock(&git, &path)?;
    // What this leaves in place is removed by the next line.
    let _ = crate::trash::throw_away(project, &path);
    registration.discard()?;
    // If this fails, git forgets the submodules' worktrees by itself in time.
    let _ = has_submodules.then(|| git.output(&list));
    layers.iter().try_for_each(|it| remove_tree(it))?;
    crate::copy::idle::discard(&path);
    Ok(())
}

/// A worktree like a task's, with no files in it, on which a task's turn can be planned.
pub struct Preview {
    pub path: PathBuf,
    registration: Registration,
}

impl Preview {
    const PLACE: &str = "worktrees/task-N";

    /// Gives nothing where no task could run.
    pub fn open(project: &Project) -> Result<Option<Self>> {
        let git = Git::new(project, &project.checkout, &[]).ok();
        let Some(git) =
            git.filter(|git| git.top.join(".git").exists() && git.object("HEAD").is_some())
        else {
            return Ok(None);
        };
        let path = project.state.join(Self::PLACE);
        let registration = Registration::lock(&git, &path)?;
        registration.add(&["--detach"])?;
        Ok(Some(Self { path, registration }))
    }

    /// Removes the one that an interrupted command may have left.
    pub fn clear(project: &Project) -> Result<()> {
        let path = project.state.join(Self::PLACE);
        if !path.with_file_name("").exists() {
            return Ok(());
        }
        Registration::lock(&Git::new(project, &project.checkout, &[])?, &path)?.discard()
    }
}

impl Drop for Preview {
    fn drop(&mut self) {
        // If it stays, the next preview or `gc` removes it.
        let _ = self.registration.discard();
    }
}

/// Whether a new task's worktree would have `path`, which is in the project's checkout, from git.
pub fn is_committed(project: &Project, path: &Path) -> bool {
    is_committed_in(project, &project.checkout, &project.checkout, path)
}

/// Whether the commit of `worktree` has what `path` is to `checkout`.
pub(crate) fn is_committed_in(
    project: &Project,
    checkout: &Path,
    worktree: &Path,
    path: &Path,
) -> bool {
    let inside = path.strip_prefix(checkout).ok().and_then(Path::to_str);
    let git = Git::new(project, worktree, &[]).ok();
    git.zip(inside).is_some_and(|(git, inside)| git.object(&format!("HEAD:{inside}")).is_some())
}
