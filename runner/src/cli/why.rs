//! `why`: what was refused, and the exact flag or config line that would grant it.

use super::arguments::Why;
use super::here::Here;
use super::profiles::subject;
use crate::review::{Asker, LOGGED_AS, last_run};
use crate::show;
use crate::turn::{Refusals, live_refusals};
use anyhow::{Context, Result};
use policy::{Grants, HostPattern, Network, OsText, lint, shell_word, text};
use sandbox::{Access, Origin, resolve};
use serde_json::json;
use std::fs;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};
use store::{Record, Seat};

pub fn why(
    here: &Here,
    Why { turn, path, host: asked, seat, capability, role }: Why,
) -> Result<u8> {
    if path.is_none() && asked.is_none() {
        return past(here, turn).map(|()| 0);
    }
    let Here { host, project, json } = here;
    let (reach, seat) = subject(here, None, seat.as_deref(), capability, role)?;
    let asker = match seat.name.clone() {
        name if name.is_empty() => Asker::Run,
        name if reach.of_a_task => Asker::Task(name),
        name => Asker::Seat(name),
    };
    let (allowed, answer, remedy) = match (path, asked) {
        (Some(path), _) => about_path(here, &reach.plan, &asker, &seat, &path)?,
        (_, asked) => {
            let asked = asked.unwrap_or_default();
            let url =
                asked.contains("://").then(|| policy::endpoint("--host", &asked)).transpose()?;
            let wanted = url.map_or_else(
                || asked.parse::<HostPattern>().map(|host| host.first_endpoint()),
                Ok,
            )?;
            let granting = reach.items.iter().find(|item| {
                item.what.parse::<HostPattern>().is_ok_and(|host| host.matches(&wanted))
            });
            let allowed = reach.rules.may_ask_for(&wanted);
            let because = granting.map_or(
                "the network is open, provided that its address is public".into(),
                |item| format!("{}, from {}", item.what, item.from),
            );
            let remedy = asker.remedy_for_host(
                host,
                project,
                &wanted.to_string(),
                reach.rules.network == Network::None,
            );
            (
                allowed,
                if allowed {
                    format!("{wanted} is reachable: {because}")
                } else {
                    format!("{wanted} is refused")
                },
                (!allowed).then_some(remedy),
            )
        }
    };
    let answer = match reach.of_a_task {
        true => format!("In a task of {}, {answer}", seat.name),
        false => format!("With --capability {}, {answer}", reach.capability),
    };
    show::report(*json, &json!({ "allowed": allowed, "answer": answer, "remedy": remedy }), |_| {
        show::out(&answer);
        remedy.iter().for_each(|remedy| show::out(format_args!("To allow it: {remedy}")));
    });
    Ok(u8::from(!allowed))
}

fn about_path(
    here: &Here,
    plan: &sandbox::Plan,
    asker: &Asker,
    seat: &Seat,
    path: &Path,
) -> Result<(bool, String, Option<String>)> {
    let Here { host, project, .. } = here;
    let real =
        resolve(host.places.expand(path)).with_context(|| format!("cannot resolve {path:?}"))?.real;
    let in_a_task = matches!(asker, Asker::Task(_));
    // A task has its own copy of what is committed, and nothing else of the checkout.
    let inside = real
        .strip_prefix(&project.checkout)
        .ok()
        .filter(|_| in_a_task && worktree::is_committed(project, &real));
    let (shown, real) = match inside {
        Some(inside) => (format!("the task's own {}", shell_word(inside)), plan.cwd.join(inside)),
        None => (shell_word(&real), real),
    };
    let role = seat.role.as_ref().map(|role| format!("the role {role}"));
    let is_hidden = plan
        .entry_over(&real)
        .is_some_and(|entry| entry.origin == Origin::Hides(worktree::secrets::SECRET.into()));
    let own = if in_a_task { &plan.cwd } else { &project.checkout };
    let grant = |key: &str, asked: Grants| match lint::grants(&asked, &host.places)
        .into_iter()
        .find(lint::Flag::is_refused)
    {
        Some(flag) => format!("no grant can, because {}", flag.why),
        None if real.starts_with(own) && !is_hidden => {
            "--capability execute, with a role that allows it".into()
        }
        None if !real.exists() => "make it first, and ask again".into(),
        None if !real.is_file() && !real.is_dir() => {
            "no grant can, because it is a socket, FIFO or device".into()
        }
        None => {
            asker.remedy(host, project, key, &real.to_string_lossy())
                + &role.as_ref().map(|role| format!(", if {role} allows it")).unwrap_or_default()
        }
    };
    let only = Some(vec![OsText(real.clone())]);
    let (to_read, to_write) = (
        grant("read", Grants { read: only.clone(), ..Grants::default() }),
        grant("write", Grants { write: only, ..Grants::default() }),
    );
    let secret = plan.sealed.iter().find(|(sealed, _)| real.starts_with(sealed));
    let secret = secret.filter(|_| !real.starts_with(&plan.cwd));
    Ok(match (plan.entry_over(&real), secret) {
        (Some(entry), _) if entry.in_place() && entry.access == Access::Write => {
            (true, format!("{shown} can be read and written: {}", entry.origin), None)
        }
        (Some(entry), _) if entry.in_place() => (
            true,
            format!(
                "{shown} can be read, and not written: {}. To write it: {to_write}",
                entry.origin
            ),
            None,
        ),
        _ if sandbox::supplies(plan, &real) => {
            (true, format!("{shown} is the sandbox's own"), None)
        }
        (Some(entry), _) if entry.origin == Origin::Directory => (
            false,
            format!("{shown} is outside the paths of {}", role.unwrap_or("config.toml".into())),
            Some("add it to them".into()),
        ),
        _ if is_hidden => (
            false,
            format!("{shown} is hidden: it looks secret, and git does not track it"),
            Some(to_read),
        ),
        (Some(entry), _) if entry.origin == worktree::held::HELD.into() => {
            (true, format!("{shown} can be read and written: {}", entry.origin), None)
        }
        (_, Some((_, what))) => (false, format!("{shown} is never shown: it is {what}"), None),
        (Some(entry), _)
            if entry.access != Access::Write || entry.path.starts_with(&project.checkout) =>
        {
            (false, format!("{shown} is replaced in the seat: {}", entry.origin), None)
        }
        _ => (false, format!("{shown} is not in view"), Some(to_read)),
    })
}

/// What a Mac's log says was denied to a turn that `began` that long after 1970.
fn denials(tag: &str, began: Duration) -> Vec<String> {
    let minutes = (UNIX_EPOCH + began).elapsed().unwrap_or_default().as_secs() / 60 + 1;
    match sandbox::seatbelt::denials(tag, minutes) {
        Ok(denied) => {
            denied.iter().map(|what| format!("macOS denied {}", text::line(what))).collect()
        }
        Err(cause) => vec![format!("the system log could not be read: {cause}")],
    }
}

/// The named turn, or else the newest turn or `run` in this project.
fn past(here: &Here, turn: Option<i64>) -> Result<()> {
    let (what, lines) = running(here, turn)?.map_or_else(|| ended(here, turn), Ok)?;
    show::report(here.json, &json!({ "about": what, "refused": lines }), |_| {
        match lines.is_empty() {
            true => show::out(format_args!("{what}: no host, tool or limit was refused")),
            false => show::out(format_args!("{what}:\n{}", lines.join("\n"))),
        }
        show::out(
            "A file that is out of view only looks absent, and a seat's loopback is its own, so neither is reported. Ask with `seatbox why --path PATH` or `--host localhost:PORT`.",
        );
    });
    Ok(())
}

/// What a turn or `run` that has not ended has been refused so far.
fn running(
    Here { host, project, .. }: &Here,
    turn: Option<i64>,
) -> Result<Option<(String, Vec<String>)>> {
    let is_locked =
        fs::File::open(last_run(host, project)).is_ok_and(|record| record.try_lock().is_err());
    let started = match project.board() {
        _ if is_locked && turn.is_none() => None,
        Err(store::Error::Missing) => return Ok(None),
        board => match board?.running(turn)? {
            None => return Ok(None),
            event => event.map(|event| event.about),
        },
    };
    let (turn, (what, asker)) = (
        started.as_ref().and_then(|about| about.turn),
        started.map_or(("a `run`".into(), Asker::Run), named),
    );
    let hosts = fs::read_to_string(live_refusals(&host.places, project, turn)).unwrap_or_default();
    let refusals =
        Refusals { hosts: hosts.lines().map(Into::into).collect(), ..Refusals::default() };
    Ok(Some((format!("{what}, which is still running"), asker.explain(host, project, &refusals))))
}

fn named(about: store::About) -> (String, Asker) {
    let seat = about.seat.unwrap_or_default();
    let what = format!("turn {} of {seat}", about.turn.unwrap_or_default());
    (what, if about.proposal.is_some() { Asker::Task(seat) } else { Asker::Seat(seat) })
}

fn ended(Here { host, project, .. }: &Here, turn: Option<i64>) -> Result<(String, Vec<String>)> {
    let ended = match (project.board(), turn) {
        (Err(store::Error::Missing), None) => None,
        (board, None) => board?.ending(None)?,
        (board, Some(id)) => Some(
            board?
                .ending(turn)?
                .with_context(|| format!("no turn {id} has ended. See `seatbox log`"))?,
        ),
    };
    let run = last_run(host, project);
    let ran_at = run
        .metadata()
        .and_then(|file| file.modified())
        .ok()
        .and_then(|at| at.duration_since(UNIX_EPOCH).ok());
    Ok(match ended {
        Some(store::Event { at, about, record: Record::TurnEnded(ending), .. })
            if turn.is_some() || ran_at.is_none_or(|ran| ran.as_millis() < at as u128) =>
        {
            let (what, asker) = named(about);
            let refusals: Refusals = serde_json::from_value(ending.refusals).unwrap_or_default();
            let refused = asker.explain(host, project, &refusals);
            let began = Duration::from_millis((at as u64).saturating_sub(ending.millis));
            let logged = refusals.logged_as.iter().flat_map(|tag| denials(tag, began));
            (what, ending.failure.into_iter().chain(refused).chain(logged).collect())
        }
        _ => (
            "the last `run`".into(),
            fs::read_to_string(run)
                .unwrap_or_default()
                .lines()
                .flat_map(|line| match line.strip_prefix(LOGGED_AS) {
                    // Only its end is known, and few runs are longer.
                    Some(tag) => denials(
                        tag,
                        ran_at.unwrap_or_default().saturating_sub(Duration::from_secs(3600)),
                    ),
                    None => vec![line.into()],
                })
                .collect::<Vec<_>>(),
        ),
    })
}
