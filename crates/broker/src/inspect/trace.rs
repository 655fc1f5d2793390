//! What has become of a message. All of this may wait for the disk.
//!
//! Each delay, commit, retry and dead letter is a record of its own, with the unique id of the first. So the key
//! index finds them all, without any tracing.

use std::collections::{BTreeMap, BTreeSet};

use sprocket_protocol::bodies::LeaseReport;
use sprocket_protocol::names::group_of;
use sprocket_protocol::properties::{DELAY_LEVEL, REAL_TOPIC, RETRY_TOPIC, TIMER_DUE, UNIQUE_KEY};
use sprocket_protocol::record::{Message, Record, flags};
use sprocket_protocol::{LogOffset, Millis, Name, names};
use sprocket_store::Filter;

use crate::consume::lag::Backlog;
use crate::error::Result;
use crate::inspect::inspector::Inspector;

/// In any one topic. By default a message is tried 17 times.
pub(super) const MAX_COPIES: usize = 128;
const HOLDING_TOPICS: [&str; 4] =
    [names::DELAY_TOPIC, names::TIMER_TOPIC, names::HALF_TOPIC, names::ABANDONED_HALF_TOPIC];

#[non_exhaustive]
pub struct MessageTrace {
    /// Oldest first.
    pub steps: Vec<TraceStep>,
    /// For each group that reads the message's topic, once the message is in that topic.
    pub deliveries: Vec<(Name, DeliveryState)>,
    /// Without a unique id or the key index, other copies cannot be found.
    pub is_complete: bool,
}

#[non_exhaustive]
pub struct TraceStep {
    pub log_offset: LogOffset,
    pub at: Millis,
    pub event: TraceEvent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TraceEvent {
    Delayed {
        level: u32,
    },
    Timed {
        due: Millis,
    },
    /// It is a transaction's half message.
    Prepared,
    /// Its producer never decided.
    Abandoned,
    Committed,
    Stored,
    /// The group has handed it back this many times, and gets it again after a delay.
    SentBack {
        group: Name,
        times: i32,
    },
    Retried {
        group: Name,
        times: i32,
    },
    Dead {
        group: Name,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryState {
    Waiting,
    InFlight,
    /// The group's offset is past the last copy that was meant for it, or the group has acknowledged it.
    Consumed,
    /// The group's present subscription does not take it.
    FilteredOut,
    Retrying,
    Dead,
}

/// The topic that the producer sent to, whichever topic this copy is in.
pub fn origin_of<'a>(message: &Message<'a>) -> &'a str {
    let bound_for = destination(message);
    group_of(bound_for).and(message.properties.get(RETRY_TOPIC)).unwrap_or(bound_for)
}

impl Inspector {
    pub fn trace(&self, record: &Record<'_>) -> Result<MessageTrace> {
        let origin = Name::from(origin_of(&record.message));
        let backlogs = self.backlogs_of_topic(&origin);
        let groups = backlogs.iter().map(|backlog| &*backlog.group).chain(group_of(destination(&record.message)));
        let own_topics = groups.flat_map(|group| [names::retry_topic(group), names::dead_letter_topic(group)]);
        let topics: BTreeSet<_> =
            own_topics.chain(HOLDING_TOPICS.map(String::from)).chain([origin.to_string()]).collect();

        let id = record.message.properties.get(UNIQUE_KEY).filter(|_| self.settings().message_index_enable);
        let mut copies = vec![self.copy(record, &backlogs)];
        for (id, topic) in topics.iter().filter_map(|topic| Some((id?, topic))) {
            for stored in self.records_with_key(topic, id, 0..=Millis::MAX, MAX_COPIES)? {
                let Record { message, placement, .. } = stored.record();
                let is_same = message.properties.get(UNIQUE_KEY) == Some(id) && origin_of(&message) == &*origin;
                if is_same && placement.log_offset != record.placement.log_offset {
                    copies.push(self.copy(&stored.record(), &backlogs));
                }
            }
        }
        copies.sort_by_key(|(step, _)| step.log_offset);
        // The latest copy that concerns a group says where the message stands with it.
        let deliveries: BTreeMap<_, _> = copies.iter().flat_map(|(_, deliveries)| deliveries.clone()).collect();
        let steps = copies.into_iter().map(|(step, _)| step).collect();
        Ok(MessageTrace { steps, deliveries: deliveries.into_iter().collect(), is_complete: id.is_some() })
    }

    /// What one record says of the message, and of where it stands with each group that the record is meant for.
    fn copy(&self, record: &Record<'_>, of_origin: &[Backlog]) -> (TraceStep, Vec<(Name, DeliveryState)>) {
        let event = TraceEvent::of(&record.message);
        let deliveries = match &event {
            TraceEvent::Stored | TraceEvent::Committed => {
                of_origin.iter().map(|backlog| (backlog.group.clone(), self.delivery_state(record, backlog))).collect()
            }
            TraceEvent::SentBack { group, .. } => vec![(group.clone(), DeliveryState::Retrying)],
            TraceEvent::Retried { group, .. } => {
                let backlogs = self.backlogs_of_group(group);
                let retries = backlogs.iter().find(|backlog| *backlog.topic == *record.message.topic);
                let is_done =
                    retries.is_some_and(|retries| self.delivery_state(record, retries) == DeliveryState::Consumed);
                vec![(group.clone(), if is_done { DeliveryState::Consumed } else { DeliveryState::Retrying })]
            }
            TraceEvent::Dead { group } => vec![(group.clone(), DeliveryState::Dead)],
            _ => Vec::new(),
        };
        (TraceStep { log_offset: record.placement.log_offset, at: record.placement.stored_at, event }, deliveries)
    }

    fn delivery_state(&self, Record { message, placement, .. }: &Record<'_>, backlog: &Backlog) -> DeliveryState {
        let registry = self.broker.clients.registry();
        let subscription = registry.consumers(&backlog.group).and_then(|group| group.subscription(message.topic, None));
        let filter = subscription.and_then(|subscription| subscription.filter.clone().ok()?);
        drop(registry);
        let (Backlog { group, topic, .. }, offset) = (backlog, placement.queue_offset);
        let is_popped =
            self.broker.store.state().leases.get(group, topic, message.queue).is_some_and(|it| offset < it.next());
        match self.broker.receipts.lease_of(group, topic, message.queue, offset) {
            Some(LeaseReport { deliveries: 0, .. }) => return DeliveryState::Waiting,
            Some(LeaseReport { deliveries: 1, invisible_until: Some(_) }) => return DeliveryState::InFlight,
            Some(_) => return DeliveryState::Retrying,
            None => {}
        }
        match backlog.queues.get(&message.queue) {
            _ if filter.is_some_and(|filter| !filter.accepts(message.properties)) => DeliveryState::FilteredOut,
            Some(queue) if is_popped || offset < queue.consumed => DeliveryState::Consumed,
            Some(queue) if offset < queue.pulled => DeliveryState::InFlight,
            _ => DeliveryState::Waiting,
        }
    }
}

impl TraceEvent {
    fn of(message: &Message<'_>) -> Self {
        let (times, number) = (message.reconsume_times, |name| message.properties.get(name)?.parse::<i64>().ok());
        match (message.topic, group_of(destination(message)).map(Name::from)) {
            (topic, Some(group)) if topic.starts_with(names::DEAD_LETTER_PREFIX) => Self::Dead { group },
            (topic, Some(group)) if topic.starts_with(names::RETRY_PREFIX) => Self::Retried { group, times },
            (_, Some(group)) => Self::SentBack { group, times },
            (names::DELAY_TOPIC, _) => Self::Delayed { level: number(DELAY_LEVEL).unwrap_or(0) as u32 },
            (names::TIMER_TOPIC, _) => Self::Timed { due: number(TIMER_DUE).unwrap_or(0) },
            (names::HALF_TOPIC, _) => Self::Prepared,
            (names::ABANDONED_HALF_TOPIC, _) => Self::Abandoned,
            _ if message.system_flags & flags::TRANSACTION == flags::COMMITTED => Self::Committed,
            _ => Self::Stored,
        }
    }
}

/// The topic that this copy is in, or is held back from.
pub(super) fn destination<'a>(message: &Message<'a>) -> &'a str {
    message.properties.get(REAL_TOPIC).filter(|_| HOLDING_TOPICS.contains(&message.topic)).unwrap_or(message.topic)
}
