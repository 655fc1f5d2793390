//! How far groups have read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sprocket_protocol::bodies::{
    BrokerConsumeStats, ConsumeStats, CorrectionOffsets, GroupList, QueueProgress, TimeSpan, TimeSpans, TopicConfig,
    TopicList,
};
use sprocket_protocol::requests::{GetConsumeStats, GetCorrectionOffsets};
use sprocket_protocol::{Millis, Name, QueueOffset, Refusal, Status};
use sprocket_store::Bounds;

use super::connections::has_dropped;
use super::meters::{Meters, Series};
use super::queues::{stored_at, stored_before};
use crate::clients::Clients;
use crate::identity::Identity;
use crate::offsets::Offsets;
use crate::topics::Topics;
use crate::traffic::Traffic;

/// No more than this fit a frame, so more are refused before any is read.
const MAX_ROWS: u64 = 150_000;
/// What [`GetCorrectionOffsets`] gives for a queue in which the compared group is behind all the others.
const NO_CORRECTION: QueueOffset = QueueOffset(i64::MAX as u64);

/// Reads that set groups' offsets against their queues. They may wait for the disk.
pub(super) struct Survey<'a> {
    pub(super) topics: &'a Topics,
    pub(super) offsets: &'a Offsets,
    pub(super) clients: &'a Clients,
    pub(super) traffic: &'a Traffic,
    pub(super) meters: &'a Meters,
    pub(super) identity: &'a Identity,
}

impl Survey<'_> {
    pub(super) fn group(&self, request: &GetConsumeStats<'_>) -> Result<ConsumeStats, Refusal> {
        let group = request.group.into();
        let topics = match (request.topics, request.topic) {
            (Some(list), _) => {
                let listed: BTreeSet<_> = list.split(';').collect();
                listed.into_iter().filter_map(|topic| self.topics.find(topic)).collect()
            }
            (None, Some(topic)) => self.still_read(&group, [topic.into()].into()),
            (None, None) => self.still_read(&group, topics_with_offsets(self.offsets, &group)),
        };
        check_size(&topics)?;
        let mut all = ConsumeStats::default();
        for stats in topics.iter().map(|topic| self.stats(&group, topic)) {
            all.consume_tps += stats.consume_tps;
            all.offset_table.extend(stats.offset_table);
        }
        Ok(all)
    }

    pub(super) fn all_groups(&self, ordered_only: bool) -> Result<BrokerConsumeStats, Refusal> {
        let groups: Vec<_> = self.topics.store.state().groups.keys().cloned().collect();
        let with_topics = |group: Name| {
            let mut topics = self.still_read(&group, topics_with_offsets(self.offsets, &group));
            topics.retain(|topic| topic.order || !ordered_only);
            (group, topics)
        };
        let groups: Vec<_> = groups.into_iter().map(with_topics).collect();
        check_size(groups.iter().flat_map(|(_, topics)| topics))?;

        let mut all = BrokerConsumeStats { broker_addr: self.identity.address.clone(), ..Default::default() };
        for (group, topics) in groups {
            let stats: Vec<_> = topics.iter().map(|topic| self.stats(&group, topic)).collect();
            for queue in stats.iter().flat_map(|stats| stats.offset_table.values()) {
                all.total_diff += queue.broker_offset - queue.consumer_offset;
                all.total_inflight_diff += queue.pull_offset - queue.consumer_offset;
            }
            all.consume_stats_list.push([(group, stats)].into());
        }
        Ok(all)
    }

    pub(super) fn time_spans(&self, group: &str, topic: &str, now: Millis) -> Result<TimeSpans, Refusal> {
        let (config, store) = (self.topics.get(topic)?, &self.topics.store);
        let of_queue = |queue| {
            let Bounds { start, visible, .. } = store.bounds(topic, queue);
            let next = self.offsets.get(group, topic, queue).unwrap_or_default().max(start);
            let first = stored_at(store, topic, queue, start);
            TimeSpan {
                consume_time_stamp: stored_before(store, topic, queue, next.min(visible)).or(first).unwrap_or(-1),
                delay_time: stored_at(store, topic, queue, next).map_or(0, |stored_at| now - stored_at),
                max_time_stamp: stored_before(store, topic, queue, visible).unwrap_or(-1),
                message_queue: self.identity.queue(&config.topic_name, queue),
                min_time_stamp: first.unwrap_or(-1),
            }
        };
        Ok(TimeSpans { consume_time_span_set: (0..config.write_queue_nums).map(of_queue).collect() })
    }

    pub(super) fn corrections(&self, request: &GetCorrectionOffsets<'_>) -> CorrectionOffsets {
        let GetCorrectionOffsets { topic, compared_group, ignored_groups } = *request;
        let ignored: BTreeSet<_> = ignored_groups.split(',').collect();
        let state = self.offsets.journalled();
        let counted = state.offsets.iter().filter(|(group, _)| !ignored.contains(&***group));
        let offsets: Vec<_> = counted.filter_map(|(_, topics)| topics.get(topic).cloned()).flatten().collect();
        drop(state);

        let mut lowest = BTreeMap::new();
        for (queue, offset) in offsets {
            if offset >= self.topics.store.bounds(topic, queue).start {
                lowest.entry(queue).and_modify(|lowest| *lowest = offset.min(*lowest)).or_insert(offset);
            }
        }
        for (queue, lowest) in &mut lowest {
            if self.offsets.get(compared_group, topic, *queue).is_some_and(|compared| compared < *lowest) {
                *lowest = NO_CORRECTION;
            }
        }
        CorrectionOffsets { correction_offsets: lowest }
    }

    /// Leaves out the topics that a running group has stopped subscribing to, as their backlog is nobody's concern.
    fn still_read(&self, group: &Name, topics: BTreeSet<Name>) -> Vec<Arc<TopicConfig>> {
        let read = topics.iter().filter(|topic| !has_dropped(self.clients, group, topic));
        read.filter_map(|topic| self.topics.find(topic)).collect()
    }

    fn stats(&self, group: &Name, config: &TopicConfig) -> ConsumeStats {
        let (store, topic) = (&self.topics.store, &config.topic_name);
        // What a group had pulled when it left is no longer on its way to anyone.
        let is_online = self.clients.roster().consumers(group).is_some();
        let pulled = if is_online { self.traffic.positions(group, topic) } else { BTreeMap::new() };
        let of_queue = |queue| {
            let consumer_offset = self.offsets.get(group, topic, queue).unwrap_or_default();
            let progress = QueueProgress {
                broker_offset: store.bounds(topic, queue).visible,
                consumer_offset,
                last_timestamp: stored_before(store, topic, queue, consumer_offset).unwrap_or(0),
                pull_offset: pulled.get(&queue).copied().unwrap_or_default().max(consumer_offset),
            };
            (self.identity.queue(topic, queue), progress)
        };
        ConsumeStats {
            consume_tps: self
                .meters
                .messages_per_second(&Series::Pulled { group: group.clone(), topic: topic.clone() }),
            offset_table: (0..config.read_queue_nums).map(of_queue).collect(),
        }
    }
}

/// The groups that subscribe to a topic now, or have offsets in it.
pub(super) fn groups_of(offsets: &Offsets, clients: &Clients, topic: &str) -> GroupList {
    let mut group_list: BTreeSet<_> = offsets.journalled().offsets.groups_in(topic).cloned().collect();
    for (name, group) in &clients.roster().consumers {
        group_list.extend(group.subscription(topic, None).map(|_| name.clone()));
    }
    GroupList { group_list }
}

pub(super) fn topics_of(offsets: &Offsets, identity: &Identity, group: &str) -> TopicList {
    TopicList { broker_addr: Some(identity.address.clone()), topic_list: topics_with_offsets(offsets, group) }
}

fn topics_with_offsets(offsets: &Offsets, group: &str) -> BTreeSet<Name> {
    offsets.journalled().offsets.get(group).into_iter().flat_map(|topics| topics.keys()).cloned().collect()
}

fn check_size<'a>(topics: impl IntoIterator<Item = &'a Arc<TopicConfig>>) -> Result<(), Refusal> {
    match topics.into_iter().map(|topic| u64::from(topic.read_queue_nums)).sum::<u64>() {
        ..=MAX_ROWS => Ok(()),
        rows => Err(Status::SYSTEM_ERROR
            .because(format_args!("{rows} queues do not fit one reply; ask for one group or topic at a time"))),
    }
}
