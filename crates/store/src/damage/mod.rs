//! Damage to the log of a store that is in use, and its repair from other replicas.
//!
//! A **hole** is a range of the log with no whole record in it. This module keeps the list of those found. `locate`
//! finds where one starts and ends, `chunk` is what replicas show each other, and `repair` writes over a hole.
//! The store asks nobody itself: its owner takes holes from the list, and brings the chunks.

mod chunk;
mod locate;
mod repair;
mod unrecovered;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use sprocket_protocol::LogOffset;
use sprocket_state::State;
use sprocket_sync::Mutex;

pub use chunk::{LogComparison, RepairChunk};
pub use locate::Hole;

use self::locate::{Locator, Place};
use crate::{Error, Result, Store};

/// More are found again once these are repaired.
const MAX_LISTED: usize = 1024;

#[derive(Default)]
pub(crate) struct LogDamage {
    list: Mutex<List>,
    has_replicas: AtomicBool,
    on_found: OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// Counts the times that the log was cut or thrown away. After one, an offset may stand for another record.
    cuts: AtomicU64,
    /// Set in a store that could not be recovered: where its snapshot is.
    unrecovered_from: Option<LogOffset>,
}

#[derive(Default)]
struct List {
    /// From each start to its end. These are only hints: the log is read again before anything is written.
    holes: BTreeMap<LogOffset, LogOffset>,
    repaired_records: u64,
    lost: VecDeque<Range<LogOffset>>,
    lost_count: u64,
}

/// The counts are since the store was opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DamageReport {
    /// Where the holes start that are not repaired yet.
    pub offsets: Vec<LogOffset>,
    pub repaired_records: u64,
    /// The latest of the ranges that no replica had. They are padding now.
    pub lost: Vec<Range<LogOffset>>,
    pub lost_count: u64,
}

impl LogDamage {
    pub(crate) fn note_cut(&self, end: LogOffset) {
        self.cuts.fetch_add(1, Ordering::Relaxed);
        self.list.lock().holes.retain(|start, _| *start < end);
    }

    pub(crate) fn cuts(&self) -> u64 {
        self.cuts.load(Ordering::Relaxed)
    }

    fn is_listed(&self, offset: LogOffset) -> bool {
        self.list.lock().holes.range(..=offset).next_back().is_some_and(|(_, end)| offset < *end)
    }
}

impl Store {
    pub fn damage(&self) -> DamageReport {
        let offsets = self.suspected_holes().into_iter().map(|hole| hole.start).collect();
        let List { repaired_records, ref lost, lost_count, .. } = *self.damage.list.lock();
        DamageReport { offsets, repaired_records, lost: lost.iter().cloned().collect(), lost_count }
    }

    /// Whether a damaged record may be whole elsewhere. If so, pending work waits for its repair and is not dropped.
    pub fn set_has_replicas(&self, has_replicas: bool) {
        self.damage.has_replicas.store(has_replicas, Ordering::Relaxed);
    }

    /// Has `wake` called whenever a hole is found. Only the first call counts.
    pub fn on_damage(&self, wake: impl Fn() + Send + Sync + 'static) {
        let _ = self.damage.on_found.set(Box::new(wake));
    }

    /// Where holes were found, for [`Self::confirm_hole`].
    pub fn suspected_holes(&self) -> Vec<Range<LogOffset>> {
        let holes = &mut self.damage.list.lock().holes;
        holes.retain(|start, _| *start >= self.log.start.get());
        holes.iter().map(|(start, end)| *start..*end).collect()
    }

    pub fn is_awaiting_repair(&self, offset: LogOffset) -> bool {
        self.damage.is_listed(offset)
    }

    /// The first hole that is left in a range. With `None` the range is taken off the list. Waits for the disk.
    pub fn confirm_hole(&self, range: Range<LogOffset>) -> Result<Option<Hole>> {
        let hole = Locator::new(self).first_hole(range.clone())?;
        if hole.is_none() {
            self.damage.list.lock().holes.remove(&range.start);
        }
        Ok(hole)
    }

    /// The hole that `offset` lies in, if it does.
    pub(crate) fn hole_at(&self, offset: LogOffset) -> Result<Option<Range<LogOffset>>> {
        Ok(Locator::new(self).first_hole(offset..offset + 1)?.map(|hole| hole.range))
    }

    pub(crate) fn note_damage(&self, hole: Range<LogOffset>) {
        let holes = &mut self.damage.list.lock().holes;
        let is_new = !holes.contains_key(&hole.start);
        if is_new && holes.len() >= MAX_LISTED {
            return;
        }
        holes.entry(hole.start).and_modify(|end| *end = hole.end.max(*end)).or_insert(hole.end);
        if is_new {
            let (path, Range { start, end }) = (self.log.path(hole.start), hole);
            tracing::error!("the commit log is damaged from offset {start} to {end}, in {}", path.display());
            self.damage.on_found.get().inspect(|wake| wake());
        }
    }

    /// Finds out why the record at `offset` could not be read, and lists the hole if there is one.
    #[cold]
    pub(crate) fn explain(&self, offset: LogOffset, error: Error) -> Error {
        if !(matches!(error, Error::DamagedLog { .. }) || error.is_gone()) {
            return error;
        }
        if !self.damage.is_listed(offset) {
            match Locator::new(self).locate(offset) {
                Ok(Place::Hole(hole)) => self.note_damage(hole.range),
                Ok(Place::Padding(_)) => return Error::LostRecord(offset),
                // It may have been repaired just now.
                Ok(Place::Record(start)) if start == offset => {}
                Ok(Place::Record(_) | Place::Blank(_) | Place::Outside) => return error,
                Err(failure) => return failure,
            }
        }
        if self.has_replicas() { Error::AwaitingRepair { path: self.log.path(offset), offset } } else { error }
    }

    /// Fails if the range has a hole, which is then listed. Waits for the disk.
    pub fn check_log(&self, range: Range<LogOffset>) -> Result<()> {
        let Some(Hole { range, .. }) = Locator::new(self).first_hole(range)? else { return Ok(()) };
        self.note_damage(range.clone());
        Err(self.explain(range.start, self.log.damaged(range.start, "no whole record starts here")))
    }

    /// As much of the state as checking a record needs. It is a copy, so that senders do not wait for the check.
    pub(crate) fn crc_policy(&self) -> State {
        State { without_record_crc: self.state().without_record_crc.clone(), ..State::default() }
    }

    pub(crate) fn has_replicas(&self) -> bool {
        self.damage.has_replicas.load(Ordering::Relaxed)
    }
}
