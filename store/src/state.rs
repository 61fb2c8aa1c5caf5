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
    Done,
    Blocked,
    Failed,
    Accepted,
    /// A person rejected the result.
    Declined,
}

impl State {
    pub fn is_runnable(self) -> bool {
        matches!(self, Self::Approved | Self::Parked)
    }

    pub(crate) fn awaits_review(self) -> bool {
        matches!(self, Self::Done | Self::Blocked | Self::Failed)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
