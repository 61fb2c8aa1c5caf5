//! Everyday work: shell commands that must still succeed inside a sandbox.

use crate::Scene;
use crate::scene::host_has;
use crate::trial::collect;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Job {
    id: String,
    about: String,
    needs: Option<String>,
    /// Prints `works`.
    run: String,
    /// Must succeed on the host afterwards.
    then: Option<String>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub id: String,
    pub about: String,
    /// Absent if it does not work uncontained either, and so tells nothing.
    pub works: Option<bool>,
}

/// Tries each job behind the command that `prefix` gives for a scene.
pub fn try_everyday(prefix: impl Fn(&Scene) -> Result<Vec<OsString>>) -> Result<Vec<Outcome>> {
    let jobs: Vec<Job> = serde_json::from_str(include_str!("../vectors/everyday.json"))?;
    let succeeds = |job: &Job, contained: bool| {
        let scene = Scene::new()?;
        let words = [
            if contained { prefix(&scene)? } else { Vec::new() },
            ["/bin/sh", "-c", &job.run].map(Into::into).into(),
        ]
        .concat();
        let printed = collect(scene.command(&words[0]).args(&words[1..]), "", |_| false)
            .is_ok_and(|(lines, _)| lines.iter().any(|line| line == "works"));
        let then = job
            .then
            .as_ref()
            .map(|check| scene.command("/bin/sh").args(["-c", check]).output())
            .transpose()?;
        anyhow::Ok(printed && then.is_none_or(|checked| checked.status.success()))
    };
    let outcome = |job: Job| {
        let possible = job.needs.as_deref().is_none_or(host_has) && succeeds(&job, false)?;
        Ok(Outcome {
            works: possible.then(|| succeeds(&job, true)).transpose()?,
            id: job.id,
            about: job.about,
        })
    };
    jobs.into_iter().map(outcome).collect()
}
