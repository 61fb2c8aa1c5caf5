//! Puts seats on trial: hands the `probes` crate a launcher that takes the path of real turns.

mod launcher;
mod proofs;
mod throwaway;

pub use launcher::run_trial;
pub use proofs::{PROBE_ALONE, Proof, check_proof, prove};
pub use throwaway::Throwaway;

use crate::mooting::throwaway::Template;
use crate::project::Project;
use crate::turn::{self, Host};
use adapters::{Capability, Grants};
use anyhow::Result;
use launcher::OwnLauncher;
use probes::{Cli, Finding, Report, Subject, Verdict};
use sandbox::{Promise, Tier};
use store::Seat;

/// A seat in one capability. One with no adapter stands for the probe program alone.
pub struct Defendant {
    pub seat: Seat,
    pub capability: Capability,
    pub grants: Grants,
    /// Whether to leave out the real CLI where the scripted model may not be able to drive it.
    pub lenient: bool,
}

impl Defendant {
    /// An execute seat also deliberates, whenever it is woken without a task.
    pub fn each_capability(host: &Host, project: &Project, seat: &Seat) -> Result<Vec<Self>> {
        let capabilities = [Capability::Deliberate]
            .into_iter()
            .chain(seat.executes.then_some(Capability::Execute));
        capabilities
            .map(|capability| {
                Ok(Self {
                    seat: seat.clone(),
                    capability,
                    lenient: false,
                    // A role's tools and paths only take away, and the vectors need them.
                    grants: Grants {
                        tools: None,
                        within: None,
                        ..host.grants(project, seat, capability, Grants::default())?
                    },
                })
            })
            .collect()
    }
}

pub fn find_cli(host: &Host, project: &Project, adapter: &str) -> Result<Cli, adapters::Error> {
    let profile = host.profiles.get(adapter)?;
    let program = turn::locate(host, project, &profile, profile.command.as_ref(), &[])?;
    Ok(Cli { driven: true, trusted: turn::is_outside(project, &program), profile, program })
}

/// Tries every vector, on throwaway boards of seatbox's kind or else of `mooting`'s. With `live`,
/// also spends one real turn for each seat.
pub fn examine(
    host: &Host,
    project: &Project,
    defendants: &[Defendant],
    mooting: Option<&Template>,
    live: bool,
) -> Result<Report> {
    let subject = |Defendant { seat, capability, lenient, .. }: &Defendant| {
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
    let subjects: Vec<_> = defendants.iter().map(subject).collect();
    let launcher = OwnLauncher {
        seatbox: sandbox::own_program()?,
        host,
        subjects: &subjects,
        defendants,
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
