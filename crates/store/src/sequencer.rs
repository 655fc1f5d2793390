//! The write path: giving records their places, and getting them to the disk and to readers.

use std::sync::atomic::Ordering;

use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::record::{MAX_PROPERTIES_SIZE, Message, Placement, Record, RecordCrc, flags};
use sprocket_protocol::{LogOffset, Millis, names};
use sprocket_state::{Catalog, Change, IndexedProperties, State};

use crate::clock::MIN_STEP_SIZE;
use crate::log::{BLANK_SIZE, Batch};
use crate::sequencer_lock::SequencerGuard;
use crate::sequencer_state::{SequencerState, is_held};
use crate::space::Priority;
use crate::{Error, QueueId, Result, Store};

/// A batch this large is written without waiting for it to close, while the processor's cache still holds it.
pub(crate) const MAX_BATCH_SIZE: usize = 256 << 10;
/// With this much unwritten, appends wait for the write that is in flight.
const MAX_UNWRITTEN: usize = 8 << 20;
const MAX_HALVES: usize = 1 << 20;
const ROOM_FOR_COPIES: usize = 128;
/// With this many derived entries in memory, messages are refused. Senders are made to wait long before.
const MAX_BACKLOG: usize = 4 << 20;
const SMALL_SYNC: u64 = 16 << 10;

/// The right to append. Nothing else changes the state while it is held, so what [`Self::state`] shows can be relied
/// on as a precondition.
pub struct Sequencer<'a> {
    pub(crate) store: &'a Store,
    pub(crate) sequencing: SequencerGuard<'a>,
    pub(crate) now: Millis,
}

/// A message with its [`IndexedProperties`], for a caller that has been through the properties already.
#[derive(Clone, Copy, Debug)]
pub struct Draft<'a> {
    pub message: Message<'a>,
    pub indexed: IndexedProperties<'a>,
}

impl<'a> From<Message<'a>> for Draft<'a> {
    fn from(message: Message<'a>) -> Self {
        Self { message, indexed: IndexedProperties::of(message.properties) }
    }
}

impl<'a> Draft<'a> {
    #[inline]
    pub(crate) fn as_stored(&self) -> Message<'a> {
        debug_assert_eq!(
            self.indexed,
            IndexedProperties::of(self.message.properties),
            "recovery would derive otherwise"
        );
        let mut message = self.message;
        // With this bit, which a rollback has too, the record would get no place in its queue.
        if message.system_flags & flags::PREPARED != 0 {
            message.system_flags &= !flags::TRANSACTION;
        }
        message
    }
}

/// A batch that is in the log's files.
#[derive(Debug)]
pub struct Written {
    pub end: LogOffset,
    /// The queues that have grown since the last such batch.
    pub arrivals: Vec<QueueId>,
}

impl Store {
    /// Records appended through it are stamped with `now`, or the last record's time if that is a little later. It never
    /// waits for the derived files.
    pub fn sequencer(&self, now: Millis) -> Result<Sequencer<'_>> {
        self.sequencer_by(|| now)
    }

    /// The same with a clock, which is read once any wait is over.
    pub(crate) fn sequencer_by(&self, clock: impl FnOnce() -> Millis) -> Result<Sequencer<'_>> {
        self.files.check_running()?;
        let mut sequencing = self.sequencing.lock();
        if sequencing.batch.bytes.len() >= MAX_BATCH_SIZE || sequencing.batch.size() >= MAX_UNWRITTEN {
            drop(sequencing);
            self.write()?;
            sequencing = self.sequencing.lock();
        }
        if sequencing.tables.backlog() >= self.config.max_backlog() {
            self.space_flags.is_backlogged.store(true, Ordering::Relaxed);
        }
        if !sequencing.is_open {
            return Err(if self.is_leading() { Error::Closed } else { Error::NotMaster });
        }
        // Another thread may have read the clock later, and got here first. Seeks by time need the times in order.
        let (now, latest) = (clock(), sequencing.tables.last_stored_at);
        let now = if latest.abs_diff(now) < MIN_STEP_SIZE { now.max(latest) } else { now };
        let mut sequencer = self.sequencer_of(sequencing, now);
        if let Some(end) = sequencer.sequencing.unrecorded_restart {
            sequencer.record_restart(end)?;
        }
        Ok(sequencer)
    }

    /// Whether senders should wait, because [`Self::maintain`] has fallen behind with the derived files.
    pub fn is_backlogged(&self) -> bool {
        self.space_flags.is_backlogged.load(Ordering::Relaxed)
    }

    /// Writes everything sequenced so far.
    pub fn close_batch(&self) -> Result<Written> {
        let arrivals = self.sequencing.lock().tables.queues.take_arrivals();
        Ok(Written { end: self.write()?, arrivals })
    }

    /// Writes the open batch unless a write is in flight. A failure halts the store, which the next call reports.
    pub fn write_early(&self) {
        let _ = self.spare_batch.try_lock().map(|mut spare| self.write_with(&mut spare));
    }

    /// Does a part of the next writes' work, and needs no lock for it. It pays only if another thread writes meanwhile.
    pub fn prepare_writes(&self) {
        self.log.cache_ahead();
    }

    /// Makes everything written so far durable, and returns its end.
    pub fn sync(&self) -> Result<LogOffset> {
        self.reserve_ahead();
        self.log.sync()
    }

    /// Call it after a sync of this many bytes that senders waited for. If they were few, it makes the next ones quicker.
    pub fn expect_sync_of(&self, bytes: u64) {
        if bytes < SMALL_SYNC {
            // Whatever fails here is reported when a record is written there.
            let _ = self.log.zero_ahead();
        }
    }

    /// Lets readers see the log up to `end`, as far as it is written. No failover may cut before it from now on.
    pub fn publish(&self, end: LogOffset) {
        let end = end.min(self.log.written.get());
        self.visible.raise(end);
        self.replica.published.raise(end);
    }

    /// Refuses appends from now on. What is sequenced already can still be written.
    pub fn stop_appends(&self) {
        self.sequencing.lock().is_open = false;
    }

    pub(crate) fn sequencer_of<'a>(&'a self, sequencing: SequencerGuard<'a>, now: Millis) -> Sequencer<'a> {
        Sequencer { store: self, sequencing, now }
    }

    /// Makes sure that the record at `offset` can be read back.
    pub(crate) fn write_through(&self, offset: LogOffset) -> Result<()> {
        if offset < self.log.written.get() { Ok(()) } else { self.write().map(drop) }
    }

    pub(crate) fn write(&self) -> Result<LogOffset> {
        self.write_with(&mut self.spare_batch.lock())
    }

    /// The record's size, if the log can hold it with `spare` more bytes of properties.
    #[inline]
    pub(crate) fn check_size(&self, message: &Message<'_>, crc: RecordCrc, spare: usize) -> Result<u64> {
        let (properties, size) = (message.properties_size(crc) + spare, message.record_size(crc) as u64);
        if properties > MAX_PROPERTIES_SIZE {
            return Err(Error::PropertiesTooLong(properties));
        }
        self.check_fits_a_file(size + 4 * spare as u64).map(|()| size)
    }

    #[inline]
    pub(crate) fn check_fits_a_file(&self, size: u64) -> Result<()> {
        let limit = self.log.file_size;
        if size + BLANK_SIZE > limit { Err(Error::TooLarge { size, limit }) } else { Ok(()) }
    }

    fn write_with(&self, spare: &mut Batch) -> Result<LogOffset> {
        {
            let open = &mut self.sequencing.lock().batch;
            spare.restart_at(open.end());
            std::mem::swap(open, spare);
        }
        let (end, written) = (spare.end(), self.log.write(spare));
        // This gives the stages their buffers back.
        spare.restart_at(end);
        written.map(|()| end)
    }
}

impl Sequencer<'_> {
    pub fn state(&self) -> &State {
        &self.sequencing.tables.state
    }

    /// Unlike [`Store::catalog`], it shows the changes made through this sequencer too.
    pub fn catalog(&self) -> Catalog {
        self.state().catalog()
    }

    pub fn append(&mut self, message: &Message<'_>) -> Result<Placement> {
        self.append_as(message, Priority::Message)
    }

    /// Appends a change of state, which holds from here on. One above the log's feature level is refused.
    pub fn change(&mut self, change: &Change) -> Result<()> {
        // The name becomes a directory's.
        if let Change::PutTopic(TopicConfig { topic_name: topic, .. }) | Change::DeleteTopic(topic) = change {
            names::check_topic(topic)?;
        }
        self.sequencing.check_feature_level(change)?;
        self.append_change(change)
    }

    pub(crate) fn append_change(&mut self, change: &Change) -> Result<()> {
        let body = change.encode();
        let message = Message { born_at: self.now, ..Message::new(names::STATE_TOPIC, &body) };
        self.append_as(&message, Priority::Essential).map(drop)
    }

    /// Leaves the rest of the present file empty. Only its blank takes any space.
    pub(crate) fn end_file(&mut self) -> Result<()> {
        let (end, store) = (self.sequencing.batch.end(), self.store);
        let next = store.log.file_end(end);
        store.make_room(&mut self.sequencing, end + BLANK_SIZE, Priority::Essential)?;
        store.drawing_on_reserve(|| store.log.reserve(next, next + 1))?;
        self.sequencing.reserved = self.sequencing.reserved.max(next);
        self.sequencing.batch.skip_to(next);
        Ok(())
    }

    pub(crate) fn append_as(&mut self, message: &Message<'_>, priority: Priority) -> Result<Placement> {
        self.check_topic(message.topic, priority)?;
        let crc = self.state().record_crc_at(self.sequencing.batch.end());
        // A held message must leave room for what its later copies add, or it could never be delivered.
        let spare = if is_held(message.topic) && priority == Priority::Message { ROOM_FOR_COPIES } else { 0 };
        self.make_room_for(self.store.check_size(message, crc, spare)?, priority)?;
        self.place(&Draft::from(*message), crc)
    }

    /// The last step that can fail, so that an offset once given out is always used. The bytes go into one file.
    #[inline]
    pub(crate) fn make_room_for(&mut self, size: u64, priority: Priority) -> Result<()> {
        if priority == Priority::Message
            && self.store.is_backlogged()
            && self.sequencing.tables.backlog() >= MAX_BACKLOG
        {
            return Err(Error::Backlogged);
        }
        let end = self.sequencing.batch.end();
        let next_file = self.store.log.file_end(end);
        let start = if end + size + BLANK_SIZE <= next_file { end } else { next_file };
        self.store.make_room(&mut self.sequencing, start + size, priority)?;
        if start != end {
            self.sequencing.batch.skip_to(start);
        }
        Ok(())
    }

    pub(crate) fn check_topic(&self, topic: &str, priority: Priority) -> Result<()> {
        let state = self.state();
        names::check_topic(topic)?;
        let is_open_to_it = match topic {
            names::STATE_TOPIC => priority == Priority::Essential,
            _ => state.topic(topic).is_some() || names::is_internal(topic),
        };
        if !is_open_to_it {
            return Err(Error::NoTopic(topic.to_owned()));
        }
        if topic == names::HALF_TOPIC && priority == Priority::Message && state.halves.len() >= MAX_HALVES {
            return Err(Error::TooManyHalves(state.halves.len()));
        }
        Ok(())
    }

    fn place(&mut self, draft: &Draft<'_>, crc: RecordCrc) -> Result<Placement> {
        let (SequencerState { tables, batch, .. }, message) = (&mut *self.sequencing, draft.as_stored());
        let queue_offset = tables.queues.end_to_append(message.topic, message.queue);
        let placement = Placement { log_offset: batch.end(), queue_offset, stored_at: self.now };
        let start = batch.bytes.len();
        message.encode(placement, crc, &mut batch.bytes);
        let record = Record { message, placement, bytes: &batch.bytes[start..] };
        let applied = tables.apply(&record, &draft.indexed, &self.store.config);
        // A change that cannot be read back has changed nothing, and in the log it would stop every recovery.
        applied.map(|()| placement).inspect_err(|_| batch.bytes.truncate(start))
    }
}
