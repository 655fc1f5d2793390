//! ReceiveMessage: a pop on one replica set, whose messages are streamed back.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sprocket_broker::{PopPurpose, PopRequest, clock};
use sprocket_protocol::pop::MAX_MESSAGES;
use sprocket_protocol::{Millis, Need, names};
use tokio::time::Instant;

use super::call::{Call, Request, refuse, to_consume};
use super::delivery::{check_first_topic, deliver, last_response};
use super::leases::check_invisibility;
use crate::cluster::Master;
use crate::cluster::messaging::Leased;
use crate::failure::{Failure, Result};
use crate::front_end::FrontEnd;
use crate::http2::replies::{Messages, Replies};
use crate::http2::requests::Requests;
use crate::proto::*;

/// A long poll may be answered this much after its time.
const LATENESS: Duration = Duration::from_millis(200);
/// For a client that gives only a deadline, which is its wait and its usual timeout together.
const USUAL_MARGIN: Duration = Duration::from_millis(1500);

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

/// As through Apache's proxy, any of the replica set's queues will do, whichever the request names.
async fn pop(
    call @ Call { front, origin, .. }: &Call<'_>,
    request: &ReceiveMessageRequest,
    is_cancelled: &Arc<AtomicBool>,
) -> Result<Leased> {
    let (invisible_for, wait_until) = terms(call, request)?;
    if origin.connection.unread.is_backed_up() {
        return Err(Failure::no_memory());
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
