//! An interval map of leases, which also knows which of them may be delivered, and when.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sprocket_protocol::{Millis, QueueOffset};

use super::lease::{Lease, MessageGroup, Run};
use crate::CowMap;

/// In offsets. An entry for each run, in place of each block, would take half as much memory again.
const BLOCK: u64 = 32;

/// Each run is known by its last offset. Acks tend to come in order, and so shorten a run without moving it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "CowMap<QueueOffset, Run>", into = "CowMap<QueueOffset, Run>")]
pub(super) struct Runs {
    pub(super) by_last: CowMap<QueueOffset, Run>,
    /// The ordered runs, each with its deadline unless it is waiting. In a group, those that wait come last.
    by_group: CowMap<(MessageGroup, QueueOffset), Option<Millis>>,
    /// Each message group's first run, at the latest deadline in the group.
    due_groups: CowMap<(Millis, QueueOffset), ()>,
    /// Each block's first offset, at the earliest deadline of the unordered runs that end in it.
    due_blocks: CowMap<(Millis, QueueOffset), ()>,
    pub(super) counts: Counts,
}

/// In messages.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub(super) all: u64,
    pub(super) waiting: u64,
    pub(super) unordered: u64,
}

impl Runs {
    pub(super) fn get(&self, offset: QueueOffset) -> Option<Lease> {
        self.first_from(offset).filter(|(range, _)| range.start <= offset).map(|(_, lease)| lease)
    }

    /// The first run that ends after `offset`.
    pub(super) fn first_from(&self, offset: QueueOffset) -> Option<(Range<QueueOffset>, Lease)> {
        self.by_last.first_from(&offset).map(|(last, run)| unpack(*last, *run))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Range<QueueOffset>, Lease)> {
        self.by_last.iter().map(|(last, run)| unpack(*last, *run))
    }

    pub(super) fn of_group(&self, group: MessageGroup) -> impl Iterator<Item = (Range<QueueOffset>, Lease)> {
        self.in_group(group).filter_map(|(last, _)| self.first_from(last))
    }

    pub(super) fn has_group(&self, group: MessageGroup) -> bool {
        self.by_group.first_from(&(group, QueueOffset(0))).is_some_and(|((found, _), _)| *found == group)
    }

    /// About the longest overdue first, but a message group's runs together and in order.
    pub(super) fn due(&self, now: Millis) -> impl Iterator<Item = (Range<QueueOffset>, Lease)> {
        let [blocks, groups] = [&self.due_blocks, &self.due_groups]
            .map(|index| index.keys().take_while(move |(due, _)| *due <= now).map(|(_, offset)| *offset));
        let unordered = blocks.flat_map(move |block| {
            let mut runs = Vec::from_iter(self.unordered_in(block).filter(|(_, lease)| lease.deadline <= now));
            runs.sort_by_key(|(_, lease)| lease.deadline);
            runs
        });
        let heads = groups.filter_map(|last| self.get(last));
        unordered.chain(heads.flat_map(|head| self.of_group(head.message_group)))
    }

    /// It may miss the neighbours of a run that is due before `time`.
    pub(super) fn first_due_from(&self, time: Millis) -> Option<Millis> {
        let first = |index: &CowMap<_, _>| index.first_from(&(time, QueueOffset(0))).map(|((due, _), ())| *due);
        first(&self.due_blocks).into_iter().chain(first(&self.due_groups)).min()
    }

    /// `range` has at most 255 messages.
    pub(super) fn put(&mut self, range: Range<QueueOffset>, lease: Lease) {
        self.cut(range.clone());
        let (mut count, before) = (range.end - range.start, range.start.0.checked_sub(1).map(QueueOffset));
        if let Some((&before, &run)) = before.and_then(|before| self.by_last.get_key_value(&before))
            && run.lease() == lease
            && count + run.count() <= u8::MAX.into()
        {
            count += run.count();
            self.set(before, None);
        }
        self.set(QueueOffset(range.end.0 - 1), Some(Run::new(lease, count as u8)));
    }

    pub(super) fn cut(&mut self, range: Range<QueueOffset>) {
        while let Some((run, lease)) =
            self.first_from(range.start).filter(|(run, _)| run.start.max(range.start) < range.end)
        {
            let part = |count: u64| (count > 0).then(|| Run::new(lease, count as u8));
            self.set(QueueOffset(run.end.0 - 1), part(run.end.0.saturating_sub(range.end.0)));
            if run.start < range.start {
                self.set(QueueOffset(range.start.0 - 1), part(range.start - run.start));
            }
        }
    }

    /// Replaces or removes the run that ends at `last`.
    pub(super) fn set(&mut self, last: QueueOffset, run: Option<Run>) {
        // No broker writes such a one, and the arithmetic above relies on that.
        let run = run.filter(|run| last.0 < u64::MAX && (1..=last.0 + 1).contains(&run.count()));
        let before = self.by_last.get(&last).copied();
        before.inspect(|before| self.counts.add(*before, u64::wrapping_sub));
        run.inspect(|run| self.counts.add(*run, u64::wrapping_add));
        match (before.map(Run::lease), run) {
            (Some(before), Some(run)) if before == run.lease() => _ = self.by_last.insert(last, run),
            (before, run) => {
                before.inspect(|before| self.replace(last, *before, None));
                run.inspect(|run| self.replace(last, run.lease(), Some(*run)));
            }
        }
    }

    /// Adds or removes a run with this lease, in all the tables.
    fn replace(&mut self, last: QueueOffset, lease: Lease, run: Option<Run>) {
        let (group, block) = (lease.message_group, QueueOffset(last.0 - last.0 % BLOCK));
        if !group.is_ordered() {
            let others =
                self.unordered_in(block).filter(|(run, _)| run.end != last + 1).map(|(_, it)| it.deadline).min();
            self.by_last.set(last, run);
            if others.is_none_or(|others| lease.deadline < others) {
                others.inspect(|others| self.due_blocks.set((*others, block), run.is_none().then_some(())));
                self.due_blocks.set((lease.deadline, block), run.map(drop));
            }
            return;
        }
        let before = self.head(group);
        self.by_last.set(last, run);
        self.by_group.set((group, last), run.map(|_| (!lease.is_waiting()).then_some(lease.deadline)));
        let after = self.head(group);
        if before != after {
            before.inspect(|head| self.due_groups.set(*head, None));
            after.inspect(|head| self.due_groups.set(*head, Some(())));
        }
    }

    fn unordered_in(&self, block: QueueOffset) -> impl Iterator<Item = (Range<QueueOffset>, Lease)> {
        let runs = self.by_last.range(block..=block + (BLOCK - 1)).map(|(last, run)| unpack(*last, *run));
        runs.filter(|(_, lease)| !lease.message_group.is_ordered())
    }

    /// A message group's entry in `due_groups`. Only one pop's worth of its runs has a deadline.
    fn head(&self, group: MessageGroup) -> Option<(Millis, QueueOffset)> {
        let mut runs = self.in_group(group).peekable();
        let (first, _) = *runs.peek()?;
        let latest = runs.map_while(|(_, deadline)| deadline).max();
        Some((latest.or_else(|| Some(self.by_last.get(&first)?.lease().deadline))?, first))
    }

    fn in_group(&self, group: MessageGroup) -> impl Iterator<Item = (QueueOffset, Option<Millis>)> {
        let runs = self.by_group.range((group, QueueOffset(0))..=(group, QueueOffset(u64::MAX)));
        runs.map(|((_, last), deadline)| (*last, *deadline))
    }
}

fn unpack(last: QueueOffset, run: Run) -> (Range<QueueOffset>, Lease) {
    (QueueOffset(last.0 + 1 - run.count())..last + 1, run.lease())
}

impl Counts {
    fn add(&mut self, run: Run, add: fn(u64, u64) -> u64) {
        let (lease, count) = (run.lease(), run.count());
        self.all = add(self.all, count);
        self.waiting = add(self.waiting, count * u64::from(lease.is_waiting()));
        self.unordered = add(self.unordered, count * u64::from(!lease.message_group.is_ordered()));
    }
}

impl PartialEq for Runs {
    fn eq(&self, other: &Self) -> bool {
        self.by_last == other.by_last
    }
}

impl From<CowMap<QueueOffset, Run>> for Runs {
    fn from(by_last: CowMap<QueueOffset, Run>) -> Self {
        let mut runs = Self::default();
        by_last.iter().for_each(|(last, run)| runs.set(*last, Some(*run)));
        runs
    }
}

impl From<Runs> for CowMap<QueueOffset, Run> {
    fn from(runs: Runs) -> Self {
        runs.by_last
    }
}
