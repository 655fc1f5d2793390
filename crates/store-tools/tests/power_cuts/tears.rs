//! Records torn inside their properties, which Apache's checksum does not cover.

use std::path::Path;
use std::sync::Arc;

use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::properties::PropertiesBuf;
use sprocket_protocol::record::Message;
use sprocket_simulation::disk::SimulatedDisk;
use sprocket_state::Change;
use sprocket_store::disk::{Disk, IfMissing};
use sprocket_store::{Store, StoreConfig, StoreRole};
use sprocket_store_tools as tools;

use crate::harness::{NOW, config};
use crate::replicas::open;

/// How far before a record's end the zeros start, and how many they are.
const TEARS: [(u64, usize); 3] = [(1, 1), (300, 300), (700, 512)];

/// A store that writes as Apache does, and where the one message in it starts.
fn without_record_crc(disk: &SimulatedDisk, value: &str) -> (Store, LogOffset) {
    let store = Store::open(Arc::new(disk.clone()), StoreConfig { append_record_crc: false, ..config() }, NOW).unwrap();
    let mut sequencer = store.sequencer(NOW).unwrap();
    sequencer.change(&Change::PutTopic(TopicConfig::new("T", 1, 6))).unwrap();
    let properties = PropertiesBuf::default().with("note", value);
    let message = Message { properties: properties.view(), ..Message::new("T", b"whole") };
    let start = sequencer.append(&message).unwrap().log_offset;
    drop(sequencer);
    store.close_batch().unwrap();
    (store, start)
}

fn log_of(store: &Store) -> Vec<u8> {
    store.log_bytes(LogOffset(0)..store.marks().written).unwrap()
}

fn mirror_of(apache: &Store, disk: &SimulatedDisk) -> Store {
    let mirror = open(disk, StoreRole::Replica).unwrap();
    mirror.mirror_afresh(LogOffset(0)).unwrap();
    mirror.copy(&log_of(apache)).unwrap();
    mirror
}

fn tear(disk: &SimulatedDisk, end: LogOffset, (back, zeros): (u64, usize)) {
    let file = disk.open(Path::new(&format!("/store/commitlog/{:020}", 0)), IfMissing::Fail).unwrap();
    file.write_at(&vec![0; zeros], end.0 - back).unwrap();
}

#[test]
fn a_mirror_cuts_a_torn_record_and_copies_it_again() {
    let (apache, start) = without_record_crc(&SimulatedDisk::new(0), &"x".repeat(1000));
    for zeros in TEARS {
        let disk = SimulatedDisk::new(0);
        drop(mirror_of(&apache, &disk));
        tear(&disk, apache.marks().written, zeros);

        let mirror = open(&disk, StoreRole::Replica).unwrap();
        assert_eq!(mirror.marks().written, start, "{zeros:?}");
        mirror.copy(&log_of(&apache)[start.0 as usize..]).unwrap();
        assert_eq!(log_of(&mirror), log_of(&apache));
    }
}

#[test]
fn a_slave_cuts_a_torn_record_from_before_its_masters_take_over_and_verify_agrees() {
    let (apache, start) = without_record_crc(&SimulatedDisk::new(0), &"x".repeat(1000));
    let master = mirror_of(&apache, &SimulatedDisk::new(0));
    master.lead(None, NOW).unwrap();
    for zeros in TEARS {
        let disk = SimulatedDisk::new(0);
        let slave = open(&disk, StoreRole::Replica).unwrap();
        slave.reset_and_install_state(master.state_transfer().unwrap(), LogOffset(0)).unwrap();
        slave.copy(&log_of(&apache)).unwrap();
        drop(slave);
        tear(&disk, apache.marks().written, zeros);

        let report = tools::verify(Arc::new(disk.clone()), &config(), &|_| ()).unwrap();
        assert_eq!(report.torn_tail.map(|tail| tail.start), Some(start), "{zeros:?}");
        assert_eq!(open(&disk, StoreRole::Replica).unwrap().marks().written, start, "{zeros:?}");
    }
}

#[test]
fn zeros_that_a_producer_sent_are_kept_in_our_own_records_and_in_synced_copies() {
    let (own_disk, mirror_disk) = (SimulatedDisk::new(0), SimulatedDisk::new(0));
    let (store, _) = without_record_crc(&own_disk, &"\0".repeat(1000));
    let sent = log_of(&store);
    mirror_of(&store, &mirror_disk).close().unwrap();
    drop(store);
    assert!(log_of(&open(&own_disk, StoreRole::Master).unwrap()).starts_with(&sent));

    // Without its snapshot, it reads the record again.
    mirror_disk.machine().lose(Path::new("/store/sprocket/snapshot"));
    assert_eq!(log_of(&open(&mirror_disk, StoreRole::Replica).unwrap()), sent);
}
