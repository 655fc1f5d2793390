//! The store's side of a take-over, in the order in which the steps are taken.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use sprocket_protocol::bodies::FeatureLevel;
use sprocket_protocol::names::DELAY_TOPIC;
use sprocket_protocol::record::Message;
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_state::{Effects, IndexedProperties, State};

use super::Internals;
use crate::checkpoint::Derived;
use crate::import::ImportedTables;
use crate::keys::IndexHeader;
use crate::owner::Owner;
use crate::pending::unless_damaged;
use crate::queues::{QueueRanges, Queues};
use crate::recovery::Extent;
use crate::sequencer_state::{MemTables, SequencerState};
use crate::space::Priority;
use crate::timer_checkpoint::TimerCheckpoint;
use crate::{Error, ReplicaFile, Result, Store, StoredRecord};

/// Turns a store in Apache's form into ours. A refusal is an [`Error::TakeOver`], and has changed nothing.
pub trait TakeOver: Sync {
    /// Refuses a directory with files of a kind that Sprocket does not read. It may be empty.
    fn check_layout(&self, store: Internals<'_>) -> Result<()>;

    /// Leaves a master open to appends, and any other store a mirror.
    fn run(&self, store: Internals<'_>, owner: Owner, now: Millis) -> Result<()>;
}

/// What is kept of Apache's files.
pub struct Adoption<'a> {
    /// Queues and the index are derived again from here on.
    pub from: LogOffset,
    /// The end of the last good record.
    pub end: LogOffset,
    /// The ranges in between that hold no good record.
    pub damage: &'a [Range<LogOffset>],
    pub queues: &'a QueueRanges,
    pub index: &'a [IndexHeader],
    /// As of `end`.
    pub state: &'a State,
}

#[derive(Debug, thiserror::Error)]
#[error("{} is in Apache RocketMQ's form; open it with `sprocket_store_tools::open`, which takes it over", .0.display())]
struct NeedsTakeOver(PathBuf);

impl Store {
    pub(crate) fn take_over(&self, owner: Owner, now: Millis) -> Result<()> {
        let refusal = || Error::TakeOver(Box::new(NeedsTakeOver(self.layout.root.clone())));
        self.take_over.ok_or_else(refusal)?.run(Internals(self), owner, now)
    }
}

impl Internals<'_> {
    pub fn import_tables(self) -> Result<ImportedTables> {
        self.0.import_tables()
    }

    /// One more of the tables in `config/`. `None` if neither it nor its `.bak` can be read.
    pub fn import_table<T: DeserializeOwned>(self, name: &str) -> Result<Option<T>> {
        self.0.import_table(name, &mut Vec::new())
    }

    /// `None` if there is none, as under Apache 4.
    pub fn import_timer_checkpoint(self) -> Result<Option<TimerCheckpoint>> {
        Ok(self.files.read(&self.timer_checkpoint_path())?.map(|bytes| TimerCheckpoint::decode(&bytes)))
    }

    /// Replaces whatever an earlier Sprocket left of its own files with an empty layout.
    pub fn reset_own_files(self, owner: Owner) -> Result<()> {
        for stale in [&self.layout.format, &self.layout.snapshot, &self.layout.synced_mark, &self.layout.timers] {
            self.files.remove(stale)?;
        }
        if owner == Owner::Other {
            let files = [ReplicaFile::Replica, ReplicaFile::Overlay, ReplicaFile::Diverged, ReplicaFile::Slaves];
            files.into_iter().try_for_each(|file| self.remove_replica_file(file))?;
            self.files.remove(&self.layout.starting_over)?;
        }
        self.create_layout()
    }

    /// Records who the store belongs to now, durably.
    pub fn set_owner(self, owner: Owner) -> Result<()> {
        self.0.set_owner(owner)
    }

    /// Cuts the log at its end, and loads queues, index and state. After a crash it can be done again.
    pub fn adopt_files(self, adoption: &Adoption<'_>, now: Millis) -> Result<()> {
        // Were Apache started on what a crash leaves, these two make it derive everything again.
        self.mark_running()?;
        self.files.remove(&self.layout.apache_checkpoint)?;
        self.files.sync_directory(&self.layout.root)?;

        self.log.check_files(Some(adoption.end))?;
        self.log.synced.set(adoption.end);
        let mut derived = self.derived.lock();
        self.discard_snapshot(&mut derived)?;
        self.remove_timer_runs_but(&[])?;
        self.derive(adoption, &mut derived)?;
        derived.trimmed_to = self.log.start.get();
        drop(derived);
        self.log.set_aside(adoption.end, &self.layout.set_aside, now)?;
        self.log.cut(adoption.end)?;
        self.log.recovered.set(adoption.end);
        self.go_on_from(adoption.end);
        Ok(())
    }

    /// Ends a slave's take-over.
    pub fn checkpoint_as_mirror(self) -> Result<()> {
        self.sequencing.lock().tables.state.begin_mirroring(self.log.written.get());
        self.base_checkpoint(&mut self.derived.lock())
    }

    /// After a power cut, an offset can be ahead of its queue, and would skip the messages that come next.
    pub fn clamp_offsets(self) {
        let MemTables { state, queues, .. } = &mut self.sequencing.lock().tables;
        let clamp = |topic: &str, offsets: &mut BTreeMap<u32, QueueOffset>| {
            offsets.iter_mut().for_each(|(queue, offset)| *offset = queues.end(topic, *queue).min(*offset));
        };
        clamp(DELAY_TOPIC, &mut state.delays);
        state.offsets.retain(|topic, offsets| {
            clamp(topic, offsets);
            true
        });
    }

    /// Changes the state with no record of it, so only before [`Self::begin_first_term`].
    pub fn edit_state(self, edit: impl FnOnce(&mut State)) {
        edit(&mut self.sequencing.lock().tables.state);
    }

    /// `None` if the record is damaged, which is logged.
    pub fn read_unless_damaged(self, offset: LogOffset) -> Result<Option<StoredRecord>> {
        unless_damaged(self.read_record(offset))
    }

    /// Opens the log to appends.
    pub fn begin_first_term(self, now: Millis) -> Result<()> {
        self.edit_state(|state| {
            // A replica that would drop these leases must be kept out.
            let needed = if state.leases.pending() > 0 { FeatureLevel::SECOND } else { FeatureLevel::FIRST };
            state.feature_level = self.first_feature_level().max(needed);
        });
        self.begin_term(None, now)
    }

    /// Appends a decision, so that Apache too will know that this half message is done with.
    pub fn append_decision(self, half: QueueOffset, now: Millis) -> Result<()> {
        self.sequencer(now)?.note_decided(half, now)
    }

    /// Appends pending work, which is taken even while sends are refused for lack of space.
    pub fn append_pending(self, message: &Message<'_>, now: Millis) -> Result<()> {
        self.flush_if_backlogged()?;
        self.sequencer(now)?.append_as(message, Priority::Essential).map(drop)
    }

    /// Ends a master's take-over: the whole state goes into the log and into a snapshot.
    pub fn checkpoint_as_master(self, now: Millis) -> Result<()> {
        self.append_image(now)?;
        self.publish(self.close_batch()?.end);
        self.base_checkpoint(&mut self.derived.lock())
    }

    /// Replaces Apache's timer wheel, which the adopted timers have made stale.
    pub fn export_timers(self) -> Result<()> {
        self.0.export_timers()
    }

    /// Brings queues and index up to the end of Apache's log.
    fn derive(self, adoption: &Adoption<'_>, derived: &mut Derived) -> Result<()> {
        self.queue_files.cut_back_to(adoption.queues, &mut derived.unsynced)?;
        if !derived.keys.restore(adoption.index, false)? {
            tracing::error!(
                "Apache's key index is damaged; `sprocket store repair` makes its messages findable by key"
            );
            derived.keys.restore(&[], true)?;
        }
        let indexed_to = derived.keys.headers().last().map(|header| header.last_offset);
        let queues = Queues::restore(adoption.queues);
        *self.sequencing.lock() = SequencerState::new(MemTables { queues, ..MemTables::new(adoption.state.clone()) });

        let mut from = adoption.from;
        for gap in adoption.damage.iter().chain([&(adoption.end..adoption.end)]) {
            // Whatever an earlier Sprocket's records say of state and sources, Apache's files decide.
            self.replay(from, Extent { durable: gap.start, limit: gap.start }, derived, |tables, record| {
                let (offset, mut indexed) =
                    (record.placement.log_offset, IndexedProperties::of(record.message.properties));
                if Some(offset) < indexed_to {
                    (indexed.unique_key, indexed.keys) = (None, None);
                }
                if tables.state.keeps(record.message.topic, offset) {
                    tables.index(record, &indexed, Effects::default(), &self.config);
                }
                Ok(())
            })?;
            from = gap.end;
        }
        self.reach(adoption.end);
        Ok(())
    }
}
