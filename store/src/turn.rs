//! A turn that has started.

use crate::{About, Actor};
use serde::{Deserialize, Serialize};

/// A turn that has started. What is recorded through it is pinned to its seat and task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turn {
    pub id: i64,
    pub seat: String,
    pub task: Option<i64>,
}

impl Turn {
    pub(crate) fn actor(&self) -> Actor {
        Actor::Seat(self.seat.clone())
    }

    pub(crate) fn about(&self) -> About {
        About { seat: Some(self.seat.clone()), proposal: self.task, turn: Some(self.id) }
    }
}
