//! The command line.

mod allow;
mod arguments;
mod auth;
mod closing;
mod conformance;
mod doctor;
mod gc;
mod help;
mod here;
mod manual;
mod profiles;
mod proposals;
mod record;
mod reports;
mod run;
mod seats;
mod side_by_side;
mod take;
mod task;
mod turns;
mod undo;
mod wake;
mod why;

use crate::mooting::{self, shim, shims};
use crate::show;
use crate::turn::{Host, Prompts, status_of};
use anyhow::{Context, Result};
use arguments::{Cli, Command, Doctor, Inner};
use clap::{Parser, Subcommand};
use here::Here;
use policy::Capability;
use store::Verdict;
use worktree::Project;

pub fn main() -> u8 {
    let words: Vec<_> = std::env::args_os().collect();
    let name = words.first().and_then(|name| std::path::Path::new(name).file_name());
    let command = words.iter().skip(1).find(|word| *word != "--json");
    let running = command.is_some_and(|command| command == "run" || command == "exec");
    let wrapping = words.get(1).is_some_and(|command| command == "mooting");
    if let Err(error) = crate::trace::start() {
        return complain(&error, running || wrapping);
    }
    // These two take arguments that are not seatbox's to parse.
    let passing = match mooting::KINDS.iter().find(|kind| name == Some(kind.as_ref())) {
        Some(kind) => Some(shim::main(kind, &words[1..])),
        None => wrapping.then(|| shims::run_mooting(&words[2..])),
    };
    if let Some(result) = passing {
        return result.unwrap_or_else(|error| complain(&error, true));
    }
    let result = match words.get(1).and_then(|it| it.to_str()).is_some_and(Inner::has_subcommand) {
        true => Inner::try_parse().map(internal),
        false => Cli::try_parse().map(dispatch),
    };
    let result = result.unwrap_or_else(|error| Ok(misused(&help::in_full(error), running)));
    result.unwrap_or_else(|error| complain(&error, running))
}

fn misused(error: &clap::Error, as_a_wrapper: bool) -> u8 {
    let _ = error.print();
    // The statuses below 125 are the contained program's.
    if as_a_wrapper && error.use_stderr() { 125 } else { error.exit_code() as u8 }
}

fn complain(error: &anyhow::Error, as_a_wrapper: bool) -> u8 {
    show::note(format_args!("{error:#}"));
    if as_a_wrapper { status_of(error) } else { 1 }
}

fn dispatch(Cli { command, json }: Cli) -> Result<u8> {
    match command {
        Command::Exec(program) => {
            return run::run(Some(Capability::Execute), Prompts::Off, program);
        }
        Command::Run { capability, program } => return run::run(capability, Prompts::On, program),
        Command::Conformance(arguments) => return conformance::conformance(arguments, json),
        Command::Completions { shell } => return manual::completions(shell).map(|()| 0),
        Command::Man => return manual::page().map(|()| 0),
        #[cfg(target_os = "linux")]
        Command::Apparmor { path } => {
            let program = path.map_or_else(sandbox::own_program, std::path::absolute)?;
            show::out(sandbox::apparmor_profile(&program));
            return Ok(0);
        }
        _ => {}
    }
    let tier = match &command {
        Command::Doctor(Doctor { tier, .. }) => tier.asked(),
        _ => None,
    };
    let host = Host::recovered(tier)?;
    let dir = std::env::current_dir()
        .context("the current directory is gone. Change to one that exists")?;
    let here = &Here { project: Project::at(&host.places, &dir), host, json };
    match command {
        Command::Init => seats::init(here),
        Command::Seat(command) => seats::seat(here, command),
        Command::Wake(arguments) => return wake::wake(here, arguments),
        Command::Task(command) => return task::task(here, command),
        Command::Proposals { all } => proposals::list(here, all),
        Command::Approve(arguments) => proposals::decide(here, arguments, Verdict::Yes),
        Command::Reject(arguments) => proposals::decide(here, arguments, Verdict::No),
        Command::Doctor(arguments) => return doctor::doctor(here, arguments),
        Command::Log { last, all } => record::log(here, (!all).then_some(last)),
        Command::Verify { head } => return record::verify(here, head.as_deref()),
        Command::Auth(command) => return auth::auth(here, command),
        Command::Profile { command, markdown } => {
            return profiles::profile(here, command, markdown);
        }
        Command::Why(arguments) => return why::why(here, arguments),
        Command::Take(arguments) => return take::take(here, arguments),
        Command::Undo => return undo::undo(here),
        Command::Turns { all } => turns::list(here, all),
        Command::Show { turn, follow } => turns::show(here, turn.as_deref(), follow),
        Command::Stop { turn } => turns::stop(here, &turn),
        Command::Allow(arguments) => allow::allow(here, arguments),
        Command::Usage => record::usage(here),
        Command::Gc { all, task } => gc::gc(here, all, task),
        Command::Shims { directory } => seats::shims(&directory),
        _ => {
            unreachable!("these need no project")
        }
    }
    .map(|()| 0)
}

fn internal(command: Inner) -> Result<u8> {
    match command {
        Inner::Files => gateway::files::serve(),
        Inner::Filters { names } => gateway::filters::serve(&names),
        Inner::Filter { url, path } => gateway::filters::ask(&url, &path),
        Inner::Probe { orders } => probes::probe(&orders),
        Inner::Session { terminal, command } => Ok(probes::in_terminal(&terminal, &command)?),
        Inner::Prove { adapter, capability, tier } => {
            crate::doctor::prove(adapter, capability, tier)
        }
        Inner::Remove { trees } => {
            // Another removal may be at work on one of them, which is no reason to leave the rest.
            trees.iter().for_each(|it| drop(sandbox::scratch::remove_tree(it)));
            Ok(())
        }
        Inner::Decoy => Ok(std::io::read_to_string(std::io::stdin()).map(drop)?),
        Inner::Trial { trial } => crate::doctor::run_trial(&trial),
    }
    .map(|()| 0)
}
