//! ReceiveMessage: a pop on one replica set, whose messages are streamed back.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{join, join_all};
use sprocket_broker::{ExtensionKind, PopPurpose, PopRequest, clock};
use sprocket_net::MAX_SMALL_REPLY;
use sprocket_protocol::frame::MAX_FRAME_SIZE;
use sprocket_protocol::pop::MAX_MESSAGES;
use sprocket_protocol::properties::RETRY_TOPIC;
use sprocket_protocol::record::Record;
use sprocket_protocol::{Millis, Need, names};
use tokio::time::Instant;

use super::call::{Call, Request, refuse, to_consume};
use super::leases::check_invisibility;
use crate::cluster::Master;
use crate::cluster::messaging::{Leased, LeasedMessage, Origin};
use crate::failure::{Failure, Result};
use crate::front_end::FrontEnd;
use crate::http2::replies::{Messages, Replies};
use crate::http2::requests::Requests;
use crate::messages::handles::Lease;
use crate::messages::outgoing::{self, Body, MAX_QUICK_EXPANSION};
use crate::proto::*;

/// A long poll may be answered this much after its time.
const LATENESS: Duration = Duration::from_millis(200);
/// For a client that gives only a deadline, which is its wait and its usual timeout together.
const USUAL_MARGIN: Duration = Duration::from_millis(1500);
/// More than a message has beside its record.
const MESSAGE_OVERHEAD: usize = 128;
const GIVE_BACK_TIMEOUT: Duration = Duration::from_secs(3);

impl Request for ReceiveMessageRequest {
    fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        to_consume(&self.group, &self.queue.topic)
    }
}

pub(super) async fn serve(front: &FrontEnd, call: Result<Call<'_>>, requests: Requests<'_>, mut replies: Replies) {
    let received = async {
        let call = call?;
        // These parts are boxed, so that a receive that waits takes little memory.
        let (mut request, _memory) = Box::pin(call.read::<ReceiveMessageRequest>(requests)).await?;
        // Decoded, these could take far more than they have been counted as.
        (request.queue.broker.endpoints, request.queue.accepted_types) = Default::default();
        let is_cancelled = Arc::new(AtomicBool::new(false));
        // It runs to its end, because another broker cannot be told to stop, and what it leases must be given back.
        let leased = {
            let mut popping = pin!(pop(&call, &request, &is_cancelled));
            tokio::select! {
                biased;
                leased = &mut popping => leased,
                () = replies.cancelled() => {
                    is_cancelled.store(true, Ordering::Relaxed);
                    popping.await
                }
            }
        };
        match leased {
            Err(_) if is_cancelled.load(Ordering::Relaxed) => Ok(false),
            Ok(leased) if leased.messages.is_empty() => Ok(false),
            leased => Box::pin(deliver(&call, &request, leased?, &mut replies)).await.map(|()| true),
        }
    };
    let status = match received.await {
        Ok(true) => return,
        Ok(false) => Code::MESSAGE_NOT_FOUND.because("no new message").into(),
        Err(failure) => refuse(front, failure),
    };
    let mut out = Messages::of(&ReceiveMessageResponse { status: Some(status), ..Default::default() });
    out.push(&last_response());
    replies.send(out);
    replies.finish();
}

/// Python's push consumer drops the messages unless this follows them.
fn last_response() -> ReceiveMessageResponse {
    ReceiveMessageResponse { delivered_at: Some(Time::from_millis(clock::now())), ..Default::default() }
}

/// As through Apache's proxy, any of the replica set's queues will do, whichever the request names.
async fn pop(
    call @ Call { front, origin, .. }: &Call<'_>,
    request: &ReceiveMessageRequest,
    is_cancelled: &Arc<AtomicBool>,
) -> Result<Leased> {
    let (invisible_for, wait_until) = terms(call, request)?;
    if origin.connection.unread.is_backed_up() {
        return Err(no_memory());
    }
    let (group, topic) = (&*request.group.name, &*request.queue.topic.name);
    let (cluster, replica_set) = (&front.cluster, &*request.queue.broker.name);
    let pop_on = |master: Master| async move {
        let is_ordered = master.group(origin, group).await?.consume_message_orderly;
        let pop = PopRequest {
            group,
            topic,
            queue: None,
            purpose: PopPurpose::Lease { invisible_for },
            max_messages: (request.batch_size.max(0) as usize).min(MAX_MESSAGES),
            is_ordered,
            starts_at_first: false,
            filter: Some(request.filter.parts()),
            attempt_id: request.attempt_id.as_deref(),
            wait: wait_until - Instant::now(),
        };
        if names::group_of(topic).is_none() && cluster.retry_checks.take_turn(group, replica_set) {
            let retry_topic = &names::retry_topic(group);
            let (filter, attempt_id, wait) = (None, None, Duration::ZERO);
            let retries = PopRequest { topic: retry_topic, starts_at_first: true, filter, attempt_id, wait, ..pop };
            // The group may have no such topic. Any other trouble shows in the next pop too.
            let mut leased = master.pop(origin, &retries, is_cancelled).await.unwrap_or_default();
            leased.messages.retain(|message| check_first_topic(origin, message).is_ok());
            if !leased.messages.is_empty() {
                cluster.retry_checks.note_found(group, replica_set);
                return Ok(leased);
            }
        }
        master.pop(origin, &pop, is_cancelled).await
    };
    cluster.on_master(origin, (topic, replica_set), pop_on).await
}

/// How long the messages are to be invisible, and until when to wait for any.
fn terms(Call { front, origin, client, .. }: &Call<'_>, request: &ReceiveMessageRequest) -> Result<(Millis, Instant)> {
    if front.sessions.get(client).is_some_and(|session| session.is_lite.load(Ordering::Relaxed)) {
        return Err(Failure::lite_topics());
    }
    let settings = front.host.broker.settings.get();
    let invisible_for = match request.is_renewed {
        true => front.renewals.check_room(client).map(|()| clock::millis(settings.default_invisible_time_mills))?,
        false => check_invisibility(
            request.invisible_for.unwrap_or_default(),
            settings.min_invisible_time_mills_for_recv,
            &settings,
        )?,
    };
    let now = Instant::now();
    let left = origin.deadline - now;
    let asked =
        request.long_polling_timeout.map_or(left.saturating_sub(USUAL_MARGIN), |it| clock::duration(it.millis()));
    let wait = asked.min(settings.grpc_client_consumer_max_long_polling_timeout_millis);
    Ok((invisible_for, now + wait.min(left.saturating_sub(LATENESS))))
}

/// It ends the call, unless it fails, and then nothing has been sent.
async fn deliver(
    call: &Call<'_>,
    request: &ReceiveMessageRequest,
    Leased { messages, memory }: Leased,
    replies: &mut Replies,
) -> Result<()> {
    let Call { front, origin, client, language, .. } = call;
    let size: usize = messages.iter().map(|message| message.record.len() + MESSAGE_OVERHEAD).sum();
    let memory = memory.or_else(|| (size > MAX_SMALL_REPLY).then(|| origin.connection.unread.all.reserve(size))?);
    let admitted = match size > MAX_SMALL_REPLY && memory.is_none() || origin.connection.unread.is_backed_up() {
        true => Err(no_memory()),
        false => messages.iter().try_for_each(|message| check_first_topic(origin, message)),
    };
    if admitted.is_err() {
        give_back(call, messages.iter().map(|it| &it.lease), ExtensionKind::Suspension).await;
        return admitted;
    }

    let (mut out, mut sent) = (Messages::with_capacity(size), 0);
    out.push(&ReceiveMessageResponse { status: Some(Status::ok()), ..Default::default() });
    for LeasedMessage { record: bytes, lease, redeliveries } in &messages {
        let record = Record::parse(bytes).expect("it parsed when it was leased");
        let (flags, stored) = (record.message.system_flags, bytes.slice_ref(record.message.body.bytes));
        let (body, _memory) = match Body::new(flags, stored, MAX_QUICK_EXPANSION) {
            Body::Compressed(stored) => {
                let memory = origin.connection.unread.all.wait_to_reserve(MAX_FRAME_SIZE).await;
                let fallback = Body::Compressed(stored.clone());
                let expanding = front.host.runtimes[0].spawn_blocking(move || Body::new(flags, stored, MAX_FRAME_SIZE));
                (expanding.await.unwrap_or(fallback), Some(memory))
            }
            plain => (plain, None),
        };
        let mut topic = request.queue.topic.clone();
        if let Some(first) = record.message.properties.get(RETRY_TOPIC).filter(|_| *lease.topic != *topic.name) {
            topic.name = first.into();
        }
        let mut message = outgoing::message(&record.message, record.placement, body, topic, *language);
        message.system_properties.receipt_handle = Some(lease.handle());
        message.system_properties.delivery_attempt =
            Some(redeliveries.saturating_add(1).try_into().unwrap_or(i32::MAX));
        out.push(&ReceiveMessageResponse { message: Some(message), ..Default::default() });
        sent += 1;
        // What has expanded must be counted before the next message does.
        if out.size() > size && (!replies.send(std::mem::take(&mut out)) || origin.connection.unread.is_backed_up()) {
            break;
        }
    }
    out.push(&last_response());
    // A client takes none of a call's messages unless the call succeeds.
    let sent = if replies.send(out) { sent } else { 0 };
    drop(memory);
    let leases: Vec<_> = messages.into_iter().map(|message| message.lease).collect();
    let (sent, unsent) = leases.split_at(sent);
    if request.is_renewed {
        front.renewals.add(client, origin, sent.iter());
    }
    let (is_written, ()) = join(replies.finish_and_wait(), give_back(call, unsent, ExtensionKind::Suspension)).await;
    if !is_written {
        // This counts as a delivery, since a client also gives up on a message that is too large for it.
        give_back(call, sent, ExtensionKind::Change).await;
    }
    Ok(())
}

/// Another broker may have served the pop without a look at the account, if it trusts this one's address.
fn check_first_topic(origin: &Origin, message: &LeasedMessage) -> Result<()> {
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

pub(super) fn no_memory() -> Failure {
    Code::TOO_MANY_REQUESTS.because("earlier replies are still unread, and the broker has no memory for more now")
}
