//! The head of the log: all that a record changes in memory, under the one lock that gives out offsets.

use sprocket_protocol::record::{Placement, Record, flags};
use sprocket_protocol::{LogOffset, Millis, names, properties, tag_code};
use sprocket_state::{Effects, Gist, Source, State, TimerKey};

use crate::keys::{Key, key_hash};
use crate::log::Batch;
use crate::queues::{Entry, Queues};
use crate::timers::{Timers, id_hash};
use crate::{Result, StoreConfig};

pub(crate) struct Head {
    pub(crate) tables: Tables,
    pub(crate) batch: Batch,
    /// The log's space is taken up to here.
    pub(crate) reserved: LogOffset,
    pub(crate) is_open: bool,
}

/// What is derived from records, as far as it is kept in memory.
pub(crate) struct Tables {
    pub(crate) state: State,
    pub(crate) queues: Queues,
    pub(crate) timers: Timers,
    pub(crate) keys: Vec<Key>,
    pub(crate) last_stored_at: Millis,
}

impl Head {
    /// A head that takes no appends yet.
    pub(crate) fn new(tables: Tables) -> Self {
        Self { tables, batch: Batch::default(), reserved: LogOffset(0), is_open: false }
    }
}

impl Tables {
    pub(crate) fn new(state: State) -> Self {
        Self { state, queues: Queues::default(), timers: Timers::new(Vec::new()), keys: Vec::new(), last_stored_at: 0 }
    }

    /// Derives all that follows from one record. Appending and recovering both come here.
    pub(crate) fn apply(&mut self, record: &Record<'_>, config: &StoreConfig) -> Result<()> {
        let gist = Gist::of(record.message.properties);
        let effects = self.state.apply(record, &gist)?;
        self.index(record, &gist, effects, config);
        Ok(())
    }

    /// As [`Self::apply`], for a message that gets no place in a queue or the key index.
    pub(crate) fn apply_unlisted(&mut self, record: &Record<'_>) -> Result<()> {
        let gist = Gist::of(record.message.properties);
        let effects = self.state.apply(record, &gist)?;
        self.follow_timers(record, &gist, effects.settled);
        Ok(())
    }

    /// The part of [`Self::apply`] that is not the state's.
    pub(crate) fn index(&mut self, record: &Record<'_>, gist: &Gist<'_>, effects: Effects, config: &StoreConfig) {
        let (message, Placement { log_offset: offset, queue_offset, stored_at }) = (&record.message, record.placement);
        self.last_stored_at = stored_at;

        // We never write records in these two states, but Apache can, and gives them no place in a queue.
        if !matches!(message.system_flags & flags::TRANSACTION, flags::PREPARED | flags::ROLLED_BACK) {
            let tag_code = match message.topic {
                names::DELAY_TOPIC => stored_at.saturating_add(config.delay_of(message.queue).as_millis() as Millis),
                _ => gist.tag.map_or(0, tag_code),
            };
            let entry = Entry { offset, size: record.bytes.len() as u32, tag_code };
            self.queues.push(message.topic, message.queue, queue_offset, entry);
        }
        if config.index_keys {
            let hashes = properties::lookup_keys(gist.unique_key, gist.keys).map(|key| key_hash(message.topic, key));
            self.keys.extend(hashes.map(|hash| Key { hash, offset, stored_at }));
        }
        if let Some(topic) = effects.deleted_topic {
            self.queues.delete(topic);
        }
        self.follow_timers(record, gist, effects.settled);
    }

    pub(crate) fn follow_timers(&mut self, record: &Record<'_>, gist: &Gist<'_>, settled: Option<Source>) {
        if record.placement.log_offset < self.state.own_from {
            return;
        }
        match settled {
            Some(Source::Timers(key)) => self.timers.deliver_through(key),
            Some(Source::Timer(key)) => self.timers.cancel(key),
            _ => {}
        }
        if let Some(key) = TimerKey::of(record) {
            self.timers.add(key, id_hash(gist.unique_key.unwrap_or_default()));
        }
    }

    /// How many derived entries are waiting to be written out.
    pub(crate) fn backlog(&self) -> usize {
        self.queues.unfiled_entries + self.keys.len() + 2 * self.timers.in_memory()
    }
}
