//! The requests by which clients join groups and share out queues.

use std::sync::Arc;
use std::time::Instant;

use sprocket_access::Caller;
use sprocket_broker::{Client, Protocol, assign_queues};
use sprocket_protocol::Status;
use sprocket_protocol::bodies::{Assignments, ClientRelease, QueueAssignment};
use sprocket_protocol::requests::{Heartbeat, HeartbeatReply, QueryAssignment};
use sprocket_remoting::Call;

use crate::channel::{RemotingChannel, connection};
use crate::front_end::FrontEnd;
use crate::status::{Handled, OrRefuse};

pub(crate) fn heartbeat(front: &FrontEnd, call: &Call<'_>, caller: Caller) -> Handled {
    let Heartbeat { data } = call.read()?;
    let own = ClientRelease { language: call.header.language, version: call.header.version };
    let ClientRelease { language, version } = data.grpc_client.unwrap_or(own);
    let client = Client {
        connection: connection(call.peer),
        channel: Arc::new(RemotingChannel {
            peer: call.peer.clone(),
            language,
            identity: front.broker.identity.clone(),
        }),
        caller,
        id: data.client_id.clone(),
        protocol: if data.grpc_client.is_some() { Protocol::Grpc } else { Protocol::Remoting },
        language,
        version,
        seen_at: Instant::now(),
    };
    let registered = front.broker.clients.heartbeat(&client, &data).or_refuse()?;
    let is_fingerprinted = data.heartbeat_fingerprint != 0;
    let reply = HeartbeatReply {
        knows_fingerprints: is_fingerprinted.then_some(true),
        wants_subscriptions: is_fingerprinted.then_some(registered.lacks_subscriptions),
    };
    match registered.has_new_topic {
        // The consumer asks for its retry topic's route next, and would not ask again for half a minute.
        true => front.answer_when_routed(call, reply),
        false => call.responder().answer(Ok(reply)),
    }
    Ok(())
}

pub(crate) fn assignment(front: &FrontEnd, call: &Call<'_>) -> Handled {
    let (QueryAssignment { query }, deferred) = (call.read()?, call.defer());
    let (broker, registrar) = (front.broker.clone(), front.registrar.clone());
    tokio::spawn(async move {
        let route = match registrar.route(&query.topic).await {
            Err(refusal) if refusal.status == Status::TOPIC_NOT_EXIST => Ok(None),
            route => route.map(Some),
        };
        let choice = broker.modes.get(&query.consumer_group, &query.topic);
        let queues =
            route.and_then(|route| assign_queues(&broker.clients, &query, &choice, route.as_ref()).or_refuse());
        let assignment = |message_queue| QueueAssignment { message_queue, mode: choice.mode };
        deferred.call().responder().answer(queues.map(|queues| Assignments {
            message_queue_assignments: queues.map(|queues| queues.into_iter().map(assignment).collect()),
        }));
    });
    Ok(())
}
