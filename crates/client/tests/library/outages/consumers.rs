use std::time::Duration;

use sprocket_client::{Consumer, Delivery, Endpoint, Error, StartFrom};

use super::proxy::ProxyMode;
use super::{Cluster, TOPIC, send};
use crate::fixture::{committed, consumer, link, next, number, numbers, producer, until};

#[tokio::test]
async fn a_consumer_outlasts_a_restart_of_its_broker_at_another_address() {
    let cluster = Cluster::new();
    let first = cluster.broker("a", "brokerName=a").await;
    let producer = producer(&cluster.address).build().unwrap();
    let mut member = consumer(&cluster.address, "g").subscribe(TOPIC).ordered().start().await.unwrap();
    send(&producer, 0..4).await;
    assert_eq!(numbers(&mut member, 4).await, [0, 1, 2, 3]);

    first.broker.stop().await.unwrap();
    let second = cluster.broker("a", "brokerName=a").await;
    send(&producer, 4..8).await;
    assert_eq!(numbers(&mut member, 4).await, [4, 5, 6, 7]);
    member.stop().await.unwrap();
    assert_eq!(committed(&link(&second.proxy.address.to_string()), "g", TOPIC).await, 8);
}

#[tokio::test]
async fn a_retry_that_cannot_reach_the_broker_keeps_its_message() {
    let cluster = Cluster::new();
    let a = cluster.broker("a", "brokerName=a").await;
    let mut member = consumer(&cluster.address, "g").subscribe(TOPIC).start().await.unwrap();
    send(&producer(&cluster.address).build().unwrap(), 7..8).await;
    let delivery = next(&mut member).await;

    a.proxy.set(ProxyMode::Shut);
    assert!(matches!(delivery.retry().await, Err(Error::Network { .. })));
    assert_eq!(number(next(&mut member).await), 7);
    assert!(matches!(member.stop().await, Err(Error::Network { .. })));
}

#[tokio::test]
async fn a_consumer_starts_without_one_of_its_brokers_and_reads_it_when_it_is_back() {
    let cluster = Cluster::new();
    let (a, _b) = (cluster.broker("a", "brokerName=a").await, cluster.broker("b", "brokerName=b").await);
    send(&producer(&cluster.address).build().unwrap(), 0..8).await;
    a.proxy.set(ProxyMode::Shut);
    let mut member = consumer(&cluster.address, "g").subscribe(TOPIC).start().await.unwrap();
    let mut seen = numbers(&mut member, 4).await;

    a.proxy.set(ProxyMode::Open);
    until("all four queues", async || member.queues().len() == 4).await;
    seen.extend(numbers(&mut member, 4).await);
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..8));
}

#[tokio::test]
async fn a_frozen_master_holds_up_neither_commits_nor_locks_at_another() {
    let cluster = Cluster::new();
    let (a, b) = (cluster.broker("a", "brokerName=a").await, cluster.broker("b", "brokerName=b").await);
    send(&producer(&cluster.address).build().unwrap(), 0..4).await;
    // No timeout comes to the rescue.
    let endpoint = Endpoint::new(&cluster.address).timeout(Duration::from_hours(1));
    let builder = Consumer::builder(endpoint, "g").subscribe(TOPIC).start_from(StartFrom::First);
    let mut member = builder.ordered().start().await.unwrap();
    let mut deliveries = Vec::new();
    while deliveries.len() < 4 {
        deliveries.push(next(&mut member).await);
    }

    a.proxy.set(ProxyMode::Frozen);
    deliveries.into_iter().for_each(Delivery::acknowledge);
    let at_b = link(&b.broker.address().to_string());
    until("the commits at the other", async || committed(&at_b, "g", TOPIC).await == 2).await;
    let _c = cluster.broker("c", "brokerName=c").await;
    until("the locks of a third", async || member.queues().iter().any(|queue| queue.broker() == "c")).await;
}
