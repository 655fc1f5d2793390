//! Finding offsets and single messages. All but the queue bounds may wait for the disk.

use sprocket_access::Caller;
use sprocket_protocol::requests::{
    GetEarliestStoreTime, Offset, QueryMessages, QueryResult, SearchOffset, Timestamp, ViewMessage,
};
use sprocket_protocol::{LogOffset, Need, QueueOffset, Refusal, Status};
use sprocket_settings::BrokerSettings;
use sprocket_store::{KeyQuery, Store, StoredRecord, TagQuery};

use crate::admin::unserved;
use crate::clock;
use crate::refusals::OrRefuse;

/// Leaves room in a frame for one more message of the usual largest size.
const MAX_QUERY_BYTES: usize = 8 << 20;
/// That is 200 MB of queue files.
const MAX_TAG_SEARCH_ENTRIES: u64 = 10_000_000;

pub(crate) fn search_offset(store: &Store, request: &SearchOffset<'_>) -> Result<Offset, Refusal> {
    let SearchOffset { topic, queue, timestamp, boundary, lite_topic } = *request;
    unserved::check_not_lite(lite_topic)?;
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
    // Apache's own index files ignore this, and so answer with the first page again.
    if request.last_key.is_some() {
        return Err(unserved::lacking("paging by lastKey; for older messages, query an earlier time range"));
    }
    // Clients that look for a unique key ask for one message, but pick among its copies themselves.
    const COPIES_OF_ONE: usize = 32;
    let asked = if request.by_unique_key { COPIES_OF_ONE } else { request.max_messages.max(0) as usize };
    let max_messages = asked.min(settings.max_msgs_num_batch as usize);
    let index_type = if request.by_unique_key { Some("U") } else { request.index_type };
    if index_type == Some("T") {
        return query_by_tag(store, request, max_messages);
    }
    let query = KeyQuery {
        topic: request.topic,
        key: request.key,
        unique_key_only: index_type == Some("U"),
        stored_within: request.from..=request.until,
        max_messages,
        max_bytes: MAX_QUERY_BYTES,
    };
    let matches = store.find_by_key(&query).or_refuse()?;
    if matches.records.is_empty() {
        let hint = if settings.message_index_enable { "in that time range" } else { "as messageIndexEnable is false" };
        return Err(Status::QUERY_NOT_FOUND.because(format_args!("no message is indexed under this key, {hint}")));
    }
    let records = concatenated(matches.records);
    Ok(QueryResult { indexed_until: matches.indexed_until, indexed_through: matches.indexed_through, records })
}

fn query_by_tag(store: &Store, request: &QueryMessages<'_>, max_messages: usize) -> Result<QueryResult, Refusal> {
    let (indexed_until, indexed_through) = (clock::now(), store.marks().visible);
    let query = TagQuery {
        topic: request.topic,
        tag: request.key,
        stored_within: request.from..=request.until,
        max_messages,
        max_bytes: MAX_QUERY_BYTES,
        max_entries: MAX_TAG_SEARCH_ENTRIES,
    };
    match store.find_by_tag(&query).or_refuse()? {
        None => Err(Status::INVALID_PARAMETER.because(format_args!(
            "a query by tag looks at no more than {MAX_TAG_SEARCH_ENTRIES} messages; narrow its time range"
        ))),
        Some(records) if records.is_empty() => {
            Err(Status::QUERY_NOT_FOUND.because("no message has this tag, in that time range"))
        }
        Some(records) => Ok(QueryResult { indexed_until, indexed_through, records: concatenated(records) }),
    }
}

fn concatenated(records: Vec<StoredRecord>) -> Vec<u8> {
    records.into_iter().map(StoredRecord::into_bytes).collect::<Vec<_>>().concat()
}

pub(crate) fn view(store: &Store, ViewMessage { offset }: &ViewMessage, caller: &Caller) -> Result<Vec<u8>, Refusal> {
    let message = u64::try_from(*offset).map_or(Ok(None), |offset| store.message_at(LogOffset(offset))).or_refuse()?;
    let missing =
        || Status::SYSTEM_ERROR.because(format_args!("no message starts at offset {offset}; it may have expired"));
    let message = message.ok_or_else(missing)?;
    caller.check_record(Need::Subscribe, &message.record().message)?;
    Ok(message.into_bytes().into())
}
