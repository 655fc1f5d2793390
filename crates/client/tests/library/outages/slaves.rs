use sprocket_client::{Consumer, Error, Message, Producer};
use sprocket_protocol::bodies::GroupConfig;
use sprocket_protocol::requests::PutGroup;

use super::proxy::ProxyMode;
use super::{Cluster, Proxied, TOPIC, send};
use crate::fixture::{ask, committed, consumer, link, next, numbers, producer, until};

const MASTER: &str = "brokerName=a\nbrokerRole=SYNC_MASTER\nslaveTimeout=60000\nslaveReadEnable=true";
const SLAVE: &str = "brokerName=a\nbrokerRole=SLAVE\nbrokerId=1\nslaveReadEnable=true";

/// A master, and a slave that has whatever a send has been answered for.
async fn pair(cluster: &Cluster) -> (Proxied, Proxied, Producer) {
    let (master, slave) = (cluster.broker("master", MASTER).await, cluster.broker("slave", SLAVE).await);
    let producer = producer(&cluster.address).build().unwrap();
    until("the slave to follow", async || producer.send(&Message::new("probes", "x")).await.is_ok()).await;
    (master, slave, producer)
}

/// It pulls one message at a time, so has next to nothing in hand when something happens.
async fn member(cluster: &Cluster) -> Consumer {
    consumer(&cluster.address, "g").subscribe(TOPIC).prefetch(1).start().await.unwrap()
}

async fn committed_at(server: &Proxied) -> u64 {
    committed(&link(&server.broker.address().to_string()), "g", TOPIC).await
}

#[tokio::test]
async fn a_consumer_goes_on_at_the_slave_and_returns_to_the_master_with_its_offsets() {
    let cluster = Cluster::new();
    let (master, _slave, producer) = pair(&cluster).await;
    send(&producer, 0..20).await;
    let mut member = member(&cluster).await;
    let mut seen = numbers(&mut member, 4).await;

    master.proxy.set(ProxyMode::Shut);
    seen.extend(numbers(&mut member, 16).await);
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..20));

    master.proxy.set(ProxyMode::Open);
    until("the master to have the offsets", async || committed_at(&master).await == 20).await;
}

#[tokio::test]
async fn a_group_resumes_at_the_slave_when_the_route_has_no_master() {
    let cluster = Cluster::new();
    let (master, slave, producer) = pair(&cluster).await;
    send(&producer, 0..20).await;
    let mut first = member(&cluster).await;
    let mut seen = numbers(&mut first, 6).await;
    first.stop().await.unwrap();
    until("the slave to have the offsets", async || committed_at(&slave).await == 6).await;

    master.broker.stop().await.unwrap();
    let mut second = member(&cluster).await;
    seen.extend(numbers(&mut second, 14).await);
    second.stop().await.unwrap();
    seen.sort_unstable();
    assert_eq!((seen, committed_at(&slave).await), (Vec::from_iter(0..20), 20));
}

#[tokio::test]
async fn a_consumer_pulls_from_the_replica_that_the_broker_suggests() {
    let cluster = Cluster::new();
    let (master, slave, producer) = pair(&cluster).await;
    send(&producer, 0..200).await;
    let mut member = member(&cluster).await;
    numbers(&mut member, 100).await;
    assert!(slave.proxy.requests() < 50, "the slave has had {} requests", slave.proxy.requests());

    let config = GroupConfig { broker_id: 1, ..GroupConfig::new("g") };
    assert_eq!(ask(&link(&master.broker.address().to_string()), &PutGroup { config }).await.header.code, 0);
    let before = slave.proxy.requests();
    numbers(&mut member, 100).await;
    // The two queues' pulls may arrive together.
    assert!(slave.proxy.requests() - before >= 40, "the slave has had {} requests", slave.proxy.requests() - before);
}

#[tokio::test]
async fn an_unconfirmed_send_says_why_and_where_the_message_is() {
    let cluster = Cluster::new();
    let _master = cluster.broker("master", MASTER).await;
    let outcome = producer(&cluster.address).build().unwrap().send(&Message::new(TOPIC, "x")).await;
    let Err(Error::Unconfirmed { code: 11, receipts, .. }) = &outcome else { panic!("got {outcome:?}") };
    let stored = next(&mut member(&cluster).await).await;
    assert_eq!((receipts.len(), &*receipts[0].id, &receipts[0].offset_id), (1, stored.id(), &stored.offset_id()));
}
