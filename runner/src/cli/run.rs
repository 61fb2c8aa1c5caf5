//! `run`: one program, contained by hand.

use super::arguments::Run;
use super::why::{Asker, remember_run};
use crate::project::Project;
use crate::show;
use crate::turn::{Host, Pool};
use adapters::Capability;
use anyhow::Result;
use rustix::stdio::stdin;
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};

pub fn run(host: &Host, Run { capability, dir, grants, command, .. }: Run) -> Result<u8> {
    let dir = adapters::policy::directory(&dir)?;
    let grants = grants.grants(&host.places)?;
    let modes = tcgetattr(stdin());
    let outcome = Pool::alone(host, (), || {
        host.by_hand(capability.capability, capability.role, dir.clone(), grants, command)
    })?;
    // A keeper that was killed has left the terminal raw.
    if let (Ok(modes), true) = (modes, outcome.keeper_killed) {
        tcsetattr(stdin(), OptionalActions::Flush, &modes)?;
    }
    outcome.notes.iter().chain(&outcome.ending.failure).for_each(show::note);
    let project = Project::at(&host.places, &dir);
    let refused = Asker::Run.explain(host, &project, &outcome.refusals);
    let deliberated = capability.capability == Capability::Deliberate
        && outcome.status != 0
        && outcome.ending.failure.is_none();
    let hint = deliberated.then(|| "it deliberated, so it could write nothing here and start no program. For that: --capability execute".to_owned());
    remember_run(
        host,
        &project,
        &outcome.ending.failure.iter().chain(&refused).chain(&hint).cloned().collect::<Vec<_>>(),
        outcome.refusals.logged_as.as_deref(),
    );
    // Nothing is known to have been refused, so a program's own stderr is left alone.
    hint.iter().filter(|_| rustix::termios::isatty(rustix::stdio::stderr())).for_each(show::note);
    if outcome.status != 0 || outcome.refusals.no_tools {
        refused.iter().for_each(show::note);
    }
    Ok(outcome.status)
}
