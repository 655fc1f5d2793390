//! Popping, acknowledging, and getting a message again.

use sprocket_protocol::QueueOffset;
use sprocket_protocol::bodies::{BatchAck, BatchAcks, GroupConfig};

use super::*;

fn batch(of: &Leased, bits: Vec<u8>) -> AckMessages {
    let PopReceipt { start, popped_at, queue, .. } = PopReceipt::parse(&of.receipt).unwrap();
    let (group, topic, marker) = ("g".into(), "t".into(), "0".into());
    let ack = BatchAck { bits, group, topic, marker, start, popped_at, queue, ..BatchAck::default() };
    AckMessages { batch: Some(BatchAcks { acks: vec![ack], broker_name: "b".into() }) }
}

#[tokio::test]
async fn leases_and_acks_outlast_a_crash_and_each_group_has_its_own() {
    let (mut node, client) = start("", &["0", "1", "2", "3"]).await;
    let first = client.pop(pop(3)).await;
    client.must(first[1].ack()).await;

    let client = node.crash_and_restart().await;
    assert_eq!(texts(&client.pop(pop(32)).await), ["3"]);
    client.must(first[0].ack()).await;
    client.must(first[2].extend(0)).await;
    let again = client.pop(pop(32)).await;
    assert_eq!((texts(&again), again[0].redeliveries), (vec!["2"], 1));
    assert_eq!(client.pop(PopMessages { group: "other", ..pop(32) }).await.len(), 4);
    assert_eq!(client.status(GetTopic { topic: "%RETRY%g_t" }).await, Status::TOPIC_NOT_EXIST);
}

#[tokio::test]
async fn only_the_latest_receipt_counts_and_an_ack_may_be_repeated() {
    let (_node, client) = start("", &["x"]).await;
    let first = client.pop(PopMessages { invisible_millis: 0, ..pop(1) }).await.remove(0);
    let second = client.pop(pop(1)).await.remove(0);
    assert_refused(&client.ask(first.ack()).await, Status::NO_MESSAGE, "stale");
    assert_refused(&client.ask(first.extend(0)).await, Status::NO_MESSAGE, "stale");
    let of_another_broker = Leased { receipt: second.receipt.replace(" b ", " c "), ..second.clone() };
    assert_refused(&client.ask(of_another_broker.ack()).await, Status::NO_MESSAGE, "of broker \"c\"");
    assert_refused(&client.ask(AckMessage { group: "other", ..second.ack() }).await, Status::NO_MESSAGE, "stale");

    let InvisibleTimeChanged { popped_at, .. } = client.must(second.extend(HOUR)).await.read().unwrap();
    assert_refused(&client.ask(second.ack()).await, Status::NO_MESSAGE, "stale");
    let receipt = PopReceipt { popped_at, ..PopReceipt::parse(&second.receipt).unwrap() }.to_string();
    let third = Leased { receipt, ..second };
    client.must(third.ack()).await;
    client.must(third.ack()).await;
    assert_refused(&client.ask(third.extend(0)).await, Status::NO_MESSAGE, "stale");
}

#[tokio::test]
async fn a_batch_acknowledges_the_messages_whose_bits_are_set() {
    let (_node, client) = start("", &["0", "1", "2", "3"]).await;
    let brief = client.pop(PopMessages { invisible_millis: 0, ..pop(4) }).await;
    assert_refused(&client.ask(batch(&brief[0], vec![255; 513])).await, Status::INVALID_PARAMETER, "at most 4096");
    client.must(batch(&brief[0], vec![0b0101])).await;
    assert_eq!(texts(&client.pop(pop(32)).await), ["1", "3"]);
    assert_refused(&client.ask(batch(&brief[0], vec![0b1111])).await, Status::NO_MESSAGE, "as are 1 more");
}

#[tokio::test]
async fn after_its_last_retry_a_message_is_a_dead_letter() {
    let (_node, client) = start("", &["x"]).await;
    client.must(PutGroup { config: GroupConfig { retry_max_times: 2, ..GroupConfig::new("g") } }).await;
    for redeliveries in 0..3 {
        assert_eq!(client.pop(PopMessages { invisible_millis: 0, ..pop(1) }).await[0].redeliveries, redeliveries);
    }
    assert_eq!(texts(&client.pop(pop(1)).await), NONE);
    assert_eq!(bodies(&client.await_message("%DLQ%g", 0).await.body), ["x"]);
}

#[tokio::test]
async fn what_a_filter_rejects_is_done_with_however_much_it_is() {
    let (_node, client) = start("", &[]).await;
    for (body, tag, size) in [("a", "A", "1"); 2000].into_iter().chain([("small", "B", "1"), ("large", "B", "9")]) {
        client.send("t", body, &[("TAGS", tag), ("size", size)]).await;
    }
    for (group, kind, expression, found) in
        [("g", "TAG", "B", vec!["small", "large"]), ("h", "SQL92", "size > 5", vec!["large"])]
    {
        let filtered = PopMessages { group, expression_type: Some(kind), expression: Some(expression), ..pop(32) };
        assert_eq!(texts(&client.pop(waiting(filtered)).await), found);
        let offset = QueryConsumerOffset { group, topic: "t", queue: 0, zero_if_not_found: false };
        assert_eq!(client.offset(offset).await, 2002 - found.len() as u64);
    }
}

#[tokio::test]
async fn a_peek_shows_what_a_pop_would_get_and_changes_nothing() {
    let (_node, client) = start("", &["0", "1", "2"]).await;
    let peek =
        async || bodies(&client.ask(PeekMessages { group: "g", topic: "t", queue: -1, max_messages: 2 }).await.body);
    assert_eq!([peek().await, peek().await], [["0", "1"]; 2]);
    client.pop(pop(2)).await;
    assert_eq!(peek().await, ["2"]);
}

#[tokio::test]
async fn higher_priorities_come_first_and_keep_their_place_when_they_come_again() {
    for (settings, expected) in [("", ["9", "2", "1", "0"]), ("priorityOrderAsc=false", ["0", "1", "2", "9"])] {
        let (_node, client) = start(settings, &[]).await;
        client.must(PutTopic { attributes: Some("+message.type=PRIORITY"), ..topic("t", 6) }).await;
        for priority in ["1", "9", "0", "2"] {
            client.send("t", priority, &[("_SYS_MSG_PRIORITY_", priority)]).await;
        }
        assert_eq!(texts(&client.pop(PopMessages { invisible_millis: 0, ..pop(2) }).await), expected[..2]);
        assert_eq!(texts(&client.pop(pop(32)).await), expected);
    }
}

#[tokio::test]
async fn a_message_of_a_message_group_loses_its_priority() {
    let (_node, client) = start("", &[]).await;
    client.send("t", "x", &[("_SYS_MSG_PRIORITY_", "3"), ("__SHARDINGKEY", "k")]).await;
    let stored = client.must(pull("t", 0)).await;
    assert_eq!(records(&stored.body)[0].message.properties.get("_SYS_MSG_PRIORITY_"), None);
}

#[tokio::test]
async fn past_the_limit_in_flight_a_pop_is_refused_until_an_ack() {
    let (_node, client) =
        start("enablePopMessageThreshold=true\npopInflightMessageThreshold=2", &["0", "1", "2"]).await;
    let held = client.pop(pop(32)).await;
    assert_eq!(texts(&held), ["0", "1"]);
    assert_refused(&client.ask(pop(1)).await, Status::POLLING_FULL, "acknowledge some first");
    client.must(held[1].ack()).await;
    assert_eq!(texts(&client.pop(pop(32)).await), ["2"]);
}

#[tokio::test]
async fn wrong_requests_are_refused_with_their_cause_and_lease_nothing() {
    let (_node, client) = start("", &["x"]).await;
    client.must(topic("closed", 2)).await;
    client.must(PutGroup { config: GroupConfig { consume_enable: false, ..GroupConfig::new("off") } }).await;
    let bad_selector = PopMessages { expression_type: Some("SQL92"), expression: Some("a >"), ..pop(1) };
    for (request, status, words) in [
        (pop(33), Status::INVALID_PARAMETER, "1 to 32"),
        (pop(-1), Status::INVALID_PARAMETER, "1 to 32"),
        (PopMessages { topic: "none", ..pop(1) }, Status::TOPIC_NOT_EXIST, "none"),
        (PopMessages { topic: "closed", ..pop(1) }, Status::NO_PERMISSION, "closed"),
        (PopMessages { group: "off", ..pop(1) }, Status::NO_PERMISSION, "off"),
        (PopMessages { queue: 4, ..pop(1) }, Status::INVALID_PARAMETER, "queue"),
        (bad_selector, Status::SUBSCRIPTION_PARSE_FAILED, ""),
    ] {
        assert_refused(&client.ask(request).await, status, words);
    }
    let held = client.pop(PopMessages { invisible_millis: i64::MAX, ..pop(1) }).await.remove(0);
    assert_refused(&client.ask(AckMessage { receipt: "x", ..held.ack() }).await, Status::SYSTEM_ERROR, "POP_CK");
    for offset in [-1, 1, i64::MAX] {
        assert_refused(&client.ask(AckMessage { offset, ..held.ack() }).await, Status::NO_MESSAGE, "stale");
    }
    let mut far_out = batch(&held, vec![255]);
    far_out.batch.as_mut().unwrap().acks[0].start = QueueOffset(u64::MAX);
    assert_refused(&client.ask(far_out).await, Status::NO_MESSAGE, "stale");
    client.must(held.extend(i64::MAX)).await;
    assert_eq!(texts(&client.pop(pop(1)).await), NONE);
}

#[tokio::test]
async fn a_log_at_the_first_feature_level_refuses_pops_by_name() {
    let (_node, client) = start("maxFeatureLevel=1", &["x"]).await;
    let reply = client.ask(pop(1)).await;
    assert!(reply.header.status() != Status::SUCCESS && reply.header.remark().contains("feature level 2"));
}
