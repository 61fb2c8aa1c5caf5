//! `run` and `exec`: one program, contained by hand.

use super::arguments::Contain;
use super::closing;
use crate::review::{Asker, DELIBERATED};
use crate::show;
use crate::turn::{Host, Job, Keeper, Outcome, Pool, Prompts, Refusals};
use anyhow::Result;
use policy::Capability;
use rustix::stdio::{stderr, stdin};
use rustix::termios::{OptionalActions, isatty, tcgetattr, tcsetattr};
use sandbox::watch::Caller;
use worktree::Project;

/// Flags of seatbox's that no vendor CLI has.
const GRANTS_ONLY: [&str; 6] =
    ["--allow-host", "--allow-request", "--publish", "--read", "--write", "--secret"];

/// With no `capability` it deliberates.
pub fn run(capability: Option<Capability>, prompts: Prompts, arguments: Contain) -> Result<u8> {
    let modes = tcgetattr(stdin());
    let outcome = Pool::alone(|caller| contain(caller, capability, prompts, arguments))?;
    // A keeper that was killed has left the terminal raw.
    if let (Ok(modes), true) = (modes, outcome.keeper_killed) {
        tcsetattr(stdin(), OptionalActions::Flush, &modes)?;
    }
    outcome.ending.failure.iter().for_each(show::note);
    Ok(outcome.status)
}

fn contain(
    caller: Caller,
    asked: Option<Capability>,
    prompts: Prompts,
    arguments: Contain,
) -> Result<Outcome> {
    let Contain { role, dir, grants, tier, command } = arguments;
    let keeper = Keeper::begin(caller, tier.asked());
    let host = &Host::recovered(tier.asked())?;
    let dir = policy::directory(&dir)?;
    let grants = grants.grants(&host.places)?;
    let (project, capability) = (Project::at(&host.places, &dir), asked.unwrap_or_default());
    let misplaced = GRANTS_ONLY.into_iter().find(|flag| command.iter().any(|word| word == flag));
    let job = Job::Command(command, prompts);
    let name =
        job.command_name().map(|name| name.to_string_lossy().into_owned()).unwrap_or_default();
    let is_hinted = asked.is_none() && host.profiles.names().contains(&name);
    if is_hinted {
        show::note(format_args!(
            "under `run`, {name} has no shell and can change no file. To let it work: seatbox exec {name}"
        ));
    }
    if let Some(flag) = misplaced.filter(|_| host.profiles.names().contains(&name)) {
        show::note(format_args!(
            "{name} gets {flag}. To grant it, put it first: seatbox exec {flag} ... {name}"
        ));
    }
    let outcome = host
        .by_hand(capability, role, (project.clone(), dir), grants, job)
        .map_or_else(|error| Outcome::failed(&error), |request| keeper.carry_out(host, request));

    let Refusals { no_tools, undelivered, .. } = outcome.refusals;
    let is_watched = isatty(stderr());
    // Where nothing is known to have gone wrong, a program's own stderr is left alone.
    let tells = outcome.status != 0
        || no_tools
        || undelivered
        || (is_watched && outcome.has_untold_refusals);
    let mut refused = Asker::Run.explain(host, &project, &outcome.refusals);
    refused.retain(|_| tells);
    let deliberated = capability == Capability::Deliberate
        && outcome.status != 0
        && outcome.ending.failure.is_none();
    refused.extend((deliberated && is_watched && !is_hinted).then(|| DELIBERATED.into()));
    let again =
        (is_watched && prompts == Prompts::Off && outcome.has_history && misplaced.is_none())
            .then(|| host.profiles.get(&name).ok());
    let again =
        again.flatten().and_then(|it| Some(format!("seatbox exec {name} {}", it.continues?)));
    match is_watched && outcome.enforcement.is_some() {
        true => closing::lines(&outcome, &refused, again).iter().for_each(show::note),
        false => {
            outcome.notes.iter().chain(&outcome.ending.failure).chain(&refused).for_each(show::note)
        }
    }
    Ok(Outcome { status: outcome.status, sandbox: outcome.sandbox, ..Outcome::default() })
}
