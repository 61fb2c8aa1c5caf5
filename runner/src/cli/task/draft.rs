//! `task add`, `task start` and `task again`: what a task is approved to do.

use super::report::report;
use crate::cli::arguments::{Draft, GrantFlags};
use crate::cli::here::Here;
use crate::cli::proposals::describe;
use crate::prompt::text_or_stdin;
use crate::show;
use crate::turn::person;
use anyhow::{Context, Result, ensure};
use policy::{Capability, Grants};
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
    draft.base =
        Some(worktree::commit_named(project, draft.base.as_deref().unwrap_or("HEAD").trim())?);
    let adapter =
        Some(draft.seat.to_lowercase()).filter(|name| host.profiles.names().contains(name));
    adapter.as_ref().map(|_| project.create_board()).transpose()?;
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
    let approved = board.decide(&person(), &[id], Verdict::Yes, "started it")?;
    approved.iter().try_for_each(|task| describe(task).map(show::note))?;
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
