//! Groups: how far behind they are, who is connected, and what is wrong between members.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use sprocket_broker::inspect::{Backlog, Conflict, Connection, GroupSummary, Inspector, QueueBacklog};
use sprocket_protocol::bodies::ConsumeType;
use sprocket_protocol::{Millis, Name, QueueOffset, names};

use super::text::{Exposition, Family};
use super::{SystemNames, flag};
use crate::clock;
use crate::show::Client;

/// How long a scrape may read old messages for their times. What it does not get to comes with later scrapes.
const READING_TIME: Duration = Duration::from_secs(1);

type Place = (Name, u32, QueueOffset);

/// When the messages were stored that groups are stuck at, so that each is read once and not at every scrape.
#[derive(Default)]
pub(crate) struct StoreTimes(HashMap<Place, Millis>);

struct Reader<'a> {
    broker: &'a Inspector,
    earlier: StoreTimes,
    known: &'a mut StoreTimes,
    deadline: Instant,
}

impl Reader<'_> {
    /// The age of the oldest of the messages that `first` names in each queue; `None` if that is not known yet.
    fn age(&mut self, backlog: &Backlog, first: fn(&QueueBacklog) -> QueueOffset) -> Option<Millis> {
        let behind = backlog.queues.iter().filter(|queue| first(queue) < queue.end);
        let times: Vec<_> =
            behind.map(|queue| self.stored_at((backlog.topic.clone(), queue.queue, first(queue)))).collect();
        let now = clock::now();
        times.into_iter().try_fold(0, |age, stored_at| Some(age.max(now - stored_at?)))
    }

    fn stored_at(&mut self, place: Place) -> Option<Millis> {
        let remembered = self.known.0.get(&place).or_else(|| self.earlier.0.get(&place)).copied();
        let read = || (Instant::now() < self.deadline).then(|| self.broker.stored_at(&place.0, place.1, place.2))?;
        remembered.or_else(read).inspect(|stored_at| _ = self.known.0.insert(place, *stored_at))
    }
}

pub(super) fn lag(out: &mut Exposition, broker: &Inspector, known: &mut StoreTimes, system: &SystemNames) {
    let backlogs = broker.backlogs();
    let mut reader = Reader { broker, earlier: std::mem::take(known), known, deadline: Instant::now() + READING_TIME };
    let each = |mut family: Family<'_>, value: &mut dyn FnMut(&Backlog) -> Option<u64>| {
        for backlog @ Backlog { group, topic, .. } in &backlogs {
            let is_retry = ("is_retry", flag(topic.starts_with(names::RETRY_PREFIX)));
            if let Some(value) = value(backlog) {
                family.put(&[("topic", topic), ("consumer_group", group), is_retry, system.label(topic, group)], value);
            }
        }
    };
    each(out.gauge("rocketmq_consumer_lag_messages", "Messages that a group has not consumed."), &mut |backlog| {
        Some(backlog.lag())
    });
    each(out.gauge("rocketmq_consumer_inflight_messages", "Those of them that it has pulled."), &mut |backlog| {
        Some(backlog.in_flight())
    });
    each(out.gauge("rocketmq_consumer_ready_messages", "Those of them that it has not pulled."), &mut |backlog| {
        Some(backlog.lag() - backlog.in_flight())
    });
    each(
        out.gauge("rocketmq_consumer_lag_latency_milliseconds", "The age of the oldest message not consumed."),
        &mut |backlog| reader.age(backlog, |queue| queue.consumed).map(Millis::unsigned_abs),
    );
    each(
        out.gauge("rocketmq_consumer_queueing_latency_milliseconds", "The age of the oldest message not pulled."),
        &mut |backlog| reader.age(backlog, |queue| queue.pulled).map(Millis::unsigned_abs),
    );
}

pub(super) fn connections(out: &mut Exposition, groups: &[GroupSummary], producers: &[Connection]) {
    const REMOTING: (&str, &str) = ("protocol_type", "remoting");
    let mut family = out.gauge("rocketmq_producer_connections", "Producers that are connected.");
    for ((language, version), count) in by_client(producers) {
        family.put(&[("language", &language), ("version", &version), REMOTING], count);
    }
    let mut family = out.gauge("rocketmq_consumer_connections", "A group's members that are connected.");
    for (group, membership) in groups.iter().filter_map(|group| Some((group, group.membership.as_ref()?))) {
        let mode = match membership.consume_type {
            ConsumeType::Pull => "pull",
            ConsumeType::Push => "push",
            ConsumeType::Pop => "pop",
            ConsumeType::Unknown => "unknown",
        };
        for ((language, version), count) in by_client(membership.members.iter().map(|member| &member.connection)) {
            let of_group =
                [("consumer_group", &*group.name), ("consume_mode", mode), ("is_system", flag(group.is_system))];
            family.put(&[of_group, [("language", &language), ("version", &version), REMOTING]].concat(), count);
        }
    }
}

pub(super) fn trouble(out: &mut Exposition, groups: &[GroupSummary]) {
    let mut family =
        out.gauge("sprocket_dead_letters", "A group's dead letters, from the first that was not sent again.");
    for group in groups.iter().filter(|group| group.dead_letters > 0) {
        family.put(&[("consumer_group", &group.name)], group.dead_letters);
    }
    let (mut shared_ids, mut differences) = (BTreeSet::new(), BTreeSet::new());
    for (group, membership) in groups.iter().filter_map(|group| Some((&*group.name, group.membership.as_ref()?))) {
        for conflict in membership.conflicts() {
            match conflict {
                Conflict::SharedId(one, other) => {
                    shared_ids.insert((group, &*one.client_id, one.address, other.address))
                }
                Conflict::DifferentSubscriptions(one, other, _) => {
                    differences.insert((group, &*one.client_id, &*other.client_id))
                }
            };
        }
    }
    let mut family = out.gauge("sprocket_consumer_id_conflict", "Two connections of a group that have one client id.");
    for (group, id, one, other) in shared_ids {
        let (one, other) = (one.to_string(), other.to_string());
        family.put(&[("consumer_group", group), ("client_id", id), ("address", &one), ("other_address", &other)], 1);
    }
    let mut family =
        out.gauge("sprocket_consumer_subscription_conflict", "Two members of a group that subscribe differently.");
    for (group, one, other) in differences {
        family.put(&[("consumer_group", group), ("client_id", one), ("other_client_id", other)], 1);
    }
}

/// How many there are of each language and version, as Apache spells those.
fn by_client<'a>(connections: impl IntoIterator<Item = &'a Connection>) -> BTreeMap<(String, String), u64> {
    let mut counts = BTreeMap::new();
    for connection in connections {
        let release = connection.release().to_lowercase().replace(['.', '-'], "_");
        let version = if release == "unknown" { release } else { format!("v{release}") };
        *counts.entry((connection.language_name().to_lowercase(), version)).or_default() += 1;
    }
    counts
}
