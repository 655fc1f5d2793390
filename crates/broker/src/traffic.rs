//! Running totals of what has gone in and out since the broker started.

use std::collections::BTreeMap;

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
    pub(crate) volume: Volume,
    /// Where each queue's last pull ended.
    pub(crate) positions: BTreeMap<u32, QueueOffset>,
}

#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) sent: Mutex<HashMap<Name, Volume>>,
    /// By group and topic.
    pub(crate) pulled: Mutex<HashMap<(Name, Name), Reading>>,
}

impl Volume {
    fn add(&mut self, messages: usize, bytes: usize) {
        self.requests += 1;
        self.messages += messages as u64;
        self.bytes += bytes as u64;
    }
}

impl Traffic {
    pub(crate) fn note_send(&self, topic: &Name, messages: usize, bytes: usize) {
        let mut sent = self.sent.lock();
        match sent.get_mut(topic) {
            Some(volume) => volume.add(messages, bytes),
            None => sent.entry(topic.clone()).or_default().add(messages, bytes),
        }
    }

    pub(crate) fn note_pull(&self, (group, topic, queue): &Position, next: QueueOffset, messages: usize, bytes: usize) {
        let mut pulled = self.pulled.lock();
        let reading = pulled.entry((group.clone(), topic.clone())).or_default();
        reading.volume.add(messages, bytes);
        reading.positions.insert(*queue, next);
    }

    pub(crate) fn forget_topic(&self, deleted: &str) {
        self.sent.lock().remove(deleted);
        self.pulled.lock().retain(|(_, topic), _| **topic != *deleted);
    }

    pub(crate) fn forget_group(&self, deleted: &str) {
        self.pulled.lock().retain(|(group, _), _| **group != *deleted);
    }
}
