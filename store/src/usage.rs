//! What a seat's turns have cost.

use crate::Record;
use serde::{Deserialize, Serialize};

/// A sum over the turns that reported a figure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub sum: u64,
    pub turns: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub turns: u64,
    pub failures: u64,
    pub millis: u64,
    pub input_tokens: Tally,
    pub output_tokens: Tally,
    pub cost_microdollars: Tally,
}

impl Usage {
    pub(crate) fn counts(record: &Record) -> bool {
        matches!(record, Record::TurnStarted(_) | Record::TurnEnded(_))
    }

    pub(crate) fn add(&mut self, record: &Record) {
        let Record::TurnEnded(ending) = record else { return self.turns += 1 };
        self.failures += u64::from(ending.failure.is_some());
        self.millis = self.millis.saturating_add(ending.millis);
        for (tally, figure) in [
            (&mut self.input_tokens, ending.input_tokens),
            (&mut self.output_tokens, ending.output_tokens),
            (&mut self.cost_microdollars, ending.cost_microdollars),
        ] {
            tally.sum = tally.sum.saturating_add(figure.unwrap_or(0));
            tally.turns += u64::from(figure.is_some());
        }
    }
}
