//! Closes a turn's journal: brings its work back and records its end, for its keeper or after one died.

use crate::journal::{Collected, Journal, journals, lock, read};
use crate::{collect, measure};
use anyhow::Result;
use policy::{OsText, Places, shell_word};
use sandbox::scratch::remove_tree;
use std::fs::{self, File};
use std::path::PathBuf;
use store::{Board, Ending, State, Turn};

/// Closes the journals of dead keepers, and says what came of each.
pub fn recover(places: &Places) -> Vec<String> {
    let abandoned = journals(places).filter_map(|path| Some((lock(&path, false).ok()??, path)));
    abandoned.flat_map(|(file, path)| Journal::recover(places, path, file)).collect()
}

impl Journal {
    fn recover(places: &Places, path: PathBuf, file: File) -> Vec<String> {
        let journal = Self { places: places.clone(), entry: read(&path), path, file: Some(file) };
        let top = journal
            .entry
            .checkout
            .as_ref()
            .filter(|_| journal.entry.throwaway.is_none())
            .map(|checkout| shell_word(&checkout.git.top));
        let ending = Ending {
            failure: Some("interrupted: its keeper was killed".into()),
            ..Ending::default()
        };
        let Collected { notes, problem, .. } = journal.close(ending);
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
        let collected = tracing::info_span!("collect").in_scope(|| self.collect());
        let mut result = collected.as_ref().ok().cloned().unwrap_or_default();
        let finished =
            collected.and_then(|collected| self.record(ending, &collected)).and_then(|idle| {
                result.problem = result.problem.take().or(idle);
                // Git may list a worktree whose directory is gone, or is yet to be made.
                let may_be_listed = |[_, path]: &&[OsText; 2]| path.with_file_name("").exists();
                if let Some([root, path]) = self.entry.throwaway.as_ref().filter(may_be_listed) {
                    crate::task::remove(&crate::Project::at(&self.places, root), path)?;
                }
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
            let state = path.parent().unwrap_or(path);
            match measure::measure(&checkout.git, state, &checkout.head.to_string_lossy(), base) {
                Ok(found) => {
                    let unsigned = (checkout.signs && !found.commits.is_empty())
                        .then(|| "its commits are not signed. `seatbox task merge` gives the command that signs them".into());
                    measured
                        .insert(found)
                        .notes
                        .extend(collected.notes.iter().cloned().chain(unsigned))
                }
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
