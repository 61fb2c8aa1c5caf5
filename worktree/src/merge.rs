//! Brings a task's branch into the person's checkout, with their own git: its hooks, settings and key.

use crate::git::{Git, fields, path_of};
use crate::project::Project;
use crate::state::Asking;
use crate::{index, signing};
use anyhow::{Context, Result, bail, ensure};
use policy::{GitDirs, text};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// A merge that has been found to go through.
pub struct Merge {
    git: Git,
    head: String,
    tip: String,
    /// The branch that is checked out.
    pub into: String,
    /// How many commits come with it that the task only began from.
    pub borrowed: usize,
}

pub struct Merged {
    pub commit: String,
    pub unsigned: Option<String>,
}

impl Merge {
    /// Fails, and has changed nothing, if the checkout is not clean or the two conflict.
    pub fn plan(project: &Project, base: &str, tip: &str) -> Result<Self> {
        let git = Git::new(project, &project.checkout, &[])?;
        ensure!(
            !git.top.starts_with(&project.state),
            "this is a task's worktree. Go to your own checkout"
        );
        let dirs = GitDirs::of(&git.top).context("this is no git repository")?;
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
        let tree = listed.next().map_or(tip.into(), String::from_utf8_lossy);
        let conflicts = text::listed(listed.map(path_of));
        ensure!(
            conflicts.is_empty(),
            "it conflicts with {into} in {conflicts}. To settle that yourself: git merge {tip:.12}"
        );

        // Git would write over a file that it ignores.
        let changed = git.output(&["diff-tree", "-r", "-z", &head, &tree])?;
        let changed = Vec::from_iter(index::raw_changes(&changed));
        let tracked = std::collections::BTreeSet::from_iter(
            changed.iter().filter(|it| it.1[0].is_some()).map(|it| &*it.0),
        );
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
        Ok(Self { git, head, tip: tip.into(), into, borrowed })
    }

    pub fn apply(&self, message: &str) -> Result<Merged> {
        let Self { git, head, tip, .. } = self;
        ensure!(git.object("HEAD").as_ref() == Some(head), "your branch has just moved. Try again");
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
        if !status.success() {
            git.object("MERGE_HEAD").map(|_| git.output(&["merge", "--abort"])).transpose()?;
            bail!("git did not merge it, for the reason above");
        }
        let commit = git.object("HEAD").context("git cannot read HEAD")?;
        let unsigned =
            signing::unsigned_if_required(git, "HEAD", &commit, std::slice::from_ref(head));
        Ok(Merged { commit, unsigned })
    }

    /// Removes `branch`, if it is still at the tip that was merged and no worktree has it.
    pub fn remove_branch(&self, branch: &str) -> Result<()> {
        ensure!(
            self.git.object(&format!("refs/heads/{branch}")).is_none_or(|it| it == self.tip),
            "{branch} has moved"
        );
        self.git.output(&["branch", "--quiet", "-D", branch]).map(drop)
    }
}

/// Gives `each` line of the change from `base` to `tip`, until it returns false. No driver of git's runs.
pub fn diff(
    project: &Project,
    base: &str,
    tip: &str,
    as_a_summary: bool,
    mut each: impl FnMut(&str) -> bool,
) -> Result<()> {
    let git = Git::new(project, &project.checkout, &[])?;
    let form = if as_a_summary { "--stat" } else { "--patch" };
    let mut running =
        git.start(&["diff-tree", "-r", "-M", form, "--ignore-submodules=none", base, tip])?;
    let mut lines = BufReader::new(running.stdout().context("git has no output")?).split(b'\n');
    let is_whole = lines.all(|line| line.is_ok_and(|line| each(&String::from_utf8_lossy(&line))));
    drop(lines);
    running.finish().map(drop).or_else(|error| if is_whole { Err(error) } else { Ok(()) })
}
