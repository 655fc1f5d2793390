use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use futures_util::future::join_all;
use sprocket_broker_grpc::proto::*;

use crate::client::*;
use crate::cluster::{Cluster, eventually};
use crate::consuming::renewed;

async fn answer_to(client: &Client, call: &str, bytes: impl Into<Bytes>, is_whole: bool) -> Code {
    let mut stream = client.open(call).await;
    stream.requests.send_data(bytes.into(), is_whole).unwrap();
    Code(stream.next::<StatusResponse>().await.unwrap().status.code)
}

#[tokio::test]
async fn a_request_that_is_malformed_or_past_a_limit_is_refused_and_the_connection_goes_on() {
    let (_cluster, node) = Cluster::single("").await;
    let client = node.client("c").await;
    let messages = vec![message("orders", "x", |it| it.keys = vec![String::new(); 1 << 20])];
    let empty_keys = prost::Message::encode_to_vec(&SendMessageRequest { messages });
    for (call, bytes, is_whole, expected) in [
        // These two are refused before their bytes have come.
        ("SendMessage", vec![0, 1, 0, 0, 1].into(), false, Code::PAYLOAD_TOO_LARGE),
        ("AckMessage", vec![0, 0, 4, 0, 1].into(), false, Code::PAYLOAD_TOO_LARGE),
        ("SendMessage", frame(&[0x0A, 0].repeat(1 << 20)), true, Code::PAYLOAD_TOO_LARGE),
        ("SendMessage", frame(&empty_keys), true, Code::MESSAGE_PROPERTIES_TOO_LARGE),
        ("SendMessage", frame(&[]), true, Code::MESSAGE_CORRUPTED),
        ("SendMessage", frame(&[0xFF; 3]), true, Code::BAD_REQUEST),
        ("SendMessage", vec![0, 0, 0, 0, 9, 1].into(), true, Code::BAD_REQUEST),
        ("SendMessage", vec![0; 10].into(), true, Code::BAD_REQUEST),
        ("SendMessage", Bytes::new(), true, Code::BAD_REQUEST),
        ("SendMessage", vec![1, 0, 0, 0, 0].into(), true, Code::UNSUPPORTED),
    ] {
        assert_eq!(answer_to(&client, call, bytes, is_whole).await, expected);
    }
    client.send(plain("orders", "x")).await;
}

#[tokio::test]
async fn more_large_sends_at_once_than_there_is_memory_for_take_turns() {
    let (_cluster, node) = Cluster::single("").await;
    let (clients, body) = ([node.client("one").await, node.client("two").await], Bytes::from(vec![7; 4 << 20]));
    let sent = join_all(clients.iter().cycle().take(40).map(|client| client.send(plain("orders", body.clone())))).await;
    assert_eq!(sent.iter().map(|result| result.offset).max(), Some(39));
}

#[tokio::test]
async fn a_client_that_reads_nothing_is_given_no_more_messages_and_others_are_served() {
    let (_cluster, node) = Cluster::single("").await;
    let (stuck, other, request) =
        (node.client("stuck").await, node.client("other").await, receiving("g", "orders", "a"));
    for _ in 0..20 {
        other.send(plain("orders", vec![7; 4 << 20])).await;
    }
    let mut unread = Vec::new();
    for _ in 0..20 {
        unread.push(stuck.start("ReceiveMessage", &request).await);
    }
    let refused =
        async || node.inspector().counts().refused_requests.get(&sprocket_protocol::Status::SYSTEM_BUSY.0).copied();
    eventually("the last receives to be refused", async || refused().await.filter(|count| *count >= 12)).await;
    let mut served = 0;
    while served < 12 {
        served += other.receive(&waiting(request.clone())).await.len();
    }
    assert_eq!(other.receive(&request).await, []);
}

#[tokio::test]
async fn a_silent_connection_is_closed_and_its_client_leaves_its_group() {
    let (_cluster, node) = Cluster::single("serverChannelMaxIdleTimeSeconds=1").await;
    let mut client = node.client("c").await;
    let (_telemetry, settings) = client.join(consumer_of("g", "orders")).await;
    assert!(settings.is_some());
    tokio::time::timeout(PATIENCE, client.connection.join_next()).await.unwrap();
    eventually("the member to leave", async || node.members("g").is_empty().then_some(())).await;
}

#[tokio::test]
async fn a_clean_stop_answers_every_send_that_it_has_stored() {
    let (cluster, node) = Cluster::single("flushDiskType=SYNC_FLUSH").await;
    let (client, request) = (node.client("c").await, SendMessageRequest { messages: vec![plain("orders", "x")] });
    client.send(plain("orders", "x")).await;
    let mut streams = join_all((0..200).map(|_| client.start("SendMessage", &request))).await;
    let first = streams.remove(0).next::<StatusResponse>().await;
    node.server.stop().await.unwrap();
    let answers = join_all(streams.iter_mut().map(Stream::next::<StatusResponse>)).await;
    let acknowledged = answers.iter().chain([&first]).flatten().filter(|answer| answer.status == Status::ok()).count();

    let node = cluster.broker("a", "").await;
    assert_eq!(node.client("c").await.send(plain("orders", "x")).await.offset, 1 + acknowledged as i64);
}

#[tokio::test]
async fn replies_keep_to_the_clients_windows_and_its_table_of_headers() {
    let (_cluster, node) = Cluster::single("").await;
    let mut builder = h2::client::Builder::new();
    for (window, group) in [(100, "narrow"), (1 << 20, "wide")] {
        let client =
            Client::connect_with(builder.initial_window_size(window).header_table_size(0), node.server.address(), "c")
                .await;
        let bodies = Vec::from_iter((0..8).map(|byte| Bytes::from(vec![byte; 70_000])));
        node.put_topic(group, 1, None).await;
        join_all(bodies.iter().map(|body| client.send(plain(group, body.clone())))).await;
        let one = ReceiveMessageRequest { batch_size: 1, ..receiving(group, group, "a") };
        let got = join_all(bodies.iter().map(|_| client.receive(&one))).await.concat();
        assert!(bodies.iter().all(|body| got.iter().any(|message| message.body == body)));
    }
}

#[tokio::test]
async fn any_character_in_a_header_arrives_through_the_compression() {
    let (_cluster, node) = Cluster::single("").await;
    for id in [String::from_iter(' '..='~'), String::from_iter(('\u{A0}'..'\u{800}').step_by(13).chain(['订', '🦀']))]
    {
        let client = node.client(&format!("a{id}z")).await;
        let _telemetry = client.join(consumer_of("g", "orders")).await;
        assert!(node.members("g").contains(&client.id));
    }
}

#[tokio::test]
async fn messages_come_again_if_their_reply_is_cancelled_before_its_end() {
    let (_cluster, node) = Cluster::single("").await;
    let (client, request) = (node.client("c").await, waiting(renewed(receiving("g", "orders", "a"))));
    client.send(plain("orders", vec![7; 1 << 20])).await;
    let mut stream = client.start("ReceiveMessage", &request).await;
    assert_eq!(stream.next::<ReceiveMessageResponse>().await.unwrap().status, Some(Status::ok()));
    drop(stream);
    assert_eq!(client.receive(&request).await[0].system_properties.delivery_attempt, Some(2));
}

#[tokio::test]
async fn a_body_in_gzip_expands_to_no_more_than_it_says() {
    let (_cluster, node) = Cluster::single("").await;
    let (client, mut encoder) = (node.client("c").await, GzEncoder::new(Vec::new(), Compression::fast()));
    encoder.write_all(&[7; 1000]).unwrap();
    let gzip = encoder.finish().unwrap();
    for (size, expected) in [
        (999, Code::MESSAGE_CORRUPTED),
        (1000, Code::OK),
        (1001, Code::MESSAGE_CORRUPTED),
        (u32::MAX, Code::MESSAGE_BODY_TOO_LARGE),
    ] {
        let body = [&gzip[..gzip.len() - 4], &size.to_le_bytes()].concat();
        let response = client.try_send(message("orders", body, |it| it.body_encoding = encoding::GZIP)).await;
        assert_eq!(Code(response.status.code), expected);
    }
}

#[tokio::test]
async fn a_stream_is_a_member_of_the_last_group_that_it_names_only() {
    let (_cluster, node) = Cluster::single("").await;
    let client = node.client("c").await;
    let (mut stream, _) = client.join(consumer_of("first", "orders")).await;
    let command = TelemetryCommand { settings: Some(consumer_of("second", "orders")), ..Default::default() };
    stream.requests.send_data(frame(&prost::Message::encode_to_vec(&command)), false).unwrap();
    stream.next::<TelemetryCommand>().await.unwrap();
    assert_eq!(["first", "second"].map(|group| node.members(group).len()), [0, 1]);
}

#[tokio::test]
async fn receives_that_all_need_memory_to_expand_a_body_do_not_wait_for_one_another() {
    // On one thread, all the pops are answered before any call goes on.
    let (_cluster, node) = Cluster::single("networkThreads=1").await;
    let clients = join_all((0..31).map(|_| node.client("c"))).await;
    let requests = Vec::from_iter((0..31).map(|group| waiting(receiving(&format!("g{group}"), "orders", "a"))));
    let mut streams =
        join_all(clients.iter().zip(&requests).map(|(client, it)| client.start("ReceiveMessage", it))).await;
    for request in &requests {
        node.until_a_pop_waits(&request.group.name, "orders").await;
    }
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(&vec![7; 4_000_000]).unwrap();
    clients[0].send(message("orders", encoder.finish().unwrap(), |it| it.body_encoding = encoding::GZIP)).await;
    let first = join_all(streams.iter_mut().map(async |stream| {
        let status = stream.next::<ReceiveMessageResponse>().await.unwrap().status.unwrap();
        while stream.next::<()>().await.is_some() {}
        Code(status.code)
    }));
    let codes = first.await;
    assert!(
        codes.contains(&Code::OK) && codes.iter().all(|it| [Code::OK, Code::TOO_MANY_REQUESTS].contains(it)),
        "{codes:?}"
    );
}
