//! Brings a task's branch into the person's checkout, with their own git: its hooks, settings and key.

use crate::git::{Git, Running, fields, joined, path_of};
use crate::index::Blob;
use crate::inert::Survey;
use crate::project::Project;
use crate::state::Asking;
use crate::{index, signing};
use anyhow::{Context, Result, bail, ensure};
use policy::{GitDirs, Places, project_files, text};
use rustix::process::Signal;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// A merge that has been found to go through.
pub struct Merge {
    git: Git,
    head: String,
    tip: String,
    /// What the merge comes to, if git is new enough to tell beforehand.
    tree: Option<String>,
    /// Two merges in one checkout would share its index.
    _lock: File,
    /// The branch that is checked out.
    pub into: String,
    /// How many commits come with it that the task only began from.
    pub borrowed: usize,
    /// Of the files that the merge changes, those that the person's tools run unasked.
    pub flagged: Vec<PathBuf>,
    /// All that it changes, if the branch's history makes that other than what the task's diff shows.
    pub unshown: Vec<PathBuf>,
}

pub struct Merged {
    pub commit: String,
    pub unsigned: Option<String>,
}

impl Merge {
    /// Fails, and has changed nothing, if the checkout is not clean or the two conflict.
    pub fn plan(
        places: &Places,
        project: &Project,
        id: i64,
        [base, tip]: [&str; 2],
    ) -> Result<Self> {
        let git = Git::new(project, &project.checkout, &[])?;
        ensure!(
            !git.top.starts_with(&project.state),
            "this is a task's worktree. Go to your own checkout"
        );
        let dirs = GitDirs::of(&git.top).context("this is no git repository")?;
        let _lock = File::create(project.state.join("merging"))?;
        _lock.lock()?;
        let now = Asking::start(&git)?.finish(&git, &dirs)?;
        ensure!(
            now.unfinished.under_way().is_empty(),
            "a merge or rebase is under way here. Finish it first"
        );
        let status = git.output(&[
            "status",
            "--porcelain",
            "-z",
            "--no-renames",
            "-uno",
            "--ignore-submodules=dirty",
        ])?;
        let dirty = text::listed(fields(&status).filter_map(|line| line.get(3..)).map(path_of));
        ensure!(
            dirty.is_empty(),
            "you have uncommitted changes to {dirty}. Commit or stash them first"
        );
        let head = now.commit().context("your branch has no commit to merge into")?.clone();
        let into = now
            .branch()
            .context("no branch is checked out. Switch to the one that is to have the work")?;
        let into = into.to_string_lossy().replacen("refs/heads/", "", 1);

        // Before git 2.38 this fails, and then the merge itself finds any conflict and is taken back.
        let trial = git.start(&[
            "merge-tree",
            "--write-tree",
            "--name-only",
            "--no-messages",
            "-z",
            &head,
            tip,
        ])?;
        let trial = trial.finish_allowing(1).unwrap_or_default();
        let mut listed = fields(&trial);
        let tree = listed.next().map(|id| String::from_utf8_lossy(id).into_owned());
        let conflicts = text::listed(listed.map(path_of));
        ensure!(
            conflicts.is_empty(),
            "it conflicts with {into} in {conflicts}. Settle that with `git merge {tip:.12}`, or have the seat do it: `seatbox task again {id} -m 'Rebase on {into}'`"
        );

        // Git would write over a file that it ignores.
        let changed =
            git.output(&["diff-tree", "-r", "-z", &head, tree.as_deref().unwrap_or(tip)])?;
        let changed = Vec::from_iter(index::raw_changes(&changed));
        let tracked =
            BTreeSet::from_iter(changed.iter().filter(|it| it.1[0].is_some()).map(|it| &*it.0));
        let is_the_persons = |path: &&PathBuf| {
            let inside = walkdir::WalkDir::new(git.top.join(path))
                .follow_root_links(false)
                .into_iter()
                .flatten();
            let inside = inside.filter(|it| !it.file_type().is_dir()).map(|it| it.into_path());
            let above = path.ancestors().skip(1).map(|it| git.top.join(it));
            let mut files =
                inside.chain(above.filter(|it| it.symlink_metadata().is_ok_and(|it| !it.is_dir())));
            files.any(|file| file.strip_prefix(&*git.top).is_ok_and(|it| !tracked.contains(it)))
        };
        let added = changed.iter().filter(|(_, [old, _])| old.is_none()).map(|(path, _)| path);
        let in_the_way = text::listed(added.filter(is_the_persons));
        ensure!(
            in_the_way.is_empty(),
            "it would write over {in_the_way}, which git does not track. Move that away first"
        );

        let borrowed = git.text(&["rev-list", "--count", base, &format!("^{head}")])?.parse()?;
        let meets_at = git.text(&["merge-base", "--all", &head, tip]).unwrap_or_default();
        let is_plain = meets_at == base
            || meets_at == tip
            || (borrowed > 0 && git.output(&["merge-base", "--is-ancestor", base, tip]).is_ok());
        let unshown = changed.iter().filter(|_| !is_plain).map(|(path, _)| path.clone()).collect();
        let flagged = flagged(places, &git, &changed)?;
        Ok(Self { git, head, tip: tip.into(), tree, _lock, into, borrowed, flagged, unshown })
    }

    pub fn apply(&self, message: &str) -> Result<Merged> {
        let Self { git, head, tip, .. } = self;
        ensure!(git.object("HEAD").as_ref() == Some(head), "your branch has just moved. Try again");
        // Ctrl-C ends git and its hooks, and seatbox stays to clear up.
        let _signals =
            sandbox::Signals::catch(&[Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT])?;
        let mut merge = Command::new(&*git.program);
        let merge = merge.current_dir(&*git.top).args([
            "merge",
            "--quiet",
            "--no-edit",
            "--commit",
            "--no-squash",
            "-m",
            message,
            tip,
        ]);
        // What git and the hooks print may name the seat's files, and stdout is for the result.
        let (printed, sink) = std::io::pipe()?;
        let mut child =
            merge.stdout(sink.try_clone()?).stderr(sink).spawn().context("cannot run git")?;
        merge.stdout(Stdio::null()).stderr(Stdio::null());
        let said = std::thread::spawn(|| {
            for line in BufReader::new(printed).split(b'\n').map_while(Result::ok) {
                eprintln!("{}", text::line(&String::from_utf8_lossy(&line)));
            }
        });
        let status = child.wait()?;
        // A hook may have left a program running that still holds the pipe.
        let _ = (0..50).find(|_| {
            said.is_finished() || {
                std::thread::sleep(std::time::Duration::from_millis(2));
                false
            }
        });
        if git.output(&["merge-base", "--is-ancestor", tip, "HEAD"]).is_err() {
            ensure!(
                self.take_back().inspect_err(|error| tracing::info!("{error:#}")).is_ok(),
                "git stopped, and what it had merged has changed since, so that stays. See `git status`: `git commit` finishes the merge"
            );
            bail!("git did not merge it ({status}). Your checkout is as it was");
        }
        // Git was interrupted in a hook that runs after the commit.
        (!status.success()).then(|| git.output(&["merge", "--quit"])).transpose()?;
        let commit = git.object("HEAD").context("git cannot read HEAD")?;
        let unsigned =
            signing::unsigned_if_required(git, "HEAD", &commit, std::slice::from_ref(head));
        Ok(Merged { commit, unsigned })
    }

    /// Undoes what an unfinished merge wrote, and nothing else. `git merge --abort` would also drop what the
    /// person staged while a hook ran.
    fn take_back(&self) -> Result<()> {
        let Self { git, head, tip, .. } = self;
        ensure!(git.object("HEAD").as_ref() == Some(head), "your branch has moved");
        ensure!(git.object("MERGE_HEAD").is_none_or(|it| it == *tip), "another merge has begun");
        // A conflict stops git before any hook runs.
        if !git.output(&["ls-files", "--unmerged"])?.is_empty() {
            return git.output(&["merge", "--abort"]).map(drop);
        }
        match &self.tree {
            Some(tree) => git.output(&["read-tree", "-m", "-u", tree, head])?,
            None => git.output(&["diff-index", "--cached", "--quiet", head])?,
        };
        git.output(&["merge", "--quit"]).map(drop)
    }
}

/// Those of `changed` that tools run by their names, that git's settings name, or that land among what git
/// ignores, where programs are installed.
fn flagged(
    places: &Places,
    git: &Git,
    changed: &[(PathBuf, [Option<Blob>; 2])],
) -> Result<Vec<PathBuf>> {
    let runs = Survey::of_settings(git)?.runs(places, &git.top, true);
    let added = changed
        .iter()
        .filter(|(_, [old, _])| old.is_none())
        .map(|(path, _)| Path::new(".").join(path));
    let mut ask = git.command(&["check-ignore", "--no-index", "-z", "--stdin"]);
    let ignored = Running::feeding(ask.env_remove("GIT_LITERAL_PATHSPECS"), &joined(added))?
        .finish_allowing(1)?;
    let ignored =
        BTreeSet::from_iter(fields(&ignored).filter_map(|it| path_of(it).strip_prefix(".").ok()));
    let is_flagged = |(path, [_, new]): &&(PathBuf, [Option<Blob>; 2])| {
        project_files::runs_as(path).is_some()
            || (new.as_ref().is_some_and(|it| it.mode == "120000")
                && project_files::leads_to_held(path))
            || runs.iter().any(|it| path.starts_with(it) || it.starts_with(path))
            || ignored.contains(&**path)
    };
    Ok(changed.iter().filter(is_flagged).map(|(path, _)| path.clone()).collect())
}

#[derive(Clone, Copy)]
pub enum Form {
    Summary,
    Patch,
    /// A patch of files that look binary too.
    Text,
}

/// Gives `each` line of the change from `base` to `tip`, until it returns false. No driver of git's runs.
pub fn diff(
    project: &Project,
    base: &str,
    tip: &str,
    form: Form,
    mut each: impl FnMut(&str) -> bool,
) -> Result<()> {
    let git = Git::new(project, &project.checkout, &[])?;
    let form = match form {
        Form::Summary => "--stat",
        Form::Patch => "--patch",
        Form::Text => "-pa",
    };
    let mut running =
        git.start(&["diff-tree", "-r", "-M", form, "--ignore-submodules=none", base, tip])?;
    let mut lines = BufReader::new(running.stdout().context("git has no output")?).split(b'\n');
    let is_whole = lines.all(|line| line.is_ok_and(|line| each(&String::from_utf8_lossy(&line))));
    drop(lines);
    running.finish().map(drop).or_else(|error| if is_whole { Err(error) } else { Ok(()) })
}
