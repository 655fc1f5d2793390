//! Single faults, each with the answer that it must get.

use std::io::ErrorKind;
use std::sync::Arc;

use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::record::Message;
use sprocket_protocol::{Millis, QueueOffset};
use sprocket_simulation::disk::{Ambush, CAPACITY, Fault, SimulatedDisk};
use sprocket_state::Change;
use sprocket_store::{Error, Expiry, Geometry, Result, Store, StoreConfig};

const NOW: Millis = 1_700_000_000_000;

fn open(disk: &SimulatedDisk) -> Result<Store> {
    let geometry = Geometry { entries_per_queue_file: 50, index_slots: 7, index_entries: 1000 };
    Store::open(
        Arc::new(disk.clone()),
        StoreConfig { log_file_size: 16 << 10, geometry, ..StoreConfig::new("/store") },
        NOW,
    )
}

/// A store with the topic `T`, and this many messages written to it.
fn store_of(disk: &SimulatedDisk, count: u64) -> Store {
    let store = open(disk).unwrap();
    create(&store, "T").unwrap();
    (0..count).for_each(|_| send(&store).unwrap());
    store
}

fn create(store: &Store, topic: &str) -> Result<()> {
    store.sequencer(NOW)?.change(&Change::PutTopic(TopicConfig::new(topic, 1, 6)))
}

fn send(store: &Store) -> Result<()> {
    store.sequencer(NOW)?.append(&Message::new("T", &[b'x'; 1000]))?;
    store.close_batch().map(|written| store.publish(written.end))
}

fn readable(store: &Store) -> usize {
    let bounds = store.bounds("T", 0);
    (bounds.start.0..bounds.end.0).filter_map(|at| store.message_from("T", 0, QueueOffset(at)).unwrap()).count()
}

fn fail_next(disk: &SimulatedDisk, kind: ErrorKind, counts_only_syncs: bool) {
    disk.machine().ambush = Some(Ambush { fault: Fault::Error(kind), calls_spared: 0, counts_only_syncs, strikes: 1 });
}

#[test]
fn a_new_topic_and_its_synced_messages_survive_a_power_cut() {
    for disk in (0..20).map(SimulatedDisk::new) {
        store_of(&disk, 20).sync().unwrap();
        disk.machine().cut_power();
        let store = open(&disk).unwrap();
        assert!(store.state().topic("T").is_some());
        assert_eq!(readable(&store), 20);
    }
}

#[test]
fn an_unwritable_directory_is_named_with_the_user_and_the_remedy() {
    let disk = SimulatedDisk::new(0);
    fail_next(&disk, ErrorKind::PermissionDenied, false);
    let message = open(&disk).err().unwrap().to_string();
    let user = format!("user id {}", rustix::process::geteuid().as_raw());
    assert!([&user, "/store", "chown"].iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn a_failed_sync_stops_writes_for_good_but_not_reads() {
    let disk = SimulatedDisk::new(0);
    let store = store_of(&disk, 3);
    fail_next(&disk, ErrorKind::Other, true);
    for result in [store.sync().map(drop), store.sync().map(drop), send(&store), store.checkpoint(), store.close()] {
        assert!(matches!(result, Err(Error::Halted(_))));
    }
    assert_eq!(readable(&store), 3);
}

#[test]
fn the_next_process_does_not_believe_pages_that_failed_to_sync() {
    for disk in (0..20).map(SimulatedDisk::new) {
        let store = store_of(&disk, 3);
        fail_next(&disk, ErrorKind::Other, true);
        assert!(store.sync().is_err());

        let store = open(&disk).unwrap();
        send(&store).and_then(|()| store.sync()).unwrap();
        disk.machine().cut_power();
        assert_eq!(readable(&open(&disk).unwrap()), 4);
    }
}

#[test]
fn a_full_disk_refuses_sends_serves_the_rest_and_recovers_by_itself() {
    let disk = SimulatedDisk::new(0);
    let store = store_of(&disk, 3);
    store.maintain(NOW).unwrap();
    disk.machine().free = 0;
    let accepted = (0..100).take_while(|_| send(&store).is_ok()).count();
    assert!(matches!(send(&store), Err(Error::NoSpace)));
    assert_eq!(readable(&store), 3 + accepted);
    create(&store, "U").and_then(|()| store.checkpoint()).unwrap();

    disk.machine().free = CAPACITY / 2;
    store.maintain(NOW).and_then(|()| send(&store)).unwrap();
}

#[test]
fn retention_empties_a_disk_that_is_full_even_of_the_reserve() {
    let disk = SimulatedDisk::new(0);
    let store = store_of(&disk, 100);
    store.checkpoint().and_then(|()| send(&store)).unwrap();
    disk.machine().free = 0;
    assert!(store.checkpoint().is_err());

    assert!(store.expire(Expiry { max_bytes: Some(32 << 10), ..Expiry::default() }, NOW).unwrap() > 0);
    let left = readable(&store);
    store.checkpoint().unwrap();
    disk.machine().cut_power();
    assert_eq!(readable(&open(&disk).unwrap()), left);
}

#[test]
fn a_store_that_was_killed_opens_on_a_full_disk() {
    let disk = SimulatedDisk::new(0);
    drop(store_of(&disk, 100));
    disk.machine().free = 0;
    assert_eq!(readable(&open(&disk).unwrap()), 100);
}
