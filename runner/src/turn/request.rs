//! What a command asks a keeper to carry out.

use super::Job;
use gateway::ToolsFactory;
use policy::{Capability, Grants};
use std::path::PathBuf;
use store::TwoKeys;
use worktree::{Journal, Project};

/// Why a turn has the capability that it has. There is no way to execute without one of these.
pub enum Mandate {
    Deliberate,
    /// A person approved the task, and registered the seat to execute.
    Task(Box<TwoKeys>),
    /// The same, for the task's check.
    Check(Box<TwoKeys>),
    /// The same two keys, on a Mooting board.
    Mooting(crate::mooting_board::TwoKeys),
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

pub struct Request {
    pub(super) mandate: Mandate,
    pub(super) project: Project,
    /// A real path.
    pub(super) dir: PathBuf,
    pub(super) grants: Grants,
    /// The ceiling on those.
    pub(super) role: Option<String>,
    pub(super) job: Job,
    pub(super) board: Option<ToolsFactory>,
    pub(super) other_board: Option<policy::OtherBoard>,
    /// Holds the turn's place on the board, if it has one, and all that recovery would need.
    pub(super) journal: Journal,
}

impl Request {
    /// A turn with no board. `dir` is a real path.
    pub fn new(
        mandate: Mandate,
        project: &Project,
        dir: PathBuf,
        grants: Grants,
        job: Job,
        journal: Journal,
    ) -> Self {
        Self {
            mandate,
            project: project.clone(),
            dir,
            grants,
            role: job.brief().and_then(|brief| brief.seat.role.clone()),
            job,
            board: None,
            other_board: None,
            journal,
        }
    }

    /// Gives the seat a board's `tools`. `other_board` is that board's file, if it is not seatbox's.
    pub fn with_board(self, tools: ToolsFactory, other_board: Option<policy::OtherBoard>) -> Self {
        Self { board: Some(tools), other_board, ..self }
    }
}
