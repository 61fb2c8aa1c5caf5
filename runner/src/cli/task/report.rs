//! `task list` and `task show`.

use crate::cli::here::Here;
use crate::cli::proposals::describe;
use crate::review::Asker;
use crate::show;
use crate::turn::verdict;
use anyhow::{Result, ensure};
use policy::text;
use serde::Serialize;
use store::{Change, Measurement, Proposal};

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    task: Proposal,
    worktree: Option<String>,
}

pub fn report(here: &Here, task: Proposal) -> Report {
    let path = worktree::task_path(&here.project, task.id);
    Report { task, worktree: path.exists().then(|| path.to_string_lossy().into()) }
}

pub fn list(here: &Here) -> Result<()> {
    let tasks =
        here.project.board()?.proposals(u32::MAX)?.into_iter().filter(|one| one.task.is_some());
    if here.json {
        show::json(&Vec::from_iter(tasks.map(|task| report(here, task))));
        return Ok(());
    }
    let row = |task: Proposal| {
        let commits = task
            .measured
            .as_ref()
            .map_or("-".into(), |measured| measured.commits.len().to_string());
        let check =
            task.checked_tip().map_or("-", |it| if it.passed { "passed" } else { "failed" }).into();
        let state = task.merged.map_or(task.state.to_string(), |_| "merged".into());
        let seat = task.task.map(|task| task.seat.name).unwrap_or_default();
        vec![task.id.to_string(), state, seat, commits, check, text::clipped(&task.title, 80)]
    };
    show::table(&["id", "state", "seat", "commits", "check", "title"], tasks.map(row));
    Ok(())
}

pub fn show(here: &Here, id: i64) -> Result<()> {
    let task = here.project.board()?.task(id)?;
    let lines =
        [vec![describe(&task)?], progress(here, &task), check(&task), opinions(&task)].concat();
    let moved = ensure_unmoved(here, &task).err();
    show::report(here.json, &report(here, task), |_| show::out(lines.join("\n")));
    moved.iter().for_each(show::note);
    Ok(())
}

pub fn ensure_unmoved(here: &Here, task: &Proposal) -> Result<()> {
    let Some(Measurement { branch, tip, .. }) = &task.measured else { return Ok(()) };
    ensure!(
        worktree::tip(&here.project, task.id)?.is_none_or(|now| now == *tip),
        "{branch} has moved since it was measured at {tip:.12}. To measure it as it is now: seatbox task check {}",
        task.id
    );
    Ok(())
}

pub fn asker(task: &Proposal) -> Asker {
    Asker::Task(
        task.task.as_ref().map(|task| task.seat.name.clone()).unwrap_or_default(),
        Some(task.id),
    )
}

fn check(task: &Proposal) -> Vec<String> {
    let line = match (task.check(), task.checked_tip()) {
        (None, _) => return Vec::new(),
        (_, None) => "  check: has not run on this tip".into(),
        (_, Some(checked)) => {
            format!(
                "  check: {}, in {}\n{}",
                verdict(checked),
                show::seconds(checked.millis),
                text::quoted(&checked.output)
            )
        }
    };
    Vec::from_iter(task.measured.as_ref().map(|_| line.trim_end().into()))
}

fn opinions(task: &Proposal) -> Vec<String> {
    let tip = task.measured.as_ref().map(|measured| &measured.tip);
    let said = |opinion: &store::Opinion| {
        let which = if Some(&opinion.tip) == tip { "" } else { ", which is an earlier tip" };
        format!(
            "\n{} reviewed {:.12}{which} (not checked)\n{}",
            opinion.seat,
            opinion.tip,
            text::quoted(&opinion.text)
        )
    };
    task.opinions.iter().map(said).collect()
}

/// What has happened since the decision.
fn progress(here: &Here, task: &Proposal) -> Vec<String> {
    let mut lines: Vec<_> =
        task.notes.iter().map(|note| format!("  sent back with: {}", text::line(note))).collect();
    lines.extend(task.parked.iter().map(|reason| format!("  parked: {reason}")));
    lines.extend(task.review.iter().map(|review| {
        format!("  {} by {}: {}", task.state, review.by, text::line(&review.reason))
    }));
    lines.extend(task.merged.iter().map(|commit| format!("  merged as {commit:.12}")));
    let path = worktree::task_path(&here.project, task.id);
    lines.extend(path.exists().then(|| format!("  worktree: {}", path.display())));
    if let Some(ending) = &task.ending {
        lines.extend(ending.failure.iter().map(|failure| format!("  failed: {failure}")));
        let refusals = serde_json::from_value(ending.refusals.clone()).unwrap_or_default();
        lines.extend(
            asker(task)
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
