//! Looking into queues. All of this may wait for the disk.

use sprocket_protocol::bodies::{QueueEntries, QueueEntry, QueueStats, TopicStats};
use sprocket_protocol::requests::GetQueueEntries;
use sprocket_protocol::{MessageId, Millis, QueueOffset, Refusal, Status};
use sprocket_store::{Bounds, Filter, Store, StoredRecord};

use super::meters::{Meters, Series};
use crate::clients::Clients;
use crate::identity::Identity;
use crate::refusals::OrRefuse;
use crate::topics::Topics;

const MAX_ENTRIES: u32 = 10_000;

pub(super) fn stats(topics: &Topics, identity: &Identity, meters: &Meters, topic: &str) -> Result<TopicStats, Refusal> {
    let (config, store) = (topics.get(topic)?, &topics.store);
    let of_queue = |queue| {
        let Bounds { start, visible, .. } = store.bounds(topic, queue);
        let last_update_timestamp = stored_before(store, topic, queue, visible).unwrap_or(0);
        let stats = QueueStats { last_update_timestamp, max_offset: visible, min_offset: start };
        (identity.queue(&config.topic_name, queue), stats)
    };
    Ok(TopicStats {
        offset_table: (0..config.queues()).map(of_queue).collect(),
        topic_put_tps: meters.messages_per_second(&Series::Stored(config.topic_name.clone())),
    })
}

pub(super) fn entries(
    topics: &Topics,
    clients: &Clients,
    request: &GetQueueEntries<'_>,
) -> Result<QueueEntries, Refusal> {
    let (GetQueueEntries { topic, queue, from, count, group }, store) = (request.clone(), &topics.store);
    topics.get(topic)?;
    let Bounds { start, visible, .. } = store.bounds(topic, queue);
    let subscription = group.and_then(|group| {
        let roster = clients.roster();
        let subscription = roster.consumers(group)?.subscription(topic, None)?;
        Some((subscription.data.clone(), subscription.filter.clone()))
    });
    let is_wanted = |offset| match &subscription {
        None | Some((_, Err(_))) => false,
        Some((_, Ok(None))) => true,
        Some((_, Ok(Some(filter)))) => message_in(store, topic, queue, offset)
            .is_some_and(|message| filter.accepts(message.record().message.properties)),
    };
    let entries = store.entries(topic, queue, from, count.min(MAX_ENTRIES).into()).or_refuse()?;
    let entries = (0..).zip(entries).map(|(place, entry)| QueueEntry {
        eval: is_wanted(from + place),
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

pub(super) fn message_with_id(store: &Store, offset_message_id: &str) -> Result<StoredRecord, Refusal> {
    let MessageId { offset, .. } = offset_message_id.parse().map_err(|cause| Status::SYSTEM_ERROR.because(cause))?;
    store.message_at(offset).or_refuse()?.ok_or_else(|| {
        Status::SYSTEM_ERROR.because(format_args!("no message starts at offset {offset}; it may have expired"))
    })
}

/// When the message at this offset was stored.
pub(crate) fn stored_at(store: &Store, topic: &str, queue: u32, offset: QueueOffset) -> Option<Millis> {
    message_in(store, topic, queue, offset).map(|message| message.record().placement.stored_at)
}

/// When the message just before this offset was stored.
pub(super) fn stored_before(store: &Store, topic: &str, queue: u32, offset: QueueOffset) -> Option<Millis> {
    stored_at(store, topic, queue, QueueOffset(offset.0.checked_sub(1)?))
}

/// A damaged message counts as missing, since an operator needs the other figures to get a group past it.
fn message_in(store: &Store, topic: &str, queue: u32, offset: QueueOffset) -> Option<StoredRecord> {
    let message = store.message_from(topic, queue, offset).ok()?;
    message.filter(|message| message.record().placement.queue_offset == offset)
}
