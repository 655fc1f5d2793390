//! Everything that a store serves, compared with the model.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sprocket_protocol::names::{HALF_TOPIC, STATE_TOPIC, TRANSACTION_GROUP};
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_simulation::random::Random;
use sprocket_store::{KeyQuery, Pull, ReadTier, Result, Store};

use crate::model::{Model, Queue, Written};

pub(crate) struct Audit<'a> {
    pub(crate) store: &'a Store,
    pub(crate) model: &'a Model,
    pub(crate) random: &'a mut Random,
    /// Nothing from this log offset on has had a reason to expire.
    pub(crate) unexpired_from: u64,
    /// A delay's entry has no room for a checksum. Delivery goes by its record instead.
    pub(crate) is_delay_flipped: bool,
    /// Such a change is recorded on opening, before the clocks are read, so the model cannot tell its true time.
    pub(crate) switches_record_crc: bool,
}

/// Leaves out the offsets that are only there for Apache.
pub(crate) fn of_consumers(mut offsets: BTreeMap<String, BTreeMap<u32, i64>>) -> BTreeMap<String, BTreeMap<u32, i64>> {
    offsets.retain(|key, _| !key.ends_with(TRANSACTION_GROUP));
    offsets
}

impl Audit<'_> {
    /// An error does not end it: all that can still be read must be right.
    pub(crate) fn run(mut self) -> Result<()> {
        self.state();
        let queues = self.model.world.queues.iter();
        queues.map(|(queue, records)| self.queue(queue, records)).fold(Ok(()), Result::and)
    }

    fn state(&self) {
        let (state, world) = (self.store.state().clone(), &self.model.world);
        let topics: BTreeMap<_, _> =
            state.topics.iter().map(|(name, it)| (name.to_string(), it.created_at.0)).collect();
        assert_eq!(topics, world.topics);
        assert!(self.store.catalog().is_current(&state), "readers have an old catalog");
        assert_eq!(state.groups.keys().map(|name| name.to_string()).collect::<BTreeSet<_>>(), world.groups);
        assert_eq!(of_consumers(state.offset_table().offset_table), world.offsets);
        let halves = state.halves.iter().map(|(number, half)| (number.0, half.log_offset.0));
        assert!(halves.eq(world.held_in(HALF_TOPIC).map(|half| (half.number, half.offset))), "the halves differ");
        let leases = state.leases.queues().flat_map(|(group, topic, queue, leases)| {
            leases.iter().map(move |(offset, lease)| (&**group, &**topic, queue, leases.next().0, offset.0, lease))
        });
        let expected = world.pops.iter().flat_map(|((group, (topic, queue)), progress)| {
            progress
                .pending
                .iter()
                .map(move |(offset, it)| (&**group, &**topic, *queue, progress.next, *offset, it.lease))
        });
        assert!(leases.eq(expected.clone()) && state.leases.pending() == expected.count() as u64, "the leases differ");
        let count: u64 = self.store.message_counts().iter().map(|(_, count)| count).sum();
        assert_eq!(
            count as usize,
            world.queues.values().map(Vec::len).sum::<usize>(),
            "the number of messages differs"
        );
    }

    fn queue(&mut self, (topic, queue): &Queue, records: &[Rc<Written>]) -> Result<()> {
        let (marks, bounds) = (self.store.marks(), self.store.bounds(topic, *queue));
        let before = |offset: u64| records.partition_point(|record| record.offset < offset) as u64;
        assert_eq!((bounds.visible.0, bounds.end.0), (before(marks.visible.0), records.len() as u64), "{topic}");
        assert!(marks.start.0 <= self.unexpired_from, "a log file is deleted before its time");
        assert!(bounds.start.0 <= before(self.unexpired_from), "a message of {topic} is expired before its time");
        assert!(bounds.start.0 >= before(marks.start.0) || self.is_delay_flipped, "{topic} starts before the log");

        let mut from = bounds.start;
        while from < bounds.visible {
            let max_messages = self.random.one_of(&[1, 5, 32]);
            let pull = Pull { topic, queue: *queue, from, max_messages, max_bytes: 4096, filter: None };
            let found = self.store.read(&pull, ReadTier::Disk)?.unwrap();
            let expected = records[from.0 as usize..found.next.0 as usize].iter().map(|record| &record.bytes[..]);
            assert!(
                found.next > from && expected.eq(found.records.iter().map(|bytes| &bytes[..])),
                "{topic} at {from}"
            );
            from = found.next;
        }

        let live = &records[bounds.start.0 as usize..bounds.visible.0 as usize];
        let entries = self.store.entries(topic, *queue, bounds.start, live.len() as u64)?;
        let tag_codes = entries.iter().map(|entry| entry.tag_code);
        assert!(tag_codes.eq(live.iter().map(|record| record.tag_code)) || self.is_delay_flipped, "tags of {topic}");
        let Some(sample) = self.random.pick(live) else { return Ok(()) };
        let by_offset = self.store.message_at(LogOffset(sample.offset))?;
        assert!(by_offset.is_some_and(|found| found.into_bytes() == sample.bytes), "no message at {}", sample.offset);
        if self.switches_record_crc && topic == STATE_TOPIC {
            return Ok(());
        }
        let stored_at = |record| self.model.world.stored_at(record);
        let first_then = live.iter().find(|record| stored_at(record) >= stored_at(sample)).unwrap();
        assert_eq!(
            self.store.offset_at(topic, *queue, stored_at(sample))?,
            QueueOffset(first_then.number),
            "the search by time in {topic}"
        );
        sample.keys.iter().try_for_each(|key| self.key(topic, key))
    }

    fn key(&mut self, topic: &str, key: &str) -> Result<()> {
        let stored_within = 0..=Millis::MAX;
        let query =
            KeyQuery { topic, key, unique_key_only: false, stored_within, max_messages: 999, max_bytes: 1 << 30 };
        let found = self.store.find_by_key(&query)?.records;
        let found: Vec<_> = found.iter().map(|found| found.record().placement.log_offset.0).collect();
        let queues = self.model.world.queues.iter().filter(|((of, _), _)| of == topic);
        let live = queues.flat_map(|((_, queue), records)| {
            let bounds = self.store.bounds(topic, *queue);
            &records[bounds.start.0 as usize..bounds.visible.0 as usize]
        });
        let mut expected: Vec<_> = live.filter(|record| record.keys.iter().any(|it| it == key)).collect();
        expected.sort_by_key(|record| record.offset);
        let expected: Vec<_> = expected.iter().map(|record| record.offset).collect();
        assert_eq!(found, expected, "where key {key} of {topic} is found");
        Ok(())
    }
}
