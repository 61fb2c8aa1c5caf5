//! A board: one SQLite table of events, each chained by hash to the one before.
//!
//! Seats, proposals, decisions, tasks and turns are all read from those events, so there is no
//! second copy that could be edited while the chain stays whole.

mod activity;
mod board;
mod chain;
mod error;
mod proposals;
mod record;
mod seats;
mod state;
mod tasks;
mod turn;
mod turn_log;
mod turns;
mod usage;

pub use activity::{Act, ActKind, ActivityReader, ActivityWriter};
pub use board::Board;
pub use chain::{About, Event, Fault, Verification};
pub use error::Error;
pub use proposals::{Decision, Proposal};
pub use record::{
    Actor, Assignment, Change, Check, Checked, Commit, Ending, Measurement, Opinion, Record,
    Report, Seat, Start, Verdict,
};
pub use seats::check_seat_name;
pub use state::State;
pub use turn::Turn;
pub use turn_log::{Began, KEPT_LOGS, Logged, Step, TurnLog};
pub use turns::TwoKeys;
pub use usage::{Tally, Usage};

/// The most bytes in a post, a proposal or a reason.
pub const MAX_TEXT: usize = 1 << 20;
