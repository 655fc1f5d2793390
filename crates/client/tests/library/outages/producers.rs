use std::time::{Duration, Instant};

use sprocket_client::{Endpoint, Error, Message, Producer, Selection};

use super::proxy::{Proxy, ProxyMode};
use super::{Cluster, TOPIC, send};
use crate::fixture::{producer, soon, until};

const NEVER: Duration = Duration::from_hours(1);

#[tokio::test]
async fn least_latency_moves_traffic_away_from_a_slowed_master_and_back() {
    let cluster = Cluster::new();
    let (a, _b) = (cluster.broker("a", "brokerName=a").await, cluster.broker("b", "brokerName=b").await);
    let choosy = producer(&cluster.address).selection(Selection::LeastLatency).build().unwrap();
    until("both to have a share", async || (40..=60).contains(&send(&choosy, 0..100).await)).await;

    a.proxy.set(ProxyMode::Slow(Duration::from_millis(200)));
    until("the slow one to be avoided", async || send(&choosy, 0..100).await == 0).await;
    let indifferent = producer(&cluster.address).build().unwrap();
    assert_eq!(send(&indifferent, 0..8).await, 4);

    a.proxy.set(ProxyMode::Open);
    until("its share to come back", async || (40..=60).contains(&send(&choosy, 0..100).await)).await;
}

/// How long after the route has changed a send gets through, which was stuck on the old master.
async fn time_to_follow(failure: ProxyMode) -> Duration {
    let cluster = Cluster::new();
    let old = cluster.broker("old", "brokerName=a").await;
    // Nothing but the change of route can end the wait.
    let producer = producer(&cluster.address).timeout(NEVER).route_refresh(NEVER).attempts(u32::MAX).build().unwrap();
    send(&producer, 0..4).await;
    old.proxy.set(failure);

    let message = Message::new(TOPIC, "stuck").ordering_key("k");
    let stuck = async { (producer.send(&message).await.unwrap(), Instant::now()) };
    let fail_over = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        // Starting a broker ends with its registration.
        (cluster.broker("new", "brokerName=a").await, Instant::now())
    };
    let ((receipt, sent_at), (_new, changed_at)) = soon(async { tokio::join!(stuck, fail_over) }).await;
    assert_eq!(receipt.offset, 0, "only the new master's queues are empty");
    sent_at.saturating_duration_since(changed_at)
}

#[tokio::test]
async fn a_producer_follows_a_failover_within_a_second_of_the_route_changing() {
    for failure in [ProxyMode::Shut, ProxyMode::Frozen] {
        // A busy machine can stall any one try for longer.
        until("a try that is in time", async || {
            let took = time_to_follow(failure).await;
            println!("followed after {took:?}");
            took < Duration::from_secs(1)
        })
        .await;
    }
}

#[tokio::test]
async fn a_failed_send_goes_to_another_broker_but_an_ordered_one_does_not() {
    let cluster = Cluster::new();
    let (a, _b) = (cluster.broker("a", "brokerName=a").await, cluster.broker("b", "brokerName=b").await);
    let producer = producer(&cluster.address).attempts(2).build().unwrap();
    let keyed = Message::new(TOPIC, "x").ordering_key("a");
    assert_eq!(producer.send(&keyed).await.unwrap().broker, "a");

    a.proxy.set(ProxyMode::Shut);
    assert_eq!(send(&producer, 0..20).await, 0);
    assert!(matches!(producer.send(&keyed).await, Err(Error::Network { .. })));

    a.proxy.set(ProxyMode::Open);
    until("the broker to get its share back", async || send(&producer, 0..4).await == 2).await;
}

#[tokio::test]
async fn a_broker_that_times_out_is_set_aside() {
    let cluster = Cluster::new();
    let (a, _b) = (cluster.broker("a", "brokerName=a").await, cluster.broker("b", "brokerName=b").await);
    let producer = producer(&cluster.address).timeout(Duration::from_secs(2)).attempts(30).build().unwrap();
    a.proxy.set(ProxyMode::Frozen);
    assert_eq!(send(&producer, 0..40).await, 0);
    assert!((1..10).contains(&a.proxy.requests()), "in turn it would have had 20, and had {}", a.proxy.requests());
}

#[tokio::test]
async fn name_servers_stand_in_for_each_other_and_a_known_route_outlasts_them_all() {
    let cluster = Cluster::new();
    let (a, _b) = (cluster.broker("a", "brokerName=a").await, cluster.broker("b", "brokerName=b").await);
    let (dead, silent, ignorant) = (Proxy::new().await, Proxy::new().await, cluster.launcher.name_server());
    silent.lead_to(ignorant.address());
    silent.set(ProxyMode::Frozen);
    let all = format!("{};{};{};{}", dead.address, silent.address, ignorant.address(), cluster.address);
    let patient = Producer::builder(Endpoint::new(all).timeout(NEVER));
    let survivor = patient.timeout(NEVER).build().unwrap();
    assert_eq!(soon(send(&survivor, 0..4)).await, 2);

    let lost = producer(&dead.address.to_string()).build().unwrap().send(&Message::new(TOPIC, "x")).await;
    assert!(matches!(lost, Err(Error::NoNameServer { .. })), "{lost:?}");

    let last = Proxy::new().await;
    last.lead_to(cluster.name_server.address());
    let stranded = producer(&last.address.to_string()).build().unwrap();
    send(&stranded, 0..1).await;
    last.set(ProxyMode::Shut);
    a.proxy.set(ProxyMode::Shut);
    assert_eq!(send(&stranded, 0..8).await, 0);
}

#[tokio::test]
async fn a_flush_tells_of_one_way_messages_that_may_be_lost() {
    let cluster = Cluster::new();
    let a = cluster.broker("a", "brokerName=a").await;
    let producer = producer(&cluster.address).build().unwrap();
    producer.send_one_way(&Message::new(TOPIC, "x")).await.unwrap();
    a.proxy.set(ProxyMode::Shut);
    until("the break to be seen", async || producer.send(&Message::new(TOPIC, "x")).await.is_err()).await;
    a.proxy.set(ProxyMode::Open);
    send(&producer, 0..1).await;
    assert!(matches!(producer.flush().await, Err(Error::Network { .. })));
    assert_eq!(producer.flush().await, Ok(()));
}
