//! What Apache's consume queue files hold.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use sprocket_protocol::{LogOffset, Name, QueueOffset, names};
use sprocket_store::disk::IfMissing;
use sprocket_store::internals::files::numbered;
use sprocket_store::internals::queues::{ENTRY_SIZE, partition_point};
use sprocket_store::{Entry, Result};

use super::apache_store::ApacheStore;
use super::layouts::other_layout;
use crate::Error;

pub(super) type FoundQueues = BTreeMap<Name, BTreeMap<u32, FoundQueue>>;

#[derive(Default)]
pub(super) struct FoundQueue {
    /// The first slot of the first file.
    flushed_from: QueueOffset,
    /// The entries that have not expired.
    pub(super) live: Range<QueueOffset>,
    /// Where the first and the last of those point.
    pub(super) span: Option<(LogOffset, LogOffset)>,
    /// Whether a file may be missing, which only the whole log can tell.
    pub(super) is_suspect: bool,
}

impl ApacheStore<'_> {
    pub(super) fn find_queues(&self) -> Result<FoundQueues, Error> {
        let mut found = FoundQueues::new();
        for topic in self.files.list(&self.layout.queues)? {
            let directory = self.layout.queues.join(&topic);
            let ids = match self.files.list_numbered(&directory) {
                Err(error) if error.is_not_a_directory() => continue,
                ids => ids?,
            };
            for id in ids.into_iter().filter_map(|id| u32::try_from(id).ok()) {
                if let Err(cause) = names::check_topic(&topic) {
                    return Err(Error::Incompatible(vec![other_layout("a topic with an invalid name", cause)]));
                }
                let queue = self.find_queue(&topic, id, &directory.join(id.to_string()))?;
                found.entry(topic.as_str().into()).or_default().insert(id, queue);
            }
        }
        Ok(found)
    }

    /// The entries that point before `offset`, and where the queue goes on after them.
    pub(super) fn range_before(
        &self,
        (topic, id): (&str, u32),
        queue: &FoundQueue,
        offset: LogOffset,
    ) -> Result<(Range<QueueOffset>, QueueOffset)> {
        let is_before = |at| Ok(self.flushed_entry(topic, id, at)?.is_some_and(|entry| entry.offset < offset));
        let end = partition_point(queue.live.start, queue.live.end, is_before)?;
        // With no entry left to show where it ends, the queue starts afresh, and its first record tells.
        Ok((if end > queue.flushed_from { queue.live.start..end } else { Range::default() }, end))
    }

    fn find_queue(&self, topic: &str, id: u32, directory: &Path) -> Result<FoundQueue, Error> {
        let Some(flushed) = self.flushed_slots(directory)? else {
            return Ok(FoundQueue { is_suspect: true, ..FoundQueue::default() });
        };
        let entry = |at| self.flushed_entry(topic, id, at);
        let end = partition_point(flushed.start, flushed.end, |at| Ok(entry(at)?.is_some()))?;
        let has_expired =
            |entry: Entry| entry.offset < self.log.start() || (entry.is_filler() && entry.offset == LogOffset(0));
        let start = partition_point(flushed.start, end, |at| Ok(entry(at)?.is_some_and(has_expired)))?;
        let ends = if start < end { entry(start)?.zip(entry(QueueOffset(end.0 - 1))?) } else { None };
        Ok(FoundQueue {
            flushed_from: flushed.start,
            live: start..end,
            span: ends.map(|(first, last)| (first.offset, last.offset)),
            is_suspect: end == flushed.end || (start == flushed.start && start > QueueOffset(0)),
        })
    }

    /// The slots of the last run of files without a gap.
    fn flushed_slots(&self, directory: &Path) -> Result<Option<Range<QueueOffset>>, Error> {
        let expected = self.config.geometry.entries_per_queue_file * ENTRY_SIZE as u64;
        let mut run: Option<Range<u64>> = None;
        for number in self.files.list_numbered(directory)? {
            let path = directory.join(numbered(number));
            match self.files.open(&path, IfMissing::Fail)?.size()? {
                0 => {}
                found if found != expected => return Err(Error::QueueFileSize { path, found, expected }),
                _ => run = Some(run.filter(|run| run.end == number).map_or(number, |run| run.start)..number + expected),
            }
        }
        let slot = |byte| QueueOffset(byte / ENTRY_SIZE as u64);
        Ok(run.map(|run| slot(run.start)..slot(run.end)))
    }

    fn flushed_entry(&self, topic: &str, id: u32, at: QueueOffset) -> Result<Option<Entry>> {
        let mut entries = self.store.flushed_entries(topic, id, at..at + 1)?;
        Ok(entries.pop().filter(|entry| entry.size as i32 > 0 && entry.offset.0 as i64 >= 0))
    }
}
