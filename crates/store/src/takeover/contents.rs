//! Reading Apache's own queues before anything has been derived or changed.

use std::ops::Range;

use sprocket_protocol::record::{Record, RecordCrc};
use sprocket_protocol::{LogOffset, QueueOffset, names};
use sprocket_state::State;

use super::Concern;
use super::layouts::pop_only_topics;
use super::reading::Reading;
use crate::handback::TimerProgress;
use crate::log::BadPages;
use crate::{Reach, Result, Store};

pub(super) struct Contents<'a> {
    pub(super) store: &'a Store,
    pub(super) state: &'a State,
    pub(super) reading: &'a Reading,
}

impl Contents<'_> {
    /// The work that Apache would go on with as a master, and Sprocket would not.
    pub(super) fn unserved(&self) -> Result<Vec<Concern>> {
        let progress = self.store.load_timer_progress()?;
        let wheel = self.store.units_from(progress.read_until, self.reading.tail.end)?.offsets;
        let mut concerns = pop_only_topics(self.state);
        concerns.extend(self.pop_state(&self.pending_timers(&progress, wheel.clone())?)?);
        concerns.extend(self.timers_in_rocksdb(&progress, &wheel)?);
        concerns.extend(self.transactions_in_rocksdb()?);
        Ok(concerns)
    }

    fn pending_timers(&self, progress: &TimerProgress, mut wheel: Vec<LogOffset>) -> Result<Vec<LogOffset>> {
        self.each_record(self.offsets(names::TIMER_TOPIC, 0, progress.next..QueueOffset(u64::MAX)), |held| {
            wheel.extend(progress.leaves_pending(held).then_some(held.placement.log_offset));
        })?;
        Ok(wheel)
    }

    /// The queues that have been written, each with the messages that have not expired.
    pub(super) fn queues(&self, topic: &str) -> impl Iterator<Item = (u32, Range<QueueOffset>)> {
        self.reading.traces.get(topic).into_iter().flatten().map(|(id, trace)| (*id, trace.start..trace.next))
    }

    /// Where these messages of a watched topic are in the log, as far as they exist.
    pub(super) fn offsets(
        &self,
        topic: &str,
        queue: u32,
        wanted: Range<QueueOffset>,
    ) -> impl Iterator<Item = Result<LogOffset>> {
        const AT_ONCE: u64 = 1 << 16;
        let kept = self.reading.kept.get(topic).and_then(|queues| queues.get(&queue)).cloned().unwrap_or_default();
        let (start, end) = (wanted.start.max(kept.start), wanted.end.min(kept.end));
        let filed = (start.0..end.0).step_by(AT_ONCE as usize).map(QueueOffset).flat_map(move |from| {
            let mut entries = Vec::new();
            let read =
                self.store.queue_files.read(topic, queue, from..end.min(from + AT_ONCE), Reach::Disk, &mut entries);
            let offsets = entries.into_iter().filter(|entry| !entry.is_filler()).map(|entry| Ok(entry.offset));
            offsets.chain(read.err().map(Err))
        });
        let trace = self.reading.traces.get(topic).and_then(|queues| queues.get(&queue));
        let unfiled = trace.into_iter().flat_map(|trace| &trace.records).filter(move |(at, _)| wanted.contains(at));
        filed.chain(unfiled.map(|(_, offset)| Ok(*offset)))
    }

    /// Passes over damaged records, which the take-over reports when it meets them.
    pub(super) fn each_record(
        &self,
        offsets: impl Iterator<Item = Result<LogOffset>>,
        mut visit: impl FnMut(&Record<'_>),
    ) -> Result<()> {
        let (log, end) = (&self.store.log, self.reading.tail.end);
        let mut walker = log.walker(BadPages::Fail).without_read_ahead();
        for offset in offsets {
            let offset = offset?;
            if (log.start.get()..end).contains(&offset)
                && let Some(record) = walker.record(offset, &RecordCrc::Absent)?.filter(|record| record.end() <= end)
            {
                visit(&record);
            }
        }
        Ok(())
    }
}
