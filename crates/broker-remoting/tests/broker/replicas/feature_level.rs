//! The feature level rises when every replica supports it. `maxFeatureLevel` stands in for an older release.

use sprocket_protocol::bodies::KeyValues;

use super::failover::elected;
use super::*;

const OLD: &str = "maxFeatureLevel=1";
const NEW: &str = "maxFeatureLevel=2";

impl RunningReplica {
    pub(super) async fn await_level(&self, level: &str, waits_for: &str) {
        eventually(&format!("feature level {level}, waiting for {waits_for:?}"), async || {
            let figures = self.client().must(GetRuntimeInfo {}).await.read::<KeyValues>().unwrap().table;
            let cause = figures.get("featureLevelWaitsFor").map_or("", String::as_str);
            let is_cause = cause.contains(waits_for) && cause.is_empty() == waits_for.is_empty();
            (figures["featureLevel"] == level && is_cause).then_some(())
        })
        .await;
    }

    async fn upgrade(&mut self) {
        self.stop().await;
        self.start_with(NEW).await;
    }
}

#[tokio::test]
async fn new_replica_sets_reach_the_newest_level_by_themselves() {
    let (fixed, elected) = (ReplicaSet::new(), elected(""));
    let (one, other) = (fixed.pair(SYNC_MASTER).await, elected.elected_pair().await);
    for member in [one.0, one.1, other.0, other.1].iter() {
        member.await_level("2", "").await;
    }
}

#[tokio::test]
async fn an_elected_master_waits_for_every_replica_even_an_absent_one() {
    let group = elected(OLD);
    let (mut first, mut second) = group.elected_pair().await;
    first.await_level("1", "the master has maxFeatureLevel=1").await;
    second.stop().await;
    first.await_in_sync(0).await;
    first.upgrade().await;
    group.await_master(&first).await;
    send_numbered(&first.client(), 0..10).await;
    first.await_level("1", "replica 2 supports only level 1").await;

    second.start_with(NEW).await;
    first.await_level("2", "").await;
    second.await_level("2", "").await;
}

#[tokio::test]
async fn a_master_with_a_fixed_role_waits_for_its_slaves_and_then_refuses_an_older_one() {
    let mut group = ReplicaSet::new();
    group.common += &format!("\n{OLD}");
    let (mut master, mut slave) = group.pair("").await;
    master.upgrade().await;
    master.await_level("1", "the slave with brokerId 1 supports only level 1").await;
    slave.stop().await;
    master.await_level("1", "the slave with brokerId 1 is not connected").await;

    master.client().must(ResumeMaster {}).await;
    master.await_level("2", "").await;
    assert_eq!(master.client().status(ResumeMaster {}).await, Status::ILLEGAL_OPERATION);

    // The older slave comes first, so it has been refused by the time that the other has caught up.
    slave.start().await;
    let other = group.start("other", &format!("brokerRole=SLAVE\nbrokerId=2\n{NEW}")).await;
    send_numbered(&master.client(), 0..10).await;
    other.await_copy_of(&master).await;
    assert_eq!(master.replication().await.slaves.len(), 1);
    slave.await_level("1", "").await;

    slave.upgrade().await;
    slave.await_level("2", "").await;
}
