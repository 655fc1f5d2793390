//! What a store does as one of several replicas, whose logs are the same bytes at the same offsets.
//!
//! It either leads and takes appends, or follows and takes copies. Under a Sprocket master the state comes through
//! the log, once a [`StateTransfer`] has given it a start. Under an Apache master the store is a mirror: see `mirror`.

mod copy;
mod files;
mod mirror;
mod state_transfer;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use sprocket_protocol::bodies::{Epoch, FeatureLevel, LogEnd};
use sprocket_protocol::record::RecordCrc;
use sprocket_protocol::{LogOffset, Millis};
use sprocket_state::Change;
use sprocket_sync::Mutex;

pub use copy::LogSlice;
pub use files::ReplicaFile;
pub use mirror::MasterTables;
pub use state_transfer::StateTransfer;

use crate::log::{Calls, Mark};
use crate::owner::Owner;
use crate::rejoin::Rejoins;
use crate::sequencer_state::MemTables;
use crate::{Error, Result, Store, StoreRole};

const NEVER: LogOffset = LogOffset(u64::MAX);

#[derive(Default)]
pub(crate) struct ReplicaState {
    is_leading: AtomicBool,
    /// How far the owner has published. `visible` can be further on, because recovery must move that to the log's end.
    pub(crate) published: Mark,
    /// Readers wait until this much is published.
    readable_from: Mark,
    pub(crate) has_cut_tail: AtomicBool,
    saving_file: Mutex<()>,
    pub(crate) rejoins: Rejoins,
    pub(crate) was_killed: bool,
}

impl ReplicaState {
    pub(crate) fn new(role: StoreRole) -> Self {
        Self { is_leading: (role == StoreRole::Master).into(), ..Self::default() }
    }
}

/// What two replicas compare to find how much of their logs they share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogSummary {
    pub file_size: u64,
    pub start: LogOffset,
    pub end: LogOffset,
    /// Where each elected master began, as far as the state knows.
    pub epochs: BTreeMap<Epoch, LogOffset>,
    /// Where Sprocket last took the log over; `None` while Apache writes it.
    pub own_from: Option<LogOffset>,
    /// The offset of a state transfer that the log has yet to reach.
    #[serde(rename = "seeded_at")]
    pub transferred_state_at: Option<LogOffset>,
    /// Whether the state lacks the effects of lost records, which a state transfer makes up for.
    pub has_missed_records: bool,
    /// As [`Store::max_feature_level`].
    pub max_feature_level: FeatureLevel,
}

impl LogSummary {
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Whether the state is what follows from the log.
    pub fn is_whole(&self) -> bool {
        self.own_from.is_some() && self.transferred_state_at.is_none()
    }

    pub fn log_end(&self) -> LogEnd {
        let last = self.epochs.iter().rfind(|(_, start)| **start < self.end);
        LogEnd { epoch: last.map_or(0, |(epoch, _)| *epoch), offset: self.end }
    }
}

impl Store {
    /// Starts to take appends. A mirror is taken over first, and nothing else may use it meanwhile.
    pub fn lead(&self, epoch: Option<Epoch>, now: Millis) -> Result<()> {
        if self.log_summary().own_from.is_none() {
            self.base_checkpoint(&mut self.derived.lock())?;
            self.replica.is_leading.store(true, Ordering::Release);
            match self.take_over(Owner::Mirror, now) {
                Err(refusal @ Error::TakeOver(_)) => {
                    self.replica.is_leading.store(false, Ordering::Release);
                    return Err(refusal);
                }
                result => result.map_err(|error| self.files.halt(error))?,
            }
            self.stop_appends();
        }
        self.begin_term(epoch, now)?;
        // Slaves must never have an epoch that its own master has lost.
        self.write()?;
        self.log.sync().map(drop)
    }

    /// Refuses appends from now on, writes those that were taken, and returns the log's end.
    pub fn follow(&self) -> Result<LogOffset> {
        self.replica.is_leading.store(false, Ordering::Release);
        self.stop_appends();
        self.note_term_ends();
        self.write()
    }

    pub fn is_leading(&self) -> bool {
        self.replica.is_leading.load(Ordering::Acquire)
    }

    /// `false` while queues may be incomplete, or may show messages that a failover could take back.
    pub fn is_readable(&self) -> bool {
        self.replica.published.get() >= self.replica.readable_from.get()
    }

    pub fn log_summary(&self) -> LogSummary {
        self.log_summary_of(&self.sequencing.lock().tables)
    }

    /// `None` if that would have to wait, as it does for all of a truncation.
    pub fn try_log_summary(&self) -> Option<LogSummary> {
        self.sequencing.try_lock().map(|sequencing| self.log_summary_of(&sequencing.tables))
    }

    fn log_summary_of(&self, tables: &MemTables) -> LogSummary {
        LogSummary {
            file_size: self.log.file_size,
            start: self.log.start.get(),
            end: self.log.written.get(),
            epochs: tables.state.epochs.clone(),
            own_from: (!tables.state.is_mirrored()).then_some(tables.state.own_from),
            transferred_state_at: tables.ahead.as_ref().map(|ahead| ahead.at),
            has_missed_records: tables.has_missed_records,
            max_feature_level: self.max_feature_level_of(&tables.state),
        }
    }

    /// Whether the last broker on this store, of either kind, did not stop cleanly.
    pub fn was_killed(&self) -> bool {
        self.replica.was_killed
    }

    /// Whether opening the store cut something off the log. It was torn, or damaged beyond the synced mark.
    pub fn has_cut_tail(&self) -> bool {
        self.replica.has_cut_tail.load(Ordering::Relaxed)
    }

    /// As [`LogSummary::has_missed_records`].
    pub fn has_missed_records(&self) -> bool {
        self.sequencing.lock().tables.has_missed_records
    }

    /// Fails once a write or a sync has.
    pub fn check_running(&self) -> Result<()> {
        self.files.check_running()
    }

    /// The numbers of the write and of the sync of the log that are under way. One that stays is a disk that hangs.
    pub fn calls_in_progress(&self) -> [Option<u64>; 2] {
        [&self.log.writes, &self.log.syncs].map(Calls::in_progress)
    }

    /// How far no failover will cut the log.
    pub(crate) fn committed(&self) -> LogOffset {
        if self.config.role == StoreRole::Candidate { self.replica.published.get() } else { NEVER }
    }

    /// Readies a sequencer state that has just been derived from the log up to `end`.
    pub(crate) fn go_on_from(&self, end: LogOffset) {
        let mut sequencing = self.sequencing.lock();
        sequencing.reserved = end;
        sequencing.tables.arrive_at(end);
        sequencing.tables.queues.take_arrivals();
        let ReplicaState { published, readable_from, .. } = &self.replica;
        published.set(self.committed().min(end));
        readable_from.set(sequencing.tables.ahead.as_ref().map_or(end, |ahead| ahead.at));
    }

    /// Opens the log to appends, behind the records that a new master owes it.
    pub(crate) fn begin_term(&self, epoch: Option<Epoch>, now: Millis) -> Result<()> {
        let sequencing = self.sequencing.lock();
        if sequencing.tables.ahead.is_some() {
            return Err(Error::UnfinishedCopy { root: self.layout.root.clone() });
        }
        self.replica.is_leading.store(true, Ordering::Release);
        let mut sequencer = self.sequencer_of(sequencing, now);
        // An election's own record must not make an empty log look like one that may have lost something.
        let end = sequencer.sequencing.batch.end();
        let begun = (|| {
            if end == LogOffset(0) {
                sequencer.raise_feature_level(self.first_feature_level())?;
            }
            if epoch.is_some() || !sequencer.state().epochs.is_empty() {
                sequencer.change(&Change::Epoch(epoch))?;
            }
            // Recovery must know which records to expect a checksum on.
            let appends_crc = sequencer.state().record_crc_at(sequencer.sequencing.batch.end()) == RecordCrc::Present;
            if appends_crc != self.config.append_record_crc {
                sequencer.change(&Change::AppendRecordCrc(self.config.append_record_crc))?;
            }
            // A slave that began with less of the log than its master has may lack the last image.
            let lacks_image = sequencer.state().image_at.is_some_and(|image_at| image_at < self.log.start.get());
            // What this master has missed is lost to all now, and a rebuild must come to the same state as it has.
            let has_missed_records = std::mem::take(&mut sequencer.sequencing.tables.has_missed_records);
            if lacks_image || has_missed_records { sequencer.append_image() } else { Ok(()) }
        })();
        self.note_term_begins(&mut sequencer.sequencing, end, epoch.is_some());
        (sequencer.sequencing.is_open, sequencer.sequencing.reading) = (begun.is_ok(), None);
        begun
    }
}
