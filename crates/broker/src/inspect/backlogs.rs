//! What each group has yet to consume, whether or not it is running.

use std::collections::{BTreeMap, BTreeSet};

use sprocket_protocol::bodies::MessageModel;
use sprocket_protocol::{Name, QueueOffset, names};

use super::Inspector;
use crate::admin::has_dropped;
use crate::offsets::QueueOffsets;

/// One group's progress through one topic.
#[non_exhaustive]
pub struct Backlog {
    pub group: Name,
    pub topic: Name,
    /// Those that can be read and have ever held a message.
    pub queues: Vec<QueueBacklog>,
}

/// Each offset is at or after the one before it.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct QueueBacklog {
    pub queue: u32,
    /// The first message that is still stored and not consumed.
    pub consumed: QueueOffset,
    /// The first that no running consumer has been given.
    pub pulled: QueueOffset,
    pub end: QueueOffset,
}

impl Backlog {
    pub fn lag(&self) -> u64 {
        self.queues.iter().map(QueueBacklog::lag).sum()
    }

    pub fn in_flight(&self) -> u64 {
        self.queues.iter().map(QueueBacklog::in_flight).sum()
    }
}

impl QueueBacklog {
    pub fn lag(&self) -> u64 {
        self.end - self.consumed
    }

    pub fn in_flight(&self) -> u64 {
        self.pulled - self.consumed
    }
}

impl Inspector {
    /// By group and topic. Groups that broadcast keep their offsets themselves, and have none here.
    pub fn backlogs(&self) -> Vec<Backlog> {
        self.readers().iter().flat_map(|group| self.backlogs_of_group(group)).collect()
    }

    pub fn backlogs_of_group(&self, group: &Name) -> Vec<Backlog> {
        let mut topics = self.broker.offsets.of_group(group);
        for topic in self.subscribed_topics(group) {
            topics.entry(topic).or_default();
        }
        topics.iter().filter_map(|(topic, offsets)| self.backlog(group, topic, offsets)).collect()
    }

    pub fn backlogs_of_topic(&self, topic: &Name) -> Vec<Backlog> {
        let of_group = |group: &Name| {
            let offsets = self.broker.offsets.in_topic(group, topic);
            let offsets = offsets.or_else(|| self.subscribed_topics(group).contains(topic).then(BTreeMap::new))?;
            self.backlog(group, topic, &offsets)
        };
        self.readers().iter().filter_map(of_group).collect()
    }

    /// The groups that have offsets or members.
    pub(super) fn readers(&self) -> BTreeSet<Name> {
        let running: Vec<_> = self.broker.clients.roster().consumers.keys().cloned().collect();
        running.into_iter().chain(self.broker.offsets.groups()).collect()
    }

    fn subscribed_topics(&self, group: &str) -> BTreeSet<Name> {
        let roster = self.broker.clients.roster();
        let sharing = roster.consumers(group).filter(|group| group.message_model == MessageModel::Clustering);
        let members = sharing.into_iter().flat_map(|group| group.members.values());
        members.flat_map(|consumer| consumer.subscriptions.keys().cloned()).collect()
    }

    fn backlog(&self, group: &Name, topic: &Name, offsets: &QueueOffsets) -> Option<Backlog> {
        let broker = &self.broker;
        // Offsets also mark how far dead letters have been sent again, and how far Apache has checked transactions.
        let is_bookkeeping = names::is_internal(topic) || **group == *names::TOOLS_GROUP;
        if is_bookkeeping || has_dropped(&broker.clients, group, topic) {
            return None;
        }
        let readable = broker.topics.find(topic)?.read_queue_nums;
        let is_running = broker.clients.roster().consumers(group).is_some();
        let pulls = if is_running { broker.traffic.positions(group, topic) } else { BTreeMap::new() };
        let written = broker.store.topic_bounds(topic).into_iter().filter(|(queue, _)| *queue < readable);
        let queues = written.map(|(queue, bounds)| {
            let consumed = offsets.get(&queue).copied().unwrap_or_default().clamp(bounds.start, bounds.visible);
            let pulled = pulls.get(&queue).copied().unwrap_or_default().clamp(consumed, bounds.visible);
            QueueBacklog { queue, consumed, pulled, end: bounds.visible }
        });
        Some(Backlog { group: group.clone(), topic: topic.clone(), queues: queues.collect() })
    }
}
