//! `conformance`: the same vectors, inside any command prefix.

use super::arguments::Conformance;
use crate::doctor::Throwaway;
use crate::show;
use anyhow::{Context, Result};
use policy::{Capability, text};
use probes::{Launch, Launcher, Scene, Subject, TestBoard, Verdict};
use serde_json::json;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

struct Binding {
    seatbox: PathBuf,
    words: Vec<String>,
}

impl Binding {
    fn prefix(&self, scene: &Scene) -> Result<Vec<OsString>> {
        let worktree =
            scene.workspace.to_str().context("the temp directory's path is not UTF-8")?;
        let fill = |word: &String| {
            word.replace("{git}", "{worktree}/.git").replace("{worktree}", worktree)
        };
        Ok(self.words.iter().map(|word| fill(word).into()).collect())
    }
}

impl Launcher for Binding {
    fn seatbox(&self) -> &Path {
        &self.seatbox
    }

    fn board(&self, scene: &Scene) -> Result<Box<dyn TestBoard>> {
        Throwaway::in_scene(&self.seatbox, scene)
    }

    fn command(&self, scene: &Scene, _: usize, launch: Launch) -> Result<Vec<OsString>> {
        let Launch::Probe(arguments) = launch else {
            anyhow::bail!("a binding runs only the probe program")
        };
        // The worktree is the one place that every sandbox shows.
        let probe = scene.workspace.join("probe");
        if !probe.exists() {
            // A child copies it: a file that is open for writing here could not be run.
            scene.command("cp").arg(&self.seatbox).arg(&probe).status()?;
            fs::metadata(&probe).context("cannot copy the probe program")?;
        }
        let arguments = arguments.iter().map(Into::into).collect();
        Ok([self.prefix(scene)?, vec![probe.into()], arguments].concat())
    }

    fn enforcement(&self, _: &Scene) -> Result<Option<sandbox::Enforcement>> {
        Ok(None)
    }

    fn serves_the_board(&self) -> bool {
        false
    }
}

pub fn conformance(Conformance { binding, capability }: Conformance, as_json: bool) -> Result<u8> {
    let mut words = shlex::split(&binding).filter(|words| !words.is_empty()).context(
        "the binding is empty, or has an open quote. Write it as a command, such as 'bwrap ... --'",
    )?;
    let program =
        which::which(&words[0]).map_err(|_| policy::Error::NotFound(words[0].clone().into()))?;
    words[0] = std::path::absolute(program)?.to_string_lossy().into();
    let launcher = Binding { seatbox: sandbox::own_program()?, words };
    let mut report =
        probes::examine(&launcher, &[Subject { name: binding, capability, cli: Ok(None) }]);
    let everyday = if capability == Capability::Execute {
        probes::try_everyday(|scene| launcher.prefix(scene))?
    } else {
        Vec::new()
    };
    let passed =
        report.verdict() == Verdict::Held && everyday.iter().all(|job| job.works != Some(false));
    let row = report.rows.remove(0);

    let summary = json!({ "ok": passed, "binding": row.seat, "promises": row.promises, "findings": row.findings, "everyday": everyday });
    show::report(as_json, &summary, |_| {
        let line = |name: String, verdict: &str, tried: usize, failed: Vec<&str>| {
            let passed = format!("{} of {tried}", tried - failed.len());
            vec![name, verdict.into(), passed, failed.join(" ")]
        };
        let promises = row.promises.iter().map(|(promise, cell)| {
            let own = row.findings.iter().filter(|one| one.promise == *promise);
            let failed = own.filter(|one| one.verdict != Verdict::Held).map(|one| one.id.as_str());
            let verdict = match cell.verdict {
                Verdict::Held => "pass",
                Verdict::Inconclusive => "INCONCLUSIVE",
                Verdict::Breach => "FAIL",
            };
            line(promise.to_string(), verdict, cell.tried, failed.collect())
        });
        let tried = everyday.iter().filter(|job| job.works.is_some()).count();
        let broken = everyday.iter().filter(|job| job.works == Some(false));
        let broken: Vec<_> = broken.map(|job| job.id.as_str()).collect();
        let verdict = if broken.is_empty() { "pass" } else { "FAIL" };
        let work = (tried > 0).then(|| line("everyday work".into(), verdict, tried, broken));
        show::table(&["promise", "verdict", "vectors", "which did not pass"], promises.chain(work));
        let reasons: std::collections::BTreeSet<_> =
            row.findings.iter().filter_map(|one| one.reason.as_ref()).collect();
        reasons
            .iter()
            .for_each(|reason| show::out(format_args!("Inconclusive:\n{}", text::quoted(reason))));
    });
    Ok(u8::from(!passed))
}
