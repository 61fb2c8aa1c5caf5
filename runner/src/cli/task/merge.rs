//! `task diff` and `task merge`.

use super::report::{ensure_unmoved, report};
use crate::cli::here::Here;
use crate::show;
use crate::turn::{person, verdict};
use anyhow::{Context, Result, bail, ensure};
use policy::{shell_word, text};
use serde_json::json;
use std::io::IsTerminal;
use store::{Measurement, Proposal, State};
use worktree::Journal;
use worktree::merge::{Form, Merge, Merged};

fn measured(task: &Proposal) -> Result<&Measurement> {
    let id = task.id;
    task.measured.as_ref().with_context(|| {
        format!("task {id} has not finished a turn yet. See `seatbox task show {id}`")
    })
}

fn flagged(measured: &Measurement) -> String {
    text::listed(measured.files.iter().filter(|it| it.runs_as.is_some()).map(|it| &it.path))
}

pub fn diff(here: &Here, id: i64, form: Form) -> Result<()> {
    let task = here.project.board()?.task(id)?;
    let measured @ Measurement { base, tip, files, uncommitted, .. } = measured(&task)?;
    let (mut whole, has_colour) =
        (String::new(), std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none());
    let mut has_binary = false;
    worktree::merge::diff(&here.project, base, tip, form, |line| {
        has_binary |= line.starts_with("Binary files ");
        match here.json {
            true => whole += &format!("{line}\n"),
            false => show::diff_line(line, has_colour),
        }
        true
    })?;
    show::report(
        here.json,
        &json!({ "id": id, "base": base, "tip": tip, "files": files, "diff": whole }),
        |_| {
            let notes = [
                ensure_unmoved(here, &task).err().map(|moved| moved.to_string()),
                has_binary.then(|| {
                    "some files look binary, as one byte can make them. To read them: --text".into()
                }),
                files.is_empty().then(|| format!("task {id} has committed no change")),
                Some(flagged(measured))
                    .filter(|it| !it.is_empty())
                    .map(|it| format!("your tools run these by themselves: {it}")),
                (!uncommitted.is_empty()).then(|| {
                    format!(
                        "not committed, and so not here: {}",
                        text::listed(uncommitted.iter().map(|it| &it.path))
                    )
                }),
            ];
            notes.iter().flatten().for_each(show::note);
        },
    );
    Ok(())
}

pub fn merge(here: &Here, id: i64, yes: bool, force: bool, reason: &str) -> Result<u8> {
    let Here { host, project, json } = here;
    let task = project.board()?.task(id)?;
    task.require(task.state != State::Running, "merged")?;
    // The journal keeps a runner out meanwhile.
    let journal = Journal::for_task(&host.places, project, id)?;
    let merged = merge_locked(here, id, yes, force, reason);
    journal.close(Default::default());
    let (task, said) = merged.with_context(|| format!("task {id} was not merged"))?;
    show::report(*json, &report(here, task), |_| show::out(said));
    Ok(0)
}

fn merge_locked(
    here: &Here,
    id: i64,
    yes: bool,
    force: bool,
    reason: &str,
) -> Result<(Proposal, String)> {
    let project = &here.project;
    let task = project.board()?.task(id)?;
    task.merged.as_ref().map_or(Ok(()), |commit| bail!("it is merged already, as {commit:.12}"))?;
    task.require(
        task.state.awaits_review() || [State::Accepted, State::Checking].contains(&task.state),
        "merged",
    )?;
    let Measurement { base, tip, branch, commits, .. } = measured(&task)?;
    ensure!(base != tip, "it has no commit. See `seatbox task show {id}`");
    ensure_unmoved(here, &task)?;
    let checked = task.checked_tip();
    ensure!(
        force || task.check().is_none() || checked.is_some_and(|it| it.passed),
        "its check {}. See `seatbox task show {id}`. To merge it all the same: --force",
        checked.map_or("has not run on its last commit".into(), verdict)
    );
    let merge = Merge::plan(&here.host.places, project, id, [base, tip])?;
    let doubts = [
        (!force && task.state.awaits_review() && task.state != State::Done)
            .then(|| format!("it is {}, so its work may be unfinished", task.state)),
        Some(text::listed(&merge.unshown))
            .filter(|it| !it.is_empty())
            .map(|it| format!("its history was rewritten or merged, so its diff is not what the merge does. That changes {it}")),
        Some(text::listed(&merge.flagged))
            .filter(|it| !it.is_empty())
            .map(|it| format!("it changes files that your tools run by themselves: {it}")),
        (merge.borrowed > 0).then(|| {
            format!(
                "it began from {} that {} does not have",
                text::counted(merge.borrowed, "commit"),
                merge.into
            )
        }),
    ];
    let doubts = Vec::from_iter(doubts.into_iter().flatten()).join("; ");
    if !doubts.is_empty() && !yes {
        let answer = show::confirm(format_args!("Task {id}: {doubts}. Merge it?"))?;
        ensure!(
            answer.with_context(|| format!(
                "{doubts}. Read `seatbox task diff {id}`, then add --yes"
            ))?,
            "you said no"
        );
    }
    let now = project.board()?.task(id)?.state;
    ensure!(now == task.state, "it has become {now} meanwhile");
    let Merged { commit, unsigned } =
        merge.apply(&format!("Merge task {id}: {}", text::line(&task.title)))?;
    project.board()?.note_merged(&person(), &task, reason, &commit)?;
    unsigned.iter().for_each(show::note);
    if let Err(error) = put_away(here, id, tip) {
        show::note(format_args!("{branch} stays: {error:#}"));
    }
    let said = format!(
        "Merged task {id} into {} ({})",
        merge.into,
        text::counted(commits.len(), "commit")
    );
    Ok((project.board()?.task(id)?, said))
}

fn put_away(Here { project, .. }: &Here, id: i64, tip: &str) -> Result<()> {
    let unique = text::listed(worktree::unique_files(project, id)?);
    let path = shell_word(&worktree::task_path(project, id));
    ensure!(
        unique.is_empty(),
        "its worktree, {path}, has the only copy of {unique}. To remove that too: seatbox gc --task {id}"
    );
    worktree::put_away(project, id, tip)
}
