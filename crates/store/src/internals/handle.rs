//! The tools' handle on a store, and what several of them do with it.

use std::ops::{Deref, Range};
use std::sync::Arc;

use sprocket_protocol::bodies::{TopicConfig, permission};
use sprocket_protocol::{Millis, QueueOffset};
use sprocket_state::{Change, CommittedOffsets};

use super::TakeOver;
use crate::disk::{Disk, IfMissing};
use crate::files::{Files, if_found};
use crate::layout::Layout;
use crate::log::Log;
use crate::owner::Owner;
use crate::queues::QueueRanges;
use crate::recovery::Stop;
use crate::timer_checkpoint::PendingTimers;
use crate::{Entry, PendingMessage, ReadTier, Result, Store, StoreConfig};

/// A store that has not been recovered. Its tables in memory are empty.
pub struct Unopened(Store);

/// A store, with the operations that only the tools may use.
#[derive(Clone, Copy)]
pub struct Internals<'a>(pub(super) &'a Store);

impl Unopened {
    /// Takes the directory's lock. It creates the directory and the lock file if they are missing.
    pub fn lock(disk: Arc<dyn Disk>, config: StoreConfig, now: Millis) -> Result<Self> {
        Store::lock(disk, config, now).map(Self)
    }

    /// Takes no lock, so a broker may be running. Such a store must only be read.
    pub fn without_lock(disk: Arc<dyn Disk>, config: StoreConfig) -> Result<Self> {
        let (files, layout) = (Arc::new(Files::new(disk)), Layout::new(&config));
        let lock = if_found(files.open(&layout.lock, IfMissing::Fail))?;
        Ok(Self(Store::unopened(files, layout, config, lock, 0)))
    }

    pub fn config_mut(&mut self) -> &mut StoreConfig {
        &mut self.0.config
    }

    pub fn internals(&self) -> Internals<'_> {
        Internals(&self.0)
    }
}

impl Deref for Internals<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.0
    }
}

impl<'a> Internals<'a> {
    pub(crate) fn of(store: &'a Store) -> Self {
        Self(store)
    }

    /// As [`Store::open`], with `take_over` for a store in Apache's form: now, and whenever a mirror is promoted.
    pub fn open(
        disk: Arc<dyn Disk>,
        config: StoreConfig,
        take_over: &'static dyn TakeOver,
        now: Millis,
    ) -> Result<Store> {
        Store::lock(disk, config, now)?.load(Some(take_over), now)
    }

    pub fn files(self) -> &'a Files {
        &self.0.files
    }

    pub fn layout(self) -> &'a Layout {
        &self.0.layout
    }

    pub fn log(self) -> &'a Log {
        &self.0.log
    }

    pub fn config(self) -> &'a StoreConfig {
        &self.0.config
    }

    /// Who ran last.
    pub fn owner(self) -> Result<Owner> {
        self.0.owner()
    }

    /// Recovers a locked store that Sprocket stopped cleanly. Unlike a broker's start, it keeps a replica's identity.
    pub fn resume(self, now: Millis) -> Result<()> {
        self.0.check_format()?;
        self.claim()?;
        self.0.recover(Stop::Clean, None, now)
    }

    pub fn queue_ranges(self) -> QueueRanges {
        self.0.queue_ranges()
    }

    /// A queue's entries as its files have them, damaged or not.
    pub fn flushed_entries(self, topic: &str, queue: u32, range: Range<QueueOffset>) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.0.queue_files.read(topic, queue, range, ReadTier::Disk, &mut entries)?;
        Ok(entries)
    }

    /// Has closing the store derive the file again, if any of these entries from `first` on is damaged.
    pub fn report_damaged_entries(self, topic: &str, queue: u32, first: QueueOffset, entries: &[Entry]) {
        if let Some(damaged) = entries.iter().position(|entry| entry.is_damaged(topic)) {
            self.0.report_damaged_entry(topic, queue, first + damaged as u64);
        }
    }

    /// Call it only after a checkpoint, with nothing appended since.
    pub fn pending_timers(self) -> Result<PendingTimers> {
        self.0.pending_timers()
    }

    /// Writes the pending timers again, so that Apache finds nothing settled among them.
    pub fn gather_timers(self, now: Millis) -> Result<()> {
        self.0.gather_timers(now)
    }

    /// As [`Store::move_pending`]. It creates the topic if need be, and has the group read it from here on.
    pub fn hand_back_pending(self, pending: &PendingMessage, to: &str, now: Millis) -> Result<()> {
        let mut sequencer = self.0.sequencer(now)?;
        if sequencer.state().topic(to).is_none() {
            sequencer.change(&Change::PutTopic(TopicConfig::new(to, 1, permission::READ_WRITE)))?;
        }
        if sequencer.state().offset(&pending.group, to, 0).is_none() {
            let queues = [(0, QueueOffset(0))].into();
            sequencer.change(&Change::Commit(vec![CommittedOffsets {
                group: pending.group.clone(),
                topic: to.into(),
                queues,
            }]))?;
        }
        drop(sequencer);
        self.0.move_pending(pending, to, now)
    }

    /// Marks the store as Sprocket's, and as running.
    pub(super) fn claim(self) -> Result<()> {
        self.0.mark_running()?;
        self.0.create_layout()?;
        self.0.set_owner(Owner::Sprocket)
    }
}
