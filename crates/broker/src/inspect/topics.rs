//! Topics and their queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::{Millis, Name, QueueOffset};

use crate::inspect::inspector::Inspector;
use crate::stats::meters::Series;

#[non_exhaustive]
pub struct TopicSummary {
    pub config: Arc<TopicConfig>,
    /// Whether the broker made it for itself.
    pub is_system: bool,
    /// The messages that have not expired.
    pub messages: u64,
    /// Messages a second over the last minute.
    pub rate: f64,
}

#[non_exhaustive]
pub struct QueueSummary {
    pub queue: u32,
    pub start: QueueOffset,
    pub end: QueueOffset,
}

impl QueueSummary {
    pub fn messages(&self) -> u64 {
        self.end - self.start
    }
}

impl Inspector {
    /// By name.
    pub fn topic_names(&self) -> Vec<Name> {
        self.broker.store.catalog().topics().map(|topic| topic.topic_name.clone()).collect()
    }

    /// By name.
    pub fn topics(&self) -> Vec<TopicSummary> {
        let system = self.broker.topics.system_names();
        self.topic_names().iter().filter_map(|name| self.summarise_topic(name, system.contains(name))).collect()
    }

    pub fn topic(&self, name: &str) -> Option<TopicSummary> {
        self.summarise_topic(name, self.broker.topics.is_system(name))
    }

    pub fn queues(&self, topic: &TopicConfig) -> Vec<QueueSummary> {
        let written = BTreeMap::from_iter(self.broker.store.topic_bounds(&topic.topic_name));
        let of_queue = |queue| {
            let bounds = written.get(&queue).copied().unwrap_or_default();
            QueueSummary { queue, start: bounds.start, end: bounds.visible }
        };
        (0..topic.queues()).map(of_queue).collect()
    }

    /// When the message at this offset was stored. May wait for the disk.
    pub fn stored_at(&self, topic: &str, queue: u32, offset: QueueOffset) -> Option<Millis> {
        self.reading(|_| self.broker.messages.stored_at(topic, queue, offset))
    }

    fn summarise_topic(&self, name: &str, is_system: bool) -> Option<TopicSummary> {
        let config = self.broker.topics.find(name)?;
        let queues = self.broker.store.topic_bounds(name);
        Some(TopicSummary {
            is_system,
            messages: queues.iter().map(|(_, bounds)| bounds.visible - bounds.start).sum(),
            rate: self.broker.meters.messages_per_second(&Series::Stored(config.topic_name.clone())),
            config,
        })
    }
}
