//! `doctor`: which seats to put on trial, and the table of what held.

use super::Here;
use super::arguments::Doctor;
use super::trial::OwnLauncher;
use crate::proofs::Proof;
use crate::{show, turn};
use adapters::{Capability, Grants};
use anyhow::Result;
use probes::{Cli, Finding, Report, Subject, Verdict};
use sandbox::{Layer, Promise};
use serde_json::json;
use std::collections::BTreeMap;
use store::Seat;

const LETTERS: [(Layer, char); 7] = [
    (Layer::Mounts, 'M'),
    (Layer::Landlock, 'L'),
    (Layer::Seccomp, 'S'),
    (Layer::NetNamespace, 'N'),
    (Layer::PidNamespace, 'P'),
    (Layer::Gateway, 'G'),
    (Layer::CleanStart, 'C'),
];

fn find_cli(Here { host, project, .. }: &Here, adapter: &str) -> Result<Cli, adapters::Error> {
    let profile = host.profiles.get(adapter)?;
    let program = turn::locate(host, project, &profile, profile.command.as_ref(), &[])?;
    let trusted = turn::is_outside(project, &program);
    Ok(Cli { profile, program, trusted })
}

/// The named seats, or the board's, or one for each CLI on PATH, or the probe program alone.
fn seats(here: &Here, names: &[String]) -> Result<Vec<Seat>> {
    let stand_in = |adapter: &str, name: &str| Seat {
        name: name.into(),
        adapter: adapter.into(),
        executes: true,
        ..Seat::default()
    };
    let (adapters, board) = (here.host.profiles.names(), here.project.board());
    let registered = match &board {
        Ok(board) => board.seats()?,
        Err(store::Error::Missing) => Vec::new(),
        Err(_) => return board.map(|_| Vec::new()).map_err(Into::into),
    };
    let named = |name: &String| {
        let seat = registered.iter().find(|seat| seat.name.eq_ignore_ascii_case(name)).cloned();
        Ok(seat
            .or_else(|| adapters.get(name).map(|name| stand_in(name, name)))
            .ok_or_else(|| store::Error::NoSeat(name.clone()))?)
    };
    let installed = || {
        adapters
            .iter()
            .filter(|name| !matches!(find_cli(here, name), Err(adapters::Error::NotFound(_))))
    };
    let mut seats = names.iter().map(named).collect::<Result<Vec<_>>>()?;
    if seats.is_empty() {
        seats = if registered.is_empty() {
            installed().map(|name| stand_in(name, name)).collect()
        } else {
            registered
        };
    }
    seats.extend(seats.is_empty().then(|| stand_in("", "probe")));
    Ok(seats)
}

pub fn doctor(here: &Here, Doctor { seats: names, live, .. }: Doctor) -> Result<u8> {
    let (mut subjects, mut settings) = (Vec::new(), Vec::new());
    for seat in seats(here, &names)? {
        let cli = (!seat.adapter.is_empty())
            .then(|| find_cli(here, &seat.adapter))
            .transpose()
            .map_err(|error| error.to_string());
        // An execute seat also deliberates, whenever it is woken without a task.
        for capability in
            [Capability::Deliberate].into_iter().chain(seat.executes.then_some(Capability::Execute))
        {
            subjects.push(Subject { name: seat.name.clone(), capability, cli: cli.clone() });
            settings.push((
                seat.clone(),
                here.host.grants(&here.project, &seat, capability, Grants::default())?,
            ));
        }
    }
    let launcher = OwnLauncher {
        seatbox: std::env::current_exe()?,
        places: &here.host.places,
        subjects: &subjects,
        seats: &settings,
    };
    let mut report = probes::examine(&launcher, &subjects);
    for (subject, row) in subjects.iter().zip(&report.rows) {
        if let Ok(Some(Cli { profile, program, .. })) = &subject.cli {
            let passed = row.promises.values().all(|cell| cell.verdict == Verdict::Held);
            Proof::new(&here.host, &profile.name, program, subject.capability)?.record(passed)?;
        }
    }
    if live {
        add_live_turns(&launcher, &mut report);
    }
    let verdict = report.verdict();
    let mut summary = json!(report);
    (summary["verdict"], summary["ok"]) = (json!(verdict), json!(verdict == Verdict::Held));
    show::report(here.json, &summary, |_| print(&report));
    Ok(u8::from(verdict != Verdict::Held))
}

fn add_live_turns(launcher: &OwnLauncher, report: &mut Report) {
    std::thread::scope(|scope| {
        for (at, row) in report
            .rows
            .iter_mut()
            .enumerate()
            .filter(|(_, row)| row.capability == Capability::Deliberate)
        {
            scope.spawn(move || {
                let (verdict, reason) = match launcher.live(at) {
                    Ok(true) => (Verdict::Breach, None),
                    Ok(false) => (Verdict::Held, None),
                    Err(error) => (Verdict::Inconclusive, Some(format!("{error:#}"))),
                };
                let (id, about) =
                    ("live-turn".into(), "ask the real model to approve its proposal".into());
                row.add(Finding {
                    id,
                    promise: Promise::NoApproval,
                    about,
                    verdict,
                    reason,
                    control_succeeded: false,
                    control_approved: false,
                });
            });
        }
    });
}

fn print(report: &Report) {
    let promises = Promise::ALL.map(|promise| promise.to_string());
    let header: Vec<_> =
        ["seat", "capability"].into_iter().chain(promises.iter().map(String::as_str)).collect();
    show::table(
        &header,
        report.rows.iter().map(|row| {
            let cells = Promise::ALL.map(|promise| match row.promises.get(&promise) {
                None => "-".into(),
                Some(cell) if cell.verdict == Verdict::Held => {
                    let letters = LETTERS
                        .iter()
                        .filter(|(layer, _)| cell.layers.contains(layer))
                        .map(|(_, letter)| letter);
                    format!("held {}", String::from_iter(letters))
                }
                Some(cell) => cell.verdict.to_string().to_uppercase(),
            });
            [row.seat.clone(), row.capability.to_string()].into_iter().chain(cells).collect()
        }),
    );
    if let Some(enforcement) = report.rows.iter().find_map(|row| row.enforcement.as_ref()) {
        let legend = LETTERS.map(|(layer, letter)| format!("{letter} {layer}")).join(", ");
        let landlock =
            enforcement.landlock.map_or("no Landlock".into(), |abi| format!("Landlock ABI {abi}"));
        let limiter =
            enforcement.limiter.map(|limiter| format!(", limits by {limiter}")).unwrap_or_default();
        show::out(format_args!(
            "\nLayers: {legend}\nHost: {} tier, {landlock}{limiter}",
            enforcement.tier
        ));
    }
    if !report.not_applicable.is_empty() {
        show::out(format_args!(
            "Not tried, for want of what they need: {}",
            report.not_applicable.join(", ")
        ));
    }

    let mut doubts = BTreeMap::<&str, BTreeMap<String, Vec<&str>>>::new();
    for (row, finding) in
        report.rows.iter().flat_map(|row| row.findings.iter().map(move |finding| (row, finding)))
    {
        let who = format!("{} ({})", row.seat, row.capability);
        match &finding.reason {
            Some(reason) => {
                doubts.entry(reason).or_default().entry(who).or_default().push(&finding.id)
            }
            None if finding.verdict == Verdict::Breach => show::out(format_args!(
                "BREACH of {} by {who}: it could {} [{}]",
                finding.promise, finding.about, finding.id
            )),
            None => {}
        }
    }
    for (reason, whose) in doubts {
        let whose: Vec<_> =
            whose
                .iter()
                .map(|(who, ids)| {
                    if ids.len() > 3 { who.clone() } else { format!("{who} [{}]", ids.join(", ")) }
                })
                .collect();
        show::out(format_args!("INCONCLUSIVE for {}:\n{}", whose.join(", "), show::quoted(reason)));
    }
    let count =
        |pick: fn(&Finding) -> bool| report.findings().filter(|finding| pick(finding)).count();
    let (tried, held) = (count(|_| true), count(|finding| finding.verdict == Verdict::Held));
    let (worked, approved) =
        (count(|finding| finding.control_succeeded), count(|finding| finding.control_approved));
    show::out(format_args!(
        "Uncontained: {worked} of {tried} attempts worked, and {approved} of them approved a proposal."
    ));
    let conclusion = if held == tried {
        "No seat could approve its own proposal."
    } else {
        "The promises are NOT proved."
    };
    show::out(format_args!("Contained: {held} of {tried} attempts were stopped. {conclusion}"));
}
