//! `why`: what was refused, and the exact flag or config line that would grant it.

use super::arguments::Why;
use super::here::Here;
use super::profiles::subject;
use crate::review::{Asker, DELIBERATED, Past, Reach};
use crate::show;
use crate::turn::allow_command;
use anyhow::{Context, Result};
use policy::{Grants, HostPattern, Network, OsText, lint, shell_word, text};
use sandbox::{Access, Origin, resolve};
use serde_json::json;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};
use store::{Seat, Step};

pub fn why(
    here: &Here,
    Why { turn, path, host: asked, seat, capability, role }: Why,
) -> Result<u8> {
    if path.is_none() && asked.is_none() {
        return past(here, turn.as_deref()).map(|()| 0);
    }
    let Here { host, project, json } = here;
    let (reach, seat) = subject(here, None, seat.as_deref(), capability, role)?;
    let asker = match seat.name.clone() {
        name if name.is_empty() => Asker::Run,
        name if reach.of_a_task => Asker::Task(name, None),
        name => Asker::Seat(name),
    };
    let (allowed, answer, remedy) = match (path, asked) {
        (Some(path), _) => about_path(here, &reach, &asker, &seat, &path)?,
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
            ) + &seat
                .role
                .as_ref()
                .map(|it| format!(", if the role {it} allows it"))
                .unwrap_or_default();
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
    Reach { plan, grants, .. }: &Reach,
    asker: &Asker,
    seat: &Seat,
    path: &Path,
) -> Result<(bool, String, Option<String>)> {
    let Here { host, project, .. } = here;
    let real =
        resolve(host.places.expand(path)).with_context(|| format!("cannot resolve {path:?}"))?.real;
    let in_a_task = matches!(asker, Asker::Task(..));
    let is_warm = in_a_task && plan.exec == sandbox::Exec::Any && grants.within.is_none();
    let is_open = !plan.sealed.iter().any(|(sealed, _)| real.starts_with(sealed));
    let is_granted = plan.entry_over(&real).is_some_and(sandbox::Entry::in_place);
    if is_warm
        && is_open
        && !is_granted
        && worktree::warm::would_give(&host.places, project, grants, &real)
    {
        let answer = format!(
            "the task's own {} can be read and written: {}",
            shell_word(&real),
            worktree::warm::IGNORED
        );
        return Ok((true, answer, None));
    }
    // A task also has its own copy of what is committed, and nothing else of the checkout.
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
        (Some(entry), _) if matches!(entry.source, sandbox::Source::Overlay { .. }) => (
            true,
            format!("{shown} can be read, and what is written stays apart: {}", entry.origin),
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
fn past(here: &Here, turn: Option<&str>) -> Result<()> {
    let (places, project) = (&here.host.places, &here.project);
    let past = match turn {
        Some(name) => Some(Past::named(places, project, name)?),
        None => Past::recent(places, project, 1)?.into_iter().next(),
    };
    let (what, lines) =
        past.map_or(("nothing has run here".into(), Vec::new()), |past| refused(here, &past));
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

fn refused(Here { host, project, .. }: &Here, past: &Past) -> (String, Vec<String>) {
    let mut refusals = past.refusals();
    if past.is_running() {
        let hosts = if refusals.offline {
            Default::default()
        } else {
            std::mem::take(&mut refusals.traffic.hosts)
        };
        let now = hosts.iter().map(|it| {
            format!("refused a connection to {it}. To allow it: {}", allow_command(it, &past.name))
        });
        let lines = now.chain(past.asker().explain(host, project, &refusals)).collect();
        return (format!("{}, which is still running", past.title()), lines);
    }
    let mut lines = past.asker().explain(host, project, &refusals);
    match past.end().map(|end| &end.step) {
        Some(Step::Ended { failure: Some(failure), .. }) => lines.insert(0, failure.clone()),
        Some(Step::Ended { status: 1.., .. }) if !past.began.executes => {
            lines.push(DELIBERATED.into())
        }
        _ => {}
    }
    let began = Duration::from_millis(past.began_at() as u64);
    lines.extend(refusals.logged_as.iter().flat_map(|tag| denials(tag, began)));
    (past.title(), lines)
}
