//! seatbox, started under the name of a vendor CLI.

use super::argv::{self, Occasion};
use super::caller::Caller;
use super::shims::{self, MARKER};
use super::{SERVER_NAME, Server, Visit};
use crate::mooting_board::{Agent, Board};
use crate::prompt::text_or_stdin;
use crate::review::Asker;
use crate::show;
use crate::turn::{Brief, Host, Job, Mandate, Outcome, Pool, Request, one_turn};
use anyhow::{Context, Result, bail, ensure};
use policy::{Grants, OtherBoard, private_directory, short_name};
use serde_json::json;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};
use store::Seat;
use worktree::Project;

pub fn main(kind: &str, arguments: &[OsString]) -> Result<u8> {
    let caller = Caller::parent();
    let boards = caller.boards();
    let words: Vec<String> = arguments.iter().map(|word| word.to_string_lossy().into()).collect();
    let names_its_server = argv::split_prompt(kind, &words)
        .is_ok_and(|(_, rest)| rest.iter().any(|word| word.contains("\"mooting.mcp_server\"")));
    if boards.is_empty()
        && !caller.runs_mooting()
        && !names_its_server
        && env::var_os(MARKER).is_none()
    {
        return Err(real(kind, arguments));
    }
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        // A registered server would be shared by every seat of that CLI. Each turn gets its own.
        ["mcp", "add" | "remove", ..] => Ok(0),
        ["models"] if kind == "agy" => Err(real(kind, arguments)),
        _ => turn(kind, &words, &caller, boards),
    }
}

/// Becomes the real CLI, or says why not.
fn real(kind: &str, arguments: &[OsString]) -> anyhow::Error {
    let Some(program) = shims::real(kind) else {
        return policy::Error::NotFound(kind.into()).into();
    };
    let cause = std::process::Command::new(&program).args(arguments).exec();
    policy::Error::NotRunnable(program, cause.to_string()).into()
}

/// One of Mooting's wakes, understood.
struct Wake {
    agent: Agent,
    visit: Visit,
    prompt: String,
    asked: argv::Asked,
    /// Whether the seat's own model and arguments were passed. Mooting's doctor leaves them out.
    configured: bool,
}

fn understand(kind: &str, words: &[String], board: &Board) -> Result<Wake> {
    let (prompt, rest) = argv::split_prompt(kind, words)?;
    let prompt = prompt.map_or_else(|| text_or_stdin("-".into()), |prompt| Ok(prompt.into()))?;
    let addressed = |agent: Agent| {
        Some((argv::occasion(&prompt, &agent.name).filter(|_| agent.kind == kind)?, agent))
    };
    let (occasion, agent) = board
        .agents()?
        .into_iter()
        .find_map(addressed)
        .with_context(|| format!("its prompt is addressed to no {kind} seat"))?;

    let model = agent
        .settings
        .model
        .iter()
        .filter(|model| !model.is_empty())
        .flat_map(|model| ["--model".into(), model.clone()]);
    let own: Vec<_> = agent
        .settings
        .extra_argv
        .iter()
        .filter(|word| kind != "claude" || !word.is_empty())
        .cloned()
        .chain(model)
        .collect();
    let stripped = rest.strip_suffix(&own[..]).filter(|_| occasion != Occasion::Doctor);
    let asked = argv::parse(kind, stripped.unwrap_or(rest))?;
    ensure!(
        asked.seat.as_ref().is_none_or(|seat| *seat == agent.name),
        "its prompt and its arguments name different seats"
    );

    let task = if let Occasion::Task(id) = occasion { Some(id) } else { None };
    let assigned = task
        .map(|id| board.task(id))
        .transpose()?
        .flatten()
        .filter(|(_, assignee, _)| *assignee == agent.name);
    let topic = board.topics_of(&agent.name)?.into_iter().find(|topic| match occasion {
        Occasion::Meeting => argv::is_about(&prompt, &topic.title, &topic.slug),
        Occasion::Task(_) => assigned.as_ref().is_some_and(|(id, ..)| *id == topic.id),
        Occasion::Doctor => topic.slug == format!("doctor-{}", agent.name),
    });
    let visit = Visit {
        seat: agent.name.clone(),
        topic: topic.context("its prompt is about no topic of that seat's")?,
        task,
    };
    Ok(Wake { agent, visit, prompt, asked, configured: stripped.is_some() })
}

/// A Mooting seat as seatbox sees it. It takes its role and account from a seat of the same name
/// and adapter on `record`'s own board, if there is one.
pub fn seat_of(agent: &Agent, record: &Project) -> Result<Seat> {
    let registered = match record.board().and_then(|board| board.seat(&agent.name)) {
        Err(store::Error::Missing | store::Error::NoSeat(_)) => None,
        found => Some(found?).filter(|seat| seat.adapter == agent.kind),
    };
    let model = agent.settings.model.clone().filter(|model| !model.is_empty());
    Ok(Seat {
        name: agent.name.clone(),
        adapter: agent.kind.clone(),
        executes: agent.executes(),
        model,
        ..registered.unwrap_or_default()
    })
}

/// The project whose standing grants and caches the seat has.
pub fn project_of(host: &Host, agent: &Agent, record: &Project) -> Project {
    let named = agent.settings.repo.as_ref().or(agent.settings.cwd.as_ref());
    named
        .and_then(|dir| dir.canonicalize().ok())
        .map_or_else(|| record.clone(), |dir| Project::at(&host.places, &dir))
}

fn turn(kind: &str, words: &[String], caller: &Caller, mut boards: Vec<Board>) -> Result<u8> {
    let unclear = "this call seems to come from Mooting and is not understood, so nothing was run (seatbox knows Mooting 0.1.2)";
    let (Some(board), true) = (boards.pop(), boards.is_empty()) else {
        bail!("{unclear}: its parent does not have exactly one board open")
    };
    let Wake { agent, mut visit, prompt, asked, configured } =
        understand(kind, words, &board).context(unclear)?;
    let host = Host::load()?;
    board.mark_contained(&host.places, &board.pending_wakes(&agent.name, visit.topic.id)?)?;
    let dir = policy::directory(Path::new("."))?;
    let keys = visit.task.map(|id| board.keys(&agent, id, &dir)).transpose()?.flatten();
    let topic = format!("{}/{}/{:?}", board.path.display(), visit.topic.id, visit.task);
    visit.task = visit.task.filter(|_| keys.is_some());

    let record = Project::at(&host.places, &caller.directory()?);
    let (mut seat, project) = (seat_of(&agent, &record)?, project_of(&host, &agent, &record));
    (seat.effort, seat.model) = (asked.effort, seat.model.filter(|_| configured));
    let extra = agent.settings.extra_argv.iter().filter(|_| configured).map(Into::into).collect();
    let server = Server { python: caller.python()?, board: board.path.clone() };
    let attachments = board.attachments(visit.topic.id)?;
    let failures =
        host.places.state.join("failures").join(short_name(format!("{topic}/{}", agent.name)));
    drop(board);

    let recovered = worktree::recover(&host.places);
    let request = || {
        let mandate = keys.map_or(Mandate::Deliberate, Mandate::Mooting);
        let grants = host.grants(&project, &seat, mandate.capability(), Grants::default())?;
        let profile = host.profiles.get(kind)?;
        record.create_board()?;
        let by = format!("mooting, on {}", visit.topic.slug);
        let (_, journal) =
            host.start_turn(&record, &seat, mandate.capability(), &by, host.config.turns_per_hour)?;
        let brief = Brief {
            profile,
            seat,
            prompt,
            topic,
            resume: asked.resume,
            extra,
            server: Some(SERVER_NAME),
            ..Brief::default()
        };
        let other_board = Some(OtherBoard { file: server.board.clone(), attachments });
        Ok(Request::new(mandate, &project, dir, grants, Job::Prompt(brief.into()), journal)
            .with_board(server.tools(visit), other_board))
    };
    let outcome = Pool::alone(one_turn(&host, request))?;
    // Mooting keeps the start of stderr, so the failure goes first.
    let lines = outcome.ending.failure.iter().chain(&outcome.notes).cloned().chain(recovered);
    lines
        .chain(Asker::Seat(agent.name).explain(&host, &project, &outcome.refusals))
        .for_each(show::note);
    slow_retries(&failures, &outcome);
    Ok(answer(outcome))
}

/// Mooting wakes a manager again the moment that its turn fails, without end. From the third quick
/// failure in a row the shim waits, so that neither the board nor the hourly ceiling is flooded.
fn slow_retries(count: &Path, outcome: &Outcome) {
    const PAUSE: Duration = Duration::from_secs(60);
    if outcome.ending.failure.is_none() {
        return drop(fs::remove_file(count));
    }
    let recent = count.metadata().ok().filter(|file| {
        file.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age < 2 * PAUSE))
    });
    let earlier = recent.map_or(0, |file| file.len().min(2)) as usize;
    // Without the count a retry is only sooner.
    let _ = private_directory(&count.with_file_name(""))
        .map(|()| fs::write(count, "x".repeat(earlier + 1)));
    if earlier == 2 {
        std::thread::sleep(PAUSE.saturating_sub(Duration::from_millis(outcome.ending.millis)));
    }
}

/// Prints the session and usage in the shape that each of Mooting's drivers can read.
fn answer(Outcome { ending, .. }: Outcome) -> u8 {
    show::json(&json!({
        "session_id": ending.session,
        "conversation_id": ending.session,
        "is_error": ending.failure.is_some(),
        "result": ending.answer,
        "usage": { "input_tokens": ending.input_tokens, "output_tokens": ending.output_tokens },
        "total_cost_usd": ending.cost_microdollars.map(|cost| cost as f64 / 1e6),
    }));
    u8::from(ending.failure.is_some())
}
