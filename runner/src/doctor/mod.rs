//! Puts seats on trial: hands the `probes` crate a launcher that takes the path of real turns.

mod examine;
mod launcher;
mod target;
mod throwaway;

pub use examine::{examine, find_cli, prove};
pub use launcher::run_trial;
pub use target::ProbeTarget;
pub use throwaway::Throwaway;
