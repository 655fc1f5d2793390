//! Request-reply: a reply goes straight to the producer that is waiting for it.

use std::sync::Arc;
use std::time::Duration;

use sprocket_protocol::properties::{PUSH_REPLY_TIME, Properties, REGION, REPLY_TO_CLIENT, TRACE_ON};
use sprocket_protocol::requests::{PushReply, SendMessage, UnstoredReceipt};
use sprocket_protocol::{QueueOffset, Refusal, Status, names};
use sprocket_remoting::{Call, Peer};

use crate::clients::{Clients, Roster};
use crate::clock;
use crate::send::Sends;

const PUSH_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn relay(sends: &Sends, clients: &Clients, call: &Call<'_>) -> Result<(), Refusal> {
    let (request, settings, now) = (call.read::<SendMessage<'_>>()?, sends.settings.get(), clock::now());
    // The topic has no part in the delivery, so the right to any other must not pass for the right to reply.
    if settings.controls_access() && !request.topic.ends_with(names::REPLY_SUFFIX) {
        return Err(
            Status::NO_PERMISSION.because("a reply must go to a reply topic; build it from the request message")
        );
    }
    let (_, queue) = sends.admit(&request, &settings)?;
    let failed = |cause: &dyn std::fmt::Display| {
        Status::SYSTEM_ERROR.because(format_args!("the reply was not delivered: {cause}"))
    };
    let client_id = Properties(request.properties).get(REPLY_TO_CLIENT);
    let client_id = client_id.ok_or_else(|| failed(&"it lacks REPLY_TO_CLIENT; build it from the request message"))?;
    let requester = requester(&clients.roster(), client_id)
        .map_err(|cause| failed(&format_args!("its requester {client_id:?} {cause}")))?;

    let properties = Properties(request.properties).without(&[PUSH_REPLY_TIME, REGION, TRACE_ON]);
    let properties =
        properties.with(PUSH_REPLY_TIME, now).with(REGION, &settings.region_id).with(TRACE_ON, settings.trace_on);
    let push = PushReply {
        producer_group: request.producer_group,
        topic: request.topic,
        default_topic: request.default_topic,
        default_topic_queues: request.default_topic_queues,
        queue: request.queue,
        system_flags: request.system_flags,
        born_at: request.born_at,
        flag: request.flag,
        properties: properties.view().0,
        reconsume_times: request.reconsume_times.unwrap_or(0),
        unit_mode: false,
        born_on: &host_and_port(call.peer.address),
        stored_on: &host_and_port(sends.identity.as_seen_by(&requester)),
        stored_at: now,
        body: request.body,
    };
    requester.call(&push, PUSH_TIMEOUT).await.map_err(|cause| failed(&cause))?;

    if settings.store_reply_message_enable {
        sends.send(&SendMessage { queue: queue as i32, ..request }, call.responder());
    } else {
        let receipt = UnstoredReceipt { id: "0", queue, queue_offset: QueueOffset(0) };
        call.responder().answer(Ok(receipt));
    }
    Ok(())
}

/// The connection on which this client was last heard of as a producer.
///
/// Any account can give any client id, and nothing tells whose it is, so one that two accounts claim goes to neither.
fn requester(roster: &Roster, client_id: &str) -> Result<Arc<Peer>, &'static str> {
    let producers = roster.producers.values().flat_map(|members| members.values());
    let claimants: Vec<_> = producers.filter(|member| *member.client_id == *client_id).collect();
    let newest = claimants.iter().max_by_key(|member| member.seen_at).ok_or("is not connected")?;
    if claimants.iter().any(|member| member.caller.account_name() != newest.caller.account_name()) {
        return Err("is connected under more than one account; give each client its own instanceName");
    }
    Ok(newest.peer.clone())
}

/// As Apache writes it: an IPv6 address gets no brackets.
fn host_and_port(address: std::net::SocketAddr) -> String {
    format!("{}:{}", address.ip(), address.port())
}
