//! Apache's stream, spoken by hand so that it can be spoken wrongly.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::client::message;

const IMPATIENT: &str = "brokerRole=SYNC_MASTER\nslaveTimeout=200";

pub(super) async fn connect(master: &RunningReplica, first_report: u64) -> TcpStream {
    let mut peer = TcpStream::connect((master.address().ip(), master.address().port() + 1)).await.unwrap();
    peer.write_u64(first_report).await.unwrap();
    peer
}

/// Its offset and bytes.
pub(super) async fn frame(peer: &mut TcpStream) -> (u64, Vec<u8>) {
    let offset = peer.read_u64().await.unwrap();
    let mut bytes = vec![0; peer.read_u32().await.unwrap() as usize];
    peer.read_exact(&mut bytes).await.unwrap();
    (offset, bytes)
}

async fn await_close(mut peer: TcpStream) {
    let _reset_or_closed = tokio::time::timeout(PATIENCE, peer.read_to_end(&mut Vec::new())).await.unwrap();
}

async fn log_end(master: &RunningReplica) -> u64 {
    master.replication().await.master_commit_log_max_offset.0
}

#[tokio::test]
async fn a_peer_that_reports_an_offset_far_beyond_the_log_is_dropped_and_acknowledges_nothing() {
    let group = ReplicaSet::new();
    let master = group.start("master", IMPATIENT).await;
    await_close(connect(&master, 1_000_000_000).await).await;
    assert_eq!(master.client().status(message("t", "x", "")).await, Status::SLAVE_NOT_AVAILABLE);

    let mut peer = connect(&master, 0).await;
    frame(&mut peer).await;
    peer.write_u64(1_000_000_000).await.unwrap();
    await_close(peer).await;
    assert_eq!(master.client().status(message("t", "x", "")).await, Status::SLAVE_NOT_AVAILABLE);
}

#[tokio::test]
async fn a_peer_cannot_acknowledge_what_it_was_never_sent_by_claiming_to_have_it() {
    let group = ReplicaSet::new();
    let master = group.start("master", "brokerRole=SYNC_MASTER\nslaveTimeout=2000").await;
    let client = master.client();
    assert_eq!(client.status(message("t", "x", "")).await, Status::SLAVE_NOT_AVAILABLE);
    let (mut silent, before) = (connect(&master, 0).await, log_end(&master).await);
    frame(&mut silent).await;
    let claim = async {
        let end = eventually("the append", async || Some(log_end(&master).await).filter(|end| *end > before)).await;
        let mut liar = connect(&master, end).await;
        let _dropped_already = liar.write_u64(end).await;
        liar
    };
    let (status, _liar) = tokio::join!(client.status(message("t", "x", "")), claim);
    assert_eq!(status, Status::FLUSH_SLAVE_TIMEOUT);
}

#[tokio::test]
async fn an_empty_apache_slave_gets_the_log_from_its_first_byte_in_frames_that_it_can_take() {
    let group = ReplicaSet::new();
    let master = group.start("master", "haTransferBatchSize=10000").await;
    send_numbered(&master.client(), 0..150).await;
    let (mut peer, mut copy, end) = (connect(&master, 0).await, Vec::new(), log_end(&master).await);
    while (copy.len() as u64) < end {
        let (offset, bytes) = frame(&mut peer).await;
        assert_eq!(offset, copy.len() as u64);
        assert!(bytes.len() <= 10_000 && offset % 65_536 + bytes.len() as u64 <= 65_536);
        copy.extend(bytes);
    }
    assert!(master.log().into_iter().flat_map(|(_, bytes)| bytes).take(copy.len()).eq(copy));
}

#[tokio::test]
async fn a_slave_that_never_reads_holds_no_asynchronous_send_up() {
    let group = ReplicaSet::new();
    let master = group.start("master", "mappedFileSizeCommitLog=16777216").await;
    let (_stuck, client, body) = (connect(&master, 0).await, master.client(), "x".repeat(1 << 20));
    // Far more than a connection's buffers take.
    for _ in 0..40 {
        client.send("t", &body, &[]).await;
    }
    assert!(master.replication().await.slaves.iter().all(|slave| slave.diff > 40 << 20));
}

#[tokio::test]
async fn a_slave_acknowledges_no_record_that_fails_its_checksum() {
    let group = ReplicaSet::new();
    let master = group.start("master", "").await;
    send_numbered(&master.client(), 0..3).await;
    let bad = master.client().send("t", "damaged", &[]).await.log_offset.0;
    // While this one is away, the record is neither repaired nor given up.
    let mut away = group.start("away", "brokerRole=SLAVE\nbrokerId=2").await;
    away.await_copy_of(&master).await;
    away.stop().await;
    eventually("it to be gone", async || master.replication().await.slaves.is_empty().then_some(())).await;
    let file = master.root().join("commitlog").join(&master.log()[0].0);
    let file = fs::File::options().write(true).open(file).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"D", bad + 88).unwrap();

    let slave = group.start("slave", SLAVE).await;
    let copied = async || slave.client().figure("commitLogMaxOffset").await.parse::<u64>().unwrap();
    assert_eq!(eventually("the good records", async || Some(copied().await).filter(|end| *end >= bad)).await, bad);
    assert!(master.replication().await.slaves.iter().all(|slave| slave.slave_ack_offset as u64 <= bad));
}

#[tokio::test]
async fn an_apache_slave_that_was_ahead_is_still_turned_away_when_the_log_has_passed_it() {
    let group = ReplicaSet::new();
    let mut master = group.start("master", "").await;
    let ahead = log_end(&master).await + 500;
    await_close(connect(&master, ahead).await).await;
    send_numbered(&master.client(), 0..5).await;
    master.stop().await;
    master.start().await;
    assert!(connect(&master, ahead).await.read_u8().await.is_err());
    assert_eq!(frame(&mut connect(&master, ahead - 1).await).await.0, ahead - 1);
}
