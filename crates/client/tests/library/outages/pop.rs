use std::time::Duration;

use sprocket_client::{Error, PopConsumerBuilder};
use sprocket_protocol::requests::CountWaitingPops;

use super::proxy::ProxyMode;
use super::{Cluster, TOPIC, send};
use crate::fixture::{committed, link, producer, soon, until};
use crate::popping::{finish, leave_polling, next_popped, pop_consumer, popped_numbers};

const WAITING_POPS: CountWaitingPops = CountWaitingPops { group: "g", topic: TOPIC, queue: -1 };

fn member(cluster: &Cluster) -> PopConsumerBuilder {
    pop_consumer(&cluster.address, "g", TOPIC)
}

#[tokio::test]
async fn a_pop_consumer_and_its_leases_outlast_a_restart_of_the_broker_at_another_address() {
    let cluster = Cluster::new();
    let first = cluster.broker("a", "brokerName=a").await;
    let (producer, mut member) = (producer(&cluster.address).build().unwrap(), member(&cluster).start().await.unwrap());
    send(&producer, 0..1).await;
    let held = next_popped(&mut member).await;

    first.broker.stop().await.unwrap();
    let (finished, second) = tokio::join!(finish(held), cluster.broker("a", "brokerName=a"));
    assert_eq!(finished, (0, 1));
    send(&producer, 1..4).await;
    assert_eq!(popped_numbers(&mut member, 3).await, [1, 2, 3]);
    member.stop().await.unwrap();
    assert_eq!(committed(&link(&second.proxy.address.to_string()), "g", TOPIC).await, 4);
}

#[tokio::test]
async fn a_frozen_master_does_not_hold_up_pops_at_another() {
    let cluster = Cluster::new();
    let (a, _b) = (cluster.broker("a", "brokerName=a").await, cluster.broker("b", "brokerName=b").await);
    send(&producer(&cluster.address).build().unwrap(), 0..8).await;
    let mut member = member(&cluster).start().await.unwrap();
    a.proxy.set(ProxyMode::Frozen);
    let mut seen = popped_numbers(&mut member, 4).await;

    // Its connections stay frozen, so only the route can tell the consumer.
    a.broker.stop().await.unwrap();
    let _successor = cluster.broker("a", "brokerName=a").await;
    seen.extend(popped_numbers(&mut member, 4).await);
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..8));
}

#[tokio::test]
async fn a_slow_application_gets_messages_from_the_farther_master_too() {
    let cluster = Cluster::new();
    let (a, b) = (cluster.broker("a", "brokerName=a").await, cluster.broker("b", "brokerName=b").await);
    send(&producer(&cluster.address).build().unwrap(), 0..40).await;
    let mut member = member(&cluster).start().await.unwrap();
    b.proxy.set(ProxyMode::Slow(Duration::from_millis(100)));
    until("a message of the farther master", async || {
        let delivery = next_popped(&mut member).await;
        let is_farther = delivery.queue().broker() == "b";
        assert_eq!(finish(delivery).await.1, 1);
        tokio::time::sleep(Duration::from_secs(1)).await;
        is_farther
    })
    .await;
    assert!(committed(&link(&a.broker.address().to_string()), "g", TOPIC).await < 20);
}

#[tokio::test]
async fn an_ordered_pop_whose_reply_is_lost_gets_its_message_again_uncounted() {
    let cluster = Cluster::new();
    let a = cluster.broker("a", "brokerName=a").await;
    let (mut member, direct) =
        (member(&cluster).ordered().start().await.unwrap(), link(&a.broker.address().to_string()));
    leave_polling(&mut member, &direct, WAITING_POPS).await;

    a.proxy.set(ProxyMode::LosesReplies);
    let before = a.proxy.requests();
    let once = producer(&cluster.address).attempts(1).build().unwrap();
    assert!(once.send(&sprocket_client::Message::new(TOPIC, "7")).await.unwrap_err().may_be_stored());
    until("the pop to be made again", async || a.proxy.requests() > before + 2).await;
    a.proxy.set(ProxyMode::Open);
    assert_eq!(finish(next_popped(&mut member).await).await, (7, 1));
}

#[tokio::test]
async fn an_acknowledgement_that_no_broker_confirms_fails_and_its_message_comes_again() {
    let cluster = Cluster::new();
    let a = cluster.broker("a", "brokerName=a").await;
    send(&producer(&cluster.address).build().unwrap(), 7..8).await;
    let mut member = member(&cluster).invisible_time(Duration::from_secs(2)).start().await.unwrap();
    let delivery = next_popped(&mut member).await;

    a.proxy.set(ProxyMode::Shut);
    assert!(matches!(soon(delivery.acknowledge()).await, Err(Error::Network { .. })));
    a.proxy.set(ProxyMode::Open);
    assert_eq!(finish(next_popped(&mut member).await).await, (7, 2));
}
