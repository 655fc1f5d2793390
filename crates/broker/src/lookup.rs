//! Finding offsets and single messages. All but the queue bounds may wait for the disk.

use sprocket_access::Caller;
use sprocket_protocol::requests::{
    GetEarliestStoreTime, Offset, QueryMessages, QueryResult, SearchOffset, Timestamp, ViewMessage,
};
use sprocket_protocol::{LogOffset, Need, QueueOffset, Refusal, Status};
use sprocket_settings::BrokerSettings;
use sprocket_store::{KeyQuery, Store, StoredRecord};

use crate::refusals::OrRefuse;

/// Leaves room in a frame for one more message of the usual largest size.
const MOST_QUERY_BYTES: usize = 8 << 20;

pub(crate) fn search_offset(store: &Store, request: &SearchOffset<'_>) -> Result<Offset, Refusal> {
    let SearchOffset { topic, queue, timestamp, boundary } = *request;
    if !boundary.is_some_and(|boundary| boundary.eq_ignore_ascii_case("upper")) {
        return Ok(Offset { offset: store.offset_at(topic, queue, timestamp).or_refuse()? });
    }
    let first_after = store.offset_at(topic, queue, timestamp.saturating_add(1)).or_refuse()?;
    Ok(Offset { offset: QueueOffset(first_after.0.saturating_sub(1)).max(store.bounds(topic, queue).start) })
}

pub(crate) fn earliest_store_time(store: &Store, request: &GetEarliestStoreTime<'_>) -> Result<Timestamp, Refusal> {
    let first = store.message_from(request.topic, request.queue, QueueOffset(0)).or_refuse()?;
    Ok(Timestamp { timestamp: first.map_or(-1, |first| first.record().placement.stored_at) })
}

pub(crate) fn query(
    store: &Store,
    settings: &BrokerSettings,
    request: &QueryMessages<'_>,
) -> Result<QueryResult, Refusal> {
    // Clients that look for a unique key ask for one message, but pick among its copies themselves.
    const COPIES_OF_ONE: usize = 32;
    let asked = if request.by_unique_key { COPIES_OF_ONE } else { request.max_messages.max(0) as usize };
    let query = KeyQuery {
        topic: request.topic,
        key: request.key,
        unique_key_only: request.by_unique_key,
        stored_within: request.from..=request.until,
        max_messages: asked.min(settings.max_msgs_num_batch as usize),
        max_bytes: MOST_QUERY_BYTES,
    };
    let matches = store.find_by_key(&query).or_refuse()?;
    if matches.records.is_empty() {
        let hint = if settings.message_index_enable { "in that time range" } else { "as messageIndexEnable is false" };
        return Err(Status::QUERY_NOT_FOUND.because(format_args!("no message is indexed under this key, {hint}")));
    }
    let records = matches.records.into_iter().map(StoredRecord::into_bytes).collect::<Vec<_>>().concat();
    Ok(QueryResult { indexed_until: matches.indexed_until, indexed_through: matches.indexed_through, records })
}

pub(crate) fn view(store: &Store, ViewMessage { offset }: &ViewMessage, caller: &Caller) -> Result<Vec<u8>, Refusal> {
    let message = u64::try_from(*offset).map_or(Ok(None), |offset| store.message_at(LogOffset(offset))).or_refuse()?;
    let missing =
        || Status::SYSTEM_ERROR.because(format_args!("no message starts at offset {offset}; it may have expired"));
    let message = message.ok_or_else(missing)?;
    caller.check_record(Need::Subscribe, &message.record().message)?;
    Ok(message.into_bytes().into())
}
