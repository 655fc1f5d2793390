//! SendMessage, EndTransaction and RecallMessage.

use bytes::Bytes;
use prost::Message as _;
use sprocket_protocol::frame::MAX_FRAME_SIZE;
use sprocket_protocol::{Name, Need, RecallHandle};

use super::call::{Call, Request, Unary, done, unreadable};
use crate::cluster::Retries;
use crate::cluster::messaging::{Decision, Stored};
use crate::cluster::route::ReplicaSet;
use crate::failure::{Failure, Result};
use crate::http2::connection::OpenBytes;
use crate::messages::gzip;
use crate::messages::handles::TransactionId;
use crate::messages::incoming::{Incoming, check_body_size};
use crate::proto::*;

const MAX_MESSAGES: usize = 4096;
/// In one request, beside the bodies.
const MAX_PROPERTY_BYTES: usize = 1 << 20;
const COMMIT: i32 = 1;
const ROLL_BACK: i32 = 2;
const FROM_CHECK: i32 = 2;

impl Request for SendMessageRequest {
    const MAX_SIZE: usize = MAX_FRAME_SIZE;

    fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        self.messages.iter().map(|message| Need::Publish(&message.topic.name))
    }

    /// An empty message takes two bytes, and hundreds once it is decoded.
    fn check_before_decoding(bytes: &Bytes) -> Result<()> {
        if bytes.len() <= 2 * MAX_MESSAGES {
            return Ok(());
        }
        if SendCount::decode(bytes.clone()).map_err(unreadable)?.messages.len() > MAX_MESSAGES {
            return Err(Code::PAYLOAD_TOO_LARGE.because(format_args!("send at most {MAX_MESSAGES} messages at once")));
        }
        let messages = SendBodies::decode(bytes.clone()).map_err(unreadable)?.messages;
        match bytes.len() - messages.iter().map(|message| message.body.len()).sum::<usize>() {
            ..=MAX_PROPERTY_BYTES => Ok(()),
            _ => Err(Code::MESSAGE_PROPERTIES_TOO_LARGE.because("the properties in one send may take 1 MiB in all")),
        }
    }
}

impl Unary for SendMessageRequest {
    type Response = SendMessageResponse;

    async fn serve(mut self, call: &Call<'_>) -> Result<SendMessageResponse> {
        let _expanded = match self.messages.iter().filter_map(gzip::stated_size).reduce(usize::saturating_add) {
            Some(size) => Some(Box::pin(expand(call, &mut self.messages, size)).await?),
            None => None,
        };
        let settings = call.front.host.broker.settings.get();
        let (incoming, checks_type) =
            (Incoming::new(&self.messages, &settings)?, settings.enable_topic_message_type_check);
        drop(settings);
        let is_transactional = incoming.kind == message_type::TRANSACTION;
        if is_transactional {
            call.front.sessions.expect_check_backs(&call.client, incoming.topic);
        }
        let (mut retries, mut failed) = (Retries::default(), None);
        let (broker, Stored { queue_offset, log_offset, mut recall_handle }) = loop {
            match attempt(call, &incoming, checks_type, &mut failed).await {
                Ok(sent) => break sent,
                Err(failure) => {
                    Box::pin(retries.after(failure, &call.front.cluster, &call.origin, incoming.topic)).await?
                }
            }
        };
        drop(incoming);
        let transaction = is_transactional.then_some(TransactionId { broker, queue_offset, log_offset });
        let entries = self.messages.into_iter().zip(queue_offset.0 as i64..).map(|(message, offset)| SendResult {
            status: Status::ok(),
            message_id: message.system_properties.message_id,
            transaction_id: transaction.as_ref().map(ToString::to_string).unwrap_or_default(),
            offset,
            recall_handle: recall_handle.take().unwrap_or_default(),
        });
        Ok(SendMessageResponse { status: Status::ok(), entries: entries.collect() })
    }
}

/// Returns what counts the expanded bodies.
async fn expand<'a>(call: &'a Call<'_>, messages: &mut Vec<Message>, size: usize) -> Result<OpenBytes<'a>> {
    check_body_size(size, &call.front.host.broker.settings.get())?;
    let (held, compressed) = (call.origin.connection.hold(size)?, std::mem::take(messages));
    let expanding = call.front.host.runtimes[0].spawn_blocking(|| gzip::expand(compressed));
    *messages = expanding.await.map_err(|_| Failure::stopping())??;
    Ok(held)
}

/// The client's own choice of a queue is ignored, as each language hashes message groups in its own way.
///
/// `failed` is the replica set that was tried last, which is passed over unless the message must go there.
async fn attempt(
    call: &Call<'_>,
    incoming: &Incoming<'_>,
    checks_type: bool,
    failed: &mut Option<Name>,
) -> Result<(Name, Stored)> {
    let (cluster, origin, topic) = (&call.front.cluster, &call.origin, incoming.topic);
    let route = cluster.routes.get(topic).await?;
    let is_likely = |set: &ReplicaSet| cluster.has_master(set) && failed.as_ref() != Some(&set.name);
    let chosen = match incoming.message_group {
        Some(group) => route.queue_of_group(group),
        None => route.next_queue(is_likely).or_else(|| route.next_queue(|_| true)),
    };
    let no_queue =
        || Code::FORBIDDEN.because(format_args!("topic {topic} has no writable queue; see `mqadmin updateTopicPerm`"));
    let (set, queue) = chosen.ok_or_else(no_queue)?;
    let name = failed.insert(set.name.clone());
    let master = cluster.master(origin, set)?;
    if checks_type {
        master.topic_type(origin, topic).await?.check(topic, incoming.kind)?;
    }
    let stored = master.send(origin, &incoming.for_queue(queue)).await?;
    Ok((name.clone(), stored))
}

impl Request for EndTransactionRequest {
    fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        std::iter::once(Need::Publish(&self.topic.name))
    }
}

impl Unary for EndTransactionRequest {
    type Response = StatusResponse;

    async fn serve(self, Call { front, origin, .. }: &Call<'_>) -> Result<StatusResponse> {
        let (transaction, topic) = (&TransactionId::parse(&self.transaction_id)?, &*self.topic.name);
        let commits = match self.resolution {
            COMMIT => true,
            ROLL_BACK => false,
            // The producer does not know yet, and will be asked again.
            _ => return Ok(done()),
        };
        let decision = &Decision {
            topic,
            transaction,
            message_id: &self.message_id,
            commits,
            answers_check: self.source == FROM_CHECK,
        };
        let place = (topic, &*transaction.broker);
        front
            .cluster
            .on_master(origin, place, |master| async move { master.end_transaction(origin, decision).await })
            .await?;
        Ok(done())
    }
}

impl Request for RecallMessageRequest {
    fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        std::iter::once(Need::Publish(&self.topic.name))
    }
}

impl Unary for RecallMessageRequest {
    type Response = RecallMessageResponse;

    async fn serve(self, Call { front, origin, .. }: &Call<'_>) -> Result<RecallMessageResponse> {
        let (topic, handle) = (&*self.topic.name, &*self.recall_handle);
        let not_a_handle = || Code::BAD_REQUEST.because("the recall handle is not one that a send returned");
        let place = (topic, &*RecallHandle::decode(handle).ok_or_else(not_a_handle)?.broker);
        let recalling =
            front.cluster.on_master(origin, place, |master| async move { master.recall(origin, topic, handle).await });
        Ok(RecallMessageResponse { status: Status::ok(), message_id: recalling.await? })
    }
}
