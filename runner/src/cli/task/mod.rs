//! `task`.

mod draft;
mod logs;
mod merge;
mod report;
mod review;
mod run;

use super::arguments::TaskCommand;
use super::here::Here;
use crate::show;
use crate::turn::person;
use anyhow::Result;
use store::Verdict;
use worktree::merge::Form;

pub fn task(here: &Here, command: TaskCommand) -> Result<u8> {
    match command {
        TaskCommand::Start(draft) => return run::run(here, vec![draft::start(here, draft)?], None),
        TaskCommand::Run { ids, jobs } => return run::run(here, ids, jobs),
        TaskCommand::Check { id, command } => {
            if draft::recheck(here, id, command)? {
                return run::run(here, vec![id], None);
            }
            report::show(here, id)?;
            show::note(format_args!(
                "task {id} has no check, so it was only measured. To give it one: seatbox task check {id} COMMAND"
            ));
        }
        TaskCommand::Review { id, seats } => return review::review(here, id, &seats),
        TaskCommand::Merge { id, yes, force, reason } => {
            return merge::merge(here, id, yes, force, &reason);
        }
        TaskCommand::Add(draft) => {
            let id = draft::add(here, draft)?;
            show::report(here.json, &serde_json::json!({ "id": id }), |_| show::out(id));
        }
        TaskCommand::Again { id, reason, check, grants } => {
            draft::again(here, id, &reason, check, *grants)?
        }
        TaskCommand::List => report::list(here)?,
        TaskCommand::Show { id } => report::show(here, id)?,
        TaskCommand::Diff { id, stat: true, .. } => merge::diff(here, id, Form::Summary)?,
        TaskCommand::Diff { id, text, .. } => {
            merge::diff(here, id, if text { Form::Text } else { Form::Patch })?
        }
        TaskCommand::Logs { id, follow } => logs::logs(here, id, follow)?,
        TaskCommand::Stop { id } => logs::stop(here, id)?,
        TaskCommand::Accept(it) => decide(here, it.ids, Verdict::Yes, &it.reason)?,
        TaskCommand::Reject(it) => decide(here, it.ids, Verdict::No, &it.reason)?,
    }
    Ok(0)
}

fn decide(here: &Here, mut ids: Vec<i64>, verdict: Verdict, reason: &str) -> Result<()> {
    let (board, accepts) = (here.project.board()?, verdict == Verdict::Yes);
    ids.sort_unstable();
    ids.dedup();
    // What the person accepts is what `task show` gave them.
    for id in ids.iter().filter(|_| accepts) {
        report::ensure_unmoved(here, &board.task(*id)?)?;
    }
    board.review(&person(), &ids, verdict, reason)?;
    let reports = ids
        .iter()
        .map(|id| Ok(report::report(here, board.task(*id)?)))
        .collect::<Result<Vec<_>>>()?;
    show::report(here.json, &reports, |_| {
        for id in &ids {
            show::note(match accepts {
                true => format!("accepted task {id}. To take it in: seatbox task merge {id}"),
                false => format!("rejected task {id}. Its branch stays"),
            });
        }
    });
    Ok(())
}
