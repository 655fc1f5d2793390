//! Consume queues: for each queue of each topic, where its messages lie in the log.
//!
//! This is the part in memory: each queue's bounds, and its newest entries until they are written out in bulk.

mod entry;
pub(crate) mod files;

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use sprocket_protocol::{LogOffset, Name, QueueOffset};

pub use entry::Entry;
pub(crate) use files::{ENTRY_SIZE, QueueFiles, Unsynced};

/// Writing to this many queues' files at every spill costs little.
const FEW_QUEUES: usize = 256;
/// Opening and writing a file costs as much as several sends, so each further queue may gather this many entries.
const WORTH_A_WRITE: usize = 64;
const MAX_GATHERED: usize = 2 << 20;

/// Each queue's first and next offset, by topic and queue.
pub(crate) type QueueRanges = BTreeMap<Name, BTreeMap<u32, Range<QueueOffset>>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId {
    pub topic: Name,
    pub queue: u32,
}

/// A queue's offsets. All are 0 for one that was never written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// The oldest message that has not expired.
    pub start: QueueOffset,
    /// Where readers see the queue end.
    pub visible: QueueOffset,
    /// What the next message will get.
    pub end: QueueOffset,
}

#[derive(Default)]
pub(crate) struct Queue {
    pub(crate) start: QueueOffset,
    /// Entries before this are in the files.
    filed: QueueOffset,
    /// Entries from this on are in `tail`. It passes neither `filed` nor an entry that is not visible yet.
    pub(crate) tail_start: QueueOffset,
    tail: Vec<Entry>,
    /// How many entries will gather, going by the last filing. Thousands of short tails would each regrow in steps.
    expected: usize,
    last_batch: u64,
}

impl Queue {
    pub(crate) fn end(&self) -> QueueOffset {
        self.tail_start + self.tail.len() as u64
    }

    pub(crate) fn bounds(&self, visible: LogOffset) -> Bounds {
        Bounds { start: self.start, visible: self.end_before(visible).max(self.start), end: self.end() }
    }

    /// The entries of this range that are in memory.
    pub(crate) fn tail(&self, range: Range<QueueOffset>) -> &[Entry] {
        let index = |offset: QueueOffset| ((offset - self.tail_start) as usize).min(self.tail.len());
        self.tail.get(index(range.start)..index(range.end)).unwrap_or_default()
    }

    fn end_before(&self, offset: LogOffset) -> QueueOffset {
        let hidden = self.tail.iter().rev().take_while(|entry| entry.offset >= offset).count();
        self.tail_start + (self.tail.len() - hidden) as u64
    }

    /// Moves the end up to `end`, over messages that have expired or are lost.
    fn skip_to(&mut self, end: QueueOffset, at: LogOffset) {
        if self.end() == QueueOffset(0) {
            // One filler gives the queue a file, from which Apache too can tell where it ends.
            let last = QueueOffset(end.0 - 1);
            (self.start, self.filed, self.tail_start) = (end, last, last);
            self.tail.push(Entry::filler(LogOffset(0)));
        } else {
            self.tail.resize((end - self.tail_start) as usize, Entry::filler(at));
        }
    }
}

/// Entries on their way to a queue's files.
pub(crate) struct Unfiled {
    pub(crate) id: QueueId,
    /// The queue's start: slots before it need no real entry.
    start: QueueOffset,
    pub(crate) from: QueueOffset,
    entries: Vec<Entry>,
}

#[derive(Default)]
pub(crate) struct Queues {
    topics: IndexMap<Name, BTreeMap<u32, Queue>, RandomState>,
    /// Where the topic that was written last is likely to be. A record needs it twice, and a batch for each record.
    latest: usize,
    /// Topics whose files have yet to be removed.
    pub(crate) deleted: Vec<Name>,
    unfiled_entries: usize,
    /// How many queues those are in.
    pub(crate) unfiled_queues: usize,
    /// The queues written in the present batch, and how many batches came before it.
    arrivals: Vec<QueueId>,
    batches: u64,
}

impl Queues {
    pub(crate) fn restore(ranges: &QueueRanges) -> Self {
        let mut queues = Self::default();
        for (topic, ranges) in ranges {
            for (id, Range { start, end }) in ranges {
                *queues.entry(topic, *id).1 =
                    Queue { start: *start, filed: *end, tail_start: *end, ..Queue::default() };
            }
        }
        queues
    }

    pub(crate) fn get(&self, topic: &str, queue: u32) -> Option<&Queue> {
        self.topics.get(topic)?.get(&queue)
    }

    pub(crate) fn end(&self, topic: &str, queue: u32) -> QueueOffset {
        self.get(topic, queue).map_or(QueueOffset(0), Queue::end)
    }

    /// The same, but quicker for a queue that is about to be written.
    #[inline]
    pub(crate) fn end_to_append(&mut self, topic: &str, queue: u32) -> QueueOffset {
        self.seek(topic).and_then(|place| self.topics[place].get(&queue)).map_or(QueueOffset(0), Queue::end)
    }

    pub(crate) fn of_topic(&self, topic: &str) -> impl Iterator<Item = (u32, &Queue)> {
        self.topics.get(topic).into_iter().flatten().map(|(id, queue)| (*id, queue))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Name, u32, &Queue)> {
        self.topics.iter().flat_map(|(topic, queues)| queues.iter().map(move |(id, queue)| (topic, *id, queue)))
    }

    pub(crate) fn ranges(&self) -> QueueRanges {
        let ranges = |queues: &BTreeMap<u32, Queue>| queues.iter().map(|(id, q)| (*id, q.start..q.end())).collect();
        self.topics.iter().map(|(topic, queues)| (topic.clone(), ranges(queues))).collect()
    }

    pub(crate) fn message_counts(&self) -> Vec<(Name, u64)> {
        let count = |queues: &BTreeMap<u32, Queue>| queues.values().map(|queue| queue.end().0).sum();
        self.topics.iter().map(|(topic, queues)| (topic.clone(), count(queues))).collect()
    }

    /// Adds the entry for message number `offset`. Like Apache, it ignores a number that is taken.
    pub(crate) fn push(&mut self, topic: &str, id: u32, offset: QueueOffset, entry: Entry) {
        let batch = self.batches + 1;
        let (topic, queue) = self.entry(topic, id);
        if offset < queue.end() {
            return;
        }
        let was_filed = queue.filed == queue.end();
        if offset > queue.end() {
            queue.skip_to(offset, entry.offset);
        }
        queue.tail.reserve(queue.expected.saturating_sub(queue.tail.len()));
        queue.tail.push(entry);
        if std::mem::replace(&mut queue.last_batch, batch) != batch {
            let arrival = QueueId { topic: topic.clone(), queue: id };
            self.arrivals.push(arrival);
        }
        self.unfiled_entries += 1;
        self.unfiled_queues += usize::from(was_filed);
    }

    /// How many entries are waiting for their files, beyond those that are left to gather.
    pub(crate) fn backlog(&self) -> usize {
        let gathering = self.unfiled_queues.saturating_sub(FEW_QUEUES) * WORTH_A_WRITE;
        self.unfiled_entries.saturating_sub(gathering.min(MAX_GATHERED))
    }

    /// A gap in a queue is filled in memory, so an offset that makes a large one needs something to vouch for it.
    pub(crate) fn is_in_reach(&self, topic: &str, id: u32, offset: QueueOffset) -> bool {
        /// More than a whole log file can hold.
        const MAX_GAP: u64 = 1 << 24;
        /// Leaves room to count on, in the bytes by which a queue's files are named.
        const MAX_OFFSET: u64 = 1 << 58;
        let end = self.end(topic, id);
        offset.0 <= MAX_OFFSET && (end.0 == 0 || offset - end <= MAX_GAP)
    }

    /// Makes sure that a queue goes on from `end` at the least, as of log offset `at`.
    pub(crate) fn raise_end(&mut self, topic: &str, id: u32, end: QueueOffset, at: LogOffset) {
        if !self.is_in_reach(topic, id, end) {
            tracing::warn!(
                "the state at offset {at} has queue {id} of {topic} end at {end}, which is ignored as too far"
            );
        } else if end > self.end(topic, id) {
            self.entry(topic, id).1.skip_to(end, at);
        }
    }

    pub(crate) fn raise_start(&mut self, id: &QueueId, start: QueueOffset) {
        if let Some(queue) = self.get_mut(id) {
            queue.start = queue.start.max(start);
        }
    }

    pub(crate) fn delete(&mut self, topic: Name) {
        self.topics.swap_remove(&topic);
        self.deleted.push(topic);
    }

    pub(crate) fn take_arrivals(&mut self) -> Vec<QueueId> {
        self.batches += 1;
        let capacity = self.arrivals.len();
        std::mem::replace(&mut self.arrivals, Vec::with_capacity(capacity))
    }

    /// The queues that have entries which are not in files yet, and their ends.
    pub(crate) fn unfiled_ends(&self) -> Vec<(QueueId, QueueOffset)> {
        let behind = self.iter().filter(|(.., queue)| queue.filed < queue.end());
        behind.map(|(topic, id, queue)| (QueueId { topic: topic.clone(), queue: id }, queue.end())).collect()
    }

    /// The entries that are in files, and have not expired.
    pub(crate) fn filed_range(&mut self, id: &QueueId) -> Option<Range<QueueOffset>> {
        self.get_mut(id).map(|queue| queue.start..queue.filed)
    }

    /// Copies of those entries, but for topics that have been deleted since.
    pub(crate) fn unfiled(&mut self, ends: &[(QueueId, QueueOffset)]) -> Vec<Unfiled> {
        let copy = |(id, end): &(QueueId, QueueOffset)| {
            let queue = self.get_mut(id)?;
            let entries = queue.tail(queue.filed..*end).to_vec();
            Some(Unfiled { id: id.clone(), start: queue.start, from: queue.filed, entries })
        };
        ends.iter().filter_map(copy).collect()
    }

    /// Notes that these entries are in their files, and lets go of those that readers can see.
    pub(crate) fn note_filed(&mut self, written: &[Unfiled], visible: LogOffset) {
        for Unfiled { id, from, entries, .. } in written {
            if let Some(queue) = self.get_mut(id) {
                queue.filed = *from + entries.len() as u64;
                // In few sizes, so that one tail's memory fits the next.
                queue.expected = (entries.len() + entries.len() / 4).next_power_of_two().min(WORTH_A_WRITE);
                let kept_from = queue.filed.min(queue.end_before(visible));
                queue.tail = queue.tail.split_off((kept_from - queue.tail_start) as usize);
                queue.tail_start = kept_from;
                self.unfiled_entries = self.unfiled_entries.saturating_sub(entries.len());
            }
        }
    }

    pub(crate) fn recount_unfiled(&mut self) {
        let counts = self.iter().map(|(.., queue)| (queue.end() - queue.filed) as usize).filter(|count| *count > 0);
        (self.unfiled_queues, self.unfiled_entries) =
            counts.fold((0, 0), |(queues, entries), count| (queues + 1, entries + count));
    }

    /// `None` also if the topic was deleted since its files were last written: this would be another queue.
    fn get_mut(&mut self, id: &QueueId) -> Option<&mut Queue> {
        self.topics.get_mut(&id.topic).filter(|_| !self.deleted.contains(&id.topic))?.get_mut(&id.queue)
    }

    #[inline]
    fn entry(&mut self, topic: &str, id: u32) -> (&Name, &mut Queue) {
        let place = self.seek(topic).unwrap_or_else(|| self.topics.insert_full(topic.into(), BTreeMap::new()).0);
        let (topic, queues) = self.topics.get_index_mut(place).expect("it was just found or inserted");
        (topic, queues.entry(id).or_default())
    }

    #[inline]
    fn seek(&mut self, topic: &str) -> Option<usize> {
        if self.topics.get_index(self.latest).is_none_or(|(name, _)| **name != *topic) {
            self.latest = self.topics.get_index_of(topic)?;
        }
        Some(self.latest)
    }
}
