//! Installs shims: links to seatbox that bear the names of vendor CLIs.

use super::KINDS;
use anyhow::{Context, Result, bail, ensure};
use policy::{Places, is_shim, private_directory, short_name};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Set by `seatbox mooting`, for a shim whose parent dies before it can be looked at.
pub const MARKER: &str = "SEATBOX_MOOTING";

/// What the shell would run for `kind` if there were no shims.
pub fn real(kind: &str) -> Option<PathBuf> {
    which::which_all(kind).ok()?.find(|path| !is_shim(path))
}

/// Mooting seats every name that it finds on PATH, so only a CLI that exists gets a shim.
fn installed() -> Vec<&'static str> {
    KINDS.into_iter().filter(|kind| real(kind).is_some()).collect()
}

/// Shims for good lead to a copy of seatbox beside them. A link to the original would dangle if
/// that moved, and Mooting would then pass over it to the real CLI.
pub fn install_for_good(directory: &Path) -> Result<Vec<&'static str>> {
    const COPY: &str = ".seatbox/seatbox";
    let (original, copy) = (sandbox::own_program()?, directory.join(COPY));
    let kinds = checked_names(directory)?;
    let draft = copy.with_added_extension(sandbox::random_token());
    let copied =
        fs::create_dir_all(copy.with_file_name("")).and_then(|()| fs::copy(original, &draft));
    copied
        .and_then(|_| fs::rename(&draft, &copy))
        .with_context(|| format!("cannot write {copy:?}"))?;
    link(directory, &kinds, COPY.as_ref()).map(|()| kinds)
}

/// What is wrong with the shims on PATH, if there are any.
pub fn faults() -> Vec<String> {
    let first = |kind| which::which(kind).ok().filter(|path| is_shim(path));
    let Some(shim) = KINDS.into_iter().find_map(first) else { return Vec::new() };
    let again =
        format!("Run `seatbox shims {}` again", policy::shell_word(&shim.with_file_name("")));
    let bare = installed()
        .into_iter()
        .filter(|kind| first(kind).is_none())
        .map(|kind| format!("{kind} has no shim first on PATH. {again}"));
    let stale = fs::read(&shim).ok() != sandbox::own_program().and_then(fs::read).ok();
    bare.chain(stale.then(|| format!("the shims are from another build of seatbox. {again}")))
        .collect()
}

/// The CLIs that get a shim, if nothing else of their names is in `directory`.
fn checked_names(directory: &Path) -> Result<Vec<&'static str>> {
    let kinds = installed();
    for path in kinds.iter().map(|kind| directory.join(kind)) {
        let ours =
            is_shim(&path) || fs::read_link(&path).is_ok_and(|target| target.ends_with("seatbox"));
        ensure!(
            ours || path.symlink_metadata().is_err(),
            "{path:?} exists and is not a shim. Choose a directory that holds no vendor CLI"
        );
    }
    Ok(kinds)
}

fn link(directory: &Path, kinds: &[&str], seatbox: &Path) -> Result<()> {
    for path in kinds.iter().map(|kind| directory.join(kind)) {
        // Were a shim missing for even a moment, a running Mooting could find the real CLI.
        let draft = path.with_added_extension(sandbox::random_token());
        std::os::unix::fs::symlink(seatbox, &draft)
            .and_then(|()| fs::rename(&draft, &path))
            .with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}

pub fn mooting() -> Result<PathBuf> {
    which::which("mooting").map_err(|_| {
        anyhow::Error::from(policy::Error::NotFound("mooting".into()))
            .context("Mooting is needed (pip install mooting 'mcp<2')")
    })
}

/// Becomes the person's own Mooting, with shims first on its PATH.
pub fn run_mooting(arguments: &[OsString]) -> Result<u8> {
    let (mooting, places) = (mooting()?, Places::from_env()?);
    let directory = places
        .state
        .join("shims")
        .join(short_name(sandbox::own_program()?.join(installed().join("-"))));
    private_directory(&directory)?;
    link(&directory, &checked_names(&directory)?, &sandbox::own_program()?)?;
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
    bail!(policy::Error::NotRunnable(mooting, cause.to_string()))
}
