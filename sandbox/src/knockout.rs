//! Takes one layer away, so that a test can show what the others hold. Not in release builds.

use crate::Layer;

#[cfg(debug_assertions)]
const VARIABLE: &str = "SEATBOX_TEST_WITHOUT";

/// The variable that asks for it, to be passed on to doctor's trials.
pub fn setting() -> Option<(&'static str, String)> {
    #[cfg(debug_assertions)]
    return std::env::var(VARIABLE).ok().map(|layer| (VARIABLE, layer));
    #[cfg(not(debug_assertions))]
    None
}

pub fn without(layer: Layer) -> bool {
    setting().is_some_and(|(_, named)| named == layer.to_string())
}
