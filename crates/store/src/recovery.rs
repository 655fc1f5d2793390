//! Bringing memory and the derived files in line with the log: load the snapshot, replay what follows it, and cut
//! off what is torn. Opening a store and truncating one are the same thing, but for where the replay stops.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::atomic::Ordering;

use sprocket_protocol::record::{Record, RecordCrc};
use sprocket_protocol::{LogOffset, Millis, Name};
use sprocket_state::IndexedProperties;

use crate::checkpoint::Derived;
use crate::export::Exported;
use crate::log::{Unchecked, looks_torn};
use crate::queues::Queues;
use crate::sequencer_state::{MemTables, SequencerState};
use crate::snapshot::Snapshot;
use crate::timers::{Run, Timers};
use crate::{Error, Result, Store};

/// How the last broker on this store stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    Clean,
    Unclean,
}

/// How far a replay must get, and how far it may.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    /// What lies before this was synced. A bad record there is damage; a bad record after it is a torn tail.
    pub(crate) durable: LogOffset,
    pub(crate) limit: LogOffset,
}

impl Extent {
    const WHOLE_LOG: LogOffset = LogOffset(u64::MAX);

    /// Only a replay at opening follows a crash, and only that has no limit.
    fn may_be_torn_at(self, offset: LogOffset) -> bool {
        self.limit == Self::WHOLE_LOG && offset >= self.durable
    }
}

impl Store {
    /// Drops everything from `offset` on, as if it had never been appended. The dropped bytes are set aside.
    ///
    /// The owner makes sure that nothing else uses the store meanwhile, and never cuts into what is committed.
    /// If this fails once it has begun, the store takes no writes until it is opened again.
    pub fn truncate(&self, offset: LogOffset, now: Millis) -> Result<()> {
        let _settling = self.settling.lock();
        let written = self.write()?;
        if self.has_replicas() {
            // A hole would halt the replay. Found now, it is repaired before the next attempt.
            let replayed_from = self.derived.lock().checkpointed.filter(|snapshot| *snapshot <= offset);
            self.check_log(replayed_from.unwrap_or_default()..offset)?;
        }
        if offset != written && !self.is_boundary(offset)? {
            return Err(Error::NotABoundary(offset));
        }
        self.recover_until(offset, now)
    }

    fn recover_until(&self, offset: LogOffset, now: Millis) -> Result<()> {
        self.stop_appends();
        self.write()?;
        self.recover(Stop::Unclean, Some(offset), now).map_err(|error| self.files.halt(error))
    }

    /// Derives everything again from the whole log, as [`Self::truncate`] does if the cut is before the snapshot.
    pub fn derive_again(&self, now: Millis) -> Result<()> {
        let end = self.write()?;
        self.check_log(LogOffset(0)..end)?;
        // A rebuild starts from the newest image before the synced mark.
        self.checkpoint()?;
        self.discard_snapshot(&mut self.derived.lock())?;
        let _settling = self.settling.lock();
        self.recover_until(end, now)
    }

    pub(crate) fn recover(&self, stop: Stop, limit: Option<LogOffset>, now: Millis) -> Result<()> {
        let mut derived = self.derived.lock();
        let snapshot = or_warn(Snapshot::load(&self.files, &self.layout))?;
        let mark = or_warn(self.files.load(&self.layout.synced_mark))?;
        (derived.saved_mark, derived.uncommitted, derived.expirable) = (mark.unwrap_or_default(), None, None);
        let known_durable = mark.max(snapshot.as_ref().map(|snapshot| snapshot.offset));
        let (is_opening, limit) = (limit.is_none(), limit.unwrap_or(Extent::WHOLE_LOG));
        let extent = Extent { durable: known_durable.unwrap_or_default().min(limit), limit };
        self.log.check_files(known_durable.map(|_| extent.durable))?;
        self.log.synced.set(extent.durable.max(self.log.start.get()));

        let snapshot = snapshot.filter(|snapshot| {
            let state_at = snapshot.ahead.as_ref().map_or(snapshot.offset, |ahead| ahead.at);
            self.log.start.get() <= snapshot.offset && state_at <= limit
        });
        if known_durable > Some(limit) {
            // The marks come down first, or a crash would make the cut look like damage.
            if snapshot.is_none() {
                self.discard_snapshot(&mut derived)?;
            }
            self.save_synced_mark(&mut derived)?;
        }
        let lacks_held_bytes = snapshot.as_ref().is_some_and(|snapshot| snapshot.held_bytes.is_none());
        let resumed = snapshot.map(|snapshot| self.resume(snapshot, stop, extent, &mut derived)).transpose()?.flatten();
        let end = resumed.map_or_else(|| self.rebuild(extent, &mut derived), Ok)?;
        if !is_opening && end < limit {
            // Nothing has crashed, so this is no torn tail.
            return Err(self.log.damaged(end, "the record cannot be read back"));
        }
        if is_opening && self.is_tail_for_replicas(end)? {
            return Err(self.log.damaged(end, "the record is bad, and whole ones follow it"));
        }

        let has_tail = self.drawing_on_reserve(|| self.log.set_aside(end, &self.layout.set_aside, now))?;
        self.replica.has_cut_tail.fetch_or(has_tail && is_opening, Ordering::Relaxed);
        self.damage.note_cut(end);
        self.reach(end);
        self.log.cut(end)?;
        if is_opening && known_durable.is_some() {
            self.log.write_again_from(extent.durable)?;
        }
        self.log.recovered.set(end);
        derived.exported = Exported::default();
        if derived.trimmed_to < self.log.start.get() {
            self.trim(self.log.start.get(), &mut derived)?;
        }
        drop(derived);
        self.replica.rejoins.note_log_is_whole(stop == Stop::Clean && self.is_as_closed(end)?);
        self.go_on_from(end);
        // Whatever fails here is reported when that work is delivered or carried.
        if let Some(Ok(costs)) = (is_opening && lacks_held_bytes).then(|| self.carrying_costs(end)) {
            self.sequencing.lock().tables.held_bytes = costs;
        }
        if self.is_leading() { self.begin_term(None, now) } else { Ok(()) }
    }

    /// Replays from a snapshot, and returns the log's end. `None` if the derived files do not match the snapshot.
    fn resume(
        &self,
        snapshot: Snapshot,
        stop: Stop,
        extent: Extent,
        derived: &mut Derived,
    ) -> Result<Option<LogOffset>> {
        let give_up = |cause: &dyn Display| {
            tracing::warn!("rebuilding queues and indexes from the log, because {cause}");
            Ok(None)
        };
        if snapshot.geometry != self.config.geometry {
            return give_up(&"the sizes set for their files have changed");
        }
        let is_restored = derived.keys.restore_with_sums(&snapshot.index, &snapshot.slot_sums, stop == Stop::Clean);
        if self.files.check_running().is_err() {
            // A roll-back that failed to sync looks done in the page cache, so the next process must start afresh.
            self.files.remove(&self.layout.snapshot)?;
        }
        if !is_restored? {
            return give_up(&"a file of the key index is missing or damaged");
        }
        self.remove_timer_runs_but(&snapshot.timers)?;
        let runs = snapshot.timers.iter().map(|info| Run::open(&self.files, &self.layout.timers, *info));
        let Some(runs) = runs.collect::<Result<Option<Vec<_>>>>()? else {
            return give_up(&"a file of the timer index is missing or damaged");
        };
        let incomplete = self.queue_files.incomplete_topics(&snapshot.queues, snapshot.offset)?;
        if stop == Stop::Unclean {
            self.queue_files.cut_back_to(&snapshot.queues, &mut derived.unsynced)?;
            // The last checkpoint may not have got as far as removing what had expired.
            derived.has_expired = true;
        }
        // A topic that the log goes on to delete may have lost its files already.
        let deletions = match snapshot.ahead.is_none() && !snapshot.state.is_mirrored() {
            true => self.deletions(&incomplete, &snapshot, extent)?,
            false => BTreeMap::new(),
        };
        if let Some(topic) = incomplete.iter().find(|topic| !deletions.contains_key(*topic)) {
            return give_up(&format_args!("a queue file of topic {topic} is missing or damaged"));
        }

        (derived.checkpointed, derived.trimmed_to) = (Some(snapshot.offset), snapshot.trimmed_to);
        let (queues, timers) = (Queues::restore(&snapshot.queues), Timers::new(runs));
        let Snapshot { last_stored_at, ahead, has_missed_records, state, .. } = snapshot;
        let held_bytes = snapshot.held_bytes.unwrap_or_default();
        *self.sequencing.lock() = SequencerState::new(MemTables {
            queues,
            timers,
            last_stored_at,
            ahead,
            has_missed_records,
            held_bytes,
            ..MemTables::new(state)
        });
        let end = self.replay(snapshot.offset, extent, derived, |tables, record| {
            match deletions.get(record.message.topic) {
                // Its queue has no files for a flush to add to.
                Some(deleted_at) if record.placement.log_offset < *deleted_at => tables.apply_unlisted(record),
                _ => tables.apply(record, &IndexedProperties::of(record.message.properties), &self.config),
            }
        });
        end.map(Some)
    }

    /// Where a replay from `snapshot` will first delete each of `topics`, if it will.
    fn deletions(
        &self,
        topics: &BTreeSet<Name>,
        snapshot: &Snapshot,
        extent: Extent,
    ) -> Result<BTreeMap<Name, LogOffset>> {
        let mut deletions = BTreeMap::new();
        let (mut walker, mut state) = (self.log.walk_from(snapshot.offset), snapshot.state.clone());
        while deletions.len() < topics.len()
            && let (at, Ok(record)) = walker.next(&state)?
            && at < extent.limit
        {
            let effects = state.apply(&record, &IndexedProperties::of(record.message.properties))?;
            if let Some(topic) = effects.deleted_topic.filter(|topic| topics.contains(topic)) {
                deletions.entry(topic).or_insert(at);
            }
        }
        Ok(deletions)
    }

    /// Hands each good record from `from` on to `apply`, and returns where they end.
    pub(crate) fn replay(
        &self,
        from: LogOffset,
        extent: Extent,
        derived: &mut Derived,
        mut apply: impl FnMut(&mut MemTables, &Record<'_>) -> Result<()>,
    ) -> Result<LogOffset> {
        let mut walker = self.log.walk_from(from);
        let mut sequencing = self.sequencing.lock();
        loop {
            let (at, record) = walker.next(&sequencing.tables.state)?;
            if at >= extent.limit {
                return Ok(extent.limit);
            }
            let record = match record {
                Ok(record) => record,
                Err(cause) if at < extent.durable => return Err(self.log.damaged(at, cause)),
                Err(_) => return Ok(at),
            };
            if extent.may_be_torn_at(at) && at < sequencing.tables.state.own_from && looks_torn(&record) {
                return Ok(at);
            }
            if !is_in_reach(&record, &sequencing.tables)
                && sequencing.tables.state.record_crc_at(at) == RecordCrc::Absent
            {
                return Err(self.log.damaged(at, "the record's queue offset is far beyond its queue's end"));
            }
            apply(&mut sequencing.tables, &record)?;
            if sequencing.tables.backlog() >= 4 * self.config.flush_threshold() {
                let removes_files = !sequencing.tables.queues.deleted().is_empty();
                drop(sequencing);
                self.reach(record.end());
                // The flush then relies on a sync of the log.
                if removes_files && self.log.synced.get() < record.end() {
                    self.log.write_again_from(self.log.synced.get())?;
                }
                self.drawing_on_reserve(|| self.flush_derived(derived))?;
                sequencing = self.sequencing.lock();
            }
        }
    }

    /// Notes that the log is written, and may be read, up to `end`.
    pub(crate) fn reach(&self, end: LogOffset) {
        self.sequencing.lock().batch.restart_at(end);
        self.log.written.set(end);
        self.visible.set(end);
    }

    fn is_boundary(&self, offset: LogOffset) -> Result<bool> {
        if !(self.log.start.get()..self.log.written.get()).contains(&offset) {
            return Ok(false);
        }
        let known = self.derived.lock().checkpointed.filter(|known| *known <= offset);
        if known == Some(offset) {
            return Ok(true);
        }
        let mut walker = self.log.walk_from(self.log.file_start(offset).max(known.unwrap_or_default()));
        while let (at, Ok(record)) = walker.next(&Unchecked)?
            && at <= offset
        {
            if at == offset || record.end() == offset {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// For a file that the store can do without.
pub(crate) fn or_warn<T>(loaded: Result<Option<T>>) -> Result<Option<T>> {
    match loaded {
        Err(Error::DamagedFile { path }) => {
            tracing::warn!("{} is damaged; going by the log alone", path.display());
            Ok(None)
        }
        result => result,
    }
}

pub(crate) fn is_in_reach(Record { message, placement, .. }: &Record<'_>, tables: &MemTables) -> bool {
    tables.queues.is_in_reach(message.topic, message.queue, placement.queue_offset)
}
