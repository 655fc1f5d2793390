//! Running totals of what has gone in and out since the broker started.

use std::collections::BTreeMap;
use std::ops::Sub;

use foldhash::HashMap;
use parking_lot::Mutex;
use sprocket_protocol::{Name, QueueOffset};

use crate::offsets::Position;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Volume {
    pub(crate) requests: u64,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
}

/// What one group has pulled from one topic.
#[derive(Default)]
pub(crate) struct Reading {
    /// Pulls that found nothing do not count.
    pub(crate) volume: Volume,
    /// Where each queue's last pull ended.
    pub(crate) positions: BTreeMap<u32, QueueOffset>,
}

#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) sent: Mutex<Sent>,
    pub(crate) pulled: Mutex<Pulled>,
}

#[derive(Default)]
pub(crate) struct Sent {
    /// Deleted topics still count here.
    pub(crate) total: Volume,
    pub(crate) by_topic: HashMap<Name, Volume>,
}

#[derive(Default)]
pub(crate) struct Pulled {
    pub(crate) total: Volume,
    /// The pulls that found nothing.
    pub(crate) misses: u64,
    /// By group and topic.
    pub(crate) readings: HashMap<(Name, Name), Reading>,
}

impl Volume {
    fn add(&mut self, messages: usize, bytes: usize) {
        self.requests += 1;
        self.messages += messages as u64;
        self.bytes += bytes as u64;
    }
}

/// What has been added since an earlier total.
impl Sub for Volume {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            requests: self.requests.saturating_sub(earlier.requests),
            messages: self.messages.saturating_sub(earlier.messages),
            bytes: self.bytes.saturating_sub(earlier.bytes),
        }
    }
}

impl Traffic {
    pub(crate) fn note_send(&self, topic: &Name, messages: usize, bytes: usize) {
        let Sent { total, by_topic } = &mut *self.sent.lock();
        total.add(messages, bytes);
        match by_topic.get_mut(topic) {
            Some(volume) => volume.add(messages, bytes),
            None => by_topic.entry(topic.clone()).or_default().add(messages, bytes),
        }
    }

    pub(crate) fn note_pull(&self, (group, topic, queue): &Position, next: QueueOffset, messages: usize, bytes: usize) {
        let Pulled { total, misses, readings } = &mut *self.pulled.lock();
        let reading = readings.entry((group.clone(), topic.clone())).or_default();
        reading.positions.insert(*queue, next);
        if messages == 0 {
            *misses += 1;
        } else {
            reading.volume.add(messages, bytes);
            total.add(messages, bytes);
        }
    }

    /// Where the group's last pull of each of the topic's queues ended.
    pub(crate) fn positions(&self, group: &Name, topic: &Name) -> BTreeMap<u32, QueueOffset> {
        let readings = &self.pulled.lock().readings;
        readings.get(&(group.clone(), topic.clone())).map(|reading| reading.positions.clone()).unwrap_or_default()
    }

    /// Notes that the group is to read on from other offsets.
    pub(crate) fn note_reset(&self, group: &Name, topic: &Name, offsets: &BTreeMap<u32, QueueOffset>) {
        if let Some(reading) = self.pulled.lock().readings.get_mut(&(group.clone(), topic.clone())) {
            reading.positions.extend(offsets);
        }
    }

    pub(crate) fn forget_topic(&self, deleted: &str) {
        self.sent.lock().by_topic.remove(deleted);
        self.pulled.lock().readings.retain(|(_, topic), _| **topic != *deleted);
    }

    pub(crate) fn forget_group(&self, deleted: &str) {
        self.pulled.lock().readings.retain(|(group, _), _| **group != *deleted);
    }
}
