//! What a seat would reach, what turns have done, and why one was refused something. Nothing here starts a program.

mod history;
mod items;
mod reach;
mod refusals;
mod summary;

pub use history::{Past, Progress};
pub use reach::Reach;
pub use refusals::{Asker, DELIBERATED};
