//! What the person builds or installs later shows through a task's overlays. This keeps that from
//! passing for the task's own.

use super::record::Record;
use super::times::{self, Files};
use crate::Git;
use anyhow::Result;
use policy::{project_files, shell_word, short_name};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt;

/// The least time between two looks in a running turn. They take at most a twentieth of its time.
const PAUSE: Duration = Duration::from_millis(100);
/// The kernel stamps files by a clock that lags by up to this.
const LAG: Duration = Duration::from_millis(10);
/// How the names end in which package managers say what they have installed.
const RECEIPTS: [&str; 6] = [
    ".dist-info",
    ".package-lock.json",
    ".modules.yaml",
    ".yarn-integrity",
    ".yarn-state.yml",
    "modules.txt",
];

pub struct Watch {
    worktree: PathBuf,
    /// As they were when the turn began, since no git may run in a worktree that a seat is in.
    files: Files,
    record: Record,
    /// The overlaid directories that may hold a build, in the checkout.
    builds: Vec<PathBuf>,
    next_look: Instant,
    /// The overlaid directories in which the task's own installs were set aside, from the top.
    pub(super) reset: Vec<PathBuf>,
}

/// A text that changes with what is installed in `top`, and is empty if nothing is.
pub fn installed_in(top: &Path) -> String {
    let leads_there = |entry: &walkdir::DirEntry| match entry.depth() {
        2.. => entry.path().strip_prefix(top).is_ok_and(|inside| {
            inside.starts_with("lib")
                && (entry.depth() == 2 || inside.iter().nth(2) == Some("site-packages".as_ref()))
        }),
        _ => true,
    };
    let depth = if top.join("lib").is_dir() { 4 } else { 1 };
    let walk = WalkDir::new(top).max_depth(depth).into_iter().filter_entry(leads_there).flatten();
    let receipts = walk
        .filter(|it| RECEIPTS.iter().any(|end| it.file_name().to_string_lossy().ends_with(end)));
    let receipts = BTreeSet::from_iter(receipts.map(|it| {
        (it.metadata().map(|it| it.mtime_nsec() + it.mtime()).ok(), it.file_name().to_owned())
    }));
    if receipts.is_empty() { String::new() } else { short_name(format!("{receipts:?}")) }
}

/// What there is time to read during a turn.
fn quick_walk(top: &Path) -> impl Iterator<Item = walkdir::DirEntry> + use<> {
    let shallow = WalkDir::new(top).max_depth(2).into_iter().flatten().take(500);
    shallow.chain(whole_walk(top).take(3000)).chain(cargos_units(top))
}

fn whole_walk(top: &Path) -> impl Iterator<Item = walkdir::DirEntry> + use<> {
    WalkDir::new(top).into_iter().flatten()
}

/// The directories in which cargo builds, if `top` is its own: `[TARGET/]PROFILE/build/PACKAGE/HASH/*`. A rebuild
/// may change nothing above them.
fn cargos_units(top: &Path) -> impl Iterator<Item = walkdir::DirEntry> + use<> {
    let directories = |top: &Path| {
        let walk = WalkDir::new(top).max_depth(3).into_iter();
        walk.filter_entry(|it| it.depth() == 0 || it.file_type().is_dir()).flatten()
    };
    let is_cargos = top.join(".rustc_info.json").exists();
    let builds = is_cargos.then(|| directories(top)).into_iter().flatten();
    builds.filter(|it| it.file_name() == "build").flat_map(move |it| directories(it.path()))
}

impl Watch {
    /// `git` is the worktree's. Unless that `is_new`, this first looks at all since the last turn.
    pub(super) fn begin(git: &Git, record: Record, is_new: bool) -> Result<Self> {
        let builds = record.overlaid.iter().map(|path| record.checkout.join(&**path));
        let is_installed = |path: &PathBuf| {
            path.join("pyvenv.cfg").exists()
                || path.file_name().is_some_and(project_files::holds_dependencies)
        };
        let builds = Vec::from_iter(builds.filter(|path| !is_installed(path)));
        let mut tracked = Vec::new();
        for tree in record.trees(&git.top).filter(|_| !builds.is_empty()) {
            let listing = git.at(&git.top.join(tree)).output(&["ls-files", "-z"])?;
            tracked.extend(crate::git::paths(&listing).map(|path| tree.join(path)));
        }
        let (worktree, files) = (git.top.0.clone(), times::by_directory(tracked.into_iter()));
        let mut watch = Self {
            worktree,
            files,
            record,
            builds,
            next_look: Instant::now() + PAUSE,
            reset: Vec::new(),
        };
        if !is_new {
            watch.look(whole_walk)?;
            watch.set_mixed_installs_aside()?;
        }
        Ok(watch)
    }

    /// The overlays under which the person has installed something, each with what is there now.
    fn installed_anew(&self) -> Vec<(usize, String)> {
        let now = self
            .record
            .overlaid
            .iter()
            .map(|path| installed_in(&self.record.checkout.join(&**path)));
        now.enumerate()
            .filter(|(number, now)| self.record.installed.get(*number) != Some(now))
            .collect()
    }

    /// Where both have installed, the files of two versions would be mixed.
    fn set_mixed_installs_aside(&mut self) -> Result<()> {
        for (number, now) in self.installed_anew() {
            let upper = self.record.layer(number).join("upper");
            // If the person has only removed theirs, the task's own are all that it has.
            if !now.is_empty() && !installed_in(&upper).is_empty() {
                std::fs::rename(&upper, upper.with_extension(sandbox::random_token()))?;
                self.reset.push(self.record.overlaid[number].0.clone());
            }
            self.record.installed[number] = now;
            self.record.save()?;
        }
        Ok(())
    }

    /// For a running turn to call often. After a failure, the next call tries again.
    pub fn tick(&mut self) {
        let started = Instant::now();
        if started >= self.next_look {
            let _ = self
                .look(quick_walk)
                .inspect_err(|cause| tracing::info!(%cause, "cannot renew the times"));
            self.next_look = Instant::now() + PAUSE.max(started.elapsed() * 20);
        }
    }

    /// At the turn's end. Says where the seat may have been misled.
    pub fn finish(mut self) -> Vec<String> {
        let unnoticed = self.look(quick_walk).and_then(|_| self.look(whole_walk)).ok().flatten();
        let installed = self.installed_anew().into_iter();
        let installed =
            installed.map(|(number, _)| self.record.checkout.join(&*self.record.overlaid[number]));
        let say = |path: PathBuf| {
            format!(
                "You changed {} during the turn, and the task saw some of that. Do not rely on its test results",
                shell_word(&path)
            )
        };
        installed.chain(unnoticed).map(say).collect()
    }

    /// Returns the directory in which the person has built since the last look, if there is one.
    fn look<W: Iterator<Item = walkdir::DirEntry>>(
        &mut self,
        walk: fn(&Path) -> W,
    ) -> Result<Option<PathBuf>> {
        let (now, since) = (
            SystemTime::now(),
            (self.record.checked - LAG).duration_since(SystemTime::UNIX_EPOCH)?,
        );
        let since = (since.as_secs() as i64, i64::from(since.subsec_nanos()));
        let has_changed = |top: &&PathBuf| {
            let mut found = walk(top).flat_map(|entry| entry.metadata());
            found.any(|it| (it.ctime(), it.ctime_nsec()) >= since)
        };
        let Some(built) = self.builds.iter().find(has_changed).cloned() else { return Ok(None) };
        times::renew(&self.record.checkout, &self.worktree, &self.files)?;
        self.record.checked = now;
        self.record.save().map(|()| Some(built))
    }
}
