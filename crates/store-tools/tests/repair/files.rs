//! Damage to the files beside the log, and stores that must be left alone.

use std::fs;

use sprocket_protocol::names::TIMER_TOPIC;
use sprocket_protocol::properties::{PropertiesBuf, TIMER_DUE};
use sprocket_store::StoreConfig;
use sprocket_store_tools::{self as tools, Error};

use crate::disk::FusedDisk;
use crate::fixture::{Fixture, Sent, files_under, flip, holes, lost, resize, served_but};

const QUEUE_FILE: &str = "consumequeue/T/0/00000000000000000320";
const TIMER_RUN: &str = "sprocket/timers/00000000000000000001";

fn stopped() -> (Fixture, Vec<Sent>) {
    let mut store = Fixture::new();
    let sent = store.send_many("T", 60);
    for due in 0..3 {
        store.hold(TIMER_TOPIC, 0, "timer", PropertiesBuf::default().with(TIMER_DUE, store.now + due));
    }
    store.stop();
    (store, sent)
}

fn first_file(store: &Fixture, directory: &str) -> String {
    let path = files_under(&store.path(directory)).into_keys().next().unwrap();
    format!("{directory}/{}", path.file_name().unwrap().display())
}

#[test]
fn a_sound_store_verifies_and_a_repair_leaves_its_log_alone() {
    let (mut store, _) = stopped();
    let log = files_under(&store.path("commitlog"));

    let report = store.repair();

    assert!(report.is_sound());
    assert_eq!(report.good_records, 65);
    assert!(log == files_under(&store.path("commitlog")));
    assert!(!store.path("sprocket/set-aside").exists());
}

#[test]
fn any_bit_flipped_in_an_entry_a_slot_or_a_timer_is_named_with_its_file_and_byte() {
    let (store, _) = stopped();
    let index = first_file(&store, "index");
    let (slots, entries) = (40, 40 + 4 * 7);
    let units = [
        (QUEUE_FILE, 40, 20),
        (&index, 0, 40),
        (&index, slots + 8, 4),
        (&index, entries + 100, 20),
        (TIMER_RUN, 24, 24),
    ];
    for (file, start, size) in units {
        for (byte, bit) in (start..start + size).flat_map(|byte| (0..8).map(move |bit| (byte, bit))) {
            flip(&store.path(file), byte, bit);
            let report = store.verify();
            assert_eq!(store.faults(&report), [(file.to_owned(), start)], "{byte} {bit}");
            assert_eq!((holes(&report), lost(&report)), (vec![], vec![]));
            flip(&store.path(file), byte, bit);
        }
    }
}

#[test]
fn any_file_beside_the_log_may_be_missing_cut_short_or_zeroed() {
    let own = ["sprocket/format", "sprocket/snapshot", "sprocket/synced", "config/consumerOffset.json"];
    for (file, way) in own
        .into_iter()
        .chain([QUEUE_FILE, TIMER_RUN, "index", "sprocket/snapshot-tables"])
        .flat_map(|file| (0..3).map(move |way| (file, way)))
    {
        let (mut store, sent) = stopped();
        let file = if store.path(file).is_dir() { first_file(&store, file) } else { file.to_owned() };
        let size = fs::metadata(store.path(&file)).unwrap().len();
        match way {
            0 => store.remove(&file),
            1 => resize(&store.path(&file), size / 2),
            _ => fs::write(store.path(&file), vec![0; size as usize]).unwrap(),
        }

        let report = store.repair();

        assert_eq!(store.faults(&report).into_iter().map(|(file, _)| file).collect::<Vec<_>>(), [file]);
        assert_eq!((holes(&report), lost(&report)), (vec![], vec![]));
        assert_eq!(store.served("T", 0), served_but(&sent, 0..0));
        assert_eq!(store.deliver_due(store.now + 10).unwrap().settled, 3);
    }
}

#[test]
fn file_sizes_are_found_without_any_of_our_own_files() {
    let (store, _) = stopped();
    store.remove("sprocket");
    resize(&store.log_file(0), 1024);

    let found = store.found_config();

    assert_eq!((found.log_file_size, found.geometry), (store.config.log_file_size, store.config.geometry));
}

#[test]
fn a_store_that_a_broker_has_locked_is_refused() {
    let store = Fixture::new();
    assert!(matches!(tools::verify(FusedDisk::after(0), &store.config, &|_| {}), Err(Error::Running(_))));
    assert!(matches!(tools::repair(FusedDisk::after(0), &store.config, 0, &|_| {}), Err(Error::Running(_))));
}

#[test]
fn a_directory_that_is_no_store_or_whose_log_is_elsewhere_is_left_alone() {
    let elsewhere = tempfile::tempdir().unwrap();
    let mut store = Fixture::with(|config| config.log_directory = Some(elsewhere.path().into()));
    store.stop();
    let repair = |root| tools::repair(FusedDisk::after(0), &StoreConfig::new(root), 0, &|_| {});

    assert!(matches!(repair(store.path("")), Err(Error::NoLog(_))));
    assert!(matches!(repair(store.path("config")), Err(Error::NotAStore(_))));
    assert!(matches!(repair(store.path("nothing")), Err(Error::NotAStore(_))));
    assert!(store.repair_with(&store.config.clone()).is_sound());
}

#[test]
fn a_store_that_apache_ran_on_last_is_verified_but_not_repaired() {
    let mut store = Fixture::with(|config| config.append_record_crc = false);
    let sent = store.send_many("T", 60);
    store.stop();
    store.remove("sprocket");
    fs::write(store.path("lock"), "lock").unwrap();
    assert!(store.verify().is_sound());

    store.flip(sent[10].at.start + 90, 0);
    store.zero(&sent[59].at);

    assert_eq!(lost(&store.verify()), [("T", 0, 10..11), ("T", 0, 59..60)]);
    assert!(matches!(tools::repair(FusedDisk::after(0), &store.config, 0, &|_| {}), Err(Error::Foreign(_))));
}
