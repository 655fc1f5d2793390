use std::io::Write;

use sprocket_broker_grpc::proto::*;
use sprocket_protocol::bodies::GroupConfig;
use sprocket_protocol::requests::{GetConsumerIds, GetRunningInfo};

use crate::client::*;
use crate::cluster::{Cluster, eventually};

pub(crate) fn change(group: &str, message: &Message, millis: i64) -> ChangeInvisibleDurationRequest {
    let (group, topic, invisible_for) = (Resource::named(group), message.topic.clone(), Time::from_millis(millis));
    ChangeInvisibleDurationRequest { group, topic, receipt_handle: handle(message), invisible_for, is_suspended: false }
}

pub(crate) fn renewed(request: ReceiveMessageRequest) -> ReceiveMessageRequest {
    ReceiveMessageRequest { is_renewed: true, invisible_for: None, ..request }
}

pub(crate) async fn give_up(client: &Client, group: &str, message: &Message) -> Code {
    let (group, topic, message_id) =
        (Resource::named(group), message.topic.clone(), message.system_properties.message_id.clone());
    let request = ForwardMessageToDeadLetterQueueRequest { group, topic, receipt_handle: handle(message), message_id };
    client.code("ForwardMessageToDeadLetterQueue", &request).await
}

#[tokio::test]
async fn a_message_comes_again_with_its_attempt_counted_until_it_is_a_dead_letter() {
    let (_cluster, node) = Cluster::single("").await;
    node.put_group(GroupConfig { retry_max_times: 1, ..GroupConfig::new("g") }).await;
    let (client, request) = (node.client("c").await, receiving("g", "orders", "a"));
    client.send(plain("orders", "poison")).await;
    for attempt in [1, 2] {
        let got = client.receive(&request).await.remove(0);
        assert_eq!(got.system_properties.delivery_attempt, Some(attempt));
        assert_eq!(client.receive(&request).await, []);
        assert_eq!(client.code("ChangeInvisibleDuration", &change("g", &got, 0)).await, Code::OK);
        assert_eq!(client.ack("g", &got).await, Code::INVALID_RECEIPT_HANDLE);
    }
    assert_eq!((client.receive(&request).await, node.lag("g", "orders")), (vec![], 0));
    let dead =
        eventually("the dead letter", async || client.receive(&receiving("reader", "%DLQ%g", "a")).await.pop()).await;
    assert_eq!(dead.system_properties.dead_letter_origin.unwrap().topic, "orders");
}

#[tokio::test]
async fn each_entry_of_an_ack_has_its_own_result() {
    let (_cluster, node) = Cluster::single("").await;
    let client = node.client("c").await;
    client.send(plain("orders", "x")).await;
    let got = client.receive(&receiving("g", "orders", "a")).await.remove(0);
    let entries =
        [handle(&got), "nonsense".into()].map(|receipt_handle| AckEntry { message_id: "m".into(), receipt_handle });
    let request = AckMessageRequest { group: Resource::named("g"), topic: got.topic, entries: entries.into() };
    let AckMessageResponse { status, entries } = client.call("AckMessage", &request).await;
    let codes = [&status, &entries[0].status, &entries[1].status].map(|status| Code(status.code));
    assert_eq!((codes, node.lag("g", "orders")), ([Code::MULTIPLE_RESULTS, Code::OK, Code::INVALID_RECEIPT_HANDLE], 0));
}

#[tokio::test]
async fn a_receive_outside_apaches_limits_is_refused() {
    let (_cluster, node) =
        Cluster::single("minInvisibleTimeMillsForRecv=10000\nautoCreateSubscriptionGroup=false").await;
    node.put_group(GroupConfig::new("g")).await;
    let (client, usual) = (node.client("c").await, receiving("g", "orders", "a"));
    let hidden_for = |millis| ReceiveMessageRequest { invisible_for: Some(Time::from_millis(millis)), ..usual.clone() };
    let filter = FilterExpression { kind: FilterExpression::SQL, expression: "a ==".into() };
    for (request, expected) in [
        (hidden_for(9999), Code::ILLEGAL_INVISIBLE_TIME),
        (hidden_for(10_000), Code::MESSAGE_NOT_FOUND),
        (hidden_for(12 * 3_600_000 + 1), Code::ILLEGAL_INVISIBLE_TIME),
        (ReceiveMessageRequest { filter, ..usual.clone() }, Code::ILLEGAL_FILTER_EXPRESSION),
        (ReceiveMessageRequest { batch_size: 0, ..usual.clone() }, Code::BAD_REQUEST),
        (receiving("unknown", "orders", "a"), Code::CONSUMER_GROUP_NOT_FOUND),
        (receiving("CID_RMQ_SYS_TRANS", "orders", "a"), Code::ILLEGAL_CONSUMER_GROUP),
        (receiving("g", "absent", "a"), Code::TOPIC_NOT_FOUND),
    ] {
        assert_eq!(client.code("ReceiveMessage", &request).await, expected);
    }
}

#[tokio::test]
async fn a_push_consumers_message_stays_hidden_until_it_is_acknowledged_by_its_first_handle() {
    let (_cluster, node) = Cluster::single("defaultInvisibleTimeMills=1500").await;
    let (client, rival, request) = (node.client("c").await, node.client("rival").await, receiving("g", "orders", "a"));
    client.send(plain("orders", "slow")).await;
    let got = client.receive(&renewed(request.clone())).await.remove(0);
    assert_eq!(
        rival.receive(&ReceiveMessageRequest { long_polling_timeout: Some(Time::from_millis(4000)), ..request }).await,
        []
    );
    // As if the consumer had moved to another access point.
    assert_eq!((rival.ack("g", &got).await, node.lag("g", "orders")), (Code::OK, 0));
}

#[tokio::test]
async fn a_message_is_let_go_when_its_consumer_says_goodbye_vanishes_or_has_had_it_for_too_long() {
    for (settings, parting) in
        [("", "goodbye"), ("", "vanish"), ("defaultInvisibleTimeMills=500\nrenewMaxTimeMillis=1000", "stay")]
    {
        let (_cluster, node) = Cluster::single(settings).await;
        let (mut client, request) = (node.client("c").await, receiving("g", "orders", "a"));
        client.send(plain("orders", "held")).await;
        assert_eq!(client.receive(&renewed(request.clone())).await.len(), 1);
        match parting {
            "goodbye" => assert_eq!(
                client.code("NotifyClientTermination", &NotifyClientTerminationRequest::default()).await,
                Code::OK
            ),
            "vanish" => client.connection.shutdown().await,
            _ => {}
        }
        assert_eq!(texts(&node.client("next").await.receive(&waiting(request)).await), ["held"], "{parting}");
    }
}

#[tokio::test]
async fn a_message_that_was_sent_over_a_broken_connection_is_not_renewed_for_the_next() {
    let (_cluster, node) = Cluster::single("defaultInvisibleTimeMills=500").await;
    let (first, request) = (node.client("c").await, waiting(renewed(receiving("g", "orders", "a"))));
    first.send(plain("orders", "lost")).await;
    assert_eq!(first.receive(&request).await.len(), 1);
    let second = node.client("c").await;
    second.send(plain("orders", "next")).await;
    assert_eq!(texts(&second.receive(&request).await), ["next"]);
    drop(first);
    assert_eq!(texts(&second.receive(&request).await), ["lost"]);
}

#[tokio::test]
async fn a_message_is_not_renewed_if_its_reply_crossed_the_receives_cancellation() {
    let (_cluster, node) = Cluster::single("defaultInvisibleTimeMills=500").await;
    let mut socket = std::net::TcpStream::connect(node.server.address()).unwrap();
    socket.set_nonblocking(true).unwrap();
    let client = Client::over(&Default::default(), socket.try_clone().unwrap().try_into().unwrap(), "c").await;
    let request = waiting(renewed(receiving("g", "orders", "a")));
    for (body, reason) in [("kept", h2::Reason::NO_ERROR), ("lost", h2::Reason::CANCEL)] {
        client.send(plain("orders", body)).await;
        let mut stream = client.start("ReceiveMessage", &request).await;
        assert_eq!(texts(&stream.messages().await), [body]);
        // The client's library would not reset a stream that it has seen end.
        let (id, reason) = (stream.requests.stream_id().as_u32().to_be_bytes(), u32::from(reason).to_be_bytes());
        socket.write_all(&[&[0, 0, 4, 3, 0][..], &id, &reason].concat()).unwrap();
    }
    assert_eq!(texts(&client.receive(&request).await), ["lost"]);
}

#[tokio::test]
async fn a_fifo_group_holds_a_message_group_up_until_its_first_message_is_given_up_on() {
    let (_cluster, node) = Cluster::single("").await;
    node.put_group(GroupConfig { consume_message_orderly: true, retry_max_times: 2, ..GroupConfig::new("g") }).await;
    let client = node.client("c").await;
    let settings = client.join(consumer_of("g", "orders")).await.1.unwrap();
    assert_eq!((settings.subscription.unwrap().is_fifo, settings.retry_policy.unwrap().max_attempts), (Some(true), 3));
    for body in ["first", "second"] {
        client.send(message("orders", body, |it| it.message_group = Some("customer".into()))).await;
    }
    let one = ReceiveMessageRequest { batch_size: 1, ..receiving("g", "orders", "a") };
    let first = client.receive(&one).await.remove(0);
    assert_eq!(client.receive(&one).await, []);
    assert_eq!(
        [give_up(&client, "g", &first).await, give_up(&client, "g", &first).await],
        [Code::OK, Code::INVALID_RECEIPT_HANDLE]
    );
    assert_eq!(texts(&client.receive(&one).await), ["second"]);
    assert_eq!(node.inspector().group("g").unwrap().stored_dead_letters, 1);
}

#[tokio::test]
async fn a_consumer_is_a_member_that_takes_no_queue_from_pull_consumers_until_it_says_goodbye() {
    let (_cluster, node) = Cluster::single("").await;
    let (client, heartbeat) = (node.client("c").await, HeartbeatRequest { group: Some(Resource::named("g")) });
    assert_eq!(client.code("Heartbeat", &heartbeat).await, Code::UNRECOGNIZED_CLIENT_TYPE);
    let _telemetry = client.join(consumer_of("g", "orders")).await;
    assert_eq!((client.code("Heartbeat", &heartbeat).await, node.members("g")), (Code::OK, vec!["c".into()]));
    assert_eq!(node.administer(&GetConsumerIds { group: "g" }).await.body, r#"{"consumerIdList":[]}"#);
    let report = node.administer(&GetRunningInfo { group: "g", client_id: "c", with_stacks: false }).await.body;
    assert!(str::from_utf8(&report).unwrap().contains(r#""topic":"orders""#));
    client.code("NotifyClientTermination", &NotifyClientTerminationRequest::default()).await;
    assert_eq!(node.members("g"), [""; 0]);
}

#[tokio::test]
async fn a_consumer_of_lite_topics_is_told_that_there_are_none_and_is_given_nothing_else() {
    let (_cluster, node) = Cluster::single("").await;
    let client = node.client("c").await;
    client.send(plain("orders", "not for it")).await;
    let _telemetry = client
        .join(Settings { client_type: Some(client_type::LITE_PUSH_CONSUMER), ..consumer_of("g", "orders") })
        .await;
    let sync = SyncLiteSubscriptionRequest { topic: Resource::named("orders"), group: Resource::named("g") };
    let StatusResponse { status } = client.call("SyncLiteSubscription", &sync).await;
    assert!(Code(status.code) == Code::UNSUPPORTED && status.message.contains("lite topics"));
    assert_eq!(client.code("ReceiveMessage", &receiving("g", "orders", "a")).await, Code::UNSUPPORTED);
    let mut pull = client.start("PullMessage", &()).await;
    assert_eq!((pull.next::<()>().await, pull.grpc_status.as_deref()), (None, Some("12")));
}
