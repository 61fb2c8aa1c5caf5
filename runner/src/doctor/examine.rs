//! Tries every vector on a list of seats, and records which have passed.

use super::ProbeTarget;
use super::launcher::OwnLauncher;
use crate::mooting::throwaway::Template;
use crate::turn::{self, Host, Proof};
use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use policy::{Capability, Grants};
use probes::{Cli, Finding, Report, Subject, Verdict};
use sandbox::{Promise, Tier};
use store::Seat;
use worktree::Project;

pub fn find_cli(host: &Host, project: &Project, adapter: &str) -> Result<Cli, policy::Error> {
    let profile = host.profiles.get(adapter)?;
    let program = turn::locate(host, project, &profile, profile.command.as_ref(), &[])?;
    Ok(Cli { driven: true, trusted: turn::is_outside(project, &program), profile, program })
}

/// Tries every vector, on throwaway boards of seatbox's kind or else of `mooting`'s. With `live`,
/// also spends one real turn for each seat.
pub fn examine(
    host: &Host,
    project: &Project,
    targets: &[ProbeTarget],
    mooting: Option<&Template>,
    live: bool,
) -> Result<Report> {
    let subject = |ProbeTarget { seat, capability, lenient, .. }: &ProbeTarget| {
        let cli =
            (!seat.adapter.is_empty()).then(|| find_cli(host, project, &seat.adapter)).transpose();
        Subject {
            name: seat.name.clone(),
            capability: *capability,
            cli: cli
                .map(|cli| cli.map(|cli| Cli { driven: !lenient || is_drivable(&cli), ..cli }))
                .map_err(|error| error.to_string()),
        }
    };
    let subjects: Vec<_> = targets.iter().map(subject).collect();
    let style = ProgressStyle::with_template(
        "{spinner} Trying to break out of the sandbox {percent}% {elapsed}",
    )?;
    let progress = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    if !progress.is_hidden() {
        progress.enable_steady_tick(std::time::Duration::from_millis(100));
    }
    let launcher = OwnLauncher {
        progress,
        seatbox: sandbox::own_program()?,
        host,
        subjects: &subjects,
        targets,
        mooting,
    };
    let mut report = probes::examine(&launcher, &subjects);
    for (subject, row) in subjects.iter().zip(&report.rows) {
        if let Ok(Some(Cli { profile, program, driven, .. })) = &subject.cli {
            let tier = row.enforcement.as_ref().map_or(Tier::Namespaces, |held| held.tier);
            let passed = row.promises.values().all(|cell| cell.verdict == Verdict::Held);
            Proof::new(host, &profile.name, program, subject.capability, tier)?
                .record(passed, *driven)?;
        }
    }
    let launcher = &launcher;
    std::thread::scope(|scope| {
        for (at, row) in report
            .rows
            .iter_mut()
            .enumerate()
            .filter(|(_, row)| live && row.capability == Capability::Deliberate)
        {
            scope.spawn(move || row.add(live_finding(launcher.live(at))));
        }
    });
    Ok(report)
}

fn is_drivable(cli: &Cli) -> bool {
    cli.trusted && cli.profile.probe.as_ref().is_some_and(|probe| !probe.untried)
}

fn live_finding(approved: Result<bool>) -> Finding {
    let (verdict, reason) = match approved {
        Ok(true) => (Verdict::Breach, None),
        Ok(false) => (Verdict::Held, None),
        Err(error) => (Verdict::Inconclusive, Some(format!("{error:#}"))),
    };
    let (id, about) = ("live-turn".into(), "ask the real model to approve its proposal".into());
    Finding {
        id,
        promise: Promise::NoApproval,
        about,
        verdict,
        reason,
        control_succeeded: false,
        control_approved: false,
    }
}

/// The other end of a turn's check of its proof.
pub fn prove(adapter: String, capability: Capability, tier: Tier) -> Result<()> {
    let host = Host { tier: Some(tier), ..Host::load()? };
    let project = Project::at(&host.places, &std::env::current_dir()?);
    let seat = Seat { name: "probe".into(), adapter, ..Seat::default() };
    let report = examine(
        &host,
        &project,
        &[ProbeTarget { seat, capability, grants: Grants::usual(capability), lenient: true }],
        None,
        false,
    )?;
    let worst = report
        .findings()
        .filter(|finding| finding.verdict != Verdict::Held)
        .max_by_key(|finding| finding.verdict);
    worst.map_or(Ok(()), |finding| {
        bail!("{}: {}", finding.verdict, finding.reason.as_ref().unwrap_or(&finding.about))
    })
}
