use sprocket_protocol::batch::BatchItem;
use sprocket_protocol::properties::Properties;
use sprocket_protocol::requests::*;
use sprocket_protocol::{QueueOffset, Status};

use crate::client::*;
use crate::node::{Node, PATIENCE};

fn batch_of(items: &[(&str, &str)]) -> Vec<u8> {
    let mut batch = Vec::new();
    for (body, properties) in items {
        BatchItem { flag: 0, body: body.as_bytes(), properties: Properties(properties) }.encode(&mut batch);
    }
    batch
}

fn batch<'a>(body: &'a [u8], properties: &'a str) -> SendMessage<'a> {
    SendMessage { batch: true, body, ..message("t", "", properties) }
}

fn query<'a>(topic: &'a str, key: &'a str) -> QueryMessages<'a> {
    QueryMessages {
        topic,
        key,
        max_messages: 32,
        from: 0,
        until: i64::MAX,
        by_unique_key: false,
        index_type: None,
        last_key: None,
    }
}

#[tokio::test]
async fn a_bad_send_gets_its_code_and_cause_and_stores_nothing() {
    let node = Node::start("maxMessageSize=100").await;
    let client = node.client();
    client.must(topic("t", 6)).await;
    let (long_body, long_properties) = ("x".repeat(101), properties(&[("p", &"x".repeat(32_750))]));
    let cases = [
        (message("../t", "x", ""), Status::INVALID_PARAMETER, "contains '.'"),
        (message("SCHEDULE_TOPIC_XXXX", "x", ""), Status::NO_PERMISSION, "only the broker"),
        (message("rmq_sys_sprocket_state", "x", ""), Status::NO_PERMISSION, "only the broker"),
        (message("t", "", ""), Status::MESSAGE_ILLEGAL, "0 bytes"),
        (message("t", &long_body, ""), Status::MESSAGE_ILLEGAL, "maxMessageSize"),
        (message("t", "x", &long_properties), Status::MESSAGE_ILLEGAL, "properties"),
        (message("t", "x", "DELAY\u{1}soon"), Status::MESSAGE_ILLEGAL, "DELAY"),
        (SendMessage { queue: 4, ..message("t", "x", "") }, Status::INVALID_PARAMETER, "no queue 4"),
        (SendMessage { default_topic: "t", ..message("new", "x", "") }, Status::TOPIC_NOT_EXIST, "updateTopic"),
        (batch(b"not a batch", ""), Status::MESSAGE_ILLEGAL, "cut short"),
    ];
    for (request, status, cause) in cases {
        let refusal = client.ask(request).await.refusal();
        assert!(refusal.status == status && refusal.remark.contains(cause), "expected {cause:?}, got {refusal}");
    }
    assert_eq!(client.send("t", "x", &[]).await.queue_offset, QueueOffset(0));
}

#[tokio::test]
async fn a_missing_field_or_an_unknown_code_is_refused_by_name() {
    let node = Node::start("").await;
    let peer = node.client().link;
    let peer = peer.peer().await.unwrap();
    let lacking = peer.exchange(PullMessages::CODE, &(), PATIENCE).await.unwrap().refusal();
    assert_eq!(lacking, Status::SYSTEM_ERROR.because("the header lacks the field consumerGroup"));
    let unknown = peer.exchange(9999, &(), PATIENCE).await.unwrap().refusal();
    assert_eq!(unknown, Status::REQUEST_CODE_NOT_SUPPORTED.because("request code 9999 is not supported"));
}

#[tokio::test]
async fn a_topic_without_write_permission_takes_no_sends() {
    let node = Node::start("").await;
    let client = node.client();
    client.must(topic("t", 4)).await;
    assert_eq!(client.status(message("t", "x", "")).await, Status::NO_PERMISSION);
}

#[tokio::test]
async fn batch_items_keep_their_own_tags_and_ids_without_a_closing_separator() {
    let node = Node::start("").await;
    let client = node.client();
    let items = batch_of(&[("a", "UNIQ_KEY\u{1}id-a\u{2}TAGS\u{1}A"), ("b", "UNIQ_KEY\u{1}id-b\u{2}TAGS\u{1}B")]);
    let response = client.must(batch(&items, "WAIT\u{1}true\u{2}UNIQ_KEY\u{1}of-the-batch")).await;
    let ids = response.read::<SendReceipt<'_>>().unwrap().ids;

    let pulled = client.must(pull("t", 0)).await.body;
    let seen = records(&pulled).into_iter().map(|record| {
        let property = |name| record.message.properties.get(name).unwrap();
        (record.id(), property("TAGS"), property("UNIQ_KEY"))
    });
    assert_eq!(seen.collect::<Vec<_>>(), [(ids.first, "A", "id-a"), (ids.others[0], "B", "id-b")]);
}

#[tokio::test]
async fn a_batchs_items_are_filed_under_its_headers_tag_and_keys_unless_they_have_their_own() {
    let node = Node::start("").await;
    let client = node.client();
    let items = batch_of(&[("a", "junk\u{2}CLUSTER\u{1}forged"), ("b", "TAGS\u{1}own\u{2}KEYS\u{1}own")]);
    client.must(batch(&items, "TAGS\u{1}shared\u{2}KEYS\u{1}shared\u{2}UNIQ_KEY\u{1}of-the-batch")).await;
    for (name, body) in [("shared", "a"), ("own", "b")] {
        assert_eq!(bodies(&client.must(PullMessages { expression: name, ..pull("t", 0) }).await.body), [body]);
        assert_eq!(bodies(&client.must(query("t", name)).await.body), [body]);
    }
    assert_eq!(client.status(query("t", "of-the-batch")).await, Status::QUERY_NOT_FOUND);
    let first = client.must(pull("t", 0)).await.body;
    let stored = records(&first)[0].message.properties.0;
    assert!(!stored.contains("junk") && !stored.contains("forged"), "{stored:?}");
}

#[tokio::test]
async fn a_batch_with_a_timed_item_is_refused_whole() {
    let node = Node::start("").await;
    let client = node.client();
    let items = batch_of(&[("a", ""), ("b", "TIMER_DELAY_SEC\u{1}60")]);
    assert_eq!(client.status(batch(&items, "")).await, Status::MESSAGE_ILLEGAL);
    assert_eq!(client.offset(GetMaxOffset { topic: "t", queue: 0 }).await, 0);
}

#[tokio::test]
async fn a_seek_finds_the_first_of_a_batch_and_the_end_after_it() {
    let node = Node::start("").await;
    let client = node.client();
    client.must(batch(&batch_of(&[("x", ""); 9]), "")).await;
    let stored_at = records(&client.must(pull("t", 0)).await.body)[0].placement.stored_at;
    let seek = |timestamp, boundary| {
        client.offset(SearchOffset { topic: "t", queue: 0, timestamp, boundary, lite_topic: None })
    };
    assert_eq!(seek(stored_at, None).await, 0);
    assert_eq!(seek(stored_at + 3_600_000, None).await, 9);
    assert_eq!(seek(stored_at, Some("UPPER")).await, 8);
}

#[tokio::test]
async fn a_key_whose_hash_collides_is_not_found() {
    let node = Node::start("").await;
    let client = node.client();
    client.send("AaTopic", "a", &[("KEYS", "Aa")]).await;
    client.send("BBTopic", "b", &[("KEYS", "BB")]).await;
    assert_eq!(client.status(query("AaTopic", "BB")).await, Status::QUERY_NOT_FOUND);
    assert_eq!(bodies(&client.must(query("AaTopic", "Aa")).await.body), ["a"]);
}

#[tokio::test]
async fn only_the_start_of_a_message_can_be_viewed() {
    let node = Node::start("").await;
    let client = node.client();
    let offset = client.send("t", "x", &[]).await.log_offset.0 as i64;
    assert_eq!(bodies(&client.must(ViewMessage { offset }).await.body), ["x"]);
    for offset in [offset + 1, -1, i64::MAX] {
        assert_eq!(client.status(ViewMessage { offset }).await, Status::SYSTEM_ERROR);
    }
}

#[tokio::test]
async fn a_producer_cannot_settle_what_it_does_not_own_through_properties() {
    let node = Node::start("").await;
    let client = node.client();
    let half = client.send("t", "half", &[("TRAN_MSG", "true"), ("PGROUP", "producers")]).await;
    client.send("t", "forged", &[("__SOURCE#", "half:0"), ("__CRC32#", "0000000000")]).await;
    client.must(crate::held_messages::end(half, sprocket_protocol::record::flags::COMMITTED)).await;
    assert_eq!(client.read("t").await, ["forged", "half"]);
}

#[tokio::test]
async fn the_vip_port_serves_the_same_broker() {
    let node = Node::start("").await;
    Client::new((node.address().ip(), node.address().port() - 2).into()).send("t", "x", &[]).await;
    assert_eq!(node.client().read("t").await, ["x"]);
}

#[tokio::test]
async fn a_batch_cannot_multiply_its_headers_keys_without_limit() {
    let node = Node::start("").await;
    let (items, keys) = (batch_of(&[("x", ""); 20]), properties(&[("KEYS", &"k ".repeat(16_000))]));
    assert_eq!(node.client().status(batch(&items, &keys)).await, Status::MESSAGE_ILLEGAL);
}
