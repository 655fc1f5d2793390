//! Request-reply: a request is consumed like any message, and its reply comes straight back through a broker.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use sprocket_protocol::properties::{
    CLUSTER, CORRELATION_ID, MESSAGE_TYPE, Properties, PropertiesBuf, REPLY_TO_CLIENT, REQUEST_LIFETIME,
};
use sprocket_protocol::requests::PushReply;
use sprocket_protocol::{Refusal, Status, names};
use tokio::sync::oneshot;

use super::prepared_message::SendMode;
use super::topic::QueueChoice;
use super::{Producer, Shared};
use crate::compression::original_body;
use crate::{Error, Message, Queue, Received, clock, ids};

/// How long a request waits to be known to brokers that are slow to answer. Another can carry the reply.
const HEARTBEAT_WAIT: Duration = Duration::from_secs(1);

/// The answer to a [request](Producer::request).
#[derive(Clone, Debug)]
pub struct Reply {
    body: Bytes,
    properties: String,
}

impl Reply {
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        Properties(&self.properties).get(name)
    }
}

/// The requests that wait for a reply, by correlation id.
#[derive(Default)]
pub(super) struct Requests(Mutex<HashMap<String, oneshot::Sender<Reply>>>);

struct Waiting<'a> {
    requests: &'a Requests,
    correlation: String,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.requests.0.lock().remove(&self.correlation);
    }
}

impl Requests {
    /// A late or second reply is taken too, since a refusal would only have its sender try again.
    pub(super) fn take_reply(&self, pushed: &PushReply<'_>) -> Result<(), Refusal> {
        let body = original_body(pushed.system_flags, Bytes::copy_from_slice(pushed.body))
            .map_err(|cause| Status::SYSTEM_ERROR.because(format_args!("the reply does not decompress: {cause}")))?;
        let correlation = Properties(pushed.properties).get(CORRELATION_ID).unwrap_or_default();
        if let Some(requester) = self.0.lock().remove(correlation) {
            let _ = requester.send(Reply { body, properties: pushed.properties.to_owned() });
        }
        Ok(())
    }
}

impl Producer {
    /// Sends a message, and waits for a consumer's [reply](Self::reply). `timeout` covers both.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use sprocket_client::{Message, Producer};
    /// # async fn example(producer: Producer) -> Result<(), sprocket_client::Error> {
    /// let reply = producer.request(&Message::new("prices", "tea"), Duration::from_secs(3)).await?;
    /// println!("tea costs {}", String::from_utf8_lossy(reply.body()));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn request(&self, message: &Message, timeout: Duration) -> Result<Reply, Error> {
        let shared = &*self.shared;
        let waiting = Waiting { requests: &shared.requests, correlation: format!("{:016x}", ids::random()) };
        let (sender, reply) = oneshot::channel();
        shared.requests.0.lock().insert(waiting.correlation.clone(), sender);
        let own = PropertiesBuf::default()
            .with(CORRELATION_ID, &waiting.correlation)
            .with(REPLY_TO_CLIENT, &shared.client_id)
            .with(REQUEST_LIFETIME, clock::millis(timeout));
        let exchange = async {
            let prepared = shared.prepare_message(message, own).await?;
            shared.await_replies_for(prepared.topic).await?;
            shared.deliver(&prepared, SendMode::AfterHeartbeat).await?;
            Ok(reply.await.ok())
        };
        let reply: Result<_, Error> = tokio::time::timeout(timeout, exchange).await.unwrap_or(Ok(None));
        reply?.ok_or(Error::NoReply { waited: timeout })
    }

    /// Answers a message that was sent as a request, by this client or by one of Apache's.
    pub async fn reply(&self, request: &Received, body: impl Into<Vec<u8>>) -> Result<(), Error> {
        let property = |name| {
            request.property(name).ok_or_else(|| Error::invalid(format!("the message lacks {name}, so is no request")))
        };
        let mut own = PropertiesBuf::default().with(MESSAGE_TYPE, "reply");
        for name in [REPLY_TO_CLIENT, CORRELATION_ID, REQUEST_LIFETIME] {
            own.push(name, property(name)?);
        }
        let message = Message::new(names::reply_topic(property(CLUSTER)?), body);
        // The broker that took the request is the one that surely knows the requester.
        let queue = Queue::new(&message.topic, request.queue().broker(), 0);
        let mut prepared = self.shared.prepare_message(&message, own).await?;
        prepared.queue_choice = QueueChoice::Queue(&queue);
        self.shared.deliver(&prepared, SendMode::Reply).await.map(drop)
    }
}

impl Shared {
    /// Apache's clients reply through any broker of the cluster, so all of those must know us.
    async fn await_replies_for(&self, topic: &str) -> Result<(), Error> {
        let Some(route) = self.routed_topic(topic).await?.route() else { return Ok(()) };
        let mut reply_topics: Vec<_> =
            route.replica_sets().map(|replicas| names::reply_topic(&replicas.cluster)).collect();
        reply_topics.dedup();
        let greetings = async {
            let mut topics = Vec::new();
            for name in &reply_topics {
                topics.extend(self.routed_topic(name).await);
            }
            self.heartbeat_masters(&topics).await
        };
        let _ = tokio::time::timeout(HEARTBEAT_WAIT, greetings).await;
        Ok(())
    }
}
