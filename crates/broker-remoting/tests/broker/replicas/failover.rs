//! Groups whose master the controller elects. The simulation has the faults; these have the broker around them.

use sprocket_protocol::bodies::{LockedQueues, MessageQueue, QueueClaim};
use sprocket_protocol::record::flags::COMMITTED;

use super::*;
use crate::client::{held_pull, message};
use crate::held_messages::{HALF, end};
use crate::reserved_port::reserved_port;

pub(super) fn elected(settings: &str) -> ReplicaSet {
    elected_under("", settings)
}

pub(super) fn elected_under(for_name_server: &str, settings: &str) -> ReplicaSet {
    let port = reserved_port();
    let mut group = ReplicaSet::with(|directory| {
        let store = directory.join("controller");
        format!(
            "enableControllerInNamesrv=true\ncontrollerDLegerPeers=n0-127.0.0.1:{port}\ncontrollerDLegerSelfId=n0\n\
             controllerDLegerGroup=g\ncontrollerStorePath={}\n{for_name_server}",
            store.display()
        )
    });
    // A busy test machine must not make slaves fall out.
    group.common += &format!(
        "\nenableControllerMode=true\ncontrollerAddr=127.0.0.1:{port}\nhaMaxTimeSlaveNotCatchup=20000\n{settings}"
    );
    group
}

impl ReplicaSet {
    pub(super) async fn await_master(&self, member: &RunningReplica) {
        let address = member.address().to_string();
        eventually("an election", async || (self.registered_master().await? == address).then_some(())).await;
    }

    pub(super) async fn elected_pair(&self) -> (RunningReplica, RunningReplica) {
        let first = self.start("first", "").await;
        self.await_master(&first).await;
        let second = self.start("second", "").await;
        first.await_in_sync(1).await;
        (first, second)
    }
}

impl RunningReplica {
    pub(super) async fn await_in_sync(&self, slaves: usize) {
        eventually("the set to change", async || (self.replication().await.in_sync_slave_nums == slaves).then_some(()))
            .await;
    }
}

async fn lock(client: &Client) -> usize {
    let queue = MessageQueue { broker_name: "b".into(), queue_id: 0, topic: "t".into() };
    let claim = QueueClaim { client_id: "c".into(), consumer_group: "readers".into(), mq_set: vec![queue] };
    client.must(LockQueues { claim }).await.read::<LockedQueues>().unwrap().queues.len()
}

#[tokio::test]
async fn a_slave_takes_over_with_messages_offsets_and_pending_work_and_the_old_master_rejoins() {
    let group = elected("");
    let (mut first, second) = group.elected_pair().await;
    let client = first.client();
    send_numbered(&client, 0..100).await;
    client.must(commit(60)).await;
    let half = client.send("paid", "undecided", &HALF).await;
    client.send("later", "timer", &[("TIMER_DELAY_SEC", "2")]).await;
    assert_eq!(second.client().status(message("t", "x", "")).await, Status::SERVICE_NOT_AVAILABLE);
    first.kill().await;

    group.await_master(&second).await;
    let client = second.client();
    send_numbered(&client, 100..110).await;
    client.must(end(half, COMMITTED)).await;
    client.await_message("later", 0).await;
    assert_eq!((read_numbered(&client).await, committed(&client).await), (Vec::from_iter(0..110), Some(60)));
    assert_eq!(
        (client.read("paid").await, client.read("later").await),
        (vec!["undecided".into()], vec!["timer".into()])
    );

    first.start().await;
    second.await_in_sync(1).await;
    first.await_copy_of(&second).await;
    assert!(first.log() == second.log());
}

#[tokio::test]
async fn a_master_that_is_stopped_hands_over_and_its_successor_grants_no_lock_yet() {
    let group = elected("allAckInSyncStateSet=false");
    let (mut first, second) = group.elected_pair().await;
    assert_eq!((lock(&first.client()).await, lock(&second.client()).await), (1, 0));
    send_numbered(&first.client(), 0..100).await;
    first.stop().await;
    group.await_master(&second).await;
    send_numbered(&second.client(), 100..101).await;
    assert_eq!(lock(&second.client()).await, 0);
    assert_eq!(second.client().figure("masterEpoch").await, "2");
}

#[tokio::test]
async fn without_the_controller_the_master_serves_until_its_slave_goes_too() {
    let group = elected("slaveTimeout=20000");
    let (first, mut second) = group.elected_pair().await;
    let ReplicaSet { name_server, directory: _kept, .. } = group;
    name_server.stop().await;
    let client = first.client();
    // Longer than any lease.
    let quiet = client.ask(PullMessages { hold_millis: 2000, ..held_pull("SELF_TEST_TOPIC", 0) }).await;
    assert_eq!(quiet.header.status(), Status::PULL_NOT_FOUND);
    let is_taken = async || (client.status(message("t", "0", "")).await == Status::SUCCESS).then_some(());
    eventually("a send to succeed", is_taken).await;

    second.kill().await;
    client.must(UpdateBrokerSettings { properties: b"slaveTimeout=100" }).await;
    assert_eq!(client.status(message("t", "1", "")).await, Status::SERVICE_NOT_AVAILABLE);
    assert_eq!(client.status(commit(1)).await, Status::SERVICE_NOT_AVAILABLE);
    assert_eq!(read_numbered(&client).await, [0]);
}

#[tokio::test]
async fn sends_are_refused_while_the_set_is_too_small() {
    let group = elected("minInSyncReplicas=2");
    let first = group.start("first", "").await;
    group.await_master(&first).await;
    let refused = first.client().ask(message("t", "x", "")).await;
    assert!(refused.header.remark().contains("minInSyncReplicas"), "{}", refused.header.remark());
    let _second = group.start("second", "").await;
    first.await_in_sync(1).await;
    send_numbered(&first.client(), 0..1).await;
}

#[tokio::test]
async fn sends_resume_when_the_smallest_set_is_lowered_at_run_time() {
    let group = elected("minInSyncReplicas=2");
    let alone = group.start("alone", "").await;
    group.await_master(&alone).await;
    assert_eq!(alone.client().status(message("t", "x", "")).await, Status::SERVICE_NOT_AVAILABLE);
    alone.client().must(UpdateBrokerSettings { properties: b"minInSyncReplicas=1" }).await;
    send_numbered(&alone.client(), 0..1).await;
}

#[tokio::test]
async fn a_master_that_lost_its_tail_is_not_elected_while_a_sound_member_is_away() {
    let group = elected("");
    let (mut first, mut second) = group.elected_pair().await;
    // The slave's store is copied while it is one, and it is made the master by a hand-over.
    let backup = second.kill_and_copy().await;
    // This is answered only once the slave has left the set, so no drop is under way when it is back.
    first.client().send("other", "x", &[]).await;
    second.start().await;
    second.await_copy_of(&first).await;
    first.await_in_sync(1).await;
    first.stop().await;
    group.await_master(&second).await;
    first.start().await;
    second.await_in_sync(1).await;
    send_numbered(&second.client(), 0..50).await;
    first.broker = None;
    second.cut_power(&backup).await;

    second.start().await;
    eventually("it to be a slave", async || (second.client().figure("brokerRole").await == "SLAVE").then_some(()))
        .await;
    assert_eq!(second.client().status(message("t", "x", "")).await, Status::SERVICE_NOT_AVAILABLE);
    first.start().await;
    group.await_master(&first).await;
    first.await_in_sync(1).await;
    assert_eq!(read_numbered(&first.client()).await, Vec::from_iter(0..50));
}

#[tokio::test]
async fn a_pair_with_fixed_roles_converts_in_place_whichever_starts_first() {
    let mut group = elected("");
    let with_controller = group.common.clone();
    group.common += "\nenableControllerMode=false";
    let (mut master, mut slave) = group.pair(SYNC_MASTER).await;
    send_numbered(&master.client(), 0..10).await;
    slave.stop().await;
    assert_eq!(master.client().status(message("t", "10", "")).await, Status::SLAVE_NOT_AVAILABLE);
    master.stop().await;

    slave.start_with(&with_controller).await;
    master.start_with(&with_controller).await;
    group.await_master(&master).await;
    master.await_in_sync(1).await;
    master.kill().await;
    group.await_master(&slave).await;
    send_numbered(&slave.client(), 11..12).await;
    assert_eq!(read_numbered(&slave.client()).await, Vec::from_iter(0..12));
}

#[tokio::test]
async fn a_master_whose_disk_fails_or_hangs_is_replaced() {
    for trouble in [Trouble::SyncsFail, Trouble::SyncsHang] {
        let group = elected("");
        let (first, second) = group.elected_pair().await;
        send_numbered(&first.client(), 0..5).await;
        first.control.set(trouble);
        // It gives the disk something to sync, whatever becomes of it.
        first.client().ask(commit(1)).await;
        group.await_master(&second).await;
        second.await_in_sync(0).await;
        send_numbered(&second.client(), 5..6).await;
    }
}

impl ReplicaSet {
    pub(super) fn controller(&self) -> sprocket_controller::Client {
        let address = self.common.lines().find_map(|line| line.strip_prefix("controllerAddr=")).unwrap();
        sprocket_controller::Client::new(&[address.to_owned()], &self.visitor)
    }

    /// What the controller says that the group waits for.
    async fn await_waiting(&self) -> String {
        let controller = self.controller();
        eventually("the group to wait", async || controller.status().await.ok()?.groups.pop()?.waits_for).await
    }
}

#[tokio::test]
async fn a_slave_that_is_restored_from_a_snapshot_waits_for_the_longer_log() {
    let group = elected("");
    let (mut first, mut second) = group.elected_pair().await;
    send_numbered(&first.client(), 0..100).await;
    let snapshot = second.snapshot().await;
    send_numbered(&first.client(), 100..300).await;
    (first.broker, second.broker) = (None, None);
    second.restore(&snapshot).await;

    second.start().await;
    assert!(group.await_waiting().await.starts_with("replica 1 at "));
    first.start().await;
    group.await_master(&first).await;
    first.await_in_sync(1).await;
    assert_eq!(read_numbered(&first.client()).await, Vec::from_iter(0..300));
    assert!(first.log() == second.log());
}

#[tokio::test]
async fn of_two_stores_that_apache_left_the_longer_wins_though_the_other_starts_first() {
    let mut group = elected("");
    let with_controller = group.common.clone();
    group.common += "\nenableControllerMode=false";
    let (mut master, mut slave) = group.pair("brokerRole=ASYNC_MASTER").await;
    send_numbered(&master.client(), 0..100).await;
    slave.await_copy_of(&master).await;
    slave.stop().await;
    send_numbered(&master.client(), 100..150).await;
    master.stop().await;
    [&master, &slave].iter().for_each(|it| fs::write(it.root().join("lock"), "lock").unwrap());

    slave.start_with(&with_controller).await;
    assert!(group.await_waiting().await.starts_with("the broker that was master last"));
    master.start_with(&with_controller).await;
    group.await_master(&master).await;
    master.await_in_sync(1).await;
    assert_eq!(read_numbered(&master.client()).await, Vec::from_iter(0..150));
}

#[tokio::test]
async fn a_master_whose_disk_is_full_hands_over_to_a_slave_that_has_room() {
    let group = elected("");
    let (first, second) = group.elected_pair().await;
    send_numbered(&first.client(), 0..100).await;
    first.control.set(Trouble::Full);
    group.await_master(&second).await;
    send_numbered(&second.client(), 100..110).await;
    assert_eq!(read_numbered(&second.client()).await, Vec::from_iter(0..110));
}
