//! Who may act as a node where access control is on and nothing else is set.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use sprocket_protocol::Status;
use sprocket_protocol::requests::{GetClusterInfo, ReportReplica};
use sprocket_protocol::{Content, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::reserved_port::reserved_port;
use crate::running::{PATIENCE, Running, ask, sprocket, wait_until};

const ACCOUNTS: &str = "accounts: [{accessKey: operator, secretKey: operator-key, admin: true}]";
const TRUSTING: &str = "globalWhiteRemoteAddresses: [127.0.0.1]";
/// What Apache's slave opens with: the offset from which it wants the log.
pub(super) const FROM_THE_START: [u8; 8] = [0; 8];

/// `sprocket broker` or `sprocket namesrv`, with its files and its log in `home`.
pub(crate) fn server(mut command: Command, kind: &str, home: &Path, settings: &str) -> Running {
    fs::create_dir_all(home).unwrap();
    let paths = if kind == "broker" { "storePathRootDir=store" } else { "kvConfigPath=kv\ncontrollerStorePath=raft" };
    fs::write(home.join("settings"), format!("{paths}\n{settings}")).unwrap();
    let log = File::create(home.join("log")).unwrap();
    Running::start(command.args([kind, "-c", "settings"]).current_dir(home).stderr(log))
}

pub(crate) fn log(home: &Path) -> String {
    fs::read_to_string(home.join("log")).unwrap()
}

/// The first bytes that come back; none if the connection is closed instead.
pub(super) async fn first_answer(address: &str, opening: &[u8]) -> Vec<u8> {
    let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), Vec::with_capacity(4096));
    let exchange = async { stream.write_all(opening).await.and(stream.read_buf(&mut answer).await) };
    timeout(PATIENCE, exchange).await.unwrap().ok();
    answer
}

fn on_loopback(kind: &str, home: &Path, settings: &str) -> Running {
    server(sprocket(), kind, home, &format!("bindAddress=127.0.0.1\nlistenPort=0\n{settings}"))
}

fn with_accounts(directory: &Path) -> String {
    fs::write(directory.join("accounts.yml"), ACCOUNTS).unwrap();
    "aclEnable=true\naclFile=../accounts.yml".into()
}

async fn registered(name_server: &Running) -> usize {
    let reply = ask(&name_server.connect("name server"), GetClusterInfo {}).await.unwrap();
    let cluster = <GetClusterInfo as Request>::Reply::read(&reply.header, &reply.body).unwrap();
    cluster.broker_addr_table.values().map(|group| group.broker_addrs.len()).sum()
}

#[tokio::test]
async fn a_lone_broker_registers_but_gives_its_log_only_to_a_known_node_and_says_why() {
    let directory = tempfile::tempdir().unwrap();
    let home = |name| directory.path().join(name);
    let name_server = on_loopback("namesrv", &home("namesrv"), "");
    let common = format!("{}\nnamesrvAddr={}", with_accounts(directory.path()), name_server.address("name server"));
    let master = on_loopback("broker", &home("master"), &common);
    wait_until("the registration", async || registered(&name_server).await == 1).await;

    let port: u16 = master.address("broker").rsplit_once(':').unwrap().1.parse().unwrap();
    let replication = format!("127.0.0.1:{}", port + 1);
    for _ in 0..20 {
        assert_eq!(first_answer(&replication, &FROM_THE_START).await, b"");
    }
    assert_eq!(log(&home("master")).matches("127.0.0.1 is not known as a node").count(), 1);
    let _slave = on_loopback("broker", &home("slave"), &format!("{common}\nbrokerRole=SLAVE\nbrokerId=1"));
    wait_until("the slave to be told", async || log(&home("slave")).contains("list it in clusterAllowedAddresses"))
        .await;

    fs::write(home("accounts.yml"), TRUSTING).unwrap();
    wait_until("a trusted address to get in", async || !first_answer(&replication, &FROM_THE_START).await.is_empty())
        .await;
}

#[tokio::test]
async fn a_name_server_and_its_controller_admit_only_known_nodes_and_say_why() {
    let directory = tempfile::tempdir().unwrap();
    let home = |name| directory.path().join(name);
    let port = reserved_port();
    let member =
        format!("enableControllerInNamesrv=true\ncontrollerDLegerPeers=n0-127.0.0.1:{port}\ncontrollerDLegerSelfId=n0");
    let name_server =
        on_loopback("namesrv", &home("namesrv"), &format!("{}\n{member}", with_accounts(directory.path())));
    let controller = name_server.connect("controller");
    let peer = controller.peer().await.unwrap();
    let is_refused = async || {
        peer.exchange(ReportReplica::CODE, &(), PATIENCE).await.unwrap().header.status() == Status::NO_PERMISSION
    };
    assert!(is_refused().await);

    let _broker =
        on_loopback("broker", &home("broker"), &format!("namesrvAddr={}", name_server.address("name server")));
    for side in ["broker", "namesrv"] {
        wait_until("the reason", async || log(&home(side)).contains("list it in clusterAllowedAddresses")).await;
    }
    assert_eq!(registered(&name_server).await, 0);

    fs::write(home("accounts.yml"), TRUSTING).unwrap();
    wait_until("the registration", async || registered(&name_server).await == 1).await;
    assert!(!is_refused().await);
    fs::write(home("accounts.yml"), ACCOUNTS).unwrap();
    wait_until("the trust to end on an open connection", is_refused).await;
}
