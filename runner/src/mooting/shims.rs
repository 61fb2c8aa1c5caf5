//! Installs shims: links to seatbox that bear the names of vendor CLIs.

use super::KINDS;
use super::shim::MARKER;
use crate::project::{private_directory, short_name};
use adapters::{Places, is_shim};
use anyhow::{Context, Result, bail, ensure};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// What the shell would run for `kind` if there were no shims.
pub fn real(kind: &str) -> Option<PathBuf> {
    which::which_all(kind).ok()?.find(|path| !is_shim(path))
}

/// Mooting seats every name that it finds on PATH, so only a CLI that exists gets a shim.
fn installed() -> Vec<&'static str> {
    KINDS.into_iter().filter(|kind| real(kind).is_some()).collect()
}

/// Returns the CLIs that now have a shim in `directory`.
pub fn install(directory: &Path) -> Result<Vec<&'static str>> {
    let (seatbox, kinds) = (env::current_exe()?, installed());
    for path in kinds.iter().map(|kind| directory.join(kind)) {
        let ours =
            is_shim(&path) || fs::read_link(&path).is_ok_and(|target| target.ends_with("seatbox"));
        ensure!(
            ours || path.symlink_metadata().is_err(),
            "{path:?} exists and is not a shim. Choose a directory that holds no vendor CLI"
        );
    }
    fs::create_dir_all(directory).with_context(|| format!("cannot make {directory:?}"))?;
    for path in kinds.iter().map(|kind| directory.join(kind)) {
        // Were a shim missing for even a moment, a running Mooting could find the real CLI.
        let draft = path.with_added_extension(sandbox::random_token());
        std::os::unix::fs::symlink(&seatbox, &draft)
            .and_then(|()| fs::rename(&draft, &path))
            .with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(kinds)
}

pub fn mooting() -> Result<PathBuf> {
    which::which("mooting").map_err(|_| {
        anyhow::Error::from(adapters::Error::NotFound("mooting".into()))
            .context("Mooting is needed (pip install mooting 'mcp<2')")
    })
}

/// Becomes the person's own Mooting, with shims first on its PATH.
pub fn run_mooting(arguments: &[OsString]) -> Result<u8> {
    let (mooting, places) = (mooting()?, Places::from_env()?);
    let directory = places
        .state
        .join("shims")
        .join(short_name(env::current_exe()?.join(installed().join("-"))));
    private_directory(&directory)?;
    install(&directory)?;
    let path = env::join_paths(
        [directory].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())),
    );
    let path = path.context(
        "seatbox's state directory cannot go on PATH. Set XDG_STATE_HOME to a path with no colon",
    )?;
    let cause = std::process::Command::new(&mooting)
        .args(arguments)
        .env("PATH", path)
        .env(MARKER, "1")
        .exec();
    bail!(adapters::Error::NotRunnable(mooting, cause.to_string()))
}
