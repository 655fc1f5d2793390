//! Deriving the timer index again from the log, once a run is found damaged.
//!
//! Any record can settle a timer, so that reads the whole log. It is done in steps, into a draft beside the index.
//! Only the last step holds up checkpoints: it swaps the draft for the runs, as a merge of them all would.

use sprocket_protocol::LogOffset;
use sprocket_state::{IndexedProperties, State};

use super::merge::write_merged;
use super::{Run, merge_runs};
use crate::sequencer_state::{MemTables, settled_by};
use crate::{Error, Result, Store};

/// In log files of the usual size, 32 MiB.
const STEPS_PER_LOG_FILE: u64 = 32;

pub(crate) struct Draft {
    /// The draft is void once the index no longer has this, as after the log is cut.
    damaged: Run,
    /// Only its timers are filled in.
    tables: MemTables,
    /// The first record that it has not seen.
    next: LogOffset,
}

impl Store {
    /// Does a step of deriving the timer index again, if it is damaged. Returns whether to call again at once.
    ///
    /// Call it now and then, from a thread that may block. A failure is logged, and a later call goes on from there.
    /// A damaged record is waited for: it may be what settled a timer.
    pub fn rebuild_timer_index(&self) -> bool {
        let draft = &mut *self.timer_draft.lock();
        let outcome = self.advance_draft(draft);
        if let Err(failure) = &outcome {
            tracing::error!("the timer index is damaged, and cannot be derived again yet: {failure}");
        }
        if matches!(outcome, Err(Error::DamagedTimers { .. })) {
            *draft = None;
        }
        outcome.unwrap_or(false)
    }

    pub(crate) fn damaged_timer_runs(&self) -> Vec<Run> {
        self.sequencing.lock().tables.timers.runs.iter().filter(|run| run.is_damaged()).cloned().collect()
    }

    fn advance_draft(&self, slot: &mut Option<Draft>) -> Result<bool> {
        let (damaged, directory) = (self.damaged_timer_runs(), &self.layout.timers_draft);
        let is_of_use = |draft: &Draft| {
            draft.next >= self.log.start.get() && damaged.iter().any(|run| run.shares_file_with(&draft.damaged))
        };
        if slot.take_if(|draft| !is_of_use(draft)).is_some() {
            self.files.remove(directory)?;
        }
        let draft = match (slot.as_mut(), damaged.first()) {
            (Some(draft), _) => draft,
            (None, Some(damaged)) => slot.insert(self.begin_draft(damaged.clone())?),
            (None, None) => return Ok(false),
        };
        let step_end = draft.next + self.log.file_size / STEPS_PER_LOG_FILE;
        if step_end < self.log.written.get() {
            return self.fill_draft(draft, step_end).map(|()| true);
        }

        let mut derived = self.derived.lock();
        let mut sequencing = self.sequencing.lock();
        sequencing.tables.timers.freeze();
        let (end, last_number) = (sequencing.batch.end(), sequencing.tables.timers.last_number);
        drop(sequencing);
        self.write()?;
        self.fill_draft(draft, end)?;
        let merged = write_merged(&self.files, &self.layout.timers, last_number, draft.tables.timers.freeze(), false)?;
        self.sequencing.lock().tables.timers.note_merged(&[], merged);
        (*slot, derived.uncommitted) = (None, None);
        self.scrub.note_repaired(format_args!("the timer index was damaged, and is derived again"));
        self.files.remove(directory)?;
        self.checkpoint_with(&mut derived).map(|()| false)
    }

    fn begin_draft(&self, damaged: Run) -> Result<Draft> {
        self.files.remove(&self.layout.timers_draft)?;
        self.files.create_directory(&self.layout.timers_draft)?;
        let next = self.state().own_from.max(self.log.start.get());
        Ok(Draft { damaged, tables: MemTables::new(State::default()), next })
    }

    /// Shows the draft the records that start before `end`.
    fn fill_draft(&self, Draft { tables, next, .. }: &mut Draft, end: LogOffset) -> Result<()> {
        let directory = &self.layout.timers_draft;
        let mut following = self.log.written.get();
        self.scan(*next, |record| {
            if record.placement.log_offset >= end {
                following = record.placement.log_offset;
                return Ok(false);
            }
            let indexed = IndexedProperties::of(record.message.properties);
            tables.follow_timers(record, &indexed, settled_by(record, &indexed));
            *next = record.end();
            if tables.timers.in_memory() >= self.config.flush_threshold() {
                let (kept, merged) = merge_runs(&self.files, directory, 0, tables.timers.freeze())?;
                tables.timers.note_merged(&kept, merged);
                let is_kept = |number| tables.timers.runs.iter().any(|run| run.info.number == number);
                self.files.remove_numbered_but(directory, is_kept)?;
            }
            Ok(true)
        })?;
        *next = following.max(*next);
        Ok(())
    }
}
