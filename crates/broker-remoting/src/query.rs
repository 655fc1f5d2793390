//! The requests that find messages. All may wait for the disk.

use sprocket_access::Caller;
use sprocket_broker::{MessageQuery, Messages, SearchKey};
use sprocket_protocol::requests::{GetEarliestStoreTime, QueryMessages, QueryResult, Timestamp, ViewMessage};
use sprocket_protocol::{LogOffset, MessageId, Refusal, Status};
use sprocket_remoting::Call;
use sprocket_store::{Matches, StoredRecord};

use crate::status::{Handled, OrRefuse};
use crate::unsupported;

/// Clients that look for a unique key ask for one message, but pick among its copies themselves.
const COPIES_OF_ONE: usize = 32;

pub(crate) fn earliest_store_time(messages: &Messages, call: &Call<'_>) -> Handled {
    call.serve(|GetEarliestStoreTime { topic, queue }| {
        Ok(Timestamp { timestamp: messages.earliest_store_time(topic, queue).or_refuse()?.unwrap_or(-1) })
    })
}

pub(crate) fn search(messages: &Messages, call: &Call<'_>, caller: &Caller) -> Handled {
    let request: QueryMessages<'_> = call.read()?;
    // Apache's own index files ignore this, and so answer with the first page again.
    if request.last_key.is_some() {
        return Err(unsupported::feature("paging by lastKey; for older messages, query an earlier time range"));
    }
    let asked = request.max_messages.try_into().unwrap_or(0);
    let (by, max_messages) = match request.index_type {
        _ if request.by_unique_key => (SearchKey::UniqueKey(request.key), COPIES_OF_ONE),
        Some("U") => (SearchKey::UniqueKey(request.key), asked),
        Some("T") => (SearchKey::Tag(request.key), asked),
        _ => (SearchKey::Key(request.key), asked),
    };
    let query = MessageQuery { topic: request.topic, by, stored_within: request.from..=request.until, max_messages };
    let Matches { records, indexed_until, indexed_through } = messages.search(query, caller).or_refuse()?;
    let reply = QueryResult { indexed_until, indexed_through, records: Vec::new() };
    call.responder().answer_with(
        Status::SUCCESS,
        "",
        &reply,
        records.into_iter().map(StoredRecord::into_bytes).collect(),
    );
    Ok(())
}

pub(crate) fn view(messages: &Messages, call: &Call<'_>, caller: &Caller) -> Handled {
    let ViewMessage { offset } = call.read()?;
    let negative = |_| Status::SYSTEM_ERROR.because(format_args!("no message starts at offset {offset}"));
    let message = messages.at(LogOffset(offset.try_into().map_err(negative)?), caller).or_refuse()?;
    call.responder().answer_with(Status::SUCCESS, "", &(), vec![message.into_bytes()]);
    Ok(())
}

/// Where in the log the message with this offset id is.
pub(crate) fn offset_of(offset_message_id: &str) -> Result<LogOffset, Refusal> {
    offset_message_id.parse().map(|id: MessageId| id.offset).map_err(|cause| Status::SYSTEM_ERROR.because(cause))
}
