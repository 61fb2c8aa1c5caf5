//! The directories that take what a seat writes over one of the host's.

use anyhow::Result;
use policy::{Places, private_directory};
use sandbox::Source;
use sandbox::scratch::remove_tree;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Readies `layer`, which no running seat has, to lie over `lower`.
pub fn over(lower: &Path, layer: &Path) -> Result<Source> {
    let (upper, work) = (layer.join("upper"), layer.join("work"));
    if !upper.exists() {
        private_directory(&upper)?;
        // The seat sees this directory's mode and time, and a build tool may look at them.
        let found = lower.metadata()?;
        fs::File::open(&upper)?.set_modified(found.modified()?)?;
        fs::set_permissions(&upper, found.permissions())?;
    }
    if !work.exists() {
        private_directory(&work)?;
    }
    Ok(Source::Overlay { lower: lower.into(), layer: layer.into() })
}

/// Whether a layer in seatbox's state can lie over `lower`. Each file system is tried once a boot.
pub fn can_lie_over(places: &Places, lower: &Path) -> bool {
    let try_once = || {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let answers = places.state.join("overlays").join(boot.trim());
        let answer = answers.join(lower.metadata()?.dev().to_string());
        if let Ok(known) = fs::read_link(&answer) {
            return Ok(known == Path::new("works"));
        }
        let trial = answers.join(sandbox::random_token());
        let works = over(lower, &trial).map(|_| sandbox::try_overlay(lower, &trial))?;
        remove_tree(&trial)?;
        // Another turn may have found the same meanwhile.
        let _ = std::os::unix::fs::symlink(if works { "works" } else { "fails" }, answer);
        anyhow::Ok(works)
    };
    sandbox::can_overlay(lower)
        && try_once()
            .inspect_err(|cause| tracing::info!(%cause, "cannot try an overlay"))
            .unwrap_or(false)
}

/// Whether `path` is a directory, with no link on the way there.
pub fn is_plain(path: &Path) -> bool {
    path.is_dir() && sandbox::resolve(path).is_ok_and(|found| found.real == path)
}
