//! The broker's running totals, and how its store stands.

use std::collections::BTreeMap;
use std::time::Duration;

use sprocket_protocol::{Millis, Name, names};
use sprocket_store::disk::Space;
use sprocket_store::{DamageReport, ScrubStatus, Store};

use super::{Backlog, Event, Inspector, Latencies, MessageKind, Sizes};
use crate::admin::Series;
use crate::clock;

/// All since the broker started. What was counted for a topic or group goes when that is deleted.
#[non_exhaustive]
pub struct Counts {
    /// The bodies that producers have sent, by topic.
    pub sent: Vec<(Name, MessageKind, Sizes)>,
    pub pulled: Vec<Flow>,
    pub events: BTreeMap<Event, u64>,
    pub timers_delivered: u64,
    pub send_latencies: Latencies,
    pub sync_latencies: Latencies,
    /// How late the network thread last got to work that was due.
    pub network_delay: Duration,
}

/// The records that one group has been given from one topic.
#[non_exhaustive]
pub struct Flow {
    pub group: Name,
    pub topic: Name,
    pub messages: u64,
    pub bytes: u64,
}

#[non_exhaustive]
pub struct Storage {
    pub log_bytes: u64,
    pub unsynced_bytes: u64,
    /// Of the volume that holds the log; `None` if it cannot be read.
    pub space: Option<Space>,
    pub oldest_stored_at: Option<Millis>,
    /// Why the disk takes no messages.
    pub refusal: Option<String>,
    pub scrub: ScrubStatus,
    pub damage: DamageReport,
}

/// Messages that are stored, but not in their queues yet.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Pending {
    /// Retries wait among these.
    pub delays: u64,
    pub transactions: u64,
    /// How many there are and when the first is due; `None` if their index cannot be read.
    pub timers: Option<(u64, Option<Millis>)>,
    pub counted_at: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Broker,
    Topic(Name),
    Group(Name),
}

/// A subject's totals of messages in and out, and its lag.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pulse {
    pub sent: u64,
    pub pulled: u64,
    pub lag: u64,
    /// For a group, how many topics `sent` is the total of. It jumps when that changes.
    pub topics: usize,
}

impl Inspector {
    pub fn counts(&self) -> Counts {
        let (broker, mut sent, mut pulled) = (&self.broker, Vec::new(), Vec::new());
        for (topic, intake) in &broker.traffic.sent.lock().by_topic {
            sent.extend(intake.kinds.iter().map(|(kind, sizes)| (topic.clone(), *kind, *sizes)));
        }
        for ((group, topic), reading) in &broker.traffic.pulled.lock().readings {
            let (messages, bytes) = (reading.volume.messages, reading.volume.bytes);
            pulled.push(Flow { group: group.clone(), topic: topic.clone(), messages, bytes });
        }
        let events = broker.traffic.events.lock().clone();
        let send_latencies = *broker.journal.send_latencies.lock();
        let sync_latencies = *broker.journal.sync_latencies.lock();
        let (timers_delivered, network_delay) = (broker.store.timers_delivered(), clock::duration(broker.meters.lag()));
        Counts { sent, pulled, events, timers_delivered, send_latencies, sync_latencies, network_delay }
    }

    /// May wait for the disk.
    pub fn storage(&self) -> Storage {
        let (store, marks) = (&self.broker.store, self.broker.store.marks());
        Storage {
            log_bytes: marks.written - marks.start,
            unsynced_bytes: marks.written - marks.synced,
            space: store.space().ok(),
            oldest_stored_at: self.reading(|store| store.first_stored_at(marks.start)).ok().flatten(),
            refusal: store.check_writable().err().map(|error| error.to_string()),
            scrub: store.scrub_status(),
            damage: store.damage(),
        }
    }

    /// Reads the whole index of timers.
    pub fn pending(&self) -> Pending {
        let (store, state) = (&self.broker.store, self.broker.store.state());
        let (cursors, transactions) = (state.delays.clone(), state.halves.len() as u64);
        drop(state);
        let levels = store.topic_bounds(names::DELAY_TOPIC).into_iter();
        let waiting = levels.map(|(level, bounds)| {
            bounds.end - cursors.get(&level).map_or(bounds.start, |next| bounds.start.max(*next))
        });
        Pending {
            delays: waiting.sum(),
            transactions,
            counted_at: clock::now(),
            timers: self.reading(Store::count_timers).ok(),
        }
    }

    pub fn pulse(&self, subject: &Subject) -> Pulse {
        let traffic = &self.broker.traffic;
        let pulled_by = |is_counted: &dyn Fn(&(Name, Name)) -> bool| {
            let readings = &traffic.pulled.lock().readings;
            readings.iter().filter(|(key, _)| is_counted(key)).map(|(_, reading)| reading.volume.messages).sum()
        };
        let (sent, pulled, backlogs) = match subject {
            Subject::Broker => {
                let sent = traffic.sent.lock().total.messages;
                let pulled = traffic.pulled.lock().total.messages;
                (sent, pulled, self.backlogs())
            }
            Subject::Topic(topic) => {
                (self.ever_stored(topic), pulled_by(&|key| key.1 == *topic), self.backlogs_of_topic(topic))
            }
            Subject::Group(group) => {
                let backlogs = self.backlogs_of_group(group);
                let sent = backlogs.iter().map(|backlog| self.ever_stored(&backlog.topic)).sum();
                (sent, pulled_by(&|key| key.0 == *group), backlogs)
            }
        };
        let topics = if matches!(subject, Subject::Group(_)) { backlogs.len() } else { 0 };
        Pulse { sent, pulled, topics, lag: backlogs.iter().map(Backlog::lag).sum() }
    }

    /// Messages a second over the last minute.
    pub fn pull_rate(&self, Backlog { group, topic, .. }: &Backlog) -> f64 {
        self.broker.meters.messages_per_second(&Series::Pulled { group: group.clone(), topic: topic.clone() })
    }

    fn ever_stored(&self, topic: &str) -> u64 {
        self.broker.store.topic_bounds(topic).iter().map(|(_, bounds)| bounds.visible.0).sum()
    }
}
