//! Applies an [`Undo`], unless that would drop something of the person's.

use super::listing::{InIndex, Listing};
use super::look::{Looker, is_behind_a_link};
use super::record::{Back, Standing, Undo};
use crate::git::{Git, fields, joined, path_of};
use crate::import::apply::{self, IndexLock};
use crate::index::{self, Staged};
use crate::state::{Asking, Stash, State};
use crate::{Journal, Project, before};
use anyhow::{Context, Result, anyhow, bail, ensure};
use policy::{GitDirs, OsText, Places, shell_word, text};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const REASON: &str = "seatbox: undo";

#[derive(Serialize)]
pub struct Undone {
    pub run: String,
    /// Whether the run's work is back.
    pub redone: bool,
    pub files: Vec<OsText>,
    /// The branch that HEAD is on now, and its commit.
    pub branch: Option<String>,
    pub commit: Option<String>,
    /// Uncommitted files of which there was no copy, and which stay as the run left them.
    pub not_restored: Vec<OsText>,
    pub stays: Vec<OsText>,
    /// Where the files are that it replaced or removed.
    pub copies: Option<OsText>,
}

pub fn undo(places: &Places, project: &Project) -> Result<Undone> {
    let top = &project.checkout;
    let dirs = GitDirs::of(top).filter(|_| project.is_a_repository());
    let dirs = dirs
        .context("this is no git repository, and seatbox keeps no copies of other directories")?;
    ensure!(
        !Journal::new(places)
            .neighbours()
            .iter()
            .any(|it| it.path.starts_with(top) || top.starts_with(&*it.path)),
        "a seat is still at work in this checkout. End it first: see `seatbox turns`"
    );
    let (git, file) = (Git::new(project, top, &[])?, Undo::file(&project.state, top));
    let lock = IndexLock::take(&dirs, &file)?;
    let lock = lock.map_err(|lock| {
        anyhow!(
            "git's lock file {} is in the way. Remove it if no git is running",
            shell_word(&lock)
        )
    })?;
    let text = fs::read(&file).ok().context(
        "no run has changed what git sees of this checkout, so there is nothing to undo",
    )?;
    let mut undo: Undo =
        serde_json::from_slice(&text).with_context(|| format!("cannot read {file:?}"))?;
    let now = Asking::start(&git)?.finish(&git, &dirs)?;
    let reversed = file.with_added_extension("reverse");
    // After an interruption the checkout is between the two, and what is there is only kept.
    let copies;
    if undo.is_begun {
        let (here, [left, back]) = (Standing::of(&now, undo.branch.as_ref()), &undo.git);
        let is_known =
            |id: &Option<String>| [&left.commit, &left.tip, &back.commit, &back.tip].contains(&id);
        ensure!(
            is_known(&here.commit) && is_known(&here.tip),
            "you have committed since an undo was interrupted, so it cannot go on"
        );
        copies = undo.reverse(project)?.copies;
    } else {
        undo.check(&git, &now).with_context(|| format!("the run {} was not undone", undo.run))?;
        let reverse = undo.reverse(project)?;
        reverse.save(&reversed)?;
        copies = reverse.copies;
        undo.is_begun = true;
        undo.save(&file)?;
    }
    (undo.put_files_back(&git, &file.with_file_name("")))
        .and_then(|()| undo.put_git_back(&git, &dirs, &now, &lock))
        .context("the undo is not finished, and nothing is lost. Mend this, and run it again")?;

    let (mut reverse, mut looker) =
        (serde_json::from_slice::<Undo>(&fs::read(&reversed)?)?, Looker::new(top));
    reverse.files.iter_mut().for_each(|(path, (look, _))| *look = looker.at(path));
    reverse.save(&file)?;
    fs::remove_file(reversed)?;
    let lost = undo.files.iter().filter(|(_, (_, back))| *back == Back::Lost);
    let not_restored = lost.map(|(path, _)| path.clone()).collect();
    let files = undo.restored().map(|(path, _)| path.clone()).collect();
    let [_, Standing { on, commit, .. }] = undo.git;
    let branch = on.map(|name| name.to_string_lossy().replacen("refs/heads/", "", 1));
    Ok(Undone {
        run: undo.run,
        redone: undo.is_redo,
        files,
        branch,
        commit,
        not_restored,
        stays: undo.stays,
        copies: Some(copies).filter(|it| it.exists()),
    })
}

impl Undo {
    fn restored(&self) -> impl DoubleEndedIterator<Item = (&OsText, &Back)> {
        self.files
            .iter()
            .map(|(path, (_, back))| (path, back))
            .filter(|(_, back)| ![Back::Lost, Back::Stays].contains(back))
    }

    fn check(&self, git: &Git, now: &State) -> Result<()> {
        let [left, back] = &self.git;
        let by_hand =
            back.commit.as_ref().map(|id| format!(" Before the run HEAD was at {id:.12}."));
        let by_hand = by_hand.unwrap_or_default();
        ensure!(
            !self.is_mixed,
            "you committed or switched while it ran, and that would be dropped.{by_hand} See `git reflog`"
        );
        ensure!(
            Standing::of(now, self.branch.as_ref()).is_as(left),
            "you have committed, switched or merged since, and that would be dropped.{by_hand} See `git reflog`"
        );
        let (looker, listing) = (Looker::new(&git.top), Listing::finish(Listing::start(git)?)?);
        let edited =
            self.files.iter().filter(|(path, (look, _))| !looker.is_still(path, look.as_ref()));
        let in_index = git.output(&index::LIST)?;
        let mut staged = BTreeMap::<OsText, Staged>::new();
        for entry in
            index::entries(&in_index).filter(|it| self.index.contains_key(&it.path().into()))
        {
            staged.entry(entry.path().into()).or_default().stages.extend(entry.staged());
        }
        let is_restaged =
            |(path, [left, _]): &(&OsText, &[InIndex; 2])| match listing.dirty.get(path) {
                Some(dirty) => {
                    (&dirty.staged.staged.stages, dirty.staged.is_intended)
                        != (&left.staged.stages, left.is_intended)
                }
                None => staged.remove(path).unwrap_or_default().stages != left.staged.stages,
            };
        let restaged = self.index.iter().filter(is_restaged).map(|(path, _)| path);
        // Such as a directory that the person has filled, where a file is to be.
        let is_in_the_way = |path: &&OsText| {
            let goes = |path: &Path| self.files.contains_key(&path.into());
            let inside =
                walkdir::WalkDir::new(git.top.join(&***path)).follow_root_links(false).min_depth(1);
            let mut inside = inside.into_iter().flatten().filter(|it| !it.file_type().is_dir());
            let mut above = path.ancestors().skip(1).filter(|it| it.file_name().is_some());
            let is_no_directory =
                |it: &Path| git.top.join(it).symlink_metadata().is_ok_and(|it| !it.is_dir());
            above.any(|it| is_no_directory(it) && !goes(it))
                || (!is_behind_a_link(&git.top, path)
                    && inside
                        .any(|it| !goes(it.path().strip_prefix(&*git.top).unwrap_or(it.path()))))
        };
        let blocked =
            self.restored().filter(|(_, back)| **back != Back::Nothing).map(|(path, _)| path);
        let changed =
            edited.map(|(path, _)| path).chain(restaged).chain(blocked.filter(is_in_the_way));
        let changed = std::collections::BTreeSet::from_iter(changed);
        if !changed.is_empty() {
            let names = text::listed(changed.into_iter().map(|path| &**path));
            bail!(
                "you have changed {names} since, and that would be dropped. Take those changes back first"
            );
        }
        let has_no_copy = |(path, back): &(&OsText, &Back)| {
            **back == Back::Copy && self.copies.join(&***path).symlink_metadata().is_err()
        };
        if let Some((path, _)) = self.restored().find(has_no_copy) {
            bail!("the copy of {} has gone from {}", shell_word(path), shell_word(&self.copies));
        }
        let is_returned_to = |name: &&OsText| left.on.as_ref() != Some(name);
        for name in back.on.iter().chain(&self.branch).filter(is_returned_to) {
            let format =
                ["for-each-ref".as_ref(), "--format=%(worktreepath)%00".as_ref(), name.as_os_str()];
            let listed = git.output(&format)?;
            let other = fields(listed.trim_ascii()).map(path_of).find(|path| *path != &*git.top);
            if let Some(other) = other {
                bail!(
                    "its branch is checked out in {} now. Switch away from it there",
                    shell_word(other)
                );
            }
        }
        let is_another = back.on.is_some() && back.on != self.branch;
        let at = back.on.as_ref().and_then(|name| now.refs.get(name.as_os_str()));
        ensure!(
            !is_another || at == back.commit.as_ref(),
            "you have moved its branch since. See `git reflog`"
        );
        Ok(())
    }

    /// Copies the files that are to be replaced, and returns the undo that brings them back.
    fn reverse(&self, project: &Project) -> Result<Self> {
        let (copies, mut looker) = (before::new_directory(project), Looker::new(&project.checkout));
        let mut files = BTreeMap::new();
        for (path, _) in self.restored() {
            let is_there = looker.at(path).is_some();
            is_there.then(|| before::copy(&project.checkout, &copies, path)).transpose()?;
            files.insert(path.clone(), (None, if is_there { Back::Copy } else { Back::Nothing }));
        }
        let [left, back] = self.git.clone();
        let index = self
            .index
            .iter()
            .map(|(path, [left, back])| (path.clone(), [back.clone(), left.clone()]));
        Ok(Self {
            run: self.run.clone(),
            is_redo: !self.is_redo,
            branch: self.branch.clone(),
            git: [back, left],
            index: index.collect(),
            files,
            copies: OsText(copies),
            ..Self::default()
        })
    }

    fn put_files_back(&self, git: &Git, scratch: &Path) -> Result<()> {
        let top = &*git.top;
        for (path, _) in self.restored().rev().filter(|(path, _)| !is_behind_a_link(top, path)) {
            let real = top.join(&**path);
            if real.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
                fs::remove_file(&real).with_context(|| format!("cannot remove {real:?}"))?;
            }
            // As git does, this removes the directories that are left empty, but for the one that we are in.
            let here = std::env::current_dir().unwrap_or_default();
            let above = real.ancestors().skip(usize::from(!real.is_dir()));
            let _ = above
                .take_while(|it| *it != top && !here.starts_with(it))
                .try_for_each(fs::remove_dir);
        }
        for (path, _) in self.restored().filter(|(_, back)| **back == Back::Copy) {
            ensure!(!is_behind_a_link(top, path), "{} lies behind a link", shell_word(path));
            fs::create_dir_all(top.join(&**path).with_file_name(""))?;
            before::copy(&self.copies, top, path)?;
        }
        let blobs = self.restored().filter_map(|(path, back)| {
            if let Back::Blob(blob) = back {
                Some((path.0.clone(), Staged::of(Some(blob.clone()))))
            } else {
                None
            }
        });
        let blobs = BTreeMap::from_iter(blobs);
        if let Some(digits) = blobs.values().next().map(|it| it.stages[&0].id.len()) {
            let scratch = tempfile::tempdir_in(scratch)?;
            let run = |arguments: &[&str], input: &[u8]| {
                let plain = ["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false"];
                git.fed(&[&plain, arguments].concat(), input, Some(&scratch.path().join("index")))
            };
            run(
                &["update-index", "--add", "-z", "--index-info"],
                &index::updates(blobs.iter(), digits),
            )?;
            run(&["checkout-index", "--force", "-z", "--stdin"], &joined(blobs.keys()))?;
        }
        Ok(())
    }

    fn put_git_back(&self, git: &Git, dirs: &GitDirs, now: &State, lock: &IndexLock) -> Result<()> {
        let [left, back] = &self.git;
        let wanted =
            self.index.iter().map(|(path, [_, back])| (path.0.clone(), back.staged.clone()));
        let intended = self.index.iter().filter(|(_, [_, back])| back.is_intended);
        let intended = Vec::<PathBuf>::from_iter(intended.map(|(path, _)| path.0.clone()));
        let ids = [left, back].into_iter().filter_map(|it| it.commit.as_ref());
        let blobs = self.index.values().flatten().flat_map(|it| it.staged.stages.values());
        let digits = ids.chain(blobs.map(|blob| &blob.id)).next().map_or(40, String::len);
        (!self.index.is_empty())
            .then(|| lock.draft(git, &wanted.collect(), &intended, digits))
            .transpose()?;

        let [before, after] = [&now.unfinished, &back.unfinished()].map(apply::working_refs);
        let working =
            before.keys().chain(after.keys()).map(|name| (name.clone(), after.get(name).cloned()));
        let branch = self.branch.iter().map(|name| (name.as_os_str().into(), back.tip.clone()));
        let refs = now.refs.clone().into_iter().chain(before.clone()).collect();
        apply::move_refs(git, &working.chain(branch).collect(), &refs, REASON)?;
        (back.head() != now.head)
            .then(|| apply::set_head(git, &back.head(), REASON))
            .transpose()?;
        (!self.index.is_empty()).then(|| lock.install()).transpose()?;
        apply::set_unfinished(&dirs.own, &now.unfinished, &back.unfinished())?;
        let stashes =
            Vec::from_iter(self.stashes.iter().cloned().map(|(id, message)| Stash { id, message }));
        apply::set_stashes(git, &now.stashes, &[], &Vec::from_iter(&stashes))
    }
}
