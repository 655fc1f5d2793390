//! Requests that operators' tools send to every member of a group.

use sprocket_protocol::Status;
use sprocket_protocol::requests::*;

use super::{ReplicaSet, SYNC_MASTER};
use crate::client::topic;
use crate::node::eventually;

#[tokio::test]
async fn a_topic_is_deleted_whether_the_master_or_its_slave_is_asked_first() {
    let group = ReplicaSet::new();
    let (master, slave) = group.pair(SYNC_MASTER).await;
    let name = "%RETRY%readers";
    for members in [[&master, &slave], [&slave, &master]] {
        master.client().must(topic(name, 6)).await;
        for member in members {
            member.client().must(DeleteTopic { topic: name }).await;
        }
        slave.await_copy_of(&master).await;
        for member in members {
            assert_eq!(member.client().status(GetTopic { topic: name }).await, Status::TOPIC_NOT_EXIST);
        }
    }
    assert_eq!(slave.client().status(DeleteTopic { topic: "TBW102" }).await, Status::INVALID_PARAMETER);
}

#[tokio::test]
async fn a_slave_without_a_master_refuses_to_delete_a_topic() {
    let group = ReplicaSet::new();
    let (mut master, slave) = group.pair(SYNC_MASTER).await;
    master.client().must(topic("t", 6)).await;
    master.stop().await;
    let is_refused = async || slave.client().status(DeleteTopic { topic: "t" }).await == Status::SERVICE_NOT_AVAILABLE;
    eventually("the slave to miss its master", async || is_refused().await.then_some(())).await;
}
