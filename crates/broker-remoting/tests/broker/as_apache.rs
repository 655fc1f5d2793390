//! Small things that Apache 5 does, which the differential test showed that we did not.

use sprocket_protocol::Status;
use sprocket_protocol::bodies::{ConsumerConnections, MessageModel};
use sprocket_protocol::requests::*;
use sprocket_remoting::Response;

use crate::client::*;
use crate::node::{Node, PATIENCE};

fn property(response: &Response, name: &str) -> Option<String> {
    records(&response.body)[0].message.properties.get(name).map(str::to_owned)
}

async fn reply(client: &Client, reply: SendMessage<'_>) -> Status {
    let peer = client.link.peer().await.unwrap();
    peer.exchange(SendMessage::SEND_REPLY_MESSAGE_V2, &reply, PATIENCE).await.unwrap().header.status()
}

#[tokio::test]
async fn a_dead_letter_asks_for_no_delay() {
    let node = Node::start("").await;
    let client = node.client();
    let offset = client.send("t", "x", &[]).await.log_offset;
    client.must(SendBack { group: "a", offset, delay_level: -1, max_reconsume_times: None, topic: "", id: None }).await;
    assert_eq!(property(&client.must(pull("%DLQ%a", 0)).await, "DELAY").unwrap(), "0");

    let delayed = properties(&[("DELAY", "3")]);
    client.must(SendMessage { reconsume_times: Some(17), ..message("%RETRY%b", "x", &delayed) }).await;
    assert_eq!(property(&client.must(pull("%DLQ%b", 0)).await, "DELAY").unwrap(), "-1");
}

#[tokio::test]
async fn a_delayed_message_has_the_level_it_waited_for_and_no_timer() {
    let node = Node::start("messageDelayLevel=1s").await;
    let client = node.client();
    client.send("t", "x", &[("DELAY", "19"), ("TIMER_DELAY_SEC", "3600")]).await;
    let delivered = client.await_message("t", 0).await;
    assert_eq!((property(&delivered, "DELAY"), property(&delivered, "TIMER_DELAY_SEC")), (Some("1".into()), None));
}

#[tokio::test]
async fn a_refused_reply_does_not_reach_its_requester() {
    let node = Node::start("").await;
    let client = node.client();
    client.heartbeat("requester", &[]).await;
    let to_requester = properties(&[("REPLY_TO_CLIENT", "requester")]);
    let refused = SendMessage { queue: 99, ..message("t", "refused", &to_requester) };
    assert_eq!(reply(&client, refused).await, Status::INVALID_PARAMETER);
    assert_eq!(reply(&client, message("t", "accepted", &to_requester)).await, Status::SUCCESS);

    let pushed = client.next_request().await;
    assert_eq!((pushed.header.code, &*pushed.body), (PushReply::CODE, &b"accepted"[..]));
    let pushed: PushReply<'_> = pushed.read().unwrap();
    assert!(pushed.properties.contains(&properties(&[("MSG_REGION", "DefaultRegion"), ("TRACE_ON", "true")])));
    assert_eq!(property(&client.must(pull("t", 0)).await, "PUSH_REPLY_TIME"), None);
}

#[tokio::test]
async fn a_send_is_checked_for_its_topic_and_queue_before_its_size() {
    let node = Node::start("maxMessageSize=1024").await;
    let (client, body) = (node.client(), "x".repeat(1025));
    let large = || message("t", &body, "");
    assert_eq!(client.status(SendMessage { default_topic: "none", ..large() }).await, Status::TOPIC_NOT_EXIST);
    assert_eq!(client.status(SendMessage { queue: 99, ..large() }).await, Status::INVALID_PARAMETER);
    assert_eq!(client.status(large()).await, Status::MESSAGE_ILLEGAL);
}

#[tokio::test]
async fn a_queue_that_was_never_written_says_so_even_before_its_start() {
    let node = Node::start("").await;
    let client = node.client();
    client.must(topic("t", 6)).await;
    assert_eq!(client.ask(pull("t", -1)).await.header.remark(), "NO_MESSAGE_IN_QUEUE");
}

#[tokio::test]
async fn an_unknown_message_type_and_a_deletion_without_a_name_are_refused() {
    let node = Node::start("").await;
    let client = node.client();
    let typed = |attributes| PutTopic { attributes: Some(attributes), ..topic("t", 6) };
    assert_eq!(client.status(typed("+message.type=ODD")).await, Status::INVALID_PARAMETER);
    assert_eq!(client.status(typed("+message.type=FIFO")).await, Status::SUCCESS);
    assert_eq!(client.status(DeleteTopic { topic: " " }).await, Status::INVALID_PARAMETER);
}

#[tokio::test]
async fn an_unknown_word_in_a_field_that_decides_nothing_is_served() {
    let node = Node::start("").await;
    let client = node.client();
    for field in [
        r#""consumeType":"CONSUME_SOMEHOW""#,
        r#""consumeType":9"#,
        r#""consumeFromWhere":"SOMEWHERE""#,
        r#""messageModel":"LITE_SELECTIVE""#,
        r#""messageModel":"""#,
        r#""unitMode":0"#,
        r#""unitMode":"False""#,
    ] {
        let body = format!(r#"{{"clientID":"one","consumerDataSet":[{{"groupName":"readers",{field}}}]}}"#);
        let reply = client.ask_raw(Heartbeat::CODE, "", &body).await;
        assert_eq!(reply.header.status(), Status::SUCCESS, "{field}: {}", reply.header.remark());
        client.must(GetConsumerConnections { group: "readers" }).await;
    }
    let odd_topic = r#"{"topicConfigList":[{"topicName":"t","topicFilterType":"NO_TAG"}]}"#;
    assert_eq!(client.ask_raw(PutTopics::CODE, "", odd_topic).await.header.status(), Status::SUCCESS);
}

#[tokio::test]
async fn an_unknown_word_that_would_decide_something_is_refused() {
    let node = Node::start("").await;
    let client = node.client();
    client.must(topic("t", 6)).await;
    client.heartbeat("one", &[("readers", "t", "*")]).await;
    for (code, field) in [(QueryAssignment::CODE, "messageModel"), (SetRequestMode::CODE, "mode")] {
        let body = |word| {
            format!(
                r#"{{"clientId":"one","consumerGroup":"readers","topic":"t","strategyName":"AVG","{field}":{word}}}"#
            )
        };
        assert_eq!(client.ask_raw(code, "", &body("0")).await.header.status(), Status::SUCCESS, "{field}");
        assert_ne!(client.ask_raw(code, "", &body("'ODD'")).await.header.status(), Status::SUCCESS, "{field}");
    }
}

#[tokio::test]
async fn a_known_word_is_read_in_any_letter_case() {
    let node = Node::start("").await;
    let client = node.client();
    let body = r#"{"clientID":"one","consumerDataSet":[{"groupName":"readers","messageModel":"BroadCasting"}]}"#;
    client.ask_raw(Heartbeat::CODE, "", body).await;
    let group: ConsumerConnections = client.must(GetConsumerConnections { group: "readers" }).await.read().unwrap();
    assert_eq!(group.message_model, MessageModel::Broadcasting);
}
