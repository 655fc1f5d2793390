//! Moving what was derived into its files (a flush), and making it durable with a snapshot (a checkpoint).

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sprocket_protocol::{LogOffset, Millis};

use crate::export::Exported;
use crate::keys::{KeyIndex, SlotSums};
use crate::queues::{Deletions, Unsynced};
use crate::sequencer_state::SequencerState;
use crate::snapshot::{SavedTables, Snapshot};
use crate::timers::{Run, RunInfo, merge_runs};
use crate::{QueueId, Result, Store};

/// This bounds what a restart has to replay.
const CHECKPOINT_EVERY_BYTES: u64 = 256 << 20;
/// A checkpoint writes and syncs a page of every queue that has grown. For each this many, it waits a period longer.
const QUEUES_PER_PERIOD: usize = 4096;
const MAX_PERIODS: usize = 8;
const QUEUES_AT_ONCE: usize = 256;
const SAVE_MARK_EVERY: u64 = 500;

#[derive(PartialEq, Eq)]
enum Extent {
    All,
    /// Leaves queue entries in memory while they are spread too thinly over too many queues.
    Backlog,
}

/// The bookkeeping of the derived files. Holding it is the right to change them.
pub(crate) struct Derived {
    pub(crate) keys: Arc<KeyIndex>,
    pub(crate) unsynced: Unsynced,
    pub(crate) exported: Exported,
    /// With `None`, the next checkpoint writes all of the snapshot's tables, and not only their changes.
    pub(crate) saved_tables: Option<SavedTables>,
    /// The snapshot's offset, if there is one and it is still of use.
    pub(crate) checkpointed: Option<LogOffset>,
    /// The last checkpoint's snapshot, while a failover could still cut the log before it. A flush voids it.
    pub(crate) uncommitted: Option<Snapshot>,
    pub(crate) expirable: Option<PlannedCut>,
    pub(crate) trimmed_to: LogOffset,
    /// Set by a trim: the next checkpoint has files to remove.
    pub(crate) has_expired: bool,
    pub(crate) saved_mark: LogOffset,
    checkpointed_at: Millis,
    mark_saved_at: Millis,
}

/// Retention can delete the files before `cut` once the log is committed up to `needed`.
pub(crate) struct PlannedCut {
    pub(crate) cut: LogOffset,
    pub(crate) needed: LogOffset,
    /// Before the log's first pop, a cut need not be announced in it. Such a one is planned anew if that pop comes.
    pub(crate) allows_for_leases: bool,
}

impl Derived {
    pub(crate) fn new(keys: Arc<KeyIndex>, now: Millis) -> Self {
        Self {
            keys,
            unsynced: Unsynced::default(),
            exported: Exported::default(),
            saved_tables: None,
            checkpointed: None,
            uncommitted: None,
            expirable: None,
            trimmed_to: LogOffset(0),
            has_expired: false,
            saved_mark: LogOffset(0),
            checkpointed_at: now,
            mark_saved_at: now,
        }
    }
}

impl Store {
    /// Does whatever upkeep is due. Call it several times a second, from a thread that may block.
    pub fn maintain(&self, now: Millis) -> Result<()> {
        self.files.check_running()?;
        self.log.restore_from(LogOffset(0))?;
        self.keep_locked()?;
        self.log.unmap_before(self.recent_from());
        let checked = self.check_space();
        let mut derived = self.derived.lock();
        self.drawing_on_reserve(|| self.save_snapshot(&mut derived, self.committed()))?;
        let checked = checked.and(self.export_large_tables(&mut derived.exported, now));
        let newest = derived.uncommitted.as_ref().map(|snapshot| snapshot.offset).or(derived.checkpointed);
        let behind = self.log.written.get() - newest.unwrap_or_default();
        let periods =
            (self.sequencing.lock().tables.queues.unflushed_queues() / QUEUES_PER_PERIOD).clamp(1, MAX_PERIODS) as u64;
        let waited = Duration::from_millis(now.abs_diff(derived.checkpointed_at));
        let is_time = waited / periods as u32 >= self.config.checkpoint_interval;
        if behind / periods >= CHECKPOINT_EVERY_BYTES || (is_time && (behind > 0 || derived.has_expired)) {
            (derived.checkpointed_at, derived.mark_saved_at) = (now, now);
            return self.checkpoint_with(&mut derived);
        }
        if now.abs_diff(derived.mark_saved_at) >= SAVE_MARK_EVERY {
            derived.mark_saved_at = now;
            self.drawing_on_reserve(|| self.save_synced_mark(&mut derived))?;
            self.undo_apaches_false_start(&mut derived)?;
        }
        drop(derived);
        self.flush_derived_beyond(self.config.flush_threshold()).and(checked)
    }

    /// Makes everything sequenced so far durable, with all that is derived from it.
    pub fn checkpoint(&self) -> Result<()> {
        self.checkpoint_with(&mut self.derived.lock())
    }

    pub(crate) fn checkpoint_with(&self, derived: &mut Derived) -> Result<()> {
        self.checkpoint_within(derived, || self.committed())
    }

    /// A checkpoint that counts at once, because the store cannot do without it.
    pub(crate) fn base_checkpoint(&self, derived: &mut Derived) -> Result<()> {
        self.checkpoint_within(derived, || LogOffset(u64::MAX))
    }

    fn checkpoint_within(&self, derived: &mut Derived, committed: impl Fn() -> LogOffset) -> Result<()> {
        self.drawing_on_reserve(|| {
            let trimmed_to = derived.trimmed_to;
            let (mut snapshot, timers) = self.flush_derived_with(derived, Extent::All, |sequencing| Snapshot {
                offset: sequencing.batch.end(),
                trimmed_to,
                last_stored_at: sequencing.tables.last_stored_at,
                geometry: self.config.geometry,
                state: sequencing.tables.state.clone(),
                ahead: sequencing.tables.ahead.clone(),
                has_missed_records: sequencing.tables.has_missed_records,
                queues: sequencing.tables.queues.ranges(),
                index: Vec::new(),
                slot_sums: SlotSums::new(),
                timers: Vec::new(),
                held_bytes: Some(sequencing.tables.held_bytes.clone()),
                table_file: None,
            })?;

            self.write()?;
            self.log.restore_from(LogOffset(0))?;
            self.reserve_ahead();
            self.log.sync()?;
            self.save_synced_mark(derived)?;
            self.queue_files.sync(&mut derived.unsynced)?;
            derived.keys.save()?;
            derived.keys.sum_one_file()?;
            (snapshot.index, snapshot.slot_sums) = (derived.keys.headers(), derived.keys.slot_sums());
            snapshot.timers = timers;
            derived.uncommitted = Some(snapshot);
            self.save_snapshot(derived, committed())
        })
    }

    /// Ends a checkpoint. A cut before the snapshot would take a rebuild from the whole log.
    fn save_snapshot(&self, derived: &mut Derived, committed: LogOffset) -> Result<()> {
        let Some(snapshot) = derived.uncommitted.take_if(|snapshot| snapshot.offset <= committed) else {
            return Ok(());
        };
        snapshot.save(&self.files, &self.layout, &mut derived.saved_tables)?;
        self.remove_unlisted(derived, &snapshot)?;
        self.export(&snapshot, &mut derived.exported)?;
        derived.checkpointed = Some(snapshot.offset);
        Ok(())
    }

    /// For work that appends much, and may wait: it does not outrun maintenance.
    pub(crate) fn flush_if_backlogged(&self) -> Result<()> {
        self.flush_derived_beyond(self.config.max_backlog())
    }

    /// Flushes, if this many derived entries are still in memory once it is our turn.
    fn flush_derived_beyond(&self, backlog: usize) -> Result<()> {
        let is_due = || self.sequencing.lock().tables.backlog() >= backlog;
        if let Some(mut derived) = is_due().then(|| self.derived.lock()).filter(|_| is_due()) {
            return self.drawing_on_reserve(|| self.flush_derived(&mut derived));
        }
        self.note_backlog();
        Ok(())
    }

    fn note_backlog(&self) {
        let sequencing = self.sequencing.lock();
        self.space_flags
            .is_backlogged
            .store(sequencing.tables.backlog() >= self.config.max_backlog(), Ordering::Relaxed);
    }

    pub(crate) fn flush_derived(&self, derived: &mut Derived) -> Result<()> {
        self.flush_derived_with(derived, Extent::Backlog, |_| ()).map(drop)
    }

    /// Writes out what is derived up to one instant. Returns what `capture` saw then, and the timer runs.
    fn flush_derived_with<T>(
        &self,
        derived: &mut Derived,
        extent: Extent,
        capture: impl FnOnce(&mut SequencerState) -> T,
    ) -> Result<(T, Vec<RunInfo>)> {
        self.files.check_running()?;
        derived.uncommitted = None;
        // Keys that a failed flush left are dealt with first, so that they cannot pile up out of the backlog's sight.
        derived.keys.absorb()?;
        if extent == Extent::All {
            // Before the key index is locked too.
            drop(self.lock_for_ranges());
        }
        let (mut unflushed, deleted, runs, captured) = derived.keys.enqueue(|| {
            let mut sequencing = self.sequencing.lock();
            let queues = &mut sequencing.tables.queues;
            let unflushed =
                if extent == Extent::All || queues.backlog() > 0 { queues.take_unflushed() } else { Vec::new() };
            let (deleted, runs) = (queues.deleted().clone(), sequencing.tables.timers.freeze());
            (std::mem::take(&mut sequencing.tables.keys), (unflushed, deleted, runs, capture(&mut sequencing)))
        });

        let unsynced = &mut derived.unsynced;
        let flushed =
            self.remove_deleted(&deleted, unsynced).and_then(|()| self.flush_queues(&mut unflushed, unsynced));
        flushed.inspect_err(|_| self.sequencing.lock().tables.queues.put_back_unflushed(unflushed))?;
        derived.keys.absorb()?;
        let timers = self.flush_timers(runs)?;
        self.note_backlog();
        Ok((captured, timers))
    }

    fn remove_deleted(&self, deleted: &Deletions, unsynced: &mut Unsynced) -> Result<()> {
        if !deleted.is_empty() {
            // Files go only once no crash can bring their topic back.
            self.write()?;
            self.log.sync()?;
        }
        for (topic, times) in deleted {
            self.queue_files.remove_topic(topic, unsynced)?;
            self.sequencing.lock().tables.queues.note_removed(topic, *times);
        }
        Ok(())
    }

    /// A few at a time, so that senders never wait for a copy of all entries, nor memory holds one. If it fails, `ids`
    /// has the queues that are left.
    fn flush_queues(&self, ids: &mut Vec<QueueId>, unsynced: &mut Unsynced) -> Result<()> {
        // A topic that was deleted and made again can be listed twice.
        ids.sort_unstable_by(|one, other| other.cmp(one));
        ids.dedup();
        while !ids.is_empty() {
            let rest = ids.len().saturating_sub(QUEUES_AT_ONCE);
            let unflushed = self.sequencing.lock().tables.queues.unflushed(ids[rest..].iter().rev());
            for entries in &unflushed {
                if !self.queue_files.write(entries, unsynced)? {
                    self.report_damaged_entry(&entries.id.topic, entries.id.queue, entries.from);
                }
            }
            self.sequencing.lock().tables.queues.note_flushed(&unflushed, self.visible.get());
            ids.truncate(rest);
        }
        Ok(())
    }

    fn flush_timers(&self, runs: Vec<Run>) -> Result<Vec<RunInfo>> {
        let last_number = self.sequencing.lock().tables.timers.last_number;
        let (mut listed, merged) = merge_runs(&self.files, &self.layout.timers, last_number, runs)?;
        let merged_info = merged.as_ref().map(|run| run.info);
        self.sequencing.lock().tables.timers.note_merged(&listed, merged);
        listed.extend(merged_info);
        Ok(listed)
    }

    /// Recovery cuts nothing before this mark, and reports damage there instead.
    pub(crate) fn save_synced_mark(&self, derived: &mut Derived) -> Result<()> {
        let synced = self.log.synced.get();
        if synced != derived.saved_mark {
            self.files.save(&self.layout.synced_mark, &synced)?;
            derived.saved_mark = synced;
        }
        Ok(())
    }

    /// Removes the derived files that only earlier snapshots needed.
    fn remove_unlisted(&self, derived: &mut Derived, snapshot: &Snapshot) -> Result<()> {
        self.remove_timer_runs_but(&snapshot.timers)?;
        if derived.has_expired {
            self.queue_files.remove_expired(&snapshot.queues, &mut derived.unsynced)?;
            derived.keys.remove_all_but(&snapshot.index)?;
            derived.has_expired = false;
        }
        Ok(())
    }

    pub(crate) fn remove_timer_runs_but(&self, kept: &[RunInfo]) -> Result<()> {
        self.files.remove_numbered_but(&self.layout.timers, |number| kept.iter().any(|run| run.number == number))
    }
}
