//! Names, directories and locks in seatbox's state.

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use std::ffi::OsStr;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// A file name that a person can recognise and that is unique to `path`.
pub fn short_name(path: impl AsRef<OsStr>) -> String {
    let last = Path::new(&path).file_name().unwrap_or_default().to_string_lossy();
    let plain: String =
        last.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(32).collect();
    format!("{plain}-{}", hex::encode(&Sha256::digest(path.as_ref().as_encoded_bytes())[..8]))
}

pub fn private_directory(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| {
        format!("cannot make {path:?} (set XDG_STATE_HOME to a place that you can write)")
    })
}

/// Takes a lock that other keepers wait for. The kernel frees it if this one dies.
pub fn wait_for_lock(path: &Path) -> Result<File> {
    private_directory(path.parent().unwrap_or(path))?;
    let lock = File::options()
        .create(true)
        .append(true)
        .open(path)
        .and_then(|file| file.lock().map(|()| file));
    lock.with_context(|| format!("cannot lock {path:?}"))
}
