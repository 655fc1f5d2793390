//! Noticing that the wall clock has been set, so that delays and retention go by the time that has truly passed.

use sprocket_protocol::bodies::FeatureLevel;
use sprocket_protocol::{LogOffset, Millis};
use sprocket_state::{Change, ClockStep};

use crate::Store;

/// Less than this is taken for the time between reading the two clocks.
pub(crate) const MIN_STEP_SIZE: u64 = 500;

/// What the clocks were last found to say.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    /// The steady time at which the uptime was 0.
    origin: Millis,
    pub(crate) skew: Millis,
    /// The records before this are known to bear the skew that the state has.
    end: LogOffset,
}

impl Store {
    /// Returns the wall clock's time. Call it about once a second, and for the time by which anything is decided.
    ///
    /// `read` gives that time, and that of a clock which cannot be set. A master records any step in the log.
    pub fn read_clocks(&self, read: impl FnOnce() -> (Millis, Millis)) -> Millis {
        let mut sequencing = self.sequencing.lock();
        let ((now, uptime), clock, end) = (read(), &sequencing.tables.state.clock, sequencing.batch.end());
        // A slave's own clock says nothing about the times that its master wrote. And a step that the log cannot
        // record would be applied to the records after it too.
        if !sequencing.is_open || sequencing.tables.state.feature_level < FeatureLevel::SECOND {
            sequencing.reading = None;
            return now;
        }
        let mut reading = sequencing.reading.unwrap_or_else(|| {
            // Nobody knows how long the broker was down, but not for less than no time.
            let (latest, latest_at) = clock.latest;
            Reading { origin: now.max(latest) - clock.skew() - uptime, skew: clock.skew(), end: latest_at + 1 }
        });
        let steady = reading.origin + uptime;
        if (now - steady).abs_diff(reading.skew) >= MIN_STEP_SIZE {
            reading.skew = now - steady;
        }
        let step = ClockStep { since: reading.end, found_at: steady, skew: reading.skew };
        if step.skew == clock.skew() {
            sequencing.reading = Some(Reading { end, ..reading });
            return now;
        }
        let by = step.skew - clock.skew();
        sequencing.reading = Some(reading);
        // If the disk has no room for it, the next reading tries again.
        let mut sequencer = self.sequencer_of(sequencing, now);
        if sequencer.change(&Change::ClockStep(step)).is_ok() {
            sequencer.sequencing.reading = Some(Reading { end: sequencer.sequencing.batch.end(), ..reading });
            tracing::warn!("the clock was set by {by:+} ms; delays and retention go by the time that has passed");
        }
        now
    }

    /// When the record at `offset` was stored, by the wall clock as it is set now.
    pub fn by_present_clock(&self, offset: LogOffset, stored_at: Millis) -> Millis {
        let sequencing = self.sequencing.lock();
        sequencing.tables.state.clock.steady_time(offset, stored_at).saturating_add(sequencing.skew())
    }

    /// What the wall clock is ahead of steady time, in which leases have their deadlines.
    pub fn skew(&self) -> Millis {
        self.sequencing.lock().skew()
    }
}
