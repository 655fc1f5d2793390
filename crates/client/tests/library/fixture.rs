use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{Stream, StreamExt};
use sprocket_broker_remoting::BrokerServer;
use sprocket_client::{Consumer, ConsumerBuilder, Delivery, Endpoint, Message, Producer, ProducerBuilder, StartFrom};
use sprocket_namesrv::NameServer;
use sprocket_protocol::bodies::ConsumerIds;
use sprocket_protocol::record::Record;
use sprocket_protocol::requests::{
    GetClusterInfo, GetConsumeStats, GetConsumerIds, GetRoute, PullMessages, PutTopic, pull_flags,
};
use sprocket_protocol::{Name, Request};
use sprocket_remoting::{Link, Response};

use crate::servers::{Launcher, PATIENCE};

/// A cluster, with a topic on its first broker and a group that no other test uses.
pub(crate) struct Fixture {
    pub(crate) topic: String,
    pub(crate) group: String,
    pub(crate) name_servers: String,
    pub(crate) broker_name: Name,
    pub(crate) producer: Producer,
    pub(crate) broker: Link,
    _own: Option<(BrokerServer, NameServer, Launcher)>,
}

impl Fixture {
    pub(crate) async fn new(queues: i32) -> Self {
        Self::on(std::env::var("SPROCKET_TEST_NAMESRV").ok(), queues).await
    }

    /// `None` starts Sprocket in this process.
    pub(crate) async fn on(name_servers: Option<String>, queues: i32) -> Self {
        let (name_servers, own) = match name_servers {
            Some(address) => (address, None),
            None => {
                let launcher = Launcher::new();
                let name_server = launcher.name_server();
                let address = name_server.address().to_string();
                let broker = BrokerServer::start(launcher.options("store", &address, "brokerName=a")).await.unwrap();
                (address, Some((broker, name_server, launcher)))
            }
        };
        let name_server = link(name_servers.split(';').next().unwrap());
        let cluster = name_server.peer().await.unwrap().call(&GetClusterInfo {}, PATIENCE).await.unwrap();
        let (broker_name, replicas) = cluster.broker_addr_table.into_iter().next().unwrap();
        let unique = format!("{:016x}", RandomState::new().hash_one(0));
        let fixture = Self {
            topic: format!("topic_{unique}"),
            group: format!("group_{unique}"),
            producer: producer(&name_servers).build().unwrap(),
            name_servers,
            broker_name,
            broker: link(&replicas.broker_addrs[&0]),
            _own: own,
        };
        if queues > 0 {
            fixture.create_topic(queues).await;
            let route = GetRoute { topic: &fixture.topic, standard_json_only: false };
            until("the topic's route", async || ask(&name_server, &route).await.header.code == 0).await;
        }
        fixture
    }

    pub(crate) async fn create_topic(&self, queues: i32) {
        let request = PutTopic {
            topic: &self.topic,
            default_topic: "TBW102",
            read_queues: queues,
            write_queues: queues,
            permission: 6,
            filter_type: "SINGLE_TAG",
            system_flags: None,
            order: false,
            attributes: None,
        };
        ask(&self.broker, &request).await.success::<()>().unwrap();
    }

    /// Apache 4.9 has neither timers nor POP.
    pub(crate) async fn is_version_5(&self) -> bool {
        ask(&self.broker, &GetConsumerIds { group: &self.group }).await.header.version >= 413
    }

    pub(crate) fn message(&self, body: impl Into<Vec<u8>>) -> Message {
        Message::new(&self.topic, body)
    }

    /// Sends each number as its digits.
    pub(crate) async fn send_numbers(&self, numbers: impl IntoIterator<Item = u32>) {
        for number in numbers {
            self.producer.send(&self.message(number.to_string())).await.unwrap();
        }
    }

    pub(crate) fn consumer(&self) -> ConsumerBuilder {
        consumer(&self.name_servers, &self.group).subscribe(&self.topic)
    }

    pub(crate) async fn consume(&self) -> Consumer {
        self.consumer().start().await.unwrap()
    }

    pub(crate) async fn dead_letter(&self) -> Delivery {
        let readers = consumer(&self.name_servers, &format!("{}_readers", self.group));
        next(&mut readers.subscribe(format!("%DLQ%{}", self.group)).start().await.unwrap()).await
    }

    pub(crate) async fn only_member(&self) -> Name {
        let members = ask(&self.broker, &GetConsumerIds { group: &self.group }).await.success::<ConsumerIds>();
        let [member] = members.unwrap().consumer_id_list.try_into().unwrap();
        member
    }

    /// The sum of the group's offsets in the topic.
    pub(crate) async fn committed(&self) -> u64 {
        committed(&self.broker, &self.group, &self.topic).await
    }

    pub(crate) async fn until_committed(&self, sum: u64) {
        until("the group's offsets", async || self.committed().await == sum).await;
    }

    /// The compression bits and the size of a message in queue 0, as the broker has it.
    pub(crate) async fn stored_form(&self, offset: u64) -> (i32, usize) {
        let request = PullMessages {
            group: "inspectors",
            topic: &self.topic,
            queue: 0,
            offset: offset as i64,
            max_messages: 1,
            system_flags: pull_flags::SUBSCRIPTION | pull_flags::HOLD,
            commit_offset: 0,
            hold_millis: 1000,
            expression: "*",
            expression_type: "TAG",
            subscription_version: 0,
            lite_topic: None,
        };
        let form = async || {
            let response = ask(&self.broker, &request).await;
            let stored = Record::parse(&response.body).ok()?.message;
            Some((stored.system_flags & 0x701, stored.body.bytes.len()))
        };
        eventually("the stored message", form).await
    }
}

pub(crate) fn producer(name_servers: &str) -> ProducerBuilder {
    Producer::builder(Endpoint::new(name_servers).timeout(PATIENCE)).timeout(PATIENCE)
}

pub(crate) fn consumer(name_servers: &str, group: &str) -> ConsumerBuilder {
    let builder = Consumer::builder(Endpoint::new(name_servers).timeout(PATIENCE), group);
    builder.start_from(StartFrom::First).retry_pause(Duration::from_millis(50))
}

pub(crate) fn link(address: &str) -> Link {
    Link::new(address, Arc::new(()))
}

pub(crate) async fn ask<'a, R: Request<'a>>(server: &Link, request: &R) -> Response {
    server.peer().await.unwrap().exchange(R::CODE, request, PATIENCE).await.unwrap()
}

pub(crate) async fn committed(broker: &Link, group: &str, topic: &str) -> u64 {
    let request = GetConsumeStats { group, topic: Some(topic), topics: None };
    let stats = broker.peer().await.unwrap().call(&request, PATIENCE).await.unwrap();
    stats.offset_table.values().map(|queue| queue.consumer_offset.0).sum()
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("gave up waiting")
}

pub(crate) async fn next(consumer: &mut Consumer) -> Delivery {
    soon(consumer.receive()).await.unwrap()
}

pub(crate) fn text(body: &[u8]) -> String {
    String::from_utf8(body.to_vec()).unwrap()
}

/// Acknowledges the delivery, and returns its number.
pub(crate) fn number(delivery: Delivery) -> u32 {
    let number = text(delivery.body()).parse().unwrap();
    delivery.acknowledge();
    number
}

/// Acknowledges the next deliveries, and returns their numbers, sorted.
pub(crate) async fn numbers(consumer: &mut Consumer, count: usize) -> Vec<u32> {
    let mut numbers = Vec::new();
    while numbers.len() < count {
        numbers.push(number(next(consumer).await));
    }
    numbers.sort_unstable();
    numbers
}

/// For a promise that something does not happen. On a slow machine this may miss a fault, but never invents one.
pub(crate) async fn stays_quiet(consumer: &mut (impl Stream<Item: Debug> + Unpin), millis: u64) {
    let outcome = tokio::time::timeout(Duration::from_millis(millis), consumer.next()).await;
    assert!(outcome.is_err(), "expected nothing, but got {outcome:?}");
}

pub(crate) async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt().await {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

/// Text that compresses to about half.
pub(crate) fn prose(size: usize) -> Vec<u8> {
    (0..).flat_map(|number: u32| format!("{number} ").into_bytes()).take(size).collect()
}
