use std::io::Write;

use sprocket_broker::clock;
use sprocket_broker_grpc::UnknownTopics;
use sprocket_broker_grpc::proto::*;
use sprocket_client::{Compression, Consumer, Producer, StartFrom};

use crate::client::*;
use crate::cluster::{Cluster, eventually};

pub(crate) fn transactional(topic: &str, body: &'static str) -> Message {
    message(topic, body, |system| system.message_type = message_type::TRANSACTION)
}

fn with_property(name: &str, value: &str) -> Message {
    Message { user_properties: vec![Property { name: name.into(), value: value.into() }], ..plain("orders", "x") }
}

#[tokio::test]
async fn a_route_names_the_endpoints_that_were_dialled_and_only_types_that_the_client_knows() {
    let (_cluster, node) = Cluster::single("grpcServerPort=0").await;
    node.put_topic("ordered", 2, Some("FIFO")).await;
    let mut client = Client::connect(node.server.grpc_address().unwrap(), "c").await;
    let QueryRouteResponse { queues, .. } = client.call("QueryRoute", &route_query("ordered")).await;
    let broker = Broker { name: "a".into(), endpoints: Some(route_query("").endpoints) };
    let queue = |id| MessageQueue {
        topic: Resource::named("ordered"),
        id,
        permission: 4,
        broker: broker.clone(),
        accepted_types: vec![2],
    };
    assert_eq!(queues, [queue(0), queue(1)]);
    for (language, types) in [("JAVA", &[1, 2, 3, 4][..]), ("PYTHON", &[1, 2, 3, 4, 6])] {
        client.language = language;
        assert_eq!(
            client.call::<QueryRouteResponse>("QueryRoute", &route_query("orders")).await.queues[0].accepted_types,
            types
        );
    }
}

#[tokio::test]
async fn only_a_server_that_is_told_to_creates_a_topic_that_a_client_asks_for() {
    for (unknown_topics, settings, expected) in [
        (UnknownTopics::Create, "", Code::OK),
        (UnknownTopics::Create, "namesrvAddr=", Code::OK),
        (UnknownTopics::Create, "autoCreateTopicEnable=false", Code::TOPIC_NOT_FOUND),
        (UnknownTopics::Refuse, "", Code::TOPIC_NOT_FOUND),
    ] {
        let cluster = Cluster::start();
        let node = cluster.broker_that(unknown_topics, "a", settings).await;
        let client = node.client("c").await;
        assert_eq!(client.code("QueryRoute", &route_query("new")).await, expected, "{settings}");
        assert_eq!(Code(client.try_send(plain("new", "x")).await.status.code), expected, "{settings}");
    }
}

#[tokio::test]
async fn a_message_comes_back_as_it_was_sent_with_a_digest_that_its_client_can_check() {
    let (_cluster, node) = Cluster::single("").await;
    let mut client = node.client("c").await;
    let mut sent = message("orders", "hello", |system| {
        (system.tag, system.keys, system.born_host) =
            (Some("paid".into()), vec!["k1".into(), "订单".into()], "laptop".into());
        (system.message_group, system.born_at) =
            (Some("customer-7".into()), Some(Time::from_millis(1_700_000_000_123)));
    });
    sent.user_properties = vec![Property { name: "région".into(), value: "a b=c".into() }];
    assert_eq!(client.send(sent.clone()).await.message_id, sent.system_properties.message_id);

    for (language, kind, checksum) in [("GO", 2, "5D41402ABC4B2A76B9719D911017C592"), ("JAVA", 1, "3610A686")] {
        client.language = language;
        let [got] = &client.receive(&receiving(language, "orders", "a")).await[..] else { panic!("there is one") };
        let SystemProperties { stored_at, store_host, receipt_handle, .. } = got.system_properties.clone();
        let system_properties = SystemProperties {
            body_digest: Some(Digest { kind, checksum: checksum.into() }),
            body_encoding: encoding::IDENTITY,
            message_type: message_type::FIFO,
            queue_offset: Some(0),
            delivery_attempt: Some(1),
            stored_at,
            store_host,
            receipt_handle,
            ..sent.system_properties.clone()
        };
        assert_eq!(*got, Message { system_properties, ..sent.clone() });
    }
}

#[tokio::test]
async fn what_apache_refuses_gets_apaches_code_and_is_not_stored() {
    let (_cluster, node) = Cluster::single("maxMessageSize=1000\ntimerMaxDelaySec=60").await;
    node.put_topic("ordered", 1, Some("FIFO")).await;
    let (client, of) = (node.client("c").await, |change: fn(&mut SystemProperties)| message("orders", "x", change));
    let many = (0..129).map(|number| Property { name: format!("p{number}"), value: "v".into() }).collect();
    for (message, expected) in [
        (plain("no such", "x"), Code::ILLEGAL_TOPIC),
        (plain("rmq_sys_wheel_timer", "x"), Code::ILLEGAL_TOPIC),
        (plain("absent", "x"), Code::TOPIC_NOT_FOUND),
        (plain("ordered", "x"), Code::MESSAGE_PROPERTY_CONFLICT_WITH_TYPE),
        (plain("orders", ""), Code::MESSAGE_BODY_EMPTY),
        (plain("orders", vec![0; 1001]), Code::MESSAGE_BODY_TOO_LARGE),
        (with_property("DELAY", "1"), Code::ILLEGAL_MESSAGE_PROPERTY_KEY),
        (with_property("a", "b\u{2}DELAY\u{1}1"), Code::ILLEGAL_MESSAGE_PROPERTY_KEY),
        (with_property("a", &"b".repeat(16 << 10)), Code::MESSAGE_PROPERTIES_TOO_LARGE),
        (Message { user_properties: many, ..plain("orders", "x") }, Code::MESSAGE_PROPERTIES_TOO_LARGE),
        (of(|it| it.tag = Some("a|b".into())), Code::ILLEGAL_MESSAGE_TAG),
        (of(|it| it.keys = vec![" ".into()]), Code::ILLEGAL_MESSAGE_KEY),
        (of(|it| it.message_group = Some("g".repeat(64))), Code::ILLEGAL_MESSAGE_GROUP),
        (of(|it| it.message_id.clear()), Code::ILLEGAL_MESSAGE_ID),
        (of(|it| it.born_host = "h\u{2}DELAY\u{1}1".into()), Code::BAD_REQUEST),
        (of(|it| it.trace_context = Some("t".repeat(40_000))), Code::MESSAGE_PROPERTIES_TOO_LARGE),
        (of(|it| it.deliver_at = Some(Time { seconds: i64::MAX, nanos: i32::MAX })), Code::ILLEGAL_DELIVERY_TIME),
        (of(|it| it.priority = Some(-1)), Code::BAD_REQUEST),
        (of(|it| it.lite_topic = Some("chat".into())), Code::UNSUPPORTED),
    ] {
        let Status { code, message } = client.try_send(message).await.status;
        assert_eq!(Code(code), expected, "{message}");
    }
    assert_eq!(client.receive(&receiving("g", "orders", "a")).await, []);
    assert_eq!(node.inspector().counts().refused_requests[&sprocket_protocol::Status::TOPIC_NOT_EXIST.0], 1);
    assert_eq!(node.client("").await.code("QueryRoute", &route_query("orders")).await, Code::CLIENT_ID_REQUIRED);
}

#[tokio::test]
async fn messages_that_are_sent_together_are_stored_together_and_each_gets_a_result() {
    let (_cluster, node) = Cluster::single("").await;
    let (client, one) =
        (node.client("c").await, |id: &'static str| message("orders", id, |it| it.message_id = id.into()));
    let SendMessageResponse { entries, .. } =
        client.call("SendMessage", &SendMessageRequest { messages: vec![one("A"), one("B")] }).await;
    assert_eq!(Vec::from_iter(entries.iter().map(|entry| (&*entry.message_id, entry.offset))), [("A", 0), ("B", 1)]);
    let mixed = SendMessageRequest { messages: vec![one("C"), transactional("orders", "D")] };
    assert_eq!(client.code("SendMessage", &mixed).await, Code::MESSAGE_CORRUPTED);
    let got = client.receive(&receiving("g", "orders", "a")).await;
    assert_eq!((texts(&got), &*got[1].system_properties.message_id), (vec!["A", "B"], "B"));
}

#[tokio::test]
async fn a_compressed_body_reaches_the_other_protocol_as_the_application_wrote_it() {
    let (cluster, node) = Cluster::single("").await;
    let (client, name_server) = (node.client("c").await, cluster.name_server.address().to_string());
    let bodies = ["small ".repeat(2000), "large ".repeat(200_000)];
    for (body, compression) in bodies.iter().zip([Compression::Lz4, Compression::Zlib]) {
        let producer = Producer::builder(&name_server).compression(compression).build().unwrap();
        producer.send(&sprocket_client::Message::new("orders", body.clone())).await.unwrap();
    }
    let got = client.receive(&receiving("g", "orders", "a")).await;
    assert!(texts(&got) == bodies && got.iter().all(|it| it.system_properties.body_encoding == encoding::IDENTITY));

    node.put_topic("zipped", 1, None).await;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(b"from gRPC").unwrap();
    client.send(message("zipped", gzip.finish().unwrap(), |it| it.body_encoding = encoding::GZIP)).await;
    let mut consumer = Consumer::builder(&name_server, "pulling")
        .subscribe("zipped")
        .start_from(StartFrom::First)
        .start()
        .await
        .unwrap();
    assert_eq!(consumer.receive().await.unwrap().body()[..], *b"from gRPC");
}

#[tokio::test]
async fn a_delayed_message_waits_and_can_be_recalled_once() {
    let (_cluster, node) = Cluster::single("recallMessageEnable=true").await;
    let (client, due) = (node.client("c").await, clock::now() + 500);
    let delayed = |body, due| message("orders", body, |it| it.deliver_at = Some(Time::from_millis(due)));
    let recall_handle = client.send(delayed("recalled", due + 60_000)).await.recall_handle;
    client.send(delayed("kept", due)).await;
    let recall = RecallMessageRequest { topic: Resource::named("orders"), recall_handle };
    assert_eq!(
        [client.code("RecallMessage", &recall).await, client.code("RecallMessage", &recall).await],
        [Code::OK, Code::BAD_REQUEST]
    );
    let got = client.receive(&waiting(receiving("g", "orders", "a"))).await;
    assert!(clock::now() >= due);
    assert_eq!((texts(&got), got[0].system_properties.message_type), (vec!["kept"], message_type::DELAY));
}

#[tokio::test]
async fn a_transaction_can_be_decided_for_as_long_as_it_is_open_even_after_a_restart() {
    let (cluster, node) = Cluster::single("").await;
    let client = node.client("c").await;
    let (kept, dropped) =
        (client.send(transactional("orders", "kept")).await, client.send(transactional("orders", "dropped")).await);
    node.server.stop().await.unwrap();

    let node = cluster.broker("a", "").await;
    let client = node.client("c").await;
    assert_eq!(client.decide("orders", &kept.transaction_id, 0).await, Code::OK);
    assert_eq!(client.receive(&receiving("g", "orders", "a")).await, []);
    assert_eq!(client.decide("orders", &kept.transaction_id, 1).await, Code::OK);
    assert_eq!(client.decide("orders", &dropped.transaction_id, 2).await, Code::OK);
    assert_eq!(client.decide("orders", &dropped.transaction_id, 1).await, Code::INTERNAL_SERVER_ERROR);
    assert_eq!(client.decide("orders", &kept.message_id, 1).await, Code::INVALID_TRANSACTION_ID);
    assert_eq!(texts(&client.receive(&receiving("g", "orders", "a")).await), ["kept"]);
}

#[tokio::test]
async fn a_producer_is_asked_about_a_transaction_even_on_a_topic_that_its_settings_do_not_name() {
    let (_cluster, node) = Cluster::single("transactionTimeOut=100").await;
    let client = node.client("c").await;
    let (mut telemetry, settings) = client.join(producer_of(&[])).await;
    assert_eq!(settings.unwrap().publishing.unwrap().max_body_size, 4 << 20);
    let sent = client.send(transactional("orders", "asked")).await;
    let check = telemetry.next::<TelemetryCommand>().await.unwrap().check_transaction.unwrap();
    assert_eq!(
        (&*check.message.topic.name, &check.message.body[..], &check.transaction_id),
        ("orders", &b"asked"[..], &sent.transaction_id)
    );

    assert_eq!(node.inspector().producers().len(), 1);
    drop(telemetry);
    eventually("the producer to leave", async || node.inspector().producers().is_empty().then_some(())).await;
}
