//! What records' times mean when the wall clock has been set.
//!
//! A record bears the wall clock's time. Less the **skew**, the sum of all steps so far, that is **steady time**, which
//! never jumps.

use serde::{Deserialize, Serialize};
use sprocket_protocol::{LogOffset, Millis};

const MAX_STEPS: usize = 256;

/// A master found that its wall clock had been set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockStep {
    /// Records before this were stored before the step. Those from here to the step's record may be of either side.
    pub since: LogOffset,
    /// The steady time at which it was found.
    pub found_at: Millis,
    /// The skew from here on.
    pub skew: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    /// Oldest first, each with the offset of its record.
    steps: Vec<(LogOffset, ClockStep)>,
    /// The skew before those.
    first_skew: Millis,
    /// The latest time that a record has borne since the last step, and that record.
    pub latest: (Millis, LogOffset),
}

impl Clock {
    pub fn skew(&self) -> Millis {
        self.steps.last().map_or(self.first_skew, |(_, step)| step.skew)
    }

    /// When the record at `offset` was stored, in steady time. In doubt it is the later time, so nothing comes early.
    pub fn steady_time(&self, offset: LogOffset, stored_at: Millis) -> Millis {
        let passed = self.steps.partition_point(|(recorded_at, _)| *recorded_at <= offset);
        let skew = passed.checked_sub(1).map_or(self.first_skew, |last| self.steps[last].1.skew);
        match self.steps.get(passed) {
            Some((_, step)) if step.since <= offset => {
                let times = [skew, step.skew].map(|skew| stored_at.saturating_sub(skew));
                times.into_iter().filter(|time| *time <= step.found_at).max().unwrap_or(step.found_at)
            }
            _ => stored_at.saturating_sub(skew),
        }
    }

    pub(crate) fn step(&mut self, step: ClockStep, offset: LogOffset, stored_at: Millis) {
        if self.steps.len() == MAX_STEPS {
            self.first_skew = self.steps.remove(0).1.skew;
        }
        self.steps.push((offset, step));
        self.latest = (stored_at, offset);
    }
}
