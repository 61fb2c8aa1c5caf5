//! What a turn still owes, written down before the seat starts.
//!
//! A journal is a locked file in `state/turns`. Its keeper closes it when the turn ends. If the
//! lock is free, the keeper has died, and the next command closes it in the same way.

use crate::Copy;
use crate::before::Before;
use crate::disarm::Tree;
use crate::held::Guard;
use crate::private::Checkout;
use crate::project::Project;
use anyhow::{Context, Result, bail};
use policy::{OsText, Places, private_directory, short_name};
use sandbox::scratch::remove_tree;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use store::Turn;

/// How long to wait for a journal that is written, in case its runner is just ending.
const FOR_A_RUNNER: Duration = Duration::from_millis(500);
/// Another command may take a new journal, not yet locked, for a dead keeper's, and remove it. On a busy
/// machine that takes a while.
const FOR_A_RECOVERY: Duration = Duration::from_secs(60);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    pub(super) board: Option<OsText>,
    /// The task that was about to be claimed. Its turn's id is known only afterwards.
    pub task: Option<i64>,
    pub(super) turn: Option<Turn>,
    /// The commit that the task's branch began at.
    pub base: Option<String>,
    pub trees: Vec<Tree>,
    pub checkout: Option<Checkout>,
    pub copy: Option<Copy>,
    pub guard: Option<Guard>,
    pub before: Option<Before>,
    /// A repository, and a worktree of it from which nothing is wanted afterwards.
    pub throwaway: Option<[OsText; 2]>,
    /// Empty directories and files that were made to be frozen or mounted on, parents first.
    pub held: Vec<OsText>,
    /// The import's result, once the private git directory may be gone.
    pub(super) imported: Option<Collected>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Collected {
    pub notes: Vec<String>,
    /// Why the seat's work is not where it was meant to go.
    pub problem: Option<String>,
    #[serde(default)]
    pub closing: Closing,
}

/// What matters most when a person's own run ends. All but `changed` is among the notes too.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Closing {
    /// What `undo` would take back, in words. Empty for nothing, and absent where it cannot be known.
    pub changed: Option<String>,
    pub unsigned: String,
    pub held: Option<String>,
}

pub struct Journal {
    pub(super) places: Places,
    pub(super) path: PathBuf,
    /// Made when there is first something to write down.
    pub(super) file: Option<File>,
    pub(super) entry: Entry,
}

/// Opens and locks a journal, unless another process holds it.
pub(super) fn lock(path: &Path, create: bool) -> std::io::Result<Option<File>> {
    let file = File::options().read(true).append(true).create(create).open(path)?;
    Ok((file.try_lock().is_ok() && file.metadata()?.nlink() > 0).then_some(file))
}

/// Each line is the whole entry, so the last complete line counts.
pub(super) fn read(path: &Path) -> Entry {
    let text = fs::read(path).unwrap_or_default();
    text.rsplit(|byte| *byte == b'\n')
        .find_map(|line| serde_json::from_slice(line).ok())
        .unwrap_or_default()
}

pub(super) fn journals(places: &Places) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = places.state.join("turns").read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.extension() == Some("json".as_ref()))
}

impl Journal {
    pub fn new(places: &Places) -> Self {
        Self::named(places, &sandbox::random_token())
    }

    fn named(places: &Places, name: &str) -> Self {
        let path = places.state.join("turns").join(name).with_added_extension("json");
        Self { places: places.clone(), path, file: None, entry: Entry::default() }
    }

    /// Only one process at a time can hold a task's journal.
    pub fn for_task(places: &Places, project: &Project, id: i64) -> Result<Self> {
        let mut journal =
            Self::named(places, &short_name(project.state.join(format!("task-{id}"))));
        journal.open().with_context(|| format!("cannot take task {id}"))?;
        if !read(&journal.path).trees.is_empty() {
            bail!(
                "task {id}'s last turn is not imported yet. Mend the cause given above, and try again"
            );
        }
        // A keeper that was killed before it wrote anything down may have left one.
        remove_tree(&journal.path.with_extension(""))?;
        (journal.entry.board, journal.entry.task) = (Some(project.board_path().into()), Some(id));
        journal.save().map(|()| journal)
    }

    /// Whether a runner has the task.
    pub fn is_taken(places: &Places, project: &Project, id: i64) -> bool {
        let journal = Self::named(places, &short_name(project.state.join(format!("task-{id}"))));
        lock(&journal.path, false).is_ok_and(|file| file.is_none())
    }

    fn open(&mut self) -> Result<&File> {
        let began = Instant::now();
        while self.file.is_none() {
            private_directory(&self.places.state.join("turns"))?;
            self.file =
                lock(&self.path, true).with_context(|| format!("cannot write {:?}", self.path))?;
            if self.file.is_none() {
                let is_written = self.path.metadata().is_ok_and(|found| found.len() > 0);
                let patience = if is_written { FOR_A_RUNNER } else { FOR_A_RECOVERY };
                anyhow::ensure!(began.elapsed() < patience, "another runner has it");
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        self.file.as_ref().context("the journal is open")
    }

    pub(super) fn save(&mut self) -> Result<()> {
        let (line, durable) =
            (format!("\n{}", serde_json::to_string(&self.entry)?), self.entry.checkout.is_some());
        let mut file = self.open()?;
        let written = file
            .write_all(line.as_bytes())
            .and_then(|()| if durable { file.sync_data() } else { Ok(()) });
        written.with_context(|| format!("cannot write {:?}", self.path))
    }

    pub fn note_turn(&mut self, project: &Project, turn: &Turn) -> Result<()> {
        (self.entry.board, self.entry.turn) =
            (Some(project.board_path().into()), Some(turn.clone()));
        self.save()
    }

    pub fn turn(&self) -> Option<i64> {
        self.entry.turn.as_ref().map(|turn| turn.id)
    }

    /// The board that the turn is on, and its place there.
    pub fn on_board(&self) -> Option<(&Path, &Turn)> {
        self.entry.board.as_deref().zip(self.entry.turn.as_ref())
    }

    /// A directory that lasts as long as the journal.
    pub fn directory(&mut self) -> Result<PathBuf> {
        self.open()?;
        let directory = self.path.with_extension("");
        private_directory(&directory).map(|()| directory)
    }

    /// Makes an empty directory in the checkout for the length of the turn. Git does not list one.
    pub(super) fn hold_place(&mut self, path: &Path) -> Result<()> {
        let missing: Vec<_> = path.ancestors().take_while(|above| !above.exists()).collect();
        self.entry.held.extend(missing.into_iter().rev().map(OsText::from));
        self.save()?;
        fs::create_dir_all(path).with_context(|| format!("cannot keep a seat from making {path:?}"))
    }

    /// As [`Journal::hold_place`], with an empty file.
    pub(super) fn hold_place_of_file(&mut self, path: &Path) -> Result<()> {
        self.hold_place(path.parent().unwrap_or(path))?;
        self.entry.held.push(path.into());
        self.save()?;
        File::create_new(path).map(drop).with_context(|| format!("cannot make {path:?}"))
    }

    /// The trees that other turns, running or not yet recovered, could write.
    pub(super) fn neighbours(&self) -> Vec<Tree> {
        journals(&self.places)
            .filter(|path| *path != self.path)
            .flat_map(|path| read(&path).trees)
            .collect()
    }

    /// A repository that another seat made, in a turn that has not ended, is not harmless yet.
    pub(super) fn refuse_if_planted(&self, checkouts: &BTreeSet<&Path>) -> Result<()> {
        let neighbours = if checkouts.is_empty() { Vec::new() } else { self.neighbours() };
        for dot_git in checkouts.iter().map(|top| OsText(top.join(".git"))) {
            let covers = |tree: &&Tree| {
                dot_git.starts_with(&*tree.path)
                    && (!dot_git.starts_with(&self.places.state)
                        || tree.path.starts_with(&self.places.state))
            };
            if neighbours.iter().filter(covers).any(|tree| !tree.known.contains(&dot_git)) {
                bail!(
                    "{:?} appeared during another seat's turn. Try again when that turn has ended",
                    dot_git.0
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_journal_outwaits_a_slow_recovery_and_a_written_one_is_its_runners() {
        let state = tempfile::tempdir().unwrap();
        let places = Places::new("/home".into(), state.path().into(), "/config".into());
        let [mut ours, mut second] = [(); 2].map(|()| Journal::named(&places, "task"));
        private_directory(&state.path().join("turns")).unwrap();
        let (path, held) = (ours.path.clone(), lock(&ours.path, true).unwrap().unwrap());
        let recovery = std::thread::spawn(move || {
            std::thread::sleep(FOR_A_RUNNER * 2);
            fs::remove_file(path).unwrap();
            drop(held);
        });
        ours.save().unwrap();
        recovery.join().unwrap();
        assert!(ours.path.exists());
        assert_eq!(second.save().unwrap_err().to_string(), "another runner has it");
    }
}
