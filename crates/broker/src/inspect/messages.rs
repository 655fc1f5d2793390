//! Finding messages. All of this may wait for the disk.
//!
//! A search gives places in the log, so that its caller holds one body at a time.

use std::ops::RangeInclusive;

use sprocket_protocol::{LogOffset, Millis, QueueOffset, Refusal};
use sprocket_store::{KeyQuery, StoredRecord};

use super::Inspector;
use crate::refusals::OrRefuse;

/// Leaves room for a few messages of the usual largest size.
const MOST_BYTES: usize = 32 << 20;

const MOST_IN_ONE_MILLISECOND: usize = 4096;

/// Which of a topic's messages a search is for.
#[derive(Clone)]
pub struct Window {
    pub stored_within: RangeInclusive<Millis>,
    /// Only those before this place, which is how a listing goes on.
    pub before: Option<LogOffset>,
    pub most: usize,
}

#[derive(Default)]
#[non_exhaustive]
pub struct Found {
    /// Newest first.
    pub places: Vec<LogOffset>,
    pub has_older: bool,
}

impl Inspector {
    pub fn message(&self, place: LogOffset) -> Result<Option<StoredRecord>, Refusal> {
        self.broker.store.message_at(place).or_refuse()
    }

    /// The newest messages that have this among their keys, or as their unique id.
    pub fn find_by_key(&self, topic: &str, key: &str, window: &Window) -> Result<Found, Refusal> {
        let (from, mut until) = window.stored_within.clone().into_inner();
        let mut most = window.most + 1;
        // The index goes by time, so a listing that goes on passes over what it has shown of one millisecond.
        if let Some(last_shown) = window.before.map(|place| self.message(place)).transpose()?.flatten() {
            (until, most) = (until.min(last_shown.record().placement.stored_at), most + MOST_IN_ONE_MILLISECOND);
        }
        let records = self.records_with_key(topic, key, from..=until, most)?;
        Ok(Found::newest(records.iter().map(|stored| stored.record().placement.log_offset).collect(), window))
    }

    /// The newest messages over all of a topic's queues, or of one.
    pub fn browse(&self, topic: &str, only_queue: Option<u32>, window: &Window) -> Result<Found, Refusal> {
        let (store, mut places) = (&self.broker.store, Vec::new());
        let (from, until) = window.stored_within.clone().into_inner();
        let queues = store.topic_bounds(topic).into_iter();
        for (queue, bounds) in queues.filter(|(queue, _)| only_queue.is_none_or(|only| only == *queue)) {
            let start = if from > 0 { store.offset_at(topic, queue, from).or_refuse()? } else { bounds.start };
            let mut end = match until.checked_add(1) {
                Some(after) => store.offset_at(topic, queue, after).or_refuse()?,
                None => bounds.visible,
            };
            if let Some(before) = window.before {
                end = self.first_at_or_after(topic, queue, (start, end), before)?;
            }
            let count = (end - start).min(window.most as u64 + 1);
            let entries = store.entries(topic, queue, QueueOffset(end.0 - count), count).or_refuse()?;
            places.extend(entries.iter().filter(|entry| !entry.is_filler()).map(|entry| entry.offset));
        }
        Ok(Found::newest(places, window))
    }

    pub(super) fn records_with_key(
        &self,
        topic: &str,
        key: &str,
        stored_within: RangeInclusive<Millis>,
        max_messages: usize,
    ) -> Result<Vec<StoredRecord>, Refusal> {
        let query = KeyQuery { topic, key, unique_key_only: false, stored_within, max_messages, max_bytes: MOST_BYTES };
        Ok(self.broker.store.find_by_key(&query).or_refuse()?.records)
    }

    fn first_at_or_after(
        &self,
        topic: &str,
        queue: u32,
        (mut low, mut high): (QueueOffset, QueueOffset),
        place: LogOffset,
    ) -> Result<QueueOffset, Refusal> {
        while low < high {
            let middle = QueueOffset(low.0.midpoint(high.0));
            let entry = self.broker.store.entries(topic, queue, middle, 1).or_refuse()?.pop();
            if entry.is_none_or(|entry| entry.offset < place) { low = middle + 1 } else { high = middle }
        }
        Ok(high)
    }
}

impl Found {
    /// What two searches of one window have found between them.
    pub fn and(self, other: Self, window: &Window) -> Self {
        let both = Self::newest([self.places, other.places].concat(), window);
        Self { has_older: both.has_older || self.has_older || other.has_older, ..both }
    }

    fn newest(mut places: Vec<LogOffset>, window: &Window) -> Self {
        places.retain(|place| window.before.is_none_or(|before| *place < before));
        places.sort_unstable_by(|a, b| b.cmp(a));
        let has_older = places.len() > window.most;
        places.truncate(window.most);
        Self { places, has_older }
    }
}
