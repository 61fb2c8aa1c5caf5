//! `run`: one program, contained by hand.

use super::arguments::Run;
use super::why::{Asker, RunRecord};
use crate::project::Project;
use crate::show;
use crate::turn::watch::Caller;
use crate::turn::{Keeper, Outcome, Pool};
use adapters::Capability;
use anyhow::Result;
use rustix::stdio::stdin;
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};

/// `parse` gives the arguments, or the status with which to exit.
pub fn run(parse: impl FnOnce() -> Result<Run, u8>) -> Result<u8> {
    let modes = tcgetattr(stdin());
    // Even parsing is left to the keeper: what this process touches, both must fault in.
    let outcome = Pool::alone(|caller| {
        let status = parse().map_or_else(Ok, |arguments| contain(caller, arguments))?;
        Ok(Outcome { status, ..Outcome::default() })
    })?;
    // A keeper that was killed has left the terminal raw.
    if let (Ok(modes), true) = (modes, outcome.keeper_killed) {
        tcsetattr(stdin(), OptionalActions::Flush, &modes)?;
    }
    outcome.ending.failure.iter().for_each(show::note);
    Ok(outcome.status)
}

fn contain(caller: Caller, Run { capability, dir, grants, tier, command }: Run) -> Result<u8> {
    let keeper = Keeper::begin(caller, tier.asked());
    let host = &super::recovered_host(tier.asked())?;
    let dir = adapters::policy::directory(&dir)?;
    let grants = grants.grants(&host.places)?;
    let project = Project::at(&host.places, &dir);
    let record = RunRecord::begin(host, &project);
    let outcome = host
        .by_hand(capability.capability, capability.role, (project.clone(), dir), grants, command)
        .map_or_else(|error| Outcome::failed(&error), |request| keeper.carry_out(host, request));
    outcome.notes.iter().chain(&outcome.ending.failure).for_each(show::note);
    let refused = Asker::Run.explain(host, &project, &outcome.refusals);
    let deliberated = capability.capability == Capability::Deliberate
        && outcome.status != 0
        && outcome.ending.failure.is_none();
    let hint = deliberated.then(|| "it deliberated, so it could write nothing here and start no program. For that: --capability execute".to_owned());
    record.end(
        &outcome.ending.failure.iter().chain(&refused).chain(&hint).cloned().collect::<Vec<_>>(),
        outcome.refusals.logged_as.as_deref(),
    );
    // Nothing is known to have been refused, so a program's own stderr is left alone.
    hint.iter().filter(|_| rustix::termios::isatty(rustix::stdio::stderr())).for_each(show::note);
    if outcome.status != 0 || outcome.refusals.no_tools || outcome.refusals.undelivered {
        refused.iter().for_each(show::note);
    }
    Ok(outcome.status)
}
