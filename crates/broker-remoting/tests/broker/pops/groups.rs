//! A group that pops, as operators see and change it.

use sprocket_protocol::bodies::{AssignmentQuery, Assignments, ConsumeStats, ModeChoice, RequestMode};

use super::*;

/// The lag, and how many of those are in flight, as `mqadmin consumerProgress` works them out.
async fn progress(client: &Client) -> (u64, u64) {
    let stats: ConsumeStats =
        client.must(GetConsumeStats { group: "g", topic: Some("t"), topics: None }).await.read().unwrap();
    let queues = || stats.offset_table.values();
    (
        queues().map(|it| it.broker_offset - it.consumer_offset).sum(),
        queues().map(|it| it.pull_offset - it.consumer_offset).sum(),
    )
}

#[tokio::test]
async fn the_lag_counts_what_is_not_acknowledged_and_not_the_distance_to_a_stuck_message() {
    let (mut node, client) = start("", &["0", "1", "2", "3", "4", "5"]).await;
    let held = client.pop(pop(5)).await;
    assert_eq!(progress(&client).await, (6, 5));
    for message in &held[1..4] {
        client.must(message.ack()).await;
    }
    client.must(held[4].extend(0)).await;
    assert_eq!(progress(&client).await, (3, 1));
    assert_eq!(progress(&node.crash_and_restart().await).await, (3, 1));
}

#[tokio::test]
async fn a_reset_wakes_a_waiting_pop_and_makes_receipts_stale() {
    let (_node, client) = start("", &["0", "1", "2"]).await;
    let held = client.pop(pop(3)).await;
    let reset = ResetOffsets { topic: "t", group: "g", timestamp: 0, force: true, queue: 0, offset: Some(1) };
    // Without a pause, both pops could be in one millisecond.
    let before = crate::node::now();
    eventually("the clock to move on", async || (crate::node::now() > before).then_some(())).await;
    assert_eq!(texts(&client.pop_around(pop(32), client.must(reset)).await), ["1", "2"]);
    assert_refused(&client.ask(held[2].ack()).await, Status::NO_MESSAGE, "stale");
}

#[tokio::test]
async fn a_first_pop_goes_on_from_the_last_commit_of_a_pull_consumer() {
    let (_node, client) = start("", &["0", "1", "2"]).await;
    client.must(UpdateConsumerOffset { group: "g", topic: "t", queue: 0, offset: 2 }).await;
    assert_eq!(texts(&client.pop(pop(32)).await), ["2"]);
}

#[tokio::test]
async fn the_mode_is_kept_and_decides_what_a_consumer_is_assigned() {
    let (mut node, client) = start("", &[]).await;
    let assigned = async |client: &Client| {
        client.heartbeat("one", &[("g", "t", "*")]).await;
        let (client_id, consumer_group, topic) = ("one".into(), "g".into(), "t".into());
        let query =
            AssignmentQuery { client_id, consumer_group, topic, strategy_name: "AVG".into(), ..Default::default() };
        let assignments: Assignments = client.must(QueryAssignment { query }).await.read().unwrap();
        Vec::from_iter(
            assignments.message_queue_assignments.unwrap().iter().map(|it| (it.mode, it.message_queue.queue_id)),
        )
    };
    assert_eq!(assigned(&client).await, [0, 1, 2, 3].map(|queue| (RequestMode::Pull, queue)));
    let choice =
        ModeChoice { consumer_group: "g".into(), mode: RequestMode::Pop, pop_share_queue_num: 0, topic: "t".into() };
    client.must(SetRequestMode { choice }).await;
    assert_eq!(assigned(&node.crash_and_restart().await).await, [(RequestMode::Pop, -1)]);
}
