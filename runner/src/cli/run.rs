//! `run`: one program, contained by hand.

use super::arguments::Run;
use crate::review::{Asker, RunRecord};
use crate::show;
use crate::turn::{Keeper, Outcome, Pool};
use anyhow::Result;
use policy::Capability;
use rustix::stdio::stdin;
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use sandbox::watch::Caller;
use worktree::Project;

pub fn run(arguments: Run) -> Result<u8> {
    let modes = tcgetattr(stdin());
    let outcome = Pool::alone(|caller| contain(caller, arguments))?;
    // A keeper that was killed has left the terminal raw.
    if let (Ok(modes), true) = (modes, outcome.keeper_killed) {
        tcsetattr(stdin(), OptionalActions::Flush, &modes)?;
    }
    outcome.ending.failure.iter().for_each(show::note);
    Ok(outcome.status)
}

fn contain(caller: Caller, Run { capability, dir, grants, tier, command }: Run) -> Result<Outcome> {
    let keeper = Keeper::begin(caller, tier.asked());
    let host = &crate::turn::Host::recovered(tier.asked())?;
    let dir = policy::directory(&dir)?;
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
    Ok(Outcome { status: outcome.status, sandbox: outcome.sandbox, ..Outcome::default() })
}
