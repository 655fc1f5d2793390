//! Running totals of what has gone in and out since the broker started.

use std::collections::BTreeMap;
use std::ops::Sub;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use sprocket_protocol::properties::RETRY_TOPIC;
use sprocket_protocol::record::Message;
use sprocket_protocol::{LogOffset, Name, QueueOffset, Status, names};
use sprocket_store::Store;

use crate::inspect::Sizes;
use crate::offsets::{Offsets, Position};
use crate::send::Hold;
use crate::topics::Topics;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Volume {
    pub(crate) requests: u64,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
}

/// What a producer asked to be done with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MessageKind {
    Normal,
    /// By a level or a timer.
    Delay,
    Transaction,
}

/// What producers have sent to one topic.
#[derive(Default)]
pub(crate) struct Intake {
    pub(crate) volume: Volume,
    /// Most topics only ever see one kind.
    pub(crate) kinds: Vec<(MessageKind, Sizes)>,
}

/// Things that are counted apart from sends and pulls.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Refused(Status),
    /// A transaction of this topic.
    Committed(Name),
    RolledBack(Name),
    DeadLetter {
        group: Name,
        topic: Name,
    },
    /// A message was deleted before the group had consumed it.
    Expired {
        group: Name,
        topic: Name,
    },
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
    pub(crate) events: Mutex<BTreeMap<Event, u64>>,
    /// In milliseconds.
    pub(crate) longest_read: AtomicU64,
    expired: Mutex<Expired>,
}

#[derive(Default)]
struct Expired {
    log_start: LogOffset,
    /// For the groups that are behind a queue's start, how far their loss has been counted.
    counted: HashMap<Position, QueueOffset>,
}

#[derive(Default)]
pub(crate) struct Sent {
    /// Deleted topics still count here.
    pub(crate) total: Volume,
    pub(crate) by_topic: HashMap<Name, Intake>,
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

impl Intake {
    fn add(&mut self, kind: MessageKind, messages: usize, bytes: usize) {
        self.volume.add(messages, bytes);
        let place = self.kinds.iter().position(|(seen, _)| *seen == kind).unwrap_or_else(|| {
            self.kinds.reserve_exact(1);
            self.kinds.push((kind, Sizes::default()));
            self.kinds.len() - 1
        });
        self.kinds[place].1.add(messages as u64, bytes as u64);
    }
}

impl Event {
    fn group_and_topic(&self) -> (Option<&str>, Option<&str>) {
        match self {
            Self::Refused(_) => (None, None),
            Self::Committed(topic) | Self::RolledBack(topic) => (None, Some(topic)),
            Self::DeadLetter { group, topic } | Self::Expired { group, topic } => (Some(group), Some(topic)),
        }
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
    pub(crate) fn note_send(&self, topic: &Name, hold: Hold, messages: usize, bytes: usize) {
        let kind = match hold {
            Hold::None => MessageKind::Normal,
            Hold::Delay { .. } | Hold::Timer { .. } => MessageKind::Delay,
            Hold::Half => MessageKind::Transaction,
        };
        let Sent { total, by_topic } = &mut *self.sent.lock();
        total.add(messages, bytes);
        match by_topic.get_mut(topic) {
            Some(intake) => intake.add(kind, messages, bytes),
            None => by_topic.entry(topic.clone()).or_default().add(kind, messages, bytes),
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

    pub(crate) fn note_read(&self, started: Instant) {
        self.longest_read.fetch_max(started.elapsed().as_millis() as u64, Ordering::Relaxed);
    }

    pub(crate) fn note(&self, event: Event, times: u64) {
        *self.events.lock().entry(event).or_default() += times;
    }

    pub(crate) fn note_dead_letter(&self, topics: &Topics, letter: &Message<'_>) {
        let group = letter.topic.strip_prefix(names::DEAD_LETTER_PREFIX).unwrap_or_default();
        // A client can put any text into the property, and only real topics may take up memory here.
        let origin = letter.properties.get(RETRY_TOPIC).and_then(|topic| topics.find(topic));
        let topic = origin.map_or_else(|| names::retry_topic(group).into(), |origin| origin.topic_name.clone());
        self.note(Event::DeadLetter { group: group.into(), topic }, 1);
    }

    /// Counts what groups have lost with old log files. It must come before their consumers skip ahead.
    pub(crate) fn note_expiry(&self, store: &Store, committed: &Offsets) {
        let (mut expired, log_start) = (self.expired.lock(), store.marks().start);
        if std::mem::replace(&mut expired.log_start, log_start) == log_start {
            return;
        }
        let counted = std::mem::take(&mut expired.counted);
        for group in committed.groups() {
            for (topic, offsets) in committed.of_group(&group) {
                for (queue, offset) in offsets {
                    let (position, start) = ((group.clone(), topic.clone(), queue), store.bounds(&topic, queue).start);
                    if offset < start {
                        let lost = start - counted.get(&position).map_or(offset, |counted| offset.max(*counted));
                        self.note(Event::Expired { group: group.clone(), topic: topic.clone() }, lost);
                        expired.counted.insert(position, start);
                    }
                }
            }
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
        self.events.lock().retain(|event, _| event.group_and_topic().1 != Some(deleted));
    }

    pub(crate) fn forget_group(&self, deleted: &str) {
        self.pulled.lock().readings.retain(|(group, _), _| **group != *deleted);
        self.events.lock().retain(|event, _| event.group_and_topic().0 != Some(deleted));
    }
}
