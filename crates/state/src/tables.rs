//! The state in Apache's shapes, for its `config/` files and the requests that return them.

use std::collections::BTreeMap;

use sprocket_protocol::bodies::{ConsumerOffsetTable, DelayOffsetTable, GroupTable, TopicTable};
use sprocket_protocol::{QueueOffset, names};

use crate::State;

impl State {
    pub fn topic_table(&self) -> TopicTable {
        self.catalog().topic_table()
    }

    pub fn group_table(&self) -> GroupTable {
        self.catalog().group_table()
    }

    pub fn offset_table(&self) -> ConsumerOffsetTable {
        let mut table = ConsumerOffsetTable::default();
        let mut put = |group: &str, topic: &str, queues: &BTreeMap<u32, QueueOffset>| {
            let queues = queues.iter().map(|(queue, offset)| (*queue, offset.0 as i64));
            table.offset_table.insert(format!("{topic}@{group}"), queues.collect());
        };
        self.offsets.entries().for_each(|(group, topic, queues)| put(group, topic, queues));
        // Apache finds undecided transactions by reading both transaction topics from these offsets.
        if self.halves_end > QueueOffset(0) {
            let oldest = self.halves.first_key_value().map(|(offset, half)| (*offset, half.decisions_from));
            let (half, decision) = oldest.unwrap_or((self.halves_end, self.decisions_end));
            put(names::TRANSACTION_GROUP, names::HALF_TOPIC, &[(0, half)].into());
            put(names::TRANSACTION_GROUP, names::DECISION_TOPIC, &[(0, decision)].into());
        }
        table
    }

    pub fn delay_table(&self) -> DelayOffsetTable {
        let levels = self.delays.iter().map(|(queue, offset)| (queue + 1, *offset));
        DelayOffsetTable { offset_table: levels.collect(), ..DelayOffsetTable::default() }
    }
}
