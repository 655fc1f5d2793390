//! The sequencer's state: all that a record changes in memory, under the one lock that gives out offsets.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sprocket_protocol::record::{Placement, Record, flags};
use sprocket_protocol::{LogOffset, Millis, Name, QueueOffset, names};
use sprocket_state::{Change, CowMap, Effects, IndexedProperties, Source, State, TimerKey};

use crate::clock::Reading;
use crate::keys::Key;
use crate::log::{Batch, is_padding};
use crate::queues::{Entry, Queues};
use crate::timers::{Timers, id_hash};
use crate::{Result, StoreConfig};

/// About how much larger a held message's copy is than the message.
pub(crate) const COPY_OVERHEAD: u64 = 64;

#[inline]
pub(crate) fn is_held(topic: &str) -> bool {
    matches!(topic, names::DELAY_TOPIC | names::TIMER_TOPIC | names::HALF_TOPIC | names::LEASED_TOPIC)
}

pub(crate) struct SequencerState {
    pub(crate) tables: MemTables,
    pub(crate) batch: Batch,
    /// The log's space is taken up to here.
    pub(crate) reserved: LogOffset,
    pub(crate) is_open: bool,
    /// Where the log ended when this store last became its master.
    pub(crate) term_start: LogOffset,
    /// The same, if that was an unclean restart and has yet to be recorded.
    pub(crate) unrecorded_restart: Option<LogOffset>,
    pub(crate) reading: Option<Reading>,
    /// Retention has looked for leases before this for the last time.
    pub(crate) deleting_before: LogOffset,
}

/// What is derived from records, as far as it is kept in memory.
pub(crate) struct MemTables {
    pub(crate) state: State,
    pub(crate) queues: Queues,
    pub(crate) timers: Timers,
    pub(crate) keys: Vec<Key>,
    pub(crate) last_stored_at: Millis,
    pub(crate) ahead: Option<StateAhead>,
    /// Set once padding is applied in place of records that the state never had. Other replicas may have had them.
    pub(crate) has_missed_records: bool,
    /// By log file, the most that carrying its pending work forward could take.
    pub(crate) held_bytes: BTreeMap<LogOffset, u64>,
}

/// Says that the state is that of a later point in the log, as it is in a rebuild and on a new slave.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StateAhead {
    pub(crate) at: LogOffset,
    pub(crate) queue_ends: QueueEnds,
}

pub(crate) type QueueEnds = CowMap<Name, BTreeMap<u32, QueueOffset>>;

impl SequencerState {
    /// One that takes no appends yet.
    pub(crate) fn new(tables: MemTables) -> Self {
        Self {
            tables,
            batch: Batch::default(),
            reserved: LogOffset(0),
            is_open: false,
            term_start: LogOffset(0),
            unrecorded_restart: None,
            deleting_before: LogOffset(0),
            reading: None,
        }
    }

    /// The wall clock's, even if the log has yet to record its last step.
    pub(crate) fn skew(&self) -> Millis {
        self.reading.map_or(self.tables.state.clock.skew(), |reading| reading.skew)
    }
}

impl MemTables {
    pub(crate) fn new(state: State) -> Self {
        let (queues, timers) = (Queues::default(), Timers::new(Vec::new()));
        Self {
            state,
            queues,
            timers,
            keys: Vec::new(),
            last_stored_at: 0,
            ahead: None,
            has_missed_records: false,
            held_bytes: BTreeMap::new(),
        }
    }

    /// Derives all that follows from one record. Recovering, copying and appending all come here, or to
    /// [`Self::apply_staged`].
    #[inline]
    pub(crate) fn apply(
        &mut self,
        record: &Record<'_>,
        indexed: &IndexedProperties<'_>,
        config: &StoreConfig,
    ) -> Result<()> {
        let offset = record.placement.log_offset;
        self.arrive_at(offset);
        let effects = if self.state.is_mirrored() {
            self.notice_recreation(record);
            Effects::default()
        } else if self.ahead.is_some() {
            // The state has what this record did to it, but queues and indexes have not.
            let settled = settled_by(record, indexed);
            if !self.state.keeps(record.message.topic, offset) {
                self.follow_timers(record, indexed, settled);
                return Ok(());
            }
            Effects { deleted_topic: None, settled }
        } else if is_padding(record) {
            self.has_missed_records = true;
            return Ok(());
        } else {
            self.state.apply(record, indexed)?
        };
        self.index(record, indexed, effects, config);
        Ok(())
    }

    /// The same for a master's staged message, whose entry and keys were worked out before it had a place.
    #[inline]
    pub(crate) fn apply_staged(
        &mut self,
        topic: &str,
        queue: u32,
        entry: Entry,
        keys: &[Key],
        stored_at: Millis,
    ) -> Placement {
        let (log_offset, queue_offset) = (entry.offset, self.queues.push(topic, queue, None, entry));
        let placement = Placement { log_offset, queue_offset, stored_at };
        self.state.apply_ordinary(placement);
        self.last_stored_at = stored_at;
        self.keys.extend(keys.iter().map(|key| Key { offset: log_offset, stored_at, ..*key }));
        placement
    }

    /// Notes that all records before `offset` are applied, which may be as far as the state was ahead.
    #[inline]
    pub(crate) fn arrive_at(&mut self, offset: LogOffset) {
        if let Some(ahead) = self.ahead.take_if(|ahead| ahead.at <= offset) {
            self.catch_up_with(ahead);
        }
    }

    #[cold]
    fn catch_up_with(&mut self, StateAhead { at, queue_ends }: StateAhead) {
        for (topic, ends) in &queue_ends {
            ends.iter().for_each(|(queue, end)| self.queues.raise_end(topic, *queue, *end, at));
        }
    }

    /// Apache's log does not say that a topic was deleted and made again, but its queues start from 0.
    fn notice_recreation(&mut self, Record { message, placement, .. }: &Record<'_>) {
        if placement.queue_offset == QueueOffset(0)
            && message.system_flags & flags::PREPARED == 0
            && !names::is_internal(message.topic)
            && self.queues.get(message.topic, message.queue).is_some_and(|queue| queue.start < queue.end())
        {
            self.queues.delete(message.topic.into());
        }
    }

    /// As [`Self::apply`], for a message that gets no place in a queue or the key index.
    pub(crate) fn apply_unlisted(&mut self, record: &Record<'_>) -> Result<()> {
        let indexed = IndexedProperties::of(record.message.properties);
        let effects = self.state.apply(record, &indexed)?;
        self.follow_timers(record, &indexed, effects.settled);
        Ok(())
    }

    /// The part of [`Self::apply`] that is not the state's.
    pub(crate) fn index(
        &mut self,
        record: &Record<'_>,
        indexed: &IndexedProperties<'_>,
        effects: Effects,
        config: &StoreConfig,
    ) {
        let (message, Placement { log_offset: offset, queue_offset, stored_at }) = (&record.message, record.placement);
        self.last_stored_at = stored_at;

        if let Some(entry) = Entry::of(record, indexed, config) {
            self.queues.push(message.topic, message.queue, Some(queue_offset), entry);
        }
        if config.index_keys {
            Key::each_of(record, indexed).for_each(|key| self.keys.push(key));
        }
        if is_held(message.topic) {
            let file = LogOffset(offset.0 - offset.0 % config.log_file_size);
            *self.held_bytes.entry(file).or_default() += record.bytes.len() as u64 + COPY_OVERHEAD;
        }
        if let Some(topic) = effects.deleted_topic {
            self.queues.delete(topic);
        }
        self.follow_timers(record, indexed, effects.settled);
    }

    #[inline]
    pub(crate) fn follow_timers(
        &mut self,
        record: &Record<'_>,
        indexed: &IndexedProperties<'_>,
        settled: Option<Source>,
    ) {
        if record.placement.log_offset < self.state.own_from {
            return;
        }
        match settled {
            Some(Source::Timers(key)) => self.timers.deliver_through(key),
            Some(Source::Timer(key)) => self.timers.cancel(key),
            _ => {}
        }
        if let Some(key) = TimerKey::of(record) {
            self.timers.add(key, id_hash(indexed.unique_key.unwrap_or_default()));
        }
    }

    /// How many derived entries are waiting to be written out.
    pub(crate) fn backlog(&self) -> usize {
        self.queues.backlog() + self.keys.len() + 2 * self.timers.in_memory()
    }
}

/// What a record settles, for when the state is not there to say.
pub(crate) fn settled_by(record: &Record<'_>, indexed: &IndexedProperties<'_>) -> Option<Source> {
    match record.message.topic {
        names::STATE_TOPIC => match Change::decode(record.message.body.bytes) {
            Ok(Change::Settled(source)) => Some(source),
            _ => None,
        },
        _ => indexed.source,
    }
}
