//! Who is served without access control. This needs root, for two network namespaces that are joined to nothing else.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use sprocket_access::{AllowList, Cluster, Secret};
use sprocket_protocol::Status;
use sprocket_protocol::requests::{GetClusterInfo, GetControllerStatus, GetRuntimeInfo};
use sprocket_remoting::{Link, Transport};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::nodes::{FROM_THE_START, first_answer, log, server};
use crate::isolation::is_isolated;
use crate::running::{PATIENCE, Running, ask, wait_until};

const SERVER: &str = "198.51.100.1";
const SERVER_V6: &str = "[2001:db8:1::1]";
const NEIGHBOUR: &str = "198.51.100.2";
const OUTSIDER: &str = "203.0.113.7";
const LISTED: &str = "203.0.113.8";

/// The servers' namespace, which lasts as long as this process in it.
struct Host(Child);

/// Runs the calling test again in a new namespace, and returns the servers' one there.
async fn isolate() -> Option<Host> {
    if !is_isolated(&["--net"]) {
        return None;
    }
    let host = Host(Command::new("unshare").args(["--net", "cat"]).stdin(Stdio::piped()).spawn().unwrap());
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
    wait_until("the namespace", async || namespace(&host.0.id().to_string()) != namespace("self")).await;
    ip(Command::new("ip"), &format!("link add clients type veth peer name servers netns {}", host.0.id()));
    for line in [
        "link set clients up",
        "address add 198.51.100.2/24 dev clients",
        "address add 2001:db8:1::2/64 dev clients nodad",
    ] {
        ip(Command::new("ip"), line);
    }
    for line in [
        "link set lo up",
        "link set servers up",
        "address add 198.51.100.1/24 dev servers",
        "address add 2001:db8:1::1/64 dev servers nodad",
        "route add default via 198.51.100.2",
        "-6 route add default via 2001:db8:1::2",
    ] {
        ip(host.command("ip"), line);
    }
    Some(host)
}

fn ip(mut command: Command, line: &str) {
    assert!(command.args(line.split(' ')).status().unwrap().success(), "ip {line}");
}

/// Connections are made from this address from now on. Returns the servers' address in its family.
fn come_from(address: &str) -> &'static str {
    let (server, options) = if address.contains(':') { (SERVER_V6, " nodad") } else { (SERVER, "") };
    ip(Command::new("ip"), &format!("address replace {address} dev clients{options}"));
    ip(Command::new("ip"), &format!("route replace {} dev clients src {address}", server.trim_matches(['[', ']'])));
    server
}

impl Host {
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.0.id().to_string(), program]);
        command
    }

    /// A name server with a controller, and a broker, on their usual ports of every address.
    fn start(&self, directory: &Path, settings: &str) -> [Running; 2] {
        let member =
            "enableControllerInNamesrv=true\ncontrollerDLegerPeers=n0-127.0.0.1:9877\ncontrollerDLegerSelfId=n0";
        [("namesrv", member), ("broker", "namesrvAddr=127.0.0.1:9876")].map(|(kind, own)| {
            server(
                self.command(env!("CARGO_BIN_EXE_sprocket")),
                kind,
                &directory.join(kind),
                &format!("{own}\n{settings}"),
            )
        })
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// For the main, VIP, name server's and controller's ports, whether the answer names the setting.
async fn refusals(server: &str, transport: &Transport) -> Vec<bool> {
    let codes = [GetRuntimeInfo::CODE, GetRuntimeInfo::CODE, GetClusterInfo::CODE, GetControllerStatus::CODE];
    let mut refusals = Vec::new();
    for (port, code) in [10911, 10909, 9876, 9877].into_iter().zip(codes) {
        let link = Link::new(format!("{server}:{port}"), Arc::new(())).over(transport);
        let reply = link.peer().await.unwrap().exchange(code, &(), PATIENCE).await.unwrap().header;
        assert_eq!(reply.status() == Status::NO_PERMISSION, reply.remark().contains("allowedAddresses"), "{reply:?}");
        refusals.push(reply.status() == Status::NO_PERMISSION);
    }
    refusals
}

async fn get(server: &str, path: &str) -> String {
    let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n");
    String::from_utf8_lossy(&first_answer(&format!("{server}:10910"), request.as_bytes()).await).into()
}

#[tokio::test]
async fn every_port_serves_private_nearby_and_listed_addresses_and_tells_the_others_why_not() {
    let Some(host) = isolate().await else { return };
    let directory = tempfile::tempdir().unwrap();
    let _servers =
        host.start(directory.path(), &format!("allowedAddresses={LISTED}\nmetricsAllowedAddresses=203.0.113.9"));
    let served = [NEIGHBOUR, LISTED, "10.9.9.9", "100.64.0.9", "2001:db8:1::2", "fd00::9"].map(|from| (from, false));
    for (from, is_refused) in [(OUTSIDER, true), ("2001:db8:2::7", true)].into_iter().chain(served) {
        let server = come_from(from);
        assert_eq!(refusals(server, &Transport::default()).await, [is_refused; 4], "{from}");
        for path in ["/healthz", "/metrics", "/"] {
            assert_eq!(get(server, path).await.contains("allowedAddresses"), is_refused, "{from} {path}");
        }
        let replication = format!("{server}:10912");
        assert_eq!(first_answer(&replication, &FROM_THE_START).await.is_empty(), is_refused, "{from}");
        if is_refused {
            let told_as_sprocket = first_answer(&replication, &(-1_i64).to_be_bytes()).await;
            assert!(String::from_utf8_lossy(&told_as_sprocket).contains("allowedAddresses"), "{from}");
        }
        for kind in ["broker", "namesrv"] {
            let lines = log(&directory.path().join(kind)).matches(&format!("{from} is outside")).count();
            assert_eq!(lines > 0, is_refused, "{from} in the log of the {kind}");
        }
    }
    let server = come_from("203.0.113.9");
    assert!(get(server, "/metrics").await.starts_with("HTTP/1.1 200"));
    assert!(get(server, "/healthz").await.starts_with("HTTP/1.1 403"));
}

#[tokio::test]
async fn an_outsider_stays_only_if_it_is_a_node_or_access_is_controlled() {
    const SECRET: &str = "ours-0123456789abcdef";
    let Some(host) = isolate().await else { return };
    let directory = tempfile::tempdir().unwrap();
    let servers = host.start(directory.path(), &format!("clusterSecret={SECRET}\nclusterAllowedAddresses={LISTED}"));
    assert_eq!(refusals(come_from(LISTED), &Transport::default()).await, [false; 4]);
    let node =
        Transport { cluster: Cluster::new(Some(Secret::new(SECRET)), AllowList::default()), ..Transport::default() };
    assert_eq!(refusals(come_from(OUTSIDER), &node).await, [false; 4]);

    let main = format!("{SERVER}:10911");
    let (link, mut silent) = (Link::new(&main, Arc::new(())).over(&node), Vec::new());
    let proved = link.peer().await.unwrap();
    for _ in 0..100 {
        silent.push(TcpStream::connect(&main).await.unwrap());
    }
    // Sooner than an idle connection is closed.
    for mut stream in silent {
        assert_eq!(timeout(PATIENCE, stream.read(&mut [0])).await.unwrap().unwrap(), 0);
    }
    proved.call(&GetRuntimeInfo {}, PATIENCE).await.unwrap();

    drop(servers);
    fs::write(directory.path().join("accounts.yml"), format!("globalWhiteRemoteAddresses: [127.0.0.1, {LISTED}]"))
        .unwrap();
    let _servers = host.start(directory.path(), "aclEnable=true\naclFile=../accounts.yml");
    let reply = ask(&Link::new(&main, Arc::new(())), GetRuntimeInfo {}).await.unwrap();
    assert!(reply.header.remark().contains("not signed"), "{reply:?}");
    assert!(get(SERVER, "/healthz").await.starts_with("HTTP/1.1 200"));
}
