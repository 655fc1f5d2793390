//! The scrub and the mending of timers, in a running broker.

use std::fs;
use std::path::{Path, PathBuf};

use sprocket_protocol::requests::{CleanUnusedTopics, UpdateBrokerSettings};

use crate::client::bodies;
use crate::node::{Node, eventually};

/// Flips a bit of the directory's first file, and returns that with what it held.
fn damage_first_in(directory: &Path) -> (PathBuf, Vec<u8>) {
    let path = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).min().unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let sound = bytes.clone();
    bytes[5] ^= 1;
    fs::write(&path, bytes).unwrap();
    (path, sound)
}

#[tokio::test]
async fn a_scrub_that_is_turned_on_mends_a_queue_that_nobody_reads_and_comes_round_again() {
    let mut node = Node::start("scrubInterval=0").await;
    let client = node.client();
    client.send("t", "x", &[]).await;
    client.must(CleanUnusedTopics {}).await;
    let (path, sound) = damage_first_in(&node.store_directory().join("consumequeue/t/0"));
    assert_eq!(node.inspector().storage().scrub.bytes_read, 0);

    client.must(UpdateBrokerSettings { properties: b"scrubInterval=1" }).await;
    eventually("two passes", async || (node.inspector().storage().scrub.passes >= 2).then_some(())).await;
    assert_eq!([client.figure("scrubMended").await, client.figure("damagedFiles").await], ["1", "0"]);
    assert!(fs::read(path).unwrap() == sound);

    let finished_at: i64 = client.figure("scrubFinishedTimestamp").await.parse().unwrap();
    let client = node.restart().await;
    assert!(client.figure("scrubFinishedTimestamp").await.parse::<i64>().unwrap() >= finished_at);
}

#[tokio::test]
async fn a_timer_is_delivered_although_its_index_is_damaged_and_the_scrub_is_off() {
    let node = Node::start("scrubInterval=0\ncleanResourceInterval=50").await;
    let client = node.client();
    client.send("t", "distant", &[("TIMER_DELAY_SEC", "3600")]).await;
    client.must(CleanUnusedTopics {}).await;
    damage_first_in(&node.store_directory().join("sprocket/timers"));
    client.send("t", "soon", &[("TIMER_DELAY_MS", "50")]).await;
    assert_eq!(bodies(&client.await_message("t", 0).await.body), ["soon"]);
    assert_eq!(client.figure("timerCongestNum").await, "1");
}
