//! The state in Apache's shapes, for its `config/` files and the requests that return them.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use sprocket_protocol::bodies::{ConsumerOffsetTable, DataVersion, DelayOffsetTable, RequestModeTable};
use sprocket_protocol::{QueueOffset, names};

use crate::State;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OffsetTableView<'a> {
    data_version: DataVersion,
    #[serde(serialize_with = "serialize_offsets")]
    offset_table: &'a State,
}

fn serialize_offsets<S: Serializer>(state: &&State, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(state.offset_entries())
}

impl State {
    pub fn offset_table(&self) -> ConsumerOffsetTable {
        ConsumerOffsetTable { offset_table: self.offset_entries().collect(), ..ConsumerOffsetTable::default() }
    }

    /// Serializes as [`Self::offset_table`] does but for the order, and makes no copy of the offsets.
    pub fn offset_table_view(&self) -> impl Serialize {
        OffsetTableView { data_version: DataVersion::default(), offset_table: self }
    }

    /// From where Apache must read the half topic and the decision topic to find the undecided transactions.
    pub fn transaction_offsets(&self) -> Option<(QueueOffset, QueueOffset)> {
        let oldest = self.halves.first_key_value().map(|(offset, half)| (*offset, half.decisions_from));
        (self.halves_end > QueueOffset(0)).then(|| oldest.unwrap_or((self.halves_end, self.decisions_end)))
    }

    fn offset_entries(&self) -> impl Iterator<Item = (String, BTreeMap<u32, i64>)> {
        let entry = |group: &str, topic: &str, queues: &BTreeMap<u32, QueueOffset>| {
            (format!("{topic}@{group}"), queues.iter().map(|(queue, offset)| (*queue, offset.0 as i64)).collect())
        };
        let transactions = self.transaction_offsets().into_iter().flat_map(move |(half, decision)| {
            [(names::HALF_TOPIC, half), (names::DECISION_TOPIC, decision)]
                .map(|(topic, offset)| entry(names::TRANSACTION_GROUP, topic, &[(0, offset)].into()))
        });
        self.offsets.entries().map(move |(group, topic, queues)| entry(group, topic, queues)).chain(transactions)
    }

    pub fn mode_table(&self) -> RequestModeTable {
        let mut table = RequestModeTable::default();
        for (group, topic, choice) in self.modes.entries() {
            table.message_request_mode_map.entry(topic.clone()).or_default().insert(group.clone(), choice.clone());
        }
        table
    }

    pub fn delay_table(&self) -> DelayOffsetTable {
        let levels = self.delays.iter().map(|(queue, offset)| (queue + 1, *offset));
        DelayOffsetTable { offset_table: levels.collect(), ..DelayOffsetTable::default() }
    }
}
