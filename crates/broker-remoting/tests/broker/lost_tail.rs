//! A consumer that has read messages which the broker then lost still gets all that is sent afterwards.

use std::path::Path;
use std::process::Command;

use sprocket_protocol::Status;
use sprocket_protocol::bodies::MessageModel;
use sprocket_protocol::requests::*;

use crate::client::*;
use crate::node::Node;

async fn send(client: &Client, bodies: &[String]) {
    for body in bodies {
        client.send("t", body, &[]).await;
    }
}

fn named(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}

/// Pulls as consumers do, until there is no more.
async fn consume(client: &Client, group: &str, mut offset: i64) -> Vec<String> {
    let mut consumed = Vec::new();
    loop {
        let reply = client.ask(PullMessages { group, ..pull("t", offset) }).await;
        if reply.header.status() == Status::PULL_NOT_FOUND {
            return consumed;
        }
        consumed.extend(bodies(&reply.body));
        offset = reply.read::<Pulled<'_>>().unwrap().next_offset.0 as i64;
    }
}

fn back_up(store: &Path) {
    assert!(Command::new("cp").arg("-a").arg(store).arg(store.with_extension("copy")).status().unwrap().success());
}

fn restore(store: &Path) {
    std::fs::remove_dir_all(store).unwrap();
    std::fs::rename(store.with_extension("copy"), store).unwrap();
}

/// The group has read to 40, and the queue is back at 10.
async fn after_a_restore() -> (Node, Client) {
    let mut node = Node::start("mappedFileSizeCommitLog=65536").await;
    send(&node.client(), &named("kept", 10)).await;
    let client = node.while_stopped(back_up).await;
    send(&client, &named("lost", 30)).await;
    assert_eq!(consume(&client, "readers", 0).await.len(), 40);
    let client = node.while_stopped(restore).await;
    (node, client)
}

#[tokio::test]
async fn a_consumer_beyond_the_lost_tail_gets_all_new_messages_however_many_there_are() {
    for count in [5, 30, 50] {
        let (_node, client) = after_a_restore().await;
        // Something that shares its connection watches the queue grow.
        client.offset(GetMaxOffset { topic: "t", queue: 0 }).await;
        send(&client, &named("new", count)).await;
        if count != 30 {
            client.offset(GetMaxOffset { topic: "t", queue: 0 }).await;
        }
        client.must(UpdateConsumerOffset { group: "readers", topic: "t", queue: 0, offset: 40 }).await;
        assert_eq!(consume(&client, "readers", 40).await, named("new", count));
    }
}

#[tokio::test]
async fn it_is_sent_back_after_further_restarts_too_and_only_once() {
    let (mut node, client) = after_a_restore().await;
    send(&client, &named("new", 50)).await;
    node.crash_and_restart().await;
    assert_eq!(consume(&node.restart().await, "readers", 40).await, named("new", 50));
    assert_eq!(consume(&node.restart().await, "readers", 58).await, ["new48", "new49"]);
}

#[tokio::test]
async fn each_member_of_a_broadcasting_group_is_sent_back() {
    let (node, client) = after_a_restore().await;
    send(&client, &named("new", 50)).await;
    for id in ["one", "two"] {
        let (member, mut joining) = (node.client(), heartbeat(id, &[("readers", "t", "*")]));
        joining.data.consumer_data_set[0].message_model = MessageModel::Broadcasting;
        member.must(joining).await;
        assert_eq!(consume(&member, "readers", 40).await, named("new", 50), "{id}");
    }
}

#[tokio::test]
async fn an_offset_that_the_broker_has_given_since_is_believed() {
    let (node, client) = after_a_restore().await;
    send(&client, &named("new", 50)).await;
    let end = client.offset(GetMaxOffset { topic: "t", queue: 0 }).await as i64;
    assert_eq!(consume(&node.client(), "from-the-end", end).await, [""; 0]);
    client.offset(GetMinOffset { topic: "t", queue: 0 }).await;
    client.offset(GetMaxOffset { topic: "t", queue: 0 }).await;
    assert_eq!(consume(&client, "seeking", 59).await, ["new49"]);
    client.must(UpdateConsumerOffset { group: "reset", topic: "t", queue: 0, offset: 59 }).await;
    assert_eq!(consume(&node.client(), "reset", 59).await, ["new49"]);
    assert_eq!(consume(&node.client(), "TOOLS_CONSUMER", 59).await, ["new49"]);
}

#[tokio::test]
async fn a_clean_restart_casts_no_doubt_on_any_offset() {
    let mut node = Node::start("").await;
    send(&node.client(), &named("old", 2)).await;
    let client = node.restart().await;
    send(&client, &named("new", 5)).await;
    assert_eq!(consume(&client, "readers", 6).await, ["new4"]);
}

#[tokio::test]
async fn a_consumer_of_a_topic_that_was_deleted_and_made_again_starts_from_its_beginning() {
    let node = Node::start("").await;
    let client = node.client();
    send(&client, &named("old", 9)).await;
    client.must(DeleteTopic { topic: "t" }).await;
    send(&client, &named("new", 5)).await;
    assert_eq!(consume(&client, "readers", 9).await, named("new", 5));
}
