//! POP over the wire. A lease runs out here by being set to 0, so no test depends on how long it takes.

mod groups;
mod leases;
mod ordered;
mod waiting;

use sprocket_protocol::Status;
use sprocket_protocol::pop::PopReceipt;
use sprocket_protocol::requests::*;
use sprocket_remoting::Response;

use crate::client::*;
use crate::node::{Node, eventually};

const HOUR: i64 = 3_600_000;
const NONE: [&str; 0] = [];

/// A popped message, with its receipt as a client makes it.
#[derive(Clone, Debug)]
pub(crate) struct Leased {
    pub(crate) body: String,
    pub(crate) redeliveries: u32,
    receipt: String,
}

/// For group `g`, from any queue of topic `t`, without waiting.
pub(crate) fn pop(max_messages: i32) -> PopMessages<'static> {
    PopMessages {
        group: "g",
        topic: "t",
        queue: -1,
        max_messages,
        invisible_millis: HOUR,
        wait_millis: 0,
        born_at: 0,
        init_mode: 0,
        expression_type: None,
        expression: None,
        is_ordered: false,
        attempt_id: None,
    }
}

pub(crate) fn ordered(max_messages: i32) -> PopMessages<'static> {
    PopMessages { is_ordered: true, ..pop(max_messages) }
}

fn waiting(request: PopMessages<'_>) -> PopMessages<'_> {
    PopMessages { wait_millis: HOUR, ..request }
}

pub(crate) fn texts(messages: &[Leased]) -> Vec<&str> {
    messages.iter().map(|message| &*message.body).collect()
}

impl Leased {
    pub(crate) fn ack(&self) -> AckMessage<'_> {
        let PopReceipt { queue, offset, .. } = PopReceipt::parse(&self.receipt).unwrap();
        let (queue, offset) = (queue as i32, offset.0 as i64);
        AckMessage { group: "g", topic: "t", queue, offset, receipt: &self.receipt, lite_topic: None }
    }

    pub(crate) fn extend(&self, invisible_millis: i64) -> ChangeInvisibleTime<'_> {
        let AckMessage { group, topic, queue, offset, receipt, lite_topic } = self.ack();
        ChangeInvisibleTime {
            group,
            topic,
            queue,
            offset,
            receipt,
            invisible_millis,
            is_suspended: false,
            keeps_receipt: None,
            lite_topic,
        }
    }
}

impl Client {
    /// From a broker with this name.
    pub(crate) async fn pop_from(&self, broker: &str, request: PopMessages<'_>) -> Vec<Leased> {
        let reply = self.ask(request).await;
        let status = if reply.body.is_empty() { Status::POLLING_TIMEOUT } else { Status::SUCCESS };
        assert_eq!(reply.header.status(), status, "{}", reply.header.remark());
        let popped: Popped<'_> = reply.read().unwrap();
        let leased = records(&reply.body).into_iter().zip(bodies(&reply.body)).map(|(record, body)| Leased {
            body,
            redeliveries: popped.redeliveries(&record),
            receipt: popped.receipt(&record, broker).unwrap().to_string(),
        });
        leased.collect()
    }

    async fn pop(&self, request: PopMessages<'_>) -> Vec<Leased> {
        self.pop_from("b", request).await
    }

    async fn send_all(&self, bodies: &[&str]) {
        for body in bodies {
            self.send("t", body, &[]).await;
        }
    }

    async fn count_waiting(&self) -> u32 {
        self.must(CountWaitingPops { group: "g", topic: "t", queue: -1 }).await.read::<WaitingPops>().unwrap().count
    }

    async fn await_waiting(&self, count: u32) {
        eventually("pops to wait", async || (self.count_waiting().await == count).then_some(())).await;
    }

    /// Does `act` once the pop is waiting, and returns what the pop then gets.
    async fn pop_around(&self, request: PopMessages<'_>, act: impl Future) -> Vec<Leased> {
        let act = async {
            self.await_waiting(1).await;
            act.await;
        };
        tokio::join!(self.pop(waiting(request)), act).0
    }
}

/// With topic `t`, which has these messages in queue 0.
async fn start(settings: &str, bodies: &[&str]) -> (Node, Client) {
    let node = Node::start(settings).await;
    let client = node.client();
    client.must(topic("t", 6)).await;
    client.send_all(bodies).await;
    (node, client)
}

#[track_caller]
fn assert_refused(reply: &Response, status: Status, words: &str) {
    assert!(reply.header.status() == status && reply.header.remark().contains(words), "{}", reply.refusal());
}
