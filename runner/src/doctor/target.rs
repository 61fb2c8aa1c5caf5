//! What doctor probes.

use crate::turn::Host;
use anyhow::Result;
use policy::{Capability, Grants};
use store::Seat;
use worktree::Project;

/// A seat in one capability. One with no adapter stands for the probe program alone.
pub struct ProbeTarget {
    pub seat: Seat,
    pub capability: Capability,
    pub grants: Grants,
    /// Whether to leave out the real CLI where the scripted model may not be able to drive it.
    pub lenient: bool,
}

impl ProbeTarget {
    /// An execute seat also deliberates, whenever it is woken without a task.
    pub fn each_capability(host: &Host, project: &Project, seat: &Seat) -> Result<Vec<Self>> {
        let capabilities = [Capability::Deliberate]
            .into_iter()
            .chain(seat.executes.then_some(Capability::Execute));
        capabilities
            .map(|capability| {
                Ok(Self {
                    seat: seat.clone(),
                    capability,
                    lenient: false,
                    // A role's tools and paths only take away, and the vectors need them.
                    grants: Grants {
                        tools: None,
                        within: None,
                        // The person's own secrets and ports have no part in a trial.
                        secret: None,
                        publish: None,
                        ..host.grants(project, seat, capability, Grants::default())?
                    },
                })
            })
            .collect()
    }
}
