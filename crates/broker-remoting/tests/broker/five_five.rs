//! What Apache 5.4 and 5.5 added to the protocol: each is served, or refused by name.

use sprocket_protocol::Status;
use sprocket_protocol::bodies::GroupConfig;
use sprocket_protocol::requests::*;
use sprocket_remoting::Response;

use crate::client::*;
use crate::node::{Node, eventually, now};

const NOT_SERVED: Status = Status::REQUEST_CODE_NOT_SUPPORTED;

#[track_caller]
fn assert_refused(reply: &Response, status: Status, words: &str) {
    assert_eq!(reply.header.status(), status, "{}", reply.header.remark());
    assert!(reply.header.remark().contains(words), "{}", reply.header.remark());
}

async fn query(client: &Client, fields: &str) -> Response {
    let usual = format!("topic=t maxNum=32 beginTimestamp=0 endTimestamp={}", i64::MAX);
    client.ask_raw(QueryMessages::CODE, &format!("{usual} {fields}"), "").await
}

#[tokio::test]
async fn a_list_of_topics_is_deleted_unless_it_names_one_that_cannot_be() {
    let node = Node::start("").await;
    let client = node.client();
    for name in ["a", "c", "d"] {
        client.must(topic(name, 6)).await;
    }
    for refused in ["[]", "['a','TBW102']", "['a',' ']"] {
        let reply = client.ask_raw(5002, "", &format!("{{topicList:{refused}}}")).await;
        assert_eq!(reply.header.status(), Status::INVALID_PARAMETER, "{refused}");
        client.must(GetTopic { topic: "a" }).await;
    }
    assert_eq!(client.ask_raw(5002, "", "{topicList:['a','c','a','none']}").await.header.status(), Status::SUCCESS);
    for (topic, status) in [("a", Status::TOPIC_NOT_EXIST), ("c", Status::TOPIC_NOT_EXIST), ("d", Status::SUCCESS)] {
        assert_eq!(node.name_server().status(GetRoute { topic, standard_json_only: false }).await, status, "{topic}");
    }
}

#[tokio::test]
async fn a_list_of_groups_is_deleted_with_or_without_its_offsets() {
    let node = Node::start("").await;
    let client = node.client();
    client.send("t", "x", &[]).await;
    for group in ["a", "b", "c"] {
        client.must(UpdateConsumerOffset { group, topic: "t", queue: 0, offset: 1 }).await;
    }
    for (body, status) in [
        ("{groupNameList:[]}", Status::INVALID_PARAMETER),
        ("{groupNameList:['c',''],cleanOffset:true}", Status::INVALID_PARAMETER),
        ("{groupNameList:['a','none'],cleanOffset:true}", Status::SUCCESS),
        ("{groupNameList:['b']}", Status::SUCCESS),
    ] {
        assert_eq!(client.ask_raw(5003, "", body).await.header.status(), status, "{body}");
    }
    for (group, exists, has_offset) in [("a", false, false), ("b", false, true), ("c", true, true)] {
        assert_eq!(client.status(GetGroup { group }).await == Status::SUCCESS, exists, "{group}");
        let offset = QueryConsumerOffset { group, topic: "t", queue: 0, zero_if_not_found: false };
        assert_eq!(client.status(offset).await == Status::SUCCESS, has_offset, "{group}");
    }
}

#[tokio::test]
async fn the_index_type_says_whether_a_query_is_for_a_key_a_unique_key_or_a_tag() {
    let node = Node::start("").await;
    let client = node.client();
    for (body, property) in [("keyed", "KEYS"), ("unique", "UNIQ_KEY"), ("tagged", "TAGS")] {
        client.send("t", body, &[(property, "x")]).await;
    }
    assert_eq!(bodies(&query(&client, "key=x indexType=T").await.body), ["tagged"]);
    assert_eq!(bodies(&query(&client, "key=x indexType=U").await.body), ["unique"]);
    assert_eq!(bodies(&query(&client, "key=x indexType=T _UNIQUE_KEY_QUERY=true").await.body), ["unique"]);
    assert_eq!(bodies(&query(&client, "key=x indexType=K lastKey=").await.body), ["keyed", "unique"]);
    assert_refused(&query(&client, "key=y indexType=T").await, Status::QUERY_NOT_FOUND, "tag");
    assert_refused(&query(&client, "key=x lastKey=0@t@K@x@y@0").await, NOT_SERVED, "time range");
}

#[tokio::test]
async fn a_query_by_tag_finds_the_newest_of_all_queues_within_its_time_range() {
    let node = Node::start("").await;
    let client = node.client();
    let send = async |queue, body: &str, tag| {
        client.must(SendMessage { queue, ..message("t", body, &properties(&[("TAGS", tag)])) }).await;
    };
    for (queue, body) in [(2, "1"), (0, "2"), (2, "3")] {
        send(queue, body, "Aa").await;
    }
    let middle = now();
    eventually("the clock to move on", async || (now() > middle).then_some(())).await;
    // The two tags have the same hash.
    for (queue, body, tag) in [(1, "4", "Aa"), (1, "other", "BB"), (0, "5", "Aa")] {
        send(queue, body, tag).await;
    }
    let found = async |more: &str| bodies(&query(&client, &format!("key=Aa indexType=T {more}")).await.body);
    assert_eq!(found("").await, ["1", "2", "3", "4", "5"]);
    assert_eq!(found("maxNum=3").await, ["3", "4", "5"]);
    assert_eq!(found(&format!("maxNum=2 endTimestamp={middle}")).await, ["2", "3"]);
    assert_eq!(found(&format!("beginTimestamp={}", middle + 1)).await, ["4", "5"]);
}

#[tokio::test]
async fn a_message_for_a_lite_topic_is_refused() {
    let node = Node::start("").await;
    let (client, with) = (node.client(), properties(&[("__LITE_TOPIC", "1")]));
    assert_refused(&client.ask(message("t", "x", &with)).await, Status::MESSAGE_ILLEGAL, "lite topics");
    assert_eq!(client.read("t").await, [""; 0]);
    // A consumer must be able to hand back what Apache stored.
    client.must(message("%RETRY%readers", "x", &with)).await;
}

#[tokio::test]
async fn a_read_of_a_lite_topic_is_not_answered_from_its_parent() {
    let node = Node::start("").await;
    let client = node.client();
    client.send("t", "x", &[]).await;
    let fields = "consumerGroup=g topic=t queueId=0 queueOffset=0 maxMsgNums=1 sysFlag=4 timestamp=0 liteTopic=";
    for code in [PullMessages::CODE, PullMessages::LITE_PULL_MESSAGE, SearchOffset::CODE] {
        assert_eq!(client.ask_raw(code, fields, "").await.header.status(), Status::SUCCESS);
        assert_refused(&client.ask_raw(code, &format!("{fields}room"), "").await, NOT_SERVED, "lite topics");
    }
}

#[tokio::test]
async fn lite_topics_and_groups_are_refused_by_name() {
    let node = Node::start("").await;
    let client = node.client();
    let typed = PutTopic { attributes: Some("+message.type=LITE"), ..topic("t", 6) };
    assert_refused(&client.ask(typed).await, Status::INVALID_PARAMETER, "lite topics");
    let bound = GroupConfig { attributes: [("+lite.bind.topic".into(), "t".into())].into(), ..GroupConfig::new("g") };
    assert_refused(&client.ask(PutGroup { config: bound }).await, Status::INVALID_PARAMETER, "lite topics");
    for (code, words) in [(200_070, "lite topics"), (200_079, "lite topics"), (5001, "RocksDB"), (200_056, "RocksDB")] {
        assert_refused(&client.ask_raw(code, "", "").await, NOT_SERVED, words);
    }
}
