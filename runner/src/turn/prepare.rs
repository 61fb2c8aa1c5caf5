//! From a request to the plan that is enforced and the services that the gateway gives.

use super::sessions::Session;
use super::{Host, Job, Mandate, Purpose, Request, errands, live_refusals};
use crate::gateway::Services;
use crate::project::Project;
use crate::{doctor, worktree};
use adapters::policy::{Files, Seating};
use adapters::{Capability, Credential, Invocation, Mode, Profile, Program};
use adapters::{Grants, Tool, Whose, lint};
use anyhow::{Context, Result};
use sandbox::egress::{Network, Rules};
use sandbox::{Access, Ground, Plan, Policy, Source, Tier};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use store::Seat;

pub struct Prepared {
    pub plan: Plan,
    pub services: Services,
    pub credential: Option<Credential>,
    pub session: Option<Session>,
    pub notes: Vec<String>,
}

/// Finds a vendor CLI outside `writable`. One inside the project is a last resort, and only as an
/// npm package: a seat that was run there by hand may have changed it.
pub fn locate(
    host: &Host,
    project: &Project,
    profile: &Profile,
    name: &OsStr,
    writable: &[PathBuf],
) -> Result<Program, adapters::Error> {
    let never = [writable, std::slice::from_ref(&host.places.state)].concat();
    Program::vendor(profile, name, &[never.clone(), project.trees.clone()].concat()).or_else(
        |refusal| {
            let packaged = |program: &Program| {
                program.all().any(|part| part.real.iter().any(|name| name == "node_modules"))
            };
            Program::vendor(profile, name, &never).ok().filter(packaged).ok_or(refusal)
        },
    )
}

/// Whether no part of `program` lies in the project, so that it may run outside a sandbox.
pub fn is_outside(project: &Project, program: &Program) -> bool {
    !program
        .all()
        .flat_map(|part| part.hops())
        .any(|hop| project.trees.iter().any(|tree| hop.starts_with(tree)))
}

pub fn prepare(host: &Host, ground: &Ground, request: &mut Request) -> Result<Prepared> {
    let Request { mandate, project, dir, grants, job, board, other_board, journal } = request;
    let capability = mandate.capability();
    let command =
        if let Job::Command(words) = &*job { Path::new(&words[0]).file_name() } else { None };
    let (setups, named) = host.profiles.survey(command)?;
    let profile = match &*job {
        Job::Prompt(brief) => Some(&brief.profile),
        Job::Command(_) => named.as_ref(),
        Job::Probe(profile, _) | Job::Review(profile, ..) => profile.as_deref(),
    };
    if let Some(flag) = profile
        .iter()
        .flat_map(|profile| lint::profile(profile, &host.places))
        .find(lint::Flag::is_refused)
    {
        anyhow::bail!("the profile's {} would break {}: {}", flag.grant, flag.promise, flag.why);
    }
    let needs = &profile.map(|profile| profile.needs.as_grants(&host.places)).unwrap_or_default();
    let (other_board, places) = (other_board.as_ref(), &host.places);
    let seating = Seating {
        ground,
        capability,
        dir,
        project: &project.trees,
        other_board,
        grants,
        needs,
        places,
        setups: &setups,
    };
    let mut files = seating.files()?;
    let mut notes = worktree::secrets::hide(project, dir, &mut files)?;
    let Files { mut policy, trees, .. } = files;
    let writable = trees.iter().filter(|tree| tree.access == Access::Write);
    let writable: Vec<_> = writable.map(|tree| tree.path.clone()).collect();
    let program = program(host, project, job, profile, capability, dir, &writable)?;
    let proved = match &*job {
        Job::Prompt(brief) if brief.purpose == Purpose::Work => {
            Some((brief.profile.name.as_str(), program.clone()))
        }
        // This tier has to prove itself on each Mac, so there even a `run` is probed first.
        Job::Command(_) if ground.tier == Tier::Seatbelt => Some((doctor::PROBE_ALONE, seatbox()?)),
        _ => None,
    };
    let check = |(adapter, program)| {
        doctor::check_proof(host, project, adapter, &program, capability, ground.tier)
    };
    notes.extend(proved.map(check).transpose()?.flatten());
    let credential = profile
        .map(|profile| sign_in(host, ground.tier, project, profile, &program, job, grants))
        .transpose()?
        .flatten();
    if let (Some(profile), Job::Prompt(_) | Job::Command(_)) = (profile, &*job) {
        let unpacked = errands::unpacked(ground.tier, &host.places, profile, &program)?;
        unpacked.into_iter().for_each(|code| {
            policy.put(errands::unpacked_in(ground), Source::Host(code), Access::Run, "the program")
        });
    }

    // A seat with no shell has no other way to search.
    let reader = (board.is_some()
        && grants.has(capability, Tool::Read)
        && !grants.has(capability, Tool::Shell))
    .then(|| {
        let mut policy = policy.clone();
        seating.seat(&mut policy, &seatbox()?);
        policy.argv.push("__files".into());
        anyhow::Ok(policy)
    });
    let mut reader = reader.transpose()?;
    seating.seat(&mut policy, &program);

    let mut hosts = grants.allow_host.clone().unwrap_or_default();
    hosts.extend(
        needs
            .allow_host
            .iter()
            .flatten()
            .cloned()
            .chain(credential.iter().flat_map(Credential::hosts)),
    );
    let rules = Rules { network: grants.network.unwrap_or(Network::ApiOnly), hosts };
    let relay = credential.as_ref().map(Credential::relay).transpose()?.flatten();
    let services = Services::open(&mut policy, rules);
    let ((board_url, relay_url), token) = (services.urls(), &services.token);
    let unpacked = errands::unpacked_in(ground);
    let unpacked = unpacked.to_string_lossy();

    let mut mode = Mode {
        credential: credential.as_ref().map(|found| (found, Some(relay_url.as_str()))),
        unpacked: &unpacked,
        model: profile.and_then(|profile| model(job, profile)),
        ..Mode::default()
    };
    let mut session = None;
    match &*job {
        Job::Command(command) => mode.extra = &command[1..],
        Job::Probe(_, arguments) => {
            policy.argv.extend(arguments.iter().cloned());
            policy.set_env(probes::BOARD_VARIABLE, format!("{board_url} {token}"));
        }
        Job::Review(_, seat, _) => {
            (mode.turn, mode.effort) = (Some(capability), seat.effort.as_deref());
            mode.board = Some((&board_url, token));
        }
        Job::Prompt(brief) => {
            let on_trial = brief.purpose == Purpose::Trial;
            let kept = session.insert(Session::open(project, brief, capability, &mut policy)?);
            mode.turn = Some(if on_trial { Capability::Execute } else { capability });
            mode.board = board.is_some().then_some((&board_url, token));
            (mode.effort, mode.extra) = (brief.seat.effort.as_deref(), &brief.extra);
            mode.server = brief.server;
            mode.resume = kept.earlier.session.as_deref();
            if on_trial {
                policy.show(&seatbox()?.file, Access::Run, "doctor");
            }
        }
    }
    let plain = Profile::default();
    let invoke =
        |cwd: &Path| Invocation::new(profile.unwrap_or(&plain), &mode, &ground.home(), cwd);
    let mut invocation = invoke(&policy.cwd)?;
    hide_hooks(&invocation.hides, dir, &mut policy)?;
    let (mut work, review) = (worktree::Prepared::default(), matches!(job, Job::Review(..)));
    if capability == Capability::Execute {
        let (own, filter_url) = (matches!(mandate, Mandate::ByHand), &services.filter_url());
        let workplace =
            worktree::Workplace { places, project, dir, trees: &trees, own, review, filter_url };
        work = workplace.prepare(&mut policy, journal)?;
        notes.append(&mut work.notes);
        policy.credit_env("git and package caches");
    }
    // A reviewer reads the view that the copy holds, unless it is the kernel's rules that are wanted.
    let top = work.top.as_ref().unwrap_or(dir);
    if !matches!(job, Job::Review(.., false))
        && let Some(copy) = worktree::Copy::make(&policy, top, capability, journal, review)?
    {
        reader.iter_mut().chain([&mut policy]).for_each(|policy| copy.redirect(policy));
        invocation = invoke(&policy.cwd)?;
        copy.redirect_words(&mut invocation.args);
    }
    if !review {
        notes.extend(worktree::links::separate(&trees, &mut policy)?);
    }

    if !matches!(job, Job::Probe(..)) {
        policy.argv.extend(invocation.args);
    }
    invocation.env.into_iter().for_each(|(name, value)| policy.set_env(name, value));
    for (path, contents) in invocation.files {
        policy.put(ground.home().join(path), Source::Text(contents), Access::Write, "the profile");
    }
    let passed = credential.iter().flat_map(|found| &found.auth.passes);
    policy.env.extend(passed.filter_map(|name| Some((name.into(), std::env::var_os(name)?))));
    policy.credit_env("the profile");
    seating.pass_variables(&mut policy);
    if sandbox::knockout::without(sandbox::Layer::CleanStart) {
        std::env::vars_os().for_each(|(name, value)| _ = policy.env.entry(name).or_insert(value));
    }

    let plan = Plan::new(policy)?;
    let live = live_refusals(places, project, journal.turn());
    let services = Services {
        relay,
        board: board.take(),
        reader,
        filters: work.filters,
        live: Some(live),
        credential: credential.clone(),
        ..services
    };
    Ok(Prepared { plan, services, credential, session, notes })
}

/// The plan and the network rules that a turn would have: its view here, or else its `native` rules
/// on that ground. Nothing is started, and no login is read.
pub fn review(
    host: &Host,
    native: Option<&Ground>,
    (project, dir): (&Project, &Path),
    profile: Option<Profile>,
    seat: &Seat,
    capability: Capability,
    grants: &Grants,
) -> Result<(Plan, Rules)> {
    // A change must be reviewable on a host that lacks the paths which it names.
    let (mut profile, mut grants) = (profile, grants.clone());
    for paths in
        profile.iter_mut().flat_map(|profile| [&mut profile.needs.read, &mut profile.needs.write])
    {
        paths.retain(|path| host.places.expand(path).exists());
    }
    [&mut grants.read, &mut grants.write]
        .into_iter()
        .flatten()
        .for_each(|paths| paths.retain(|path| path.exists()));
    let mut request = Request {
        mandate: Mandate::trial(capability, dir.starts_with(&project.state)),
        project: project.clone(),
        dir: dir.into(),
        grants,
        job: Job::Review(profile.clone().map(Box::new), seat.clone().into(), native.is_some()),
        board: None,
        other_board: None,
        journal: worktree::Journal::new(&host.places),
    };
    let prepared = prepare(host, &native.cloned().unwrap_or_else(|| host.ground()), &mut request);
    request.journal.close(Default::default());
    let Prepared { plan, services: Services { mut rules, .. }, .. } = prepared?;
    rules.hosts.extend(
        profile
            .iter()
            .flat_map(|profile| &profile.auth)
            .flat_map(|auth| auth.destinations())
            .filter_map(|host| host.parse().ok()),
    );
    Ok((plan, rules))
}

fn seatbox() -> Result<Program> {
    Ok(Program::at(&sandbox::own_program().context("cannot find seatbox's own program")?)?)
}

fn program(
    host: &Host,
    project: &Project,
    job: &Job,
    profile: Option<&Profile>,
    capability: Capability,
    dir: &Path,
    writable: &[PathBuf],
) -> Result<Program> {
    let vendor = |profile: &Profile, name: &OsStr| locate(host, project, profile, name, writable);
    Ok(match (job, profile) {
        (Job::Command(command), None) => Program::plain(&command[0], capability, dir)?,
        (Job::Command(command), Some(profile)) if command[0] != *profile.command => {
            vendor(profile, dir.join(&command[0]).as_ref())?
        }
        (Job::Review(..), Some(profile)) => {
            vendor(profile, profile.command.as_ref()).unwrap_or_else(|_| Program::absent(profile))
        }
        (Job::Probe(..), Some(profile)) => {
            let (mut program, probe) = (vendor(profile, profile.command.as_ref())?, seatbox()?);
            program.needs.push(std::mem::replace(&mut program.file, probe.file));
            Program { argv: probe.argv, ..program }
        }
        (_, Some(profile)) => vendor(profile, profile.command.as_ref())?,
        (_, None) => seatbox()?,
    })
}

fn hide_hooks(hooks: &[PathBuf], dir: &Path, policy: &mut Policy) -> Result<()> {
    for path in hooks.iter().map(|hook| dir.join(hook)) {
        let found = sandbox::resolve(&path)
            .with_context(|| format!("cannot resolve {path:?}, which must be hidden. Remove it"))?;
        if !found.exists {
            continue;
        }
        match found.real.is_dir() {
            // An empty object, since a CLI stops at a settings file that it cannot read.
            false if found.real.starts_with(dir) => policy.put(
                found.real,
                Source::Text(b"{}".into()),
                Access::Read,
                "hides the workspace's hooks",
            ),
            is_dir => policy.hide(
                found.real,
                is_dir,
                sandbox::Concealment::Unlisted,
                "the workspace's hooks",
            ),
        }
    }
    Ok(())
}

/// The seat's model or, in a person's own command, the word that is written `PROVIDER/MODEL`.
fn model<'a>(job: &'a Job, profile: &Profile) -> Option<&'a str> {
    let has_provider = |word: &&str| {
        profile
            .auth
            .iter()
            .any(|auth| word.split_once('/').is_some_and(|(provider, _)| provider == auth.provider))
    };
    match job {
        Job::Prompt(brief) => brief.seat.model.as_deref(),
        Job::Command(words) => {
            words.iter().filter_map(|word| word.to_str()?.rsplit('=').next()).find(has_provider)
        }
        Job::Review(_, seat, _) => seat.model.as_deref(),
        Job::Probe(..) => None,
    }
}

fn sign_in(
    host: &Host,
    tier: Tier,
    project: &Project,
    profile: &Profile,
    program: &Program,
    job: &Job,
    grants: &Grants,
) -> Result<Option<Credential>> {
    let account = match job {
        Job::Prompt(brief) => brief.seat.account.as_deref(),
        Job::Command(_) => None,
        Job::Probe(..) | Job::Review(..) => return Ok(None),
    };
    let model = model(job, profile);
    let whose = Whose { places: &host.places, account, model };
    let trusted = Some(program).filter(|program| is_outside(project, program));
    let span = grants.timeout.map_or(Duration::from_secs(3600), |span| span.0);
    match errands::credential(tier, profile, whose, trusted, span)? {
        None if matches!(job, Job::Prompt(_)) && !profile.auth.is_empty() => {
            Err(Credential::missing(profile, whose).into())
        }
        found => Ok(found),
    }
}
