//! Sending leased messages to a consumer, and giving back those that do not reach it.

use std::time::Duration;

use futures_util::future::{join, join_all};
use sprocket_broker::{ExtensionKind, clock};
use sprocket_net::MAX_SMALL_REPLY;
use sprocket_protocol::frame::MAX_FRAME_SIZE;
use sprocket_protocol::properties::RETRY_TOPIC;
use sprocket_protocol::record::Record;
use sprocket_protocol::{Language, names};
use tokio::time::{Instant, timeout_at};

use super::call::Call;
use crate::cluster::messaging::{Leased, LeasedMessage, Origin};
use crate::failure::{Failure, Result};
use crate::http2::replies::{Messages, Replies};
use crate::messages::handles::Lease;
use crate::messages::outgoing::{self, Body, MAX_QUICK_EXPANSION};
use crate::proto::{ReceiveMessageRequest, ReceiveMessageResponse, Resource, Status, Time};

/// More than a message has beside its record.
const MESSAGE_OVERHEAD: usize = 128;
const GIVE_BACK_TIMEOUT: Duration = Duration::from_secs(3);

/// It ends the call, unless it fails, and then nothing has been sent.
pub(super) async fn deliver(
    call: &Call<'_>,
    request: &ReceiveMessageRequest,
    Leased { messages, memory }: Leased,
    replies: &mut Replies,
) -> Result<()> {
    let Call { front, origin, client, language, .. } = call;
    let unread = &origin.connection.unread;
    let size: usize = messages.iter().map(|message| message.record.len() + MESSAGE_OVERHEAD).sum();
    let mut memory = memory.or_else(|| (size > MAX_SMALL_REPLY).then(|| unread.all.reserve(size))?);
    let admitted = match size > MAX_SMALL_REPLY && memory.is_none() || unread.is_backed_up() {
        true => Err(Failure::no_memory()),
        false => messages.iter().try_for_each(|message| check_first_topic(origin, message)),
    };
    if admitted.is_err() {
        give_back(call, messages.iter().map(|it| &it.lease), ExtensionKind::Suspension).await;
        return admitted;
    }

    let (mut out, mut encoded, mut sent) = (Messages::with_capacity(size), 0, 0);
    out.push(&ReceiveMessageResponse { status: Some(Status::ok()), ..Default::default() });
    for leased in &messages {
        let record = Record::parse(&leased.record).expect("it parsed when it was leased");
        let (flags, stored) = (record.message.system_flags, leased.record.slice_ref(record.message.body.bytes));
        let body = match Body::new(flags, stored, MAX_QUICK_EXPANSION) {
            Body::Compressed(stored) => {
                // Calls that waited with their memory could wait for one another.
                drop(memory.take());
                memory = timeout_at(origin.deadline, unread.all.wait_to_reserve(MAX_FRAME_SIZE)).await.ok();
                if memory.is_none() {
                    break;
                }
                let fallback = Body::Compressed(stored.clone());
                let expanding = front.host.runtimes[0].spawn_blocking(move || Body::new(flags, stored, MAX_FRAME_SIZE));
                expanding.await.unwrap_or(fallback)
            }
            plain => plain,
        };
        out.push(&response(leased, &record, body, request.queue.topic.clone(), *language));
        encoded += 1;
        // What has expanded must be counted before the next message does.
        if out.size() > size {
            sent = if replies.send(std::mem::take(&mut out)) { encoded } else { sent };
            if sent < encoded || unread.is_backed_up() {
                break;
            }
        }
    }
    out.push(&last_response());
    sent = if replies.send(out) { encoded } else { sent };
    drop(memory);

    let leases: Vec<_> = messages.into_iter().map(|message| message.lease).collect();
    let (sent, unsent) = leases.split_at(sent);
    if request.is_renewed {
        front.renewals.add(client, origin, replies.sent(), sent);
    }
    let (is_written, ()) = join(replies.finish_and_wait(), give_back(call, unsent, ExtensionKind::Suspension)).await;
    if !is_written {
        // A client takes none of a failed call's messages. They count as delivered, as one may be too large for it.
        give_back(call, sent, ExtensionKind::Change).await;
    }
    Ok(())
}

/// `topic` is the one that was asked for.
fn response(
    LeasedMessage { lease, redeliveries, .. }: &LeasedMessage,
    record: &Record<'_>,
    body: Body,
    mut topic: Resource,
    language: Language,
) -> ReceiveMessageResponse {
    if let Some(first) = record.message.properties.get(RETRY_TOPIC).filter(|_| *lease.topic != *topic.name) {
        topic.name = first.into();
    }
    let mut message = outgoing::message(&record.message, record.placement, body, topic, language);
    message.system_properties.receipt_handle = Some(lease.handle());
    message.system_properties.delivery_attempt = Some(redeliveries.saturating_add(1).try_into().unwrap_or(i32::MAX));
    ReceiveMessageResponse { message: Some(message), ..Default::default() }
}

/// Python's push consumer drops the messages unless this follows them.
pub(super) fn last_response() -> ReceiveMessageResponse {
    ReceiveMessageResponse { delivered_at: Some(Time::from_millis(clock::now())), ..Default::default() }
}

/// Another broker may have served the pop without a look at the account, if it trusts this one's address.
pub(super) fn check_first_topic(origin: &Origin, message: &LeasedMessage) -> Result<()> {
    Ok(names::group_of(&message.lease.topic).map_or(Ok(()), |_| origin.caller.check_first_topics(&message.record))?)
}

/// Lets others have messages that the client has not got. If that fails, they wait until their time is up.
async fn give_back(
    Call { front, origin, client, .. }: &Call<'_>,
    leases: impl IntoIterator<Item = &Lease>,
    kind: ExtensionKind,
) {
    let origin = &Origin { deadline: Instant::now() + GIVE_BACK_TIMEOUT, ..origin.clone() };
    let mut each = Vec::new();
    for lease in leases {
        let end = move |lease| async move { front.cluster.extend(origin, &lease, 0, kind).await };
        each.push(async move {
            _ = front.renewals.settle(client, lease.clone(), end).await;
            front.renewals.remove(client, lease);
        });
    }
    join_all(each).await;
}
