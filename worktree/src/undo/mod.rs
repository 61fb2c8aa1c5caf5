//! Puts a checkout back as it was before a person's last run.
//!
//! When a run ends, what it changed is written down as an [`Undo`]: for each path, what is there now and
//! what to put back. Applying one writes down its reverse, so that it can be undone too.

mod apply;
mod listing;
mod look;
mod record;

pub use apply::{Undone, undo};
pub use listing::{Dirty, InIndex, Listing, pairs};
pub use look::{Look, Looker};
pub use record::{Undo, record};
