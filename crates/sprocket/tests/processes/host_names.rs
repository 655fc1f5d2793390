//! Nodes that find each other by name, through the system's resolver. This needs root: each test has its own
//! `/etc/hosts`, and a network of its own in which each loopback address plays a host.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use sprocket_client::{Message, Producer};
use sprocket_protocol::Status;
use sprocket_protocol::requests::GetRoute;
use tempfile::TempDir;

use crate::access::nodes::{log, server};
use crate::cli::test_cluster::{Outcome, column};
use crate::isolation::is_isolated;
use crate::running::{Running, ask, sprocket, wait_until};

const NAME_SERVERS: &str = "ns.test:9876";

struct Network(TempDir);

impl Network {
    /// No name resolves yet.
    fn isolate() -> Option<Self> {
        let network = is_isolated(&["--net", "--mount"]).then(|| Self(tempfile::tempdir().unwrap()))?;
        assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
        let resolver = "nameserver 127.0.0.1\noptions timeout:30 attempts:5";
        for (name, text) in [("hosts", ""), ("resolv.conf", resolver)] {
            let file = network.0.path().join(name);
            fs::write(&file, text).unwrap();
            assert!(
                Command::new("mount").arg("--bind").arg(file).arg(format!("/etc/{name}")).status().unwrap().success()
            );
        }
        Some(network)
    }

    /// Each is an address, or the last number of one, and its names.
    fn name(&self, hosts: &[&str]) {
        let line = |host: &&str| if host.contains(':') { format!("{host}\n") } else { format!("127.0.0.{host}\n") };
        fs::write(self.0.path().join("hosts"), hosts.iter().map(line).collect::<String>()).unwrap();
    }

    fn start(&self, kind: &str, home: &str, host: u8, settings: &str) -> Running {
        server(sprocket(), kind, &self.0.path().join(home), &format!("bindAddress=127.0.0.{host}\n{settings}"))
    }

    fn name_server(&self, host: u8, settings: &str) -> Running {
        self.start("namesrv", &format!("ns{host}"), host, settings)
    }

    /// Freezes a server, whose connections so stay open and silent as those of a lost machine do. Copies its files.
    fn lose(&self, server: &Running, home: &str, copy: &str) {
        kill_process(Pid::from_raw(server.id() as i32).unwrap(), Signal::STOP).unwrap();
        assert!(Command::new("cp").args(["-a", home, copy]).current_dir(&self.0).status().unwrap().success());
    }
}

fn run(line: &str) -> Outcome {
    Outcome::of(sprocket().args(line.split(' ')).env("NAMESRV_ADDR", NAME_SERVERS))
}

fn get(server: &Running, role: &str, path: &str) -> String {
    let (mut stream, mut answer) =
        (TcpStream::connect(server.address(role).trim_start_matches("http://")).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\nhost: localhost\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer.split_once("\r\n\r\n").unwrap().1.to_owned()
}

/// The name servers in its metrics, each with whether it is registered there.
fn registrations(broker: &Running) -> Vec<String> {
    let metrics = get(broker, "console", "/metrics");
    metrics.lines().filter_map(|line| Some(line.split_once("name_server=\"")?.1.replace("\"}", ""))).collect()
}

async fn has_route(name_server: &Running, topic: &str) -> bool {
    let reply = ask(&name_server.connect("name server"), GetRoute { topic, standard_json_only: false }).await;
    reply.unwrap().header.status() == Status::SUCCESS
}

#[tokio::test]
async fn one_name_leads_every_kind_of_client_to_all_its_name_servers_as_they_come_and_go() {
    let Some(network) = Network::isolate() else { return };
    let broker = network.start("broker", "broker", 1, &format!("namesrvAddr={NAME_SERVERS}"));
    assert_eq!(registrations(&broker), ["ns.test:9876 0"]);
    assert_eq!(get(&broker, "console", "/readyz?exclude=namesrv"), "ok\n");
    assert!(run("cluster").errors.contains("ns.test:9876"));

    let (first, second) = (network.name_server(2, ""), network.name_server(3, ""));
    network.name(&["2 ns.test"]);
    wait_until("one", async || registrations(&broker) == ["ns.test:9876 1"]).await;
    network.name(&["2 ns.test", "3 ns.test", "::1 ns.test"]);
    wait_until("both", async || registrations(&broker) == ["127.0.0.2:9876 1", "127.0.0.3:9876 1"]).await;
    assert!(!log(&network.0.path().join("ns2")).contains("is gone"));

    assert_eq!(run("topic create orders").code, 0);
    assert!(has_route(&first, "orders").await && has_route(&second, "orders").await);
    assert_eq!(run("config set --name-servers orderMessageEnable=true --yes").code, 0);
    for home in ["ns2", "ns3"] {
        assert!(fs::read_to_string(network.0.path().join(home).join("settings")).unwrap().contains("orderMessage"));
    }
    let shown: serde_json::Value = serde_json::from_str(&get(&broker, "console", "/api/v1/cluster")).unwrap();
    assert_eq!(column(&shown["name_servers"], "address"), serde_json::json!(["127.0.0.2:9876", "127.0.0.3:9876"]));
    let producer = Producer::builder(NAME_SERVERS).build().unwrap();
    producer.send(&Message::new("orders", "first")).await.unwrap();

    // The second leaves DNS while it still runs, and a third is named before it does.
    network.name(&["2 ns.test", "4 ns.test"]);
    let expected = ["127.0.0.2:9876 1", "127.0.0.4:9876 0", "127.0.0.3:9876 1"];
    wait_until("the change", async || registrations(&broker) == expected).await;
    let findings = run("doctor").out;
    assert!(findings.contains("127.0.0.4:9876") && !findings.contains("127.0.0.2:9876"), "{findings}");

    drop((first, second));
    let _third = network.name_server(4, "");
    network.name(&["4 ns.test"]);
    wait_until("the third alone", async || registrations(&broker) == ["ns.test:9876 1"]).await;
    assert_eq!(run("topic create invoices").code, 0);
    producer.send(&Message::new("invoices", "second")).await.unwrap();
}

#[tokio::test]
async fn while_dns_hangs_the_last_addresses_serve_and_nothing_waits_for_it() {
    let Some(network) = Network::isolate() else { return };
    network.name(&["2 ns.test", "3 ns.test"]);
    let (first, _second) = (network.name_server(2, ""), network.name_server(3, ""));
    let broker = network.start("broker", "broker", 1, &format!("namesrvAddr={NAME_SERVERS}"));
    let producer = Producer::builder(NAME_SERVERS).build().unwrap();
    producer.send(&Message::new("orders", "first")).await.unwrap();

    // A lookup now takes longer than any test waits.
    let silent_dns = UdpSocket::bind("127.0.0.1:53").unwrap();
    network.name(&[]);
    drop(first);
    silent_dns.recv(&mut [0; 512]).unwrap();
    let first = network.name_server(2, "");
    wait_until("the registration", async || has_route(&first, "orders").await).await;
    producer.send(&Message::new("invoices", "second")).await.unwrap();
    assert_eq!(run("topic list -n never.test:9876;127.0.0.2:9876").code, 0);
    let threads = fs::read_dir(format!("/proc/{}/task", broker.id())).unwrap();
    let names = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("comm")).ok());
    assert_eq!(names.filter(|name| name == "dns\n").count(), 1);
    assert!(broker.terminate().success());
}

#[tokio::test]
async fn a_name_in_both_families_is_one_name_server() {
    let Some(network) = Network::isolate() else { return };
    network.name(&["1 localhost", "::1 localhost"]);
    for (number, bound) in ["127.0.0.1", "::1", "0.0.0.0"].into_iter().enumerate() {
        let _name_server = network.name_server(1, &format!("bindAddress={bound}"));
        let home = format!("broker{number}");
        let broker = network.start("broker", &home, 1, "namesrvAddr=localhost:9876");
        wait_until("readiness", async || get(&broker, "console", "/readyz") == "ok\n").await;
        assert_eq!(registrations(&broker), ["localhost:9876 1"]);
        assert!(!log(&network.0.path().join(home)).contains("cannot register"));
    }
}

#[tokio::test]
async fn tls_checks_the_name_that_was_listed() {
    let Some(network) = Network::isolate() else { return };
    network.name(&["2 ns.test other.test", "3 ns.test other.test"]);
    let (made, pem) = (rcgen::generate_simple_self_signed(["ns.test".into()]).unwrap(), network.0.path().join("pem"));
    fs::write(&pem, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    let tls = "tls.server.mode=enforcing\ntls.server.certPath=../pem\ntls.server.keyPath=../pem";
    let _servers = [2, 3].map(|host| network.name_server(host, tls));
    let settings =
        |name: &str| run(&format!("config get --name-servers listenPort --tls-trust {} -n {name}:9876", pem.display()));
    let shown = settings("ns.test");
    assert!(shown.out.contains("127.0.0.2:9876") && shown.out.contains("127.0.0.3:9876"), "{shown:?}");
    let refused = settings("other.test");
    assert!(refused.code != 0 && refused.errors.matches("certificate").count() >= 2, "{refused:?}");
}

#[tokio::test]
async fn members_and_replicas_start_before_their_names_resolve_and_are_found_at_new_addresses() {
    let Some(network) = Network::isolate() else { return };
    let member = |home: &str, number: usize, host| {
        let peers = "n0-n0.test:9877;n1-n1.test:9877;n2-n2.test:9877";
        let member = format!("enableControllerInNamesrv=true\ncontrollerDLegerPeers={peers}\nhttpPort=9875");
        network.start("namesrv", home, host, &format!("{member}\ncontrollerDLegerSelfId=n{number}"))
    };
    let replica = |home: &str, number: usize, host| {
        let common = format!("enableControllerMode=true\nnamesrvAddr={NAME_SERVERS}\ncontrollerAddr=ns.test:9877");
        network.start("broker", home, host, &format!("{common}\nbrokerName=b\nbrokerIP1=b{number}.test"))
    };
    let name = |members: [u8; 3], replicas: [u8; 2]| {
        let members = members.iter().enumerate().map(|(number, host)| format!("{host} n{number}.test ns.test"));
        let replicas = replicas.iter().enumerate().map(|(number, host)| format!("{host} b{number}.test"));
        let hosts: Vec<_> = members.chain(replicas).collect();
        network.name(&Vec::from_iter(hosts.iter().map(String::as_str)));
    };
    let has = |server: &Running, role, metric: &str, value: &str| {
        get(server, role, "/metrics").lines().any(|line| line.starts_with(metric) && line.ends_with(value))
    };
    let is_ready = |replica: &Running| get(replica, "console", "/readyz") == "ok\n";
    let (mut member_hosts, mut replica_hosts) = ([2, 3, 4], [5, 6]);
    let members = [0, 1, 2].map(|number| member(&format!("n{number}"), number, member_hosts[number]));
    let replicas = [0, 1].map(|number| replica(&format!("b{number}"), number, replica_hosts[number]));
    name(member_hosts, replica_hosts);
    wait_until("both replicas", async || replicas.iter().all(is_ready)).await;
    assert_eq!(run("send orders first").code, 0);

    // The leader has nothing to send to this follower but heartbeats.
    let lost = members.iter().position(|it| has(it, "monitoring", "sprocket_controller_is_leader", " 0")).unwrap();
    network.lose(&members[lost], &format!("n{lost}"), "moved-member");
    let moved = member("moved-member", lost, 7);
    member_hosts[lost] = 7;
    name(member_hosts, replica_hosts);
    wait_until("the member", async || has(&moved, "monitoring", "sprocket_controller_caught_up", " 1")).await;
    wait_until("its routes", async || has_route(&moved, "orders").await).await;

    // The master is lost, returns elsewhere, and is made master again. So its slave must find the new address.
    let lost = replicas.iter().position(|it| has(it, "console", "sprocket_role", "\"master\"} 1")).unwrap();
    network.lose(&replicas[lost], &format!("b{lost}"), "moved-replica");
    let moved = replica("moved-replica", lost, 8);
    replica_hosts[lost] = 8;
    name(member_hosts, replica_hosts);
    let (stayed, is_master) = (&replicas[1 - lost], |it| has(it, "console", "sprocket_role", "\"master\"} 1"));
    wait_until("the failover", async || is_master(stayed) && is_ready(&moved)).await;
    wait_until("the hand-over", async || is_master(&moved) || run("cluster transfer b").code == 0).await;
    wait_until("the slave", async || has(&moved, "console", "sprocket_replica_in_sync", " 1")).await;
    assert_eq!(run("send orders second").code, 0);
}

#[tokio::test]
async fn a_connection_to_a_machine_that_has_vanished_is_given_up() {
    let Some(network) = Network::isolate() else { return };
    let name_server = network.name_server(2, "");
    let link = name_server.connect("name server");
    let peer = link.peer().await.unwrap();
    assert!(Command::new("ip").args(["link", "set", "lo", "down"]).status().unwrap().success());
    peer.notify(&GetRoute { topic: "t", standard_json_only: false }).unwrap();
    wait_until("the connection's end", async || peer.is_closed()).await;
}
