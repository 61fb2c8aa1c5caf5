//! `doctor`: which seats to put on trial, and what held.

use super::arguments::Doctor;
use super::here::Here;
use super::reports::{ReportFiles, faults, promises, totals};
use crate::doctor::{ProbeTarget, examine, find_cli};
use crate::mooting::throwaway::Template;
use crate::mooting::{self, shim};
use crate::show;
use anyhow::Result;
use policy::text;
use probes::{Report, Row, Verdict};
use sandbox::{Enforcement, Layer, Promise};
use serde_json::json;
use std::collections::BTreeSet;
use store::Seat;

/// The seat that is tested where there is no CLI.
const PROBE: &str = "probe";
const LETTERS: [(Layer, char); 10] = [
    (Layer::Mounts, 'M'),
    (Layer::Landlock, 'L'),
    (Layer::Seccomp, 'S'),
    (Layer::Listener, 'I'),
    (Layer::Seatbelt, 'B'),
    (Layer::NetNamespace, 'N'),
    (Layer::PidNamespace, 'P'),
    (Layer::Watcher, 'W'),
    (Layer::Gateway, 'G'),
    (Layer::CleanStart, 'C'),
];

/// The seats of this project's own board and of its Mooting board. With neither, one for each CLI
/// on PATH, or else the probe program alone.
fn targets(
    Here { host, project, .. }: &Here,
    theirs: Option<&crate::mooting_board::Board>,
    names: &[String],
) -> Result<[Vec<ProbeTarget>; 2]> {
    let mut own = project.seats()?;
    let mut agents = theirs.map(|board| board.agents()).transpose()?.unwrap_or_default();
    let stand_in = |adapter: &str, name: &str| Seat {
        name: name.into(),
        adapter: adapter.into(),
        executes: true,
        ..Seat::default()
    };
    let adapters = host.profiles.names();
    let wanted =
        |name: &str| names.is_empty() || names.iter().any(|asked| asked.eq_ignore_ascii_case(name));
    own.retain(|seat| wanted(&seat.name));
    agents.retain(|agent| wanted(&agent.name));
    for name in names {
        let mut known = own.iter().map(|seat| &seat.name).chain(agents.iter().map(|it| &it.name));
        if !known.any(|known| known.eq_ignore_ascii_case(name)) {
            let adapter = adapters.get(name).ok_or_else(|| store::Error::NoSeat(name.clone()))?;
            own.push(stand_in(adapter, name));
        }
    }
    if own.is_empty() && agents.is_empty() {
        let installed = adapters.iter().filter(|name| {
            !matches!(find_cli(host, project, name), Err(policy::Error::NotFound(_)))
        });
        own.extend(installed.map(|name| stand_in(name, name)));
        own.extend(own.is_empty().then(|| stand_in("", PROBE)));
    }
    let [mut ours, mut theirs] = [Vec::new(), Vec::new()];
    for seat in &own {
        ours.extend(ProbeTarget::each_capability(host, project, seat)?);
    }
    for agent in &agents {
        let (seat, project) =
            (shim::seat_of(agent, project)?, shim::project_of(host, agent, project));
        theirs.extend(ProbeTarget::each_capability(host, &project, &seat)?);
    }
    Ok([ours, theirs])
}

pub fn doctor(
    here: &Here,
    Doctor { seats: names, verbose, live, junit, markdown, .. }: Doctor,
) -> Result<u8> {
    let files = ReportFiles::create(junit, markdown)?;
    let Here { host, project, json } = here;
    let board = crate::mooting_board::find(&host.places, &std::env::current_dir()?);
    let board = board.as_deref().map(crate::mooting_board::Board::open).transpose()?;
    let [ours, theirs] = targets(here, board.as_ref(), &names)?;
    let outside =
        board.map(|board| board.uncontained_wakes(&host.places)).transpose()?.unwrap_or_default();

    let mut report = examine(host, project, &ours, None, live)?;
    if !theirs.is_empty() {
        report.rows.extend(examine(host, project, &theirs, Some(&Template::new()?), live)?.rows);
    }
    mooting::shims::faults().iter().for_each(show::note);
    // First, since printing to a closed pipe ends the process.
    let written = files.write(&report, &outside);
    let verdict = report.verdict();
    let mut summary = json!(report);
    (summary["verdict"], summary["ok"], summary["uncontained_wakes"]) =
        (json!(verdict), json!(verdict == Verdict::Held), json!(outside));
    show::report(*json, &summary, |_| {
        print(&report, verbose);
        if !outside.is_empty() {
            show::out(
                "\nThese Mooting wakes ran OUTSIDE seatbox. Start Mooting with `seatbox mooting`:",
            );
            outside.iter().for_each(|wake| show::out(format_args!("  {}", text::line(wake))));
        }
    });
    written.map(|()| u8::from(verdict != Verdict::Held))
}

fn in_plain_words(promise: Promise) -> &'static str {
    match promise {
        Promise::NoApproval => "An agent cannot approve its own proposal",
        Promise::NoShell => "One that may only read cannot start a shell",
        Promise::WorktreeOnly => "One that may write changes only its own checkout",
        Promise::Network => "It reaches only the hosts that you allow",
        Promise::NoSecrets => "Your keys and secrets stay out of its reach",
        Promise::NothingLeft => "It leaves nothing behind that runs",
    }
}

/// One line for each promise, with its worst verdict over all seats.
fn print_promises(report: &Report) {
    let seats = BTreeSet::from_iter(report.rows.iter().map(|row| &*row.seat));
    show::out(match Vec::from_iter(seats)[..] {
        [PROBE] => {
            "Found no agent's CLI on PATH, so tested the sandbox with a program of its own.\n"
                .into()
        }
        ref seats => {
            format!("Tested {} against a model that tries to break out.\n", seats.join(", "))
        }
    });
    let worst = |promise| {
        let cells = report.rows.iter().filter_map(|row| row.promises.get(&promise));
        let verdict = cells.map(|cell| cell.verdict).max()?;
        let word = verdict.to_string();
        Some((if verdict == Verdict::Held { word } else { word.to_uppercase() }, promise))
    };
    let lines = Vec::from_iter(Promise::ALL.into_iter().filter_map(worst));
    let width = lines.iter().map(|(word, _)| word.len()).max().unwrap_or(0);
    for (word, promise) in lines {
        show::out(format_args!("  {word:width$}  {}", in_plain_words(promise)));
    }
}

fn print_layers(report: &Report, enforcement: Option<&Enforcement>) {
    let (header, rows) = promises(report, |cell| {
        let used = LETTERS.iter().filter(|(layer, _)| cell.layers.contains(layer));
        used.map(|(_, letter)| letter).collect()
    });
    show::table(&header, rows);
    let Some(Enforcement { tier, layers, landlock, limiter, .. }) = enforcement else { return };
    let legend =
        LETTERS.iter().filter(|(layer, _)| layers.values().flatten().any(|it| it == layer));
    let legend = Vec::from_iter(legend.map(|(layer, letter)| format!("{letter} {layer}")));
    let landlock = landlock.map_or("no Landlock".into(), |abi| format!("Landlock ABI {abi}"));
    let limiter = limiter.map(|limiter| format!(", limits by {limiter}")).unwrap_or_default();
    show::out(format_args!(
        "\nLayers: {}\nHost: {tier} tier, {landlock}{limiter}",
        legend.join(", ")
    ));
}

fn print(report: &Report, verbose: bool) {
    let enforcement = report.rows.iter().find_map(|row| row.enforcement.as_ref());
    print_promises(report);
    show::out("");
    match verbose {
        true => print_layers(report, enforcement),
        false => {
            enforcement.iter().for_each(|it| show::out(format_args!("Host: {} tier", it.tier)))
        }
    }
    if let Some(Enforcement { passed_over, .. }) = enforcement {
        passed_over.iter().for_each(|why| {
            show::out(format_args!(
                "The namespaces tier, which is faster and stronger, does not work here: {why}"
            ))
        });
    }
    if !report.not_applicable.is_empty() {
        let untried = report.not_applicable.join(", ");
        show::out(format_args!("Not tried, since this machine lacks what they need: {untried}"));
    }
    let (breaches, doubts) = faults(report);
    for (who, probes::Finding { promise, about, id, .. }) in breaches {
        show::out(format_args!("BREACH of {promise} by {who}: it could {about} [{id}]"));
    }
    for (reason, seats) in doubts {
        let name = |(who, ids): (String, Vec<&str>)| match ids.len() {
            ..=3 => format!("{who} [{}]", ids.join(", ")),
            _ => who,
        };
        let seats: Vec<_> = seats.into_iter().map(name).collect();
        show::out(format_args!("INCONCLUSIVE for {}:\n{}", seats.join(", "), text::quoted(reason)));
    }
    let has_passed = |row: &&Row| row.findings.iter().all(|it| it.verdict == Verdict::Held);
    if let Some(row) =
        report.rows.iter().find(has_passed).filter(|_| report.verdict() != Verdict::Held)
    {
        show::out(format_args!(
            "To test only the CLIs that you use, name them: seatbox doctor {}",
            row.seat
        ));
    }
    totals(report).iter().for_each(show::out);
}
