//! Bringing consumers back who have read a tail that the log has lost. See [`sprocket_state::UncleanRestarts`].

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_state::{Change, Reader};
use sprocket_sync::Mutex;

use crate::disk::FileId;
use crate::files::if_found;
use crate::lookup::partition_point;
use crate::sequencer_state::SequencerState;
use crate::{Error, Result, Sequencer, Store};

const MAX_UNRECORDED: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Rejoins {
    /// Whether the log is known to hold all that any consumer has read.
    is_log_whole: AtomicBool,
    has_led: AtomicBool,
    /// Those that the log could not take, as on a slave. Each is with the last restart before it.
    unrecorded: Mutex<BTreeSet<(LogOffset, Reader)>>,
}

/// What a master of a whole log leaves in `sprocket/closed` when it stops. Any other clean stop leaves `null`.
#[derive(PartialEq, Serialize, Deserialize)]
struct Closed {
    /// In a store that was restored from a copy, the snapshot is another file.
    snapshot: Option<FileId>,
    end: LogOffset,
}

impl Rejoins {
    pub(crate) fn note_log_is_whole(&self, is_whole: bool) {
        self.is_log_whole.store(is_whole, Ordering::Relaxed);
    }
}

impl SequencerState {
    fn last_restart(&self) -> Option<LogOffset> {
        self.unrecorded_restart.or(self.tables.state.restarts.ends.last().copied())
    }
}

impl Sequencer<'_> {
    /// A log whose feature level has no such record forgets the restart, and consumers' offsets are believed.
    pub(crate) fn record_restart(&mut self, end: LogOffset) -> Result<()> {
        match self.change(&Change::UncleanRestart(end)) {
            Ok(()) | Err(Error::FeatureLevel { .. }) => self.sequencing.unrecorded_restart = None,
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Store {
    /// Whether any reader may have to rejoin.
    pub fn has_unclean_restarts(&self) -> bool {
        self.sequencing.lock().last_restart().is_some()
    }

    pub fn must_rejoin(&self, reader: &Reader) -> bool {
        self.first_missed(reader).is_some()
    }

    /// Where a reader that pulls `from` here has to go instead. With `None` it has rejoined. May wait for the disk.
    pub fn rejoin(&self, reader: &Reader, from: QueueOffset, now: Millis) -> Result<Option<QueueOffset>> {
        let Some(restart) = self.first_missed(reader) else { return Ok(None) };
        let end = self.queue_end_at(&reader.topic, reader.queue, restart)?;
        if from > end {
            return Ok(Some(end));
        }
        self.note_rejoined(reader, now);
        Ok(None)
    }

    /// Notes that the reader's offset is one of the present log.
    pub fn note_rejoined(&self, reader: &Reader, now: Millis) {
        if self.sequencer(now).and_then(|mut to| to.change(&Change::Rejoined(reader.clone()))).is_err()
            && let Some(restart) = self.sequencing.lock().last_restart()
        {
            let mut unrecorded = self.replica.rejoins.unrecorded.lock();
            if unrecorded.len() == MAX_UNRECORDED {
                unrecorded.pop_first();
            }
            unrecorded.insert((restart, reader.clone()));
        }
    }

    /// Where a reader has to go whose offset is beyond the queue's end. That offset is of some other log, so it may
    /// have seen nothing that this master has stored. May wait for the disk.
    pub fn first_of_term(&self, topic: &str, queue: u32) -> Result<QueueOffset> {
        let term_start = self.sequencing.lock().term_start;
        self.queue_end_at(topic, queue, term_start)
    }

    fn first_missed(&self, reader: &Reader) -> Option<LogOffset> {
        let sequencing = self.sequencing.lock();
        let missed = sequencing.tables.state.restarts.first_missed(reader).or(sequencing.unrecorded_restart)?;
        let last = (sequencing.last_restart()?, reader.clone());
        (!self.replica.rejoins.unrecorded.lock().contains(&last)).then_some(missed)
    }

    /// The first message that is stored at or after `offset`, as far as the queue has it.
    pub(crate) fn queue_end_at(&self, topic: &str, queue: u32, offset: LogOffset) -> Result<QueueOffset> {
        self.despite_removals(|| {
            let bounds = self.bounds(topic, queue);
            partition_point(bounds.start, bounds.end, |at| {
                let entry = self.entries_from_disk(topic, queue, |_| at..at + 1)?.pop();
                Ok::<_, Error>(entry.is_none_or(|entry| entry.offset < offset))
            })
        })
    }

    /// The restart is recorded before the next append, so that merely opening a store does not change its log.
    pub(crate) fn note_term_begins(&self, sequencing: &mut SequencerState, end: LogOffset, is_elected: bool) {
        let rejoins = &self.replica.rejoins;
        // A replica set's first election is no reason for doubt.
        if !rejoins.is_log_whole.swap(true, Ordering::Relaxed) || (is_elected && end > LogOffset(0)) {
            sequencing.unrecorded_restart.get_or_insert(end);
        }
        rejoins.has_led.store(true, Ordering::Relaxed);
        rejoins.unrecorded.lock().clear();
        sequencing.term_start = end;
    }

    /// A restart that is not recorded yet is noted again by the next term.
    pub(crate) fn note_term_ends(&self) {
        if self.sequencing.lock().unrecorded_restart.take().is_some() {
            self.replica.rejoins.note_log_is_whole(false);
        }
    }

    /// Whether the store is as a master left it that stopped cleanly. One of format 1 has no way to say that it is not.
    pub(crate) fn is_as_closed(&self, end: LogOffset) -> Result<bool> {
        let expected = Some(self.as_closed(end)?);
        match self.files.load::<Option<Closed>>(&self.layout.closed) {
            Err(Error::DamagedFile { .. }) => Ok(false),
            closed => Ok(closed?.is_none_or(|closed| closed == expected)),
        }
    }

    pub(crate) fn note_closed(&self) -> Result<()> {
        self.note_term_ends();
        let Rejoins { is_log_whole, has_led, .. } = &self.replica.rejoins;
        let is_whole = is_log_whole.load(Ordering::Relaxed) && has_led.load(Ordering::Relaxed);
        let closed = is_whole.then(|| self.as_closed(self.log.written.get())).transpose()?;
        self.files.save(&self.layout.closed, &closed)
    }

    fn as_closed(&self, end: LogOffset) -> Result<Closed> {
        Ok(Closed { snapshot: if_found(self.files.id(&self.layout.snapshot))?, end })
    }
}
