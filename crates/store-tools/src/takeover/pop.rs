//! Counting the messages that only Apache's POP would deliver.
//!
//! A pop moves its group's offset at once. What it handed out is listed in a checkpoint, which waits as a timer and
//! then in a revive queue, as do the acks. Whatever has no ack by then is copied to a retry topic that only POP reads.
//! Ordered pops have a table of their own instead.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use sprocket_protocol::names::RETRY_PREFIX;
use sprocket_protocol::properties::{REAL_TOPIC, TAGS};
use sprocket_protocol::record::Record;
use sprocket_protocol::{LogOffset, Millis, Name, QueueOffset, fastjson};
use sprocket_store::Result;

use super::incompatibility::Incompatibility;
use super::pending_work::PendingWork;
use super::queue_scan::REVIVE_TOPIC_PREFIX;

const REVIVE_GROUP: &str = "CID_RMQ_SYS_REVIVE_GROUP";

/// The body of a checkpoint, an ack or a batch of acks.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    #[serde(rename = "c")]
    group: Name,
    #[serde(rename = "t")]
    topic: Name,
    #[serde(rename = "q")]
    queue: u32,
    #[serde(rename = "so")]
    start: u64,
    #[serde(rename = "pt")]
    popped_at: Millis,
    #[serde(rename = "n")]
    count: u8,
    /// Each message's distance from `start`. Early checkpoints have none, and their messages are consecutive.
    #[serde(rename = "d")]
    distances: Vec<u64>,
    #[serde(rename = "bm")]
    ack_bits: i64,
    #[serde(rename = "ao")]
    acked: u64,
    #[serde(rename = "aol")]
    all_acked: Vec<u64>,
}

/// One message as one pop handed it out.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Popped {
    group: Name,
    topic: Name,
    queue: u32,
    offset: QueueOffset,
    popped_at: Millis,
}

#[derive(Default)]
struct Pops {
    handed_out: BTreeSet<Popped>,
    acked: BTreeSet<Popped>,
}

impl Pops {
    fn note(&mut self, Record { message, .. }: &Record<'_>) {
        let Ok(body) = fastjson::from_slice::<Body>(message.body.bytes) else { return };
        let Body { group, topic, queue, popped_at, .. } = &body;
        let popped = |offset| Popped {
            group: group.clone(),
            topic: topic.clone(),
            queue: *queue,
            offset: QueueOffset(offset),
            popped_at: *popped_at,
        };
        match message.properties.get(TAGS) {
            Some("ck") => {
                let distance = |index: usize| body.distances.get(index).copied().unwrap_or(index as u64);
                let indexes = unacked(body.count.into(), body.ack_bits);
                self.handed_out.extend(indexes.map(|index| popped(body.start.saturating_add(distance(index)))));
            }
            Some("ack") => _ = self.acked.insert(popped(body.acked)),
            Some("bAck") => self.acked.extend(body.all_acked.iter().copied().map(popped)),
            _ => {}
        }
    }
}

fn unacked(count: usize, ack_bits: i64) -> impl Iterator<Item = usize> {
    (0..count).filter(move |index| *index >= 64 || ack_bits >> index & 1 == 0)
}

/// `config/consumerOrderInfo.json`: the last batch, by `topic@group` and queue.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OrderedPops {
    table: BTreeMap<String, BTreeMap<u32, OrderedBatch>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OrderedBatch {
    /// The first offset, and then the others' distances from it.
    #[serde(rename = "o")]
    offsets: Vec<u64>,
    #[serde(rename = "cm")]
    ack_bits: i64,
}

/// `config/messageRequestMode.json`, by topic and group.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RequestModes {
    message_request_mode_map: BTreeMap<Name, BTreeMap<Name, RequestMode>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RequestMode {
    mode: String,
}

impl PendingWork<'_> {
    pub(super) fn pop_state(&self, pending_timers: &[LogOffset]) -> Result<Vec<Incompatibility>> {
        let mut in_flight = BTreeMap::<(Name, Name), BTreeSet<_>>::new();
        for Popped { group, topic, queue, offset, .. } in self.unacked(pending_timers)?.chain(self.unacked_in_order()?)
        {
            // Apache too drops a message whose topic is deleted or which has expired.
            if self.state.topics.contains_key(&topic)
                && self.queues(&topic).any(|(id, live)| id == queue && live.contains(&offset))
            {
                in_flight.entry((group, topic)).or_default().insert((queue, offset));
            }
        }
        let in_flight = in_flight.into_iter().map(|((group, topic), messages)| Incompatibility::PopInFlight {
            group,
            topic,
            messages: messages.len() as u64,
        });
        let mut incompatibilities: Vec<_> = in_flight.chain(self.waiting_retries()).chain(self.pop_modes()?).collect();
        let directory = self.apache.layout.root.join("kvStore");
        if self.apache.has_entries(&directory)? {
            incompatibilities.push(Incompatibility::PopInRocksdb { path: directory.display().to_string() });
        }
        Ok(incompatibilities)
    }

    fn unacked(&self, pending_timers: &[LogOffset]) -> Result<impl Iterator<Item = Popped> + use<>> {
        let mut pops = Pops::default();
        self.each_record(pending_timers.iter().copied().map(Ok), |timer| {
            if timer.message.properties.get(REAL_TOPIC).is_some_and(|topic| topic.starts_with(REVIVE_TOPIC_PREFIX)) {
                pops.note(timer);
            }
        })?;
        for topic in self.scan.traces.keys().filter(|topic| topic.starts_with(REVIVE_TOPIC_PREFIX)) {
            for (queue, live) in self.queues(topic) {
                // Apache notes the last record that it has dealt with here, not the next.
                let next = self.committed(REVIVE_GROUP, topic, queue).map_or(live.start, |last| last + 1);
                self.each_record(self.offsets(topic, queue, next..live.end), |record| pops.note(record))?;
            }
        }
        Ok(pops.handed_out.into_iter().filter(move |popped| !pops.acked.contains(popped)))
    }

    fn unacked_in_order(&self) -> Result<Vec<Popped>> {
        let mut found = Vec::new();
        for (key, batches) in self.table::<OrderedPops>("consumerOrderInfo.json")?.table {
            let Some((topic, group)) = key.split_once('@') else { continue };
            for (queue, OrderedBatch { offsets, ack_bits }) in batches {
                for index in unacked(offsets.len(), ack_bits) {
                    let offset = QueueOffset(offsets[0].saturating_add(if index == 0 { 0 } else { offsets[index] }));
                    // The entry outlives its use if the group goes on by pull.
                    if self.committed(group, topic, queue) <= Some(offset) {
                        found.push(Popped { group: group.into(), topic: topic.into(), queue, offset, popped_at: 0 });
                    }
                }
            }
        }
        Ok(found)
    }

    fn waiting_retries(&self) -> Vec<Incompatibility> {
        let mut incompatibilities = Vec::new();
        for topic in self.scan.traces.keys().filter(|topic| self.state.topics.contains_key(*topic)) {
            for group in self.popping_groups(topic) {
                let waiting = self.queues(topic).map(|(queue, live)| {
                    live.end - self.committed(group, topic, queue).unwrap_or_default().max(live.start)
                });
                if let messages @ 1.. = waiting.sum() {
                    incompatibilities.push(Incompatibility::PopRetries {
                        group: group.into(),
                        topic: topic.clone(),
                        messages,
                    });
                }
            }
        }
        incompatibilities
    }

    /// The groups whose POP retries this topic holds. `%RETRY%a_b` may instead be the ordinary one of a group `a_b`.
    fn popping_groups<'t>(&self, retries: &'t str) -> impl Iterator<Item = &'t str> {
        let name = retries.strip_prefix(RETRY_PREFIX).unwrap_or_default();
        let splits = name.match_indices(['_', '+']).map(|(at, _)| (&name[..at], &name[at + 1..]));
        let is_group = |group: &str| self.state.groups.contains_key(group);
        splits.filter_map(move |(group, topic)| {
            let is_its = self.committed(group, retries, 0).is_some() || (is_group(group) && !is_group(name));
            (is_its && self.state.topics.contains_key(topic)).then_some(group)
        })
    }

    fn pop_modes(&self) -> Result<Vec<Incompatibility>> {
        let mut incompatibilities = Vec::new();
        for (topic, modes) in self.table::<RequestModes>("messageRequestMode.json")?.message_request_mode_map {
            let groups = modes.into_iter().filter(|(_, set)| set.mode == "POP").map(|(group, _)| group);
            incompatibilities.extend(groups.map(|group| Incompatibility::PopMode { group, topic: topic.clone() }));
        }
        Ok(incompatibilities)
    }

    /// Unlike [`sprocket_state::State::offset`], it makes up none for a group whose offsets are lost.
    fn committed(&self, group: &str, topic: &str, queue: u32) -> Option<QueueOffset> {
        self.state.offsets.get(group)?.get(topic)?.get(&queue).copied()
    }

    /// Nothing is lost with either of these tables, so one that cannot be read counts as empty.
    fn table<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        Ok(self.apache.store.import_table(name)?.unwrap_or_default())
    }
}
