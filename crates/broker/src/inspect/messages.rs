//! Finding messages. All of this may wait for the disk.
//!
//! A search gives log offsets, so that its caller holds one body at a time.

use std::ops::RangeInclusive;

use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_store::{Entry, KeyQuery, Store, StoredRecord};

use crate::error::Result;
use crate::inspect::inspector::Inspector;

/// Leaves room for a few messages of the usual largest size.
const MAX_BYTES: usize = 32 << 20;

const MAX_IN_ONE_MILLISECOND: usize = 4096;

/// Which of a topic's messages a search is for.
#[derive(Clone)]
pub struct SearchRange {
    pub stored_within: RangeInclusive<Millis>,
    /// Only those before this offset, which is how a listing goes on.
    pub before: Option<LogOffset>,
    pub max_messages: usize,
}

#[derive(Default)]
#[non_exhaustive]
pub struct SearchPage {
    /// Newest first.
    pub offsets: Vec<LogOffset>,
    pub has_older: bool,
}

impl Inspector {
    pub fn message(&self, log_offset: LogOffset) -> Result<Option<StoredRecord>> {
        self.reading_messages(|store| store.message_at(log_offset))
    }

    /// The newest messages that have this among their keys, or as their unique id.
    pub fn find_by_key(&self, topic: &str, key: &str, range: &SearchRange) -> Result<SearchPage> {
        let (from, mut until) = range.stored_within.clone().into_inner();
        let mut max_messages = range.max_messages + 1;
        // The index goes by time, so a listing that goes on passes over what it has shown of one millisecond.
        if let Some(last_shown) = range.before.map(|log_offset| self.message(log_offset)).transpose()?.flatten() {
            (until, max_messages) =
                (until.min(last_shown.record().placement.stored_at), max_messages + MAX_IN_ONE_MILLISECOND);
        }
        let records = self.records_with_key(topic, key, from..=until, max_messages)?;
        Ok(SearchPage::newest(records.iter().map(|stored| stored.record().placement.log_offset).collect(), range))
    }

    /// The newest messages over all of a topic's queues, or of one.
    pub fn browse(&self, topic: &str, only_queue: Option<u32>, range: &SearchRange) -> Result<SearchPage> {
        let (queues, mut offsets) = (self.broker.store.topic_bounds(topic).into_iter(), Vec::new());
        for (queue, _) in queues.filter(|(queue, _)| only_queue.is_none_or(|only| only == *queue)) {
            let entries = self.reading_messages(|store| newest_entries(store, topic, queue, range))?;
            offsets.extend(entries.iter().filter(|entry| !entry.is_filler()).map(|entry| entry.offset));
        }
        Ok(SearchPage::newest(offsets, range))
    }

    pub(super) fn records_with_key(
        &self,
        topic: &str,
        key: &str,
        stored_within: RangeInclusive<Millis>,
        max_messages: usize,
    ) -> Result<Vec<StoredRecord>> {
        let query = KeyQuery { topic, key, unique_key_only: false, stored_within, max_messages, max_bytes: MAX_BYTES };
        Ok(self.reading_messages(|store| store.find_by_key(&query))?.records)
    }
}

/// One more than the range holds, to tell whether there are older ones.
fn newest_entries(store: &Store, topic: &str, queue: u32, range: &SearchRange) -> sprocket_store::Result<Vec<Entry>> {
    let (bounds, (from, until)) = (store.bounds(topic, queue), range.stored_within.clone().into_inner());
    let start = if from > 0 { store.offset_at(topic, queue, from)? } else { bounds.start };
    let mut end = until.checked_add(1).map_or(Ok(bounds.visible), |after| store.offset_at(topic, queue, after))?;
    let mut low = start;
    while let Some(before) = range.before.filter(|_| low < end) {
        let middle = QueueOffset(low.0.midpoint(end.0));
        let entry = store.entries(topic, queue, middle, 1)?.pop();
        if entry.is_none_or(|entry| entry.offset < before) { low = middle + 1 } else { end = middle }
    }
    let count = (end - start).min(range.max_messages as u64 + 1);
    store.entries(topic, queue, QueueOffset(end.0 - count), count)
}

impl SearchPage {
    /// What two searches of one range have found between them.
    pub fn and(self, other: Self, range: &SearchRange) -> Self {
        let both = Self::newest([self.offsets, other.offsets].concat(), range);
        Self { has_older: both.has_older || self.has_older || other.has_older, ..both }
    }

    fn newest(mut offsets: Vec<LogOffset>, range: &SearchRange) -> Self {
        offsets.retain(|log_offset| range.before.is_none_or(|before| *log_offset < before));
        offsets.sort_unstable_by(|a, b| b.cmp(a));
        let has_older = offsets.len() > range.max_messages;
        offsets.truncate(range.max_messages);
        Self { offsets, has_older }
    }
}
