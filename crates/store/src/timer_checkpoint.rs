//! Apache 5's `config/timercheck`, through which every clean stop hands it the pending timers.
//!
//! Sprocket keeps no timer wheel. Without one, Apache fills its own from the timer topic, starting at the offset in
//! `config/timercheck`, and takes every record from there on to be pending.

use std::path::PathBuf;

use sprocket_protocol::names::TIMER_TOPIC;
use sprocket_protocol::{LogOffset, Millis, QueueOffset};

use crate::files::if_found;
use crate::lookup::partition_point;
use crate::timers::{FIRST_KEY, LAST_KEY};
use crate::{Error, Result, Store};

pub const TIMER_LOG: &str = "timerlog";
/// The most that a take-over adds to a due time that Apache has rounded down.
pub const MAX_TIMER_ROUNDING: Millis = 1001;
const FILE_SIZE: usize = 4096;
/// How much a plain stop writes again, which must stay quick.
const MAX_GATHERED: u64 = 10_000;
const MAX_GATHERED_BYTES: u64 = 64 << 20;

/// What `config/timercheck` says.
#[derive(Default)]
pub struct TimerCheckpoint {
    /// The wheel's slots before this time have been delivered.
    pub read_until: Millis,
    /// The first record of the timer topic that is not in the wheel.
    pub next: QueueOffset,
    /// The same for the master's wheel.
    pub next_on_master: QueueOffset,
}

impl TimerCheckpoint {
    pub(crate) fn decode(bytes: &[u8]) -> Self {
        let field = |index: usize| bytes.as_chunks().0.get(index).copied().map_or(0, i64::from_be_bytes);
        let [next, next_on_master] = [2, 3].map(|index| QueueOffset(field(index).max(0) as u64));
        Self { read_until: field(0), next: next.min(next_on_master), next_on_master }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let fields = [self.read_until, 0, self.next.0 as i64, self.next_on_master.0 as i64];
        let mut bytes = fields.map(i64::to_be_bytes).concat();
        bytes.resize(FILE_SIZE, 0);
        bytes
    }
}

pub struct PendingTimers {
    pub count: u64,
    /// Where the oldest is in the timer topic; its end if there is none.
    first: QueueOffset,
    /// How many records from there on are delivered or recalled already.
    pub settled: u64,
}

impl Store {
    /// Writes the pending timers again, so that they are the last of their topic with nothing settled among them.
    pub(crate) fn gather_timers(&self, now: Millis) -> Result<()> {
        self.carry_timers(self.log.written.get(), now).map(drop)
    }

    /// Gathers the pending timers if that is needed and cheap, in case Apache starts without an export.
    /// Appends must be stopped. Closing does this too, but that is too late for slaves.
    pub fn gather_few_timers(&self) -> Result<()> {
        match self.gather_timers_if_cheap() {
            // No reason to stop uncleanly, and the export gathers them too.
            Err(error @ Error::AwaitingRepair { .. }) => tracing::warn!("the timers are not gathered: {error}"),
            gathered => gathered?,
        }
        Ok(())
    }

    fn gather_timers_if_cheap(&self) -> Result<()> {
        if !self.is_leading() || self.bounds(TIMER_TOPIC, 0).end == QueueOffset(0) {
            return Ok(());
        }
        self.checkpoint()?;
        let pending = self.pending_timers()?;
        if pending.settled == 0 || pending.count > MAX_GATHERED {
            return Ok(());
        }
        let mut bytes = 0;
        for offset in self.pending_timer_offsets() {
            bytes += if_found(self.announced_size(offset?))?.flatten().unwrap_or(0) as u64;
        }
        if bytes > MAX_GATHERED_BYTES.min(self.space()?.free / 8) {
            return Ok(());
        }
        let mut sequencing = self.sequencing.lock();
        let now = sequencing.tables.last_stored_at;
        sequencing.is_open = true;
        drop(sequencing);
        let gathered = self.gather_timers(now);
        self.stop_appends();
        gathered
    }

    /// Points Apache at the oldest pending timer. Call it only after a checkpoint, with nothing appended since.
    pub(crate) fn export_timers(&self) -> Result<()> {
        if self.bounds(TIMER_TOPIC, 0).end == QueueOffset(0) {
            return Ok(());
        }
        let next = self.pending_timers()?.first;
        self.replace_wheel(&TimerCheckpoint { read_until: 0, next, next_on_master: next })
    }

    /// Removes Apache's wheel, and says how to fill it again.
    pub(crate) fn replace_wheel(&self, checkpoint: &TimerCheckpoint) -> Result<()> {
        let (root, exports) = (&self.layout.root, &self.layout.exports);
        // With `timerWheelSnapshotFlush` Apache goes by the newest `timerwheel.N`, whose slots would name other timers.
        for wheel in self.files.list(root)?.iter().filter(|name| name.starts_with("timerwheel")) {
            self.files.remove(&root.join(wheel))?;
        }
        for stale in [root.join(TIMER_LOG), exports.join("timermetrics")] {
            self.files.remove(&stale.with_added_extension("bak"))?;
            self.files.remove(&stale)?;
        }
        self.files.replace(&self.timer_checkpoint_path(), &checkpoint.encode())
    }

    pub(crate) fn timer_checkpoint_path(&self) -> PathBuf {
        self.layout.exports.join("timercheck")
    }

    pub(crate) fn pending_timers(&self) -> Result<PendingTimers> {
        let (mut count, mut oldest) = (0, LogOffset(u64::MAX));
        for offset in self.pending_timer_offsets() {
            (count, oldest) = (count + 1, oldest.min(offset?));
        }
        let bounds = self.bounds(TIMER_TOPIC, 0);
        let first = partition_point(bounds.start, bounds.end, |at| {
            Ok(self.entries_from_disk(TIMER_TOPIC, 0, |_| at..at + 1)?.pop().is_some_and(|entry| entry.offset < oldest))
        })?;
        Ok(PendingTimers { count, first, settled: (bounds.end - first).saturating_sub(count) })
    }

    /// Only after a checkpoint does one view cover them all.
    fn pending_timer_offsets(&self) -> impl Iterator<Item = Result<LogOffset>> {
        let view = self.sequencing.lock().tables.timers.view(FIRST_KEY..=LAST_KEY);
        view.filter_map(|timer| timer.map(|timer| (!timer.is_cancelled).then_some(timer.key.offset)).transpose())
    }
}

/// Such a due time may stand for the start of the next second, so its timer waits until then.
pub(crate) fn is_last_of_its_second(time: Millis) -> bool {
    time % 1000 == 999
}
