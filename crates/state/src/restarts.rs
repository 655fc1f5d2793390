//! Where the log may have lost its tail, and which consumers are known to have read on from there.
//!
//! After a power cut, a restore or a promotion, queue offsets can be given out a second time. A consumer that read the
//! lost messages would skip as many new ones, so its offset is not believed until it has **rejoined** the queue.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sprocket_protocol::{LogOffset, Name};

use crate::GroupTopicMap;

const MAX_RESTARTS: usize = 1024;
const MAX_READERS: usize = 1 << 20;

/// One queue, as a consumer group reads it, or a member of a broadcasting group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reader {
    pub name: Name,
    pub topic: Name,
    pub queue: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UncleanRestarts {
    /// The log's end at each, oldest first.
    pub ends: Vec<LogOffset>,
    /// By reader, topic and queue, where in the log it last rejoined.
    pub(crate) rejoined: GroupTopicMap<BTreeMap<u32, LogOffset>>,
}

impl UncleanRestarts {
    /// The log's end at the first restart since which the reader has not rejoined.
    pub fn first_missed(&self, Reader { name, topic, queue }: &Reader) -> Option<LogOffset> {
        let topics = self.rejoined.get(name);
        if topics.is_none() && self.rejoined.len() >= MAX_READERS {
            // Its rejoining could not be noted, so it would be sent back for ever.
            return None;
        }
        let rejoined = topics.and_then(|topics| topics.get(topic)?.get(queue));
        self.ends.iter().find(|end| rejoined < Some(end)).copied()
    }

    pub(crate) fn add(&mut self, end: LogOffset) {
        if self.ends.len() == MAX_RESTARTS {
            // Whoever has missed the second is sent back to the first.
            let second = self.ends.remove(1);
            self.retain_rejoined_since(second);
        }
        self.ends.push(end);
    }

    pub(crate) fn rejoin(&mut self, Reader { name, topic, queue }: Reader, at: LogOffset) {
        if !self.ends.is_empty() && (self.rejoined.len() < MAX_READERS || self.rejoined.contains_key(&name)) {
            self.rejoined.get_or_default(&name, &topic).insert(queue, at);
        }
    }

    pub(crate) fn forget_before(&mut self, offset: LogOffset) {
        self.ends.retain(|end| *end >= offset);
        match self.ends.first() {
            Some(first) => self.retain_rejoined_since(*first),
            None => self.rejoined = GroupTopicMap::default(),
        }
    }

    pub(crate) fn forget_topic(&mut self, topic: &Name) {
        self.rejoined.remove_topic(topic);
    }

    fn retain_rejoined_since(&mut self, offset: LogOffset) {
        self.rejoined.retain(|_, queues| {
            queues.retain(|_, at| *at >= offset);
            !queues.is_empty()
        });
    }
}
