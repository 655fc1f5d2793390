//! The ports that gRPC clients dial, and what operators see of those clients.

use std::fs;
use std::net::TcpListener;

use serde_json::json;
use sprocket_broker_grpc::proto::{Code, Property};

use crate::cli::test_cluster::{Outcome, TestCluster, column};
use crate::grpc_client::{Client, consumer_of, plain, producer_of, route_query};
use crate::running::{Running, serve, sprocket, wait_until};

async fn dial(server: &Running, role: &str, client_id: &str) -> Client {
    Client::connect(server.address(role).parse().unwrap(), client_id).await
}

#[tokio::test]
async fn serve_opens_the_port_that_it_is_given_and_creates_topics() {
    let directory = tempfile::tempdir().unwrap();
    let server = Running::start(serve(directory.path(), "").args(["--grpc-port", "0"]));
    assert_ne!(server.address("gRPC"), server.address("broker"));
    for (role, topic) in [("gRPC", "one"), ("broker", "two")] {
        let client = dial(&server, role, "c").await;
        assert_eq!(client.code("QueryRoute", &route_query(topic)).await, Code::OK);
        client.send(plain(topic, "hello")).await;
    }
}

#[test]
fn a_port_that_was_asked_for_must_be_free() {
    let (directory, taken) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = taken.local_addr().unwrap().port().to_string();
    let outcome = Outcome::of(serve(directory.path(), "").args(["--grpc-port", &port]));
    assert!(outcome.code == 1 && outcome.errors.contains(&port), "{outcome:?}");
}

#[tokio::test]
async fn a_broker_follows_the_file_of_apaches_proxy_and_creates_no_topic() {
    let cluster = TestCluster::new(&[]);
    let home = cluster.directory.path();
    let proxy = json!({ "grpcServerPort": 0, "namesrvAddr": cluster.address(), "userPropertyMaxNum": 1 });
    fs::write(home.join("proxy.json"), proxy.to_string()).unwrap();
    fs::write(home.join("broker.conf"), "bindAddress=127.0.0.1\nlistenPort=0\nstorePathRootDir=store").unwrap();
    let arguments = ["broker", "-c", "broker.conf", "--enable-proxy", "-pc", "proxy.json"];
    let broker = Running::start(sprocket().args(arguments).current_dir(home));

    let client = dial(&broker, "gRPC", "c").await;
    assert_eq!(client.code("QueryRoute", &route_query("t")).await, Code::TOPIC_NOT_FOUND);
    cluster.ok("topic create t");
    wait_until("a route", async || client.code("QueryRoute", &route_query("t")).await == Code::OK).await;
    let mut message = plain("t", "hello");
    message.user_properties = ["a", "b"].map(|name| Property { name: name.into(), value: "x".into() }).into();
    assert_eq!(Code(client.try_send(message).await.status.code), Code::MESSAGE_PROPERTIES_TOO_LARGE);
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_show_in_the_command_line_the_console_and_the_metrics() {
    let cluster = TestCluster::new(&["a"]);
    cluster.ok("topic create t --queues 1");
    let mut joined = Vec::new();
    for (id, settings) in [("one", consumer_of("g", "t")), ("two", consumer_of("g", "t")), ("p", producer_of(&["t"]))] {
        let client = dial(&cluster.brokers[0], "broker", id).await;
        joined.push((client.join(settings).await, client));
    }
    let members = || cluster.run("group members g --json");
    wait_until("both members", async || members().out.matches("client_id").count() == 2).await;
    let members = members().json();
    assert_eq!(
        [column(&members, "client_id"), column(&members, "is_grpc")],
        [json!(["one", "two"]), json!([true, true])]
    );
    assert!(cluster.ok("group members g").contains("5.2.2, gRPC"));
    assert_eq!(cluster.console_page("/group?name=g").matches("5.2.2, gRPC").count(), 2);
    for (name, count) in [("consumer", " 2"), ("producer", " 1")] {
        let is_counted = |line: &str| {
            line.starts_with(&format!("rocketmq_{name}_connections{{"))
                && line.contains(r#"protocol_type="grpc""#)
                && line.ends_with(count)
        };
        wait_until(name, async || cluster.console_page("/metrics").lines().any(is_counted)).await;
    }

    // They share the one queue, so neither is idle.
    assert_eq!(cluster.ok("doctor --disk-limit 100"), "Found nothing wrong.\n");
    cluster.ok("topic create u");
    let stray = dial(&cluster.brokers[0], "broker", "stray").await;
    let _stream = stray.join(consumer_of("g", "u")).await;
    wait_until("a finding", async || cluster.run("doctor --disk-limit 100").out.contains("stray")).await;
}
