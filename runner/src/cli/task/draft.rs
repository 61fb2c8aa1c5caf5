//! `task add`, `task start`, `task again` and `task check`: what a task is approved to do.

use super::report::report;
use crate::cli::arguments::{Draft, GrantFlags};
use crate::cli::here::Here;
use crate::cli::proposals::describe;
use crate::prompt::text_or_stdin;
use crate::show;
use crate::turn::person;
use anyhow::{Context, Result, ensure};
use policy::{Capability, Grants, text};
use serde_json::json;
use store::{Assignment, Check, Seat, State, Verdict};

/// An empty command is no check.
fn check(here: &Here, command: Option<String>) -> Option<Check> {
    let retries = here.host.config.check_retries;
    command.filter(|it| !it.trim().is_empty()).map(|command| Check { command, retries })
}

pub fn add(here: &Here, draft: Draft) -> Result<i64> {
    let (Here { host, project, .. }, board) = (here, here.project.board()?);
    let seat = board.seat(&draft.seat)?;
    let mut grants =
        host.grants(project, &seat, Capability::Execute, draft.grants.grants(&host.places)?)?;
    let standing = grants.check.take();
    let proposal = draft.from.map(|id| board.proposal(id)).transpose()?;
    if let Some(proposal) = &proposal {
        let id = proposal.id;
        ensure!(proposal.task.is_none(), "{id} is a task already. See `seatbox task show {id}`");
        ensure!(
            proposal.state == State::Approved,
            "proposal {id} is {}, and only an approved one can become a task. See `seatbox proposals`",
            proposal.state
        );
    }
    let (title, body) = proposal.map(|it| (it.title, it.body)).unzip();
    let body = Vec::from_iter(body.into_iter().chain(draft.body.map(text_or_stdin).transpose()?))
        .join("\n\n");
    let task = Assignment {
        needs: json!(host.profiles.get(&seat.adapter)?.needs.as_grants(&host.places)),
        seat,
        grants: json!(grants),
        base: draft.base.map(|name| worktree::commit_named(project, name.trim())).transpose()?,
        check: check(here, draft.check.or(standing)),
        from: draft.from,
    };
    Ok(board.draft(&person(), &draft.title.or(title).unwrap_or_default(), &body, task)?)
}

/// Drafts and approves a task. The person who typed this turns both keys, if the seat is new.
pub fn start(here: &Here, mut draft: Draft) -> Result<i64> {
    let Here { host, project, .. } = here;
    let starts_here = draft.base.is_none();
    draft.base =
        Some(worktree::commit_named(project, draft.base.as_deref().unwrap_or("HEAD").trim())?);
    let adapter =
        Some(draft.seat.to_lowercase()).filter(|name| host.profiles.names().contains(name));
    adapter.as_ref().map(|_| project.create_board()).transpose()?;
    let found = project.board().and_then(|board| board.seat(&draft.seat));
    let is_unknown = matches!(found, Err(store::Error::Missing | store::Error::NoSeat(_)));
    ensure!(
        adapter.is_some() || !is_unknown,
        "{:?} is no seat and no CLI. The CLI comes first, as in: seatbox task start claude 'Fix the test'. The CLIs are {}",
        draft.seat,
        Vec::from_iter(host.profiles.names()).join(", ")
    );
    let board = project.board()?;
    if let (Some(name), Err(store::Error::NoSeat(_))) = (adapter, board.seat(&draft.seat)) {
        let profile = host.profiles.get(&name)?;
        crate::turn::locate(host, project, &profile, profile.command.as_ref(), &[])?;
        let seat =
            Seat { name: name.clone(), adapter: name.clone(), executes: true, ..Seat::default() };
        match board.add_seat(&person(), seat) {
            // Another command may have been first.
            Err(store::Error::SeatExists(_)) => {}
            added => added
                .map(|()| show::note(format_args!("added the seat {name}, which may execute")))?,
        }
    }
    let id = add(here, draft)?;
    for task in board.decide(&person(), &[id], Verdict::Yes, "started it")? {
        show::note(describe(&store::Proposal { decision: None, ..task })?);
    }
    if starts_here && rustix::termios::isatty(std::io::stderr()) {
        let loose = text::listed(worktree::loose_changes_here(project)?.iter().map(|it| &it.path));
        if !loose.is_empty() {
            show::note(format_args!(
                "the task starts at your last commit, without your changes to {loose}"
            ));
        }
    }
    Ok(id)
}

pub fn again(
    here: &Here,
    id: i64,
    note: &str,
    command: Option<String>,
    flags: GrantFlags,
) -> Result<()> {
    let Here { host, project, json } = here;
    let asked = flags.grants(&host.places)?;
    let is_changed = asked != Grants::default() || command.is_some();
    let change = |task: &Assignment| {
        let approved =
            serde_json::from_value(task.grants.clone()).context("cannot read the task's grants")?;
        let grants =
            json!(host.within_role(project, &task.seat, Capability::Execute, [approved, asked])?);
        let check = command.map_or(task.check.clone(), |command| check(here, Some(command)));
        anyhow::Ok(is_changed.then(|| Assignment { grants, check, ..task.clone() }))
    };
    let task = project.board()?.requeue(&person(), id, note, change)?;
    let described = describe(&task)?;
    show::report(*json, &report(here, task), |_| _ = is_changed.then(|| show::out(described)));
    show::note(format_args!("queued task {id}. To run it: seatbox task run {id}"));
    Ok(())
}

/// Says whether the task has a check, which is then due.
pub fn recheck(here: &Here, id: i64, command: Option<String>) -> Result<bool> {
    let Here { host, project, .. } = here;
    let task = project.board()?.task(id)?;
    ensure!(
        command.as_ref().is_none_or(|it| !it.trim().is_empty()),
        "the check is empty. To merge without one: seatbox task merge {id} --force"
    );
    let has_ended = task.state.awaits_review() || task.state == State::Checking;
    task.require(has_ended && task.measured.is_some(), "checked")?;
    let mut journal = worktree::Journal::for_task(&host.places, project, id)?;
    let queued = worktree::measure_task(project, id, &mut journal).and_then(|measured| {
        ensure!(measured.base != measured.tip, "task {id} has no commit to check");
        Ok(project.board()?.recheck(&person(), id, measured, check(here, command))?)
    });
    journal.close(Default::default());
    Ok(queued?.state == State::Checking)
}
