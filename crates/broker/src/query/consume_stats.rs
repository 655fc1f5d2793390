//! Groups' offsets set against their queues, in the tables that operators' tools show.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sprocket_protocol::bodies::{BrokerConsumeStats, ConsumeStats, QueueProgress, TimeSpan, TopicConfig};
use sprocket_protocol::{Name, QueueLag, QueueOffset};
use sprocket_store::{Bounds, Store};

use crate::catalog::topics::Topics;
use crate::clients::heartbeats::Clients;
use crate::clock;
use crate::consume::lag::Backlogs;
use crate::consume::offsets::consumer_offsets::ConsumerOffsets;
use crate::consume::offsets::position::QueueOffsets;
use crate::error::{ErrorKind, Result};
use crate::identity::Identity;
use crate::query::messages::Messages;
use crate::stats::meters::{Meters, Series};

/// Clients take no more than this at once, so more are refused before any is read.
const MAX_ROWS: u64 = 150_000;

pub struct ConsumeProgress {
    pub(crate) store: Arc<Store>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) offsets: Arc<ConsumerOffsets>,
    pub(crate) backlogs: Arc<Backlogs>,
    pub(crate) messages: Arc<Messages>,
    pub(crate) meters: Arc<Meters>,
    pub(crate) identity: Arc<Identity>,
}

impl ConsumeProgress {
    /// In one topic, or in all where the group has offsets. Topics that it no longer subscribes to are left out.
    pub fn of_group(&self, group: &Name, only_topic: Option<&str>) -> Result<ConsumeStats> {
        let topics = only_topic.map_or_else(|| self.topics_of(group), |topic| [topic.into()].into());
        self.sum(group, &self.still_read(group, topics))
    }

    /// In those of these topics that exist, whatever the group subscribes to.
    pub fn in_topics(&self, group: &Name, topics: BTreeSet<&str>) -> Result<ConsumeStats> {
        self.sum(group, &topics.into_iter().filter_map(|topic| self.topics.find(topic)).collect::<Vec<_>>())
    }

    pub fn of_all_groups(&self, ordered_only: bool) -> Result<BrokerConsumeStats> {
        self.offsets.flush_if_possible();
        let with_topics = |group: &Name| {
            let mut topics = self.still_read(group, self.offsets.of_group(group).into_keys().collect());
            topics.retain(|topic| topic.order || !ordered_only);
            (group.clone(), topics)
        };
        let groups: Vec<_> = self.store.catalog().groups().map(|group| with_topics(&group.group_name)).collect();
        check_size(groups.iter().flat_map(|(_, topics)| topics))?;

        let mut all = BrokerConsumeStats::default();
        for (group, topics) in groups {
            let stats: Vec<_> = topics.iter().map(|topic| self.stats(&group, topic)).collect();
            for row in stats.iter().flat_map(|stats| stats.offset_table.values()) {
                // Tools work each row's figures out as if nothing had expired, and the totals must add up to those.
                let lag = QueueLag::new(QueueOffset(0)..row.broker_offset, row.consumer_offset, row.pull_offset);
                all.total_diff += lag.lag();
                all.total_inflight_diff += lag.in_flight();
            }
            all.consume_stats_list.push([(group, stats)].into());
        }
        Ok(all)
    }

    /// For each queue, when its first and last message and the last one consumed were stored. -1 stands for none.
    pub fn time_spans(&self, group: &str, topic: &str) -> Result<Vec<TimeSpan>> {
        let (config, messages, now) = (self.topics.get(topic)?, &self.messages, clock::now());
        let of_queue = |queue| {
            let Bounds { start, visible, .. } = self.store.bounds(topic, queue);
            let next = self.offsets.get(group, topic, queue).unwrap_or_default().max(start);
            let first = messages.stored_at(topic, queue, start);
            TimeSpan {
                consume_time_stamp: messages.stored_before(topic, queue, next.min(visible)).or(first).unwrap_or(-1),
                delay_time: messages.stored_at(topic, queue, next).map_or(0, |stored_at| now - stored_at),
                max_time_stamp: messages.stored_before(topic, queue, visible).unwrap_or(-1),
                message_queue: self.identity.queue(&config.topic_name, queue),
                min_time_stamp: first.unwrap_or(-1),
            }
        };
        Ok((0..config.write_queue_nums).map(of_queue).collect())
    }

    /// For each queue, the lowest offset that has not expired, of the groups that are not `ignored`.
    pub fn lowest_offsets(&self, topic: &Name, ignored: &BTreeSet<&str>) -> QueueOffsets {
        self.offsets.flush_if_possible();
        let counted = self.offsets.of_topic(topic).into_iter().filter(|(group, _)| !ignored.contains(&**group));
        let mut lowest = BTreeMap::<u32, QueueOffset>::new();
        for (queue, offset) in counted.flat_map(|(_, queues)| queues) {
            if offset >= self.store.bounds(topic, queue).start {
                lowest.entry(queue).and_modify(|lowest| *lowest = offset.min(*lowest)).or_insert(offset);
            }
        }
        lowest
    }

    /// The groups that subscribe to a topic now, or have offsets in it.
    pub fn groups_of(&self, topic: &Name) -> BTreeSet<Name> {
        self.offsets.flush_if_possible();
        let subscribers = self.clients.registry().subscribers(topic);
        self.offsets.of_topic(topic).into_keys().chain(subscribers).collect()
    }

    /// The topics in which a group has offsets.
    pub fn topics_of(&self, group: &Name) -> BTreeSet<Name> {
        self.offsets.flush_if_possible();
        self.offsets.of_group(group).into_keys().collect()
    }

    /// Leaves out the topics that a running group has stopped subscribing to, as their backlog is nobody's concern.
    fn still_read(&self, group: &Name, topics: BTreeSet<Name>) -> Vec<Arc<TopicConfig>> {
        let read = topics.iter().filter(|topic| !self.clients.registry().has_unsubscribed(group, topic));
        read.filter_map(|topic| self.topics.find(topic)).collect()
    }

    fn sum(&self, group: &Name, topics: &[Arc<TopicConfig>]) -> Result<ConsumeStats> {
        check_size(topics)?;
        let mut all = ConsumeStats::default();
        for stats in topics.iter().map(|topic| self.stats(group, topic)) {
            all.consume_tps += stats.consume_tps;
            all.offset_table.extend(stats.offset_table);
        }
        Ok(all)
    }

    fn stats(&self, group: &Name, config: &TopicConfig) -> ConsumeStats {
        let topic = &config.topic_name;
        let lag_in = self.backlogs.measure(group, topic);
        let of_queue = |queue| {
            // Tools show the offset as it was committed, even where it lies outside the queue.
            let committed = self.offsets.get(group, topic, queue).unwrap_or_default();
            let lag = lag_in(queue, self.store.bounds(topic, queue), committed);
            let has_leases = self.store.state().leases.get(group, topic, queue).is_some();
            let consumer_offset = if has_leases { QueueOffset(lag.end.0.saturating_sub(lag.lag())) } else { committed };
            let progress = QueueProgress {
                broker_offset: lag.end,
                consumer_offset,
                last_timestamp: self.messages.stored_before(topic, queue, committed).unwrap_or(0),
                pull_offset: match lag.in_flight() {
                    1.. if !has_leases => lag.pulled,
                    in_flight => consumer_offset + in_flight,
                },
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

fn check_size<'a>(topics: impl IntoIterator<Item = &'a Arc<TopicConfig>>) -> Result<()> {
    match topics.into_iter().map(|topic| u64::from(topic.read_queue_nums)).sum::<u64>() {
        ..=MAX_ROWS => Ok(()),
        rows => Err(ErrorKind::LimitReached
            .because(format_args!("{rows} queues do not fit one reply; ask for one group or topic at a time"))),
    }
}
