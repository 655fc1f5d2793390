//! Groups whose nodes prove a secret to each other, and the doors that this closes.

use sprocket_access::{Credentials, Secret, Trust};
use sprocket_broker_remoting::Tcp;
use sprocket_remoting::ClientTls;
use sprocket_replication::{Net, Wire};
use tempfile::NamedTempFile;
use tokio::io::AsyncReadExt;

use super::failover::elected_under;
use super::*;

const OURS: &str = "clusterSecret=ours-0123456789abcdef";
const THEIRS: &str = "clusterSecret=theirs-0123456789abcdef";
const ENFORCING: &str = "tls.server.mode=enforcing";

/// Every door is closed. `make` is given the lines for all servers.
fn locked(make: impl FnOnce(&str) -> ReplicaSet) -> (ReplicaSet, NamedTempFile) {
    let accounts = NamedTempFile::new().unwrap();
    fs::write(&accounts, "accounts: [{accessKey: operator, secretKey: operator-key, admin: true}]").unwrap();
    let mut group = make(&format!("{OURS}\n{ENFORCING}\naclEnable=true\naclFile={}", accounts.path().display()));
    group.visitor.client_tls = Some(ClientTls::new(Trust::Anyone, None).unwrap());
    group.visitor.credentials = Some(Credentials::new("operator", Secret::new("operator-key")));
    (group, accounts)
}

fn sharing(lines: &str) -> ReplicaSet {
    let mut group = ReplicaSet::with(|_| lines.into());
    group.common += &format!("\n{lines}");
    group
}

/// A slave's way onto the network.
fn network(lines: &str) -> Tcp {
    let mut settings = BrokerSettings::default();
    settings.load_text(lines).unwrap();
    Tcp::start(None, &Transport::open(settings.tls.config().unwrap(), &settings.gate().unwrap()).unwrap(), PATIENCE)
        .unwrap()
}

fn replication_port(master: &RunningReplica) -> String {
    format!("127.0.0.1:{}", master.address().port() + 1)
}

/// The master's first answer to a slave with these settings that opens so, or else the error.
async fn knock(master: &RunningReplica, lines: &str, opening: i64) -> Result<Vec<u8>, String> {
    let wire = network(lines).connect(&replication_port(master)).await.map_err(|error| error.to_string())?;
    let mut answer = Vec::with_capacity(1024);
    wire.write(&opening.to_be_bytes()).await.unwrap();
    wire.read(&mut answer).await.unwrap();
    Ok(answer)
}

#[tokio::test]
async fn a_fixed_pair_copies_the_log_and_hands_offsets_over_with_every_door_closed() {
    let (group, _accounts) = locked(sharing);
    let mut master = group.start("master", "").await;
    send_numbered(&master.client(), 0..100).await;
    let slave = group.start("slave", SLAVE).await;
    slave.await_copy_of(&master).await;
    assert_eq!(read_numbered(&slave.client()).await, Vec::from_iter(0..100));

    master.stop().await;
    slave.client().must(commit(60)).await;
    await_committed(&master.start().await, 60).await;
}

#[tokio::test]
async fn an_elected_pair_fails_over_with_every_door_closed() {
    let (group, _accounts) = locked(|lines| elected_under(lines, lines));
    let (mut first, second) = group.elected_pair().await;
    send_numbered(&first.client(), 0..100).await;
    first.kill().await;
    group.await_master(&second).await;
    assert_eq!(read_numbered(&second.client()).await, Vec::from_iter(0..100));
}

#[tokio::test]
async fn only_a_broker_with_the_secret_gets_into_the_routes() {
    let group = ReplicaSet::with(|_| OURS.into());
    // It lists the name server, so it goes on although the proof fails.
    let persistent = format!("{THEIRS}\nclusterAllowedAddresses=127.0.0.1");
    for (name, lines) in [("none", ""), ("wrong", THEIRS), ("persistent", &persistent)] {
        let _stranger = group.start(name, lines).await;
        assert_eq!(group.registered_master().await, None, "{name}");
    }
    group.await_master(&group.start("node", OURS).await).await;
}

#[tokio::test]
async fn the_replication_port_gives_the_log_only_to_a_slave_with_the_secret() {
    let group = ReplicaSet::new();
    let master = group.start("master", OURS).await;
    assert!(!knock(&master, OURS, 0).await.unwrap().is_empty());
    assert!(knock(&master, THEIRS, 0).await.unwrap_err().contains("secrets differ"));
    for lines in ["", "tls.enable=true", &format!("{THEIRS}\nclusterAllowedAddresses=127.0.0.1")] {
        assert_eq!(knock(&master, lines, 0).await.unwrap(), b"", "{lines}");
        assert!(String::from_utf8_lossy(&knock(&master, lines, -1).await.unwrap()).contains("not known as a node"));
    }

    let open = group.start("open", "").await;
    assert!(knock(&open, OURS, 0).await.unwrap_err().contains("has no cluster secret"));
}

#[tokio::test]
async fn where_tls_is_enforced_only_listed_apache_brokers_replicate_in_plain_text() {
    let group = ReplicaSet::new();
    let strict = group.start("strict", ENFORCING).await;
    assert!(peers::connect(&strict, 0).await.read_u8().await.is_err());

    let listing = format!("{OURS}\n{ENFORCING}\nclusterAllowedAddresses=127.0.0.1");
    let master = group.start("master", &listing).await;
    assert_eq!(peers::frame(&mut peers::connect(&master, 0).await).await.0, 0);
    assert!(String::from_utf8_lossy(&knock(&master, OURS, -1).await.unwrap()).contains("takes only TLS"));

    for (lines, follows) in [("", true), (OURS, false), (ENFORCING, false), (&listing, true)] {
        assert_eq!(network(lines).connect_to_apache(&replication_port(&master)).await.is_ok(), follows, "{lines}");
    }
}

#[tokio::test]
async fn silent_connections_to_the_replication_port_keep_no_slave_out() {
    let group = sharing(OURS);
    let (master, mut silent) = (group.start("master", "haHousekeepingInterval=600000").await, Vec::new());
    for _ in 0..300 {
        silent.push(tokio::net::TcpStream::connect(replication_port(&master)).await.unwrap());
    }
    group.start("slave", SLAVE).await.await_copy_of(&master).await;
}
