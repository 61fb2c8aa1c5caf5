//! What an event can say. These shapes are the stored format: add to them, and change nothing.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "String")]
pub enum Actor {
    Person(String),
    Seat(String),
    Seatbox,
}

impl Actor {
    pub(crate) fn parse(text: &str) -> Self {
        match text.split_once(':') {
            Some(("person", name)) => Self::Person(name.into()),
            Some(("seat", name)) => Self::Seat(name.into()),
            _ if text == "seatbox" => Self::Seatbox,
            // What is not known to be a person must never count as one.
            _ => Self::Seat(text.into()),
        }
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Person(name) => write!(f, "person:{name}"),
            Self::Seat(name) => write!(f, "seat:{name}"),
            Self::Seatbox => f.write_str("seatbox"),
        }
    }
}

impl From<Actor> for String {
    fn from(actor: Actor) -> Self {
        actor.to_string()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub name: String,
    pub adapter: String,
    /// The first key: whether it may ever run a task.
    pub executes: bool,
    pub role: Option<String>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub account: Option<String>,
}

/// What makes a proposal a task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Assignment {
    /// The seat as it was registered when the task was drafted.
    pub seat: Seat,
    pub grants: Value,
    /// What its CLI's profile added to the grants then.
    pub needs: Value,
    /// The commit that it starts at, if not the one that is checked out when it first runs.
    #[serde(default)]
    pub base: Option<String>,
    #[serde(default)]
    pub check: Option<Check>,
    /// The approved proposal that it carries out.
    #[serde(default)]
    pub from: Option<i64>,
}

/// What must pass on a task's branch before the task is done.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub command: String,
    /// How often a failure goes back to the seat.
    pub retries: u32,
}

/// What came of a check, as seatbox measured it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checked {
    pub tip: String,
    pub passed: bool,
    pub status: u8,
    /// Set if seatbox ended it, as at a limit.
    pub failure: Option<String>,
    /// The end of what it printed.
    pub output: String,
    pub millis: u64,
}

/// What a deliberating seat said of a task's branch, which ended at `tip`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opinion {
    pub seat: String,
    pub tip: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Yes,
    No,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub adapter: String,
    pub executing: bool,
    /// The command that asked for the turn.
    pub by: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    /// Why the turn failed, if it did.
    pub failure: Option<String>,
    pub answer: String,
    pub session: Option<String>,
    pub millis: u64,
    /// Absent where the CLI reported nothing.
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cost_microdollars: Option<u64>,
    /// What the seat asked for and did not get.
    pub refusals: Value,
    pub enforcement: Value,
}

/// What a seat claims about its task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub done: bool,
    pub summary: String,
}

/// What seatbox found on a task's branch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Measurement {
    pub branch: String,
    pub base: String,
    pub tip: String,
    pub commits: Vec<Commit>,
    pub files: Vec<Change>,
    pub diff_sha256: String,
    /// Changed in the worktree and not committed.
    pub uncommitted: Vec<Change>,
    /// Work that was kept aside, and anything else that the person should know.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    pub subject: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub status: String,
    pub path: String,
    /// Set if a tool runs this file unasked, and names the kind.
    pub runs_as: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", content = "body", rename_all = "snake_case")]
pub enum Record {
    SeatAdded(Seat),
    SeatRemoved {},
    Said {
        text: String,
    },
    Proposed {
        title: String,
        body: String,
        task: Option<Assignment>,
    },
    /// `covers` is the hash of the event that proposed it.
    Decided {
        verdict: Verdict,
        reason: String,
        covers: String,
    },
    Parked {
        reason: String,
    },
    TurnStarted(Start),
    /// A person granted these to a turn that was running.
    HostsAllowed {
        hosts: Vec<String>,
    },
    Reported(Report),
    Measured(Measurement),
    TurnEnded(Ending),
    /// A person's view of a task's result, which ended at `tip`.
    Reviewed {
        verdict: Verdict,
        reason: String,
        tip: Option<String>,
        /// The commit of the person's that has it, after `task merge`.
        #[serde(default)]
        merged: Option<String>,
    },
    Requeued {
        note: String,
        /// What the person approves in the place of the earlier grants and check.
        #[serde(default)]
        task: Option<Assignment>,
        /// Whether it is queued for its check alone, and a failure does not go back to the seat.
        #[serde(default)]
        check_only: bool,
    },
    Checked(Checked),
    Opinion(Opinion),
    /// A person ended the task, or took it off the queue.
    Stopped {},
}

impl Record {
    /// Whether only a person may make this record. `schema.sql` lists the same kinds.
    pub fn decides(&self) -> bool {
        matches!(self, Self::Decided { .. } | Self::Reviewed { .. } | Self::Requeued { .. })
    }
}
