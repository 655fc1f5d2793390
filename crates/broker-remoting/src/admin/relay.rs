//! Questions that only a consumer can answer. Tools cannot reach it, so the broker asks for them.

use std::sync::Arc;
use std::time::Duration;

use sprocket_access::Caller;
use sprocket_broker::{Broker, Client, Clients};
use sprocket_protocol::bodies::ConsumerStatus;
use sprocket_protocol::requests::{ConsumeDirectly, GetConsumerStatus, GetMemberStatus, GetRunningInfo};
use sprocket_protocol::{Language, Name, Refusal, Status};
use sprocket_remoting::{Call, CallError, Deferred, Peer, Response};
use tokio::task::JoinSet;

use crate::channel::peer_of;
use crate::query::offset_of;
use crate::status::OrRefuse;

const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// Tools wait five seconds, and one silent member must not cost them the others' answers.
const STATUS_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) fn running_info(clients: &Clients, call: &Call<'_>) -> Result<(), Refusal> {
    let GetRunningInfo { group, client_id, .. } = call.read()?;
    if let Some(known) = super::connections::grpc_running_info(clients, group, client_id) {
        call.responder().answer(Ok(known));
        return Ok(());
    }
    let (consumer, deferred) = (find(clients, group, client_id)?, call.defer_for_relay(0)?);
    tokio::spawn(async move {
        // Not passed on as it came, as the consumer could use the asker's signature for requests of its own.
        let asking = async {
            let request: GetRunningInfo<'_> = deferred.call().read()?;
            consumer.exchange(GetRunningInfo::CODE, &request, REPLY_TIMEOUT).await
        };
        pass_back(&deferred, asking.await);
    });
    Ok(())
}

/// May wait for the disk.
pub(super) fn consume_directly(
    Broker { messages, clients, identity, .. }: &Broker,
    call: &Call<'_>,
) -> Result<(), Refusal> {
    let ConsumeDirectly { group, client_id, offset_message_id, .. } = call.read()?;
    let consumer = find(clients, group, client_id)?;
    // Only admins get this far.
    let record = messages.at(offset_of(offset_message_id)?, &Caller::UNLIMITED).or_refuse()?.into_bytes();
    let (broker_name, deferred) = (identity.name.clone(), call.defer_for_relay(record.len())?);
    tokio::spawn(async move {
        let asking = async {
            let request = ConsumeDirectly { broker_name: &broker_name, record: &record, ..deferred.call().read()? };
            consumer.exchange(ConsumeDirectly::CODE, &request, REPLY_TIMEOUT).await
        };
        pass_back(&deferred, asking.await);
    });
    Ok(())
}

/// Members that do not answer are left out, unless none does.
pub(super) fn consumer_status(clients: &Clients, call: &Call<'_>) -> Result<(), Refusal> {
    let GetConsumerStatus { topic, group, client_id } = call.read()?;
    let (topic, group): (Name, Name) = (topic.into(), group.into());
    let mut members = members(clients, &group, client_id);
    // The C++ client does not know the question, and would leave it unanswered.
    members.retain(|(client, _)| client.language != Language::Cpp);
    let mut failure = Status::SYSTEM_ERROR.because(format_args!("no such consumer of group {group:?} can be asked"));
    let ask = |(Client { id: client_id, .. }, peer): (Client, Arc<Peer>)| {
        let (topic, group) = (topic.clone(), group.clone());
        async move { (client_id, peer.call(&GetMemberStatus { topic: &topic, group: &group }, STATUS_TIMEOUT).await) }
    };
    let (deferred, asked) = (call.defer_for_relay(0)?, members.into_iter().map(ask).collect::<JoinSet<_>>());
    tokio::spawn(async move {
        let mut all = ConsumerStatus::default();
        for (client_id, answer) in asked.join_all().await {
            match answer {
                Ok(status) => _ = all.consumer_table.insert(client_id, status.message_queue_table),
                Err(error) => failure = unanswered(&error),
            }
        }
        deferred.call().responder().answer(if all.consumer_table.is_empty() { Err(failure) } else { Ok(all) });
    });
    Ok(())
}

fn members(clients: &Clients, group: &str, client_id: Option<&str>) -> Vec<(Client, Arc<Peer>)> {
    let registry = clients.registry();
    let all = registry.consumers(group).into_iter().flat_map(|group| group.members.values());
    let named = all.map(|consumer| &consumer.client).filter(|client| client_id.is_none_or(|id| *id == *client.id));
    named.filter_map(|client| Some((client.clone(), peer_of(client)?))).collect()
}

fn find(clients: &Clients, group: &str, client_id: &str) -> Result<Arc<Peer>, Refusal> {
    let newest = members(clients, group, Some(client_id)).into_iter().max_by_key(|(client, _)| client.seen_at);
    newest.map(|(_, peer)| peer).ok_or_else(|| {
        let registry = clients.registry();
        let mut all = registry.consumers(group).into_iter().flat_map(|group| group.members.values());
        let why = if all.any(|member| *member.client.id == *client_id) {
            "uses gRPC, and cannot be asked"
        } else {
            "is not online"
        };
        Status::SYSTEM_ERROR.because(format_args!("consumer {client_id:?} of group {group:?} {why}"))
    })
}

/// The reply goes back unread, as not every client writes it well enough to be parsed.
fn pass_back(deferred: &Deferred, outcome: Result<Response, CallError>) {
    let responder = deferred.call().responder();
    match outcome {
        Ok(Response { header, body }) => responder.answer_with(header.status(), header.remark(), &(), vec![body]),
        Err(error) => responder.refuse(&unanswered(&error)),
    }
}

fn unanswered(error: &CallError) -> Refusal {
    let status = if let CallError::TimedOut(..) = error { Status::CONSUME_MSG_TIMEOUT } else { Status::SYSTEM_ERROR };
    status.because(format_args!("the consumer gave no answer: {error}"))
}
