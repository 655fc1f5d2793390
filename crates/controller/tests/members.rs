//! Real members, on sockets and files.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sprocket_access::{AllowList, ClientCertificates, Cluster, Gate, Secret, Trust};
use sprocket_controller::{Client, Controller, Error, MemberConfig, StartError};
use sprocket_protocol::bodies::{MemberStatus, Report};
use sprocket_protocol::requests::ConsultMember;
use sprocket_remoting::{ClientTls, Link, ServerTls, Transport};
use tempfile::TempDir;

/// Below the ports that the system gives to outgoing connections, so it stays free while its member is down.
fn free_address() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidate = || 10_000 + (std::process::id() * 64 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000;
    std::iter::repeat_with(|| format!("127.0.0.1:{}", candidate())).find(|it| TcpListener::bind(it).is_ok()).unwrap()
}

struct Circle {
    directory: TempDir,
    peers: BTreeMap<String, String>,
    running: BTreeMap<String, Controller>,
    transport: Transport,
}

impl Circle {
    fn new(size: usize) -> Self {
        Self::over(Transport::default(), size)
    }

    fn over(transport: Transport, size: usize) -> Self {
        let peers = (0..size).map(|n| (format!("n{n}"), free_address())).collect();
        let mut circle = Self { directory: TempDir::new().unwrap(), peers, running: BTreeMap::new(), transport };
        (0..size).for_each(|n| circle.start(&format!("n{n}")));
        circle
    }

    fn launch(&self, name: &str) -> Result<Controller, StartError> {
        let member_config = MemberConfig { group: "g".into(), name: name.into(), peers: self.peers.clone() };
        let transport = self.transport.clone();
        let gate = Gate { cluster: transport.cluster.clone(), ..Gate::default() };
        Controller::start(member_config, Ipv4Addr::LOCALHOST.into(), self.directory.path(), transport, gate)
    }

    fn start(&mut self, name: &str) {
        self.running.insert(name.into(), self.launch(name).unwrap());
    }

    async fn stop(&mut self, name: &str) {
        self.running.remove(name).unwrap().stop().await;
    }

    async fn wipe(&mut self, name: &str) {
        self.stop(name).await;
        std::fs::remove_file(self.directory.path().join(format!("sprocket-{name}.redb"))).unwrap();
    }

    fn client(&self) -> Client {
        Client::new(&self.peers.values().cloned().collect::<Vec<_>>(), &self.transport)
    }

    async fn leader(&self) -> String {
        let status = eventually(async || self.client().status().await.ok()).await;
        status.members.into_iter().find(|member| member.is_leader).unwrap().name
    }

    /// Waits until the peers, and they alone, have a vote and are heard from.
    async fn settle(&self) {
        let is_settled = |members: &[MemberStatus]| {
            members.iter().map(|member| (&member.name, &member.address)).eq(&self.peers)
                && members.iter().all(|member| member.is_voter && member.is_alive)
        };
        eventually(async || self.client().status().await.ok().filter(|status| is_settled(&status.members))).await;
    }

    /// The id that the controller has, or now makes, for that store.
    async fn id_of(&self, group: &str, store: &str) -> u64 {
        let (address, replication_address) = (format!("{store}:1"), format!("{store}:2"));
        let (group, store) = (group.into(), store.into());
        let report = Report { group, store, run: 1, address, replication_address, ..Report::default() };
        let client = self.client();
        eventually(async || client.report(&report).await.ok()).await.id
    }
}

async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(outcome) = attempt().await {
            return outcome;
        }
        assert!(Instant::now() < deadline, "gave up waiting");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::test]
async fn what_was_agreed_outlives_the_leader_and_a_restart_of_all_at_new_addresses() {
    let mut circle = Circle::new(3);
    assert_eq!(circle.id_of("g", "a").await, 1);
    let leader = circle.leader().await;
    circle.stop(&leader).await;
    assert_eq!(circle.id_of("g", "b").await, 2);
    circle.start(&leader);

    for name in ["n0", "n1", "n2"] {
        circle.stop(name).await;
        circle.peers.insert(name.into(), free_address());
    }
    ["n0", "n1", "n2"].into_iter().for_each(|name| circle.start(name));
    circle.settle().await;
    assert_eq!((circle.id_of("g", "c").await, circle.id_of("g", "b").await), (3, 2));
}

#[tokio::test]
async fn a_client_that_knows_one_follower_finds_the_leader() {
    let circle = Circle::new(3);
    for address in circle.peers.values() {
        let client = Client::new(std::slice::from_ref(address), &circle.transport);
        eventually(async || client.status().await.ok()).await;
    }
}

#[tokio::test]
async fn every_member_in_turn_may_lose_its_store() {
    let mut circle = Circle::new(3);
    // Enough for the log to give way to a snapshot.
    for group in 0..100 {
        circle.id_of(&format!("g{group}"), "a").await;
    }
    for name in ["n0", "n1", "n2"] {
        circle.wipe(name).await;
        // At another address, the newcomer can be told from the member that it replaces.
        circle.peers.insert(name.into(), free_address());
        circle.start(name);
        circle.settle().await;
    }
    assert_eq!(eventually(async || circle.client().status().await.ok()).await.groups.len(), 100);
}

#[tokio::test]
async fn a_member_that_lost_its_store_does_not_help_a_lagging_one_to_a_majority() {
    let mut circle = Circle::new(3);
    circle.settle().await;
    circle.stop("n2").await;
    assert_eq!(circle.id_of("g", "a").await, 1);
    circle.stop("n1").await;
    circle.wipe("n0").await;
    circle.start("n0");
    circle.start("n2");
    // Time for several elections.
    for _ in 0..40 {
        assert!(matches!(circle.client().status().await, Err(Error::Unavailable(_))));
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    circle.start("n1");
    circle.settle().await;
    assert_eq!(circle.id_of("g", "b").await, 2);
}

#[tokio::test]
async fn one_member_grows_to_three_and_a_stopped_one_is_removed() {
    let mut circle = Circle::new(1);
    assert_eq!(circle.id_of("g", "a").await, 1);
    circle.peers.extend(["n1", "n2"].map(|name| (name.into(), free_address())));
    circle.start("n1");
    circle.start("n2");
    circle.settle().await;
    let refusal = eventually(async || match circle.client().remove_member("n0").await {
        Err(Error::Unavailable(_)) => None,
        outcome => Some(outcome.unwrap_err()),
    });
    assert!(refusal.await.to_string().contains("may be running"));

    circle.stop("n0").await;
    circle.peers.remove("n0");
    eventually(async || {
        let _ = circle.client().remove_member("n0").await;
        circle.client().status().await.ok().filter(|status| status.members.len() == 2)
    })
    .await;
    circle.settle().await;
    assert_eq!(circle.id_of("g", "b").await, 2);
}

#[tokio::test]
async fn a_member_that_cannot_start_says_why() {
    let mut circle = Circle::new(1);
    assert!(matches!(circle.launch("n7"), Err(StartError::NotAPeer(_))));
    assert!(matches!(circle.launch("n0"), Err(StartError::Bind(_))));
    circle.stop("n0").await;
    std::fs::write(circle.directory.path().join("sprocket-n0.redb"), [7; 5000]).unwrap();
    assert!(matches!(circle.launch("n0"), Err(StartError::Store { .. })));
}

fn secured(secret: Option<&str>) -> Transport {
    Transport {
        server_tls: Some(ServerTls::new(None, ClientCertificates::Ignored).unwrap().enforced()),
        client_tls: Some(ClientTls::new(Trust::Anyone, None).unwrap()),
        cluster: Cluster::new(secret.map(Secret::new), AllowList::default()),
        ..Transport::default()
    }
}

#[tokio::test]
async fn members_with_one_secret_agree_over_tls_and_hear_nobody_else() {
    let mut circle = Circle::over(secured(Some("ours")), 3);
    circle.settle().await;
    let addresses = Vec::from_iter(circle.peers.values().cloned());
    for (secret, cause) in [(None, "not known as a node"), (Some("theirs"), "secrets differ")] {
        let error = Client::new(&addresses, &secured(secret)).status().await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }

    circle.stop("n0").await;
    circle.transport = secured(Some("theirs"));
    circle.start("n0");
    circle.transport = secured(Some("ours"));
    let is_left_out = |member: &MemberStatus| member.name == "n0" && !member.is_alive;
    eventually(async || circle.client().status().await.ok()?.members.iter().any(is_left_out).then_some(())).await;
}

#[tokio::test]
async fn a_raft_message_that_no_sound_member_sends_is_refused() {
    let circle = Circle::new(1);
    assert_eq!(circle.id_of("g", "a").await, 1);
    let link = Link::new(&circle.peers["n0"], Arc::new(()));
    let consult = async |message: Value| {
        let (peer, message) = (link.peer().await?, message.to_string().into_bytes());
        peer.call(&ConsultMember { message }, Duration::from_secs(30)).await
    };
    let own: Value = serde_json::from_slice(&consult(json!({"Introduce": {"group": "g"}})).await.unwrap()).unwrap();
    let raft = |rpc| json!({"Raft": {"to": own["id"], "rpc": rpc}});
    let vote = |term: u64, committed| json!({"leader_id": {"term": term, "node_id": 2}, "committed": committed});
    let id = |term: u64, index: u64| json!({"leader_id": {"term": term, "node_id": 2}, "index": index});
    let append = |vote, previous, entry: Option<Value>| {
        let entries = Vec::from_iter(entry.map(|id| json!({"log_id": id, "payload": "Blank"})));
        raft(json!({"Append": {"vote": vote, "prev_log_id": previous, "entries": entries, "leader_commit": null}}))
    };
    let snapshot = |last, voters: &[u64]| {
        let members = json!({"configs": [voters], "nodes": {"2": {"name": "n1", "address": "127.0.0.1:1"}}});
        let meta = json!({"last_log_id": last, "last_membership": {"log_id": last, "membership": members}});
        raft(json!({"Snapshot": [vote(50, true), {"meta": meta, "groups": {}}]}))
    };
    for (what, message) in [
        ("entries from a candidate", append(vote(50, false), id(50, 90), None)),
        ("a term that cannot go up", append(vote(u64::MAX, true), id(50, 90), None)),
        ("a gap", append(vote(50, true), Value::Null, Some(id(50, 90)))),
        ("another entry where one is committed", append(vote(50, true), id(50, 1), None)),
        ("a snapshot from after its leader's term", snapshot(id(51, 90), &[2])),
        ("a later snapshot with fewer entries", snapshot(id(50, 1), &[2])),
        ("a voter without an address", snapshot(id(50, 90), &[3])),
    ] {
        let refusal = consult(message).await.expect_err(what).to_string();
        assert!(refusal.contains("contradicts"), "{what}: {refusal}");
    }
    assert_eq!(circle.id_of("g", "b").await, 2);
    assert_eq!(consult(append(vote(50, true), id(50, 90), None)).await.unwrap(), br#""Conflict""#);
}
