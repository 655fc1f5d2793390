//! Leases reach slaves in the log, as messages do.

use super::failover::elected;
use super::*;
use crate::pops::{ordered, pop, texts};

#[tokio::test]
async fn a_new_master_has_the_leases_and_acks_of_the_old_one() {
    let group = elected("");
    let (mut first, second) = group.elected_pair().await;
    first.await_level("2", "").await;
    let (client, name) = (first.client(), first.settings.broker_name.clone());
    for body in ["0", "1", "2", "3"] {
        client.send("t", body, &[]).await;
    }
    let held = client.pop_from(&name, pop(3)).await;
    client.must(held[1].ack()).await;
    assert_eq!(second.client().status(pop(1)).await, Status::SERVICE_NOT_AVAILABLE);
    assert_eq!(second.client().status(held[0].ack()).await, Status::SERVICE_NOT_AVAILABLE);

    first.kill().await;
    group.await_master(&second).await;
    let client = second.client();
    client.must(held[0].ack()).await;
    client.must(held[2].extend(0)).await;
    let rest = client.pop_from(&name, pop(32)).await;
    assert_eq!((texts(&rest), rest[0].redeliveries), (vec!["2", "3"], 1));
}

#[tokio::test]
async fn without_a_slave_an_ack_is_answered_as_a_send_is() {
    let group = ReplicaSet::new();
    let (master, mut slave) = group.pair(SYNC_MASTER).await;
    master.await_level("2", "").await;
    let (client, name) = (master.client(), master.settings.broker_name.clone());
    for body in ["a", "b"] {
        client.send("t", body, &[("__SHARDINGKEY", body)]).await;
    }
    let held = client.pop_from(&name, ordered(1)).await.remove(0);
    slave.stop().await;
    master.await_in_sync(0).await;
    assert_eq!(client.status(crate::client::message("t", "x", "")).await, Status::SLAVE_NOT_AVAILABLE);
    assert_eq!(client.status(held.ack()).await, Status::SLAVE_NOT_AVAILABLE);
    assert_eq!(texts(&client.pop_from(&name, ordered(1)).await), ["b"]);
}
