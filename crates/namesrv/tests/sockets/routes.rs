use sprocket_protocol::Status;
use sprocket_protocol::bodies::{DataVersion, QueueData, TopicList, TopicRoute};
use sprocket_protocol::frame::{Envelope, Header, take_frame};
use sprocket_protocol::requests::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

async fn until_unrouted(client: &Client, topic: &str) {
    let wait = async {
        while client.call(route_of(topic)).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.expect("the route goes");
}

/// The body that a client of this version is sent.
async fn route_text(server: &NameServer, version: i32, request: GetRoute<'_>) -> String {
    let (mut envelope, mut bytes) = (Envelope::request(GetRoute::CODE, 1), Vec::new());
    envelope.version = version;
    envelope.write(&request, &mut bytes);
    let mut socket = TcpStream::connect(server.address()).await.unwrap();
    socket.write_all(&bytes).await.unwrap();
    bytes.clear();
    loop {
        assert_ne!(socket.read_buf(&mut bytes).await.unwrap(), 0);
        if let Some(body) = take_frame(&mut &bytes[..], &mut Header::default()).unwrap() {
            return String::from_utf8(body.to_vec()).unwrap();
        }
    }
}

fn names(list: Result<TopicList, Refusal>) -> String {
    Vec::from_iter(list.unwrap().topic_list).join(" ")
}

#[tokio::test]
async fn route_keys_are_bare_for_old_clients_and_quoted_for_new_ones() {
    let (server, broker, _directory) = start();
    broker.register("x y").await;
    let bare = concat!(
        r#"{"brokerDatas":[{"brokerAddrs":{0:"127.0.0.1:10911"},"brokerName":"a","cluster":"east","#,
        r#""enableActingMaster":false}],"filterServerTable":{},"queueDatas":[{"brokerName":"a","perm":6,"#,
        r#""readQueueNums":4,"topicSysFlag":0,"writeQueueNums":4}]}"#,
    );
    let quoted = bare.replace("{0:", r#"{"0":"#);
    for (version, standard_json_only, expected) in
        [(317, false, bare), (400, false, bare), (401, false, &quoted), (317, true, &quoted)]
    {
        assert_eq!(route_text(&server, version, GetRoute { topic: "x", standard_json_only }).await, expected);
    }
}

#[tokio::test]
async fn an_unknown_topic_gets_17_and_an_unknown_request_gets_3() {
    let (_server, client, _directory) = start();
    assert_eq!(client.call(route_of("x")).await.unwrap_err().status, Status::TOPIC_NOT_EXIST);
    assert_eq!(client.call(ListSystemTopics {}).await.unwrap_err().status, Status::REQUEST_CODE_NOT_SUPPORTED);
}

#[tokio::test]
async fn a_broker_goes_when_it_disconnects() {
    let (server, client, _directory) = start();
    let broker = Client::of(&server);
    broker.register("x y").await;
    client.call(route_of("x")).await.unwrap();
    drop(broker);
    until_unrouted(&client, "x").await;
}

#[tokio::test]
async fn a_broker_goes_when_it_is_silent_for_the_time_it_named() {
    let (_server, broker, _directory) = start();
    broker.call(RegisterBroker { heartbeat_timeout_millis: Some(20), ..master(&body("x y")) }).await.unwrap();
    until_unrouted(&broker, "x").await;
}

#[tokio::test]
async fn a_broker_goes_when_it_unregisters() {
    let (_server, broker, _directory) = start();
    broker.register("x y").await;
    let leave = UnregisterBroker { broker_name: "a", broker_address: "127.0.0.1:10911", cluster: "east", broker_id: 0 };
    broker.call(leave).await.unwrap();
    assert_eq!(broker.call(GetClusterInfo {}).await.unwrap(), Default::default());
}

#[tokio::test]
async fn a_topic_deleted_on_the_broker_alone_goes_with_the_next_registration() {
    let (_server, broker, _directory) = start();
    broker.register("x y z").await;
    broker.register("x z").await;
    assert_eq!(names(broker.call(ListTopics {}).await), "x z");
}

#[tokio::test]
async fn sixty_thousand_topics_register() {
    let (_server, broker, _directory) = start();
    let name = |n| format!("{n:0>127}");
    let body = RegistrationBody::encode(&table((0..60_000).map(|n| TopicConfig::new(&name(n), 4, 6))));
    broker.call(master(&body)).await.unwrap();
    assert_eq!(broker.call(ListTopics {}).await.unwrap().topic_list.len(), 60_000);
    assert_eq!(broker.call(route_of(&name(59_999))).await.unwrap().queue_datas[0].write_queue_nums, 4);
}

#[tokio::test]
async fn a_damaged_registration_is_refused_and_changes_nothing() {
    let (_server, broker, _directory) = start();
    broker.register("x y").await;
    let other = body("y z");
    for (request, cause) in [
        (RegisterBroker { body_checksum: 1, ..master(&other) }, "bodyCrc32"),
        (RegisterBroker { compressed: true, ..master(&other) }, "malformed"),
        (RegisterBroker { body_checksum: 0, body: b"{}", ..master(&other) }, "topicConfigSerializeWrapper"),
    ] {
        let refusal = broker.call(request).await.unwrap_err();
        assert!(refusal.remark.contains(cause), "{refusal}");
    }
    assert_eq!(names(broker.call(ListTopics {}).await), "x y");
}

#[tokio::test]
async fn a_broker_without_an_ip_address_is_shown_at_the_one_the_client_came_in_on() {
    let (_server, client, _directory) = start();
    let body = body("x y");
    let anywhere = RegisterBroker { broker_address: "0.0.0.0:7", replication_address: "[::]:8", ..master(&body) };
    assert_eq!(client.call(anywhere).await.unwrap().master_address, None);

    let slave = RegisterBroker { broker_id: 1, broker_address: "127.0.0.1:9", ..master(&body) };
    let told = client.call(slave).await.unwrap();
    assert_eq!(told.master_address.as_deref(), Some("127.0.0.1:7"));
    assert_eq!(told.master_replication_address.as_deref(), Some("127.0.0.1:8"));

    let addresses = [(0, "127.0.0.1:7".into()), (1, "127.0.0.1:9".into())].into();
    assert_eq!(client.call(route_of("x")).await.unwrap().broker_datas[0].broker_addrs, addresses);
    assert_eq!(client.call(GetClusterInfo {}).await.unwrap().broker_addr_table["a"].broker_addrs, addresses);
    let group = client.call(GetReplicaGroup { cluster: "east", broker_name: "a" }).await.unwrap();
    assert_eq!(group.broker_member_group.broker_addrs, addresses);
    assert_eq!(client.call(ListClusterAndBrokerTopics {}).await.unwrap().broker_addr.as_deref(), Some("127.0.0.1:7"));
}

#[tokio::test]
async fn a_periodic_registration_restores_a_deleted_route_but_not_wiped_writes() {
    let (_server, client, _directory) = start();
    let permission = async || client.call(route_of("x")).await.unwrap().queue_datas[0].perm;
    client.register("x y").await;
    assert_eq!(client.call(WipeWritePermission { broker_name: "a" }).await.unwrap().topics, 2);
    client.call(DeleteRoute { topic: "y", cluster: None }).await.unwrap();
    assert_eq!(names(client.call(ListTopics {}).await), "x");

    client.register("x y").await;
    assert_eq!(names(client.call(ListTopics {}).await), "x y");
    assert_eq!(permission().await, 4);
    assert_eq!(client.call(AddWritePermission { broker_name: "a" }).await.unwrap().topics, 2);
    assert_eq!(permission().await, 6);
}

#[tokio::test]
async fn a_broker_learns_whether_it_needs_to_register() {
    let (_server, broker, _directory) = start();
    let (broker_name, broker_address) = ("a", "127.0.0.1:10911");
    let compare = async |counter| {
        let version = DataVersion { counter, ..DataVersion::default() };
        let reply = broker
            .call(CompareVersion { broker_name, broker_address, cluster: "east", broker_id: 0, version })
            .await
            .unwrap();
        (reply.changed, reply.registered.map(|version| version.counter))
    };
    assert_eq!(compare(0).await, (true, None));
    broker.register("x y").await;
    broker.call(BrokerHeartbeat { broker_name, broker_address }).await.unwrap();
    assert_eq!(compare(0).await, (false, Some(0)));
    assert_eq!(compare(1).await, (true, Some(0)));
}

#[tokio::test]
async fn topics_are_listed_by_cluster_and_by_unit_flags() {
    let (_server, client, _directory) = start();
    let flagged = |flags| TopicConfig { topic_sys_flag: flags, ..TopicConfig::new(&format!("f{flags}"), 1, 6) };
    client.call(master(&RegistrationBody::encode(&table((0..4).map(flagged))))).await.unwrap();
    client.call(RegisterBroker { cluster: "west", broker_name: "b", ..master(&body("x y")) }).await.unwrap();
    let queue_datas = vec![QueueData { broker_name: "b".into(), ..QueueData::default() }];
    client.call(PutRoute { topic: "z", route: TopicRoute { queue_datas, ..TopicRoute::default() } }).await.unwrap();

    assert_eq!(names(client.call(ListClusterTopics { cluster: "west" }).await), "x y z");
    assert_eq!(names(client.call(ListClusterAndBrokerTopics {}).await), "a b east west");
    assert_eq!(names(client.call(ListUnitTopics {}).await), "f1 f3");
    assert_eq!(names(client.call(ListUnitSubscribedTopics {}).await), "f2 f3");
    assert_eq!(names(client.call(ListUnitSubscribedNonUnitTopics {}).await), "f2");
}
