use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::time::Duration;

use sprocket_protocol::Status;
use sprocket_protocol::frame::Envelope;
use sprocket_protocol::requests::*;
use sprocket_remoting::Response;
use tokio::task::JoinSet;

use crate::client::*;
use crate::node::{Node, eventually};

fn outcome(response: &Response) -> (Status, u64) {
    (response.header.status(), response.read::<Pulled<'_>>().unwrap().next_offset.0)
}

fn stored_offset(topic: &str) -> QueryConsumerOffset<'_> {
    QueryConsumerOffset { group: "readers", topic, queue: 0, zero_if_not_found: false }
}

#[tokio::test]
async fn a_pull_is_told_where_to_go_on_from_any_offset() {
    let node = Node::start("").await;
    let client = node.client();
    client.must(topic("t", 6)).await;
    assert_eq!(outcome(&client.ask(pull("t", 0)).await), (Status::PULL_NOT_FOUND, 0));
    assert_eq!(outcome(&client.ask(pull("t", 7)).await), (Status::PULL_OFFSET_MOVED, 0));
    for body in ["a", "b", "c"] {
        client.send("t", body, &[]).await;
    }
    assert_eq!(outcome(&client.ask(pull("t", 1)).await), (Status::SUCCESS, 3));
    assert_eq!(outcome(&client.ask(pull("t", 3)).await), (Status::PULL_NOT_FOUND, 3));
    assert_eq!(outcome(&client.ask(pull("t", 10)).await), (Status::PULL_OFFSET_MOVED, 0));
    assert_eq!(outcome(&client.ask(pull("t", -1)).await), (Status::PULL_OFFSET_MOVED, 0));
    let unwanted = PullMessages { expression: "other", ..pull("t", 0) };
    assert_eq!(outcome(&client.ask(unwanted).await), (Status::PULL_RETRY_IMMEDIATELY, 3));
}

#[tokio::test]
async fn a_tag_is_matched_by_its_text_and_not_its_hash() {
    let node = Node::start("").await;
    let client = node.client();
    for tag in ["Aa", "BB", "\u{8ba2}\u{5355}"] {
        client.send("t", tag, &[("TAGS", tag)]).await;
    }
    let wanted = PullMessages { expression: " BB || \u{8ba2}\u{5355} ", ..pull("t", 0) };
    assert_eq!(bodies(&client.must(wanted).await.body), ["BB", "\u{8ba2}\u{5355}"]);
}

#[tokio::test]
async fn a_held_pull_sleeps_through_other_tags_and_wakes_for_its_own() {
    for flush in ["ASYNC_FLUSH", "SYNC_FLUSH"] {
        let node = Node::start(&format!("flushDiskType={flush}")).await;
        let client = node.client();
        client.must(topic("t", 6)).await;
        // On one connection, so that the pull is sure to be held first.
        let (woken, ()) = tokio::join!(biased; client.ask(PullMessages { expression: "A", ..held_pull("t", 0) }), async {
            client.send("t", "unwanted", &[("TAGS", "B")]).await;
            client.send("t", "wanted", &[("TAGS", "A")]).await;
        });
        assert_eq!((bodies(&woken.body), outcome(&woken)), (vec!["wanted".into()], (Status::SUCCESS, 2)));
    }
}

#[tokio::test]
async fn a_held_pull_is_answered_when_its_time_is_up() {
    let node = Node::start("").await;
    let client = node.client();
    client.must(topic("t", 6)).await;
    let expired = client.ask(PullMessages { hold_millis: 50, ..held_pull("t", 0) }).await;
    assert_eq!(outcome(&expired), (Status::PULL_NOT_FOUND, 0));
}

#[tokio::test]
async fn a_pull_commits_when_it_arrives_and_not_again_when_it_wakes() {
    let node = Node::start("").await;
    let client = node.client();
    client.send("t", "a", &[]).await;
    let held = held_pull("t", 1);
    let committing = PullMessages { system_flags: held.system_flags | pull_flags::COMMIT, commit_offset: 0, ..held };
    tokio::join!(biased; client.must(committing), async {
        assert_eq!(client.offset(stored_offset("t")).await, 0);
        client.must(UpdateConsumerOffset { group: "readers", topic: "t", queue: 0, offset: 1 }).await;
        client.send("t", "b", &[]).await;
    });
    assert_eq!(client.offset(stored_offset("t")).await, 1);
}

#[tokio::test]
async fn an_acknowledged_commit_survives_a_crash() {
    let mut node = Node::start("").await;
    let client = node.client();
    client.send("t", "a", &[]).await;
    assert_eq!(client.status(stored_offset("t")).await, Status::QUERY_NOT_FOUND);
    assert_eq!(client.offset(QueryConsumerOffset { zero_if_not_found: true, ..stored_offset("t") }).await, 0);
    client.must(UpdateConsumerOffset { group: "readers", topic: "t", queue: 0, offset: 1 }).await;

    let client = node.crash_and_restart().await;
    assert_eq!(client.offset(stored_offset("t")).await, 1);
    assert_eq!(client.read("t").await, ["a"]);
}

#[tokio::test]
async fn a_selector_needs_its_setting_and_a_bad_one_gets_its_position() {
    let selecting = |expression| PullMessages { expression, expression_type: "SQL92", ..pull("t", 0) };
    let node = Node::start("").await;
    node.client().send("t", "x", &[]).await;
    assert!(node.client().ask(selecting("a > 1")).await.refusal().remark.contains("enablePropertyFilter"));

    let node = Node::start("enablePropertyFilter=true").await;
    let client = node.client();
    client.send("t", "small", &[("a", "1")]).await;
    client.send("t", "unknown", &[]).await;
    client.send("t", "large", &[("a", "2")]).await;
    assert_eq!(bodies(&client.must(selecting("NOT (a <= 1)")).await.body), ["large"]);
    let refusal = client.ask(selecting("a > AND")).await.refusal();
    assert!(refusal.status == Status::SUBSCRIPTION_PARSE_FAILED && refusal.remark.contains("character 5"), "{refusal}");
}

#[tokio::test]
async fn a_queue_whose_messages_have_all_expired_keeps_its_end_across_a_restart() {
    let mut node = Node::start("mappedFileSizeCommitLog=65536\nmaxCommitLogSize=1\ncleanResourceInterval=10").await;
    let client = node.client();
    for _ in 0..10 {
        client.send("t", "x", &[]).await;
    }
    for _ in 0..3 {
        client.send("filler", &"x".repeat(40_000), &[]).await;
    }
    let start = async || client.offset(GetMinOffset { topic: "t", queue: 0 }).await;
    eventually("retention", async || (start().await == 10).then_some(())).await;

    let client = node.restart().await;
    assert_eq!(client.offset(GetMinOffset { topic: "t", queue: 0 }).await, 10);
    assert_eq!(outcome(&client.ask(pull("t", 0)).await), (Status::PULL_OFFSET_MOVED, 10));
    assert_eq!(client.send("t", "x", &[]).await.queue_offset.0, 10);
}

#[tokio::test]
async fn large_and_small_records_arrive_whole_and_in_order_from_several_files() {
    let node = Node::start("mappedFileSizeCommitLog=4194304\nmaxTransferBytesOnMessageInMemory=8388608").await;
    let client = node.client();
    let counting = |size| (0..).flat_map(|number: u32| number.to_string().into_bytes()).take(size).map(char::from);
    let sent = [10, 3 << 20, 32 << 10, 20, 30, 3 << 20, 100_000].map(|size| String::from_iter(counting(size)));
    for body in &sent {
        client.send("t", body, &[]).await;
    }
    assert!(bodies(&client.must(pull("t", 0)).await.body) == sent);
}

#[tokio::test]
async fn a_consumer_far_behind_a_burst_of_sends_gets_each_in_its_place_and_then_waits_for_more() {
    let node = Node::start("mappedFileSizeCommitLog=8388608").await;
    let client = Arc::new(node.client());
    let body = |number: usize| number.to_string() + &"x".repeat(40 << 10);
    let sends = JoinSet::from_iter((0..500).map(|number| {
        let client = client.clone();
        async move { (client.send("t", &body(number), &[]).await.queue_offset, number) }
    }));
    let mut sent = sends.join_all().await;
    sent.sort_unstable();

    let mut received = Vec::new();
    while received.len() < sent.len() {
        client.send("other", "keeps the broker busy", &[]).await;
        received.extend(bodies(&client.must(held_pull("t", received.len() as i64)).await.body));
    }
    assert!(received.into_iter().eq(sent.iter().map(|(_, number)| body(*number))));
    let (woken, _) = tokio::join!(biased; client.must(held_pull("t", 500)), client.send("t", "more", &[]));
    assert_eq!(bodies(&woken.body), ["more"]);
}

#[tokio::test]
async fn a_client_that_never_reads_its_replies_stalls_alone() {
    let node = Node::start("").await;
    let client = node.client();
    client.send("t", &"x".repeat(200_000), &[]).await;
    let (address, mut pulls) = (node.address(), Vec::new());
    (0..1000).for_each(|opaque| Envelope::request(PullMessages::CODE, opaque).write(&pull("t", 0), &mut pulls));

    // A broker that kept reading would take these 200,000 pulls, and owe 40 GB for them.
    let flood = tokio::task::spawn_blocking(move || {
        let mut socket = std::net::TcpStream::connect(address).unwrap();
        socket.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
        ((0..200).try_for_each(|_| socket.write_all(&pulls)), socket)
    });
    let (outcome, _still_connected) = flood.await.unwrap();
    assert!(matches!(outcome.unwrap_err().kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut));
    assert_eq!(client.read("t").await.len(), 1);
}

#[tokio::test]
async fn an_offset_query_is_answered_however_many_replies_are_unread() {
    let node = Node::start("").await;
    let client = Arc::new(node.client());
    client.send("t", &"x".repeat(3 << 20), &[]).await;
    client.must(UpdateConsumerOffset { group: "readers", topic: "t", queue: 0, offset: 1 }).await;
    let query_behind_a_pull = |_| {
        let client = client.clone();
        async move { tokio::join!(biased; client.offset(stored_offset("t")), client.status(pull("t", 0))).0 }
    };
    assert_eq!((0..64).map(query_behind_a_pull).collect::<JoinSet<_>>().join_all().await, [1; 64]);
}
