//! Sends raw requests, so that a test can also send wrong ones.

use std::net::SocketAddr;
use std::sync::Arc;

use sprocket_protocol::bodies::{ConsumerData, HeartbeatData, KeyValues, ProducerData, SubscriptionData};
use sprocket_protocol::frame::{FieldWriter, Header};
use sprocket_protocol::properties::PropertiesBuf;
use sprocket_protocol::record::Record;
use sprocket_protocol::requests::*;
use sprocket_protocol::{Content, DecodeError, LogOffset, QueueOffset, Refusal, Request, Status};
use sprocket_remoting::{Call, Link, Response, Service, Transport};
use tokio::sync::{Mutex, mpsc};

use crate::node::{PATIENCE, eventually};

pub(crate) struct Client {
    pub(crate) link: Link,
    requests: Mutex<mpsc::UnboundedReceiver<Response>>,
}

/// Keeps the broker's own requests for the test to look at.
struct Inbox(mpsc::UnboundedSender<Response>);

impl Service for Inbox {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        let _ = self.0.send(Response { header: Header::clone(call.header), body: call.body.to_vec().into() });
        call.responder().answer(Ok(()));
        Ok(())
    }
}

/// Header fields as `name=value` with blanks between them, and a body.
#[derive(Debug)]
pub(crate) struct Raw {
    pub(crate) fields: String,
    pub(crate) body: String,
}

impl Content<'_> for Raw {
    fn read(_: &Header, _: &[u8]) -> Result<Self, DecodeError> {
        unreachable!("it is only written")
    }

    fn write_fields(&self, out: &mut FieldWriter<'_>) {
        self.fields
            .split_whitespace()
            .map(|pair| pair.split_once('=').unwrap())
            .for_each(|(name, value)| out.text(name, value));
    }

    fn write_body(&self, out: &mut Vec<u8>) {
        out.extend(self.body.bytes());
    }
}

/// Where a sent message went.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sent {
    pub(crate) log_offset: LogOffset,
    pub(crate) queue_offset: QueueOffset,
}

pub(crate) fn properties(pairs: &[(&str, &str)]) -> String {
    pairs.iter().fold(PropertiesBuf::default(), |all, (name, value)| all.with(name, value)).view().0.to_owned()
}

/// For queue 0, of a topic that is created if need be.
pub(crate) fn message<'a>(topic: &'a str, body: &'a str, properties: &'a str) -> SendMessage<'a> {
    SendMessage {
        producer_group: "producers",
        topic,
        default_topic: "TBW102",
        default_topic_queues: 4,
        queue: 0,
        system_flags: 0,
        born_at: 1,
        flag: 0,
        properties,
        reconsume_times: None,
        max_reconsume_times: None,
        batch: false,
        body: body.as_bytes(),
    }
}

/// For everything in queue 0, without waiting.
pub(crate) fn pull(topic: &str, offset: i64) -> PullMessages<'_> {
    PullMessages {
        group: "readers",
        topic,
        queue: 0,
        offset,
        max_messages: 32,
        system_flags: pull_flags::SUBSCRIPTION,
        commit_offset: -1,
        hold_millis: 0,
        expression: "*",
        expression_type: "TAG",
        subscription_version: 0,
        lite_topic: None,
    }
}

pub(crate) fn held_pull(topic: &str, offset: i64) -> PullMessages<'_> {
    PullMessages {
        system_flags: pull_flags::SUBSCRIPTION | pull_flags::HOLD,
        hold_millis: 60_000,
        ..pull(topic, offset)
    }
}

pub(crate) fn topic(name: &str, permission: u32) -> PutTopic<'_> {
    PutTopic {
        topic: name,
        default_topic: "TBW102",
        read_queues: 4,
        write_queues: 4,
        permission,
        filter_type: "SINGLE_TAG",
        system_flags: None,
        order: false,
        attributes: None,
    }
}

/// Joins the producer group `producers`, and each consumer group with its topic and tags.
pub(crate) fn heartbeat(client_id: &str, subscriptions: &[(&str, &str, &str)]) -> Heartbeat {
    let consumer = |(group, topic, tags): &(&str, &str, &str)| ConsumerData {
        group_name: (*group).into(),
        subscription_data_set: vec![SubscriptionData {
            topic: (*topic).into(),
            sub_string: (*tags).into(),
            sub_version: 5,
            ..Default::default()
        }],
        ..Default::default()
    };
    let data = HeartbeatData {
        client_id: client_id.into(),
        consumer_data_set: subscriptions.iter().map(consumer).collect(),
        producer_data_set: vec![ProducerData { group_name: "producers".into() }],
        ..Default::default()
    };
    Heartbeat { data }
}

pub(crate) fn records(bytes: &[u8]) -> Vec<Record<'_>> {
    Record::each(bytes).map(Result::unwrap).collect()
}

pub(crate) fn bodies(bytes: &[u8]) -> Vec<String> {
    records(bytes).iter().map(|record| String::from_utf8(record.message.body.bytes.to_vec()).unwrap()).collect()
}

impl Client {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self::over(&Transport::default(), address)
    }

    pub(crate) fn over(transport: &Transport, address: SocketAddr) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        Self {
            link: Link::new(address.to_string(), Arc::new(Inbox(sender))).over(transport),
            requests: Mutex::new(requests),
        }
    }

    pub(crate) async fn ask<'a, R: Request<'a>>(&self, request: R) -> Response {
        self.link.peer().await.unwrap().exchange(R::CODE, &request, PATIENCE).await.unwrap()
    }

    pub(crate) async fn ask_raw(&self, code: i32, fields: &str, body: &str) -> Response {
        let request = Raw { fields: fields.into(), body: body.into() };
        self.link.peer().await.unwrap().exchange(code, &request, PATIENCE).await.unwrap()
    }

    pub(crate) async fn status<'a>(&self, request: impl Request<'a>) -> Status {
        self.ask(request).await.header.status()
    }

    pub(crate) async fn must<'a>(&self, request: impl Request<'a>) -> Response {
        let response = self.ask(request).await;
        assert_eq!(response.header.status(), Status::SUCCESS, "{}", response.header.remark());
        response
    }

    pub(crate) async fn offset<'a>(&self, request: impl Request<'a, Reply = Offset>) -> u64 {
        self.must(request).await.read::<Offset>().unwrap().offset.0
    }

    pub(crate) async fn send(&self, topic: &str, body: &str, with: &[(&str, &str)]) -> Sent {
        let response = self.must(message(topic, body, &properties(with))).await;
        let receipt: SendReceipt<'_> = response.read().unwrap();
        Sent { log_offset: receipt.ids.first.offset, queue_offset: receipt.queue_offset }
    }

    /// The bodies in queue 0.
    pub(crate) async fn read(&self, topic: &str) -> Vec<String> {
        bodies(&self.ask(pull(topic, 0)).await.body)
    }

    /// Waits for the message at this offset of queue 0, in a topic that may not exist yet.
    pub(crate) async fn await_message(&self, topic: &str, offset: i64) -> Response {
        let found = async || Some(self.ask(held_pull(topic, offset)).await).filter(|reply| !reply.body.is_empty());
        eventually("a message", found).await
    }

    pub(crate) async fn heartbeat(&self, client_id: &str, subscriptions: &[(&str, &str, &str)]) {
        self.must(heartbeat(client_id, subscriptions)).await;
    }

    /// One of the broker's own figures.
    pub(crate) async fn figure(&self, name: &str) -> String {
        self.must(GetRuntimeInfo {}).await.read::<KeyValues>().unwrap().table.remove(name).unwrap()
    }

    /// The next request that the broker makes of this client.
    pub(crate) async fn next_request(&self) -> Response {
        tokio::time::timeout(PATIENCE, self.requests.lock().await.recv()).await.unwrap().unwrap()
    }
}
