//! The requests that store a message, or decide what becomes of one.

use std::net::SocketAddr;
use std::time::Duration;

use sprocket_access::Caller;
use sprocket_broker::{FailedMessage, NewMessage, Retry, Share, Transaction, undelivered};
use sprocket_protocol::properties::Properties;
use sprocket_protocol::record::flags;
use sprocket_protocol::requests::{
    EndTransaction, PushReply, RecallMessage, Recalled, SendBack, SendMessage, UnstoredReceipt,
};
use sprocket_protocol::{QueueOffset, Status};
use sprocket_remoting::Call;
use sprocket_replication::WriteRejection;

use crate::channel::{connection, peer_of};
use crate::front_end::FrontEnd;
use crate::status::{Handled, OrRefuse, refusal};

const PUSH_REPLY_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn send(front: &FrontEnd, share: &Share<'_>, call: &Call<'_>) -> Handled {
    write(front, share, call, &new_message(&call.read()?))
}

/// May wait for the disk.
pub(crate) fn send_back(front: &FrontEnd, call: &Call<'_>, caller: &Caller) -> Handled {
    let SendBack { group, offset, delay_level, max_reconsume_times, id, .. } = call.read()?;
    let retry = match u32::try_from(delay_level) {
        Ok(0) => Retry::WithBackoff,
        Ok(level) => Retry::AtLevel(level),
        Err(_) => Retry::Never,
    };
    let failed = FailedMessage { group, offset, id, retry, max_reconsume_times };
    front.acknowledge(call, front.broker.retries.send_back(&failed, caller))
}

/// May wait for the disk, unless the transaction is in memory.
pub(crate) fn end_transaction(front: &FrontEnd, call: &Call<'_>, caller: &Caller) -> Handled {
    let (request, transactions) = (call.read::<EndTransaction<'_>>()?, &front.broker.transactions);
    let decided = match request.decision {
        flags::COMMITTED => transactions.commit(&transaction(&request), caller),
        flags::ROLLED_BACK => transactions.roll_back(&transaction(&request), caller),
        // The producer does not know yet, and will be asked again.
        0 => Ok(()),
        other => return Err(Status::INVALID_PARAMETER.because(format_args!("{other} is not a decision; use 8 or 12"))),
    };
    front.acknowledge(call, decided)
}

pub(crate) fn transaction<'a>(request: &EndTransaction<'a>) -> Transaction<'a> {
    let EndTransaction { producer_group, half_queue_offset, half_log_offset, .. } = *request;
    Transaction { producer_group, queue_offset: half_queue_offset, log_offset: half_log_offset }
}

/// May wait for the disk.
pub(crate) fn recall(front: &FrontEnd, call: &Call<'_>) -> Handled {
    let (RecallMessage { topic, handle }, region) = (call.read()?, front.broker.settings.get().region_id.clone());
    front
        .acknowledge(call, front.broker.recalls.recall(topic, handle).map(|unique_key| Recalled { unique_key, region }))
}

/// Request-reply: the reply is pushed to its requester before its sender is answered.
pub(crate) fn reply(front: &FrontEnd, call: &Call<'_>) -> Handled {
    let (front, deferred) = (front.clone(), call.defer_for_relay(0)?);
    tokio::spawn(async move { deferred.finish(push_reply(&front, &deferred.call()).await) });
    Ok(())
}

#[inline]
fn new_message<'a>(request: &SendMessage<'a>) -> NewMessage<'a> {
    NewMessage {
        producer_group: request.producer_group,
        topic: request.topic,
        default_topic: request.default_topic,
        default_topic_queues: request.default_topic_queues,
        queue: request.queue.try_into().ok(),
        system_flags: request.system_flags,
        flag: request.flag,
        born_at: request.born_at,
        properties: Properties(request.properties),
        reconsume_times: request.reconsume_times.unwrap_or(0),
        max_reconsume_times: request.max_reconsume_times,
        is_batch: request.batch,
        body: request.body,
    }
}

#[inline]
fn write(front: &FrontEnd, share: &Share<'_>, call: &Call<'_>, message: &NewMessage<'_>) -> Handled {
    front.writer.send(share, message, &connection(call.peer), call.responder()).or_refuse()
}

async fn push_reply(front: &FrontEnd, call: &Call<'_>) -> Handled {
    let (request, broker) = (call.read::<SendMessage<'_>>()?, &front.broker);
    let reply = new_message(&request);
    let route =
        front.try_share().ok_or(WriteRejection::NotMaster.into()).and_then(|_share| broker.replies.route(&reply));
    let route = route.or_refuse()?;
    let requester =
        peer_of(&route.requester).ok_or("its requester uses another protocol").map_err(undelivered).or_refuse()?;
    let push = PushReply {
        producer_group: request.producer_group,
        topic: request.topic,
        default_topic: request.default_topic,
        default_topic_queues: request.default_topic_queues,
        queue: request.queue,
        system_flags: request.system_flags,
        born_at: request.born_at,
        flag: request.flag,
        properties: route.properties.view().0,
        reconsume_times: reply.reconsume_times,
        unit_mode: false,
        born_on: &host_and_port(call.peer.address),
        stored_on: &host_and_port(broker.identity.store_host(requester.local_address)),
        stored_at: route.stored_at,
        body: request.body,
    };
    requester.call(&push, PUSH_REPLY_TIMEOUT).await.map_err(undelivered).or_refuse()?;
    if route.is_stored {
        // A failover may have begun while the requester was waited for.
        let share = front.try_share().ok_or_else(|| refusal(WriteRejection::NotMaster))?;
        return write(front, &share, call, &NewMessage { queue: Some(route.queue), ..reply });
    }
    call.responder().answer(Ok(UnstoredReceipt { id: "0", queue: route.queue, queue_offset: QueueOffset(0) }));
    Ok(())
}

/// As Apache writes it: an IPv6 address gets no brackets.
fn host_and_port(address: SocketAddr) -> String {
    format!("{}:{}", address.ip(), address.port())
}
