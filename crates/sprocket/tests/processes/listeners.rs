//! Named listeners, and the addresses that each client is told.

use std::fs::File;
use std::io::Write;
use std::net::TcpStream;
use std::path::Path;

use sprocket_broker_grpc::proto::Code;
use sprocket_protocol::Status;
use sprocket_protocol::bodies::{ClusterInfo, MASTER_ID, TopicList, TopicRoute};
use sprocket_protocol::requests::{
    GetAllConsumerOffsets, GetBrokerSettings, GetClusterInfo, GetRoute, ListTopicsOfGroup, UnregisterBroker,
};

use crate::cli::test_cluster::{Outcome, TestCluster};
use crate::grpc_client::{Client, route_query};
use crate::reserved_port::reserved_port;
use crate::running::{Running, ask, serve, sprocket, wait_until};

const OUTSIDE: &str = "name server's listener outside";

fn start(directory: &Path, settings: &str) -> Running {
    let arguments = ["--topic", "t", "--namesrv-listeners", "outside://:0,other://:0"];
    Running::start(serve(directory, settings).args(arguments))
}

/// It must be the same in a route and in the list of brokers.
async fn address_told(server: &Running, role: &str) -> String {
    let link = server.connect(role);
    let route = ask(&link, GetRoute { topic: "t", standard_json_only: false }).await.unwrap();
    let in_route = route.success::<TopicRoute>().unwrap().broker_datas.remove(0);
    let cluster: ClusterInfo = ask(&link, GetClusterInfo {}).await.unwrap().success().unwrap();
    assert_eq!(cluster.broker_addr_table["broker-a"], in_route);
    in_route.broker_addrs[&MASTER_ID].clone()
}

#[tokio::test]
async fn a_client_is_told_the_addresses_of_the_listener_that_it_came_in_on() {
    let directory = tempfile::tempdir().unwrap();
    let server = start(directory.path(), "listeners=outside://:0\nadvertisedListeners=outside://mq.example:30911");
    assert_eq!(address_told(&server, OUTSIDE).await, "mq.example:30911");
    assert_eq!(address_told(&server, "name server").await, server.address("broker"));
    assert_eq!(address_told(&server, "name server's listener other").await, server.address("broker"));

    for (role, address) in [("broker's listener outside", "mq.example:30911"), ("broker", server.address("broker"))] {
        let topics = ask(&server.connect(role), ListTopicsOfGroup { group: "g" }).await.unwrap();
        assert_eq!(topics.success::<TopicList>().unwrap().broker_addr.unwrap(), address);
    }
}

#[tokio::test]
async fn a_listener_that_is_not_advertised_is_told_as_it_is_bound_and_serves_clients() {
    let directory = tempfile::tempdir().unwrap();
    let server = start(directory.path(), "listeners=outside://127.0.0.2:0");
    assert_eq!(address_told(&server, OUTSIDE).await, server.address("broker's listener outside"));
    let run = |line: &str| Outcome::of(sprocket().args(line.split(' ')).env("NAMESRV_ADDR", server.address(OUTSIDE)));
    assert_eq!(run("send t hello").code, 0);
    assert_eq!(run("consume t --group g --from first --count 1").out, "hello\n");
}

#[tokio::test]
async fn a_named_listener_cannot_change_which_brokers_are_registered() {
    let directory = tempfile::tempdir().unwrap();
    let server = start(directory.path(), "");
    let broker_address = server.address("broker");
    let request = UnregisterBroker { broker_name: "broker-a", broker_address, cluster: "DefaultCluster", broker_id: 0 };
    let refusal = ask(&server.connect(OUTSIDE), request).await.unwrap().refusal();
    assert!(refusal.status == Status::NO_PERMISSION && refusal.remark.contains("listenPort"), "{refusal:?}");
    assert_eq!(address_told(&server, "name server").await, broker_address);
}

#[test]
fn doctor_names_the_listener_whose_address_does_not_work() {
    let directory = tempfile::tempdir().unwrap();
    let advertised = format!("advertisedListeners=outside://127.0.0.1:{}", reserved_port());
    let server = start(directory.path(), &format!("listeners=outside://:0\n{advertised}"));
    let outcome = Outcome::of(sprocket().args(["doctor", "-n", server.address(OUTSIDE)]));
    assert!(outcome.out.contains("listener outside") && outcome.out.contains("advertisedListeners"), "{outcome:?}");
}

#[test]
fn a_misspelt_listener_stops_start_up() {
    let directory = tempfile::tempdir().unwrap();
    let settings = "listeners=outside://:0\nadvertisedListeners=outsde://mq.example:1";
    let outcome = Outcome::of(&mut serve(directory.path(), settings));
    assert!(outcome.code == 1 && outcome.errors.contains("listener outsde"), "{outcome:?}");
}

#[tokio::test]
async fn a_broker_registers_the_address_that_its_command_line_gives() {
    let cluster = TestCluster::new(&[]);
    let settings = "brokerName=a\nbindAddress=127.0.0.1\nlistenPort=0\nstorePathRootDir=store";
    std::fs::write(cluster.directory.path().join("broker.conf"), settings).unwrap();
    let mut command = cluster.command("broker -c broker.conf --advertise 127.0.0.9:30911");
    let _broker = Running::start(command.current_dir(cluster.directory.path()));
    let known = ask(&cluster.name_server.connect("name server"), GetClusterInfo {}).await.unwrap();
    let known: ClusterInfo = known.success().unwrap();
    assert_eq!(known.broker_addr_table["a"].broker_addrs[&MASTER_ID], "127.0.0.9:30911");
}

#[tokio::test]
async fn a_nodes_address_gives_no_rights_on_a_named_listener() {
    let directory = tempfile::tempdir().unwrap();
    let accounts = directory.path().join("acl.yml");
    std::fs::write(&accounts, "accounts:\n  - {accessKey: operator, secretKey: operator-key, admin: true}\n").unwrap();
    let access = format!("aclEnable=true\naclFile={}\nclusterAllowedAddresses=127.0.0.1", accounts.display());
    let server = start(directory.path(), &format!("listeners=outside://:0\n{access}"));
    for (role, expected) in [("broker", Status::SUCCESS), ("broker's listener outside", Status::NO_PERMISSION)] {
        assert_eq!(ask(&server.connect(role), GetAllConsumerOffsets {}).await.unwrap().header.status(), expected);
    }
}

#[tokio::test]
async fn a_trusted_address_waives_no_key_on_a_named_listener_in_either_protocol() {
    let directory = tempfile::tempdir().unwrap();
    let accounts = directory.path().join("acl.yml");
    std::fs::write(&accounts, "globalWhiteRemoteAddresses: [127.0.0.1]\n").unwrap();
    let server =
        start(directory.path(), &format!("listeners=outside://:0\naclEnable=true\naclFile={}", accounts.display()));
    for (role, is_let_in) in [("broker", true), ("broker's listener outside", false)] {
        let status = ask(&server.connect(role), GetBrokerSettings {}).await.unwrap().header.status();
        assert_eq!(status, if is_let_in { Status::SUCCESS } else { Status::NO_PERMISSION }, "{role}");
        let client = Client::connect(server.address(role).parse().unwrap(), "c").await;
        assert_eq!(client.code("QueryRoute", &route_query("t")).await == Code::OK, is_let_in, "{role}");
    }
}

#[tokio::test]
async fn the_log_names_a_missing_listener_and_the_setting_that_a_proxy_needs() {
    let directory = tempfile::tempdir().unwrap();
    let (log, mut command) = (directory.path().join("log"), serve(directory.path(), ""));
    let server =
        Running::start(command.args(["--namesrv-listeners", "outside://:0"]).stderr(File::create(&log).unwrap()));
    let mut proxy = TcpStream::connect(server.address("broker")).unwrap();
    proxy.write_all(b"PROXY TCP4 10.1.2.3 10.0.0.1 5000 10911\r\n").unwrap();
    for expected in ["\"broker-a\" has no listener outside", "not in proxyProtocolAddresses"] {
        wait_until(expected, async || std::fs::read_to_string(&log).unwrap().contains(expected)).await;
    }
}
