//! Looking into queues. All of this may wait for the disk.

use sprocket_broker::{Broker, Series};
use sprocket_protocol::Refusal;
use sprocket_protocol::bodies::{QueueEntries, QueueEntry, QueueStats, TopicStats};
use sprocket_protocol::requests::GetQueueEntries;
use sprocket_store::{Bounds, Filter};

use crate::status::OrRefuse;

const MAX_ENTRIES: u32 = 10_000;

pub(super) fn stats(
    Broker { store, topics, messages, meters, identity, .. }: &Broker,
    topic: &str,
) -> Result<TopicStats, Refusal> {
    let config = topics.get(topic).or_refuse()?;
    let of_queue = |queue| {
        let Bounds { start, visible, .. } = store.bounds(topic, queue);
        let last_update_timestamp = messages.stored_before(topic, queue, visible).unwrap_or(0);
        let stats = QueueStats { last_update_timestamp, max_offset: visible, min_offset: start };
        (identity.queue(&config.topic_name, queue), stats)
    };
    Ok(TopicStats {
        offset_table: (0..config.queues()).map(of_queue).collect(),
        topic_put_tps: meters.messages_per_second(&Series::Stored(config.topic_name.clone())),
    })
}

pub(super) fn entries(
    Broker { store, topics, clients, messages, .. }: &Broker,
    GetQueueEntries { topic, queue, from, count, group }: GetQueueEntries<'_>,
) -> Result<QueueEntries, Refusal> {
    topics.get(topic).or_refuse()?;
    let Bounds { start, visible, .. } = store.bounds(topic, queue);
    let subscription = group.and_then(|group| {
        let registry = clients.registry();
        let subscription = registry.consumers(group)?.subscription(topic, None)?;
        Some((subscription.data.clone(), subscription.filter.clone()))
    });
    let is_wanted = |offset| match &subscription {
        None | Some((_, Err(_))) => false,
        Some((_, Ok(None))) => true,
        Some((_, Ok(Some(filter)))) => messages
            .in_queue(topic, queue, offset)
            .is_some_and(|message| filter.accepts(message.record().message.properties)),
    };
    let entries = store.entries(topic, queue, from, count.min(MAX_ENTRIES).into()).or_refuse()?;
    let entries = (0..).zip(entries).map(|(index, entry)| QueueEntry {
        eval: is_wanted(from + index),
        physic_offset: entry.offset,
        physic_size: entry.size,
        tags_code: entry.tag_code,
    });
    Ok(QueueEntries {
        filter_data: group.filter(|_| subscription.is_none()).map(|group| format!("{group}@{topic} is not online!")),
        max_queue_index: visible,
        min_queue_index: start,
        queue_data: entries.collect(),
        subscription_data: subscription.map(|(data, _)| data),
    })
}
