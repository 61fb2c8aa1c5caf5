//! A seat's directory: what is hidden and protected in it, its private git directory, and what comes
//! back when the turn ends.
//!
//! The host's git never reads a git directory that a seat could write. The [`Journal`] holds what
//! is needed to finish a turn, so any later command can do that if the keeper is killed.

pub mod before;
pub mod caches;
mod close;
mod collect;
mod copy;
mod copy_place;
mod disarm;
mod filter_settings;
mod filters;
mod git;
mod git_files;
mod git_setup;
pub mod held;
mod hooks;
mod identity;
mod import;
mod index;
mod inert;
mod journal;
mod layers;
pub mod links;
mod measure;
pub mod merge;
mod private;
mod project;
mod put_away;
mod reflog;
mod register;
pub mod secrets;
mod settings;
pub mod signing;
mod state;
mod task;
pub mod trash;
pub mod undo;
mod unfinished;
mod unique;
mod version;
pub mod warm;
mod workplace;

pub use close::recover;
pub use copy::idle::copies as idle_copies;
pub use copy_place::Copy;
pub use git::Git;
pub use hooks::Hooks;
pub use journal::{Closing, Journal};
pub use measure::{loose_changes_here, measure_task};
pub use project::Project;
pub use put_away::{has_remains, put_away, remove_task};
pub use task::{
    Preview, branch, commit_named, is_committed, open_task, open_throwaway, task_path, tip,
};
pub use unique::unique_files;
pub use workplace::{Prepared, Workplace};
