//! `run`: one program, contained by hand.

use super::arguments::Run;
use crate::review::{Asker, DELIBERATED};
use crate::show;
use crate::turn::{Keeper, Outcome, Pool, Refusals};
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
    let outcome = host
        .by_hand(capability.capability, capability.role, (project.clone(), dir), grants, command)
        .map_or_else(|error| Outcome::failed(&error), |request| keeper.carry_out(host, request));
    outcome.notes.iter().chain(&outcome.ending.failure).for_each(show::note);
    let refused = Asker::Run.explain(host, &project, &outcome.refusals);
    let deliberated = capability.capability == Capability::Deliberate
        && outcome.status != 0
        && outcome.ending.failure.is_none();
    // Nothing is known to have been refused, so a program's own stderr is left alone.
    let is_watched = rustix::termios::isatty(rustix::stdio::stderr());
    if deliberated && is_watched {
        show::note(DELIBERATED);
    }
    let Refusals { no_tools, undelivered, .. } = outcome.refusals;
    if outcome.status != 0 || no_tools || undelivered || (is_watched && outcome.has_untold_refusals)
    {
        refused.iter().for_each(show::note);
    }
    Ok(Outcome { status: outcome.status, sandbox: outcome.sandbox, ..Outcome::default() })
}
