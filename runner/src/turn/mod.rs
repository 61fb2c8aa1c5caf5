//! The one path of every turn: open → resolve → policy → prepare → launch → serve → record.
//!
//! A command describes a [`Request`], and a keeper process carries it out. The keeper has one
//! thread, and outlives a caller that is killed for long enough to end the seat and keep its work.

mod errands;
mod keeper;
mod pool;
mod prepare;
mod requests;
mod sessions;
mod terminal;
pub mod watch;

pub use keeper::{Keeper, one_turn};
pub use pool::Pool;
pub use prepare::{is_outside, locate, review};
pub use requests::Host;

use crate::gateway::ToolsFactory;
use crate::project::Project;
use crate::worktree::Journal;
use adapters::{Capability, Grants, Profile};
use sandbox::Enforcement;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::PathBuf;
use store::{Ending, Seat, TwoKeys};

/// Why a turn has the capability that it has. There is no way to execute without one of these.
pub enum Mandate {
    Deliberate,
    /// A person approved the task, and registered the seat to execute.
    Task(Box<TwoKeys>),
    /// The same two keys, on a Mooting board.
    Mooting(crate::mooting::board::TwoKeys),
    /// A person typed the command.
    ByHand,
    /// A person asked doctor or a review to treat the turn as a task's.
    AsATask,
}

impl Mandate {
    pub fn by_hand(capability: Capability) -> Self {
        if capability == Capability::Execute { Self::ByHand } else { Self::Deliberate }
    }

    /// For a turn that a person has asked to be probed or planned, `in_a_task` worktree or not.
    pub fn trial(capability: Capability, in_a_task: bool) -> Self {
        if capability == Capability::Execute && in_a_task {
            Self::AsATask
        } else {
            Self::by_hand(capability)
        }
    }

    pub fn capability(&self) -> Capability {
        Capability::of(!matches!(self, Self::Deliberate))
    }
}

pub enum Job {
    /// A program and its arguments, on the caller's own streams.
    Command(Vec<OsString>),
    /// One headless turn of a vendor CLI.
    Prompt(Box<Brief>),
    /// Doctor's probe program with these arguments, under the policy of a CLI or of none.
    Probe(Option<Box<Profile>>, Vec<OsString>),
    /// A turn that is planned for a reviewer to read, and never started. The flag asks for the
    /// kernel's own terms.
    Review(Option<Box<Profile>>, Box<Seat>, bool),
}

#[derive(Default)]
pub struct Brief {
    pub profile: Profile,
    pub seat: Seat,
    pub prompt: String,
    /// With the seat and capability, this picks the session that is kept.
    pub topic: String,
    pub resume: bool,
    /// More arguments for the CLI.
    pub extra: Vec<OsString>,
    /// What the board's server is called, if not the usual.
    pub server: Option<&'static str>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose {
    /// The seat's proof is checked first.
    #[default]
    Work,
    /// Doctor's scripted turn: the CLI's own checks are off and seatbox is in view, so only the OS
    /// says no.
    Trial,
    /// Doctor's turn with the real model.
    LiveTrial,
}

pub struct Request {
    pub mandate: Mandate,
    pub project: Project,
    /// A real path.
    pub dir: PathBuf,
    pub grants: Grants,
    pub job: Job,
    pub board: Option<ToolsFactory>,
    pub other_board: Option<adapters::policy::OtherBoard>,
    /// Holds the turn's place on the board, if it has one, and all that recovery would need.
    pub journal: Journal,
}

/// What a seat asked for and did not get.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Refusals {
    pub hosts: Vec<String>,
    pub tools: Vec<String>,
    /// Tools of the board's that seatbox does not know, and so did not offer.
    pub withheld: Vec<String>,
    /// Whether a server was too slow for the last that the seat sent it.
    pub undelivered: bool,
    /// Whether the network was set to `none`.
    pub offline: bool,
    /// The key of the limit that ended the turn, and twice its value.
    pub limit: Option<(String, String)>,
    /// Whether the levels of grants had no tool in common.
    pub no_tools: bool,
    /// What marks the turn's denials in a Mac's system log.
    pub logged_as: Option<String>,
}

/// Lists the hosts that a `turn` of the board's, or else a `run`, has been refused while it runs.
pub fn live_refusals(places: &adapters::Places, project: &Project, turn: Option<i64>) -> PathBuf {
    let whose = turn.map_or("run".into(), |turn| turn.to_string());
    places
        .state
        .join("refused")
        .join(project.state.file_name().unwrap_or_default())
        .with_added_extension(whose)
}

/// What the keeper tells its caller.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// As `run` exits: the program's own status, or 124 to 127.
    pub status: u8,
    pub turn: Option<i64>,
    pub ending: Ending,
    pub refusals: Refusals,
    pub enforcement: Option<Enforcement>,
    pub notes: Vec<String>,
    pub keeper_killed: bool,
}

impl Outcome {
    pub fn failed(error: &anyhow::Error) -> Self {
        let ending = Ending { failure: Some(format!("{error:#}")), ..Ending::default() };
        Self { status: status_of(error), ending, ..Self::default() }
    }
}

pub fn status_of(error: &anyhow::Error) -> u8 {
    let locating = error.downcast_ref().map(adapters::Error::status);
    locating.or_else(|| error.downcast_ref().map(sandbox::Error::status)).unwrap_or(125)
}
