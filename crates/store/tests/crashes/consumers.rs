//! Consumers that keep running, with their offsets in memory, while the store under them crashes.

use std::collections::BTreeSet;

use sprocket_protocol::QueueOffset;
use sprocket_protocol::record::Record;
use sprocket_state::Reader;
use sprocket_store::{Pull, ReadTier, Result, Store};

use crate::schedule::Schedule;
use crate::steps::TOPICS;

#[derive(Default)]
pub(crate) struct Consumer {
    offset: QueueOffset,
    received: BTreeSet<Vec<u8>>,
    /// It is owed the messages that are numbered above this. Earlier ones may be of a topic whose deletion was lost.
    began_after: u64,
    /// Where the log ended at the first restart since it last read.
    pub(crate) away_since: Option<u64>,
}

impl Schedule {
    /// A consumer reads to the end of its queue, and must then have had all that the queue holds.
    pub(crate) fn consume(&mut self, store: &Store) -> Result<()> {
        let (name, topic) = (self.random.one_of(&["G", "H"]).into(), self.random.one_of(&TOPICS).into());
        let reader = Reader { name, topic, queue: self.random.below(self.queues.min(2)) as u32 };
        if self.random.percent(70) {
            self.close_batch(store)?;
            store.publish(store.marks().written);
        }
        self.catch_up(store, &reader)
    }

    pub(crate) fn catch_up(&mut self, store: &Store, reader: &Reader) -> Result<()> {
        let (topic, queue) = (&*reader.topic, reader.queue);
        let begin = || Consumer { began_after: self.messages, ..Consumer::default() };
        let consumer = self.consumers.entry(reader.clone()).or_insert_with(begin);
        // One that stays away until what followed the restart has expired is not waited for.
        if consumer.away_since.take().is_some_and(|restart| restart < self.promised.unexpired_from) {
            *consumer = begin();
        }
        let mut read_on = || loop {
            if let Some(offset) = store.rejoin(reader, consumer.offset, self.now)? {
                consumer.offset = offset;
                continue;
            }
            let bounds = store.bounds(topic, queue);
            if consumer.offset > bounds.end {
                consumer.offset = store.first_of_term(topic, queue)?;
            }
            let from = consumer.offset.max(bounds.start);
            if from >= bounds.visible {
                return Ok(bounds);
            }
            let pull = Pull { topic, queue, from, max_messages: 5, max_bytes: 4096, filter: None };
            let found = store.read(&pull, ReadTier::Disk)?.unwrap();
            consumer
                .received
                .extend(found.records.iter().map(|it| Record::parse(it).unwrap().message.body.bytes.to_vec()));
            consumer.offset = found.next;
        };
        let bounds: Result<_> = read_on();
        let bounds = bounds.inspect_err(|_| consumer.away_since = Some(0))?;

        self.close_batch(store)?;
        let (consumer, records) = (&self.consumers[reader], self.model.world.queues.get(&(topic.into(), queue)));
        for record in &records.map_or(&[][..], Vec::as_slice)[bounds.start.0 as usize..bounds.visible.0 as usize] {
            let number: u64 = std::str::from_utf8(&record.body[1..5]).unwrap().parse().unwrap();
            let is_owed = number > consumer.began_after;
            assert!(!is_owed || consumer.received.contains(&record.body), "{reader:?} skips message {}", record.number);
        }
        Ok(())
    }

    pub(crate) fn note_restart(&mut self, end: u64) {
        self.poppers.hidden.clear();
        self.consumers.values_mut().for_each(|it| it.away_since = Some(it.away_since.unwrap_or(end).min(end)));
    }
}
