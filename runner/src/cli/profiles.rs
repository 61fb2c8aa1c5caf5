//! `profile`: what a seat can reach, for a reviewer.

use super::arguments::ProfileCommand;
use super::here::Here;
use crate::review::Reach;
use crate::show;
use crate::turn::{self, Proof};
use adapters::{Profile, Profiles};
use anyhow::{Context, Result};
use policy::{Capability, Grants, lint};
use serde::Serialize;
use serde_json::{Value, json};
use std::path::Path;
use store::Seat;

#[derive(Serialize)]
struct Listed {
    name: String,
    source: String,
    program: Option<String>,
    /// The version that the project's own tests run.
    tested_version: Option<String>,
    proved_here: bool,
    status: String,
}

/// Prints `value` as JSON, or `rows` as a table for a terminal or for Markdown.
type Print<'a> = &'a dyn Fn(Value, &[&str], Vec<Vec<String>>);

pub fn profile(here: &Here, command: ProfileCommand, markdown: bool) -> Result<u8> {
    let print: Print = &|value, header, rows| match (here.json, markdown) {
        (true, _) => show::json(&value),
        _ if rows.is_empty() => show::out("nothing to report"),
        (_, true) => show::out(show::markdown_table(header, rows)),
        _ => show::table(header, rows),
    };
    let failed = match command {
        ProfileCommand::List => list(here, print).map(|()| false)?,
        ProfileCommand::Show { subject: name, capability, all, native, os } => {
            let layout = native.then(|| {
                os.map_or_else(|| here.host.layout(), |_| sandbox::seatbelt::layout_of_a_mac())
            });
            let (reach, seat) = subject(here, layout.as_ref(), Some(&name), capability, None)?;
            let Reach { plan, items, .. } = &reach;
            if !(all || native || markdown || here.json) {
                summarise(here, &name, &seat, &reach);
            } else if native {
                let sections = sandbox::describe(plan);
                if let ([(_, rules), (_, parameters)], sandbox::Tier::Seatbelt, false) =
                    (&sections[..], plan.layout.tier, here.json || markdown)
                {
                    show::out(format_args!("{}\n; {}", rules.join("\n"), parameters.join("\n; ")));
                    return Ok(0);
                }
                let rows = sections
                    .iter()
                    .flat_map(|(layer, lines)| {
                        lines.iter().map(move |line| vec![layer.clone(), line.clone()])
                    })
                    .collect();
                print(sections.into_iter().collect(), &["layer", "rule"], rows);
            } else {
                let rows = items
                    .iter()
                    .map(|item| vec![item.kind.to_string(), item.what.clone(), item.from.clone()])
                    .collect();
                print(json!(items), &["kind", "what", "from"], rows);
            }
            false
        }
        ProfileCommand::Diff { before, after } => match diff(here, &before, &after, print) {
            Ok(widens) => widens,
            // As with `diff`, trouble is told apart from a difference.
            Err(error) => {
                show::note(format_args!("{error:#}"));
                return Ok(2);
            }
        },
        ProfileCommand::Lint { subjects } => flag_grants(here, subjects, print)?,
        ProfileCommand::Schema { kind } => {
            let schema = match kind.as_str() {
                "role" => schemars::schema_for!(policy::Role),
                "config" => schemars::schema_for!(policy::config::Config),
                _ => schemars::schema_for!(Profile),
            };
            show::out(serde_json::to_string_pretty(&schema)?);
            false
        }
    };
    Ok(u8::from(failed))
}

fn summarise(here: &Here, name: &str, seat: &Seat, reach: &Reach) {
    let (whole, other) = match (reach.capability, &*seat.name) {
        (Capability::Execute, "*") => {
            ("as `exec` runs it, but with a task's default limits", "deliberate")
        }
        (Capability::Execute, _) => ("as its tasks run it", "deliberate"),
        (Capability::Deliberate, "*") => {
            ("as `run` runs it, only to read, but with the default limits of `wake`", "execute")
        }
        (Capability::Deliberate, _) => ("as `wake` runs it, only to read", "execute"),
    };
    show::out(format_args!(
        "{name}, {whole}.\nIts vendor's key stays outside, and its HOME is its own.\n"
    ));
    show::table(&["it", "what", "because of"], reach.summary(&here.host.places.home));
    show::out(format_args!(
        "\nAll {} paths, variables and logins: --all. The other kind: --capability {other}",
        reach.items.len()
    ));
}

/// A file, else a seat, else an adapter.
fn named(Here { host, project, .. }: &Here, name: &str) -> Result<(Profile, Seat)> {
    // No seat has this name, so only the standing grants for any seat apply.
    let any = |profile: Profile| {
        (profile.clone(), Seat { name: "*".into(), adapter: profile.name, ..Seat::default() })
    };
    if name.contains('/') || name.ends_with(".toml") {
        return Ok(any(Profiles::from_file(Path::new(name))?));
    }
    match project.board().and_then(|board| board.seat(name)) {
        Err(store::Error::Missing | store::Error::NoSeat(_)) => Ok(any(host
            .profiles
            .get(name)
            .with_context(|| format!("{name:?} is not a seat here"))?)),
        seat => {
            seat.map_err(Into::into).and_then(|seat| Ok((host.profiles.get(&seat.adapter)?, seat)))
        }
    }
}

/// What `name` can reach in this project or, with no name, what `run` can in this directory.
pub fn subject(
    here: &Here,
    native: Option<&sandbox::Layout>,
    name: Option<&str>,
    capability: Option<Capability>,
    role: Option<String>,
) -> Result<(Reach, Seat)> {
    let Here { host, project, .. } = here;
    let (profile, seat) = name.map(|name| named(here, name)).transpose()?.unzip();
    let dir = if seat.is_some() { project.checkout.clone() } else { std::env::current_dir()? };
    let seat = seat.unwrap_or(Seat { executes: !host.places.holds_home(&dir), ..Seat::default() });
    let seat = Seat { role: role.or(seat.role), ..seat };
    let capability = capability.unwrap_or(Capability::of(seat.executes));
    // A seat on the board executes only in a task's worktree.
    let is_on_the_board = !["", "*"].contains(&&*seat.name) && capability == Capability::Execute;
    let preview = is_on_the_board.then(|| worktree::Preview::open(project)).transpose()?.flatten();
    let dir = preview.as_ref().map_or(&dir, |preview| &preview.path);
    Ok((Reach::of(host, native, project, dir, profile, &seat, capability)?, seat))
}

/// With no capability named on either side, both are compared. Says whether anything widens.
fn diff(here: &Here, before: &str, after: &str, print: Print) -> Result<bool> {
    const BOTH: [Capability; 2] = [Capability::Deliberate, Capability::Execute];
    let split = |text| {
        BOTH.into_iter()
            .find_map(|one| Some((str::strip_suffix(text, &format!(":{one}"))?, Some(one))))
            .unwrap_or((text, None))
    };
    let ((before, first), (after, second)) = (split(before), split(after));
    let seats = [before, after]
        .iter()
        .any(|name| named(here, name).is_ok_and(|(_, seat)| seat.name != "*"));
    let pairs = if first.or(second).is_some() || seats {
        vec![(first, second)]
    } else {
        BOTH.map(|one| (Some(one), Some(one))).into()
    };
    let mut changes = Vec::new();
    for (first, second) in pairs {
        let found = subject(here, None, Some(before), first, None)?
            .0
            .changes(&subject(here, None, Some(after), second, None)?.0);
        changes.extend(
            found.into_iter().filter(|change| !changes.contains(change)).collect::<Vec<_>>(),
        );
    }
    let widens = changes.iter().any(|change| change.widens);
    let rows = changes.iter().map(|change| {
        let mark = format!(
            "{}{}",
            if change.added { "+" } else { "-" },
            if change.widens { " WIDENS" } else { "" }
        );
        vec![mark, change.item.kind.to_string(), change.item.what.clone(), change.item.from.clone()]
    });
    print(
        json!({ "widens": widens, "changes": changes }),
        &["change", "kind", "what", "from"],
        rows.collect(),
    );
    Ok(widens)
}

/// Says whether anything was flagged.
fn flag_grants(here: &Here, subjects: Vec<String>, print: Print) -> Result<bool> {
    let Here { host, project, .. } = here;
    let mut flags = Vec::new();
    let mut add = |whose: &str, found: Vec<lint::Flag>| {
        flags.extend(found.into_iter().map(|flag| (whose.to_owned(), flag)))
    };
    if subjects.is_empty() {
        host.profiles
            .all()?
            .iter()
            .for_each(|profile| add(&profile.name, adapters::lint(profile, &host.places)));
        host.config
            .tables()
            .for_each(|(table, grants)| add(&table, lint::grants(grants, &host.places)));
        let seats = project.seats()?;
        let known =
            Vec::from_iter(seats.into_iter().map(|it| it.name).chain(host.profiles.names()));
        for (tables, why) in [
            (
                host.config.unused(&host.places, &project.checkout),
                "it names no repository here, so it limits nothing. For those beneath a directory, end it with /**",
            ),
            (
                host.config.mistyped(&known),
                "it names no seat here, but nearly does. Check its spelling",
            ),
        ] {
            for table in tables {
                let (grant, promise) = ("the whole table".into(), sandbox::Promise::WorktreeOnly);
                add(&table, vec![lint::Flag { breaks: false, promise, grant, why }]);
            }
        }
        for file in host.places.config.join("roles").read_dir().into_iter().flatten().flatten() {
            if let Some(role) = file.file_name().to_string_lossy().strip_suffix(".json") {
                add(
                    &format!("role {role}"),
                    lint::grants(
                        &Grants { write: None, ..policy::Role::load(&host.places, role)? },
                        &host.places,
                    ),
                );
            }
        }
    }
    for name in subjects {
        let (profile, seat) = named(here, &name)?;
        let grants = host.grants(
            project,
            &seat,
            Capability::of(seat.executes || seat.name == "*"),
            Grants::default(),
        )?;
        add(
            &name,
            [adapters::lint(&profile, &host.places), lint::grants(&grants, &host.places)].concat(),
        );
    }
    let effect = |flag: &lint::Flag| {
        format!("{} {}", if flag.breaks { "BREAKS" } else { "weakens" }, flag.promise)
    };
    let rows = flags.iter().map(|(whose, flag)| {
        vec![whose.clone(), flag.grant.clone(), effect(flag), flag.why.into()]
    });
    let listed = flags.iter().map(|(whose, flag)| json!({ "in": whose, "grant": flag.grant, "promise": flag.promise, "breaks": flag.breaks, "why": flag.why }));
    print(listed.collect(), &["in", "grant", "effect", "why"], rows.collect());
    Ok(!flags.is_empty())
}

fn list(Here { host, project, .. }: &Here, print: Print) -> Result<()> {
    let (mut listed, tier) = (Vec::new(), host.layout().tier);
    for profile in host.profiles.all()? {
        let program = turn::locate(host, project, &profile, profile.command.as_ref(), &[]).ok();
        let proof = program
            .as_ref()
            .map(|program| Proof::new(host, &profile.name, program, Capability::Deliberate, tier))
            .transpose()?;
        let proved_here = proof.is_some_and(|proof| proof.is_whole());
        let status = match (&profile.probed, proved_here) {
            (_, true) => "passed doctor here".into(),
            (Some(version), _) => format!("version {version} is tested. Run doctor for yours"),
            (None, _) => "untested until doctor passes it here".into(),
        };
        let (source, program) = (
            host.profiles.source(&profile.name)?.0,
            program.map(|found| found.entry.display().to_string()),
        );
        listed.push(Listed {
            name: profile.name,
            source,
            program,
            tested_version: profile.probed,
            proved_here,
            status,
        });
    }
    let rows = listed.iter().map(|one| {
        vec![
            one.name.clone(),
            one.status.clone(),
            one.source.clone(),
            one.program.clone().unwrap_or("not found".into()),
        ]
    });
    print(json!(listed), &["adapter", "status", "profile", "program"], rows.collect());
    Ok(())
}
