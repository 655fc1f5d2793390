//! Pending timers, in the order that they fall due.
//!
//! New timers gather in memory, and are merged from time to time into a few sorted files, the runs, so memory does
//! not grow with the number pending. Nothing is ever removed from a run: each notes how far it has been delivered,
//! and a timer is cancelled by a second entry with the same key.

mod merge;
mod rederive;
pub(crate) mod run;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use sprocket_protocol::{JavaHash, LogOffset, Millis};
use sprocket_state::TimerKey;

pub(crate) use merge::{View, merge_runs};
pub(crate) use rederive::Draft as TimerDraft;
pub(crate) use run::{Run, RunInfo};

pub(crate) const FIRST_KEY: TimerKey = TimerKey { due: Millis::MIN, offset: LogOffset(0) };
pub(crate) const LAST_KEY: TimerKey = TimerKey { due: Millis::MAX, offset: LogOffset(u64::MAX) };

/// The key just after this one.
pub(crate) fn after(key: TimerKey) -> TimerKey {
    TimerKey { offset: key.offset + 1, ..key }
}

/// Narrows down the timers that a recall has to read.
pub(crate) fn id_hash(unique_key: &str) -> u32 {
    JavaHash::of(unique_key).0 as u32
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timer {
    pub(crate) key: TimerKey,
    pub(crate) id_hash: u32,
    pub(crate) is_cancelled: bool,
}

pub(crate) struct Timers {
    fresh: BTreeMap<TimerKey, Timer>,
    pub(crate) runs: Vec<Run>,
    /// Of any run so far. The snapshot may name one whose file was removed, and must not find another in its place.
    pub(crate) last_number: u64,
    /// Nothing pending comes before this, apart from what the scheduler has in hand.
    pub(crate) earliest: TimerKey,
    /// How many this process has delivered.
    pub(crate) delivered: u64,
    /// How far delivery has got since [`Self::freeze`], for the run that is being merged meanwhile.
    delivered_until: TimerKey,
    /// How many timers were added, less those that were settled. Only a master can keep this right.
    pub(crate) balance: i64,
    /// For the term that began at this offset, how many more are pending than `balance`, once they have been counted.
    pub(crate) counted: Option<(LogOffset, Arc<OnceLock<i64>>)>,
}

impl Timers {
    pub(crate) fn new(runs: Vec<Run>) -> Self {
        let earliest = if runs.is_empty() { LAST_KEY } else { FIRST_KEY };
        let last_number = runs.iter().map(|run| run.info.number).max().unwrap_or(0);
        Self {
            fresh: BTreeMap::new(),
            runs,
            last_number,
            earliest,
            delivered: 0,
            delivered_until: FIRST_KEY,
            balance: 0,
            counted: None,
        }
    }

    pub(crate) fn add(&mut self, key: TimerKey, id_hash: u32) {
        self.fresh.insert(key, Timer { key, id_hash, is_cancelled: false });
        self.earliest = self.earliest.min(key);
        self.balance += 1;
    }

    pub(crate) fn cancel(&mut self, key: TimerKey) {
        self.balance -= 1;
        if self.fresh.remove(&key).is_none() {
            self.fresh.insert(key, Timer { key, id_hash: 0, is_cancelled: true });
        }
    }

    /// Drops `key` and all before it. A timer that is added later is not affected, however early it is due.
    pub(crate) fn deliver_through(&mut self, key: TimerKey) {
        while self.fresh.first_key_value().is_some_and(|(first, _)| *first <= key) {
            self.fresh.pop_first();
        }
        let untils = self.runs.iter_mut().map(|run| &mut run.info.pending_from).chain([&mut self.delivered_until]);
        untils.for_each(|until| *until = after(key).max(*until));
    }

    pub(crate) fn in_memory(&self) -> usize {
        self.fresh.len()
            + self.runs.iter().filter(|run| run.is_in_memory()).map(|run| run.info.length as usize).sum::<usize>()
    }

    /// The timers within `keys`, to be read without the lock. It ends early rather than copy many from memory.
    pub(crate) fn view(&self, keys: RangeInclusive<TimerKey>) -> View {
        const MAX_COPIED: usize = 1024;
        let fresh: Vec<_> = self.fresh.range(keys.clone()).map(|(_, timer)| *timer).take(MAX_COPIED).collect();
        let last = fresh.get(MAX_COPIED - 1).map_or(*keys.end(), |timer| timer.key);
        View::new(self.runs.iter().cloned().chain(Run::in_memory(fresh)), *keys.start()..=last)
    }

    /// All timers as they are now.
    pub(crate) fn whole_view(&self) -> View {
        let fresh = Run::in_memory(self.fresh.values().copied().collect());
        View::new(self.runs.iter().cloned().chain(fresh), FIRST_KEY..=LAST_KEY)
    }

    /// Makes a run of the fresh timers, and returns the runs that are not used up.
    pub(crate) fn freeze(&mut self) -> Vec<Run> {
        self.runs.extend(Run::in_memory(std::mem::take(&mut self.fresh).into_values().collect()));
        self.runs.retain(|run| run.info.pending_from <= run.info.last);
        self.delivered_until = FIRST_KEY;
        self.runs.clone()
    }

    /// Swaps all but the `kept` runs of the last freeze for the one that they were merged into.
    pub(crate) fn note_merged(&mut self, kept: &[RunInfo], merged: Option<Run>) {
        self.runs.retain(|run| !run.is_in_memory() && kept.iter().any(|kept| kept.number == run.info.number));
        self.runs.extend(merged.map(|mut run| {
            (run.info.pending_from, self.last_number) = (self.delivered_until, run.info.number);
            run
        }));
    }
}
