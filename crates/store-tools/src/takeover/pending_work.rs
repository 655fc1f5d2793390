//! Reading the work that is pending in Apache's own queues, before anything has been derived or changed.

use std::ops::Range;

use sprocket_protocol::record::{Record, RecordCrc};
use sprocket_protocol::{LogOffset, QueueOffset};
use sprocket_state::State;
use sprocket_store::Result;
use sprocket_store::internals::log::BadPages;

use super::apache_store::ApacheStore;
use super::queue_scan::QueueScan;

pub(super) struct PendingWork<'a> {
    pub(super) apache: &'a ApacheStore<'a>,
    pub(super) state: &'a State,
    pub(super) scan: &'a QueueScan,
}

impl PendingWork<'_> {
    /// The queues that have been written, each with the messages that have not expired.
    pub(super) fn queues(&self, topic: &str) -> impl Iterator<Item = (u32, Range<QueueOffset>)> {
        self.scan.traces.get(topic).into_iter().flatten().map(|(id, trace)| (*id, trace.start..trace.next))
    }

    /// Where these messages of a topic with pending work are in the log, as far as they exist.
    pub(super) fn offsets(
        &self,
        topic: &str,
        queue: u32,
        wanted: Range<QueueOffset>,
    ) -> impl Iterator<Item = Result<LogOffset>> {
        const AT_ONCE: u64 = 1 << 16;
        let kept = self.scan.kept.get(topic).and_then(|queues| queues.get(&queue)).cloned().unwrap_or_default();
        let (start, end) = (wanted.start.max(kept.start), wanted.end.min(kept.end));
        let flushed = (start.0..end.0).step_by(AT_ONCE as usize).map(QueueOffset).flat_map(move |from| {
            let read = self.apache.store.flushed_entries(topic, queue, from..end.min(from + AT_ONCE));
            let (entries, failure) =
                read.map_or_else(|error| (Vec::new(), Some(Err(error))), |entries| (entries, None));
            entries.into_iter().filter(|entry| !entry.is_filler()).map(|entry| Ok(entry.offset)).chain(failure)
        });
        let trace = self.scan.traces.get(topic).and_then(|queues| queues.get(&queue));
        let unflushed = trace.into_iter().flat_map(|trace| &trace.records).filter(move |(at, _)| wanted.contains(at));
        flushed.chain(unflushed.map(|(_, offset)| Ok(*offset)))
    }

    /// Passes over damaged records, which the take-over reports when it meets them.
    pub(super) fn each_record(
        &self,
        offsets: impl Iterator<Item = Result<LogOffset>>,
        mut visit: impl FnMut(&Record<'_>),
    ) -> Result<()> {
        let (log, end) = (self.apache.log, self.scan.tail.end);
        let mut walker = log.walker(BadPages::Fail).without_read_ahead();
        for offset in offsets {
            let offset = offset?;
            if (log.start()..end).contains(&offset)
                && let Some(record) = walker.record(offset, &RecordCrc::Absent)?.filter(|record| record.end() <= end)
            {
                visit(&record);
            }
        }
        Ok(())
    }
}
