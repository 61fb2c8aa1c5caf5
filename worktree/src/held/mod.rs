//! Holds back a seat's changes to the files that the person's own tools run unasked.
//!
//! The seat works on stand-ins for those that exist: mounted over them, or in its private copy.
//! When the turn ends, what differs there and what the seat added elsewhere goes to the [`Store`].
//! A version that the repository already had is then put in place, and the rest wait for `take`.

mod guard;
mod history;
mod keep;
mod protect;
mod release;
mod store;

pub use crate::version::{Kind, Version};
pub use guard::Guard;
pub use history::History;
pub use keep::Keeping;
pub use protect::HELD;
pub use store::{Change, Store, Uncovered};
