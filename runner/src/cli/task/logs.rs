//! `task logs` and `task stop`.

use super::report::report;
use crate::cli::here::Here;
use crate::cli::turns::{PATIENCE, TICK, print_steps};
use crate::review::Past;
use crate::show;
use crate::turn::person;
use anyhow::{Result, ensure};
use std::time::{Duration, Instant};
use store::{State, Step};
use worktree::Journal;

/// A runner goes from a turn to its check, or back, in less than this.
const GAP: Duration = Duration::from_secs(2);

pub fn logs(here: &Here, id: i64, follow: bool) -> Result<()> {
    let (places, project) = (&here.host.places, &here.project);
    let (mut newest, mut since) = (0, Instant::now());
    loop {
        let task = project.board()?.task(id)?;
        for mut past in Past::of_task(places, project, id, newest) {
            newest = past.log.as_ref().map_or(newest, |log| log.number);
            print_steps(here, &mut past, follow);
            since = Instant::now();
        }
        let is_queued = task.state.is_runnable() && task.retries == 0;
        let is_between = task.state.is_due() && since.elapsed() < GAP;
        let is_running = task.state == State::Running
            && (Journal::is_taken(places, project, id) || since.elapsed() < GAP);
        if !(follow && (is_queued || is_between || is_running)) {
            if newest == 0 {
                let why = if task.turn.is_some() {
                    "its logs are no longer kept"
                } else {
                    "it has not run"
                };
                show::note(format_args!("task {id} has no steps to show: {why}"));
            }
            return Ok(());
        }
        std::thread::sleep(TICK);
    }
}

pub fn stop(here: &Here, id: i64) -> Result<()> {
    let (places, project) = (&here.host.places, &here.project);
    let was_live = project.board()?.stop(&person(), id)?;
    let (deadline, mut newest) = (Instant::now() + PATIENCE, 0);
    while was_live
        && (Journal::is_taken(places, project, id)
            || project.board()?.task(id)?.state == State::Running)
    {
        ensure!(
            Instant::now() < deadline,
            "task {id} has been told to stop, and has not ended yet. If it is suspended, bring it back with `fg`"
        );
        for log in
            Past::of_task(places, project, id, newest).into_iter().filter_map(|past| past.log)
        {
            newest = log.number;
            // It fails for a turn that has ended.
            let _ = log.tell(Step::Stopped { by: person().to_string() });
        }
        std::thread::sleep(TICK);
    }
    let task = project.board()?.task(id)?;
    let state = task.state;
    show::report(here.json, &report(here, task), |_| match was_live {
        true => show::note(format_args!(
            "task {id} is {state}, and its work is kept. To go on: seatbox task again {id}"
        )),
        false => show::note(format_args!("task {id} had already ended, and is {state}")),
    });
    Ok(())
}
