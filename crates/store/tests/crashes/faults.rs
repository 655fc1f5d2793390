//! Single faults, each with the answer that it must get.

use std::io::ErrorKind;
use std::sync::Arc;

use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::names::TIMER_TOPIC;
use sprocket_protocol::properties::{PropertiesBuf, REAL_QUEUE, REAL_TOPIC, TIMER_DUE};
use sprocket_protocol::record::Message;
use sprocket_protocol::{Millis, QueueOffset};
use sprocket_simulation::disk::{CAPACITY, Fault, ScheduledFault, SimulatedDisk};
use sprocket_state::Change;
use sprocket_store::{Error, Expiry, Geometry, Result, Store, StoreConfig};

const NOW: Millis = 1_700_000_000_000;
const TOMORROW: Millis = NOW + 86_400_000;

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
    disk.machine().scheduled_fault =
        Some(ScheduledFault { fault: Fault::Error(kind), calls_spared: 0, counts_only_syncs, strikes: 1 });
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

/// Fills the whole volume, with a timer for tomorrow as every `nth` message. Returns how many timers that made.
fn filled_with_timers(disk: &SimulatedDisk, log_file_size: u64, nth: u64) -> (Store, u64) {
    let geometry = Geometry { entries_per_queue_file: 500, index_slots: 7, index_entries: 1000 };
    let config = StoreConfig { log_file_size, geometry, ..StoreConfig::new("/store") };
    let store = Store::open(Arc::new(disk.clone()), config, NOW).unwrap();
    create(&store, "T").unwrap();
    let held = PropertiesBuf::default().with(REAL_TOPIC, "T").with(REAL_QUEUE, 0).with(TIMER_DUE, TOMORROW);
    let plain = Message::new("T", &[b'x'; 8000]);
    let timer = Message { topic: TIMER_TOPIC, properties: held.view(), ..plain };
    let is_stored = |number: &u64| {
        store.maintain(NOW).unwrap();
        store.sequencer(NOW).unwrap().append(if number.is_multiple_of(nth) { &timer } else { &plain }).is_ok()
    };
    let sent = (0..).take_while(is_stored).count() as u64;
    store.publish(store.close_batch().unwrap().end);
    assert!(matches!(send(&store), Err(Error::NoSpace)));
    (store, sent.div_ceil(nth))
}

/// What the broker's threads do with `fileReservedTime=0`.
fn expire_all(store: &Store, now: Millis) -> u64 {
    let deleted = store.expire(Expiry { stored_before: Some(now), ..Expiry::default() }, now).unwrap();
    store.publish(store.close_batch().unwrap().end);
    store.maintain(now).unwrap();
    deleted
}

#[test]
fn retention_empties_a_full_disk_around_its_pending_work_and_then_rests() {
    // The file being written stays, unless it is the only one.
    for (log_file_size, percent_free) in [(CAPACITY / 64, 85), (CAPACITY / 2, 45), (2 * CAPACITY, 85)] {
        let disk = SimulatedDisk::new(0);
        let (store, timers) = filled_with_timers(&disk, log_file_size, 10);
        assert!(expire_all(&store, NOW + 1) > 0);
        let free = disk.machine().free;
        assert!(free > CAPACITY / 100 * percent_free, "only {free} bytes are free with files of {log_file_size}");

        expire_all(&store, NOW + 2);
        let end = store.marks().written;
        assert_eq!((expire_all(&store, NOW + 3), store.marks().written), (0, end), "the copies are copied again");
        send(&store).unwrap();
        assert_eq!(store.count_timers().unwrap(), (timers, Some(TOMORROW)));
    }
}

#[test]
fn a_disk_that_is_full_of_timers_delivers_them_and_empties() {
    [CAPACITY / 64, CAPACITY / 4].into_iter().for_each(deliver_from_a_full_disk);
}

fn deliver_from_a_full_disk(log_file_size: u64) {
    let disk = SimulatedDisk::new(0);
    let (store, timers) = filled_with_timers(&disk, log_file_size, 1);
    let is_done = |round: Millis| {
        while store.deliver_due(TOMORROW + round).is_ok_and(|delivery| delivery.settled > 0) {}
        store.publish(store.close_batch().unwrap().end);
        expire_all(&store, TOMORROW + round + 1);
        store.bounds("T", 0).end.0 == timers
    };
    assert!((0..100).any(is_done), "{} of {timers} are delivered", store.bounds("T", 0).end);
}

#[test]
fn another_programs_failed_writes_do_not_halt_the_store() {
    let disk = SimulatedDisk::new(0);
    let store = store_of(&disk, 0);
    for queue in 0..300 {
        store.sequencer(NOW).unwrap().append(&Message { queue, ..Message::new("T", b"x") }).unwrap();
    }
    disk.machine().has_failing_neighbour = true;
    store.checkpoint().and_then(|()| send(&store)).unwrap();
    disk.machine().cut_power();
    disk.machine().lowest_log_read = u64::MAX;
    assert_eq!(open(&disk).unwrap().topic_bounds("T").len(), 300);
    assert!(disk.machine().lowest_log_read > 0, "the queues were not synced, and are derived again");
}
