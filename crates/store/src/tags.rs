//! Finding messages by tag. An index of tags would cost every send, so the topic's queues are searched instead: each
//! of their entries has its tag's hash.

use std::collections::BinaryHeap;
use std::ops::RangeInclusive;

use sprocket_protocol::properties::TAGS;
use sprocket_protocol::{LogOffset, Millis, QueueOffset, tag_code};

use crate::{Result, Store, StoredRecord};

const ENTRIES_PER_READ: u64 = 1024;
/// Reading a record counts as this many entries.
const RECORD_COST: u64 = 100;

#[derive(Clone, Debug)]
pub struct TagQuery<'a> {
    pub topic: &'a str,
    pub tag: &'a str,
    pub stored_within: RangeInclusive<Millis>,
    pub max_messages: usize,
    pub max_bytes: usize,
    /// How many queue entries may be looked at.
    pub max_entries: u64,
}

/// What is left to search of one queue. The greatest is the one that may hold the newest message.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    /// None of its messages lies later in the log.
    latest: LogOffset,
    /// Whether the entry just before `end` is known to have the tag's hash.
    is_at_match: bool,
    queue: u32,
    start: QueueOffset,
    end: QueueOffset,
}

impl Store {
    /// The newest messages with the tag, oldest first. `None` if finding them takes more than `max_entries`.
    /// May wait for the disk.
    pub fn find_by_tag(&self, query: &TagQuery<'_>) -> Result<Option<Vec<StoredRecord>>> {
        let (mut cursors, mut cost) = (BinaryHeap::new(), 0);
        for (queue, bounds) in self.topic_bounds(query.topic) {
            let mut offset_at = |time| {
                cost += RECORD_COST * u64::from((bounds.visible - bounds.start + 1).ilog2());
                self.offset_at(query.topic, queue, time)
            };
            let (from, until) = (*query.stored_within.start(), *query.stored_within.end());
            let start = if from > 0 { offset_at(from)? } else { bounds.start };
            let end = until.checked_add(1).map_or(Ok(bounds.visible), offset_at)?;
            if cost > query.max_entries {
                return Ok(None);
            }
            cursors.push(Cursor { latest: LogOffset(u64::MAX), is_at_match: false, queue, start, end });
        }

        let (mut records, mut bytes) = (Vec::new(), 0);
        while let Some(mut cursor) = cursors.pop().filter(|_| records.len() < query.max_messages) {
            // Messages expire meanwhile.
            cursor.start = cursor.start.max(self.bounds(query.topic, cursor.queue).start);
            if cursor.start >= cursor.end {
                continue;
            }
            if cost > query.max_entries {
                return Ok(None);
            }
            if cursor.is_at_match {
                cost += RECORD_COST;
                if let Some(message) = self.take_match(query, &mut cursor)? {
                    bytes += message.0.len();
                    if bytes > query.max_bytes && !records.is_empty() {
                        break;
                    }
                    records.push(message);
                }
            } else {
                cost += self.seek_match(query, &mut cursor)?;
            }
            cursors.push(cursor);
        }
        records.reverse();
        Ok(Some(records))
    }

    /// Moves back to the last entry with the tag's hash, or as far as one read goes. Returns the entries read.
    fn seek_match(&self, query: &TagQuery<'_>, cursor: &mut Cursor) -> Result<u64> {
        let count = (cursor.end - cursor.start).min(ENTRIES_PER_READ);
        let (from, code) = (QueueOffset(cursor.end.0 - count), tag_code(query.tag));
        let entries = self.entries(query.topic, cursor.queue, from, count)?;
        match entries.iter().rposition(|entry| entry.tag_code == code && !entry.is_filler()) {
            Some(place) => {
                (cursor.latest, cursor.end) = (entries[place].offset, from + place as u64 + 1);
                cursor.is_at_match = true;
            }
            None => (cursor.latest, cursor.end) = (entries.first().map_or(cursor.latest, |first| first.offset), from),
        }
        Ok(count)
    }

    /// Moves back over the entry that has the tag's hash. A hash only narrows a search: the text decides.
    fn take_match(&self, query: &TagQuery<'_>, cursor: &mut Cursor) -> Result<Option<StoredRecord>> {
        (cursor.end, cursor.is_at_match) = (QueueOffset(cursor.end.0 - 1), false);
        Ok(self.message_from(query.topic, cursor.queue, cursor.end)?.filter(|found| {
            let record = found.record();
            record.placement.queue_offset == cursor.end
                && record.message.properties.get(TAGS) == Some(query.tag)
                && query.stored_within.contains(&record.placement.stored_at)
        }))
    }
}
