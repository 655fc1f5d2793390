//! Consume queues: for each queue of each topic, where its messages lie in the log.
//!
//! This is the part in memory: each queue's bounds, and its newest entries until they are written out in bulk.

mod entry;
pub(crate) mod files;

use std::ops::Range;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use sprocket_protocol::{LogOffset, Name, QueueOffset};
use sprocket_state::CowMap;

pub use entry::Entry;
pub(crate) use files::{ENTRY_SIZE, QueueFiles, Unsynced};

/// Writing to this many queues' files at every flush costs little.
const FEW_QUEUES: usize = 256;
/// Opening and writing a file costs as much as several sends, so each further queue may gather this many entries.
const WORTH_A_WRITE: usize = 64;
const MAX_GATHERED: usize = 2 << 20;

/// Each queue's first and next offset, by topic and queue.
pub type QueueRanges = CowMap<Name, CowMap<u32, Range<QueueOffset>>>;

/// The topics whose files have yet to be removed, and how many times each has been deleted meanwhile.
pub(crate) type Deletions = CowMap<Name, u64>;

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
    id: u32,
    /// Whether it is in [`Queues::outdated`].
    is_range_outdated: bool,
    pub(crate) start: QueueOffset,
    /// Entries before this are in the files.
    flushed: QueueOffset,
    /// Entries from this on are in `tail`. It passes neither `flushed` nor an entry that is not visible yet.
    pub(crate) tail_start: QueueOffset,
    tail: Vec<Entry>,
    /// How many entries will gather, going by the last flush. Thousands of short tails would each regrow in steps.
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

    fn unflushed_count(&self) -> usize {
        (self.end() - self.flushed) as usize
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
            (self.start, self.flushed, self.tail_start) = (end, last, last);
            self.tail.push(Entry::filler(LogOffset(0)));
        } else {
            self.tail.resize((end - self.tail_start) as usize, Entry::filler(at));
        }
    }
}

/// Entries on their way to a queue's files.
pub(crate) struct Unflushed {
    pub(crate) id: QueueId,
    /// The queue's start: slots before it need no real entry.
    start: QueueOffset,
    pub(crate) from: QueueOffset,
    entries: Vec<Entry>,
}

/// Nothing here walks all queues: those that need work are listed when they come to need it.
#[derive(Default)]
pub(crate) struct Queues {
    /// Each topic's queues that have been written, in order.
    topics: IndexMap<Name, Vec<Queue>, RandomState>,
    /// Where the topic that was written last is likely to be. A record needs it twice, and a batch for each record.
    latest: usize,
    deleted: Deletions,
    /// Right for all queues but the `outdated` ones. Keeping it so at every send would cost too much.
    ranges: QueueRanges,
    outdated: Vec<QueueId>,
    /// The queues that have entries which are not in files, but for those that are being written now.
    unflushed: Vec<QueueId>,
    unflushed_entries: usize,
    /// How many queues those are in.
    unflushed_queues: usize,
    /// The queues written in the present batch, and how many batches came before it.
    arrivals: Vec<QueueId>,
    batches: u64,
}

/// Where a queue is among its topic's, or belongs.
#[inline]
fn position(queues: &[Queue], id: u32) -> Result<usize, usize> {
    match queues.get(id as usize) {
        Some(queue) if queue.id == id => Ok(id as usize),
        _ => queues.binary_search_by_key(&id, |queue| queue.id),
    }
}

#[inline]
fn find(queues: &[Queue], id: u32) -> Option<&Queue> {
    position(queues, id).ok().map(|index| &queues[index])
}

fn find_mut(queues: &mut [Queue], id: u32) -> Option<&mut Queue> {
    position(queues, id).ok().map(|index| &mut queues[index])
}

impl Queues {
    pub(crate) fn restore(ranges: &QueueRanges) -> Self {
        let queue = |(&id, &Range { start, end }): (&u32, &Range<QueueOffset>)| Queue {
            id,
            start,
            flushed: end,
            tail_start: end,
            ..Queue::default()
        };
        let topics = ranges.iter().map(|(topic, ranges)| {
            let mut queues = Vec::with_capacity(ranges.len());
            queues.extend(ranges.iter().map(queue));
            (topic.clone(), queues)
        });
        Self { topics: topics.collect(), ranges: ranges.clone(), ..Self::default() }
    }

    pub(crate) fn get(&self, topic: &str, queue: u32) -> Option<&Queue> {
        find(self.topics.get(topic)?, queue)
    }

    pub(crate) fn end(&self, topic: &str, queue: u32) -> QueueOffset {
        self.get(topic, queue).map_or(QueueOffset(0), Queue::end)
    }

    /// The same, but quicker for a queue that is about to be written.
    #[inline]
    pub(crate) fn end_to_append(&mut self, topic: &str, queue: u32) -> QueueOffset {
        self.seek(topic).and_then(|place| find(&self.topics[place], queue)).map_or(QueueOffset(0), Queue::end)
    }

    pub(crate) fn of_topic(&self, topic: &str) -> impl Iterator<Item = (u32, &Queue)> {
        self.topics.get(topic).into_iter().flatten().map(|queue| (queue.id, queue))
    }

    /// It takes time for each queue that has changed since the last call. See `Store::lock_for_ranges`.
    pub(crate) fn ranges(&mut self) -> QueueRanges {
        self.update_ranges(usize::MAX);
        self.ranges.clone()
    }

    pub(crate) fn outdated_ranges(&self) -> usize {
        self.outdated.len()
    }

    pub(crate) fn update_ranges(&mut self, most: usize) {
        for id in self.outdated.drain(self.outdated.len().saturating_sub(most)..) {
            if let Some(queue) = self.topics.get_mut(&id.topic).and_then(|queues| find_mut(queues, id.queue)) {
                queue.is_range_outdated = false;
                self.ranges.get_or_default(&id.topic).insert(id.queue, queue.start..queue.end());
            }
        }
    }

    /// Adds the entry for message number `wanted`, or else the next, and returns that number. Like Apache, it ignores a
    /// number that is taken.
    #[inline]
    pub(crate) fn push(&mut self, topic: &str, id: u32, wanted: Option<QueueOffset>, entry: Entry) -> QueueOffset {
        let (batch, mut is_arrival, mut offset) = (self.batches + 1, false, QueueOffset(0));
        let place = self.change(topic, id, |queue| {
            offset = wanted.unwrap_or(queue.end());
            if offset < queue.end() {
                return;
            }
            if offset > queue.end() {
                queue.skip_to(offset, entry.offset);
            }
            queue.tail.reserve(queue.expected.saturating_sub(queue.tail.len()));
            queue.tail.push(entry);
            is_arrival = std::mem::replace(&mut queue.last_batch, batch) != batch;
        });
        if is_arrival {
            self.arrivals.push(QueueId { topic: self.topics.keys()[place].clone(), queue: id });
        }
        offset
    }

    pub(crate) fn unflushed_queues(&self) -> usize {
        self.unflushed_queues
    }

    /// How many entries are waiting for their files, beyond those that are left to gather.
    pub(crate) fn backlog(&self) -> usize {
        let gathering = self.unflushed_queues.saturating_sub(FEW_QUEUES) * WORTH_A_WRITE;
        self.unflushed_entries.saturating_sub(gathering.min(MAX_GATHERED))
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
            self.change(topic, id, |queue| queue.skip_to(end, at));
        }
    }

    pub(crate) fn raise_start(&mut self, id: &QueueId, start: QueueOffset) {
        if self.get_mut(id).is_some() {
            self.change(&id.topic, id.queue, |queue| queue.start = queue.start.max(start));
        }
    }

    pub(crate) fn delete(&mut self, topic: Name) {
        for queue in self.topics.swap_remove(&topic).into_iter().flatten() {
            self.unflushed_entries -= queue.unflushed_count();
            self.unflushed_queues -= usize::from(queue.unflushed_count() > 0);
        }
        self.ranges.remove(&topic);
        *self.deleted.get_or_default(&topic) += 1;
    }

    pub(crate) fn deleted(&self) -> &Deletions {
        &self.deleted
    }

    /// Notes that the files are gone of a topic that had been deleted this many times.
    pub(crate) fn note_removed(&mut self, topic: &Name, times: u64) {
        if self.deleted.get(topic) == Some(&times) {
            self.deleted.remove(topic);
        }
    }

    pub(crate) fn take_arrivals(&mut self) -> Vec<QueueId> {
        self.batches += 1;
        let capacity = self.arrivals.len();
        std::mem::replace(&mut self.arrivals, Vec::with_capacity(capacity))
    }

    /// The queues that have entries which are not in files yet. Each must be written, or put back.
    pub(crate) fn take_unflushed(&mut self) -> Vec<QueueId> {
        let capacity = self.unflushed.len();
        std::mem::replace(&mut self.unflushed, Vec::with_capacity(capacity))
    }

    pub(crate) fn put_back_unflushed(&mut self, ids: Vec<QueueId>) {
        self.unflushed.extend(ids);
    }

    /// The entries that are in files, and have not expired.
    pub(crate) fn flushed_range(&mut self, id: &QueueId) -> Option<Range<QueueOffset>> {
        self.get_mut(id).map(|queue| queue.start..queue.flushed)
    }

    /// Copies of the entries that are not in files, but for topics that have been deleted since.
    pub(crate) fn unflushed<'a>(&mut self, ids: impl Iterator<Item = &'a QueueId>) -> Vec<Unflushed> {
        let copy = |id: &QueueId| {
            let queue = self.get_mut(id).filter(|queue| queue.unflushed_count() > 0)?;
            let entries = queue.tail(queue.flushed..queue.end()).to_vec();
            Some(Unflushed { id: id.clone(), start: queue.start, from: queue.flushed, entries })
        };
        ids.filter_map(copy).collect()
    }

    /// Notes that these entries are in their files, and lets go of those that readers can see.
    pub(crate) fn note_flushed(&mut self, written: &[Unflushed], visible: LogOffset) {
        for Unflushed { id, from, entries, .. } in written {
            if let Some(queue) = self.get_mut(id) {
                queue.flushed = *from + entries.len() as u64;
                // In few sizes, so that one tail's memory fits the next.
                queue.expected = (entries.len() + entries.len() / 4).next_power_of_two().min(WORTH_A_WRITE);
                let kept_from = queue.flushed.min(queue.end_before(visible));
                queue.tail = queue.tail.split_off((kept_from - queue.tail_start) as usize);
                queue.tail_start = kept_from;
                if queue.unflushed_count() > 0 {
                    self.unflushed.push(id.clone());
                } else {
                    self.unflushed_queues -= 1;
                }
                self.unflushed_entries -= entries.len();
            }
        }
    }

    /// `None` also if the topic was deleted since its files were last written: this would be another queue.
    fn get_mut(&mut self, id: &QueueId) -> Option<&mut Queue> {
        find_mut(self.topics.get_mut(&id.topic).filter(|_| !self.deleted.contains_key(&id.topic))?, id.queue)
    }

    /// Moves a queue's start or end up, and lists the work that follows from that. Returns the topic's place.
    #[inline]
    fn change(&mut self, topic: &str, id: u32, change: impl FnOnce(&mut Queue)) -> usize {
        let place = self.seek(topic).unwrap_or_else(|| self.topics.insert_full(topic.into(), Vec::new()).0);
        let (topic, queues) = self.topics.get_index_mut(place).expect("it was just found or inserted");
        let index = position(queues, id).unwrap_or_else(|index| {
            // Many topics are only ever written in one queue.
            queues.reserve_exact(usize::from(queues.is_empty()));
            queues.insert(index, Queue { id, ..Queue::default() });
            index
        });
        let queue = &mut queues[index];
        let before = queue.unflushed_count();
        change(queue);
        self.unflushed_entries += queue.unflushed_count() - before;
        if before == 0 && queue.unflushed_count() > 0 {
            self.unflushed_queues += 1;
            self.unflushed.push(QueueId { topic: topic.clone(), queue: id });
        }
        if !std::mem::replace(&mut queue.is_range_outdated, true) {
            self.outdated.push(QueueId { topic: topic.clone(), queue: id });
        }
        place
    }

    #[inline]
    fn seek(&mut self, topic: &str) -> Option<usize> {
        if self.topics.get_index(self.latest).is_none_or(|(name, _)| **name != *topic) {
            self.latest = self.topics.get_index_of(topic)?;
        }
        Some(self.latest)
    }
}
