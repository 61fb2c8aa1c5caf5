//! `task`.

use super::arguments::{Review, TaskCommand};
use super::here::Here;
use super::proposals::describe;
use super::wake::side_by_side;
use crate::prompt::text_or_stdin;
use crate::review::Asker;
use crate::show;
use crate::turn::person;
use anyhow::{Result, ensure};
use policy::{Capability, text};
use serde_json::{Value, json};
use store::{Assignment, Change, Measurement, Proposal, Verdict};

pub fn task(here: &Here, command: TaskCommand) -> Result<u8> {
    let Here { host, project, json } = here;
    let board = project.board()?;
    let tasks =
        || board.proposals(u32::MAX).map(|all| all.into_iter().filter(|one| one.task.is_some()));
    match command {
        TaskCommand::Add { seat, title, body, grants } => {
            let seat = board.seat(&seat)?;
            let grants =
                host.grants(project, &seat, Capability::Execute, grants.grants(&host.places)?)?;
            let needs = json!(host.profiles.get(&seat.adapter)?.needs.as_grants(&host.places));
            let task = Assignment { seat, grants: json!(grants), needs };
            let id = board.draft(&person(), &title, &text_or_stdin(body)?, task)?;
            show::report(*json, &json!({ "id": id }), |_| show::out(id));
        }
        TaskCommand::Run { mut ids, jobs } => {
            if ids.is_empty() {
                ids.extend(tasks()?.filter(|task| task.state.is_runnable()).map(|task| task.id));
            }
            drop(board);
            return run(here, ids, jobs.unwrap_or(host.config.jobs).get());
        }
        TaskCommand::List if *json => {
            show::json(&tasks()?.map(|task| report(here, &task)).collect::<Value>())
        }
        TaskCommand::List => show::table(
            &["id", "state", "seat", "commits", "title"],
            tasks()?.map(|task| {
                let commits =
                    task.measured.map_or("-".into(), |measured| measured.commits.len().to_string());
                let seat = task.task.map(|task| task.seat.name).unwrap_or_default();
                vec![
                    task.id.to_string(),
                    task.state.to_string(),
                    seat,
                    commits,
                    text::clipped(&task.title, 80),
                ]
            }),
        ),
        TaskCommand::Show { id } => {
            let task = board.task(id)?;
            let lines = [vec![describe(&task)?], progress(here, &task)].concat();
            show::report(*json, &report(here, &task), |_| show::out(lines.join("\n")));
        }
        TaskCommand::Accept(Review { id, reason }) => {
            // What the person accepts is what `task show` gave them.
            if let Some(Measurement { branch, tip, .. }) = board.task(id)?.measured {
                let now = worktree::tip(project, id)?;
                ensure!(
                    now.is_none_or(|now| now == tip),
                    "{branch} has moved since it was measured at {tip}. Move it back, or run `seatbox task again {id}`"
                );
            }
            board.review(&person(), id, Verdict::Yes, &reason)?;
            show::note(format_args!(
                "accepted task {id}. To take it in: git merge {}",
                worktree::branch(id)
            ));
        }
        TaskCommand::Reject(Review { id, reason }) => {
            board.review(&person(), id, Verdict::No, &reason)?
        }
        TaskCommand::Again(Review { id, reason }) => {
            board.requeue(&person(), id, &reason)?;
            show::note(format_args!("queued task {id}. Run it with `seatbox task run`"));
        }
    }
    Ok(0)
}

fn run(here: &Here, mut ids: Vec<i64>, jobs: usize) -> Result<u8> {
    ids.sort_unstable();
    ids.dedup();
    if ids.is_empty() {
        show::note("no approved task waits. See `seatbox proposals` and `seatbox task list`");
    }
    let items: Vec<_> = ids.into_iter().map(|id| (format!("task {id}"), id)).collect();
    side_by_side(
        here,
        &items,
        jobs,
        |id| asker(here.project.board().and_then(|board| board.task(*id)).ok().as_ref()),
        |id| here.host.task(&here.project, *id),
        |id, outcome| {
            let task = here.project.board()?.task(*id)?;
            if let Some(measured) =
                task.measured.as_ref().filter(|_| !here.json && outcome.turn.is_some())
            {
                let Measurement { commits, files, uncommitted, branch, .. } = measured;
                let flagged = files
                    .iter()
                    .chain(uncommitted)
                    .filter(|change| change.runs_as.is_some())
                    .count();
                let (commits, files, uncommitted) = (commits.len(), files.len(), uncommitted.len());
                show::out(format_args!(
                    "task {id} is {} on {branch} (commits {commits}, files {files}, uncommitted {uncommitted}, flagged {flagged})",
                    task.state
                ));
            }
            let mut report = report(here, &task);
            (report["ok"], report["failure"]) =
                (json!(outcome.ending.failure.is_none()), json!(outcome.ending.failure));
            Ok(report)
        },
    )
}

fn asker(task: Option<&Proposal>) -> Asker {
    Asker::Task(
        task.and_then(|task| task.task.as_ref())
            .map(|task| task.seat.name.clone())
            .unwrap_or_default(),
    )
}

fn report(here: &Here, task: &Proposal) -> Value {
    let mut report = json!(task);
    let path = worktree::task_path(&here.project, task.id);
    report["worktree"] = json!(path.exists().then(|| path.to_string_lossy()));
    report
}

/// What has happened since the decision.
fn progress(here: &Here, task: &Proposal) -> Vec<String> {
    let mut lines: Vec<_> =
        task.notes.iter().map(|note| format!("  sent back with: {}", text::line(note))).collect();
    lines.extend(task.parked.iter().map(|reason| format!("  parked: {reason}")));
    lines.extend(task.review.iter().map(|review| {
        format!("  {} by {}: {}", task.state, review.by, text::line(&review.reason))
    }));
    let path = worktree::task_path(&here.project, task.id);
    lines.extend(path.exists().then(|| format!("  worktree: {}", path.display())));
    if let Some(ending) = &task.ending {
        lines.extend(ending.failure.iter().map(|failure| format!("  failed: {failure}")));
        let refusals = serde_json::from_value(ending.refusals.clone()).unwrap_or_default();
        lines.extend(
            asker(Some(task))
                .explain(&here.host, &here.project, &refusals)
                .iter()
                .map(|line| format!("  {line}")),
        );
        lines.push("\nThe seat said (not checked)".into());
        lines.push(match &task.report {
            Some(report) => format!(
                "  report: {}\n{}",
                if report.done { "done" } else { "blocked" },
                text::quoted(&report.summary)
            ),
            None => "  report: none".into(),
        });
        lines.extend(
            (!ending.answer.is_empty())
                .then(|| format!("  answer:\n{}", text::quoted(&ending.answer))),
        );
    }
    if let Some(Measurement {
        branch,
        base,
        tip,
        commits,
        files,
        diff_sha256,
        uncommitted,
        notes,
    }) = &task.measured
    {
        lines.push(format!("\nseatbox measured\n  branch: {branch}\n  base: {base}\n  tip: {tip}\n  diff sha256: {diff_sha256}"));
        lines.push(format!("  commits: {}", commits.len()));
        lines.extend(
            commits
                .iter()
                .map(|commit| format!("    {:.12} {}", commit.id, text::line(&commit.subject))),
        );
        for (heading, changes) in [("files", files), ("uncommitted", uncommitted)] {
            lines.push(format!("  {heading}: {}", changes.len()));
            lines.extend(changes.iter().map(|Change { status, path, runs_as }| match runs_as {
                Some(kind) => {
                    format!("  ! {status} {}  (runs by itself: {kind})", text::line(path))
                }
                None => format!("    {status} {}", text::line(path)),
            }));
        }
        lines.extend(notes.iter().map(|note| format!("  note: {note}")));
    }
    lines
}
