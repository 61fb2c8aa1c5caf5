//! How a turn ended.

use sandbox::Enforcement;
use serde::{Deserialize, Serialize};
use store::Ending;

/// What a seat reached, and what it asked for and did not get.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Refusals {
    #[serde(flatten)]
    pub traffic: gateway::Traffic,
    pub tools: Vec<String>,
    /// Tools of the board's that seatbox does not know, and so did not offer.
    pub withheld: Vec<String>,
    /// Whether a server was too slow for the last that the seat sent it.
    pub undelivered: bool,
    /// Whether the network was set to `none`.
    pub offline: bool,
    /// The key of the limit that ended the turn, and twice its value.
    pub limit: Option<(String, String)>,
    /// The role that was a ceiling on the grants.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// Whether the levels of grants had no tool in common.
    pub no_tools: bool,
    /// Whether it asked for UDP, in a tier that has none.
    pub udp: bool,
    /// What marks the turn's denials in a Mac's system log.
    pub logged_as: Option<String>,
}

/// What the keeper tells its caller.
#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    /// As `run` exits: the program's own status, or 124 to 127.
    pub status: u8,
    pub turn: Option<i64>,
    pub ending: Ending,
    pub refusals: Refusals,
    pub enforcement: Option<Enforcement>,
    pub notes: Vec<String>,
    /// How many of the first notes the person has already seen.
    pub told: usize,
    pub closing: worktree::Closing,
    /// What `show` calls the turn.
    pub name: Option<String>,
    /// Whether a CLI ran whose conversations are kept.
    pub has_history: bool,
    /// Whether it was a check, which ran to a result.
    pub has_checked: bool,
    pub keeper_killed: bool,
    /// Whether a host was refused that the person has not been told of.
    pub has_untold_refusals: bool,
    /// It is empty. The keeper drops it after its report, so that no person waits for the kernel to tear down
    /// the sandbox.
    #[serde(skip)]
    pub sandbox: Option<sandbox::Contained>,
}

impl Outcome {
    pub fn failed(error: &anyhow::Error) -> Self {
        let ending = Ending { failure: Some(format!("{error:#}")), ..Ending::default() };
        Self { status: status_of(error), ending, ..Self::default() }
    }
}

pub fn status_of(error: &anyhow::Error) -> u8 {
    let locating = error.downcast_ref().map(policy::Error::status);
    locating.or_else(|| error.downcast_ref().map(sandbox::Error::status)).unwrap_or(125)
}
