//! What a seat would reach, and why a turn was refused something. Nothing here starts a program.

mod reach;
mod refusals;

pub use reach::Reach;
pub use refusals::{Asker, LOGGED_AS, RunRecord, last_run};
