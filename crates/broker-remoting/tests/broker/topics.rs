use sprocket_protocol::Status;
use sprocket_protocol::bodies::TopicRoute;
use sprocket_protocol::requests::*;

use crate::client::*;
use crate::node::{Node, eventually};

fn route(topic: &str) -> GetRoute<'_> {
    GetRoute { topic, standard_json_only: false }
}

#[tokio::test]
async fn a_topic_is_routable_when_its_creation_is_answered_and_not_when_its_deletion_is() {
    let node = Node::start("").await;
    let (client, name_server) = (node.client(), node.name_server());
    client.must(topic("t", 6)).await;
    let found: TopicRoute = name_server.must(route("t")).await.read().unwrap();
    assert_eq!(found.broker_datas[0].broker_addrs[&0], node.address().to_string());
    client.must(DeleteTopic { topic: "t" }).await;
    assert_eq!(name_server.status(route("t")).await, Status::TOPIC_NOT_EXIST);
}

#[tokio::test]
async fn a_send_creates_its_topic_with_the_smaller_queue_count() {
    let node = Node::start("defaultTopicQueueNums=3").await;
    node.client().send("t", "x", &[]).await;
    let name_server = node.name_server();
    let found = eventually("a route", async || name_server.ask(route("t")).await.success::<TopicRoute>().ok()).await;
    assert_eq!((found.queue_datas[0].write_queue_nums, found.queue_datas[0].perm), (3, 6));
}

#[tokio::test]
async fn without_automatic_creation_there_is_no_template_and_no_new_topic() {
    let node = Node::start("autoCreateTopicEnable=false").await;
    assert_eq!(node.name_server().status(route("TBW102")).await, Status::TOPIC_NOT_EXIST);
    let from_cluster_topic = SendMessage { default_topic: "DefaultCluster", ..message("t", "x", "") };
    assert_eq!(node.client().status(from_cluster_topic).await, Status::TOPIC_NOT_EXIST);
}

#[tokio::test]
async fn a_topic_that_is_deleted_and_created_again_has_only_its_new_message_after_a_crash() {
    let mut node = Node::start("").await;
    let client = node.client();
    client.send("t", "old", &[("KEYS", "k")]).await;
    client.send("t", "older", &[]).await;
    client.must(UpdateConsumerOffset { group: "readers", topic: "t", queue: 0, offset: 2 }).await;
    let client = node.restart().await;
    client.must(DeleteTopic { topic: "t" }).await;
    client.must(topic("t", 6)).await;
    assert_eq!(client.send("t", "new", &[("KEYS", "k")]).await.queue_offset.0, 0);

    let client = node.crash_and_restart().await;
    assert_eq!(client.read("t").await, ["new"]);
    let by_key = QueryMessages {
        topic: "t",
        key: "k",
        max_messages: 9,
        from: 0,
        until: i64::MAX,
        by_unique_key: false,
        index_type: None,
        last_key: None,
    };
    assert_eq!(bodies(&client.must(by_key).await.body), ["new"]);
    let offset = QueryConsumerOffset { group: "readers", topic: "t", queue: 0, zero_if_not_found: false };
    assert_eq!(client.status(offset).await, Status::QUERY_NOT_FOUND);
}

#[tokio::test]
async fn deleting_a_topic_answers_the_pulls_held_on_it() {
    let node = Node::start("").await;
    let client = node.client();
    client.must(topic("t", 6)).await;
    let (held, _) = tokio::join!(biased; client.status(held_pull("t", 0)), client.must(DeleteTopic { topic: "t" }));
    assert_eq!(held, Status::TOPIC_NOT_EXIST);
}

#[tokio::test]
async fn system_topics_and_storage_that_is_not_there_cannot_be_asked_for() {
    let node = Node::start("").await;
    let client = node.client();
    for name in ["TBW102", "DefaultCluster", "b", "rmq_sys_anything"] {
        assert_eq!(client.status(topic(name, 6)).await, Status::INVALID_PARAMETER, "{name}");
        assert_eq!(client.status(DeleteTopic { topic: name }).await, Status::INVALID_PARAMETER, "{name}");
    }
    let swollen = format!("+note={}", "x".repeat(70_000));
    assert_eq!(
        client.status(PutTopic { attributes: Some(&swollen), ..topic("t", 6) }).await,
        Status::INVALID_PARAMETER
    );
    let compacted = PutTopic { attributes: Some("+cleanup.policy=COMPACTION"), ..topic("t", 6) };
    assert_eq!(client.status(compacted).await, Status::INVALID_PARAMETER);
    assert_eq!(client.status(PutTopic { read_queues: -1, ..topic("t", 6) }).await, Status::INVALID_PARAMETER);
}

#[tokio::test]
async fn a_broker_and_its_cluster_may_have_dots_in_their_names() {
    let node = Node::start("brokerName=mq1.example.com\nbrokerClusterName=eu.west").await;
    let found: TopicRoute = node.name_server().must(route("TBW102")).await.read().unwrap();
    assert_eq!(&*found.broker_datas[0].broker_name, "mq1.example.com");
}
