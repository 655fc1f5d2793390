use sprocket_broker_grpc::proto::*;

use crate::client::*;
use crate::cluster::{Cluster, Node};

const ACCOUNTS: &str = "
accounts:
- { accessKey: operator, secretKey: operator-key, admin: true }
- { accessKey: limited, secretKey: limited-key, topicPerms: [ours=PUB|SUB, outbox=PUB, inbox=SUB], groupPerms: [we=SUB] }
";

async fn secured(cluster: &Cluster, name: &str, accounts: &str) -> Node {
    let file = cluster.directory.path().join(format!("{name}.yml"));
    std::fs::write(&file, accounts).unwrap();
    cluster.broker(name, &format!("aclEnable=true\naclFile={}\nchannelExpiredTimeout=600", file.display())).await
}

/// Each call but Telemetry, about this topic and group, with whether it publishes, subscribes and joins.
fn calls(topic_name: &str, group_name: &str) -> Vec<(&'static str, Vec<u8>, [bool; 3])> {
    use prost::Message;
    let (topic, group) = (|| Resource::named(topic_name), || Resource::named(group_name));
    let (publishes, consumes, joins) = ([true, false, false], [false, true, true], [false, false, true]);
    let endpoints = route_query("").endpoints;
    let messages = vec![plain("ours", "x"), plain(topic_name, "x")];
    vec![
        ("SendMessage", SendMessageRequest { messages }.encode_to_vec(), publishes),
        ("EndTransaction", EndTransactionRequest { topic: topic(), ..Default::default() }.encode_to_vec(), publishes),
        ("RecallMessage", RecallMessageRequest { topic: topic(), ..Default::default() }.encode_to_vec(), publishes),
        ("QueryRoute", route_query(topic_name).encode_to_vec(), [false; 3]),
        (
            "QueryAssignment",
            QueryAssignmentRequest { topic: topic(), group: group(), endpoints }.encode_to_vec(),
            consumes,
        ),
        ("ReceiveMessage", receiving(group_name, topic_name, "a").encode_to_vec(), consumes),
        ("AckMessage", AckMessageRequest { topic: topic(), group: group(), entries: vec![] }.encode_to_vec(), consumes),
        (
            "ChangeInvisibleDuration",
            ChangeInvisibleDurationRequest { topic: topic(), group: group(), ..Default::default() }.encode_to_vec(),
            consumes,
        ),
        (
            "ForwardMessageToDeadLetterQueue",
            ForwardMessageToDeadLetterQueueRequest { topic: topic(), group: group(), ..Default::default() }
                .encode_to_vec(),
            consumes,
        ),
        (
            "SyncLiteSubscription",
            SyncLiteSubscriptionRequest { topic: topic(), group: group() }.encode_to_vec(),
            consumes,
        ),
        ("Heartbeat", HeartbeatRequest { group: Some(group()) }.encode_to_vec(), joins),
        ("NotifyClientTermination", NotifyClientTerminationRequest { group: Some(group()) }.encode_to_vec(), joins),
    ]
}

async fn is_denied(client: &Client, call: &str, request: &[u8]) -> bool {
    let mut stream = client.open(call).await;
    _ = stream.requests.send_data(frame(request), true);
    Code(stream.next::<StatusResponse>().await.unwrap().status.code) == Code::UNAUTHORIZED
}

#[tokio::test]
async fn every_call_needs_a_signature_and_the_rights_to_what_it_names() {
    let cluster = Cluster::start();
    let node = secured(&cluster, "a", ACCOUNTS).await;
    let (unsigned, limited) = (node.client("c").await, node.client("c").await.signed_as("limited"));
    let forged = Client { keys: Some(("limited".into(), "guessed".into())), ..node.client("c").await };
    for (topic, group, [publishes, subscribes, joins]) in [
        ("ours", "we", [true, true, true]),
        ("outbox", "we", [true, false, true]),
        ("inbox", "we", [false, true, true]),
        ("ours", "they", [true, true, false]),
        ("theirs", "we", [false, false, true]),
    ] {
        for (call, request, needs) in calls(topic, group) {
            let lacks = needs.into_iter().zip([publishes, subscribes, joins]).any(|(needs, has)| needs && !has);
            let is_expected = lacks || call == "QueryRoute" && !publishes && !subscribes;
            assert_eq!(is_denied(&limited, call, &request).await, is_expected, "{call} {topic} {group}");
            assert!(is_denied(&unsigned, call, &request).await && is_denied(&forged, call, &request).await, "{call}");
        }
        for (settings, is_allowed) in
            [(producer_of(&[topic]), publishes), (consumer_of(group, topic), subscribes && joins)]
        {
            assert_eq!(limited.join(settings.clone()).await.1.is_some(), is_allowed, "{topic} {group}");
            assert_eq!(unsigned.join(settings).await.0.grpc_status.as_deref(), Some("7"));
        }
    }
    let declared = include_str!("../../src/calls/mod.rs")
        .lines()
        .filter(|line| line.trim().starts_with('"') && line.contains("\" => "));
    assert_eq!(declared.count(), calls("t", "g").len() + 1, "a call is missing from this test");
}

#[tokio::test]
async fn a_forwarded_call_is_judged_by_the_other_brokers_accounts_too() {
    let cluster = Cluster::start();
    let (near, far) = (
        secured(&cluster, "a", ACCOUNTS).await,
        secured(&cluster, "b", &ACCOUNTS.replace("outbox=PUB", "outbox=SUB")).await,
    );
    far.put_topic("ours", 1, None).await;
    far.put_topic("outbox", 1, None).await;
    let client = near.client("c").await.signed_as("limited");
    client.send(plain("ours", "x")).await;
    assert_eq!(client.ack("we", &client.receive(&receiving("we", "ours", "b")).await[0]).await, Code::OK);
    assert_eq!(Code(client.try_send(plain("outbox", "x")).await.status.code), Code::FORBIDDEN);
}

#[tokio::test]
async fn a_telemetry_stream_ends_when_its_account_loses_the_right() {
    let cluster = Cluster::start();
    let node = secured(&cluster, "a", ACCOUNTS).await;
    let client = node.client("c").await.signed_as("limited");
    let (mut telemetry, settings) = client.join(consumer_of("we", "inbox")).await;
    assert!(settings.is_some());
    std::fs::write(cluster.directory.path().join("a.yml"), ACCOUNTS.replace("inbox=SUB", "inbox=DENY")).unwrap();
    assert_eq!((telemetry.next::<()>().await, telemetry.grpc_status.as_deref()), (None, Some("7")));
}

#[tokio::test]
async fn a_plain_client_is_told_that_tls_is_enforced() {
    let cluster = Cluster::start();
    let node = cluster.broker("a", "tls.server.mode=enforcing").await;
    let StatusResponse { status } = node.client("c").await.call("QueryRoute", &route_query("orders")).await;
    assert!(Code(status.code) == Code::FORBIDDEN && status.message.contains("only TLS"), "{status:?}");
}
