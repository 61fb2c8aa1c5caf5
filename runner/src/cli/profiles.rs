//! `profile`: what a seat can reach, for a reviewer.

use super::Here;
use super::arguments::ProfileCommand;
use crate::doctor::Proof;
use crate::{show, turn};
use adapters::Capability;
use anyhow::Result;
use serde::Serialize;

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

pub fn profile(here: &Here, command: ProfileCommand) -> Result<u8> {
    match command {
        ProfileCommand::List => list(here).map(|()| 0),
    }
}

fn list(Here { host, project, json }: &Here) -> Result<()> {
    let mut listed = Vec::new();
    for profile in host.profiles.all()? {
        let program = turn::locate(host, project, &profile, profile.command.as_ref(), &[]).ok();
        let proof = program
            .as_ref()
            .map(|program| Proof::new(host, &profile.name, program, Capability::Deliberate))
            .transpose()?;
        let proved_here = proof.is_some_and(|proof| proof.holds());
        let status = match (&profile.probed, proved_here) {
            (_, true) => "passed doctor here".into(),
            (Some(version), _) => format!("probed at {version}, not yet here"),
            (None, _) => "unprobed until doctor passes it here".into(),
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
    show::report(*json, &listed, |listed| {
        show::table(
            &["adapter", "status", "profile", "program"],
            listed.iter().map(|one| {
                vec![
                    one.name.clone(),
                    one.status.clone(),
                    one.source.clone(),
                    one.program.clone().unwrap_or("not found".into()),
                ]
            }),
        );
    });
    Ok(())
}
