//! The facts about a sandbox that a policy is written against.

use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// How the kernel is asked to contain a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tier {
    Namespaces,
    /// Linux without user namespaces.
    Landlock,
    /// macOS.
    Seatbelt,
}

impl Tier {
    /// Whether a program has a root and a loopback of its own. Without them it shares the host's,
    /// where a path can be withheld but not replaced.
    pub fn has_mounts(self) -> bool {
        self == Self::Namespaces
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    pub tier: Tier,
    /// The directory, as the program sees it, for all that is the sandbox's own.
    #[serde(with = "crate::raw_paths::path")]
    pub private: PathBuf,
    /// The loopback port at which the program finds its gateway.
    pub gateway: u16,
}

impl Layout {
    /// The same, with what differs from turn to turn made constant.
    pub fn for_any_turn(self) -> Self {
        let private =
            if self.tier.has_mounts() { self.private } else { self.private.with_file_name("TURN") };
        Self { tier: self.tier, private, ..Self::default() }
    }

    /// The program's HOME, which is fresh for every launch.
    pub fn home(&self) -> PathBuf {
        self.private.join("home")
    }

    /// Where temporary files go if the seat has no `/tmp` of its own.
    pub fn private_temp(&self) -> PathBuf {
        self.private.join("tmp")
    }
}

impl Default for Layout {
    fn default() -> Self {
        // The port is above those that the kernel hands out.
        Self { tier: Tier::Namespaces, private: "/seat".into(), gateway: 61928 }
    }
}
