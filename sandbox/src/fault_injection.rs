//! Lets a test take one layer away, or stand in for a Mac. Only a debug build with the Cargo feature
//! `fault-injection` reads these variables.

use crate::Layer;
use std::ffi::OsString;

#[cfg(all(feature = "fault-injection", debug_assertions))]
const VARIABLES: &[&str] = &["SEATBOX_TEST_WITHOUT", "SEATBOX_TEST_MAC_TOOLS"];
#[cfg(not(all(feature = "fault-injection", debug_assertions)))]
const VARIABLES: &[&str] = &[];

/// The variables that ask for a change, to be passed on to doctor's trials.
pub fn settings() -> impl Iterator<Item = (&'static str, OsString)> {
    VARIABLES.iter().filter_map(|name| Some((*name, std::env::var_os(name)?)))
}

pub fn without(layer: Layer) -> bool {
    VARIABLES.first().and_then(std::env::var_os).is_some_and(|named| named == *layer.to_string())
}

/// The directory that takes the place of a Mac's `/usr/bin`.
pub fn stand_in_mac() -> Option<std::path::PathBuf> {
    VARIABLES.get(1).and_then(std::env::var_os).map(Into::into)
}
