//! `task run`: each task's turn, then its check, and another turn for a check that fails.

use super::report::{asker, report};
use crate::cli::here::Here;
use crate::cli::side_by_side::{Next, side_by_side};
use crate::review::Asker;
use crate::show;
use crate::turn::{Outcome, verdict};
use anyhow::Result;
use policy::text;
use serde_json::json;
use std::num::NonZeroUsize;
use store::{Measurement, Proposal, State};
use worktree::Journal;

/// How many of a failed check's last lines are shown at once.
const SHOWN_LINES: usize = 10;

/// With no `ids`, runs all that are due.
pub fn run(here: &Here, mut ids: Vec<i64>, jobs: Option<NonZeroUsize>) -> Result<u8> {
    let Here { host, project, .. } = here;
    let board = project.board()?;
    if ids.is_empty() {
        let due = board
            .proposals(u32::MAX)?
            .into_iter()
            .filter(|it| it.task.is_some() && it.state.is_due());
        let is_free = |it: &Proposal| {
            it.state != State::Checking || !Journal::is_taken(&host.places, project, it.id)
        };
        ids.extend(due.filter(is_free).map(|task| task.id));
    }
    drop(board);
    ids.sort_unstable();
    ids.dedup();
    if ids.is_empty() {
        show::note("no approved task waits. See `seatbox proposals` and `seatbox task list`");
    }
    let items = Vec::from_iter(ids.into_iter().map(|id| (format!("task {id}"), id)));
    let read = |id: &i64| project.board().and_then(|board| board.task(*id));
    side_by_side(
        here,
        &items,
        jobs.unwrap_or(host.config.jobs).get(),
        |id| read(id).map_or(Asker::Run, |task| asker(&task)),
        |id| host.task(project, *id),
        |id, outcome| Ok(after_a_step(here, read(id)?, outcome)),
    )
}

fn after_a_step(here: &Here, task: Proposal, outcome: &Outcome) -> Next {
    let (id, was_a_turn) = (task.id, outcome.turn.is_some());
    let failed = task.checked_tip().filter(|it| outcome.has_checked && !it.passed);
    if let Some(checked) = failed {
        let next = if task.state == State::Approved { ", so it goes back to the seat" } else { "" };
        let lines = Vec::from_iter(checked.output.lines());
        let last = text::quoted(&lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n"));
        show::note(format!("task {id}: its check {}{next}\n{last}", verdict(checked)).trim_end());
    }
    match task.state {
        State::Checking if was_a_turn => return Next::Again(format!("task {id}, check")),
        State::Approved if failed.is_some() => return Next::Again(format!("task {id}")),
        _ => {}
    }
    let ran = was_a_turn || outcome.name.is_some();
    if let Some(Measurement { commits, files, uncommitted, branch, .. }) =
        task.measured.as_ref().filter(|_| !here.json && ran)
    {
        let flagged =
            files.iter().chain(uncommitted).filter(|change| change.runs_as.is_some()).count();
        let check = task
            .checked_tip()
            .map_or("", |it| if it.passed { ", check passed" } else { ", check failed" });
        let (commits, files, uncommitted) = (commits.len(), files.len(), uncommitted.len());
        show::out(format_args!(
            "task {id} is {} on {branch} (commits {commits}, files {files}, uncommitted {uncommitted}, flagged {flagged}{check})",
            task.state
        ));
        if rustix::termios::isatty(std::io::stderr()) {
            show::note(match task.state {
                State::Done => {
                    format!("next: seatbox task diff {id}, then seatbox task merge {id}")
                }
                State::Checking => format!("next: seatbox task check {id}"),
                _ => format!("next: seatbox task show {id}, then seatbox task again {id}"),
            });
        }
    }
    if task.state == State::Failed && task.measured.is_none() {
        show::note(format_args!("task {id}: to try once more: seatbox task again {id}"));
    }
    let failure =
        failed.map(|it| format!("its check {}", verdict(it))).or(outcome.ending.failure.clone());
    let failure = failure.or((task.state == State::Stopped).then(|| "it was stopped".into()));
    let mut report = json!(report(here, task));
    (report["ok"], report["failure"]) = (json!(failure.is_none()), json!(failure));
    Next::Report(report)
}
