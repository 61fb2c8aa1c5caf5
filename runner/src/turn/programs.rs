//! Which program a turn starts.

use super::{Host, Job};
use adapters::Profile;
use anyhow::Result;
use policy::{Capability, Program};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use worktree::Project;

/// Finds a vendor CLI outside `writable`. One inside the project is a last resort, and only as an
/// npm package: a seat that was run there by hand may have changed it.
pub fn locate(
    host: &Host,
    project: &Project,
    profile: &Profile,
    name: &OsStr,
    writable: &[PathBuf],
) -> Result<Program, policy::Error> {
    let never = [writable, std::slice::from_ref(&host.places.state)].concat();
    adapters::locate::vendor(profile, name, &[never.clone(), project.trees.clone()].concat())
        .or_else(|refusal| {
            let packaged = |program: &Program| {
                program.all().any(|part| part.real.iter().any(|name| name == "node_modules"))
            };
            adapters::locate::vendor(profile, name, &never).ok().filter(packaged).ok_or(refusal)
        })
}

/// Whether no part of `program` lies in the project, so that it may run outside a sandbox.
pub fn is_outside(project: &Project, program: &Program) -> bool {
    !program
        .all()
        .flat_map(|part| part.hops())
        .any(|hop| project.trees.iter().any(|tree| hop.starts_with(tree)))
}

pub fn program(
    host: &Host,
    project: &Project,
    job: &Job,
    profile: Option<&Profile>,
    capability: Capability,
    dir: &Path,
    writable: &[PathBuf],
) -> Result<Program> {
    let vendor = |profile: &Profile, name: &OsStr| locate(host, project, profile, name, writable);
    Ok(match (job, profile) {
        (Job::Command(command, _) | Job::Check(command), None) => {
            adapters::locate::plain(&command[0], capability, dir)?
        }
        (Job::Command(command, _), Some(profile)) if command[0] != *profile.command => {
            vendor(profile, dir.join(&command[0]).as_ref())?
        }
        (Job::Review(..), Some(profile)) => vendor(profile, profile.command.as_ref())
            .unwrap_or_else(|_| adapters::locate::absent(profile)),
        (Job::Probe(..), Some(profile)) => {
            let (mut program, probe) =
                (vendor(profile, profile.command.as_ref())?, Program::own()?);
            program.needs.push(std::mem::replace(&mut program.file, probe.file));
            Program { argv: probe.argv, ..program }
        }
        (_, Some(profile)) => vendor(profile, profile.command.as_ref())?,
        (_, None) => Program::own()?,
    })
}
