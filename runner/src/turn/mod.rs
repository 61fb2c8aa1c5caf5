//! The one path of every turn: open → resolve → policy → prepare → launch → serve → record.
//!
//! A command describes a [`Request`], and a keeper process carries it out. The keeper has one
//! thread, and outlives a caller that is killed for long enough to end the seat and keep its work.

mod activity;
mod attendant;
mod history;
mod host;
mod job;
mod keeper;
mod log;
mod outcome;
mod pool;
mod preflight;
mod prepare;
mod programs;
mod proofs;
mod renewal;
mod request;
mod sessions;
mod task;
mod warm_start;

pub use attendant::allow_command;
pub use host::{Host, person};
pub use job::{Brief, Job, Prompts, Purpose};
pub use keeper::{Keeper, one_turn};
pub use outcome::{Outcome, Refusals, status_of};
pub use pool::Pool;
pub use prepare::plan_only;
pub use programs::{is_outside, locate};
pub use proofs::Proof;
pub use request::{Mandate, Request};
pub use task::verdict;
