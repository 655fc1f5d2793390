//! One group's progress through one queue by POP.
//!
//! ```text
//!           floor                            next
//!   done      │ leased │ done │ waiting │ …   │   never looked at
//! ```
//!
//! A message before `next` is either done with, or **pending**: it has a [`Lease`], which may have run out. The floor
//! is the group's offset.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sprocket_protocol::{LogOffset, Millis, QueueOffset};

use super::change::PopStep;
use super::lease::{Lease, MessageGroup, Run};
use super::runs::Runs;
use crate::CowMap;

/// How many of a queue's messages may wait for earlier ones of their groups.
pub const MAX_LOOK_AHEAD: u64 = 1 << 16;
const RUNS_PER_ROW: usize = 512;

/// A clone takes constant time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueLeases {
    next: QueueOffset,
    runs: Runs,
    /// Pending messages before this have left the queue, or are about to. A pull cannot reach them, so the floor is not
    /// held back for them.
    copied_until: QueueOffset,
    /// Where those are now.
    copies: CowMap<QueueOffset, LogOffset>,
}

/// What a receipt is good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiptStatus {
    Valid(Lease),
    /// The message will not be delivered again.
    Done,
    Stale,
}

/// What an ordered pop does with a message that it sees for the first time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Deliver(MessageGroup),
    Wait(MessageGroup),
}

/// Some of what has changed in a queue since the last snapshot.
#[derive(Debug, Serialize, Deserialize)]
pub struct LeaseRow {
    next: QueueOffset,
    copied_until: QueueOffset,
    runs: Vec<(QueueOffset, Option<Run>)>,
    copies: Vec<(QueueOffset, Option<LogOffset>)>,
}

impl QueueLeases {
    /// With nothing pending.
    pub fn at(next: QueueOffset) -> Self {
        Self { next, ..Self::default() }
    }

    pub fn next(&self) -> QueueOffset {
        self.next
    }

    pub fn floor(&self) -> QueueOffset {
        self.runs.first_from(self.copied_until).map_or(self.next, |(run, _)| run.start.max(self.copied_until))
    }

    pub fn pending(&self) -> u64 {
        self.runs.counts.all
    }

    /// It takes a walk over them all.
    pub fn count_invisible(&self, now: Millis) -> u64 {
        self.runs.iter().filter(|(_, lease)| lease.is_invisible(now)).map(|(run, _)| run.end - run.start).sum()
    }

    pub fn get(&self, offset: QueueOffset) -> Option<Lease> {
        self.runs.get(offset)
    }

    /// In the queue's order.
    pub fn iter(&self) -> impl Iterator<Item = (QueueOffset, Lease)> {
        self.runs.iter().flat_map(each_message)
    }

    pub fn copy_of(&self, offset: QueueOffset) -> Option<LogOffset> {
        self.copies.get(&offset).copied()
    }

    /// Whether the group's offset is past this message although it is pending.
    pub fn is_before_floor(&self, offset: QueueOffset) -> bool {
        offset < self.copied_until
    }

    pub fn copies(&self) -> impl Iterator<Item = (QueueOffset, LogOffset)> {
        self.copies.iter().map(|(offset, copy)| (*offset, *copy))
    }

    /// The messages that may be delivered again. Taking any number from the front keeps each message group in order.
    pub fn due(&self, now: Millis) -> impl Iterator<Item = (QueueOffset, Lease)> {
        self.runs.due(now).flat_map(each_message)
    }

    /// The first time from `time` on at which a message falls due. It is exact only if none is due before.
    pub fn first_due_from(&self, time: Millis) -> Option<Millis> {
        self.runs.first_due_from(time)
    }

    pub fn status(&self, offset: QueueOffset, popped_at: Millis) -> ReceiptStatus {
        match self.get(offset) {
            Some(lease) if lease.popped_at == popped_at && !lease.is_waiting() => ReceiptStatus::Valid(lease),
            None if offset < self.next => ReceiptStatus::Done,
            _ => ReceiptStatus::Stale,
        }
    }

    /// Whether an earlier message of the lease's group has gone to another consumer since.
    pub fn is_overtaken(&self, lease: Lease) -> bool {
        self.runs.of_group(lease.message_group).next().is_some_and(|(_, first)| first.popped_at != lease.popped_at)
    }

    /// Whether an earlier message of its message group is pending.
    pub fn is_behind(&self, offset: QueueOffset, group: MessageGroup) -> bool {
        self.runs.of_group(group).next().is_some_and(|(first, _)| first.start < offset)
    }

    /// Whether an ordered pop can get no further in the queue until something is acknowledged.
    pub fn is_blocked(&self) -> bool {
        self.runs.counts.unordered > 0 || self.runs.has_group(MessageGroup::WHOLE_QUEUE)
    }

    /// Decides on the next messages, given their groups, and delivers at most `room` of them. It stops at the first that
    /// can neither be delivered nor passed.
    pub fn take_in_order(&self, groups: impl Iterator<Item = MessageGroup>, mut room: usize) -> Vec<Turn> {
        let (mut turns, mut waiting, is_blocked) = (Vec::new(), self.runs.counts.waiting, self.is_blocked());
        for group in groups {
            match self.runs.has_group(group) {
                _ if is_blocked || room == 0 || (group == MessageGroup::WHOLE_QUEUE && self.pending() > 0) => break,
                true if waiting >= MAX_LOOK_AHEAD => break,
                true => waiting += 1,
                false => room -= 1,
            }
            turns.push(if self.runs.has_group(group) { Turn::Wait(group) } else { Turn::Deliver(group) });
        }
        // Nothing else is pending then, so none of them waits.
        if turns.contains(&Turn::Deliver(MessageGroup::WHOLE_QUEUE)) {
            turns.fill(Turn::Deliver(MessageGroup::WHOLE_QUEUE));
        }
        turns
    }

    pub(crate) fn apply(&mut self, step: &PopStep) {
        match step {
            PopStep::Advance(range) if range.start == self.next => self.next = range.end.max(range.start),
            PopStep::Advance(_) => {}
            &PopStep::Lease { first, count, lease } => {
                let end = QueueOffset(first.0.saturating_add(count.into())).min(self.next);
                if first < end {
                    self.runs.put(first..end, lease);
                }
            }
            PopStep::Finish(range) => self.finish(range.clone()),
        }
    }

    pub(crate) fn note_copy(&mut self, offset: QueueOffset, copy: LogOffset) {
        if self.get(offset).is_some() {
            self.copies.insert(offset, copy);
            self.copied_until = self.copied_until.max(offset + 1);
        }
    }

    /// A pull consumer has read up to here. Its late commit must not take back what has been popped since.
    pub(crate) fn commit(&mut self, offset: QueueOffset) {
        self.finish(self.copied_until..offset);
        self.next = self.next.max(offset);
    }

    /// The messages that have left the queue stay pending, as no offset leads back to them.
    pub(crate) fn reset(&mut self, offset: QueueOffset) {
        self.copied_until = self.copied_until.min(offset);
        self.finish(self.copied_until..self.next);
        self.next = offset;
    }

    /// The rows that turn `earlier` into this. There is at least one.
    pub(crate) fn rows_changed_since<'a>(&'a self, earlier: Option<&'a Self>) -> impl Iterator<Item = LeaseRow> {
        let mut runs = CowMap::changes_between(earlier.map(|it| &it.runs.by_last), Some(&self.runs.by_last));
        let mut copies = CowMap::changes_between(earlier.map(|it| &it.copies), Some(&self.copies));
        let rows = std::iter::repeat_with(move || LeaseRow {
            next: self.next,
            copied_until: self.copied_until,
            runs: runs.by_ref().take(RUNS_PER_ROW).map(|it| (*it.key, it.after.copied())).collect(),
            copies: copies.by_ref().take(RUNS_PER_ROW).map(|it| (*it.key, it.after.copied())).collect(),
        });
        let needed = rows.enumerate().take_while(|(index, row)| *index == 0 || row.runs.len() + row.copies.len() > 0);
        needed.map(|(_, row)| row)
    }

    pub(crate) fn put_row(&mut self, LeaseRow { next, copied_until, runs, copies }: LeaseRow) {
        (self.next, self.copied_until) = (next, copied_until);
        runs.into_iter().for_each(|(last, run)| self.runs.set(last, run));
        copies.into_iter().for_each(|(offset, copy)| self.copies.set(offset, copy));
    }

    fn finish(&mut self, range: Range<QueueOffset>) {
        self.runs.cut(range.clone());
        while let Some((&offset, _)) = self.copies.first_from(&range.start).filter(|(at, _)| **at < range.end) {
            self.copies.remove(&offset);
        }
    }
}

fn each_message((run, lease): (Range<QueueOffset>, Lease)) -> impl Iterator<Item = (QueueOffset, Lease)> {
    (run.start.0..run.end.0).map(move |offset| (QueueOffset(offset), lease))
}
