//! Which CLIs doctor has passed on this host. A proof lapses when anything that it rests on changes.

use super::Host;
use anyhow::{Context, Result, ensure};
use policy::{Capability, Program, private_directory, short_name, text, wait_for_lock};
use sandbox::Tier;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use worktree::Project;

/// In place of an adapter's name, for the proof of the tier alone.
pub const PROBE_ALONE: &str = "";
const DRIVEN: &str = "the real CLI was driven\n";

pub struct Proof {
    file: PathBuf,
    /// One line for each thing that the proof rests on.
    basis: String,
}

impl Proof {
    pub fn new(
        host: &Host,
        adapter: &str,
        program: &Program,
        capability: Capability,
        tier: Tier,
    ) -> Result<Self> {
        let profile =
            (adapter != PROBE_ALONE).then(|| host.profiles.source(adapter)).transpose()?;
        let (_, profile) = profile.unwrap_or_default();
        let kernel = rustix::system::uname();
        let basis = [
            ("its program", program.identity()),
            ("its profile", profile),
            ("the tier", tier.to_string()),
            ("the kernel", format!("{:?} {:?}", kernel.release(), kernel.version())),
            ("seatbox", Program::own()?.identity()),
        ];
        let basis = basis
            .map(|(what, identity)| format!("{what}: {}\n", short_name(identity + "/.")))
            .concat();
        Ok(Self {
            file: host.places.state.join("proofs").join(format!("{adapter}.{capability}")),
            basis,
        })
    }

    fn recorded(&self) -> String {
        fs::read_to_string(&self.file).unwrap_or_default()
    }

    /// Whether it holds, with the real CLI among what was tried.
    pub fn is_whole(&self) -> bool {
        self.recorded() == self.basis.clone() + DRIVEN
    }

    /// What has changed since the proof, if anything has.
    fn lapse(&self) -> Option<String> {
        let recorded = self.recorded();
        let changed = self
            .basis
            .lines()
            .filter(|line| !recorded.contains(line))
            .filter_map(|line| line.split(':').next());
        match changed.collect::<Vec<_>>()[..] {
            [] => None,
            _ if recorded.is_empty() => Some("it had no proof on this host".into()),
            ref changed => Some(format!("{} changed", changed.join(" and "))),
        }
    }

    pub fn record(&self, passed: bool, driven: bool) -> Result<()> {
        private_directory(self.file.parent().unwrap_or(&self.file))?;
        // A failure is kept apart, so the state directory shows that the probe was run.
        let [failed, proved] = [self.file.with_added_extension("failed"), self.file.clone()];
        let (file, other) = if passed { (proved, failed) } else { (failed, proved) };
        let gone = fs::remove_file(other).or_else(|error| {
            if error.kind() == std::io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
        });
        gone.and_then(|()| fs::write(&file, self.basis.clone() + if driven { DRIVEN } else { "" }))
            .with_context(|| format!("cannot write {file:?}"))
    }
}

/// Reruns the free probe if the seat's proof has lapsed, and fails unless that passes. Returns a
/// note if it ran.
pub fn check_proof(
    host: &Host,
    project: &Project,
    adapter: &str,
    program: &Program,
    capability: Capability,
    tier: Tier,
) -> Result<Option<String>> {
    let proof = Proof::new(host, adapter, program, capability, tier)?;
    let _lock = proof
        .lapse()
        .map(|_| wait_for_lock(&proof.file.with_added_extension("lock")))
        .transpose()?;
    let Some(lapse) = proof.lapse() else { return Ok(None) };
    tracing::info!(adapter, because = lapse, "probing first");
    // The probe needs threads, which a keeper must not have.
    let mut probe = Command::new(sandbox::own_program()?);
    let probed = probe
        .args(["__prove", adapter, &capability.to_string(), &tier.to_string()])
        .current_dir(&project.checkout)
        .env_remove("SEATBOX_LOG")
        .stdin(Stdio::null())
        .output()?;
    let said = text::quoted(&String::from_utf8_lossy(&probed.stderr));
    let whom = if adapter == PROBE_ALONE { "this host" } else { adapter };
    if adapter == PROBE_ALONE {
        proof.record(probed.status.success(), false)?;
    }
    ensure!(
        probed.status.success() && proof.lapse().is_none(),
        "{whom} was probed because {lapse}, and did not pass, so the turn is refused. See `seatbox doctor {adapter}`\n{said}"
    );
    Ok(Some(format!("{whom} was probed first because {lapse}, and passed")))
}
