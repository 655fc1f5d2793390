//! The commands that talk to the controller. It is real, and its replicas are fakes that only report.

use std::time::Duration;

use sprocket_controller::Client;
use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::{LogEnd, Proposal, Report};
use tokio::task::JoinHandle;

use super::test_cluster::{Outcome, TestCluster, cells};
use crate::reserved_port::reserved_port;
use crate::running::{Running, sprocket, wait_until};

pub(crate) fn cluster_with_controller() -> TestCluster {
    let directory = tempfile::tempdir().unwrap();
    let port = reserved_port();
    let (file, home) = (directory.path().join("namesrv.conf"), directory.path().display());
    let settings = format!(
        "bindAddress=127.0.0.1\nlistenPort=0\nlisteners=outside://:0\n\
         kvConfigPath={home}/kv.json\nenableControllerInNamesrv=true\n\
         controllerDLegerPeers=n0-127.0.0.1:{port}\ncontrollerDLegerSelfId=n0\ncontrollerStorePath={home}/new/raft"
    );
    std::fs::write(&file, settings).unwrap();
    let name_server = Running::start(sprocket().args(["namesrv", "-c"]).arg(file));
    TestCluster { name_server, brokers: Vec::new(), directory }
}

/// As a master, it takes replica 2 into the set, never replica 3, and resigns when it is asked to.
async fn replica(cluster: &TestCluster, id: u64, offset: u64) -> JoinHandle<()> {
    let client = Client::new(&[cluster.name_server.address("controller").to_owned()], &Default::default());
    let (address, log) = (format!("mq{id}:1"), LogEnd { epoch: 0, offset: LogOffset(offset) });
    let (group, store, replication_address) = ("a".into(), address.clone(), address.clone());
    let mut report = Report { group, store, run: 1, address, replication_address, log, ..Report::default() };
    wait_until("the join", async || client.report(&report).await.is_ok()).await;
    tokio::spawn(async move {
        loop {
            if let Ok(told) = client.report(&report).await {
                let leads = told.master.is_some_and(|master| master.id == id);
                let proposal = Proposal { version: told.version, added: [(2, 1)].into(), ..Proposal::default() };
                report.proposal = (leads && id == 1 && !told.in_sync.contains(&2)).then_some(proposal);
                report.resigns = (leads && told.successor.is_some()).then_some(told.epoch);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
}

/// The fakes run on this thread meanwhile.
async fn run(cluster: &TestCluster, line: &str) -> Outcome {
    let mut command = cluster.command(line);
    tokio::task::spawn_blocking(move || Outcome::of(&mut command)).await.unwrap()
}

/// On a loaded machine a fake may seem silent for a moment, so each outcome is waited for.
async fn expect(cluster: &TestCluster, line: &str, code: i32, words: &str) {
    let holds = async || {
        let outcome = run(cluster, line).await;
        let said: Vec<_> = cells(&outcome.out).iter().map(|row| row.join(" ")).collect();
        outcome.code == code && (said.iter().any(|row| row.contains(words)) || outcome.errors.contains(words))
    };
    wait_until(&format!("{line} to say {words}"), holds).await;
}

#[tokio::test]
async fn an_operator_hands_over_forces_and_forgets() {
    let cluster = cluster_with_controller();
    let replicas = [replica(&cluster, 1, 900).await, replica(&cluster, 2, 800).await, replica(&cluster, 3, 100).await];
    // The fakes do not register with the name server.
    expect(&cluster, "cluster status", 3, "a 2 slave 1 yes up 100 mq2:1").await;
    expect(&cluster, "cluster controller", 0, "n0 leader up").await;
    expect(&cluster, "cluster transfer b", 1, "no broker \"b\"; it knows a").await;
    expect(&cluster, "cluster transfer a --to 3", 1, "replica 3 is not in sync").await;
    expect(&cluster, "cluster transfer a --to mq2:1", 0, "a 2 master 2 yes").await;
    expect(&cluster, "cluster forget a --replica 3", 1, "may be running").await;
    expect(&cluster, "cluster remove-member n0 --yes", 1, "may be running").await;

    replicas[..2].iter().for_each(JoinHandle::abort);
    expect(&cluster, "cluster transfer a", 1, "use --force").await;
    expect(&cluster, "cluster transfer a --force", 1, "make replica 3 the master of a, and lose for good").await;
    expect(&cluster, "cluster transfer a --force --yes", 0, "a 3 master").await;
    expect(&cluster, "cluster forget a --replica 1", 0, "Forgot replica 1 of a.").await;
    replicas[2].abort();
    expect(&cluster, "cluster forget a --yes", 0, "Forgot a.").await;
    assert_eq!(run(&cluster, "cluster controller --json").await.json()["groups"], serde_json::json!([]));
}

#[test]
fn without_a_controller_a_transfer_says_so() {
    TestCluster::new(&[]).fails("cluster transfer a", "none of these name servers runs a controller");
}

#[tokio::test(flavor = "multi_thread")]
async fn through_a_named_listener_the_name_server_passes_requests_on() {
    let cluster = cluster_with_controller();
    let _replica = replica(&cluster, 1, 0).await;
    let outside = cluster.name_server.address("name server's listener outside");
    // A client that is given only this address can reach the controller in no other way.
    let client = Client::new(&[outside.to_owned()], &Default::default());
    assert_eq!(&*client.status().await.unwrap().groups[0].name, "a");
    let refusal = client.remove_member("n9").await.unwrap_err().to_string();
    assert!(refusal.contains("refuses") && refusal.contains("n9"), "{refusal}");
    assert!(client.report(&Report::default()).await.unwrap_err().to_string().contains("is for clients"));
    assert!(cluster.ok(&format!("cluster controller -n {outside}")).contains("mq1:1"));
}

#[test]
fn doctor_says_that_it_cannot_ask_a_controller_without_a_quorum() {
    let cluster = TestCluster::new(&["a"]);
    let (file, home) = (cluster.directory.path().join("member.conf"), cluster.directory.path().display());
    let settings = format!(
        "bindAddress=127.0.0.1\nlistenPort=0\nkvConfigPath={home}/kv.json\nenableControllerInNamesrv=true\n\
         controllerDLegerPeers=n0-127.0.0.1:{};n1-127.0.0.1:{}\ncontrollerDLegerSelfId=n0\ncontrollerStorePath={home}",
        reserved_port(),
        reserved_port()
    );
    std::fs::write(&file, settings).unwrap();
    let member = Running::start(sprocket().args(["namesrv", "-c"]).arg(file));
    let outcome = cluster.run(&format!("doctor -n {};{}", cluster.address(), member.address("name server")));
    assert!(outcome.out.contains("It cannot be asked (") && outcome.out.contains("no leader"), "{outcome:?}");
}
