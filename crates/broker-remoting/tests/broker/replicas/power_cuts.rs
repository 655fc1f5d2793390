//! A master that comes back with less than its slave has.

use super::*;
use crate::client::message;
use crate::replicas::peers::connect;

/// Both have messages 0 to 5, and then the master loses the 95 that follow.
async fn after_a_power_cut(group: &ReplicaSet, role: &str) -> (RunningReplica, RunningReplica) {
    let (mut master, slave) = group.pair(role).await;
    send_numbered(&master.client(), 0..5).await;
    let backup = master.back_up().await;
    slave.await_copy_of(&master).await;
    send_numbered(&master.client(), 5..100).await;
    slave.await_copy_of(&master).await;
    master.cut_power(&backup).await;
    (master, slave)
}

#[tokio::test]
async fn a_sync_master_appends_nothing_until_it_has_its_tail_back() {
    let group = ReplicaSet::new();
    let (mut master, mut slave) = after_a_power_cut(&group, SYNC_MASTER).await;
    slave.stop().await;
    // The doubt outlasts a clean stop.
    for _ in 0..2 {
        let refused = master.start().await.ask(message("t", "x", "")).await;
        assert_eq!(refused.header.status(), Status::SERVICE_NOT_AVAILABLE);
        assert!(refused.header.remark().contains("cluster resume"), "{}", refused.header.remark());
        master.stop().await;
    }
    let client = master.start().await;
    slave.start().await;
    slave.await_copy_of(&master).await;
    send_numbered(&client, 100..101).await;
    assert_eq!(read_numbered(&client).await, Vec::from_iter(0..101));
    // The first pull has created its group, and no pull waits for a slave.
    slave.await_copy_of(&master).await;
    assert!(master.log() == slave.log());
}

#[tokio::test]
async fn a_sync_master_that_is_restored_from_a_snapshot_takes_the_rest_from_its_slave() {
    let group = ReplicaSet::new();
    let (mut master, _slave) = group.pair(SYNC_MASTER).await;
    send_numbered(&master.client(), 0..5).await;
    let snapshot = master.snapshot().await;
    send_numbered(&master.client(), 5..100).await;
    master.restore(&snapshot).await;
    let client = master.start().await;
    client.await_message("t", 99).await;
    assert_eq!(read_numbered(&client).await, Vec::from_iter(0..100));
}

#[tokio::test]
async fn a_sync_master_that_was_only_killed_and_never_had_a_slave_does_not_wait() {
    let group = ReplicaSet::new();
    let mut master = group.start("master", SYNC_MASTER).await;
    master.kill().await;
    assert_eq!(master.start().await.status(message("t", "x", "")).await, Status::SLAVE_NOT_AVAILABLE);
    assert_eq!(master.client().status(ResumeMaster {}).await, Status::ILLEGAL_OPERATION);
}

#[tokio::test]
async fn an_operator_can_go_on_without_the_slave_which_then_notices_that_it_has_diverged() {
    let group = ReplicaSet::new();
    let (mut master, mut slave) = after_a_power_cut(&group, SYNC_MASTER).await;
    slave.stop().await;
    let (client, before) = (master.start().await, slave.log());
    client.must(ResumeMaster {}).await;
    let other = "x".repeat(1000);
    let is_taken =
        async || (client.status(message("t", &other, "")).await == Status::SLAVE_NOT_AVAILABLE).then_some(());
    // It outgrows the slave, so that only the bytes can tell.
    for _ in 0..120 {
        eventually("the master to take sends", is_taken).await;
    }
    slave.start().await;
    let failure = slave.failure().await;
    assert!(failure.contains("their logs differ") && failure.contains("move this store"), "{failure}");
    assert!(slave.log() == before);
}

#[tokio::test]
async fn the_slave_of_an_asynchronous_master_that_lost_its_tail_stops() {
    let group = ReplicaSet::new();
    let (mut master, slave) = after_a_power_cut(&group, "").await;
    master.start().await;
    let failure = slave.failure().await;
    assert!(failure.contains("the master has lost its tail"), "{failure}");
}

#[tokio::test]
async fn with_a_longer_apache_slave_the_master_stops_and_says_to_promote_it() {
    let group = ReplicaSet::new();
    let (mut master, mut slave) = after_a_power_cut(&group, SYNC_MASTER).await;
    let slaves_end = slave.client().figure("commitLogMaxOffset").await.parse().unwrap();
    slave.stop().await;
    master.start().await;
    let _peer = connect(&master, slaves_end).await;
    let failure = master.failure().await;
    assert!(failure.contains("Promote that slave"), "{failure}");
}

#[tokio::test]
async fn the_master_waits_for_the_slave_that_has_the_most_though_others_report_first() {
    let group = ReplicaSet::new();
    let (mut master, mut behind) = group.pair(SYNC_MASTER).await;
    let mut ahead = group.start("ahead", "brokerRole=SLAVE\nbrokerId=2").await;
    eventually("both slaves", async || (master.replication().await.slaves.len() == 2).then_some(())).await;
    send_numbered(&master.client(), 0..5).await;
    behind.stop().await;
    let backup = master.back_up().await;
    ahead.await_copy_of(&master).await;
    send_numbered(&master.client(), 5..10).await;
    master.cut_power(&backup).await;
    ahead.stop().await;

    let client = master.start().await;
    let _empty = connect(&master, 0).await;
    behind.start().await;
    // Pulls are put off for a second each while the master waits.
    for _ in 0..3 {
        assert_eq!(client.status(pull("t", 0)).await, Status::SERVICE_NOT_AVAILABLE);
    }
    ahead.start().await;
    ahead.await_copy_of(&master).await;
    assert_eq!(read_numbered(&client).await, Vec::from_iter(0..10));
}
