//! What tests change in a sandbox: one layer is taken away, or a Mac is stood in for. Not in release
//! builds.

use crate::Layer;
use std::ffi::OsString;

const VARIABLES: [&str; 2] = ["SEATBOX_TEST_WITHOUT", "SEATBOX_TEST_MAC_TOOLS"];

fn setting(name: &str) -> Option<OsString> {
    cfg!(debug_assertions).then(|| std::env::var_os(name)).flatten()
}

/// The variables that ask for a change, to be passed on to doctor's trials.
pub fn settings() -> impl Iterator<Item = (&'static str, OsString)> {
    VARIABLES.into_iter().filter_map(|name| Some((name, setting(name)?)))
}

pub fn without(layer: Layer) -> bool {
    setting(VARIABLES[0]).is_some_and(|named| named == *layer.to_string())
}

/// The directory that takes the place of a Mac's `/usr/bin`.
pub fn stand_in_mac() -> Option<std::path::PathBuf> {
    setting(VARIABLES[1]).map(Into::into)
}
