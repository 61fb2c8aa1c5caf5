//! The keeper: the process that carries one turn from its request to its record.

use super::activity::Activity;
use super::attendant::Attendant;
use super::prepare::{Prepared, prepare};
use super::{Host, Job, Mandate, Outcome, Request, log, sessions, warm_start};
use crate::show;
use adapters::Reply;
use anyhow::{Context, Result};
use policy::{Grants, Network, Size, Span, text};
use sandbox::watch::{self, Caller, Ended, Stop, Streams};
use sandbox::{Limit, Limiter, PendingSandbox, Tier};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;
use store::{KEPT_LOGS, TurnLog};

/// The start of a turn. Its sandbox is opened first, so that init works while the plan is made.
pub struct Keeper<'a> {
    caller: Caller<'a>,
    pending: Result<PendingSandbox, sandbox::Error>,
}

/// The whole life of the keeper's process.
pub fn keep(job: impl FnOnce(Caller) -> Result<Outcome>, lifeline: UnixStream) {
    let _span = tracing::info_span!("turn", keeper = std::process::id()).entered();
    let outcome = Caller::new(&lifeline)
        .map_err(Into::into)
        .and_then(job)
        .unwrap_or_else(|error| Outcome::failed(&error));
    if (&lifeline).write_all((text::json_text(&outcome) + "\n").as_bytes()).is_err() {
        // The caller is gone, and these may be the only word of where work was kept.
        outcome.notes.iter().for_each(show::note);
    }
    // If this fails, the streams close a moment later, at the exit.
    let _ = sandbox::process::release_streams();
    drop(outcome.sandbox);
}

/// The job of a keeper that needs only its `request`.
pub fn one_turn(
    host: &Host,
    request: impl FnOnce() -> Result<Request>,
) -> impl FnOnce(Caller) -> Result<Outcome> {
    move |caller| Ok(Keeper::begin(caller, host.tier).carry_out(host, request()?))
}

impl<'a> Keeper<'a> {
    pub fn begin(caller: Caller<'a>, tier: Option<Tier>) -> Self {
        Self { caller, pending: PendingSandbox::open(tier) }
    }

    pub fn carry_out(self, host: &Host, mut request: Request) -> Outcome {
        let (started, seat) = (Instant::now(), request.job.brief().map(|it| it.seat.name.as_str()));
        tracing::info!(id = request.journal.turn(), seat, "the turn begins");
        let mut log = log::begin(&host.places, &request);
        let mut outcome = serve(self, host, &mut request, log.as_mut())
            .unwrap_or_else(|error| Outcome::failed(&error));
        outcome.turn = request.journal.turn();
        outcome.ending.millis = started.elapsed().as_millis() as u64;
        if outcome.turn.is_some() {
            outcome.ending.refusals = serde_json::json!(outcome.refusals);
            outcome.ending.enforcement = serde_json::json!(outcome.enforcement);
        }
        let collected = request.journal.close(outcome.ending.clone());
        outcome.notes.extend(collected.notes);
        (outcome.closing, outcome.name) =
            (collected.closing, log.as_ref().map(|(_, name)| name.clone()));
        if let Some(problem) = collected.problem {
            outcome.notes.extend(outcome.ending.failure.replace(problem));
            outcome.status = if outcome.status == 0 { 125 } else { outcome.status };
        }
        log.iter().for_each(|(log, _)| log::end(log, &outcome));
        let failed = outcome.ending.failure.is_some();
        tracing::info!(status = outcome.status, failed, "the turn is over");
        outcome
    }
}

fn serve(
    Keeper { mut caller, pending }: Keeper,
    host: &Host,
    request: &mut Request,
    log: Option<&mut (TurnLog, String)>,
) -> Result<Outcome> {
    caller.passes_signals = matches!(request.job, Job::Command(..));
    let pending = pending?;
    open_worktree(request)?;
    let Prepared {
        plan,
        mut services,
        renewer,
        session,
        notes,
        unasked,
        history,
        warm,
        slot: _slot,
    } = prepare(host, &pending.layout, request, log.as_ref().map_or("", |(_, name)| name))?;
    // What the seat will not have is of use to a person before they start to work with it.
    let is_watched = caller.passes_signals && rustix::termios::isatty(std::io::stderr());
    notes.iter().filter(|_| is_watched).for_each(show::note);
    let prompt = request.job.brief().map(|brief| match &warm {
        Some(warm) => warm_start::prompt(
            warm,
            &brief.prompt,
            &request.dir,
            request.other_board.as_ref(),
            &plan.layout,
        ),
        None => brief.prompt.clone(),
    });
    let prompt = prompt.or(matches!(request.job, Job::Check(_)).then(String::new));
    let (began, plain) = (Instant::now(), adapters::Profile::default());
    let followed = match &history {
        Some((profile, place)) => Some((profile, Some(&**place))),
        None => prompt.as_ref().map(|_| (request.job.profile(None).unwrap_or(&plain), None)),
    };
    let writer =
        log.as_ref().map(|(log, _)| store::ActivityWriter::new(&host.places.state, log.number));
    let activity = followed.map(|(profile, place)| {
        Activity::new(profile, place, writer, secrets_in(&plan, &services))
    });
    let streams = prompt.as_ref().map_or(Streams::Inherited, |it| Streams::Captured(it.as_bytes()));
    if host.tier.is_none() && plan.layout.tier == Tier::Landlock {
        suggest_namespaces(host);
    }
    let (mut seat, mut wiring) = watch::start(pending, &plan, streams)?;
    if let Some(oldest) = log.as_ref().and_then(|(log, _)| log.number.checked_sub(KEPT_LOGS)) {
        TurnLog::forget(&host.places.state, oldest);
    }
    services.attach(&mut seat);
    let (secret, has_a_board) = (services.secret.clone(), services.board.is_some());
    // A program's stderr is left as it would be bare, and Mooting keeps only the start of a shim's.
    let is_read = rustix::termios::isatty(std::io::stderr())
        || (has_a_board && request.other_board.is_none());
    let tells = is_read && services.rules.network != Network::None;
    let builds = warm.and_then(|warm| warm.watch);
    let mut attendant = Attendant {
        services: Some(services),
        renewer,
        log,
        tells,
        unasked,
        activity,
        builds,
        ..Attendant::default()
    };
    if has_a_board {
        attendant.start_gateway().context("cannot start the gateway")?;
    }
    wiring.attendant = Some(&mut attendant);
    let timeout = request.grants.timeout.map(|span| span.0);
    let mut ended = watch::until_end(&mut seat, wiring, Some(&caller), timeout)?;

    tracing::info!(
        status = ended.status,
        stop = ended.stop.map(tracing::field::debug),
        "the program ended"
    );

    let mut outcome = Outcome {
        status: ended.status,
        enforcement: Some(seat.enforcement.clone()),
        ..Outcome::default()
    };
    (outcome.told, outcome.notes) = (if is_watched { notes.len() } else { 0 }, notes);
    let gateway::Report { traffic, tools, unknown_tools: withheld, undelivered, login_problem } =
        attendant.finish()?;
    outcome.refusals =
        super::Refusals { traffic, tools, withheld, undelivered, ..Default::default() };
    outcome.notes.extend(login_problem);
    outcome.notes.extend(attendant.builds.take().into_iter().flat_map(|it| it.finish()));
    outcome.has_untold_refusals = !attendant.untold.is_empty();
    outcome.refusals.logged_as =
        (plan.layout.tier == Tier::Seatbelt).then(|| sandbox::seatbelt::tag(&plan.layout.private));
    outcome.has_history = history.is_some();
    outcome.refusals.role.clone_from(&request.role);
    outcome.refusals.udp = seat.lacked_udp;
    outcome.refusals.offline = request.grants.network == Some(Network::None);
    outcome.refusals.no_tools = request.grants.has_no_tools(request.mandate.capability());
    if let Some(stop) = ended.stop {
        let (failure, limit) = explain(stop, &request.grants, seat.exceeded_at());
        let failure = attendant
            .stopped_by
            .filter(|_| stop == Stop::Asked)
            .map_or(failure, |by| format!("stopped by {by}"));
        (outcome.ending.failure, outcome.refusals.limit) = (Some(failure), limit);
    }
    let file = request.job.brief().and_then(|brief| brief.profile.output.file.as_ref());
    let file = file.map(|file| sessions::small_file(&seat.home, file)).unwrap_or_default();
    let (mut reply, output) =
        attendant.activity.take().map(|it| it.finish(&file)).unwrap_or_default();
    if let Mandate::Check(keys) = &request.mandate {
        let (failure, millis) =
            (outcome.ending.failure.clone(), began.elapsed().as_millis() as u64);
        let (passed, tip) =
            (ended.status == 0 && ended.stop.is_none(), range_of(keys.task())?[1].into());
        // One that was interrupted has measured nothing, and runs again.
        if matches!(ended.stop, None | Some(Stop::Timeout | Stop::Limit(_) | Stop::Output)) {
            let checked =
                store::Checked { tip, passed, status: ended.status, failure, output, millis };
            request.project.board()?.note_checked(keys.task().id, checked)?;
            outcome.has_checked = true;
        }
    }
    if let (Job::Prompt(brief), Some(session)) = (&request.job, session) {
        let redact = |bytes: &mut [u8]| text::redact(&secret, bytes);
        redact(&mut ended.stderr);
        for said in [&mut reply.answer, &mut reply.error].into_iter().flatten() {
            let mut bytes = std::mem::take(said).into_bytes();
            redact(&mut bytes);
            *said = String::from_utf8_lossy(&bytes).into();
        }
        if let Err(error) = session.save(&seat.home, &brief.profile, &reply, redact) {
            outcome.notes.push(format!("the session was not kept: {error:#}"));
        }
        let reply = reply.less(&session.earlier, &brief.profile);
        let ending = &mut outcome.ending;
        ending.failure =
            ending.failure.take().or_else(|| failure(&brief.profile.name, &reply, &ended));
        ending.answer = text::clipped(&reply.answer.unwrap_or_default(), store::MAX_TEXT);
        (ending.input_tokens, ending.output_tokens) = (reply.input_tokens, reply.output_tokens);
        (ending.cost_microdollars, ending.session) = (reply.cost_microdollars, reply.session);
    }
    // A cgroup goes with its sandbox, and must be gone when the command returns.
    outcome.sandbox = Some(seat).filter(|it| it.enforcement.limiter != Some(Limiter::Cgroup));
    Ok(outcome)
}

/// The base and the tip that were last measured.
fn range_of(task: &store::Proposal) -> Result<[&str; 2]> {
    let measured = task.measured.as_ref().context("the task's branch has not been measured")?;
    Ok([&measured.base, &measured.tip])
}

fn open_worktree(Request { mandate, project, dir, journal, .. }: &mut Request) -> Result<()> {
    match mandate {
        Mandate::Task(keys) => {
            let start = keys.task().task.as_ref().and_then(|task| task.base.as_deref());
            worktree::open_task(project, keys.task().id, start, journal)
        }
        Mandate::Check(keys) => {
            worktree::open_throwaway(project, dir, range_of(keys.task())?, journal)
        }
        _ => Ok(()),
    }
}

/// The values that no record of the turn may hold: those that stay outside, and the secrets that it was granted.
fn secrets_in(plan: &sandbox::Plan, services: &gateway::Services) -> Vec<String> {
    let granted = plan
        .env
        .iter()
        .filter(|(name, _)| policy::secret_text::expects_a_secret(&name.to_string_lossy()));
    let granted = granted.map(|(_, value)| value.to_string_lossy().into_owned());
    // Output is kept line by line, so a key of many lines is never there whole.
    let granted = granted.flat_map(|value| Vec::from_iter(value.lines().map(String::from)));
    let all = services.kept_outside().chain([&services.token]).cloned().chain(granted);
    all.filter(|value| value.len() >= text::SHORTEST_SECRET).collect()
}

/// Tells a person at a terminal, once, of the one step that would give the better tier.
fn suggest_namespaces(host: &Host) {
    let is_first = || {
        policy::private_directory(&host.places.state).is_ok()
            && std::fs::File::create_new(host.places.state.join("told-of-namespaces")).is_ok()
    };
    let step =
        rustix::termios::isatty(std::io::stderr()).then(sandbox::step_to_namespaces).flatten();
    if let Some(step) = step.filter(|_| is_first()) {
        show::note(format_args!(
            "This host refuses user namespaces, so a seat works in a copy and starts more slowly. This is said only once. To allow them: {step}"
        ));
    }
}

/// Why seatbox ended the turn and, for a limit, its key and a value that gives twice the room.
fn explain(stop: Stop, grants: &Grants, place: &Path) -> (String, Option<(String, String)>) {
    fn limit(
        what: &str,
        key: &str,
        values: Option<[impl ToString; 2]>,
    ) -> (String, Option<(String, String)>) {
        let [value, twice] = values.map(|both| both.map(|it| it.to_string())).unwrap_or_default();
        (format!("stopped at the {what} limit of {value}"), Some((key.into(), twice)))
    }
    let sizes = |size: Size| [size, Size(size.0 * 2)];
    let why = match stop {
        Stop::Timeout => {
            return limit("time", "timeout", grants.timeout.map(|span| [span, Span(span.0 * 2)]));
        }
        Stop::Limit(Limit::Memory) => return limit("memory", "memory", grants.memory.map(sizes)),
        Stop::Limit(Limit::Disk) => return limit("disk", "disk", grants.disk.map(sizes)),
        Stop::Limit(Limit::Processes) => {
            let counts = grants.processes.map(|most| [1, 2].map(|n| n * u64::from(most.get())));
            return limit("process and thread", "processes", counts);
        }
        Stop::Output => {
            format!("stopped after {} MiB of output, which is the limit", watch::MAX_OUTPUT >> 20)
        }
        Stop::Limit(Limit::FreeSpace) => {
            format!("stopped because the disk of {place:?} was nearly full. Free some space there")
        }
        Stop::Limit(Limit::Unmeasured) => format!(
            "stopped because {place:?} is closed or too deep to be held to the disk limit. Open or remove it"
        ),
        Stop::GatewayGone => "stopped because its gateway ended".into(),
        Stop::Interrupted | Stop::Asked => "interrupted".into(),
        Stop::Abandoned => "interrupted: the runner was killed".into(),
    };
    (why, None)
}

/// An exit status of 0 is not enough: some CLIs give it after an error, or with nothing said.
fn failure(name: &str, reply: &Reply, ended: &Ended) -> Option<String> {
    let stderr = String::from_utf8_lossy(&ended.stderr);
    let (what, said) = match (&reply.error, ended.status, &reply.answer) {
        (Some(error), ..) => ("failed".into(), error.as_str()),
        (None, 0, Some(_)) => return None,
        (None, 0, None) => ("gave no answer".into(), &*stderr),
        (None, status, _) => (format!("exited with status {status}"), &*stderr),
    };
    let said = said.trim();
    let last_words = &said[said.ceil_char_boundary(said.len().saturating_sub(1000))..];
    Some(format!(
        "{name} {what}{}{}",
        if said.is_empty() { "" } else { ":\n" },
        text::quoted(last_words)
    ))
}
