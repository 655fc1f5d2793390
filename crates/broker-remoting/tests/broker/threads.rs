//! What must hold when connections are on different network threads.

use std::sync::Arc;

use sprocket_protocol::Status;
use sprocket_protocol::properties::DELAY_LEVEL;
use sprocket_protocol::requests::{DeleteTopic, SendReceipt};
use tokio::task::JoinSet;

use crate::client::{Client, bodies, held_pull, message, properties, pull, records, topic};
use crate::node::{Node, eventually};

const CONNECTIONS: usize = 8;

async fn read_all(client: &Client, topic: &str) -> Vec<u8> {
    let mut all = Vec::new();
    loop {
        let reply = client.ask(pull(topic, records(&all).len() as i64)).await;
        if reply.body.is_empty() {
            return all;
        }
        all.extend(reply.body);
    }
}

#[tokio::test]
async fn each_connections_sends_keep_their_order_and_a_queue_its_times() {
    const SENDS: usize = 150;
    let node = Node::start("networkThreads=8").await;
    let mut producers = JoinSet::new();
    for producer in 0..CONNECTIONS {
        let client = Arc::new(node.client());
        client.must(topic("T", 6)).await;
        producers.spawn(async move {
            // This runtime starts tasks in their order. Delayed messages are not staged, and must not overtake either.
            let send = |number: usize| {
                let (client, with) =
                    (client.clone(), properties(&[(DELAY_LEVEL, if number % 10 == 9 { "18" } else { "0" })]));
                tokio::spawn(async move {
                    let reply = client.must(message("T", &format!("{producer} {number:03}"), &with)).await;
                    reply.read::<SendReceipt<'_>>().unwrap().ids.first.offset
                })
            };
            let mut offsets = Vec::new();
            for send in Vec::from_iter((0..SENDS).map(send)) {
                offsets.push(send.await.unwrap());
            }
            assert!(offsets.is_sorted());
        });
    }
    producers.join_all().await;

    let all = read_all(&node.client(), "T").await;
    assert!(records(&all).is_sorted_by_key(|record| record.placement.stored_at));
    for producer in 0..CONNECTIONS {
        let expected = (0..SENDS).filter(|number| number % 10 != 9).map(|number| format!("{producer} {number:03}"));
        assert!(bodies(&all).into_iter().filter(|body| body.starts_with(&format!("{producer} "))).eq(expected));
    }
}

#[tokio::test]
async fn a_request_does_not_overtake_the_sends_before_it() {
    let node = Node::start("").await;
    let client = node.client();
    client.must(topic("T", 6)).await;
    let statuses =
        tokio::join!(biased; client.status(message("T", "a", "")), client.status(DeleteTopic { topic: "T" }));
    assert_eq!(statuses, (Status::SUCCESS, Status::SUCCESS));
}

#[tokio::test]
async fn one_message_answers_the_long_polls_of_every_thread() {
    let node = Node::start("networkThreads=8").await;
    let (producer, mut polls) = (node.client(), JoinSet::new());
    producer.must(topic("T", 6)).await;
    for _ in 0..CONNECTIONS {
        let consumer = Arc::new(node.client());
        consumer.link.peer().await.unwrap();
        let polling = consumer.clone();
        polls.spawn(async move { bodies(&polling.must(held_pull("T", 0)).await.body) });
        tokio::task::yield_now().await;
        // A connection's requests are handled in order, so the poll is held once this is answered.
        consumer.read("T").await;
    }
    producer.send("T", "a", &[]).await;
    assert_eq!(polls.join_all().await, [["a"]; CONNECTIONS]);
}

#[tokio::test]
async fn a_clean_stop_acknowledges_all_that_it_has_stored() {
    let mut node = Node::start("networkThreads=8").await;
    let (client, mut producers) = (node.client(), JoinSet::new());
    client.must(topic("T", 6)).await;
    for _ in 0..CONNECTIONS {
        let peer = node.client();
        producers.spawn(async move {
            let (peer, mut acknowledged) = (peer.link.peer().await.unwrap(), 0);
            let send = async || peer.exchange(310, &message("T", "a", ""), crate::node::PATIENCE).await;
            while send().await.is_ok_and(|reply| reply.header.status() == Status::SUCCESS) {
                acknowledged += 1;
            }
            acknowledged
        });
    }
    eventually("sends", async || (client.read("T").await.len() == 32).then_some(())).await;
    let client = node.restart().await;
    let acknowledged: usize = producers.join_all().await.into_iter().sum();
    assert_eq!(records(&read_all(&client, "T").await).len(), acknowledged);
}
