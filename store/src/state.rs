//! Where a proposal or a task stands.

use serde::Serialize;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Open,
    Approved,
    Rejected,
    /// Approved, and waiting because a cap was reached.
    Parked,
    Running,
    /// Its turn has ended, and its check has not.
    Checking,
    Done,
    Blocked,
    Failed,
    /// A person ended it.
    Stopped,
    Accepted,
    /// A person rejected the result.
    Declined,
}

impl State {
    pub fn is_runnable(self) -> bool {
        matches!(self, Self::Approved | Self::Parked)
    }

    /// Whether `task run` has something to do for it: a turn or a check.
    pub fn is_due(self) -> bool {
        self.is_runnable() || self == Self::Checking
    }

    pub fn awaits_review(self) -> bool {
        matches!(self, Self::Done | Self::Blocked | Self::Failed | Self::Stopped)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
