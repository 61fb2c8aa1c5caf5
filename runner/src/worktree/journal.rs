//! What a turn still owes, written down before the seat starts.
//!
//! A journal is a locked file in `state/turns`. Its keeper closes it when the turn ends. If the
//! lock is free, the keeper has died, and the next command closes it in the same way.

use super::before::Before;
use super::collect::{self, Collected};
use super::disarm::Tree;
use super::held::Guard;
use super::private::Checkout;
use super::{Copy, measure};
use crate::project::{Project, private_directory, short_name};
use adapters::{OsText, Places, shell_word};
use anyhow::{Context, Result, bail};
use sandbox::scratch::remove_tree;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use store::{Board, Ending, State, Turn};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    board: Option<OsText>,
    /// The task that was about to be claimed. Its turn's id is known only afterwards.
    pub task: Option<i64>,
    turn: Option<Turn>,
    /// The commit that the task's branch began at.
    pub base: Option<String>,
    pub trees: Vec<Tree>,
    pub checkout: Option<Checkout>,
    pub copy: Option<Copy>,
    pub guard: Option<Guard>,
    pub before: Option<Before>,
    /// Empty directories that were made so that they could be frozen, parents first.
    pub held: Vec<OsText>,
    /// The import's result, once the private git directory may be gone.
    imported: Option<Collected>,
}

pub struct Journal {
    places: Places,
    path: PathBuf,
    /// Made when there is first something to write down.
    file: Option<File>,
    pub(super) entry: Entry,
}

/// Opens and locks a journal, unless another process holds it.
fn lock(path: &Path, create: bool) -> std::io::Result<Option<File>> {
    let file = File::options().read(true).append(true).create(create).open(path)?;
    Ok((file.try_lock().is_ok() && file.metadata()?.nlink() > 0).then_some(file))
}

/// Each line is the whole entry, so the last complete line counts.
fn read(path: &Path) -> Entry {
    let text = fs::read(path).unwrap_or_default();
    text.rsplit(|byte| *byte == b'\n')
        .find_map(|line| serde_json::from_slice(line).ok())
        .unwrap_or_default()
}

fn journals(places: &Places) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = places.state.join("turns").read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.extension() == Some("json".as_ref()))
}

/// Closes the journals of dead keepers, and says what came of each.
pub fn recover(places: &Places) -> Vec<String> {
    let abandoned = journals(places).filter_map(|path| Some((lock(&path, false).ok()??, path)));
    abandoned.flat_map(|(file, path)| Journal::recover(places, path, file)).collect()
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

    fn open(&mut self) -> Result<&File> {
        // Another command's recovery may hold or remove a new journal for a moment.
        let deadline = Instant::now() + Duration::from_millis(500);
        while self.file.is_none() {
            private_directory(&self.places.state.join("turns"))?;
            self.file =
                lock(&self.path, true).with_context(|| format!("cannot write {:?}", self.path))?;
            if self.file.is_none() {
                anyhow::ensure!(Instant::now() < deadline, "another runner has it");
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

    /// A directory that lasts as long as the journal.
    pub(super) fn directory(&mut self) -> Result<PathBuf> {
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

    /// The trees that other turns, running or not yet recovered, could write.
    fn neighbours(&self) -> Vec<Tree> {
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

    fn recover(places: &Places, path: PathBuf, file: File) -> Vec<String> {
        let journal = Self { places: places.clone(), entry: read(&path), path, file: Some(file) };
        let top = journal.entry.checkout.as_ref().map(|checkout| shell_word(&checkout.git.top));
        let ending = Ending {
            failure: Some("interrupted: its keeper was killed".into()),
            ..Ending::default()
        };
        let Collected { notes, problem } = journal.close(ending);
        let recovered = top
            .filter(|_| problem.is_none())
            .map(|top| format!("recovered an interrupted turn's work in {top}"));
        recovered.into_iter().chain(notes).chain(problem).collect()
    }

    /// Imports the work, records the turn's end and removes the journal. If a step fails the
    /// journal stays, and the next command tries again.
    pub fn close(mut self, ending: Ending) -> Collected {
        if self.file.is_none() {
            return Collected::default();
        }
        let collected = self.collect();
        let mut result = collected.as_ref().ok().cloned().unwrap_or_default();
        let finished =
            collected.and_then(|collected| self.record(ending, &collected)).and_then(|idle| {
                result.problem = result.problem.take().or(idle);
                remove_tree(&self.path.with_extension(""))?;
                Ok(fs::remove_file(&self.path)?)
            });
        if let Err(error) = finished {
            let pending = format!(
                "the turn is not put away yet, and nothing is lost: the next seatbox command tries again. {error:#}"
            );
            result.notes.extend(result.problem.replace(pending));
        }
        result
    }

    fn collect(&mut self) -> Result<Collected> {
        if let Some(collected) = &self.entry.imported {
            return Ok(collected.clone());
        }
        let collected =
            collect::collect(&self.places, &self.entry, &self.path.with_extension(""), || {
                self.neighbours()
            })?;
        if self.entry.checkout.is_some() {
            self.entry.imported = Some(collected.clone());
            self.save()?;
        }
        Ok(collected)
    }

    /// Returns why the task is not done, if the turn seemed to succeed and did nothing.
    fn record(&self, mut ending: Ending, collected: &Collected) -> Result<Option<String>> {
        let Some(path) = self.entry.board.as_ref().filter(|path| path.exists()) else {
            return Ok(None);
        };
        let board = Board::open(path)?;
        let claimed = self
            .entry
            .task
            .and_then(|id| board.task(id).ok())
            .filter(|task| task.state == State::Running);
        let is_silent = claimed.as_ref().is_some_and(|task| task.report.is_none());
        let claimed = claimed.and_then(|task| {
            Some(Turn { id: task.turn?, seat: task.task?.seat.name, task: Some(task.id) })
        });
        let Some(turn) = self.entry.turn.clone().or(claimed) else { return Ok(None) };
        let mut measured = None;
        if let Some((checkout, base)) = self.entry.checkout.as_ref().zip(self.entry.base.as_ref()) {
            match measure::measure(&checkout.git, &checkout.head.to_string_lossy(), base) {
                Ok(found) => measured.insert(found).notes.extend(collected.notes.iter().cloned()),
                Err(error) => drop(
                    ending
                        .failure
                        .get_or_insert(format!("the branch could not be measured: {error:#}")),
                ),
            }
        }
        if let Some(problem) = &collected.problem {
            ending.failure =
                Some(ending.failure.map_or(problem.clone(), |first| format!("{first}\n{problem}")));
        }
        let began_at = self.entry.checkout.as_ref().and_then(|checkout| checkout.old.as_ref());
        let has_committed =
            measured.as_ref().is_some_and(|measured| Some(&measured.tip) != began_at);
        let idle = (is_silent && !has_committed && ending.failure.is_none()).then(|| {
            let id = turn.task.unwrap_or_default();
            format!("the seat made no commit and no report, so the task is not done. See `seatbox task show {id}`, and `seatbox task again {id}`")
        });
        ending.failure = ending.failure.or(idle.clone());
        Ok(board.end_turn(&turn, ending, measured).map(|()| idle)?)
    }
}
