//! Starts a task's worktree as warm as the checkout that it was made from.
//!
//! The worktree gets the checkout's submodules, what git ignores there, and the times of its unchanged
//! files. With mounts it appears at the checkout's path, since tools record that.

mod ignored;
mod record;
mod submodules;
mod times;
mod watch;

pub(crate) use record::Record;
pub use record::{layers_of, orphans};
pub use watch::Watch;

use crate::copy::Filler;
use crate::layers::{self, is_plain};
use crate::project::Project;
use crate::{Git, Journal};
use anyhow::{Context, Result, ensure};
use ignored::{Ignored, LeftOut};
use policy::{Additions, GitDirs, Grants, OsText, Places, Terms, shell_word, text};
use sandbox::scratch::remove_tree;
use sandbox::{Access, Move, resolve};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

pub const IGNORED: &str = "the checkout's ignored files, copy on write";
/// Each takes a mount.
const MAX_COVERED: usize = 10_000;

/// A task's turn, as far as its warm start is concerned.
pub struct Task<'a> {
    /// Their directory is the worktree.
    pub terms: &'a Terms<'a>,
    pub project: &'a Project,
    /// Whether it goes on with a CLI's session, which is tied to the path that it began at.
    pub resumes: bool,
}

pub struct Warm {
    worktree: PathBuf,
    record: Record,
    /// Present if the worktree is shown at the checkout's path: the granted paths that stay in view there.
    kept: Option<Vec<PathBuf>>,
    /// In the checkout.
    left_out: LeftOut,
    pub watch: Option<Watch>,
    pub notes: Vec<String>,
}

impl Task<'_> {
    /// Warms the worktree at its first turn. Gives nothing for one that stays as it is.
    pub fn open(&self) -> Result<Option<Warm>> {
        let Some(dirs) = GitDirs::of(self.terms.dir) else { return Ok(None) };
        let mut earlier = Record::of(self.project, &dirs);
        let is_ours = |checkout: &Path| {
            checkout != self.terms.dir
                && GitDirs::of(checkout).is_some_and(|theirs| theirs.common == dirs.common)
        };
        // The checkout that it began from may have been moved or removed.
        let first = earlier.as_ref().map(|it| &*it.checkout).filter(|it| is_ours(it));
        let checkout = first.unwrap_or(&self.project.checkout).to_owned();
        if !is_ours(&checkout) || (earlier.is_none() && self.resumes) {
            return Ok(None);
        }
        earlier.iter_mut().for_each(|record| record.checkout = OsText(checkout.clone()));
        let git = Git::new(self.project, &checkout, &[self.terms.dir.into()])?;
        let (kept, mut notes) = (self.granted_inside(&checkout), Vec::new());
        if let Err(path) = &kept {
            notes.push(format!(
                "The task may write {}, so it works at another path, where tools may build again",
                shell_word(path)
            ));
        }
        let kept = kept.ok().filter(|_| self.terms.layout.tier.has_mounts());
        let is_new = earlier.as_ref().is_none_or(|record| !record.is_ready);
        let (record, left_out) = match earlier {
            Some(record) if record.is_ready => {
                submodules::relink(&git, self.terms.dir, &record.submodules);
                let left_out = (!record.overlaid.is_empty()).then(|| self.left_out(&checkout));
                (record, left_out.transpose()?.unwrap_or_default())
            }
            unfinished => {
                let failed = || {
                    format!(
                        "cannot give the task the files that git ignores in {checkout:?}. Name them under leave_out in config.toml, or mend this"
                    )
                };
                self.fill(&git, &dirs, unfinished, kept.is_some(), &mut notes)
                    .with_context(failed)?
            }
        };
        let mut warm =
            Warm { worktree: self.terms.dir.into(), record, kept, left_out, watch: None, notes };
        if warm.kept.is_none() && !warm.record.overlaid.is_empty() {
            warm.notes.push(format!(
                "The task began with overlays, and in this tier it does not have {}",
                text::listed(warm.record.overlaid.iter().map(|path| &path.0))
            ));
        } else if !warm.record.overlaid.is_empty() {
            let watch = Watch::begin(&git.at(self.terms.dir), warm.record.clone(), is_new)?;
            if !watch.reset.is_empty() {
                let reset = text::listed(&watch.reset);
                warm.notes.push(format!(
                    "You and the task both installed in {reset}, so it has yours again"
                ));
            }
            warm.watch = Some(watch);
        }
        Ok(Some(warm))
    }

    /// The granted paths in the checkout that git does not give the worktree. The error is a writable
    /// one that the worktree would cover.
    fn granted_inside(&self, checkout: &Path) -> Result<Vec<PathBuf>, PathBuf> {
        let real = |paths: &Option<Vec<OsText>>| {
            Vec::from_iter(paths.iter().flatten().flat_map(|path| path.canonicalize()))
        };
        let is_covered = |path: &PathBuf| {
            checkout.starts_with(path)
                || (path.starts_with(checkout)
                    && crate::task::is_committed_in(self.project, checkout, self.terms.dir, path))
        };
        let (read, write) = (real(&self.terms.grants.read), real(&self.terms.grants.write));
        if let Some(path) = write.iter().find(|path| is_covered(path)) {
            return Err(path.clone());
        }
        let inside = read.into_iter().chain(write).filter(|path| path.starts_with(checkout));
        Ok(inside.filter(|path| !path.starts_with(self.terms.dir) && !is_covered(path)).collect())
    }

    fn left_out(&self, checkout: &Path) -> Result<LeftOut> {
        ignored::left_out(self.terms.places, self.terms.grants, self.terms.concealed()?, checkout)
    }

    /// `git` is the checkout's. `is_moved` says whether the seat sees the worktree at that path.
    fn fill(
        &self,
        git: &Git,
        dirs: &GitDirs,
        unfinished: Option<Record>,
        is_moved: bool,
        notes: &mut Vec<String>,
    ) -> Result<(Record, LeftOut)> {
        let (checkout, worktree) = (&*git.top, self.terms.dir);
        if let Some(Record { copied, overlaid, .. }) = &unfinished {
            let inside = |paths: &[OsText]| {
                let paths = paths.iter().map(|path| worktree.join(&**path));
                Vec::from_iter(paths.filter(|path| path.parent().is_some_and(is_plain)))
            };
            for path in inside(copied) {
                fs::remove_file(&path).or_else(|_| remove_tree(&path))?;
            }
            // One that is not there, or not empty, is passed over.
            inside(overlaid).iter().for_each(|path| drop(fs::remove_dir(path)));
        }
        let listing = Ignored::ask(git)?;
        let trees = submodules::check_out(git, worktree, notes)?;
        let left_out = self.left_out(checkout)?;
        let ignored = Ignored::find(listing, git, worktree, &trees, &left_out)?;
        let can_overlay =
            |path: &Path| is_moved && layers::can_lie_over(self.terms.places, &checkout.join(path));
        let (overlaid, copied): (Vec<_>, Vec<_>) =
            ignored.large.into_iter().partition(|path| can_overlay(path));
        let (copied, mut too_large) = ignored::within_room(checkout, worktree, copied)?;
        too_large.extend(ignored.too_large);
        if let Some(first) = too_large.first() {
            let (all, first) = (text::listed(&too_large), shell_word(first));
            notes.push(format!(
                "Too large to copy for the task: {all}. To show one: --read {first}"
            ));
        }
        let mut record = Record::new(self.project, dirs, checkout, unfinished)?;
        record.copied = copied.into_iter().chain(ignored.small).map(OsText).collect();
        record.overlaid = overlaid.into_iter().map(OsText).collect();
        record.installed =
            record.overlaid.iter().map(|it| watch::installed_in(&checkout.join(&**it))).collect();
        record.submodules = trees[1..].iter().map(|tree| OsText(tree.path.clone())).collect();
        record.save()?;

        let view = left_out.view_of(checkout)?;
        let leads_to = if is_moved { checkout } else { worktree };
        Filler::new(&view, checkout, worktree, leads_to).add_each(&record.copied)?;
        record.overlaid.iter().try_for_each(|path| fs::create_dir_all(worktree.join(&**path)))?;
        times::keep(checkout, worktree, &trees, ignored.is_unbuilt)?;
        (record.is_ready, record.began, record.checked) =
            (true, SystemTime::now(), ignored.listed_at);
        record.save().map(|()| (record, left_out))
    }
}

/// Whether a new task with these `grants` gets `path`, which is in the checkout and is not committed.
pub fn would_give(places: &Places, project: &Project, grants: &Grants, path: &Path) -> bool {
    let check = || {
        let git = Git::new(project, &project.checkout, &[])?;
        let is_ignored = !ignored::also_ignored(&git, crate::git::joined([path]))?.is_empty()
            || ignored::ignores_itself(path);
        anyhow::Ok(
            is_ignored && !ignored::left_out(places, grants, Vec::new(), &git.top)?.has(path),
        )
    };
    path.exists() && path.starts_with(&project.checkout) && check().unwrap_or(false)
}

impl Warm {
    /// Where the seat sees the worktree, if not at its own path.
    pub fn seen_at(&self) -> Option<&Path> {
        self.kept.as_ref().map(|_| &*self.record.checkout)
    }

    /// What the seat must know of its files.
    pub fn briefing(&self) -> String {
        let reset = self.watch.iter().flat_map(|watch| &watch.reset).map(PathBuf::as_path);
        let lines: [(Vec<_>, _); 3] = [
            (
                self.overlaid().collect(),
                "Installed and built already. Each is a mount, which you can empty and cannot remove or rename",
            ),
            (reset.collect(), "What you installed here earlier has gone, so install it again"),
            (
                self.record.submodules.iter().map(|it| &**it).collect(),
                "Submodules, in which you cannot commit",
            ),
        ];
        let lines = lines.into_iter().filter(|(paths, _)| !paths.is_empty());
        lines.map(|(paths, what)| format!("\n\n{what}: {}.", text::listed(paths))).collect()
    }

    /// The directories that are mounts, from the top. A seat can empty one, and not remove it.
    fn overlaid(&self) -> impl Iterator<Item = &Path> {
        self.record.overlaid.iter().map(|path| &**path).filter(|_| self.kept.is_some())
    }

    fn in_the_worktree(&self, path: &Path) -> PathBuf {
        let inside = path.strip_prefix(&*self.record.checkout);
        inside.map_or(path.into(), |inside| self.worktree.join(inside).components().collect())
    }

    /// Makes what the overlays and the granted paths are mounted on, and returns those paths.
    pub fn make_mount_points(&self, journal: &mut Journal) -> Result<Vec<PathBuf>> {
        let overlaid = Vec::from_iter(self.overlaid().map(|path| self.worktree.join(path)));
        let granted =
            self.kept.iter().flatten().map(|path| (self.in_the_worktree(path), path.is_dir()));
        let granted =
            granted.filter(|(path, _)| !overlaid.iter().any(|above| path.starts_with(above)));
        let points =
            Vec::from_iter(granted.chain(overlaid.iter().map(|path| (path.clone(), true))));
        for (path, is_dir) in &points {
            ensure!(
                resolve(path)?.real == *path && (!path.exists() || path.is_dir() == *is_dir),
                "the task has put a link or another kind of file at or above {path:?}. Remove it"
            );
            match is_dir {
                _ if path.exists() => {}
                true => journal.hold_place(path)?,
                false => journal.hold_place_of_file(path)?,
            }
        }
        Ok(points.into_iter().map(|(path, _)| path).collect())
    }

    /// Adds the overlays and the move. It comes after all that reads the policy as the host's files.
    pub fn show(&self, policy: &mut Additions) -> Result<()> {
        let checkout = &self.record.checkout.0;
        let Some(kept) = self.kept.clone() else {
            for (name, value) in ["PATH", "VIRTUAL_ENV"].map(|name| (name, env::var_os(name))) {
                let paths =
                    value.iter().flat_map(env::split_paths).map(|it| self.in_the_worktree(&it));
                let value = env::join_paths(paths).ok().filter(|value| !value.is_empty());
                value.into_iter().for_each(|value| policy.set_env(name, value));
            }
            return Ok(());
        };
        for (number, path) in self.overlaid().enumerate() {
            let (mut lower, layer) = (checkout.join(path), self.record.layer(number));
            // The person has removed or replaced it, and what the task wrote there stays.
            if !is_plain(&lower) || self.left_out.has(&lower) || !sandbox::can_overlay(&lower) {
                lower = layer.join("nothing");
                policy::private_directory(&lower)?;
            }
            let covered =
                Vec::from_iter(self.left_out.beneath(&lower).filter(|it| !it.is_symlink()));
            ensure!(
                covered.len() <= MAX_COVERED,
                "over {MAX_COVERED} files in {lower:?} would be hidden one by one. Name it under leave_out in config.toml"
            );
            for path in covered {
                policy.hide_as(
                    self.in_the_worktree(path),
                    path.is_dir(),
                    "what a task does not get",
                );
            }
            policy.put(
                self.worktree.join(path),
                layers::over(&lower, &layer)?,
                Access::Write,
                IGNORED,
            );
        }
        policy.set_env("PWD", checkout);
        policy.relocate(Move { from: self.worktree.clone(), to: checkout.clone(), kept });
        Ok(())
    }
}
