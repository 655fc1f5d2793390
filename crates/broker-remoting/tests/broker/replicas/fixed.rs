//! Masters and slaves whose roles are in their settings.

use sprocket_protocol::bodies::ConsumerOffsetTable;
use sprocket_protocol::bodies::permission::READ_WRITE;
use sprocket_protocol::record::flags::COMMITTED;

use super::*;
use crate::client::{held_pull, message, topic};
use crate::held_messages::{HALF, end};

#[tokio::test]
async fn a_slave_has_each_message_that_a_sync_master_acknowledged() {
    let group = ReplicaSet::new();
    let (mut master, slave) = group.pair(SYNC_MASTER).await;
    send_numbered(&master.client(), 0..200).await;
    master.kill().await;
    assert_eq!(read_numbered(&slave.client()).await, Vec::from_iter(0..200));
    assert!(slave.log().len() > 3 && slave.log() == master.log());
}

#[tokio::test]
async fn what_a_sync_master_has_acknowledged_is_visible_on_its_slave_at_once() {
    let group = ReplicaSet::new();
    let (master, slave) = group.pair(SYNC_MASTER).await;
    let (sender, reader) = (master.client(), slave.client());
    for number in 0..500 {
        sender.send("t", "x", &[]).await;
        assert_eq!(reader.offset(GetMaxOffset { topic: "t", queue: 0 }).await, number + 1);
    }
}

#[tokio::test]
async fn a_sync_master_without_a_slave_stores_the_message_and_says_so() {
    let group = ReplicaSet::new();
    let master = group.start("master", SYNC_MASTER).await;
    let client = master.client();
    let reply = client.ask(message("t", "alone", "")).await;
    assert_eq!(reply.header.status(), Status::SLAVE_NOT_AVAILABLE);
    assert_eq!(reply.read::<SendReceipt<'_>>().unwrap().queue_offset.0, 0);
    assert_eq!(client.read("t").await, ["alone"]);
    client.must(commit(1)).await;
}

#[tokio::test]
async fn in_sync_replicas_asks_for_more_slaves() {
    let group = ReplicaSet::new();
    let (master, _first) = group.pair("brokerRole=SYNC_MASTER\ninSyncReplicas=3").await;
    assert_eq!(master.client().status(message("t", "two", "")).await, Status::SLAVE_NOT_AVAILABLE);
    let _second = group.start("second", "brokerRole=SLAVE\nbrokerId=2").await;
    eventually("both slaves", async || (master.replication().await.slaves.len() == 2).then_some(())).await;
    master.client().send("t", "three", &[]).await;
}

#[tokio::test]
async fn in_sync_replicas_changes_at_run_time() {
    let group = ReplicaSet::new();
    let (master, _slave) = group.pair(SYNC_MASTER).await;
    let client = master.client();
    client.must(UpdateBrokerSettings { properties: b"inSyncReplicas=3" }).await;
    assert_eq!(client.status(message("t", "x", "")).await, Status::SLAVE_NOT_AVAILABLE);
    client.must(UpdateBrokerSettings { properties: b"inSyncReplicas=2" }).await;
    client.send("t", "y", &[]).await;
}

#[tokio::test]
async fn a_slave_refuses_sends_and_changes_and_appends_nothing() {
    let group = ReplicaSet::new();
    let (master, slave) = group.pair(SYNC_MASTER).await;
    master.client().send("t", "x", &[]).await;
    let client = slave.client();
    assert_eq!(client.status(message("t", "y", "")).await, Status::SERVICE_NOT_AVAILABLE);
    assert_eq!(client.status(topic("other", READ_WRITE)).await, Status::SERVICE_NOT_AVAILABLE);
    client.heartbeat("c", &[("new-group", "t", "*")]).await;
    assert_eq!(client.read("t").await, ["x"]);
    assert!(slave.log() == master.log());
}

#[tokio::test]
async fn a_pull_beyond_a_slaves_end_is_held_and_never_moved_back() {
    let group = ReplicaSet::new();
    let (master, slave) = group.pair(SYNC_MASTER).await;
    send_numbered(&master.client(), 0..1).await;
    let client = slave.client();
    let early = client.ask(pull("t", 3)).await;
    assert_eq!((early.header.status(), early.read::<Pulled<'_>>().unwrap().next_offset.0), (Status::PULL_NOT_FOUND, 3));
    let sender = master.client();
    let (woken, ()) = tokio::join!(client.must(held_pull("t", 3)), send_numbered(&sender, 1..4));
    assert_eq!(bodies(&woken.body)[0].trim(), "3");
}

#[tokio::test]
async fn a_new_slave_gets_the_whole_retained_log_and_can_take_over_with_all_its_state() {
    let group = ReplicaSet::new();
    let mut master = group.start("master", "maxCommitLogSize=200000\ncleanResourceInterval=50").await;
    let client = master.client();
    client.send("quiet", "expires", &[]).await;
    let half = client.send("paid", "undecided", &HALF).await;
    client.send("later", "timer", &[("TIMER_DELAY_SEC", "3600")]).await;
    client.send("later", "delay", &[("DELAY", "2")]).await;
    send_numbered(&client, 0..400).await;
    client.must(commit(390)).await;
    let is_trimmed = async || {
        let offset = async |name| client.figure(name).await.parse::<u64>().unwrap();
        let start = offset("commitLogMinOffset").await;
        (offset("commitLogMaxOffset").await - start <= 200_000).then_some(())
    };
    eventually("old files to go", is_trimmed).await;
    client.must(UpdateBrokerSettings { properties: b"maxCommitLogSize=0" }).await;

    let mut slave = group.start("slave", SLAVE).await;
    slave.await_copy_of(&master).await;
    let retained = read_numbered(&client).await;
    assert!(retained[0] > 0 && read_numbered(&slave.client()).await.ends_with(&retained));
    master.kill().await;
    slave.kill().await;
    let client = slave.start_with("brokerRole=ASYNC_MASTER\nbrokerId=0").await;
    assert_eq!(committed(&client).await, Some(390));
    assert_eq!(client.send("quiet", "next", &[]).await.queue_offset.0, 1);
    assert_eq!(
        (client.figure("timerCongestNum").await, client.figure("undecidedTransactions").await),
        ("2".into(), "1".into())
    );
    assert!(half.log_offset.0 < client.figure("commitLogMinOffset").await.parse().unwrap());
}

#[tokio::test]
async fn only_the_master_delivers_what_is_due_and_a_promoted_slave_does_not_repeat_it() {
    let group = ReplicaSet::new();
    let (mut master, mut slave) = group.pair(SYNC_MASTER).await;
    let client = master.client();
    client.send("t", "delayed", &[("DELAY", "1")]).await;
    client.await_message("t", 0).await;
    let half = client.send("t", "decided later", &HALF).await;
    master.kill().await;
    slave.stop().await;
    let client = slave.start_with("brokerRole=ASYNC_MASTER\nbrokerId=0").await;
    client.must(end(half, COMMITTED)).await;
    client.send("t", "marker", &[("DELAY", "1")]).await;
    eventually("the marker", async || client.read("t").await.contains(&"marker".into()).then_some(())).await;
    assert_eq!(client.read("t").await, ["delayed", "decided later", "marker"]);
}

#[tokio::test]
async fn a_consumer_that_is_ahead_of_a_promoted_slave_is_sent_back_to_where_that_stood() {
    let group = ReplicaSet::new();
    let (mut master, mut slave) = group.pair("").await;
    send_numbered(&master.client(), 0..3).await;
    slave.await_copy_of(&master).await;
    slave.stop().await;
    send_numbered(&master.client(), 3..8).await;
    assert_eq!(master.client().read("t").await.len(), 8);
    master.kill().await;

    let client = slave.start_with("brokerRole=ASYNC_MASTER\nbrokerId=0").await;
    send_numbered(&client, 3..13).await;
    let moved = client.ask(pull("t", 8)).await;
    let next = moved.read::<Pulled<'_>>().unwrap().next_offset;
    assert_eq!((moved.header.status(), next.0), (Status::PULL_OFFSET_MOVED, 3));
    assert_eq!(bodies(&client.ask(pull("t", 3)).await.body).len(), 10);
}

#[tokio::test]
async fn a_slave_keeps_its_files_until_its_master_has_freed_them() {
    let group = ReplicaSet::new();
    let master = group.start("master", "").await;
    let slave = group.start("slave", &format!("{SLAVE}\nmaxCommitLogSize=70000\ncleanResourceInterval=20")).await;
    let client = master.client();
    client.send("later", "timer", &[("TIMER_DELAY_SEC", "3600")]).await;
    send_numbered(&client, 0..300).await;
    slave.await_copy_of(&master).await;
    slave.client().must(UpdateBrokerSettings { properties: b"fileReservedTime=0" }).await;
    slave.client().must(DeleteExpiredLog {}).await;
    assert_eq!(slave.client().figure("commitLogMinOffset").await, "0");

    client.must(UpdateBrokerSettings { properties: b"fileReservedTime=0" }).await;
    client.must(DeleteExpiredLog {}).await;
    eventually("the slave's files to go", async || {
        (slave.client().figure("commitLogMinOffset").await != "0").then_some(())
    })
    .await;
    assert_eq!(slave.client().figure("timerCongestNum").await, "1");
}

#[tokio::test]
async fn an_offset_committed_on_the_slave_survives_the_masters_return() {
    let group = ReplicaSet::new();
    let (mut master, mut slave) = group.pair(SYNC_MASTER).await;
    send_numbered(&master.client(), 0..10).await;
    master.client().must(commit(3)).await;
    master.stop().await;
    slave.client().must(commit(10)).await;
    slave.kill().await;
    let listed: ConsumerOffsetTable = slave.start().await.must(GetAllConsumerOffsets {}).await.read().unwrap();
    assert_eq!(listed.offset_table["t@readers"][&0], 10);
    assert_eq!(committed(&master.start().await).await, Some(10));
    slave.await_copy_of(&master).await;
    assert_eq!(committed(&slave.client()).await, Some(10));
}

#[tokio::test]
async fn a_slave_that_returns_later_hands_its_offsets_over_unless_they_were_reset() {
    let group = ReplicaSet::new();
    let (mut master, mut slave) = group.pair("").await;
    send_numbered(&master.client(), 0..10).await;
    master.client().must(commit(3)).await;
    for is_reset in [false, true] {
        slave.await_copy_of(&master).await;
        master.stop().await;
        slave.client().must(commit(if is_reset { 10 } else { 8 })).await;
        slave.stop().await;
        let client = master.start().await;
        if is_reset {
            let reset =
                ResetOffsets { topic: "t", group: "readers", timestamp: -1, force: true, queue: 0, offset: Some(1) };
            client.must(reset).await;
        }
        slave.start().await;
        slave.await_copy_of(&master).await;
        let is_handed_over = async || {
            let left: sprocket_protocol::bodies::SlaveOffsets =
                slave.client().must(GetSlaveOffsets {}).await.read().unwrap();
            left.offsets.is_empty().then_some(())
        };
        eventually("the slave to hand its offsets over", is_handed_over).await;
        assert_eq!(committed(&client).await, Some(if is_reset { 1 } else { 8 }));
        await_committed(&slave.client(), if is_reset { 1 } else { 8 }).await;
    }
}

#[tokio::test]
async fn a_topic_deleted_on_the_master_loses_its_queues_on_the_slave() {
    let group = ReplicaSet::new();
    let master = group.start("master", SYNC_MASTER).await;
    let slave = group.start("slave", &format!("{SLAVE}\nflushConsumerOffsetInterval=20")).await;
    slave.await_copy_of(&master).await;
    let (client, queues) = (master.client(), slave.root().join("consumequeue/t"));
    client.send("t", "old", &[]).await;
    eventually("the queue's files", async || queues.exists().then_some(())).await;
    client.must(DeleteTopic { topic: "t" }).await;
    assert_eq!(slave.client().status(pull("t", 0)).await, Status::TOPIC_NOT_EXIST);
    eventually("the queue's files to go", async || (!queues.exists()).then_some(())).await;
    client.send("t", "new", &[]).await;
    assert_eq!(bodies(&slave.client().await_message("t", 0).await.body), ["new"]);
}

#[tokio::test]
async fn a_consumer_far_behind_is_sent_to_the_slave_only_if_that_is_allowed() {
    let group = ReplicaSet::new();
    let (master, _slave) = group.pair("accessMessageInMemoryMaxRatio=0").await;
    let client = master.client();
    send_numbered(&client, 0..2).await;
    let suggested = async |offset| client.ask(pull("t", offset)).await.read::<Pulled<'_>>().unwrap().suggested_broker;
    assert_eq!(suggested(0).await, 0);
    client.must(UpdateBrokerSettings { properties: b"slaveReadEnable=true" }).await;
    assert_eq!((suggested(0).await, suggested(2).await), (1, 0));
}

#[tokio::test]
async fn settings_that_make_no_role_are_refused_with_what_is_missing() {
    for (lines, missing) in [
        ("brokerRole=SLAVE\nnamesrvAddr=127.0.0.1:1", "brokerId"),
        (SLAVE, "haMasterAddress"),
        ("enableControllerMode=true", "controllerAddr"),
    ] {
        let directory = tempfile::tempdir().unwrap();
        let mut settings = BrokerSettings { store_path_root_dir: directory.path().into(), ..Default::default() };
        settings.load_text(lines).unwrap();
        let error = BrokerServer::start(Options::new(settings)).await.err().unwrap().to_string();
        assert!(error.contains(missing), "{error}");
    }
}

#[tokio::test]
async fn a_master_that_stops_cleanly_leaves_its_slave_with_the_same_log() {
    let group = ReplicaSet::new();
    let (mut master, slave) = group.pair("").await;
    let client = master.client();
    // With a delivered timer behind a pending one, stopping writes the pending one again.
    client.send("t", "pending", &[("TIMER_DELAY_SEC", "3600")]).await;
    client.send("t", "delivered", &[("TIMER_DELAY_MS", "20")]).await;
    client.await_message("t", 0).await;
    master.stop().await;
    assert!(master.log() == slave.log());
}

#[tokio::test]
async fn a_slave_whose_disk_is_as_full_as_its_masters_still_gets_what_lets_it_delete() {
    let group = ReplicaSet::new();
    let (master, slave) = group.pair("").await;
    let client = master.client();
    send_numbered(&client, 0..200).await;
    [&master, &slave].iter().for_each(|member| member.control.set(Trouble::Low));
    let is_refused =
        async || (client.status(message("t", "x", "")).await == Status::SERVICE_NOT_AVAILABLE).then_some(());
    eventually("sends to stop", is_refused).await;
    for member in [&master, &slave] {
        slave.await_copy_of(&master).await;
        member.client().must(UpdateBrokerSettings { properties: b"fileReservedTime=0" }).await;
        member.client().must(DeleteExpiredLog {}).await;
        assert_ne!(member.client().figure("commitLogMinOffset").await, "0");
    }
}
